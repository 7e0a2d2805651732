"""A price on unpredictable codes.

Left alone, training fills all ten bits of every code, even with the grain of the noise in a pause,
and leaves a prior nothing to save. So a small stand-in for the prior learns beside the codec, and
the encoder pays for the bits that it needs: a little in speech, and more in pauses.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..spec.quantizers import QuantizerConfig

_SPEECH_PRICE, _PAUSE_PRICE = 0.0015, 0.0065  # of a bit, which in speech is worth about 0.004
_PAUSE_DB = -17  # against the crop's mean power
_MAX_CERTAINTY = 40  # about one code's width; more would pin a codebook for good
_WIDTH = 128


class Rate(nn.Module):
    def __init__(self, config: QuantizerConfig) -> None:
        super().__init__()
        books, width = config.codebooks, config.code_width
        self.past = nn.Linear(2 * books * width, _WIDTH)
        self.said = nn.Parameter(torch.randn(books, width, _WIDTH) / books**0.5)
        self.out = nn.Parameter(torch.zeros(books, 2 * _WIDTH, width))

    def forward(self, chosen: Tensor, rows: Tensor, power: Tensor) -> Tensor:
        """`chosen` is [codebooks, crops, frames, width], and `rows` [codebooks, 1024, width]."""
        known = chosen.detach()
        frames = F.pad(known.permute(1, 2, 0, 3).flatten(2), (0, 0, 2, 0))
        past = self.past(3 * torch.cat([frames[:, :-2], frames[:, 1:-1]], 2)).flatten(0, 1)
        said = known.flatten(1, 2) @ self.said
        x = past + said.cumsum(0) - said
        pull = torch.cat([x, F.gelu(x)], 2) @ self.out
        pull = pull * (1 + pull.square().sum(2, keepdim=True) / _MAX_CERTAINTY**2).rsqrt()
        nats = (pull @ rows.mT).logsumexp(2) - (pull * chosen.flatten(1, 2)).sum(2)

        level = power.mean(2).unflatten(1, (chosen.shape[2], -1)).mean(2) + 1e-9
        decibels = 10 * (level / level.mean(1, keepdim=True)).log10()
        price: Tensor = (
            _SPEECH_PRICE + (_PAUSE_PRICE - _SPEECH_PRICE) * ((_PAUSE_DB - decibels) / 2).sigmoid()
        )
        # Counting the bits saved, not those spent, leaves the rest of the loss comparable.
        bits: Tensor = (nats.sum(0) - len(nats) * math.log(rows.shape[1])) / math.log(2)
        return (price.flatten() * bits).mean()
