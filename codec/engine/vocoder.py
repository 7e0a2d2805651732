"""The learned-phase vocoder, as the block of csrc/vocoder.c."""

from dataclasses import dataclass

from ..dsp.vocoder_tables import FIRST_NOISE_BIN, vocoder_postfilter, vocoder_tables
from ..spec.checkpoint import Weights
from ..spec.phase import DILATIONS, widths_of
from .blocks import Kind
from .spectral import Stft
from .storage import Storage
from .winograd import write_fast_convolution
from .writer import ProgramWriter


@dataclass(frozen=True)
class Vocoder:
    """It is the same in every precision, since its layers are too small to gain from fewer bits."""

    weights: Weights

    def write(self, out: ProgramWriter) -> None:
        out.words(Kind.VOCODER, *widths_of(self.weights))
        for layer in ("context", "modulation", "stem"):
            self._write_layer(out, layer)
        for block in (f"blocks.{index}" for index in range(len(DILATIONS))):
            weight = self.weights[f"{block}.weight"]
            write_fast_convolution(out, weight, 3, self.weights[f"{block}.bias"], Storage.FLOAT32)
        self._write_layer(out, "output")
        out.floats(self.weights["hop_bias"])
        out.floats(self.weights["group_bias"])

        Stft().write_fields(out)
        tables = vocoder_tables()
        postfilter = vocoder_postfilter()
        for values in (
            tables.synthesis_window,
            postfilter.formant_gain,
            postfilter.harmonic_gain,
            tables.coupling,
            tables.tonal,
            tables.completion,
        ):
            out.floats(values)
        out.pairs(tables.advance)
        out.pairs(tables.noise[:, FIRST_NOISE_BIN:])

    def _write_layer(self, out: ProgramWriter, name: str) -> None:
        out.matrix(self.weights[f"{name}.weight"], biases=self.weights[f"{name}.bias"])
