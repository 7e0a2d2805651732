"""Beam search through a residual quantizer's codebooks.

The usual search takes each codebook's best row in turn, though a worse row may leave a residual
that later codebooks fit better. Keeping several paths gives ordinary codes, which sound better on
any decoder. Each frame is searched alone, so chunking makes no difference.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..arrays import Codes, Floats
from ..spec.blocks import StageConfig
from ..spec.checkpoint import Checkpoint
from ..spec.folding import affine, half_squares, rows_with_ones
from ..spec.quantizers import SplitQuantizerConfig
from .quantizer import project

MAX_BEAM = 256

_PATHS_AT_ONCE = 256  # over all frames: enough to reuse a codebook, with scores that stay in cache
_GROUP_SCORES = 32
_ANGLE_WEIGHT = 1.5  # of a row's cosine against its error; from 1 to 2, `mini` scores alike


class _Codebook(ABC):
    """A path's score rises by `rows @ query` when it takes a row."""

    def __init__(self, rows: Floats, offsets: Floats, vectors: Floats) -> None:
        # One product then adds the path's score so far, and each row's offset.
        self.matrix = np.column_stack([rows, np.ones_like(offsets), offsets]).T.copy()
        self.vectors = vectors
        """[codebook_size, width]: what each row takes from the residual."""

    @abstractmethod
    def query(self, residuals: Floats) -> tuple[Floats, Floats | float]:
        """[paths, width] -> the queries, and what each path gains whichever row it takes."""


class _ByDistance(_Codebook):
    """The score is minus half the squared residual, but for a constant."""

    def __init__(self, rows: Floats) -> None:
        super().__init__(rows, -half_squares(rows), rows)

    def query(self, residuals: Floats) -> tuple[Floats, float]:
        return residuals, 0


class _ByAngle(_Codebook):
    """The score is that too, as `metric` weighs the residual, plus the rows' cosines.

    The decoder was trained on rows that were picked by angle, and sounds worse on others.
    """

    def __init__(self, checkpoint: Checkpoint, index: int, metric: NDArray[np.float64]) -> None:
        inward = affine(checkpoint.weights, f"quantizers.{index}.in_proj")
        outward = affine(checkpoint.weights, f"quantizers.{index}.out_proj")
        rows = rows_with_ones(checkpoint.weights, index)
        vectors = rows @ outward.T
        directions = rows[:, :-1] / np.linalg.norm(rows[:, :-1], axis=1, keepdims=True).clip(1e-12)
        offsets = -((rows @ (outward.T @ metric @ outward)) * rows).sum(1) / 2
        features = np.column_stack([rows[:, :-1], _ANGLE_WEIGHT * directions])
        super().__init__(*(x.astype(np.float32) for x in (features, offsets, vectors)))
        self._outward = (metric @ outward).astype(np.float32)
        self._inward = inward.astype(np.float32)

    def query(self, residuals: Floats) -> tuple[Floats, Floats]:
        along = residuals @ self._outward
        view = residuals @ self._inward[:, :-1].T + self._inward[:, -1]
        view /= np.linalg.norm(view, axis=1, keepdims=True).clip(1e-12)
        return np.column_stack([along[:, :-1], view]), along[:, -1]


class BeamSearch:
    """Immutable, so any streams may share it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._weights = weights = checkpoint.weights
        quantizer = checkpoint.config.quantizer
        self._groups: list[tuple[str, Sequence[_Codebook]]] = []
        """Each is searched on its own: the projection that leads into it, and its codebooks."""
        if isinstance(quantizer, SplitQuantizerConfig):
            for index, group in enumerate(quantizer.groups):
                books = [_ByDistance(weights[quantizer.codebook_name(k)]) for k in group]
                self._groups.append((f"input_proj.{index}", books))
        else:
            metric = _decoder_metric(checkpoint)
            angled = [_ByAngle(checkpoint, k, metric) for k in range(quantizer.codebooks)]
            self._groups.append(("input_proj", angled))

    def codes(self, latent: Floats, codebooks: int, beam: int) -> Codes:
        """[frames, latent width] -> [frames, codebooks], keeping `beam` paths."""
        frames = max(_PATHS_AT_ONCE // beam, 1)
        columns = []
        for projection, books in self._groups:
            if used := books[:codebooks]:
                residuals = project(self._weights, projection, latent)
                pieces = np.split(residuals, range(frames, len(latent), frames))
                columns.append(np.concatenate([_search(piece, used, beam) for piece in pieces]))
                codebooks -= len(used)
        return np.hstack(columns)


def _search(residuals: Floats, books: Sequence[_Codebook], beam: int) -> Codes:
    frame = np.arange(len(residuals))[:, None]
    width = residuals.shape[1]
    # Each is [frames, paths, ...], and starts with one path.
    residuals = residuals[:, None]
    scores = np.zeros((len(frame), 1), np.float32)
    codes = np.empty((len(frame), 1, 0), np.int64)
    for book in books:
        queries, gains = book.query(residuals.reshape(-1, width))
        so_far = (scores - scores.max(axis=1, keepdims=True)).ravel() + gains
        inputs = np.column_stack([queries, so_far, np.ones_like(so_far)])
        candidates = (inputs @ book.matrix).reshape(len(frame), -1)
        best = _highest(candidates, 1 if book is books[-1] else beam)
        parents, rows = np.divmod(best, len(book.vectors))
        scores = candidates[frame, best]
        residuals = residuals[frame, parents] - book.vectors[rows]
        codes = np.dstack([codes[frame, parents], rows])
    return codes[:, 0]


def _highest(scores: Floats, count: int) -> Codes:
    """[frames, candidates] -> where each frame's `count` highest are, in no order.

    They lie in the `count` groups with the highest maxima, and taking maxima is many times faster
    than partitioning.
    """
    frame = np.arange(len(scores))[:, None]
    groups = scores.shape[1] // _GROUP_SCORES
    maxima = scores.reshape(len(scores), _GROUP_SCORES, groups).max(axis=1)
    kept = min(count, groups)
    best_groups = maxima.argpartition(-kept)[:, -kept:, None]
    places = (best_groups + groups * np.arange(_GROUP_SCORES)).reshape(len(scores), -1)
    return np.asarray(places[frame, scores[frame, places].argpartition(-count)[:, -count:]])


def _decoder_metric(checkpoint: Checkpoint) -> NDArray[np.float64]:
    """A residual `r` matters as much as `r @ metric @ r`: its energy inside the decoder's input.

    The middle codebook's rows have an energy of 1 on average.
    """
    weights = checkpoint.weights
    middle = checkpoint.config.quantizer.codebooks // 2
    outward = affine(weights, f"quantizers.{middle}.out_proj")
    rows = rows_with_ones(weights, middle)
    if "quantizer.output_proj.weight" not in weights:  # the residual is that input already
        return np.eye(len(outward)) / max(np.square(rows @ outward.T).sum(1).mean(), 1e-30)
    seen = affine(weights, "output_proj")[:, :-1]
    first = checkpoint.config.decoder.blocks[0]
    if isinstance(first, StageConfig) and first.projects:
        seen = weights[f"{first.name}.input_proj.weight"] @ seen
    energy = np.square(rows @ (seen @ outward).T).sum(1).mean()
    return np.asarray(seen.T @ seen / max(energy, 1e-30))
