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

# What a bit adds to the loss. In speech, a bit lowers the rest of the loss by about 0.004.
_SPEECH_PRICE = 0.0015
_PAUSE_PRICE = 0.0065
_PAUSE_DB = -17  # against the crop's mean power
_MAX_CONCENTRATION = 40  # about one code's width; more would pin a codebook for good
_WIDTH = 128


class RatePenalty(nn.Module):
    """Predicts each code from the last two frames and from its own frame's earlier codebooks.

    A prediction is a vector. Its dot product with each row of the codebook is that row's logit.
    """

    def __init__(self, config: QuantizerConfig) -> None:
        super().__init__()
        books = config.codebooks
        width = config.code_width
        # Stored runs name these three: from past frames, from earlier codebooks, and the output.
        self.past = nn.Linear(2 * books * width, _WIDTH)
        self.said = nn.Parameter(torch.randn(books, width, _WIDTH) / books**0.5)
        self.out = nn.Parameter(torch.zeros(books, 2 * _WIDTH, width))

    def forward(self, chosen: Tensor, rows: Tensor, power: Tensor) -> Tensor:
        """The mean price of a frame's codes.

        Args:
            chosen: The codes' vectors, [codebooks, crops, frames, width].
            rows: The codebooks, [codebooks, codebook size, width].
            power: The crops' spectrograms, [crops, hops, bins].
        """
        prediction = self._predict(chosen.detach())
        nats = (prediction @ rows.mT).logsumexp(2) - (prediction * chosen.flatten(1, 2)).sum(2)
        # Counting the bits saved, not those spent, leaves the rest of the loss comparable.
        bits: Tensor = (nats.sum(0) - len(nats) * math.log(rows.shape[1])) / math.log(2)

        level = power.mean(2).unflatten(1, (chosen.shape[2], -1)).mean(2) + 1e-9
        decibels = 10 * (level / level.mean(1, keepdim=True)).log10()
        in_pause = ((_PAUSE_DB - decibels) / 2).sigmoid()
        price: Tensor = _SPEECH_PRICE + (_PAUSE_PRICE - _SPEECH_PRICE) * in_pause
        return (price.flatten() * bits).mean()

    def _predict(self, chosen: Tensor) -> Tensor:
        """[codebooks, crops * frames, width]"""
        frames = F.pad(chosen.permute(1, 2, 0, 3).flatten(2), (0, 0, 2, 0))
        from_past = self.past(3 * torch.cat([frames[:, :-2], frames[:, 1:-1]], 2)).flatten(0, 1)
        from_each_book = chosen.flatten(1, 2) @ self.said
        hidden = from_past + from_each_book.cumsum(0) - from_each_book
        prediction = torch.cat([hidden, F.gelu(hidden)], 2) @ self.out
        excess = prediction.square().sum(2, keepdim=True) / _MAX_CONCENTRATION**2
        return prediction * (1 + excess).rsqrt()
