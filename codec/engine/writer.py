"""The container of a program, which csrc/loader.c reads: 32-bit words, then aligned tensors."""

import struct
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats

VERSION = 1
_ALIGNMENT = 16


class Storage(IntEnum):
    FLOAT32 = 0
    FLOAT16 = 1
    BFLOAT16 = 2
    INT8 = 3
    INT16 = 4


_INTEGERS = {Storage.INT8: (np.int8, 127, 4), Storage.INT16: (np.int16, 2047, 2)}
"""The type, its largest value in use, and how many go in one 32-bit word."""


class ProgramWriter:
    def __init__(self, magic: bytes) -> None:
        self._magic = magic
        self._words: list[int] = []
        self._tensors: dict[int, tuple[int, NDArray[Any]]] = {}  # by id: its offset, and itself
        self._tensor_bytes = 0

    def words(self, *values: int) -> None:
        self._words += values

    def tensor(self, values: NDArray[Any]) -> None:
        """A word that points to `values`. An array that is given twice is stored once."""
        if id(values) not in self._tensors:
            self._tensors[id(values)] = self._tensor_bytes, values
            self._tensor_bytes += values.nbytes + -values.nbytes % _ALIGNMENT
        self.words(self._tensors[id(values)][0] // _ALIGNMENT)

    def floats(self, values: ArrayLike) -> None:
        self.tensor(np.asarray(values, "<f4"))

    def pairs(self, values: NDArray[np.complexfloating]) -> None:
        """Each as its real part and then its imaginary one."""
        self.floats(np.stack([values.real, values.imag], axis=-1))

    def matrix(
        self,
        weight: Floats,
        storage: Storage = Storage.FLOAT32,
        scales: ArrayLike = 1.0,
        biases: ArrayLike = 0.0,
    ) -> None:
        """`x -> (weight @ x) * scales + biases`, with `weight` as [outputs, inputs]."""
        outputs, inputs = weight.shape
        storage, stored, steps = _stored(np.asarray(weight, np.float32), storage)
        self.words(storage, inputs, outputs)
        self.tensor(stored)
        self.floats(np.broadcast_to(np.multiply(scales, steps), outputs))
        self.floats(np.broadcast_to(biases, outputs))

    def finish(self) -> NDArray[np.uint8]:
        count = len(self._words)
        head = struct.pack(f"<4sII{count}I", self._magic, VERSION, count, *self._words)
        program = np.zeros(len(head) + self._tensor_bytes, np.uint8)
        program[: len(head)] = np.frombuffer(head, np.uint8)
        for offset, values in self._tensors.values():
            place = program[len(head) + offset :][: values.nbytes]
            place.view(values.dtype).reshape(values.shape)[...] = values
        return program


def _stored(weight: Floats, storage: Storage) -> tuple[Storage, NDArray[Any], Floats | float]:
    """The storage that is used, the weights in it, and what one unit of each row is worth."""
    inputs = weight.shape[1]
    if storage in _INTEGERS and inputs % _INTEGERS[storage][2] == 0:
        dtype, top, _ = _INTEGERS[storage]
        steps = np.maximum(weight.max(axis=1), -weight.min(axis=1)).clip(1e-30) / np.float32(top)
        return storage, np.rint(weight / steps[:, None]).astype(dtype), steps
    if storage == Storage.BFLOAT16 and inputs % 2 == 0:
        bits = weight.view(np.uint32)
        return storage, ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2"), 1.0
    # A live frame's time goes to reading weights, so even fp32 keeps float16 ones as they came.
    if storage != Storage.FLOAT32 or not (weight[0].view(np.uint32) & 0x1FFF).any():
        with np.errstate(over="ignore"):
            halves = weight.astype("<f2")
        in_range = max(weight.max(), -weight.min()) <= np.finfo(np.float16).max
        if np.array_equal(halves, weight) if storage == Storage.FLOAT32 else in_range:
            return Storage.FLOAT16, halves, 1.0
    return Storage.FLOAT32, weight, 1.0
