"""A differentiable pass through the whole codec, and how its result is scored."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..dsp.features import shared_analysis
from ..nn.codec import Codec
from ..nn.quantizers import CosineQuantizer
from ..spec.description import ModelConfig
from .augment import draw_crop
from .corpus import Corpus
from .losses import SpectralLoss
from .rate import RatePenalty

CROP_FRAMES = 14

_FEWER_CODEBOOKS_SHARE = 0.28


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
    """Augmented crops, of which some are to be decoded from fewer codebooks."""
    assert config.spectral is not None
    analysis = shared_analysis(config.spectral, config.sample_rate)
    audio = [draw_crop(corpus, rng, CROP_FRAMES * config.frame_samples) for _ in range(crops)]
    power = analysis.power(np.pad(audio, ((0, 0), (config.delay_samples, 0))))  # as streams start
    total = config.quantizer.codebooks
    fewer = rng.triangular(0.5, total / 2, total, crops).round()
    counts = np.where(rng.random(crops) < _FEWER_CODEBOOKS_SHARE, fewer, total)
    kept = (np.arange(total) < counts[:, None]).astype(np.float32)
    return Batch(*(torch.from_numpy(x).to(device) for x in (analysis.features(power), power, kept)))


class Reconstruction(nn.Module):
    """Encodes, quantizes and decodes a batch, and scores the result."""

    def __init__(self, network: Codec, config: ModelConfig, device: torch.device) -> None:
        super().__init__()
        assert config.spectral is not None
        self.network = network
        self.rate = RatePenalty(config.quantizer).to(device)
        self._spectral_loss = SpectralLoss(config.spectral, config.sample_rate, device)

    def forward(self, batch: Batch) -> Tensor:
        network = self.network
        assert isinstance(network.quantizer, CosineQuantizer)
        latent, _ = network.encoder(batch.features)
        quantized = network.quantize(latent, batch.kept.sum(1))
        hops, _ = network.decoder(quantized.latent)
        with torch.autocast(hops.device.type, enabled=False):
            rows = torch.stack([book.codebook.weight for book in network.quantizer.books])
            penalty: Tensor = self.rate(quantized.rows.float(), rows, batch.power)
            return self._spectral_loss(network.head(hops.float()), batch.power) + penalty
