"""How far a decoded spectrogram is from the true one, as an ear would judge it.

At a fixed bitrate these terms also decide what the bits are spent on.
"""

import numpy as np
import torch
from torch import Tensor

from ..dsp.features import POWER_FLOOR, contrast, even_filters, mel_filters
from ..spec.description import SpectralConfig

WEIGHTS = {
    "bins": 10.0,
    "mels": 2.0,
    "levels": 0.3,
    "formants": 14.0,
    "formant_contrast": 24.0,
    "disturbance": 4.0,
    "modulation": 5.0,
}


def _loudness(power: Tensor, exponent: float = 0.2) -> Tensor:
    return (exponent * power.log()).exp()  # several times faster than pow on a CPU


def third_octaves(hertz: np.ndarray, device: torch.device) -> Tensor:
    """[bins, 15]: 1 where a bin is in one of STOI's bands."""
    octaves = np.log2(hertz.clip(1)[:, None] / 150) - np.arange(15) / 3
    return torch.tensor(np.abs(octaves) < 1 / 6, dtype=torch.float32, device=device)


class SpectralLoss:
    """The weighted sum of the terms in `WEIGHTS`."""

    def __init__(self, config: SpectralConfig, sample_rate: int, device: torch.device) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values.astype(np.float32), device=device)

        hertz = np.linspace(0, sample_rate / 2, config.bins)
        emphasis = 1 / (1 + hertz / 1000)
        self._weights = tensor(np.array(list(WEIGHTS.values())))
        self._emphasis = tensor(emphasis / emphasis.mean())
        self._mels = tensor(mel_filters(80, config.bins, sample_rate))
        self._critical = tensor(mel_filters(44, config.bins, sample_rate))
        self._coarse = tensor(mel_filters(28, config.bins, sample_rate))
        self._even = tensor(even_filters(config.formant_bands, config.bins))
        self._contrast = tensor(contrast(config.formant_bands))
        self._thirds = third_octaves(hertz, device)

    def __call__(self, log_magnitude: Tensor, power: Tensor) -> Tensor:
        """Both are [crops, hops, bins]. Power counts relative to each crop's mean."""
        level = power.mean((1, 2), keepdim=True) + 1e-4
        ours = ((2 * log_magnitude.clamp(max=8)).exp() + POWER_FLOOR) / level
        true = (power + POWER_FLOOR) / level
        formants = self._formants(ours) - self._formants(true)
        terms = [  # in the order of WEIGHTS
            self._emphasis * (_loudness(ours) - _loudness(true)).square(),
            (_loudness(ours @ self._mels) - _loudness(true @ self._mels)).abs(),
            ((ours @ self._coarse + 1e-6) / (true @ self._coarse + 1e-6)).log().abs(),
            formants.abs(),
            (formants @ self._contrast).abs(),
            self._disturbance(ours, true),
            self._modulation(ours, true),
        ]
        return (self._weights * torch.stack([term.mean() for term in terms])).sum()

    def _modulation(self, ours: Tensor, true: Tensor) -> Tensor:
        """After STOI: one less the correlation of each third-octave band's envelope, over 280 ms.

        Both are powers relative to the crop's mean, with a multiple of 14 hops.
        """
        return 0.5 * (self._envelope_shapes(ours) - self._envelope_shapes(true)).square().sum(-1)

    def _formants(self, power: Tensor) -> Tensor:
        """Even bands over 40 ms. The other terms alone spend nearly all bits below 2 kHz."""
        pairs = (power @ self._even).unflatten(1, (-1, 2)).mean(2)
        return _loudness((pairs[:, 1:] + pairs[:, :-1]) / 2 + 1e-6, 0.1)

    def _disturbance(self, ours: Tensor, true: Tensor) -> Tensor:
        """After PESQ: small errors are masked, added sound is worst, and bad moments dominate."""
        ours = (ours @ self._critical)[..., 2:] + 1e-4
        true = (true @ self._critical)[..., 2:] + 1e-4
        our_loudness = _loudness(ours, 0.23)
        true_loudness = _loudness(true, 0.23)
        masked = 0.15 * torch.minimum(our_loudness, true_loudness).detach()
        audible = ((our_loudness - true_loudness).abs() - masked).relu()
        excess = ((ours / true).detach() - 1.5).clamp(0, 10)
        per_hop = (audible.square().mean(-1) + 1e-8).sqrt() + 0.5 * (audible * excess).mean(-1)
        return _loudness(per_hop.square().square().mean(1), 0.25)

    def _envelope_shapes(self, power: Tensor) -> Tensor:
        envelopes = (power @ self._thirds).sqrt().mT.unflatten(2, (-1, 14))
        spans = torch.cat([envelopes[:, :, :-1], envelopes[:, :, 1:]], -1)
        spans = spans - spans.mean(-1, keepdim=True)
        shapes: Tensor = spans / (spans.square().sum(-1, keepdim=True) + 0.1).sqrt()
        return shapes
