import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from twr_helpers import assert_any_damage_is_noticed, read

from tonewire.codec import FormatError
from tonewire.codec.bitstream import twr
from tonewire.codec.bitstream.pcm import pack_pcm
from tonewire.codec.wire.packets import Packet

HEADER = twr.Header("mini", "0123456789abcdef", 3, 44100, 2, 16000, 1280, 352)
CODES = np.random.default_rng(0).integers(0, 1024, (12, 3))
SAMPLES = 40_000


def write(header=HEADER, samples=SAMPLES):
    """The parts of a file: its header, three blocks and its end."""
    parts = []
    writer = twr.Writer(parts.append, header)
    for block in np.split(CODES, 3):
        writer.block(block)
    writer.end(samples)
    return parts


def resealed(part, offset, value):
    body = part[:offset] + value + part[offset + len(value) : -4]
    return body + struct.pack("<I", zlib.crc32(body))


def test_a_packet_to_the_bit():
    packet = Packet(65536 + 258, np.array([[1023, 0, 1]]))
    assert packet.to_bytes() == bytes([2, 3, 2, 1, 0b11111111, 0b11000000, 0, 0b00000100])


@given(
    arrays(
        np.int64, st.tuples(st.integers(1, 9), st.integers(1, 16)), elements=st.integers(0, 1023)
    ),
    st.integers(0, 65535),
)
def test_packets_round_trip(codes, frame):
    packet = Packet.from_bytes(Packet(frame, codes).to_bytes())
    assert packet.frame == frame
    np.testing.assert_array_equal(packet.codes, codes)


@settings(max_examples=500)
@given(st.integers(0, 17), st.binary(max_size=45))
def test_any_packet_is_refused_or_means_exactly_its_bytes(codebooks, rest):
    message = bytes([2, codebooks]) + rest
    try:
        packet = Packet.from_bytes(message)
    except FormatError:
        return
    assert packet.to_bytes() == message


def test_overshoot_is_clipped():
    assert pack_pcm(np.array([[1.5], [-1.5], [1.0]]), "s16le") == struct.pack(
        "<3h", 32767, -32768, 32767
    )


def test_a_file_round_trips_even_a_byte_at_a_time():
    source = io.BytesIO(b"".join(write()))
    reader = twr.Reader(lambda _: source.read(1))
    np.testing.assert_array_equal(np.concatenate(list(reader)), CODES)
    assert (reader.header, reader.samples) == (HEADER, SAMPLES)


def test_a_long_name_is_cut_between_characters():
    header = twr.Header(**vars(HEADER) | {"model": "a" + "é" * 50})
    assert read(b"".join(write(header)))[0].header.model == "a" + "é" * 31


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda p: [], "empty"),
        (lambda p: [b"RIFF" + bytes(100)], "not a Tonewire file"),
        (lambda p: [p[0][:4] + b"\x04"], "version 4 is newer"),
        (lambda p: p[:-1], "truncated: the file stops at 0.96 s"),
        (lambda p: [p[0], p[1], p[3], p[4]], "at 0.32 s is missing"),
        (lambda p: [*p, b"x"], "bytes after the end"),
        (lambda p: p + p, "another .twr file is joined on"),
        (lambda p: [resealed(p[0], 5, b"\x11"), *p[1:]], "impossible value"),
        (lambda p: [p[0], resealed(p[1], 9, b"\xff\xff")], "impossible header"),
        (lambda p: write(samples=1 << 60), "samples do not fit 12 frames"),
    ],
)
def test_each_fault_has_its_own_error(build, cause):
    with pytest.raises(FormatError, match=cause):
        read(b"".join(build(write())))


def test_every_cut_and_every_flipped_bit_is_noticed():
    assert_any_damage_is_noticed(b"".join(write()))


@given(st.integers(0, 29), st.integers(1, 30), st.binary(max_size=40))
def test_salvage_keeps_every_other_block_in_its_place(start, length, junk):
    parts = write()
    parts[2] = parts[2][:start] + junk + b"!" + parts[2][start + length :]
    reader, items = read(b"".join(parts), salvage=True)
    np.testing.assert_array_equal(items[0], CODES[:4])
    np.testing.assert_array_equal(items[-1], CODES[8:])
    assert sum(item.frames if isinstance(item, twr.Loss) else len(item) for item in items) == 12
    assert reader.samples == SAMPLES


@settings(max_examples=500)
@given(st.integers(0, 4), st.integers(0, 40), st.binary(min_size=1, max_size=4), st.booleans())
def test_forged_fields_with_good_checksums_are_not_trusted(index, offset, value, salvage):
    parts = write()
    parts[index] = resealed(parts[index], offset, value)
    try:
        reader, _ = read(b"".join(parts), salvage)
    except FormatError:
        return
    assert reader.frames <= 12 + salvage * 5 * twr.MAX_BLOCK_FRAMES
    assert reader.samples is None or reader.header.frames_for(reader.samples) == reader.frames
