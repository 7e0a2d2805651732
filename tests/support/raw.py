"""Talking to a server in raw messages, as the protocol specifies them."""

import json
from contextlib import contextmanager, suppress

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tonewire.codec.bitstream.pcm import pack_pcm
from tonewire.codec.wire import Packet

END = '{"type": "end"}'


def start(mode="roundtrip", **fields):
    return json.dumps({"type": "start", "mode": mode, **fields})


def pcm(audio, format="s16le"):
    return b"\1" + pack_pcm(audio, format)


def codes_message(frame, frames=1):
    return Packet(frame, np.zeros((frames, 16), int)).to_bytes()


def dial(server, path="stream", **options):
    return connect(
        server.url.removesuffix("stream") + path,
        proxy=None,
        **{"max_queue": None, "compression": None} | options,
    )


class Replies:
    """All that the server says until it closes."""

    def __init__(self, socket):
        self.texts, self.code_messages, self.pcm = [], [], b""
        with suppress(ConnectionClosed):
            while True:
                message = socket.recv(timeout=60)
                if isinstance(message, str):
                    self.texts.append(json.loads(message))
                elif message[0] in (2, 3, 5):
                    self.code_messages.append(message)
                else:
                    self.pcm += message[1:]
        self.close_code, self.last = socket.close_code, self.texts[-1]

    @property
    def codes(self):
        return np.concatenate([Packet.from_bytes(message).codes for message in self.code_messages])


def talk(server, *messages, path="stream"):
    with dial(server, path) as socket:
        with suppress(ConnectionClosed):
            for message in messages:
                socket.send(message)
        return Replies(socket)


@contextmanager
def streaming(server, path="stream", **fields):
    with dial(server, path) as socket:
        socket.send(start(**fields))
        assert json.loads(socket.recv())["type"] == "ready"
        yield socket
