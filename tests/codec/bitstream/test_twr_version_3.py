"""Codes of 12 bits and more, tags, and short files."""

import io
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twr_helpers import assert_any_damage_is_noticed, read

from helpers import GOLDEN
from tonewire import codec
from tonewire.codec import FormatError
from tonewire.codec.bitstream import twr, twr_header
from tonewire.codec.files.formats.array_file import header_for

TAGS = (("title", "Été"), ("artist", ""))
HEADER = twr.Header("é", "0123456789abcdef", 7, 8000, 2, 24000, 2048, 0, "ab" * 8, 12, TAGS)
CODES = (np.arange(14).reshape(2, 7) * 337) % 4096
SAMPLES = 1000


def in_blocks(header=HEADER, codes=CODES):
    writer = twr.Writer((file := io.BytesIO()).write, header)
    writer.block(codes)
    writer.end(SAMPLES)
    return file.getvalue()


def test_a_short_file_is_as_its_specification_says():
    body = bytes.fromhex("00 c0bb01 8010 00 0c 0123456789abcdef 02") + "é".encode()
    body += bytes.fromhex("00 abababababababab 07 02 c03e e907")
    body += b"\5title\5" + "Été".encode() + b"\6artist\0"
    header = b"\x89TWR\3" + bytes([len(body)]) + body
    block = b"\x15" + int("".join(f"{code:012b}" for code in CODES.flat), 2).to_bytes(21)
    seed = zlib.crc32(header)
    expected = header + struct.pack("<I", seed) + block + struct.pack("<I", zlib.crc32(block, seed))
    assert twr.short_file(HEADER, CODES, SAMPLES) == expected
    assert (GOLDEN / "v3-short.twr").read_bytes() == expected
    assert (GOLDEN / "v3-blocks.twr").read_bytes() == in_blocks()


@given(st.integers(1, 32), st.integers(1, 15), st.lists(st.tuples(st.text(), st.text())))
def test_any_shape_and_tags_round_trip(codebooks, bits, tags):
    header = replace(HEADER, codebooks=codebooks, code_bits=bits, tags=tuple(tags))
    codes = np.random.default_rng(0).integers(0, 1 << bits, (2, codebooks))
    for data in (in_blocks(header, codes), twr.short_file(header, codes, SAMPLES)):
        reader, (block,) = read(data)
        assert (reader.header, reader.samples, reader.frames) == (header, SAMPLES, 2)
        np.testing.assert_array_equal(block, codes)


@pytest.mark.parametrize("prior", [None, "recurrent"])
def test_ten_seconds_of_mini_take_25_bytes_of_framing(prior):
    model = codec.load("mini", prior=prior)
    header = replace(header_for(model, 8), prior_fingerprint=model.prior.fingerprint)
    block = twr.CodedBlock(126, bytes(900), restarts=True)
    data = twr.short_file(header, block, 160_000)
    assert len(data) == 900 + 25
    reader, blocks = read(data)
    assert (reader.header, blocks) == (header, [block])


def test_an_empty_recording_is_a_short_file_too():
    reader, blocks = read(twr.short_file(HEADER, CODES[:0], 0))
    assert (reader.samples, blocks) == (0, [])


@pytest.mark.parametrize("data", [in_blocks(), twr.short_file(HEADER, CODES, SAMPLES)])
def test_every_cut_and_every_flipped_bit_is_noticed(data):
    assert_any_damage_is_noticed(data)


@given(st.binary(max_size=40))
def test_a_forged_header_with_a_good_checksum_is_read_or_refused(body):
    data = twr_header.sealed(b"\x89TWR\3" + bytes([len(body)]) + body)
    with pytest.raises(FormatError):
        read(data)


def test_salvage_keeps_a_cut_files_start_and_reads_on_past_a_damaged_one():
    data = twr.short_file(HEADER, CODES, SAMPLES)
    _, (loss,) = read(data[:-10], salvage=True)
    assert loss.remains.payload == data[-25:-10]
    reader, (loss, joined) = read(data[:-10] + data, salvage=True)
    assert (loss.remains, joined.cause) == (None, twr.JOINED)
    assert reader.next_file()
    np.testing.assert_array_equal(next(iter(reader)), CODES)
