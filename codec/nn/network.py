"""A whole model as PyTorch modules: the reference arithmetic, and what training optimises.

Parameter names are those of the description's `tensor_shapes`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self, cast

import torch
from torch import Tensor, nn

from ..spec.blocks import ConvConfig, Limiter, Patch, ResidualConfig, StageConfig, Unpatch
from ..spec.checkpoint import Checkpoint
from ..spec.description import ModelConfig, SpectralConfig, TowerConfig
from ..spec.quantizers import CosineQuantizerConfig
from .convolution import CausalConv, History, Residual, after_history
from .quantizers import CosineQuantizer, SplitQuantizer
from .transformer import Context, KeysAndValues, Stage


@dataclass(frozen=True)
class Past:
    """What a step of some streams is given, by the name of the block.

    Whole sequences have no contexts and no histories.
    """

    contexts: Mapping[str, Context] = field(default_factory=dict)
    histories: Mapping[str, History] = field(default_factory=dict)
    inside: Tensor | None = None
    noises: Mapping[str, Tensor] = field(default_factory=dict)
    """These two are those of `spec.lookahead`."""


@dataclass(frozen=True)
class Updates:
    """What a step leaves for the next, by the name of the block."""

    new_kv: dict[str, list[KeysAndValues]] = field(default_factory=dict)
    histories: dict[str, Tensor] = field(default_factory=dict)


class Tower(nn.Module):
    """The blocks of an encoder or of a decoder."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.config = config
        for block in config.blocks:
            match block:
                case StageConfig():
                    self.add_module(_child_name(block.name), Stage(block))
                case ConvConfig():
                    self.add_module(_child_name(block.name), CausalConv(block))
                case ResidualConfig():
                    self.add_module(_child_name(block.name), Residual(block))

    def forward(self, x: Tensor, past: Past | None = None) -> tuple[Tensor, Updates]:
        """[batch, tokens, width] in and out. With no `past`, `x` is a whole sequence."""
        past = past or Past()
        updates = Updates()

        def convolve(config: ConvConfig, x: Tensor) -> Tensor:
            conv = cast(CausalConv, self.get_submodule(_child_name(config.name)))
            history = past.histories.get(config.name)
            out, updates.histories[config.name] = conv.forward(x, history, past.inside)
            return out

        def add_branch(config: ResidualConfig, x: Tensor) -> Tensor:
            branch = x
            for conv in config.branch:
                branch = convolve(conv, branch)
            if config.noise:
                branch = branch * past.noises[config.name]
            if (skip := config.skip).history_tokens:
                history = past.histories.get(skip.name)
                x, updates.histories[skip.name] = after_history(x, skip, history)
                x = x[:, : branch.shape[1]]
            return x + branch

        for block in self.config.blocks:
            match block:
                case Patch(size):
                    x = torch.unflatten(x, 1, (-1, size)).transpose(2, 3).flatten(2)
                case Unpatch(size):
                    x = torch.unflatten(x, 2, (-1, size)).transpose(2, 3).flatten(1, 2)
                case StageConfig(name):
                    stage = self.get_submodule(_child_name(name))
                    x, updates.new_kv[name] = stage(x, past.contexts.get(name))
                case ConvConfig():
                    x = convolve(block, x)
                case ResidualConfig():
                    x = add_branch(block, x)
                case Limiter(soft):
                    x = x.tanh() if soft else x.clamp(-1.0, 1.0)
        return x, updates


def _child_name(block_name: str) -> str:
    return block_name.partition(".")[2]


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
    """From the front end's steps to codes, and from codes to the synthesizer's steps."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        quantizer = config.quantizer
        self.encoder = Tower(config.encoder)
        self.quantizer = (
            CosineQuantizer(quantizer)
            if isinstance(quantizer, CosineQuantizerConfig)
            else SplitQuantizer(quantizer)
        )
        self.decoder = Tower(config.decoder)
        self.head = HarmonicHead(config.spectral) if config.spectral else nn.Identity()

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        with torch.device("meta"):  # draws no random weights, so the caller's seed is undisturbed
            network = cls(checkpoint.config)
        weights = {name: torch.tensor(values) for name, values in checkpoint.weights.items()}
        network.load_state_dict(weights, assign=True)
        return network
