"""The binding to kernel.c, which is built at install time if there is a compiler for it."""

import ctypes
import importlib.util
import math
from ctypes import c_int64, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..spec.blocks import StageConfig
from ..spec.description import ModelConfig
from .folding import LayerWeights, Scaled

PANEL = 16
_MAX_INT8_INPUTS = 2048
_KINDS = (np.float32, np.float16, np.int8)


@cache
def library() -> ctypes.CDLL | None:
    """None unless it was built, and this CPU has the instructions that it uses."""
    spec = importlib.util.find_spec("._kernel", __package__)
    if spec is None or spec.origin is None:
        return None
    kernel = ctypes.CDLL(spec.origin)
    signatures = {
        "scratch": "p",
        "slots": "i",
        "linear": "ppip",
        "project": "ppipp",
        "attend": "ppiippiipp",
        "finish": "ppipp",
    }
    for name, arguments in signatures.items():
        function = getattr(kernel, f"tw_{name}")
        function.argtypes = [c_void_p if kind == "p" else c_int64 for kind in arguments]
        function.restype = c_int64
    return kernel if kernel.tw_supported() else None


def fits(config: ModelConfig) -> bool:
    stages = config.encoder.stages + config.decoder.stages
    return not config.encoder.convolutions and all(
        s.head_width % PANEL == s.ffn_width % PANEL == 0 for s in stages
    )


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> NDArray[Any]:
    """Uninitialised, and starting on a cache line: a load that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class Matrix(ctypes.Structure):
    """Packed into panels, with its outputs padded to whole ones.

    A live frame's time goes to reading weights, so those that were stored as float16 stay so.
    """

    _fields_ = (
        *((name, c_int64) for name in ("kind", "inputs", "outputs")),
        *((name, c_void_p) for name in ("panels", "scales")),
    )

    def __init__(self, matrix: Scaled, int8: bool = False) -> None:
        weight, scales = matrix
        self._shape = weight.shape
        if padding := -len(weight) % PANEL:
            weight, scales = np.pad(weight, ((0, padding), (0, 0))), np.pad(scales, (0, padding))
        (outputs, inputs), pair = weight.shape, 1
        if int8 and inputs <= _MAX_INT8_INPUTS:
            steps = np.abs(weight).max(axis=1).clip(1e-30) / np.float32(127)
            stored = np.rint(weight / steps[:, None]).astype(np.int8)
            scales, pair = scales * steps, 2
        else:
            stored = _narrowest(weight)
        panels = aligned((outputs // PANEL, inputs // pair, PANEL, pair), stored.dtype.type)
        panels[:] = stored.reshape(-1, PANEL, inputs // pair, pair).swapaxes(1, 2)
        self.arrays = panels, np.array(scales, np.float32)  # pointers alone would not keep them
        kind = _KINDS.index(panels.dtype.type)
        super().__init__(kind, inputs, outputs, *(array.ctypes.data for array in self.arrays))

    def times(self, rows: Floats) -> Floats:
        """`rows @ weight.T`"""
        kernel, rows = library(), np.ascontiguousarray(rows, np.float32)
        assert kernel
        assert rows.shape[1:] == self._shape[1:]  # the kernel would read past the end
        out = np.empty((len(rows), self.outputs), np.float32)
        kernel.tw_linear(ctypes.addressof(self), rows.ctypes.data, len(rows), out.ctypes.data)
        return out[:, : self._shape[0]]


def _narrowest(weight: Floats) -> NDArray[Any]:
    if (weight.view(np.uint32) & 0x1FFF).any():  # bits that float16 lacks: no need to try
        return weight
    with np.errstate(over="ignore"):
        halves = weight.astype(np.float16)
    return halves if np.array_equal(halves, weight) else weight


class Layer(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("heads", "head_width", "window", "slots")),
        *((name, c_void_p) for name in ("gain1", "bias1", "gain2", "bias2")),
        *((name, Matrix) for name in ("in_proj", "out_proj", "up", "down")),
    )

    def __init__(self, stage: StageConfig, slots: int, weights: LayerWeights, int8: bool) -> None:
        vectors: list[Floats] = [np.ascontiguousarray(x) for x in (*weights.norm1, *weights.norm2)]
        matrices = [
            Matrix(w, int8) for w in (weights.in_proj, weights.out_proj, weights.up, weights.down)
        ]
        self.arrays = vectors, matrices
        sizes = (stage.heads, stage.head_width, stage.window_tokens, slots)
        super().__init__(*sizes, *(x.ctypes.data for x in vectors), *matrices)
