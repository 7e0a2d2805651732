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
from .augment import Augmentation, draw_crop
from .corpus import Corpus
from .muon import in_bfloat16

_CROP_FRAMES = 16
_NEW_CROPS = 16
_POOL_CROPS = 1024
_GUESSED_FRAME_SHARE = 0.015

# Low voices are the hardest, and rare in most corpora.
_CLEAN = Augmentation(speed_range=(-0.62, 0.15), room_share=0, snr_db=(28, 42, 52))


class _Condition(NamedTuple):
    share: float
    augmentation: Augmentation
    codebooks_kept: tuple[float, float] = (1, 1)
    """The least and the most, as shares of them all."""
    is_adverse: bool = True


_CONDITIONS = (
    _Condition(0.5, _CLEAN, is_adverse=False),
    _Condition(0.06, _CLEAN, (0.6, 1), is_adverse=False),
    _Condition(0.18, _CLEAN, (0.15, 0.55)),
    _Condition(0.11, _CLEAN._replace(noise_share=1, snr_db=(8, 15, 26))),
    _Condition(0.15, _CLEAN._replace(room_share=1)),
)


class PhaseBatch(NamedTuple):
    log_magnitude: Tensor
    """[excerpts, PAST_HOPS + hops, bins], from the decoder."""
    audio: Tensor
    """[excerpts, OVERLAP_SAMPLES + samples]: the true signal under the windows of those hops."""
    level: Tensor
    """[excerpts]: the mean square of the longer crop that each excerpt is from."""
    is_adverse: Tensor
    """[excerpts]: whether it has noise, reverberation or few codebooks."""


class DecodedPool:
    """The latest crops to go through a frozen codec. Coding is slow, so each is used many times."""

    def __init__(self, corpus: Corpus, checkpoint: Checkpoint, device: torch.device) -> None:
        config = checkpoint.config
        assert config.spectral is not None
        self._corpus = corpus
        self._device = device
        self._analysis = shared_analysis(config.spectral, config.sample_rate)
        self._network = Network.from_checkpoint(checkpoint).to(device)
        self._crops: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_POOL_CROPS)

    @torch.no_grad()
    def refresh(self, rng: np.random.Generator) -> None:
        """Code a few new crops, which push out the oldest."""
        samples = _CROP_FRAMES * FRAME_SAMPLES
        drawn = rng.choice(len(_CONDITIONS), _NEW_CROPS, p=[each.share for each in _CONDITIONS])
        conditions = [_CONDITIONS[index] for index in drawn]
        crops = [draw_crop(self._corpus, rng, samples, each.augmentation) for each in conditions]
        audio = np.pad(crops, ((0, 0), (OVERLAP_SAMPLES, 0)))  # as streams start
        features = torch.from_numpy(self._analysis.features(self._analysis.power(audio)))
        network = self._network
        with in_bfloat16(self._device):
            latent, _ = network.encoder(features.to(self._device))
        codes = network.quantizer.encode(latent.float())
        latent = network.quantizer.decode(*self._degraded(codes, conditions, rng))
        with in_bfloat16(self._device):
            hops, _ = network.decoder(latent)
        log_magnitude = F.pad(network.head(hops.float()), (0, 0, PAST_HOPS, 0), value=LOG_FLOOR)
        signals = torch.from_numpy(audio).to(self._device)
        is_adverse = torch.tensor([each.is_adverse for each in conditions], device=self._device)
        self._crops += zip(log_magnitude, signals, is_adverse, strict=True)

    def draw(self, rng: np.random.Generator, excerpts: int, frames: int) -> PhaseBatch:
        rows = []
        for index in rng.integers(len(self._crops), size=excerpts):
            log_magnitude, audio, is_adverse = self._crops[index]
            first = rng.integers(_CROP_FRAMES - frames + 1)
            hops = log_magnitude[first * FRAME_HOPS :][: PAST_HOPS + frames * FRAME_HOPS]
            samples = audio[first * FRAME_SAMPLES :][: OVERLAP_SAMPLES + frames * FRAME_SAMPLES]
            rows.append((hops, samples, audio.square().mean(), is_adverse))
        return PhaseBatch(*(torch.stack(column) for column in zip(*rows, strict=True)))

    def _degraded(
        self, codes: Tensor, conditions: list[_Condition], rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Codes and their trust, with codebooks left out, and frames as vague as concealed ones."""
        crops, frames, total = codes.shape
        counts = np.ceil([total * rng.uniform(*each.codebooks_kept) for each in conditions])
        omitted = torch.tensor(np.arange(total) >= counts[:, None, None], device=self._device)
        is_guessed = rng.random((crops, frames, 1)) < _GUESSED_FRAME_SHARE
        vague = rng.uniform(0.4, 0.9, is_guessed.shape) ** np.arange(1, total + 1)
        trust = torch.tensor(np.where(is_guessed, vague, 1).astype(np.float32), device=self._device)
        return codes.masked_fill(omitted, OMITTED), trust
