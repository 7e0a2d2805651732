"""A small network that tells decoded spectrograms from real ones.

A loss on distance alone rewards the average of all plausible spectra, which sounds smeared.
Having to fool the critic puts the texture back.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..spectral import POWER_FLOOR

ADVERSARIAL_WEIGHT = 0.1
MATCHING_WEIGHT = 0.3


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(4, 32, (3, 3), (1, 2), (1, 1)),
                nn.Conv2d(32, 32, (3, 3), (2, 2), (1, 1)),
                nn.Conv2d(32, 64, (3, 3), (2, 2), (1, 1)),
                nn.Conv2d(64, 64, (3, 3), (1, 1), (1, 1)),
            ]
        )
        self.verdicts = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in (32, 64))

    def forward(self, power: Tensor, level: Tensor) -> tuple[Tensor, list[Tensor]]:
        """[crops, hops, bins] -> a score for each patch (1 is real), and the hidden layers."""
        # Detail far below the crop's level cannot be heard, so the critic must not see it.
        image = (power[..., :-1] / level + 1e-5).log() / 4 + 1
        pairs = image.unflatten(2, (-1, 2))  # two bins a position halve the work
        height = torch.linspace(-1, 1, pairs.shape[2], device=power.device)[:, None]
        place = torch.cat([height, (-6 * (height + 1)).exp()], 1).expand_as(pairs)
        x, hidden = torch.cat([pairs, place], 3).permute(0, 3, 1, 2), []
        for layer in self.layers:
            x = F.leaky_relu(layer(x), 0.2)
            hidden.append(x)
        scores = [v(h).flatten(1) for v, h in zip(self.verdicts, hidden[1::2], strict=True)]
        return torch.cat([scores[0], scores[1].repeat(1, 4)], 1).float(), hidden

    def losses(self, log_magnitude: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
        """What the decoder minimises, and what the critic does: least squares on each side."""
        level = power.mean((1, 2), keepdim=True) + 1e-4
        real, real_hidden = self(power + POWER_FLOOR, level)
        fake, fake_hidden = self((2 * log_magnitude.clamp(max=8)).exp() + POWER_FLOOR, level)
        gaps = [
            (ours - true.detach()).abs().float().mean() / true.detach().abs().float().mean()
            for ours, true in zip(fake_hidden, real_hidden, strict=True)
        ]
        fooling = ADVERSARIAL_WEIGHT * (fake - 1).square().mean()
        matching = MATCHING_WEIGHT * torch.stack(gaps).mean()
        return fooling + matching, (real - 1).square().mean() + fake.square().mean()
