"""Reads `.twr` files of any version from memory."""

import io

import pytest

from tonewire.codec import FormatError
from tonewire.codec.bitstream import twr


def read(data, salvage=False):
    reader = twr.Reader(io.BytesIO(data).read, salvage=salvage)
    return reader, list(reader)


def assert_any_damage_is_noticed(data):
    """Cuts the file at every byte, and flips every bit in turn."""
    for size in range(1, len(data)):
        with pytest.raises(FormatError, match="truncated"):
            read(data[:size])
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(FormatError):
            read(bytes(damaged))
