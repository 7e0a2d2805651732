"""Quantization that gradients pass through, as if nothing had been rounded."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .quantizers import CosineQuantizer, SplitQuantizer


class Quantized(NamedTuple):
    latent: Tensor
    """[batch, frames, width]: what the codes stand for, to be given to the decoder."""
    rows: Tensor
    """[codebooks, batch, frames, code width]: the chosen vectors."""
    error: Tensor
    """[batch, frames]: their mean squared distance from their inputs, for a commitment loss."""


def straight_through(
    quantizer: CosineQuantizer | SplitQuantizer, latent: Tensor, kept: Tensor
) -> Quantized:
    """`kept` is [batch, codebooks], and 1 for the codebooks that reach the result."""
    weights = kept.T[..., None, None]
    if isinstance(quantizer, CosineQuantizer):
        result, inputs, rows = _cosine(quantizer, latent, weights)
    else:
        result, inputs, rows = _split(quantizer, latent, weights)
    inputs_and_rows = zip(inputs, rows, strict=True)
    squares = torch.stack([(given - row).square() for given, row in inputs_and_rows])
    error = (weights * squares).sum(0).mean(-1) / kept.sum(1, keepdim=True)
    return Quantized(result, torch.stack(list(map(_as_if_unrounded, rows, inputs))), error)


def _as_if_unrounded(rounded: Tensor, exact: Tensor) -> Tensor:
    """The value of `rounded`, whose gradient also reaches `exact`."""
    return rounded + (exact - exact.detach())


def _cosine(
    quantizer: CosineQuantizer, latent: Tensor, weights: Tensor
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    residual = quantizer.input_proj(latent)
    total = torch.zeros_like(residual)
    directions = []
    rows = []
    for book, weight in zip(quantizer.books, weights, strict=True):
        directions.append(F.normalize(book.in_proj(residual), dim=-1))
        rows.append(book.codebook(book.nearest(directions[-1].detach())))
        part = book.out_proj(_as_if_unrounded(rows[-1], directions[-1]))
        residual = residual - part
        total = total + weight * part
    return quantizer.output_proj(total), directions, rows


def _split(
    quantizer: SplitQuantizer, latent: Tensor, weights: Tensor
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    with torch.no_grad():
        codes = quantizer.encode(latent)
    parts = []
    residuals = []
    rows = []
    projections = zip(quantizer.input_proj, quantizer.output_proj, strict=True)
    for group, (project_in, project_out) in zip(quantizer.groups, projections, strict=True):
        projected = project_in(latent)
        residual = projected
        total = torch.zeros_like(projected)
        for k in group:
            residuals.append(residual)
            rows.append(cast(nn.Embedding, quantizer.codebooks[k])(codes[..., k]))
            residual = residual - rows[-1].detach()
            own = quantizer.decoder_codebooks
            total = total + weights[k] * (own[k](codes[..., k]) if own else rows[-1])
        # A group is one quantizer, so its input gets the gradient once, if it is used at all.
        parts.append(project_out(_as_if_unrounded(total, weights[group.start] * projected)))
    return torch.stack(parts).sum(0), residuals, rows
