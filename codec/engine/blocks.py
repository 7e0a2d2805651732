"""The engine's blocks, as a program states them. Each has its reader in `csrc`."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Protocol

import numpy as np

from ..arrays import Floats
from ..spec.blocks import ConvConfig, StageConfig
from ..spec.checkpoint import Weights
from ..spec.folding import fold_layer
from .storage import Format, Storage
from .winograd import RUN_OUTPUTS, WIDTH_MULTIPLE, write_fast_convolution
from .writer import ProgramWriter

RUN_SAMPLES = 8
_MIN_FAST_ROWS = 64
_ACTIVATIONS = (None, "elu", "gelu", "snake", "layer_norm", "rms_norm")
_CENTRED = 2


class Kind(IntEnum):
    """In the order of `KINDS` in csrc/model.c."""

    CONVOLUTION = 0
    RESIDUAL = 1
    TRANSFORMER = 2
    SEARCH = 3
    LOOKUP = 4
    FEATURES = 5
    HARMONIC_HEAD = 6
    VOCODER = 7
    ANALYSIS = 8
    UNIT = 9
    LIMITER = 10
    SHAPED_TRANSFORMER = 11


class EngineBlock(Protocol):
    def write(self, out: ProgramWriter) -> None: ...


@dataclass(frozen=True)
class Input:
    """What a convolution does to its input first, for csrc/input.c."""

    conv: ConvConfig
    weights: Weights

    def write(self, out: ProgramWriter) -> None:
        conv = self.conv
        out.words(_ACTIVATIONS.index(conv.activation))
        if conv.activation == "snake":
            out.floats(self.weights[f"{conv.name}.frequency"].astype(np.float64) / np.pi)
            out.floats(self.weights[f"{conv.name}.gain"])
        if conv.timing:
            out.words(_CENTRED, conv.timing.late_tokens)
        else:
            out.words(conv.repeats_first)


_AS_IT_IS = Input(ConvConfig("", 1, 1, 1), {})


@dataclass(frozen=True)
class Convolution:
    """With one tap, a linear map."""

    weight: Floats
    """[outputs, taps * the width of a token]"""
    storage: Format
    bias: Floats | None = None
    taps: int = 1
    stride: int = 1
    input: Input = _AS_IT_IS
    is_fast: bool = False
    """By Winograd's method, which magnifies rounding errors. See `suits_winograd`."""

    def write(self, out: ProgramWriter) -> None:
        out.words(Kind.CONVOLUTION)
        self.write_fields(out)

    def write_fields(self, out: ProgramWriter) -> None:
        width = self.weight.shape[1] // self.taps
        bias = 0.0 if self.bias is None else self.bias
        out.words(width, self.taps, self.stride)
        self.input.write(out)
        out.words(self.is_fast)
        if self.is_fast:
            write_fast_convolution(out, self.weight, self.taps // self.stride, bias, self.storage)
        else:
            out.matrix(self.weight, self.storage, biases=bias)

    def in_runs(self) -> "Convolution":
        """The same with one output and a stride of 1, as `RUN_SAMPLES` outputs at a time.

        A lone output would leave the rest of each vector idle.
        """
        width = self.weight.shape[1] // self.taps
        rows = [
            np.pad(self.weight[0], (sample * width, (RUN_SAMPLES - 1 - sample) * width))
            for sample in range(RUN_SAMPLES)
        ]
        taps = self.taps + RUN_SAMPLES - 1
        return replace(self, weight=np.array(rows), taps=taps, stride=RUN_SAMPLES)

    def unpatched(self, size: int) -> "Convolution":
        """With its outputs reordered, so that each row of them is `size` tokens in turn."""
        order = np.arange(len(self.weight)).reshape(-1, size).T.ravel()
        bias = None if self.bias is None else self.bias[order]
        return replace(self, weight=self.weight[order], bias=bias)


def suits_winograd(conv: ConvConfig, rows: int) -> bool:
    """Whether it can take that method, and has the `rows` a frame to repay its larger weights."""
    return (
        conv.taps in (2 * conv.stride, 3 * conv.stride)
        and rows >= _MIN_FAST_ROWS
        and rows % RUN_OUTPUTS == 0
        and conv.out_width % WIDTH_MULTIPLE == 0
        and conv.in_width * conv.stride % WIDTH_MULTIPLE == 0
    )


def after_patch(weight: Floats, size: int) -> Floats:
    """[outputs, inputs], reordered to read `size` tokens in turn as if they had been patched."""
    return weight.reshape(len(weight), -1, size).mT.reshape(weight.shape)


@dataclass(frozen=True)
class Residual:
    inner: Convolution
    outer: Convolution

    def write(self, out: ProgramWriter) -> None:
        out.words(Kind.RESIDUAL)
        self.inner.write_fields(out)
        self.outer.write_fields(out)


@dataclass(frozen=True)
class Limit:
    soft: bool

    def write(self, out: ProgramWriter) -> None:
        out.words(Kind.LIMITER, self.soft)


@dataclass(frozen=True)
class Transformer:
    """A stage's layers, without the projections around them."""

    stage: StageConfig
    weights: Weights
    storage: Format
    caches: Storage

    def write(self, out: ProgramWriter) -> None:
        stage = self.stage
        if stage.own_head_width or stage.rms_norm or stage.swiglu:
            out.words(Kind.SHAPED_TRANSFORMER, stage.width, stage.rms_norm, stage.swiglu)
        else:
            out.words(Kind.TRANSFORMER)
        out.words(stage.layers, stage.heads, stage.head_width)
        out.words(stage.window_tokens, int(stage.rope_base), self.caches)
        for index in range(stage.layers):
            layer = fold_layer(self.weights, stage, index)
            for norm, matrices in (
                (layer.norm1, (layer.in_proj, layer.out_proj)),
                (layer.norm2, (layer.up, layer.down)),
            ):
                for vector in norm:
                    out.floats(vector)
                for weight, scales in matrices:
                    out.matrix(weight, self.storage, scales)
