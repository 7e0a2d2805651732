"""Conversations that the release's server held, one in each wire mode, replayed message by message.

Text may gain fields, and a better decoder may change samples. Everything else is to the byte.
"""

import base64
import json

import pytest
from websockets.sync.client import connect

from helpers import RELEASED

RECORDED = json.loads((RELEASED / "conversations.json").read_text())
TIMES = ("queue_ms", "compute_ms")


def dial(server, conversation):
    return connect(server.url.replace("/v1/stream", conversation["path"]), proxy=None)


def send(socket, messages):
    for message in messages:
        socket.send(json.dumps(message) if isinstance(message, dict) else base64.b64decode(message))


def assert_as_recorded(received, conversation):
    for ours, recorded in zip(received, conversation["received"], strict=True):
        if isinstance(recorded, dict):
            fields = json.loads(ours)
            assert fields.keys() >= recorded.keys()
            assert fields.items() >= {k: v for k, v in recorded.items() if k not in TIMES}.items()
        elif (data := base64.b64decode(recorded))[0] == 1:
            assert (ours[0], len(ours)) == (1, len(data))
        else:
            assert ours == data


def replay(server, conversation):
    with dial(server, conversation) as socket:
        send(socket, conversation["sent"])
        assert_as_recorded(list(socket), conversation)


@pytest.mark.parametrize(
    "name", ["encode", "decode", "encode-entropy", "decode-entropy", "roundtrip"]
)
def test_a_stream(server, name):
    replay(server, RECORDED[name])


@pytest.mark.parametrize("media", ["pcm", "codes"])
def test_a_room(server, media):
    listening = RECORDED[f"listen-{media}"]
    start, end = listening["sent"]
    with dial(server, listening) as listener:
        send(listener, [start])
        heard = [listener.recv(), listener.recv()]  # ready, and that nobody is publishing
        replay(server, RECORDED[f"publish-{media}"])
        heard += [listener.recv(30) for _ in listening["received"][2:-1]]
        send(listener, [end])
        assert_as_recorded([*heard, *listener], listening)
