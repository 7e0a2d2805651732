"""The network as PyTorch modules: the reference arithmetic, and what training optimises.

Parameter names are the checkpoint's. Modules keep no stream state: a step is given its context
and returns the new keys and values.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays import CODEBOOK_SIZE
from ..spec.checkpoint import Checkpoint
from ..spec.description import (
    ModelConfig,
    QuantizerConfig,
    SpectralConfig,
    StageConfig,
    TowerConfig,
)

KeysAndValues = tuple[Tensor, Tensor]
"""Each [batch, heads, tokens, head_width]."""


class Context(NamedTuple):
    """One stage's view of the past. See `positions`."""

    cos: Tensor
    sin: Tensor
    mask: Tensor
    cache: Sequence[KeysAndValues] | None
    """Each layer's rings; None when training."""


def patch(x: Tensor, size: int) -> Tensor:
    """[batch, tokens, width] -> [batch, tokens / size, width * size], time varying fastest."""
    return torch.unflatten(x, 1, (-1, size)).transpose(2, 3).flatten(2)


def unpatch(x: Tensor, size: int) -> Tensor:
    return torch.unflatten(x, 2, (-1, size)).transpose(2, 3).flatten(1, 2)


def rotate(x: Tensor, context: Context) -> Tensor:
    """Apply RoPE to adjacent pairs of [batch, heads, tokens, head_width]."""
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = context.cos[:, None], context.sin[:, None]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).to(x.dtype)


def split_heads(qkv: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """Queries and keys as one tensor of twice the heads, since they rotate alike; and values."""
    both, v = qkv.unflatten(-1, (3 * heads, -1)).transpose(1, 2).split([2 * heads, heads], 1)
    return both, v


def attend(
    qkv: Tensor, heads: int, context: Context, cache: KeysAndValues | None
) -> tuple[Tensor, KeysAndValues]:
    """[batch, tokens, 3 * width] -> [batch, tokens, width], and the chunk's keys and values."""
    both, v = split_heads(qkv, heads)
    q, k = rotate(both, context).split(heads, 1)
    q = q * q.shape[-1] ** -0.5
    if cache is None:
        mixed = (q @ k.mT + context.mask).softmax(-1) @ v
    else:  # joining the scores, not the keys, leaves the large cache uncopied
        weights = torch.cat([q @ cache[0].mT, q @ k.mT], -1).add_(context.mask).softmax(-1)
        slots = cache[0].shape[-2]
        mixed = weights[..., :slots] @ cache[1] + weights[..., slots:] @ v
    # Not a view: under dynamic shapes, exporters cannot prove the transpose contiguous.
    return torch.cat(mixed.unbind(1), -1), (k, v)


class Attention(nn.Module):
    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.in_proj = nn.Linear(config.width, 3 * config.width, bias=False)
        self.out_proj = nn.Linear(config.width, config.width, bias=False)

    def forward(
        self, x: Tensor, context: Context, cache: KeysAndValues | None
    ) -> tuple[Tensor, KeysAndValues]:
        mixed, new = attend(self.in_proj(x), self.heads, context, cache)
        return self.out_proj(mixed), new


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((width,), 0.3))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x


class Layer(nn.Module):
    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.layer_scale_1, self.layer_scale_2 = LayerScale(config.width), LayerScale(config.width)
        self.self_attn = Attention(config)
        self.ffn = nn.Sequential(
            nn.Linear(config.width, config.ffn_width, bias=False),
            nn.GELU(),
            nn.Linear(config.ffn_width, config.width, bias=False),
        )

    def forward(
        self, x: Tensor, context: Context, cache: KeysAndValues | None
    ) -> tuple[Tensor, KeysAndValues]:
        attended, new = self.self_attn(self.norm1(x), context, cache)
        x = x + self.layer_scale_1(attended)
        return x + self.layer_scale_2(self.ffn(self.norm2(x))), new


class Stage(nn.Module):
    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.input_proj = nn.Linear(config.in_width, config.width, bias=False)
        self.transformer = nn.Module()
        self.transformer.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.output_proj = nn.Linear(config.width, config.out_width, bias=False)

    def forward(self, x: Tensor, context: Context) -> tuple[Tensor, list[KeysAndValues]]:
        """Return the output, and the chunk's keys and values for each layer."""
        x, news = self.input_proj(x), []
        for index, layer in enumerate(cast(nn.ModuleList, self.transformer.layers)):
            x, new = layer(x, context, None if context.cache is None else context.cache[index])
            news.append(new)
        return self.output_proj(x), news


class Tower(nn.Module):
    """Stages with patching (encoder) or unpatching (decoder) between them."""

    def __init__(self, config: TowerConfig, *, merges: bool) -> None:
        super().__init__()
        self.config, self.regroup = config, patch if merges else unpatch
        for stage in config.stages:
            self.add_module(stage.name.partition(".")[2], Stage(stage))

    def forward(
        self, x: Tensor, contexts: Sequence[Context]
    ) -> tuple[Tensor, list[list[KeysAndValues]]]:
        news = []
        for config, stage, context in zip(
            self.config.stages, self.children(), contexts, strict=True
        ):
            x, new = stage(self.regroup(x, config.patch), context)
            news.append(new)
        return self.regroup(x, self.config.final_patch), news


class Codebook(nn.Module):
    def __init__(self, config: QuantizerConfig) -> None:
        super().__init__()
        self.in_proj = nn.Linear(config.residual_width, config.code_width)
        self.out_proj = nn.Linear(config.code_width, config.residual_width)
        self.codebook = nn.Embedding(CODEBOOK_SIZE, config.code_width)

    def nearest(self, projected: Tensor) -> Tensor:
        """The row with the highest cosine similarity, to which the query's length is irrelevant."""
        return (projected @ F.normalize(self.codebook.weight, dim=-1).T).argmax(-1)


class Quantizer(nn.Module):
    def __init__(self, config: QuantizerConfig) -> None:
        super().__init__()
        self.input_proj = nn.Linear(config.in_width, config.residual_width)
        self.output_proj = nn.Linear(config.residual_width, config.out_width)
        self.books = [Codebook(config) for _ in range(config.codebooks)]
        self.quantizers = nn.ModuleList(self.books)

    def encode(self, latent: Tensor) -> Tensor:
        """[batch, frames, width] -> [batch, frames, codebooks]."""
        residual, codes = self.input_proj(latent), []
        for book in self.books:
            codes.append(book.nearest(book.in_proj(residual)))
            residual = residual - book.out_proj(book.codebook(codes[-1]))
        return torch.stack(codes, -1)

    def decode(self, codes: Tensor, trust: Tensor) -> Tensor:
        """The reverse. A negative code is an omitted codebook, which adds nothing."""
        rows, kept = codes.clamp(min=0), (codes >= 0).to(trust.dtype)
        parts = [
            book.out_proj(book.codebook(rows[..., k]) * trust[..., k, None]) * kept[..., k, None]
            for k, book in enumerate(self.books)
        ]
        latent: Tensor = self.output_proj(torch.stack(parts).sum(0))
        return latent


class HarmonicHead(nn.Module):
    """Log magnitudes as an envelope plus the comb of a chosen pitch, weighted by voicing.

    A comb swings wildly as pitch moves, which small stages learn slowly and blur. Here they only
    have to name the pitch.
    """

    def __init__(self, config: SpectralConfig) -> None:
        super().__init__()
        self.widths = list(config.head_widths)
        self.bias = nn.Parameter(torch.zeros(config.bins))
        self.pitch = nn.Parameter(torch.zeros(config.pitch_width, config.pitches))
        self.combs = nn.Parameter(torch.zeros(config.pitches, config.bins))
        self.voicing = nn.Parameter(torch.zeros(config.voicing_bands, config.bins))

    def forward(self, x: Tensor) -> Tensor:
        envelope, pitch, voicing = torch.split(x, self.widths, -1)
        comb = (pitch @ self.pitch).softmax(-1) @ self.combs
        return self.bias + envelope + comb * (voicing.sigmoid() @ self.voicing)


class Network(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = Tower(config.encoder, merges=True)
        self.quantizer = Quantizer(config.quantizer)
        self.decoder = Tower(config.decoder, merges=False)
        self.head = HarmonicHead(config.spectral) if config.spectral else nn.Identity()

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "Network":
        with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's seed
            network = cls(checkpoint.config)
        network.load_state_dict({k: torch.from_numpy(w) for k, w in checkpoint.weights.items()})
        return network
