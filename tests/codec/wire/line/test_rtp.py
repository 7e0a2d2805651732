"""The packets of a call, whole and damaged."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonewire.codec import FormatError
from tonewire.codec.wire import Segment
from tonewire.codec.wire.line.packetizer import Packetizer
from tonewire.codec.wire.line.plan import MOST_COPIES, PacketPlan
from tonewire.codec.wire.line.rtp import MAX_PACKET_BYTES, Report, RtpPacket

EXAMPLE = "80 e0 00 07 00 00 03 e8 00 00 00 2a 01 c2 00 c8 01 f4 00 1e 05 01 02 22 ff c0 00 04 05 01 03 00"  # noqa: E501


def contents(packet):
    return [(segment.member, segment.frame, segment.codes.tolist()) for segment in packet.segments]


def test_the_example_in_the_manual():
    segments = (Segment(5, 258, np.array([[1023, 0, 1]])), Segment.pause(5, 259))
    packet = RtpPacket(7, 1000, 42, None, Report(450, 200, 500, 30), segments)
    assert packet.to_bytes(10).hex(" ") == EXAMPLE
    read = RtpPacket.from_bytes(bytes.fromhex(EXAMPLE), 10)
    assert (read.sequence, read.sent_ms, read.ssrc, read.report) == (7, 1000, 42, packet.report)
    assert contents(read) == [(5, 258, [[1023, 0, 1]]), (5, 259, [])]


@given(
    st.sampled_from([10, 11, 12]),
    st.lists(st.tuples(st.integers(0, 7), st.integers(1, 32)), max_size=3),
)
def test_any_segments_come_back(bits, shapes):
    rng = np.random.default_rng(0)
    segments = tuple(Segment(255, 65535, rng.integers(1 << bits, size=shape)) for shape in shapes)
    packet = RtpPacket(65535, 2**32 - 1, 0, b"12345678", None, segments)
    read = RtpPacket.from_bytes(packet.to_bytes(bits), bits)
    assert (read.nonce, contents(read)) == (b"12345678", contents(packet))


def test_a_damaged_packet_is_refused_or_read_within_its_size():
    rng = random.Random(0)
    refused = 0
    for _ in range(10_000):
        data = bytearray(bytes.fromhex(EXAMPLE) + rng.randbytes(rng.choice([0, 0, 0, 5, 60, 1300])))
        for _ in range(rng.randrange(4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        if rng.random() < 0.3:
            del data[rng.randrange(len(data)) :]
        try:
            packet = RtpPacket.from_bytes(bytes(data), 10)
        except FormatError:
            refused += 1
        else:
            assert len(packet.to_bytes(10)) == len(data) <= MAX_PACKET_BYTES
    assert 2000 < refused < 8000


@pytest.mark.parametrize("frames", [1, 7])
@pytest.mark.parametrize("codebooks", [1, 2, 16, 32])
def test_the_fullest_packetizer_makes_packets_that_fit(codebooks, frames):
    packetizer = Packetizer(0.08, 12)
    for member in range(8):
        for frame in range(0, 1600, 8):  # no two make a segment
            packetizer.put(Segment(member, frame, np.zeros((frames, codebooks), int)), now=0)
    while packetizer:
        segments = packetizer.take(PacketPlan(1, 32, (32,) * MOST_COPIES), now=0)
        packet = RtpPacket(0, 0, 0, bytes(8), Report(0, 0, 0, 0), tuple(segments))
        assert len(packet.to_bytes(12)) <= MAX_PACKET_BYTES
