"""A differentiable pass through the whole codec, and how its result is scored."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..backends import positions
from ..backends.modules import Context, Network, Quantizer
from ..config import ModelConfig, TowerConfig
from ..spectral import POWER_FLOOR, contrast, even_filters, mel_filters, shared_analysis
from .augment import draw_crop
from .corpus import Corpus

CROP_FRAMES = 14


class Batch(NamedTuple):
    features: Tensor
    """[crops, hops, feature_width]"""
    power: Tensor
    """[crops, hops, bins]"""
    kept: Tensor
    """[crops, codebooks], 1 for the codebooks that reach the decoder."""


def draw_batch(
    corpus: Corpus, config: ModelConfig, rng: np.random.Generator, crops: int, device: torch.device
) -> Batch:
    assert config.spectral is not None
    analysis = shared_analysis(config.spectral, config.sample_rate)
    audio = [draw_crop(corpus, rng, CROP_FRAMES * config.frame_samples) for _ in range(crops)]
    power = analysis.power(np.pad(audio, ((0, 0), (config.delay_samples, 0))))  # as streams start
    total = config.quantizer.codebooks
    counts = np.where(rng.random(crops) < 0.25, rng.integers(1, total + 1, crops), total)
    kept = (np.arange(total) < counts[:, None]).astype(np.float32)
    return Batch(*(torch.from_numpy(x).to(device) for x in (analysis.features(power), power, kept)))


def _crop_contexts(tower: TowerConfig, device: torch.device) -> list[Context]:
    contexts = []
    for stage in tower.stages:
        tokens = CROP_FRAMES * stage.tokens_per_frame
        cos, sin = positions.rotation(stage, np.zeros(1, np.int64), tokens)
        mask = positions.chunk_mask(stage.window_tokens, tokens)
        cos_t, sin_t, mask_t = (torch.tensor(x, device=device) for x in (cos, sin, mask))
        contexts.append(Context(cos_t, sin_t, mask_t, None))
    return contexts


def _straight_through(quantizer: Quantizer, latent: Tensor, kept: Tensor) -> Tensor:
    """`quantizer.decode(quantizer.encode(latent))`, with gradients that skip the rounding."""
    residual = quantizer.input_proj(latent)
    total = torch.zeros_like(residual)
    for book, keep in zip(quantizer.books, kept.T[..., None, None], strict=True):
        direction = F.normalize(book.in_proj(residual), dim=-1)
        with torch.no_grad():
            error = book.codebook(book.nearest(direction)) - direction
        part = book.out_proj(direction + error)
        residual, total = residual - part, total + keep * part
    decoded: Tensor = quantizer.output_proj(total)
    return decoded


class Reconstruction(nn.Module):
    """Scores a batch by loudness, as the ear does: power to the 0.2, relative to the crop's."""

    def __init__(self, network: Network, config: ModelConfig, device: torch.device) -> None:
        super().__init__()
        assert config.spectral is not None
        self.network = network
        self._encoder_contexts = _crop_contexts(config.encoder, device)
        self._decoder_contexts = _crop_contexts(config.decoder, device)
        bins, rate = config.spectral.bins, config.sample_rate
        self._mel = torch.tensor(mel_filters(80, bins, rate), device=device)
        self._coarse = torch.tensor(mel_filters(28, bins, rate), device=device)
        self._even = torch.tensor(even_filters(config.spectral.formant_bands, bins), device=device)
        self._contrast = torch.tensor(contrast(config.spectral.formant_bands), device=device)
        self._formant_weights = torch.tensor([14.0, 40.0], device=device)
        emphasis = 1 / (1 + torch.linspace(0, rate / 2000, bins, device=device))
        self._emphasis = emphasis / emphasis.mean()

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the loss and the decoded log magnitudes."""
        network = self.network
        latent, _ = network.encoder(batch.features, self._encoder_contexts)
        decoded = _straight_through(network.quantizer, latent, batch.kept)
        hops, _ = network.decoder(decoded, self._decoder_contexts)
        with torch.autocast(hops.device.type, enabled=False):
            log_magnitude = network.head(hops.float())
            return self._loss(log_magnitude, batch.power), log_magnitude

    def _loss(self, log_magnitude: Tensor, power: Tensor) -> Tensor:
        level = power.mean((1, 2), keepdim=True) + 1e-4
        ours = ((2 * log_magnitude.clamp(max=8)).exp() + POWER_FLOOR) / level
        true = (power + POWER_FLOOR) / level

        def loudness(x: Tensor, exponent: float = 0.2) -> Tensor:
            return (exponent * x.log()).exp()  # several times faster than pow on a CPU

        def formants(x: Tensor) -> Tensor:
            """Even bands over 40 ms. The other terms alone spend nearly all bits below 2 kHz."""
            pairs = (x @ self._even).unflatten(1, (-1, 2)).mean(2)
            return loudness((pairs[:, 1:] + pairs[:, :-1]) / 2 + 1e-6, 0.1)

        fine = (self._emphasis * (loudness(ours) - loudness(true)).square()).mean()
        mel = (loudness(ours @ self._mel) - loudness(true @ self._mel)).abs().mean()
        coarse = ((ours @ self._coarse + 1e-6) / (true @ self._coarse + 1e-6)).log().abs().mean()
        error = formants(ours) - formants(true)
        envelope = torch.stack([error.abs().mean(), (error @ self._contrast).abs().mean()])
        return 10 * fine + 2 * mel + 0.3 * coarse + (self._formant_weights * envelope).sum()
