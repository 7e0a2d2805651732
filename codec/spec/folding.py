"""The weights with all that is constant multiplied out, as the fast backends want them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .blocks import StageConfig
from .checkpoint import Checkpoint, Weights


class Scaled(NamedTuple):
    weight: Floats
    """[outputs, inputs]"""
    scales: Floats
    """[outputs]"""

    @classmethod
    def by_one(cls, weight: Floats) -> "Scaled":
        return cls(weight, np.ones(len(weight), np.float32))


class LayerWeights(NamedTuple):
    """Norms are (gain, bias), or an RMSNorm's gain alone."""

    norm1: tuple[Floats, ...]
    in_proj: Scaled
    out_proj: Scaled
    norm2: tuple[Floats, ...]
    up: Scaled
    down: Scaled


class Search(NamedTuple):
    """The quantizer's search, without the residual.

    That is only ever seen through the codebooks' narrow input projections, so we track those views
    instead: each chosen row subtracts its image in the ones still to come.
    """

    weight: Floats
    """[codebooks * code_width, latent width]: with `bias`, the first views."""
    bias: Floats
    directions: list[Floats]
    """For each codebook, [code_width, codebook_size], at unit length."""
    images: list[Floats]
    """For each codebook, [codebook_size, the later codebooks * code_width]."""


class Lookup(NamedTuple):
    """Codes to the decoder's input, as a gather and one product."""

    table: Floats
    """Each row ends in a 1, for its codebook's bias. Before each codebook is a row of zeros."""
    offsets: NDArray[np.int64]
    """Of each codebook's code 0, so that `OMITTED` selects the zeros."""
    weight: Floats
    bias: Floats


def fold_layer(weights: Weights, stage: StageConfig, index: int) -> LayerWeights:
    def weight(name: str) -> Floats:
        return weights[f"{stage.name}.transformer.layers.{index}.{name}"]

    norm_parts = ("weight",) if stage.rms_norm else ("weight", "bias")
    in_proj = Scaled.by_one(weight("self_attn.in_proj.weight"))
    in_proj.scales[: stage.attention_width] *= stage.head_width**-0.5
    return LayerWeights(
        tuple(weight(f"norm1.{part}") for part in norm_parts),
        in_proj,
        Scaled(weight("self_attn.out_proj.weight"), weight("layer_scale_1.scale")),
        tuple(weight(f"norm2.{part}") for part in norm_parts),
        Scaled.by_one(weight("ffn.0.weight")),
        Scaled(weight("ffn.2.weight"), weight("layer_scale_2.scale")),
    )


def fold_search(checkpoint: Checkpoint) -> Search:
    weights = checkpoint.weights
    quantizer = checkpoint.config.quantizer
    books = range(quantizer.codebooks)
    inward = np.concatenate([affine(weights, f"quantizers.{k}.in_proj") for k in books])
    start = inward
    if _projects(checkpoint):
        start = inward[:, :-1] @ affine(weights, "input_proj")
        start[:, -1] += inward[:, -1]
    directions = []
    images = []
    for k in books:
        later = inward[(k + 1) * quantizer.code_width :, :-1]
        rows = rows_with_ones(weights, k)
        lengths = np.linalg.norm(rows[:, :-1], axis=1, keepdims=True).clip(1e-12)
        directions.append(_single((rows[:, :-1] / lengths).T))
        images.append(_single(rows @ (later @ affine(weights, f"quantizers.{k}.out_proj")).T))
    return Search(_single(start[:, :-1]), _single(start[:, -1]), directions, images)


def fold_lookup(checkpoint: Checkpoint) -> Lookup:
    weights = checkpoint.weights
    books = range(checkpoint.config.quantizer.codebooks)
    table, offsets = stack_codebooks([_single(rows_with_ones(weights, k)) for k in books])
    outward = np.concatenate([affine(weights, f"quantizers.{k}.out_proj") for k in books], axis=1)
    if not _projects(checkpoint):
        return Lookup(table, offsets, _single(outward), np.zeros(len(outward), np.float32))
    end = affine(weights, "output_proj")
    return Lookup(table, offsets, _single(end[:, :-1] @ outward), _single(end[:, -1]))


def stack_codebooks(codebooks: list[Floats]) -> tuple[Floats, NDArray[np.int64]]:
    """One table, and where each codebook starts in it. The row before, for `OMITTED`, is zeros."""
    table = np.concatenate([np.pad(rows, ((1, 0), (0, 0))) for rows in codebooks])
    return table, 1 + np.arange(len(codebooks)) * (len(codebooks[0]) + 1)


def half_squares(rows: Floats) -> Floats:
    """The row nearest to `x` is the one with the highest `row @ x - half_squares(rows)`."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows) / 2, np.float32)


def affine(weights: Weights, name: str) -> NDArray[np.float64]:
    """A quantizer projection as [out, in + 1], its bias last."""
    weight, bias = (weights[f"quantizer.{name}.{part}"] for part in ("weight", "bias"))
    return np.column_stack([weight, bias]).astype(np.float64)


def rows_with_ones(weights: Weights, book: int) -> NDArray[np.float64]:
    """A codebook with a column of ones, to meet the bias of `affine`."""
    rows = weights[f"quantizer.quantizers.{book}.codebook.weight"]
    return np.column_stack([rows, np.ones(len(rows))])


def _projects(checkpoint: Checkpoint) -> bool:
    return "quantizer.input_proj.weight" in checkpoint.weights


def _single(values: NDArray[np.float64]) -> Floats:
    return np.ascontiguousarray(values, np.float32)
