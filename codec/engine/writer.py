"""The container of a program, which csrc/loader.c reads: 32-bit words, then aligned tensors."""

import struct
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats
from .storage import Format, Storage, store

VERSION = 2
_ALIGNMENT = 16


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
        storage: Format = Storage.FLOAT32,
        scales: ArrayLike = 1.0,
        biases: ArrayLike = 0.0,
    ) -> None:
        """`x -> (weight @ x) * scales + biases`, with `weight` as [outputs, inputs]."""
        self.table(weight, storage, scales)
        self.floats(np.broadcast_to(biases, len(weight)))

    def table(self, rows: Floats, storage: Format, scales: ArrayLike = 1.0) -> None:
        """[rows, width], each row times its scale."""
        stored = store(np.asarray(rows, np.float32), storage)
        self.words(*stored.words, rows.shape[1], len(rows))
        self.tensor(stored.rows)
        self.floats(np.broadcast_to(np.multiply(scales, stored.units), len(rows)))

    def finish(self) -> NDArray[np.uint8]:
        count = len(self._words)
        head = struct.pack(f"<4sII{count}I", self._magic, VERSION, count, *self._words)
        program = np.zeros(len(head) + self._tensor_bytes, np.uint8)
        program[: len(head)] = np.frombuffer(head, np.uint8)
        for offset, values in self._tensors.values():
            place = program[len(head) + offset :][: values.nbytes]
            place.view(values.dtype).reshape(values.shape)[...] = values
        return program
