"""A prior's shape."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

from ..arrays import CODEBOOK_SIZE
from ..errors import ModelError
from .blocks import Shape, StageConfig
from .quantizers import QuantizerConfig

MAX_CODEBOOKS = 16

# The fixed-point format. Stored files depend on each of these.
BITS = 12
ONE = 1 << BITS
LIMIT = 1 << 21
EXP_TOP = 1 << 20
EXP_STEPS = 1024
EXP_SHIFT = 6  # steps of 1/64, down to exp(-16)
GELU_STEPS = 4096
GELU_SHIFT = 4  # steps of 1/256, from -8 to 8
TURN_BITS = 32
TURN_STEPS = 4096

REPEAT_GAIN = 4
"""Scales the logit for repeating the last frame's code, which in silence must be very large."""

# Past these, a sum in `fixed.product` could outgrow float64's integers.
_LIMITS = {
    "codebooks": MAX_CODEBOOKS,
    "code_width": 64,
    "layers": 64,
    "depth_layers": 64,
    "window_frames": 1024,
}
_MAX_WIDTH = 8192
_MAX_HEAD_WIDTH = 256


def can_have_prior(quantizer: QuantizerConfig) -> bool:
    """A prior's logits are quadratic in a code's vector, which must therefore be narrow."""
    return (
        quantizer.codebook_size == CODEBOOK_SIZE
        and quantizer.codebooks <= MAX_CODEBOOKS
        and quantizer.code_width <= _LIMITS["code_width"]
    )


def backbone_config(
    in_width: int, width: int, ffn_width: int, heads: int, layers: int, window_frames: int
) -> StageConfig:
    """The step transformer is a stage with one token a frame."""
    return StageConfig(
        name="prior",
        in_width=in_width,
        out_width=width,
        width=width,
        ffn_width=ffn_width,
        heads=heads,
        layers=layers,
        tokens_per_frame=1,
        window_tokens=window_frames,
        rope_base=10_000.0,
    )


def backbone_shapes(stage: StageConfig) -> Iterator[tuple[str, Shape]]:
    """Under the names of tests/conformance."""
    width = stage.width
    yield "bos_emb", (stage.in_width,)
    yield "input_linear_weight", (width, stage.in_width)
    for i in range(stage.layers):
        yield from _norm_shapes(f"norm{i}_1", width)
        yield f"attn{i}_in_proj_weight", (3 * width, width)
        yield f"attn{i}_out_proj_weight", (width, width)
        yield from _norm_shapes(f"norm{i}_2", width)
        yield f"linear{i}_1_weight", (stage.ffn_width, width)
        yield f"linear{i}_2_weight", (width, stage.ffn_width)
    yield from _norm_shapes("out_norm", width)
    yield "out_eos_weight", (1, width)
    yield "out_eos_bias", (1,)


def _norm_shapes(name: str, width: int) -> Iterator[tuple[str, Shape]]:
    yield f"{name}_weight", (width,)
    yield f"{name}_bias", (width,)


@dataclass(frozen=True)
class PriorConfig:
    codebooks: int
    code_width: int
    width: int = 192
    ffn_width: int = 768
    heads: int = 3
    layers: int = 3
    window_frames: int = 512
    depth_width: int = 256
    depth_ffn_width: int = 256
    depth_layers: int = 1

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            limit = _LIMITS.get(field.name, _MAX_WIDTH)
            if type(value) is not int or not 1 <= value <= limit:
                raise ModelError(f"{field.name} must be an integer from 1 to {limit}")
        if self.width % (2 * self.heads) or self.width > _MAX_HEAD_WIDTH * self.heads:
            raise ModelError(f"each head needs an even width, of {_MAX_HEAD_WIDTH} at most")
        if self.window_frames < 2:
            raise ModelError("window_frames must be at least 2")

    @cached_property
    def backbone(self) -> StageConfig:
        sizes = (self.width, self.ffn_width, self.heads, self.layers, self.window_frames)
        return backbone_config(self.codebooks * self.code_width, *sizes)

    @property
    def feature_width(self) -> int:
        """A code's coordinates, and their products in pairs. Its logit is linear in these."""
        return self.code_width * (self.code_width + 3) // 2

    def depth_shapes(self) -> Iterator[tuple[str, Shape]]:
        books = self.codebooks
        width = self.depth_width
        yield "depth_context_weight", (width, self.width)
        yield "depth_code_weight", (books, width, self.code_width)
        yield "depth_place_bias", (books, width)
        for i in range(self.depth_layers):
            yield from _norm_shapes(f"depth_norm{i}", width)
            yield f"depth_linear{i}_1_weight", (self.depth_ffn_width, width)
            yield f"depth_linear{i}_2_weight", (width, self.depth_ffn_width)
        yield "depth_out_weight", (books, self.feature_width + 1, width)
        yield "depth_out_bias", (books, self.feature_width + 1)

    def weight_shapes(self) -> dict[str, Shape]:
        vectors = {"vectors": (self.codebooks, CODEBOOK_SIZE, self.code_width)}
        return dict(backbone_shapes(self.backbone)) | dict(self.depth_shapes()) | vectors
