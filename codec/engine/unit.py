"""A vocoder's unit, for csrc/unit.c: a depthwise or dilated convolution, then some of one tap."""

import math
from dataclasses import dataclass

from ..spec.blocks import ConvConfig, ResidualConfig
from ..spec.checkpoint import Weights
from .blocks import Input, Kind
from .precisions import Precision
from .storage import Pairs
from .writer import ProgramWriter


def is_depthwise(conv: ConvConfig) -> bool:
    return conv.groups == conv.in_width == conv.out_width > 1 == conv.stride


@dataclass(frozen=True)
class Unit:
    block: ResidualConfig | ConvConfig
    """A lone convolution is a unit with no skip connection."""
    tokens: int
    """In a frame."""
    weights: Weights
    precision: Precision

    def write(self, out: ProgramWriter) -> None:
        residual = self.block if isinstance(self.block, ResidualConfig) else None
        layers = self.block.branch if isinstance(self.block, ResidualConfig) else [self.block]
        first = layers[0]
        noise = residual.noise if residual else None
        out.words(Kind.UNIT, first.in_width, first.taps, first.dilation, len(layers))
        out.words(bool(residual), residual.skip.history_tokens if residual else 0)
        out.words(bool(noise), noise.late_tokens if noise else 0)
        for conv in layers:
            Input(conv, self.weights).write(out)
            if conv is first:
                out.words(is_depthwise(conv))
            self._write_weights(out, conv)

    def _write_weights(self, out: ProgramWriter, conv: ConvConfig) -> None:
        weight = self.weights[f"{conv.name}.weight"]
        bias = self.weights[f"{conv.name}.bias"] if conv.bias else [0.0] * conv.out_width
        if is_depthwise(conv):
            out.floats(weight[:, 0].T)
            out.floats(bias)
            return
        storage = self.precision.convolution(conv, self.tokens, by_winograd=False)
        if isinstance(storage, Pairs) and conv.taps > 1:  # so that each token is rounded only once
            storage = Pairs(math.gcd(storage.group, conv.in_width))
        out.matrix(weight.mT.reshape(conv.out_width, -1), storage, biases=bias)
