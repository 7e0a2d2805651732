"""The one torch transformer, for the codec's stages and for the prior.

Modules keep no stream state. A step is given a `Context`, and returns its new keys and values.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..spec import kv_cache
from ..spec.blocks import NORM_EPSILON, StageConfig

KeysAndValues = tuple[Tensor, Tensor]
"""Each [batch, heads, tokens, head_width]."""

_QUERY_CHUNK = 1024  # bounds the scores of a long sequence, which would grow with its square


class Context(NamedTuple):
    """One stage's view of the past. See `spec.kv_cache`."""

    cos: Tensor
    sin: Tensor
    mask: Tensor | None
    """Added to the scores. None for a whole sequence, whose mask follows from the window."""
    cache: Sequence[KeysAndValues] | None
    """Each layer's KV cache. None for a whole sequence."""


class LayerWeights(NamedTuple):
    """Norms are (gain, bias) or an RMSNorm's gain alone, and matrices [out, in]."""

    norm1: tuple[Tensor, ...]
    in_proj: Tensor
    out_proj: Tensor
    norm2: tuple[Tensor, ...]
    up: Tensor
    down: Tensor
    scales: tuple[Tensor, Tensor] | None = None
    """LayerScale, for the attention's result and for the feed-forward's."""


def whole_sequence(config: StageConfig, x: Tensor) -> Context:
    """The context of [batch, tokens, width] that has no past."""
    cos, sin = kv_cache.rotation(config, np.zeros(1, np.int64), x.shape[1])
    return Context(
        torch.tensor(cos, device=x.device), torch.tensor(sin, device=x.device), None, None
    )


def run_layers(
    x: Tensor, layers: Sequence[LayerWeights], config: StageConfig, context: Context | None
) -> tuple[Tensor, list[KeysAndValues]]:
    """[batch, tokens, width] -> the same, and each layer's keys and values for these tokens."""
    context = context or whole_sequence(config, x)
    new_kv = []
    norm: Callable[..., Tensor] = rms_norm if config.rms_norm else layer_norm
    transform = _swiglu if config.swiglu else feed_forward
    for index, layer in enumerate(layers):
        qkv = F.linear(norm(x, *layer.norm1), layer.in_proj)
        mixed, keys_and_values = _attend(qkv, config, context, index)
        new_kv.append(keys_and_values)
        update = F.linear(mixed, layer.out_proj)
        x = x + (layer.scales[0] * update if layer.scales else update)
        update = transform(norm(x, *layer.norm2), layer.up, layer.down)
        x = x + (layer.scales[1] * update if layer.scales else update)
    return x, new_kv


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias)


def rms_norm(x: Tensor, gain: Tensor | None = None) -> Tensor:
    x = x * ((x * x).mean(-1, keepdim=True) + NORM_EPSILON).rsqrt()
    return x if gain is None else x * gain


def _swiglu(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    gates, values = F.linear(x, up).chunk(2, -1)
    return F.linear(F.silu(gates) * values, down)


def feed_forward(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return F.linear(F.gelu(F.linear(x, up)), down)


def _rotate(x: Tensor, context: Context) -> Tensor:
    """Apply RoPE to adjacent pairs of [batch, heads, tokens, head_width]."""
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos = context.cos[:, None]
    sin = context.sin[:, None]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).to(x.dtype)


def _attend(
    qkv: Tensor, config: StageConfig, context: Context, layer: int
) -> tuple[Tensor, KeysAndValues]:
    """[batch, tokens, 3 * width] -> [batch, tokens, width], and the tokens' keys and values."""
    heads = config.heads
    by_head = qkv.unflatten(-1, (3 * heads, -1)).transpose(1, 2)
    queries_and_keys, v = by_head.split([2 * heads, heads], 1)
    q, k = _rotate(queries_and_keys, context).split(heads, 1)
    q = q * config.head_width**-0.5
    if context.cache is None or context.mask is None:
        mixed = _attend_within_window(q, k, v, config.window_tokens)
    else:  # joining the scores, not the keys, leaves the large cache uncopied
        keys, values = context.cache[layer]
        weights = torch.cat([q @ keys.mT, q @ k.mT], -1).add_(context.mask).softmax(-1)
        slots = keys.shape[-2]
        mixed = weights[..., :slots] @ values + weights[..., slots:] @ v
    # Not a view: under dynamic shapes, exporters cannot prove the transpose contiguous.
    return torch.cat(mixed.unbind(1), -1), (k, v)


def _attend_within_window(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    positions = torch.arange(q.shape[2], device=q.device)
    pieces = []
    for start in range(0, q.shape[2], _QUERY_CHUNK):
        queries = slice(start, start + _QUERY_CHUNK)
        seen = slice(max(start - window + 1, 0), queries.stop)
        age = positions[queries, None] - positions[seen]
        scores = q[:, :, queries] @ k[:, :, seen].mT
        weights = scores.masked_fill((age < 0) | (age >= window), -torch.inf).softmax(-1)
        pieces.append(weights @ v[:, :, seen])
    return torch.cat(pieces, 2)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((width,), 0.3))


class Layer(nn.Module):
    """Holds one layer's parameters. Saved training runs rely on their names and their order."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        width = config.width
        self.norm1 = nn.LayerNorm(width, bias=not config.rms_norm)
        self.norm2 = nn.LayerNorm(width, bias=not config.rms_norm)
        self.layer_scale_1 = LayerScale(width)
        self.layer_scale_2 = LayerScale(width)
        self.self_attn = nn.ModuleDict(
            {
                "in_proj": nn.Linear(width, 3 * config.attention_width, bias=False),
                "out_proj": nn.Linear(config.attention_width, width, bias=False),
            }
        )
        self.ffn = nn.ModuleDict(
            {
                "0": nn.Linear(width, (1 + config.swiglu) * config.ffn_width, bias=False),
                "2": nn.Linear(config.ffn_width, width, bias=False),
            }
        )

    def weights(self) -> LayerWeights:
        linears = (*self.self_attn.values(), *self.ffn.values())
        in_proj, out_proj, up, down = (cast(nn.Linear, linear).weight for linear in linears)
        return LayerWeights(
            norm1=_vectors(self.norm1),
            in_proj=in_proj,
            out_proj=out_proj,
            norm2=_vectors(self.norm2),
            up=up,
            down=down,
            scales=(self.layer_scale_1.scale, self.layer_scale_2.scale),
        )


def _vectors(norm: nn.LayerNorm) -> tuple[Tensor, ...]:
    return tuple(vector for vector in (norm.weight, norm.bias) if vector is not None)


class Stage(nn.Module):
    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.config = config
        projection = nn.Linear if config.projects else nn.Identity
        self.input_proj = projection(config.in_width, config.width, bias=False)
        self.layers = [Layer(config) for _ in range(config.layers)]
        self.transformer = nn.ModuleDict({"layers": nn.ModuleList(self.layers)})
        self.output_proj = projection(config.width, config.out_width, bias=False)

    def forward(self, x: Tensor, context: Context | None) -> tuple[Tensor, list[KeysAndValues]]:
        """Return the output, and each layer's keys and values for these tokens."""
        weights = [layer.weights() for layer in self.layers]
        x, new_kv = run_layers(self.input_proj(x), weights, self.config, context)
        return self.output_proj(x), new_kv
