"""Frames as JSON on a websocket."""

import json

import numpy as np
import pytest

from helpers import assert_same_codes
from raw import END, dial, start
from tonewire.codec.bitstream.pcm import pack_pcm, unpack_pcm
from transports import server, serving


def codes_message(codes, **fields):
    return json.dumps({"type": "codes", "codes": codes, **fields})


def exchange(server, *messages):
    """All that comes back after `ready`, with text parsed."""
    with dial(server) as socket:
        for message in messages:
            socket.send(message)
        answers = []
        while not answers or isinstance(answers[-1], bytes) or answers[-1]["type"] not in ENDS:
            message = socket.recv(30)
            answers.append(message if isinstance(message, bytes) else json.loads(message))
    return answers[answers[0]["type"] == "ready" :]


ENDS = ("done", "error")


def test_codes_come_as_json_on_request_and_go_back_as_they_came(server, mini, speech):
    *messages, _ = exchange(
        server, start("encode", json=True), b"\1" + pack_pcm(speech, "s16le"), END
    )
    assert [message["frame"] for message in messages] == list(range(90))
    codes = np.concatenate([message["codes"] for message in messages])
    assert_same_codes(codes, mini.encode(speech))
    for sent in (map(json.dumps, messages), [codes_message(codes.tolist())]):
        *audio, done = exchange(server, start("decode"), *sent, END)
        heard = unpack_pcm(b"".join(message[1:] for message in audio), "s16le", 1)
        np.testing.assert_allclose(heard, mini.decode(codes), atol=1 / 32768)
        assert (done["frames"], done["concealed_frames"]) == (90, 0)


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        ([1, 2], "[frames][codebooks]"),
        ([[1], [1, 2]], "same size"),
        ([], "one or more"),
        ([[-1]], "-1"),
    ],
)
def test_bad_frames_are_named(server, codes, cause):
    (error,) = exchange(server, start("decode"), codes_message(codes))
    assert (error["code"], cause in error["message"]) == ("bad_codes", True)


def test_it_does_not_go_with_entropy_coding(server):
    assert exchange(server, start("encode", json=True, entropy=True))[0]["code"] == "bad_setting"


@pytest.mark.parametrize(
    ("path", "listener", "talker"),
    [
        ("rooms/json", {"mode": "listen", "media": "codes"}, {"mode": "publish", "media": "codes"}),
        ("calls/json", {"mode": "call"}, {"mode": "call"}),
    ],
)
def test_in_rooms_and_calls(server, path, listener, talker):
    with dial(server, path) as hears, dial(server, path) as says:
        hears.send(start(**listener, json=True))
        hears.recv(30)
        says.send(start(**talker))
        says.send(codes_message([[7, 8, 9]]))
        while (message := json.loads(hears.recv(30)))["type"] != "codes":
            pass
    assert message["codes"] == [[7, 8, 9]]
    assert ("member" in message) == path.startswith("calls")
