"""The ends of a spectral model, as the blocks of csrc/spectral.c."""

from dataclasses import dataclass

import numpy as np

from ..dsp.features import Analysis, shared_analysis
from ..spec.checkpoint import Weights
from ..spec.description import SpectralConfig
from .blocks import Convolution, EngineBlock, Kind
from .writer import ProgramWriter, Storage


@dataclass(frozen=True)
class Features:
    analysis: Analysis

    def write(self, out: ProgramWriter) -> None:
        tables = self.analysis.tables()
        out.words(Kind.FEATURES, len(tables["mel"]))
        gains = {"combs": 2.0, "contrast": 1.5}
        for name in ("mel", "local", "combs", "basis", "even", "contrast"):
            out.matrix(tables[name].T, scales=gains.get(name, 1.0))


@dataclass(frozen=True)
class HarmonicHead:
    spectral: SpectralConfig
    weights: Weights

    def write(self, out: ProgramWriter) -> None:
        out.words(Kind.HARMONIC_HEAD, *self.spectral.head_widths)
        for name in ("pitch", "combs", "voicing"):
            out.matrix(self.weights[f"head.{name}"].T)
        out.floats(self.weights["head.bias"])


def samples_to_features(spectral: SpectralConfig, sample_rate: int) -> list[EngineBlock]:
    """The STFT is a convolution: a row of its matrix is one bin's real or imaginary part."""
    analysis = shared_analysis(spectral, sample_rate)
    responses = analysis.spectrum(np.eye(spectral.fft_samples)).T
    weight = np.concatenate([responses.real, responses.imag]).astype(np.float32)
    stft = Convolution(
        weight, Storage.FLOAT32, taps=spectral.fft_samples, stride=spectral.hop_samples
    )
    return [stft, Features(analysis)]
