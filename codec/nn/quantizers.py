"""The residual vector quantizers. Latents are [batch, frames, width], and codes [batch, frames, n].

In `decode`, a negative code is an omitted codebook, and `trust` scales each code's vector.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..spec.quantizers import CosineQuantizerConfig, SplitQuantizerConfig


class Codebook(nn.Module):
    def __init__(self, config: CosineQuantizerConfig) -> None:
        super().__init__()
        self.in_proj = nn.Linear(config.residual_width, config.code_width)
        self.out_proj = nn.Linear(config.code_width, config.residual_width)
        self.codebook = nn.Embedding(config.codebook_size, config.code_width)

    def nearest(self, projected: Tensor) -> Tensor:
        """The row with the highest cosine similarity, to which the query's length is irrelevant."""
        return (projected @ F.normalize(self.codebook.weight, dim=-1).T).argmax(-1)


class CosineQuantizer(nn.Module):
    def __init__(self, config: CosineQuantizerConfig) -> None:
        super().__init__()
        projection = nn.Linear if config.projects else nn.Identity
        self.input_proj = projection(config.in_width, config.residual_width)
        self.output_proj = projection(config.residual_width, config.out_width)
        self.quantizers = nn.ModuleList(Codebook(config) for _ in range(config.codebooks))

    @property
    def books(self) -> list[Codebook]:
        """`quantizers`, which is their name in checkpoints, with their type."""
        return cast(list[Codebook], list(self.quantizers))

    def encode(self, latent: Tensor, codebooks: int | None = None) -> Tensor:
        residual = self.input_proj(latent)
        codes = []
        for book in self.books[:codebooks]:
            codes.append(book.nearest(book.in_proj(residual)))
            residual = residual - book.out_proj(book.codebook(codes[-1]))
        return torch.stack(codes, -1)

    def decode(self, codes: Tensor, trust: Tensor) -> Tensor:
        rows = codes.clamp(min=0)
        kept = (codes >= 0).to(trust.dtype)
        parts = [
            book.out_proj(book.codebook(rows[..., k]) * trust[..., k, None]) * kept[..., k, None]
            for k, book in enumerate(self.books)
        ]
        latent: Tensor = self.output_proj(torch.stack(parts).sum(0))
        return latent


class SplitQuantizer(nn.Module):
    def __init__(self, config: SplitQuantizerConfig) -> None:
        super().__init__()
        self.groups = config.groups
        outer = config.in_width
        inner = config.code_width
        self.input_proj = nn.ModuleList(nn.Linear(outer, inner, bias=False) for _ in self.groups)
        self.output_proj = nn.ModuleList(nn.Linear(inner, outer, bias=False) for _ in self.groups)
        books = range(config.codebooks)
        self.codebooks = nn.ModuleList(nn.Embedding(config.codebook_size, inner) for _ in books)
        self.decoder_codebooks = nn.ModuleList(
            nn.Embedding(config.codebook_size, inner) for _ in books if not config.shares_codebooks
        )

    def encode(self, latent: Tensor, codebooks: int | None = None) -> Tensor:
        codes = []
        for group, project in zip(self.groups, self.input_proj, strict=True):
            residual = project(latent)
            for k in group[: None if codebooks is None else max(codebooks - group.start, 0)]:
                rows = cast(nn.Embedding, self.codebooks[k]).weight
                # The nearest row, leaving out the residual's own length, which is the same for all.
                codes.append((residual @ rows.T - (rows * rows).sum(1) / 2).argmax(-1))
                residual = residual - F.embedding(codes[-1], rows)
        return torch.stack(codes, -1)

    def decode(self, codes: Tensor, trust: Tensor) -> Tensor:
        kept = (codes >= 0).to(codes.dtype)
        rows = codes * kept
        scales = trust * kept.to(trust.dtype)
        books = self.decoder_codebooks or self.codebooks
        parts = []
        for group, project in zip(self.groups, self.output_proj, strict=True):
            vectors = [books[k](rows[..., k]) * scales[..., k, None] for k in group]
            parts.append(project(torch.stack(vectors).sum(0)))
        return torch.stack(parts).sum(0)
