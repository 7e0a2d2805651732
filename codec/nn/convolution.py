"""Causal convolutions on [batch, tokens, width], which are given their history and return it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..spec.blocks import LAYER_NORM_EPSILON, ConvConfig, ResidualConfig, Timing
from .float32 import conv1d_by_products
from .transformer import rms_norm


class History(NamedTuple):
    inputs: Tensor
    """[batch, history_tokens, in_width], after any activation. Zeros at a stream's start."""
    is_first: Tensor | None
    """For `repeats_first`: [batch, 1, 1], which is 1 in a stream's first step and 0 after."""


class CausalConv(nn.Module):
    def __init__(self, config: ConvConfig) -> None:
        super().__init__()
        self.config = config
        shapes = {name.rpartition(".")[2]: shape for name, shape in config.tensor_shapes()}
        weight = nn.init.kaiming_uniform_(torch.empty(shapes["weight"]), a=5**0.5)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(config.out_width)) if config.bias else None
        if config.activation == "snake":
            self.frequency = nn.Parameter(torch.ones(config.in_width))
            self.gain = nn.Parameter(torch.ones(config.in_width))

    def forward(
        self, x: Tensor, history: History | None, inside: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the output and the new history. With no `history`, `x` is a whole sequence.

        A centred convolution needs `inside`, from `spec.lookahead`.
        """
        config = self.config
        x = self._activate(x)
        if config.timing:
            assert inside is not None
            x = x * _by_token(inside, config.timing, x.shape[1])
        x, kept = after_history(x, config, history)
        spacing = (config.stride, config.dilation, config.groups)
        if x.is_cuda and x.dtype == torch.float32:  # cuDNN would round it to TF32
            return conv1d_by_products(x, self.weight, self.bias, *spacing), kept
        return F.conv1d(x.mT, self.weight, self.bias, config.stride, 0, *spacing[1:]).mT, kept

    def _activate(self, x: Tensor) -> Tensor:
        match self.config.activation:
            case "elu":
                return F.elu(x)
            case "gelu":
                return F.gelu(x)
            case "snake":
                wave = (self.frequency * x).sin()
                return x + self.gain * wave * wave
            case "layer_norm":
                return F.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPSILON)
            case "rms_norm":
                return rms_norm(x)
        return x


def after_history(x: Tensor, config: ConvConfig, history: History | None) -> tuple[Tensor, Tensor]:
    """`x` with the history before it, and the new history."""
    if config.history_tokens:
        if history is None:
            before = x.new_zeros(len(x), config.history_tokens, x.shape[2])
            before = before + x[:, :1] if config.repeats_first else before
        elif history.is_first is None:
            before = history.inputs
        else:
            before = history.inputs + history.is_first * x[:, :1]
        x = torch.cat([before, x], 1)
    return x, x[:, x.shape[1] - config.history_tokens :]


def _by_token(inside: Tensor, timing: Timing, tokens: int) -> Tensor:
    """[batch, earlier frames + frames] -> [batch, tokens, 1], for tokens that are late."""
    each = inside[..., None].repeat(1, 1, timing.tokens_per_frame).flatten(1)
    end = each.shape[1] - timing.late_tokens
    return each[:, end - tokens : end, None]


class Residual(nn.Module):
    """Holds the branch's convolutions, which `Tower` runs so as to give each its history."""

    def __init__(self, config: ResidualConfig) -> None:
        super().__init__()
        for conv in config.branch:
            self.add_module(conv.name.rpartition(".")[2], CausalConv(conv))
