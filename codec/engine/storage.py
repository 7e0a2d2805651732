"""The forms that a program's weights take, and rounding to each. csrc/kernels.h lays them out."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats

_INT12_TOP = 2047
_INT16_TOP = 32767
_GROUP_LENGTH = 65500  # rounded, it stays under the 2^16 that csrc/kernels.h counts on
_MULTIPLIED_GROUP = 64
_CHUNK_WEIGHTS = 1 << 16  # rounding makes many passes, so it takes what fits in the CPU's cache
# Clipping a group's largest weight a little makes its other 4-bit levels finer.
_TRIED_REACHES = {4: (8.0, 8.7, 7.3), 8: (127.0,)}


class Storage(IntEnum):
    """The engine also reads 2 and 5, which only earlier releases wrote."""

    FLOAT32 = 0
    FLOAT16 = 1
    INT8 = 3
    INT12 = 4
    GROUPED8 = 6
    GROUPED4 = 7
    PAIRS16 = 8
    """See `Pairs`."""


class Pairs(NamedTuple):
    """16-bit integers on both sides of a product."""

    group: int
    """How many inputs share a scale and a 32-bit sum: a power of two from 16 to 512. Half as many
    leave 3 dB less noise, and take a little longer."""


Format = Storage | Pairs


class Stored(NamedTuple):
    words: tuple[int, ...]
    """The storage, as a program states it."""
    rows: NDArray[Any]
    units: Floats | float = 1.0
    """What a 1 in each row is worth."""


def store(weight: Floats, wanted: Format) -> Stored:
    """[outputs, inputs] as `wanted`, or in a wider format where its shape or range needs that."""
    inputs = weight.shape[1]
    if wanted in (Storage.GROUPED8, Storage.GROUPED4):
        if inputs % _MULTIPLIED_GROUP == 0:
            return _with_multipliers(weight, wanted)
        wanted = Pairs(256)
    if isinstance(wanted, Pairs) and inputs % 2 == 0:
        units = np.maximum(
            _longest_group(weight, wanted.group) / _GROUP_LENGTH, _largest(weight) / _INT16_TOP
        )
        return _as_integers(weight, (Storage.PAIRS16, wanted.group), np.int16, units)
    if wanted == Storage.INT12 and inputs % 2 == 0:
        return _as_integers(weight, (wanted,), np.int16, _largest(weight) / np.float32(_INT12_TOP))
    if wanted == Storage.INT8 and inputs % 4 == 0:
        return _as_integers(weight, (wanted,), np.int8, _largest(weight) / np.float32(127))
    fits_float16 = wanted == Storage.FLOAT16 and _largest(weight).max() <= np.finfo("f2").max
    # A live frame's time goes to reading weights, so those that came as float16 stay so.
    if fits_float16 or _is_exact_in_float16(weight):
        return Stored((Storage.FLOAT16,), weight.astype("<f2"))
    return Stored((Storage.FLOAT32,), weight)


def _is_exact_in_float16(weight: Floats) -> bool:
    if not weight.size or (weight[0].view(np.uint32) & 0x1FFF).any():
        return False
    with np.errstate(over="ignore"):
        return np.array_equal(weight.astype("<f2"), weight)


def _largest(weight: Floats) -> Floats:
    """The greatest magnitude along the last axis, and never zero."""
    return np.asarray(np.maximum(weight.max(axis=-1), -weight.min(axis=-1)).clip(1e-20))


def _longest_group(weight: Floats, group: int) -> Floats:
    """For each row, the greatest Euclidean length among its groups."""
    squares = np.add.reduceat(np.square(weight), range(0, weight.shape[1], group), axis=1)
    return np.asarray(np.sqrt(squares.max(axis=1)))


def _as_integers(weight: Floats, words: tuple[int, ...], dtype: type, units: Floats) -> Stored:
    return Stored(words, np.rint(weight / units[:, None]).astype(dtype), units)


def _with_multipliers(weight: Floats, storage: Storage) -> Stored:
    bits = 8 if storage == Storage.GROUPED8 else 4
    units = _largest(weight) / np.float32(_INT12_TOP)
    step = max(_CHUNK_WEIGHTS // weight.shape[1], 1)
    rows = [
        _pack_groups(weight[first : first + step] / units[first : first + step, None], bits)
        for first in range(0, len(weight), step)
    ]
    return Stored((storage,), np.concatenate(rows), units)


def _pack_groups(weight: Floats, bits: int) -> NDArray[np.uint16]:
    """[rows, inputs], within 12 bits -> each group's two multipliers, and then its fields."""
    # A column is the 32 even inputs of a group, or the 32 odd ones.
    columns = weight.reshape(-1, _MULTIPLIED_GROUP // 2, 2).swapaxes(0, 1)
    multipliers, levels = _nearest_levels(columns.reshape(len(columns), -1), bits)
    fields = (levels.astype(np.int16) & (1 << bits) - 1).reshape(-1, 16 // bits, len(multipliers))
    halves = sum(fields[:, field] << bits * field for field in range(16 // bits))
    words = np.vstack([multipliers.astype(np.int16), halves]).view("<u4")
    return np.ascontiguousarray(words.T).reshape(len(weight), -1).view("<u2")


def _nearest_levels(columns: Floats, bits: int) -> tuple[Floats, Floats]:
    """An integer multiplier for each column, and the signed levels of `bits` that it multiplies.

    There is one more level below zero than above, so the multiplier's sign puts the peak there.
    """
    lowest = -(1 << bits - 1)
    high, low = columns.max(axis=0), columns.min(axis=0)
    signs = np.where(high > -low, np.float32(-1), np.float32(1))

    def levels(multipliers: Floats) -> Floats:
        return np.asarray(np.rint(columns / multipliers).clip(lowest, -lowest - 1))

    def squared_error(multipliers: Floats) -> Floats:
        error = levels(multipliers) * multipliers - columns
        return np.asarray(np.einsum("ij,ij->j", error, error))

    sizes = np.maximum(high, -low) / np.array(_TRIED_REACHES[bits], np.float32)[:, None]
    tried = signs * np.ceil(sizes).clip(1, (_INT12_TOP + 1) // -lowest)
    best = tried[0]
    if len(tried) > 1:
        best = np.choose(np.argmin([squared_error(each) for each in tried], axis=0), tried)
    return best, levels(best)
