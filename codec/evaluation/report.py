"""Scores a set of recordings with a set of codecs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..arrays import Floats, as_audio, remix
from ..dsp.resample import resample
from ..errors import InputError
from ..files import read_audio
from ..system.paths import naming
from .codecs import Contender
from .conditions import CONDITIONS
from .scores import RATE, score

MAX_CLIP_SECONDS = 60  # PESQ's reference code overruns its arrays past 50 utterances


@dataclass(frozen=True)
class Result:
    """Means over the clips."""

    codec: str
    setting: str
    condition: str
    bitrate: float
    pesq: float
    stoi: float
    dnsmos: float


def read_clips(paths: Sequence[Path]) -> dict[Path, Floats]:
    clips = {}
    for path in paths:
        audio, rate = read_audio(path)
        with naming(path):
            if len(audio) > MAX_CLIP_SECONDS * rate:
                raise InputError(f"PESQ needs clips of {MAX_CLIP_SECONDS} s at most; cut this one")
            clips[path] = resample(remix(as_audio(audio, audio.shape[1]), 1), rate, RATE)[:, 0]
    return clips


def evaluate(
    clips: Mapping[Path, Floats], trials: Sequence[tuple[Contender, str]]
) -> Iterator[Result]:
    """A trial is a codec and a condition. The reference is what went in, degraded or not."""
    seconds = sum(map(len, clips.values())) / RATE
    for contender, condition in trials:
        scores, bits = [], 0
        for path, clean in clips.items():
            speech = clean if condition == "clean" else CONDITIONS[condition](clean)
            with naming(path):
                decoded, size = contender.run(speech)
                scores.append(score(speech, decoded))
            bits += size
        means = (round(float(mean), 3) for mean in np.mean(scores, axis=0))
        yield Result(contender.codec, contender.setting, condition, round(bits / seconds), *means)
