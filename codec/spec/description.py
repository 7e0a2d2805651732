"""One description for every model: a front end, blocks, a quantizer, blocks and a synthesizer.

The readers make it from a checkpoint. Nothing after them knows which family that was.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .blocks import Block, ConvConfig, NamedShapes, ResidualConfig, Shape, StageConfig, Timing
from .quantizers import QuantizerConfig

Json = Mapping[str, Any]


@dataclass(frozen=True)
class TowerConfig:
    """The blocks of the encoder or of the decoder, in the order in which they run."""

    name: str
    in_width: int
    blocks: tuple[Block, ...]

    @cached_property
    def stages(self) -> tuple[StageConfig, ...]:
        return tuple(block for block in self.blocks if isinstance(block, StageConfig))

    @cached_property
    def convolutions(self) -> tuple[ConvConfig, ...]:
        """Those that keep a history, inside residual blocks too."""
        found = (
            part
            for block in self.blocks
            for part in (
                (*block.branch, block.skip) if isinstance(block, ResidualConfig) else [block]
            )
        )
        return tuple(c for c in found if isinstance(c, ConvConfig) and c.history_tokens)

    @cached_property
    def noises(self) -> dict[str, Timing]:
        """By the name of the block that takes each."""
        residuals = (block for block in self.blocks if isinstance(block, ResidualConfig))
        return {block.name: block.noise for block in residuals if block.noise}


@dataclass(frozen=True)
class SpectralConfig:
    """The STFT features that go into the encoder, and the harmonic head after the decoder."""

    fft_samples: int
    hop_samples: int
    mel_bands: int
    fine_bins: int
    """How many of the lowest bins the encoder sees at full resolution."""
    pitches: int
    """Candidate pitches, each with a harmonic comb."""
    pitch_width: int
    """Smooth functions of pitch, by which the stages read and choose a pitch."""
    voicing_bands: int
    formant_bands: int
    """Evenly spaced bands, whose contrast with their neighbours shows the formants."""

    @property
    def bins(self) -> int:
        return self.fft_samples // 2 + 1

    @property
    def overlap_samples(self) -> int:
        return self.fft_samples - self.hop_samples

    @property
    def feature_width(self) -> int:
        return 2 * self.mel_bands + self.fine_bins + self.pitch_width + self.formant_bands

    @property
    def head_widths(self) -> tuple[int, int, int]:
        """How the decoder's output for a hop divides: envelope, pitch, voicing."""
        return self.bins, self.pitch_width, self.voicing_bands

    def tensor_shapes(self) -> NamedShapes:
        yield "head.bias", (self.bins,)
        yield "head.pitch", (self.pitch_width, self.pitches)
        yield "head.combs", (self.pitches, self.bins)
        yield "head.voicing", (self.voicing_bands, self.bins)


@dataclass(frozen=True)
class ModelConfig:
    sample_rate: int
    channels: int
    frame_samples: int
    steps_per_frame: int
    """What the towers take and give: interleaved samples, or hops of the STFT."""
    encoder: TowerConfig
    quantizer: QuantizerConfig
    decoder: TowerConfig
    spectral: SpectralConfig | None = None
    """None for a model that works on the waveform."""
    lookahead_samples: int = 0
    """How far past a frame's end the encoder reads, and how late the decoder's samples come."""
    level_codes: tuple[int, ...] = ()
    """Where codebooks run at several rates: how many of a frame's codes each one has."""

    @property
    def delay_samples(self) -> int:
        return self.spectral.overlap_samples if self.spectral else 0

    @property
    def lookahead_frames(self) -> int:
        """How many steps a stream takes past its end, to bring out the last of it."""
        return -(-self.lookahead_samples // self.frame_samples)

    @property
    def lead_samples(self) -> int:
        """The zeros before an encoder's audio, which make its codes late by whole frames."""
        return -self.lookahead_samples % self.frame_samples

    @property
    def synthesis_width(self) -> int:
        """The width of a step into the synthesizer."""
        return self.spectral.bins if self.spectral else 1

    @property
    def weight_values(self) -> int:
        return sum(math.prod(shape) for shape in self.tensor_shapes().values())

    @property
    def cache_values(self) -> int:
        """In one stream's KV caches, both directions together."""
        stages = self.encoder.stages + self.decoder.stages
        return sum(2 * s.layers * s.window_tokens * s.attention_width for s in stages)

    def tensor_shapes(self) -> dict[str, Shape]:
        parts = (*self.encoder.blocks, self.quantizer, *self.decoder.blocks, self.spectral)
        return {name: shape for part in parts if part for name, shape in part.tensor_shapes()}
