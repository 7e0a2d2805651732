"""The kinds of block that encoders and decoders are made of. A backend implements each once.

A block maps [tokens, width] to [tokens, width], causally, and keeps a state of a fixed size.
Its `name`, such as `encoder.1`, is the prefix of its tensors.
"""

from collections.abc import Iterator
from dataclasses import dataclass

Shape = tuple[int, ...]
NamedShapes = Iterator[tuple[str, Shape]]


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

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    def tensor_shapes(self) -> NamedShapes:
        width = self.width
        if self.projects:
            yield f"{self.name}.input_proj.weight", (width, self.in_width)
            yield f"{self.name}.output_proj.weight", (self.out_width, width)
        for index in range(self.layers):
            layer = f"{self.name}.transformer.layers.{index}"
            for i in (1, 2):
                for vector in (f"norm{i}.weight", f"norm{i}.bias", f"layer_scale_{i}.scale"):
                    yield f"{layer}.{vector}", (width,)
            yield f"{layer}.self_attn.in_proj.weight", (3 * width, width)
            yield f"{layer}.self_attn.out_proj.weight", (width, width)
            yield f"{layer}.ffn.0.weight", (self.ffn_width, width)
            yield f"{layer}.ffn.2.weight", (width, self.ffn_width)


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
    elu: bool = False
    """Whether ELU is applied to the input first."""
    bias: bool = True
    repeats_first: bool = False
    """Whether the history starts as copies of the first input. Otherwise it starts as zeros."""

    @property
    def history_tokens(self) -> int:
        return self.taps - self.stride

    def tensor_shapes(self) -> NamedShapes:
        yield f"{self.name}.weight", (self.out_width, self.in_width // self.groups, self.taps)
        if self.bias:
            yield f"{self.name}.bias", (self.out_width,)


@dataclass(frozen=True)
class ResidualConfig:
    """`x + outer(inner(x))`. The two are named `NAME.inner` and `NAME.outer`."""

    name: str
    inner: ConvConfig
    outer: ConvConfig

    @property
    def out_width(self) -> int:
        return self.outer.out_width

    def tensor_shapes(self) -> NamedShapes:
        yield from self.inner.tensor_shapes()
        yield from self.outer.tensor_shapes()


Block = Patch | Unpatch | StageConfig | ConvConfig | ResidualConfig
