"""The phase network's training data: augmented speech, beside what the codec made of it."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..arrays import OMITTED
from ..dsp.features import shared_analysis
from ..nn.network import Network
from ..spec.checkpoint import Checkpoint
from ..spec.phase import FRAME_HOPS, FRAME_SAMPLES, LOG_FLOOR, OVERLAP_SAMPLES, PAST_HOPS
from .augment import draw_crop
from .corpus import Corpus
from .muon import has_bfloat16

_CROP_FRAMES = 16
_NEW_CROPS = 16
_POOL_CROPS = 1024
_SPEED_RANGE = (-0.62, 0.15)  # as logs. Low voices are the hardest, and rare in most corpora
_FEWER_CODEBOOKS_SHARE = 0.25
_GUESSED_FRAME_SHARE = 0.015


class PhaseBatch(NamedTuple):
    log_magnitude: Tensor
    """[excerpts, PAST_HOPS + hops, bins], from the decoder."""
    audio: Tensor
    """[excerpts, OVERLAP_SAMPLES + samples]: the true signal under the windows of those hops."""
    level: Tensor
    """[excerpts]: the mean square of the longer crop that each excerpt is from."""


class DecodedPool:
    """The latest crops to go through a frozen codec. Coding is slow, so each is used many times."""

    def __init__(self, corpus: Corpus, checkpoint: Checkpoint, device: torch.device) -> None:
        config = checkpoint.config
        assert config.spectral is not None
        self._corpus = corpus
        self._device = device
        self._analysis = shared_analysis(config.spectral, config.sample_rate)
        self._network = Network.from_checkpoint(checkpoint).to(device)
        self._crops: deque[tuple[Tensor, Tensor]] = deque(maxlen=_POOL_CROPS)

    @torch.no_grad()
    def refresh(self, rng: np.random.Generator) -> None:
        """Code a few new crops, which push out the oldest."""
        samples = _CROP_FRAMES * FRAME_SAMPLES
        crops = [draw_crop(self._corpus, rng, samples, _SPEED_RANGE) for _ in range(_NEW_CROPS)]
        audio = np.pad(crops, ((0, 0), (OVERLAP_SAMPLES, 0)))  # as streams start
        features = torch.from_numpy(self._analysis.features(self._analysis.power(audio)))
        network = self._network
        with torch.autocast(self._device.type, torch.bfloat16, has_bfloat16(self._device)):
            latent, _ = network.encoder(features.to(self._device))
        codes = network.quantizer.encode(latent.float())
        latent = network.quantizer.decode(*self._degraded(codes, rng))
        with torch.autocast(self._device.type, torch.bfloat16, has_bfloat16(self._device)):
            hops, _ = network.decoder(latent)
        log_magnitude = F.pad(network.head(hops.float()), (0, 0, PAST_HOPS, 0), value=LOG_FLOOR)
        self._crops += zip(log_magnitude, torch.from_numpy(audio).to(self._device), strict=True)

    def draw(self, rng: np.random.Generator, excerpts: int, frames: int) -> PhaseBatch:
        rows = []
        for index in rng.integers(len(self._crops), size=excerpts):
            log_magnitude, audio = self._crops[index]
            first = rng.integers(_CROP_FRAMES - frames + 1)
            hops = log_magnitude[first * FRAME_HOPS :][: PAST_HOPS + frames * FRAME_HOPS]
            samples = audio[first * FRAME_SAMPLES :][: OVERLAP_SAMPLES + frames * FRAME_SAMPLES]
            rows.append((hops, samples, audio.square().mean()))
        return PhaseBatch(*(torch.stack(column) for column in zip(*rows, strict=True)))

    def _degraded(self, codes: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Codes and their trust, with codebooks left out, and frames as vague as concealed ones."""
        crops, frames, total = codes.shape
        fewer = rng.integers(min(3, total), total + 1, crops)
        counts = np.where(rng.random(crops) < _FEWER_CODEBOOKS_SHARE, fewer, total)
        omitted = torch.tensor(np.arange(total) >= counts[:, None, None], device=self._device)
        is_guessed = rng.random((crops, frames, 1)) < _GUESSED_FRAME_SHARE
        vague = rng.uniform(0.4, 0.9, is_guessed.shape) ** np.arange(1, total + 1)
        trust = torch.tensor(np.where(is_guessed, vague, 1).astype(np.float32), device=self._device)
        return codes.masked_fill(omitted, OMITTED), trust
