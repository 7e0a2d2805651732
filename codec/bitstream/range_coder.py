"""A range coder on Python's integers, which have no carries to handle. See docs/file-format.md."""

import numpy as np
from numpy.typing import NDArray

_WINDOW_BYTES = 8
_FULL = 1 << 8 * _WINDOW_BYTES
_LOW_WATER = _FULL >> 8


class RangeEncoder:
    def __init__(self) -> None:
        self._low = 0
        self._range = _FULL
        self._size = _WINDOW_BYTES

    def put(self, start: int, count: int, total: int) -> None:
        """A symbol that owns `count` of `total`, after the `start` that lower symbols own."""
        unit = self._range // total
        self._low = self._low + unit * start
        self._range = unit * count
        while self._range < _LOW_WATER:
            self._low = self._low << 8
            self._range = self._range << 8
            self._size = self._size + 1

    def finish(self) -> bytes:
        """The fewest bytes that, followed by zeros, lie in the final interval."""
        for spare_bytes in (_WINDOW_BYTES, _WINDOW_BYTES - 1):  # the second always fits
            value = self._low + -self._low % (1 << 8 * spare_bytes)
            if value < self._low + self._range:
                break
        return value.to_bytes(self._size).rstrip(b"\0")


class RangeDecoder:
    """Any bytes decode to some symbols. Finding damage is the container's job."""

    def __init__(self, data: bytes) -> None:
        self._rest = iter(data[_WINDOW_BYTES:])
        self._offset = int.from_bytes(data[:_WINDOW_BYTES].ljust(_WINDOW_BYTES, b"\0"))
        self._range = _FULL

    def take(self, counts: NDArray[np.int64]) -> int:
        """The next symbol, given every symbol's count."""
        ends = counts.cumsum()
        total = int(ends[-1])
        unit = self._range // total
        self._offset = min(self._offset, unit * total - 1)
        symbol = int(ends.searchsorted(self._offset // unit, "right"))
        self._offset -= unit * int(ends[symbol] - counts[symbol])
        self._range = unit * int(counts[symbol])
        while self._range < _LOW_WATER:
            self._offset = self._offset << 8 | next(self._rest, 0)
            self._range = self._range << 8
        return symbol
