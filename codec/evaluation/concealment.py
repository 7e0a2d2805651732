"""Scores concealment beside the two things that need no prior: repeating, and silence."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np

from ..arrays import Codes, Floats
from ..model import Model
from ..system.paths import naming
from ..wire.packet_loss import lost_frames
from .scores import RATE, pesq_and_stoi

PATTERNS = [*product((0.05, 0.1), (1, 3))]
"""The share of frames that is lost, and the frames in each gap."""
METHODS = ("conceal", "repeat", "silence")

_DRAWS = 4  # of each pattern for each clip, since a short clip has only a few gaps


@dataclass(frozen=True)
class LossResult:
    """Means over the clips, for one of the `PATTERNS` and one of the `METHODS`."""

    loss: float
    burst: int
    method: str
    pesq: float
    stoi: float


def decode_with_loss(model: Model, codes: Codes, lost: list[bool], method: str) -> Floats:
    """Decode [frames, codebooks] to [samples], filling the `lost` frames by one of `METHODS`."""
    decoder = model.decoder(sample_rate=RATE, channels=1)
    pieces = []
    last_received = codes[:1]
    for frame, is_lost in zip(codes[:, None], lost, strict=True):
        if not is_lost:
            last_received = frame
        if is_lost and method == "conceal":
            pieces.append(decoder.conceal())
        else:
            pieces.append(decoder.push(last_received))
    audio = np.concatenate([*pieces, decoder.flush()])[:, 0]
    if method == "silence":
        muted = np.repeat(lost, round(model.frame_seconds * RATE))
        muted = muted[model.delay_samples * RATE // model.sample_rate :]
        audio[: len(muted)][muted] = 0
    return audio


def evaluate_loss(model: Model, clips: Mapping[Path, Floats]) -> Iterator[LossResult]:
    """Yield the mean scores of each pattern and method. Every method meets the same seeded gaps."""
    encoded = {
        path: model.encode(clip, sample_rate=RATE, channels=1) for path, clip in clips.items()
    }
    for (share, burst), method in product(PATTERNS, METHODS):
        scores = []
        for seed, (path, clip) in enumerate([*clips.items()] * _DRAWS):
            lost = [*islice(lost_frames(share, burst, seed), len(encoded[path]))]
            decoded = decode_with_loss(model, encoded[path], lost, method)
            with naming(path):
                scores.append(pesq_and_stoi(clip, decoded[: len(clip)]))
        pesq, stoi = np.mean(scores, axis=0).round(3).tolist()
        yield LossResult(share, burst, method, pesq, stoi)
