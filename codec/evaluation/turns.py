"""Scores the end-of-speech detector beside plain silence timers.

Each clip is taken as one turn, and is followed by two seconds of its own background. It is scored
as it was read, and again with hesitations: more of that background, put in between its words.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..arrays import Floats
from ..dsp.acoustics import find_pauses, room_tone
from ..model import Model
from .conditions import CONDITIONS
from .scores import RATE

TIMER_FRAMES = (5, 8, 10)

_AFTER_SECONDS = 2
_DRAWS = 3  # of hesitations, for each clip
_HESITATIONS_A_SECOND = 0.4
_HESITATION_SECONDS = (0.2, 0.8)
_TIMER_DB = -20  # against the loudest frame so far


@dataclass(frozen=True)
class TurnResult:
    detector: str
    turns: int
    precision: float | None
    """The share of its reports that were a turn's first after its end."""
    recall: float
    """The share of turns whose end it reported."""
    delay_ms: float | None
    """The median, from the end of the speech."""


def silence_timer(audio: Floats, frame_samples: int, frames: int) -> list[int]:
    """The frames at which `frames` quiet ones have followed a loud one."""
    power = audio[: len(audio) // frame_samples * frame_samples].reshape(-1, frame_samples).var(1)
    loud = np.flatnonzero(power > np.maximum.accumulate(power) * 10 ** (_TIMER_DB / 10))
    ends: list[int] = (loud[np.diff(loud, append=len(power)) > frames] + frames).tolist()
    return ends


def evaluate_turns(model: Model, clips: Iterable[Floats]) -> Iterator[TurnResult]:
    """Score the prior's detector and each timer, on every clip, clean and in each condition."""

    def prior(audio: Floats) -> list[int]:
        return model.speech_end_detector().push(model.encode(audio, sample_rate=RATE, channels=1))

    turns = [turn for clip in clips for turn in _turns(clip)]
    frame_samples = round(model.frame_seconds * RATE)
    detectors: dict[str, Callable[[Floats], list[int]]] = {"prior": prior}
    for frames in TIMER_FRAMES:
        name = f"timer, {1000 * frames * frame_samples // RATE} ms"
        detectors[name] = partial(silence_timer, frame_samples=frame_samples, frames=frames)
    for name, detect in detectors.items():
        delays = []
        reports = 0
        for audio, end in turns:
            reported_at = [(frame + 1) * frame_samples for frame in detect(audio)]
            reports += len(reported_at)
            if after_the_end := [sample for sample in reported_at if sample >= end]:
                delays.append(1000 * (after_the_end[0] - end) / RATE)
        yield TurnResult(
            name,
            len(turns),
            round(len(delays) / reports, 3) if reports else None,
            round(len(delays) / len(turns), 3),
            round(float(np.median(delays))) if delays else None,
        )


def _turns(clip: Floats) -> Iterator[tuple[Floats, int]]:
    """The audio, and the sample at which its speech ends."""
    rng = np.random.default_rng(len(clip))
    for draw in range(1 + _DRAWS):
        turn = _with_hesitations(clip, rng) if draw else clip
        audio = np.concatenate([turn, room_tone(_quietest(clip), _AFTER_SECONDS * RATE, rng)])
        pauses = find_pauses(audio, RATE, _AFTER_SECONDS / 2)
        end = min(pauses[-1][0], len(turn)) if pauses else len(turn)
        yield audio, end
        for degrade in CONDITIONS.values():
            yield degrade(audio), end


def _with_hesitations(clip: Floats, rng: np.random.Generator) -> Floats:
    """Some of the gaps inside `clip` are drawn out, each to a length in `_HESITATION_SECONDS`."""
    gaps = find_pauses(clip, RATE, 0.02)
    inner = [(start, end) for start, end in gaps if RATE / 2 < start < end < len(clip) - RATE / 2]
    count = min(round(_HESITATIONS_A_SECOND * len(clip) / RATE), len(inner))
    for index in sorted(rng.permutation(len(inner))[:count], reverse=True):
        start, end = inner[index]
        missing = max(round(rng.uniform(*_HESITATION_SECONDS) * RATE) - (end - start), 0)
        clip = np.insert(clip, (start + end) // 2, room_tone(_quietest(clip), missing, rng))
    return clip


def _quietest(clip: Floats) -> Floats:
    """The quietest eighth of `clip`, in pieces of 16 ms."""
    pieces = np.resize(clip, (max(len(clip) // 256, 1), 256))
    return np.asarray(pieces[np.argsort(pieces.var(axis=1))[: len(pieces) // 8 + 1]].ravel())
