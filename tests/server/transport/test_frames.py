"""The quick way through websocket frames agrees with websockets' own."""

import random

import pytest
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from tonewire.server.transport.frames import FrameReader, server_frame

SIZES = (0, 1, 125, 126, 127, 1921, 65535, 65536)
DATA = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)


@pytest.mark.parametrize("size", SIZES)
def test_a_servers_frames_are_those_of_websockets(size):
    for opcode, message in ((Opcode.BINARY, b"\xff" * size), (Opcode.TEXT, "é" * (size // 2))):
        data = message if opcode is Opcode.BINARY else message.encode()
        assert server_frame(message) == Frame(opcode, data).serialize(mask=False)


def read(reader, pieces):
    """(opcode, fin, data) of each frame, and how many took the quick way."""
    frames, quick = [], 0
    for piece in pieces:
        messages, rest = reader.take_whole(piece, 3)
        quick += len(messages)
        for message in messages:
            is_text = isinstance(message, str)
            frames.append((DATA[not is_text], True, message.encode() if is_text else message))
        frames += [(frame.opcode, frame.fin, bytes(frame.data)) for frame in reader.parse(rest)]
    return frames, quick


@pytest.mark.parametrize("side", [Side.SERVER, Side.CLIENT])
def test_any_frames_cut_anywhere_come_out_whole_and_in_order(side):
    rng, sent, pieces = random.Random(0), [], [b""]
    for _ in range(400):
        # Where a cut falls in it, this payload looks like the start of a frame.
        data = (Frame(Opcode.BINARY, b"").serialize(mask=False) * 40_000)[: rng.choice(SIZES)]
        sent += rng.choice(
            [
                [(Opcode.BINARY, True, data)],
                [(Opcode.TEXT, True, rng.choice(["{}", "é"]).encode())],
                [(Opcode.BINARY, False, data), (Opcode.PING, True, b""), (Opcode.CONT, True, data)],
            ]
        )
    for opcode, fin, data in sent:
        wire = Frame(opcode, data, fin).serialize(mask=side is Side.SERVER)
        cut = rng.choice([0, 0, 1, 2, 3, 4, 6, 8, len(wire) - 1, None])
        pieces[-1] += wire[:cut]
        pieces += [] if cut is None else [wire[cut:]]
    frames, quick = read(FrameReader(Protocol(side)), pieces)
    assert frames == sent
    assert quick > 20


@pytest.mark.parametrize(
    "before",
    [
        Frame(Opcode.BINARY, b"no mask").serialize(mask=False),
        Frame(Opcode.BINARY, b"a first fragment", fin=False).serialize(mask=True),
        Frame(Opcode.CLOSE, b"").serialize(mask=True),
    ],
    ids=["unmasked", "a first fragment", "a close"],
)
def test_no_message_is_taken_where_the_protocol_allows_none(before):
    parser = Protocol(Side.SERVER)
    whole = Frame(Opcode.BINARY, b"whole").serialize(mask=True)
    frames, quick = read(FrameReader(parser), [before, whole])
    assert quick == 0
    assert (Opcode.BINARY, True, b"whole") not in frames
    assert parser.close_sent
