"""The learned-phase vocoder, as the block of csrc/vocoder.c."""

from dataclasses import dataclass

import numpy as np

from ..dsp.postfilter import Postfilter
from ..dsp.vocoder_tables import vocoder_tables
from ..spec.checkpoint import Weights
from ..spec.phase import BINS, DILATIONS, FFT_SAMPLES
from .blocks import Kind
from .writer import ProgramWriter

_FIRST_NOISE_BIN = 64  # the noise table is zero below it


@dataclass(frozen=True)
class Vocoder:
    """It is the same in every precision, since its layers are too small to gain from fewer bits."""

    weights: Weights

    def write(self, out: ProgramWriter) -> None:
        out.words(Kind.VOCODER)
        blocks = (f"blocks.{index}" for index in range(len(DILATIONS)))
        for layer in ("context", "modulation", "stem", *blocks, "output"):
            out.matrix(self.weights[f"{layer}.weight"], biases=self.weights[f"{layer}.bias"])
        tables = vocoder_tables()
        postfilter = Postfilter(BINS)
        twiddles = np.exp(-2j * np.pi * np.arange(FFT_SAMPLES // 2) / FFT_SAMPLES)
        for values in (
            self.weights["hop_bias"],
            self.weights["group_bias"],
            _as_pairs(twiddles),
            tables.window,
            tables.synthesis_window,
            postfilter.formant_gain,
            postfilter.harmonic_gain,
            tables.tonal,
            tables.completion,
            _as_pairs(tables.advance),
            _as_pairs(tables.noise[:, _FIRST_NOISE_BIN:]),
        ):
            out.floats(values)


def _as_pairs(values: np.ndarray) -> np.ndarray:
    return np.stack([values.real, values.imag], axis=-1)
