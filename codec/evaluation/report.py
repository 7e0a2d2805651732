"""Scores a set of recordings with a set of codecs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..arrays import Floats
from ..audio.reading import open_audio
from ..dsp.resample import resample
from ..errors import InputError
from ..system.paths import naming
from .codecs import CodecSetting
from .conditions import CONDITIONS
from .judges import Judge
from .scores import RATE, score

MAX_CLIP_SECONDS = 60  # PESQ's reference code overruns its arrays past 50 utterances

MEASURES = {
    "pesq": ("PESQ-WB", ".2f"),
    "stoi": ("STOI", ".3f"),
    "dnsmos": ("DNSMOS", ".2f"),
    "naturalness": ("Distill-MOS", ".2f"),
    "voice": ("Voice", ".3f"),
    "words": ("Word errors", ".1%"),
}
"""Each score's title, and the format of its values."""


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
    judges: Mapping[str, float | None] = field(default_factory=dict)
    """The scores of the optional judges, by name."""

    def scores(self) -> dict[str, float | None]:
        """Every score, under the names of `MEASURES`."""
        return {"pesq": self.pesq, "stoi": self.stoi, "dnsmos": self.dnsmos, **self.judges}


def read_clips(
    paths: Sequence[Path], on_note: Callable[[str], None] | None = None
) -> dict[Path, Floats]:
    """Read each recording as [samples] of mono at 16 kHz. `on_note` is `read_audio`'s.

    Raises:
        InputError: A recording is longer than `MAX_CLIP_SECONDS`.
    """
    clips = {}
    for path in paths:
        blocks = [np.empty((0, 1), np.float32)]
        samples = 0
        with open_audio(path, on_note=on_note, keep_channels=1) as source:
            for block in source.blocks:
                blocks.append(block)
                samples += len(block)
                if samples > MAX_CLIP_SECONDS * source.sample_rate:
                    raise InputError(
                        f"PESQ needs clips of {MAX_CLIP_SECONDS} s at most; cut this one"
                    )
            clips[path] = resample(np.concatenate(blocks), source.sample_rate, RATE)[:, 0]
    return clips


def evaluate(
    clips: Mapping[Path, Floats],
    trials: Sequence[tuple[CodecSetting, str]],
    judges: Mapping[str, Judge] | None = None,
) -> Iterator[Result]:
    """Score every clip in each trial, against what went into the codec.

    Args:
        clips: From `read_clips`.
        trials: Each is a codec, and `clean` or the name of one of the `CONDITIONS`.
        judges: From `judges.load_judges`.

    Raises:
        InputError: A clip holds too little speech to be scored.

    Example:
        (result,) = evaluate(read_clips([path]), [(codecs.ours(model, 16), "clean")])
    """
    seconds = sum(map(len, clips.values())) / RATE
    for codec, condition in trials:
        scores = []
        pairs = []
        bits = 0
        for path, clean in clips.items():
            speech = clean if condition == "clean" else CONDITIONS[condition](clean)
            with naming(path):
                decoded, clip_bits = codec.run(speech)
                scores.append(score(speech, decoded))
            pairs.append((speech, decoded))
            bits += clip_bits
        pesq, stoi, dnsmos = np.mean(scores, axis=0).round(3).tolist()
        judged = {name: _rounded(judge(pairs)) for name, judge in (judges or {}).items()}
        bitrate = round(bits / seconds)
        yield Result(codec.codec, codec.setting, condition, bitrate, pesq, stoi, dnsmos, judged)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
