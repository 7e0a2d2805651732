"""`modules.Layer` in fewer operations. Eager torch pays for each; training and exports do not."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..nn.network import Context, KeysAndValues, Layer, attend, split_heads

_TYPICAL_ROWS = 32


class EagerLayer(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        attention = layer.self_attn
        up, _, down = layer.ffn
        self._heads, self.norm1, self.norm2 = attention.heads, layer.norm1, layer.norm2
        self._inward = _product(attention.in_proj.weight)
        self._outward = _product(layer.layer_scale_1(attention.out_proj.weight.T).T)
        self._up = _product(up.get_parameter("weight"))
        self._down = _product(layer.layer_scale_2(down.get_parameter("weight").T).T)

    def forward(
        self, x: Tensor, context: Context, cache: KeysAndValues
    ) -> tuple[Tensor, KeysAndValues]:
        rows = x.flatten(0, 1)
        qkv = self._inward(self.norm1(rows)).view(*x.shape[:2], -1)
        has_room = cache[0].shape[-2] == context.mask.shape[-1]
        mixed, new = (_attend_in_place if has_room else attend)(qkv, self._heads, context, cache)
        rows = self._outward(mixed.flatten(0, 1)).add_(rows)
        rows = self._down(F.gelu(self._up(self.norm2(rows)))).add_(rows)
        return rows.view(x.shape), new


def _product(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """`rows @ weight.T`. MKL would repack the weight in every call; oneDNN lets us do it once."""
    ops = torch.ops.mkldnn
    if weight.is_cpu and torch.backends.mkl.is_available() and hasattr(ops, "_linear_pointwise"):
        packed = ops._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        return lambda rows: ops._linear_pointwise(rows, packed, None, "none", [], "")
    return lambda rows: F.linear(rows, weight)


def _attend_in_place(
    qkv: Tensor, heads: int, context: Context, cache: KeysAndValues
) -> tuple[Tensor, KeysAndValues]:
    """`attend`, where the cache ends in room for the chunk, so that one fused call sees both."""
    both, v = split_heads(qkv, heads)
    turns = torch.complex(context.cos, context.sin)[:, None]
    rotated = torch.view_as_real(torch.view_as_complex(both.unflatten(-1, (-1, 2))) * turns)
    q, k = rotated.flatten(-2).split(heads, 1)
    cache[0][:, :, -k.shape[2] :], cache[1][:, :, -k.shape[2] :] = k, v
    mixed = F.scaled_dot_product_attention(q, *cache, context.mask)
    return mixed.transpose(1, 2).flatten(2), (k, v)


def make_eager(network: nn.Module) -> None:
    """Replace every `Layer` in it. It must be on its device by now."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Layer):
                setattr(parent, name, EagerLayer(child))
