"""Either kind of quantizer, as the search and the lookup of csrc/quantizer.c."""

from dataclasses import dataclass

import numpy as np

from ..spec.checkpoint import Checkpoint
from ..spec.folding import fold_lookup, fold_search, half_squares
from ..spec.quantizers import SplitQuantizerConfig
from .blocks import Convolution, EngineBlock, Kind, after_patch
from .precisions import Precision
from .storage import Storage
from .writer import ProgramWriter


@dataclass(frozen=True)
class Search:
    checkpoint: Checkpoint
    patch: int
    """How many of the encoder's last tokens make a frame's latent."""
    exact: bool
    """If not, large codebooks are searched in int8, and the best few rows scored again exactly."""

    def write(self, out: ProgramWriter) -> None:
        out.words(Kind.SEARCH, self.patch)
        quantizer = self.checkpoint.config.quantizer
        if isinstance(quantizer, SplitQuantizerConfig):
            self._write_by_distance(out, quantizer)
            return
        search = fold_search(self.checkpoint)
        width = quantizer.code_width
        out.matrix(after_patch(search.weight, self.patch), biases=search.bias)
        for k, (directions, images) in enumerate(
            zip(search.directions, search.images, strict=True)
        ):
            out.words(k * width, width)
            out.matrix(directions.T)
            out.words((k + 1) * width, images.shape[1])
            out.floats(images)
            out.words(False)

    def _write_by_distance(self, out: ProgramWriter, quantizer: SplitQuantizerConfig) -> None:
        """The views are the groups' residuals, side by side."""
        weights = self.checkpoint.weights
        width = quantizer.code_width
        inward = [weights[f"quantizer.input_proj.{g}.weight"] for g in range(len(quantizer.groups))]
        out.matrix(after_patch(np.concatenate(inward), self.patch))
        for index, group in enumerate(quantizer.groups):
            for rows in (weights[quantizer.codebook_name(k)] for k in group):
                out.words(index * width, width)
                storage = Storage.FLOAT32 if self.exact else Storage.INT8
                out.matrix(rows, storage, biases=-half_squares(rows))
                out.words(index * width, width)
                out.floats(rows)
                out.words(not self.exact)


@dataclass(frozen=True)
class Lookup:
    checkpoint: Checkpoint
    precision: Precision

    def write(self, out: ProgramWriter) -> None:
        quantizer = self.checkpoint.config.quantizer
        tables = [
            self.checkpoint.weights[quantizer.decoder_codebook_name(k)]
            for k in range(quantizer.codebooks)
        ]
        if isinstance(quantizer, SplitQuantizerConfig):
            places = [index for index, group in enumerate(quantizer.groups) for _ in group]
        else:  # each row ends in a 1, for its codebook's bias
            tables = [np.pad(rows, ((0, 0), (0, 1)), constant_values=1) for rows in tables]
            places = list(range(quantizer.codebooks))
        width = tables[0].shape[1]
        out.words(Kind.LOOKUP, (places[-1] + 1) * width)
        for k, (place, rows) in enumerate(zip(places, tables, strict=True)):
            out.words(place * width)
            out.table(rows, self.precision.codebook(k, width))
            out.words(quantizer.code_width)


def codes_to_latent(checkpoint: Checkpoint, precision: Precision) -> list[EngineBlock]:
    quantizer = checkpoint.config.quantizer
    if isinstance(quantizer, SplitQuantizerConfig):
        names = (f"quantizer.output_proj.{g}.weight" for g in range(len(quantizer.groups)))
        outward = Convolution(np.hstack([checkpoint.weights[n] for n in names]), precision.latent)
    else:
        folded = fold_lookup(checkpoint)
        outward = Convolution(folded.weight, Storage.FLOAT32, folded.bias)
    return [Lookup(checkpoint, precision), outward]
