"""Tonewire's own family, that of `mini`: MOSS's module lists between an STFT and a vocoder."""

from dataclasses import fields, replace

from ...errors import ModelError
from ..description import Json, ModelConfig, SpectralConfig
from .moss import describe_module_lists
from .settings import expect, refuse_unknown, size
from .tensors import StoredTensors

MODEL_TYPE = "tonewire-spectral"

_MAX_SPECTRAL_SIZE = 4096


def describe(raw: Json) -> ModelConfig:
    expect(raw, "number_channels", 1)
    names = [field.name for field in fields(SpectralConfig)]
    refuse_unknown(raw["spectral"], set(names))
    spectral = SpectralConfig(*(size(raw["spectral"], name, _MAX_SPECTRAL_SIZE) for name in names))
    hops, leftover = divmod(size(raw, "downsample_rate"), spectral.hop_samples)
    if leftover or spectral.overlap_samples < spectral.hop_samples:
        raise ModelError("hop_samples must divide the frame and be at most half fft_samples")
    if spectral.fine_bins > spectral.bins:
        raise ModelError(f"fine_bins must be at most the STFT's {spectral.bins} bins")
    config = describe_module_lists(raw, hops, spectral.feature_width, sum(spectral.head_widths))
    return replace(config, spectral=spectral)


def convert(config: ModelConfig, stored: StoredTensors) -> None:
    """Training stores tensors under the description's own names."""
