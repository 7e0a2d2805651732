"""Which format each part of a model gets, in each precision. docs/engine.md has the table."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ..spec.blocks import ConvConfig, StageConfig
from ..spec.checkpoint import Checkpoint
from .storage import Format, Pairs, Storage

_WIDE_STAGE = 512
_COARSE_CODEBOOKS = 16
_WIDE_CODEBOOK = 64
_SNAKE_GROUP = 64  # such a vocoder is deep: this gains it 5 dB, for 1 to 3% of its time

MEASURED_DECODERS = {
    "700d02fbfa3212679d516a878359801e7c4936a34c9f6e4cc45f96dba390f1f7",  # mini
    "7ece62965bde848fdf11b605c831d7bafe1395d6b6fb24ecb6bcc9e3f1d48273",  # Mimi
    "ca1dfa658a8ff942489aac6e2247faac168febcbea47f3662be7f179412eef15",  # in Moshi's layout
}
"""The digests of the decoders whose loss below 16 bits is in docs/measurements.md."""


@dataclass(frozen=True)
class Precision:
    """For one tower."""

    weights: Format
    projections: Format
    """Into a stage and out of it."""
    winograd: tuple[Format, Format]
    """For convolutions of two strides and of three by that method, which magnifies errors."""
    caches: Storage = Storage.FLOAT16
    convolutions: Format | None = None
    """In place of `weights`."""
    small_convolutions: Format = Storage.FLOAT32
    """For those of under `min_weights`, which are near the waveform, where rounding matters."""
    min_weights: int = 0
    min_multiplications: int = 0
    """A convolution with fewer in a frame counts as small too: it has little time to save."""
    wide_stages: Format | None = None
    """In place of `weights`, for a transformer as wide as Mimi's."""
    latent: Format = Storage.FLOAT32
    """From the codebooks' vectors to the decoder's input."""
    rounds_codebooks: bool = False
    searches_exactly: bool = False

    def transformer(self, stage: StageConfig) -> Format:
        return self.wide_stages if self.wide_stages and stage.width >= _WIDE_STAGE else self.weights

    def convolution(self, conv: ConvConfig, rows: int, by_winograd: bool) -> Format:
        """It has `rows` outputs in a frame."""
        if 1 in (conv.in_width, conv.out_width):  # the waveform itself goes in or comes out
            return Storage.FLOAT32
        weights = conv.in_width * conv.out_width * conv.taps // conv.groups
        is_small = weights < self.min_weights or rows * weights < self.min_multiplications
        chosen = self.small_convolutions if is_small else self.convolutions or self.weights
        if by_winograd:
            chosen = self.winograd[conv.taps // conv.stride - 2]
        if isinstance(chosen, Pairs) and conv.activation == "snake":
            return Pairs(min(chosen.group, _SNAKE_GROUP))
        return chosen

    def codebook(self, index: int, width: int) -> Storage:
        """Each codebook adds less than the last, so the later ones' rounding is heard less."""
        if not self.rounds_codebooks or width < _WIDE_CODEBOOK:
            return Storage.FLOAT32
        return Storage.GROUPED8 if index < _COARSE_CODEBOOKS else Storage.GROUPED4


class Towers(NamedTuple):
    encoder: Precision
    decoder: Precision
    measured_decoder: Precision | None = None
    """For the weights of `MEASURED_DECODERS` alone."""


_FP32 = Precision(
    weights=Storage.FLOAT32,
    projections=Storage.FLOAT32,
    winograd=(Storage.FLOAT32, Storage.FLOAT32),
    caches=Storage.FLOAT32,
    searches_exactly=True,
)

_FP16 = Precision(Storage.FLOAT16, Storage.FLOAT16, _FP32.winograd)

# An encoder's errors flip codes, so its groups are short. A decoder's need only be inaudible.
_ENCODER_16 = Precision(
    weights=Pairs(64),
    projections=Storage.FLOAT32,
    winograd=(Pairs(32), Storage.FLOAT32),
    convolutions=Pairs(16),
    wide_stages=Pairs(32),
    min_weights=100_000,
    min_multiplications=4_000_000,
)
_DECODER_16 = Precision(
    weights=Pairs(256), projections=Pairs(256), winograd=(Pairs(256), Pairs(256)), latent=Pairs(256)
)
_COMPACT_DECODER = replace(
    _DECODER_16,
    weights=Storage.GROUPED8,
    small_convolutions=Pairs(256),
    min_weights=400_000,
    wide_stages=Storage.GROUPED4,
    rounds_codebooks=True,
)
_INT8 = Precision(
    weights=Storage.INT8,
    projections=Storage.INT12,
    winograd=(Storage.INT12, Storage.INT12),
    small_convolutions=Storage.INT12,
    min_weights=250_000,
)

PRECISIONS = {
    "fp32": Towers(_FP32, _FP32),
    "compact": Towers(_ENCODER_16, _DECODER_16, _COMPACT_DECODER),
    "int16": Towers(_ENCODER_16, _DECODER_16),
    "int8": Towers(_INT8, replace(_INT8, min_weights=400_000)),
    "fp16": Towers(_FP16, _FP16),
}
SYNONYMS = {"bf16": "int16"}
"""Integers of 16 bits are as fast as bfloat16 or faster, and more exact."""


def decoder_precision(checkpoint: Checkpoint, name: str) -> Precision:
    towers = PRECISIONS[name]
    if towers.measured_decoder and checkpoint.decoder_digest in MEASURED_DECODERS:
        return towers.measured_decoder
    return towers.decoder
