"""The kinds of block that encoders and decoders are made of. A backend implements each once.

A block maps [tokens, width] to [tokens, width], causally, and keeps a state of a fixed size.
Its `name`, such as `encoder.1`, is the prefix of its tensors.

A model that looks ahead is made of the same blocks. A centred convolution is a causal one whose
output is late by its right padding, so each of them only has to know how late its input is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Shape = tuple[int, ...]
NamedShapes = Iterator[tuple[str, Shape]]

Activation = Literal["elu", "gelu", "snake", "layer_norm", "rms_norm"]
"""Snake is `x + gain * sin(frequency * x) ** 2`, with a gain and a frequency for each channel.
The two norms have no weights: a reader folds those into the convolution that follows."""

LAYER_NORM_EPSILON = 1e-6
"""Of the activation. A stage's LayerNorm has `NORM_EPSILON`, as has every RMSNorm."""
NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Patch:
    """Merges `size` tokens into one: `out[t, c * size + j] = x[t * size + j, c]`."""

    size: int
    in_width: int

    @property
    def out_width(self) -> int:
        return self.in_width * self.size

    def tensor_shapes(self) -> NamedShapes:
        yield from ()


@dataclass(frozen=True)
class Unpatch:
    """Splits each token into `size`: the inverse of `Patch`."""

    size: int
    in_width: int

    @property
    def out_width(self) -> int:
        return self.in_width // self.size

    def tensor_shapes(self) -> NamedShapes:
        yield from ()


@dataclass(frozen=True)
class StageConfig:
    """Pre-norm transformer layers with RoPE and a sliding window. Its state is their KV caches."""

    name: str
    in_width: int
    out_width: int
    width: int
    ffn_width: int
    heads: int
    layers: int
    tokens_per_frame: int
    window_tokens: int
    """How many tokens each one attends to, itself included."""
    rope_base: float
    projects: bool = True
    """Whether a linear map leads into the layers, and another out of them."""
    own_head_width: int | None = None
    """Where the heads together are not as wide as the stage."""
    rms_norm: bool = False
    """In place of LayerNorm."""
    swiglu: bool = False
    """In place of GELU. The first matrix then gives the gates, and after them the values."""

    @property
    def head_width(self) -> int:
        return self.own_head_width or self.width // self.heads

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width

    def tensor_shapes(self) -> NamedShapes:
        width = self.width
        if self.projects:
            yield f"{self.name}.input_proj.weight", (width, self.in_width)
            yield f"{self.name}.output_proj.weight", (self.out_width, width)
        for index in range(self.layers):
            layer = f"{self.name}.transformer.layers.{index}"
            for i in (1, 2):
                yield f"{layer}.norm{i}.weight", (width,)
                if not self.rms_norm:
                    yield f"{layer}.norm{i}.bias", (width,)
                yield f"{layer}.layer_scale_{i}.scale", (width,)
            yield f"{layer}.self_attn.in_proj.weight", (3 * self.attention_width, width)
            yield f"{layer}.self_attn.out_proj.weight", (width, self.attention_width)
            yield f"{layer}.ffn.0.weight", ((1 + self.swiglu) * self.ffn_width, width)
            yield f"{layer}.ffn.2.weight", (width, self.ffn_width)


@dataclass(frozen=True)
class Timing:
    """Where a block's input stands, in a model that looks ahead."""

    tokens_per_frame: int
    late_tokens: int
    """How many tokens arrive before the one at the stream's start."""


@dataclass(frozen=True)
class ConvConfig:
    """A causal convolution. Its state is its last `history_tokens` inputs.

    A transposed convolution of stride `s` is one of these with two taps and `s` times the outputs,
    followed by `Unpatch(s)`.
    """

    name: str
    in_width: int
    out_width: int
    taps: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    activation: Activation | None = None
    """Applied to the input first."""
    bias: bool = True
    repeats_first: bool = False
    """Whether the history starts as copies of the first input. Otherwise it starts as zeros."""
    timing: Timing | None = None
    """Of a centred one. It reads zeros, its padding, in place of the tokens before the stream's
    start and past its end."""

    @property
    def history_tokens(self) -> int:
        return (self.taps - 1) * self.dilation + 1 - self.stride

    def tensor_shapes(self) -> NamedShapes:
        if self.activation == "snake":
            yield f"{self.name}.frequency", (self.in_width,)
            yield f"{self.name}.gain", (self.in_width,)
        yield f"{self.name}.weight", (self.out_width, self.in_width // self.groups, self.taps)
        if self.bias:
            yield f"{self.name}.bias", (self.out_width,)


@dataclass(frozen=True)
class ResidualConfig:
    """`x + branch(x)`, where the branch is convolutions in turn, named such as `NAME.inner`.

    Only the first of them has a history. With three, this is a ConvNeXt block.
    """

    name: str
    branch: tuple[ConvConfig, ...]
    noise: Timing | None = None
    """If given, each token of the branch is multiplied by a number from `spec.lookahead.noise`."""

    @property
    def out_width(self) -> int:
        return self.branch[-1].out_width

    @property
    def skip(self) -> ConvConfig:
        """The way of `x`, which waits for a centred branch: it has a history, but no weights."""
        first = self.branch[0]
        waits = first.history_tokens // 2 if first.timing else 0
        return ConvConfig(f"{self.name}.skip", self.out_width, self.out_width, taps=waits + 1)

    def tensor_shapes(self) -> NamedShapes:
        for conv in self.branch:
            yield from conv.tensor_shapes()


@dataclass(frozen=True)
class Limiter:
    """Keeps samples within ±1: by tanh if it is `soft`, and else by clipping."""

    soft: bool
    out_width: int = 1

    def tensor_shapes(self) -> NamedShapes:
        yield from ()


Block = Patch | Unpatch | StageConfig | ConvConfig | ResidualConfig | Limiter
