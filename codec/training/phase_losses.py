"""How the phase network is scored: on its phase steps, and on the sound that they lead to.

Spectral losses alone make the sound unnaturally steady. The loss on the steps and the
discriminators pull the other way.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..dsp.vocoder_tables import vocoder_tables
from ..nn.phase import squared, unit
from ..spec.phase import BINS, FFT_SAMPLES, PHASE_BINS
from .losses import third_octaves

_LOUD_BIN_EXPONENT = 0.6
_CRITICAL_BANDS = 49
_LISTENING_LEVEL = 2.5e7  # the speech's power, on the scale of the threshold of hearing
_DISCRIMINATOR_CHANNELS = 32
_ENVELOPE_WINDOW = 400
_PAUSE_POWER = 1e-4  # about 30 dB below the mean of speech


def power_spectrogram(audio: Tensor, window_samples: int, hop_samples: int) -> Tensor:
    """[batch, samples] -> [batch, hops, bins]"""
    window = torch.hann_window(window_samples, device=audio.device)
    return squared(torch.fft.rfft(audio.unfold(-1, window_samples, hop_samples) * window))


def step_error(time_step: Tensor, bin_step: Tensor, true: Tensor, log_magnitude: Tensor) -> Tensor:
    """The squared error against the unit steps of the `true` STFT, mostly in loud bins.

    Where a step cannot be predicted, the best answer is short. So length comes to mean confidence.
    """
    phasors = unit(true[..., : PHASE_BINS + 1])
    advance = torch.tensor(vocoder_tables().advance, device=true.device)
    in_time = (phasors[:, 1:] * phasors[:, :-1].conj())[..., :-1] * advance.conj()
    between_bins = -phasors[..., 1:] * phasors[..., :-1].conj()  # seen from the window's centre
    weight = (_LOUD_BIN_EXPONENT * log_magnitude[..., :PHASE_BINS]).exp()
    weight = weight / weight.mean((1, 2), keepdim=True)
    time_error = weight[:, 1:] * squared(time_step[:, 1:] - in_time)
    return time_error.mean() + (weight * squared(bin_step - between_bins)).mean()


class EnvelopeError:
    """After STOI: one less the correlation of each third-octave band's envelope.

    As in STOI, a faint band counts as much as a loud one, and pauses do not count.
    """

    def __init__(self, sample_rate: int, device: torch.device) -> None:
        self._thirds = third_octaves(np.fft.rfftfreq(_ENVELOPE_WINDOW, 1 / sample_rate), device)

    def __call__(self, ours: Tensor, true: Tensor, level: Tensor) -> Tensor:
        """Two [batch, samples] -> [batch]. `level`, [batch], is the speech's mean square."""
        gain = (level[:, None] + 1e-9).rsqrt() / _ENVELOPE_WINDOW
        our_bands, true_bands = (self._envelopes(audio * gain) for audio in (ours, true))
        power = true_bands.square().sum(1, keepdim=True)
        heard = power / (power + _PAUSE_POWER)
        difference = self._shape(our_bands, heard) - self._shape(true_bands, heard)
        return (0.5 * difference.square().sum(-1) * heard.mean(-1)).mean(1)

    def _envelopes(self, audio: Tensor) -> Tensor:
        """[batch, bands, hops]"""
        power = power_spectrogram(audio, _ENVELOPE_WINDOW, _ENVELOPE_WINDOW // 2)
        return (power @ self._thirds + 1e-9).sqrt().mT

    def _shape(self, envelopes: Tensor, heard: Tensor) -> Tensor:
        mean = (envelopes * heard).sum(-1, keepdim=True) / heard.sum(-1, keepdim=True)
        ripple = (envelopes - mean) * heard
        return ripple * (ripple.square().sum(-1, keepdim=True) + 1e-5).rsqrt()


class LoudnessError:
    """After PESQ: the audible difference in loudness, by Zwicker's law, over critical bands.

    Added sound counts for more than missing sound, and bad moments for more than the mean.
    """

    def __init__(self, sample_rate: int, device: torch.device) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values.astype(np.float32), device=device)

        hertz = np.linspace(0, sample_rate / 2, BINS)
        bark = 6.6 * np.arcsinh(hertz / 650)
        edges = np.cumsum(np.linspace(0.31, 0.56, _CRITICAL_BANDS))
        band = np.searchsorted(edges, bark - 0.16)
        members = (band[:, None] == np.unique(band[1:])) * (hertz > 0)[:, None].astype(float)
        means = members / members.sum(axis=0)
        widths = np.gradient(bark) @ members
        high_pass = hertz**4 / (hertz**4 + 100**4)
        threshold_db = np.clip(3.64 * (hertz @ means / 1000) ** -0.8 - 8, -6, 70)
        self._density = tensor(members * high_pass[:, None] / widths / FFT_SAMPLES)
        self._widths = tensor(widths)
        self._threshold = tensor(10 ** (threshold_db / 10))
        self._exponent = tensor(0.23 * np.clip(6 / (bark @ means + 2), 1, 2) ** 0.15)

    def __call__(self, ours: Tensor, true: Tensor, level: Tensor) -> Tensor:
        """Powers are [batch, hops, BINS], and `level`, [batch], is the speech's mean square."""
        gain = (_LISTENING_LEVEL / (level + 1e-9))[:, None, None]
        ours = gain * (ours @ self._density)
        true = gain * (true @ self._density)
        our_loudness = self._loudness(ours)
        true_loudness = self._loudness(true)
        masked = 0.25 * torch.minimum(our_loudness, true_loudness)
        audible = ((our_loudness - true_loudness).abs() - masked).relu() * self._widths
        ratio = ((ours + 50) / (true + 50)) ** 1.2
        added = audible * ratio.clamp(max=12) * (1.5 * (ratio - 3)).sigmoid()
        changed = (audible.square().sum(-1) * self._widths.sum() + 1e-6).sqrt()
        quiet_emphasis = ((true.sum(-1) + 1e5) / 1e7) ** -0.04
        per_hop = (torch.stack([changed, added.sum(-1)]) * quiet_emphasis).clamp(max=45)
        overall_change, overall_addition = ((per_hop**6).mean(-1) + 1e-6) ** (1 / 6)
        error: Tensor = (0.1 * overall_change + 0.03 * overall_addition).mean()
        return error

    def _loudness(self, density: Tensor) -> Tensor:
        growth = (self._exponent * (0.5 + 0.5 * density / self._threshold).log()).exp() - 1
        return (0.19 * (2 * self._threshold) ** self._exponent * growth).relu()


class Discriminator(nn.Module):
    """Tells real speech from synthesised, by the texture of patches of one spectrogram."""

    def __init__(self, window_samples: int, hop_samples: int, stride: tuple[int, int]) -> None:
        super().__init__()
        channels = _DISCRIMINATOR_CHANNELS
        self._framing = (window_samples, hop_samples)
        self.patches = nn.Conv2d(2, channels, (2 * stride[0], 2 * stride[1]), stride)
        self.place_bias = nn.Parameter(
            torch.zeros(channels, 1, window_samples // 2 // stride[1] - 1)
        )
        self.layers = nn.Sequential(
            nn.LeakyReLU(0.1),
            nn.Conv2d(channels, channels, 3, stride=2),
            nn.LeakyReLU(0.1),
            nn.Conv2d(channels, 2 * channels, 3, stride=(1, 2), padding=(0, 1)),
            nn.LeakyReLU(0.1),
            nn.Conv2d(2 * channels, 1, 1),
        )

    def picture(self, audio: Tensor) -> Tensor:
        """[batch, samples] at a common level -> [batch, 2, hops, bins]: detail, and local mean."""
        power = power_spectrogram(audio, *self._framing)[..., 1:] * FFT_SAMPLES / self._framing[0]
        compressed = (0.08 * (power + 1e-5).log()).exp()
        mean = F.avg_pool2d(compressed, 5, 1, 2, count_include_pad=False)
        return torch.stack([12 * (compressed - mean), 2 * mean - 1.5], -1).permute(0, 3, 1, 2)

    def forward(self, picture: Tensor) -> Tensor:
        """A score for each patch, trained to be 1 for real speech and 0 for synthesised."""
        patches = self.patches(picture)
        scores: Tensor = self.layers(patches + self.place_bias.to(patches.dtype))
        return scores.float()

    def losses(self, ours: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
        """For two pictures, the vocoder's losses, [batch], and its own. Each trains its owner."""
        scores_of_ours, scores_of_true = self(torch.cat([ours.detach(), true])).chunk(2)
        own_loss = scores_of_ours.square().mean() + (scores_of_true - 1).square().mean()
        frozen = {name: parameter.detach() for name, parameter in self.named_parameters()}
        scores = torch.func.functional_call(self, frozen, (ours,))
        return (scores - 1).square().flatten(1).mean(1), own_loss
