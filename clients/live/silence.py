"""Tells a talker's frames that are worth sending from those that are not.

clients/web/audio/silence.js does the same, and tests/clients/live/test_silence.py holds both to one
answer.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from ...codec.arrays import Floats

_HANGOVER_SECONDS = 0.8  # enough for an agent in the call to hear that the talker has stopped
_PRE_ROLL_SECONDS = 0.24  # noise can hide so much of a first word, such as the "s" of "stop"
_ALWAYS_SILENCE_DB = -80
_HIDES_NOTHING_DB = -60  # so a quiet room has no pre-roll, and none of the delay that it adds
_FAINTEST_NOTE_DB = -42  # a fainter steady tone is taken for hum
_NEVER_SILENCE_DB = -25
_LOW_RATE = 8000
_RUMBLE_SAMPLES = 32  # at that rate. Less their mean, little is left below 150 Hz
_LONGEST_PERIOD = 100  # 80 Hz
_MOST_APERIODIC = 0.4


class NoiseFloor:
    """Follows the level of a room's steady noise, which speech rises above.

    Args:
        lowest_db: Whatever is quieter than this is never over the floor.
    """

    _SECONDS = 3
    _MARGIN_DB = 4

    def __init__(self, frame_seconds: float, lowest_db: float) -> None:
        self._powers = deque[float](maxlen=round(self._SECONDS / frame_seconds))
        self._least_power = 10 ** (lowest_db / 10)
        self._threshold = self._least_power

    def push(self, power: float) -> None:
        """Take the next frame's."""
        self._powers.append(power)
        floor = sorted(self._powers)[len(self._powers) // 8]  # one odd frame does not count
        self._threshold = max(floor * 10 ** (self._MARGIN_DB / 10), self._least_power)

    def is_over(self, power: float) -> bool:
        return power > self._threshold


class SilenceGate:
    """Silence is what stays close to the room's noise floor.

    A held note is its own floor, so it is told from noise by its pitch.

    Attributes:
        most_frames: The most that `push` returns.
    """

    def __init__(self, frame_seconds: float, sample_rate: int) -> None:
        self.most_frames = 1 + round(_PRE_ROLL_SECONDS / frame_seconds)
        self._step = max(sample_rate // _LOW_RATE, 1)
        self._floor = NoiseFloor(frame_seconds, _ALWAYS_SILENCE_DB)
        self._hangover_frames = round(_HANGOVER_SECONDS / frame_seconds)
        self._quiet_frames = 0
        self._held_frames = 0

    def push(self, frame: Floats) -> int:
        """Take the next frame's [samples, channels], and say how many of the latest to send.

        That is 0 in silence and 1 in speech. Where speech begins it is more: the pre-roll.
        """
        loudest = frame[: len(frame) // self._step * self._step, frame.var(axis=0).argmax()]
        lows = loudest.reshape(-1, self._step).mean(axis=1, dtype=np.float64)  # hiss is mostly gone
        band = _without_rumble(lows)
        power = float(band @ band) / max(len(band), 1)
        self._floor.push(power)
        is_sound = (
            self._floor.is_over(power) or power > 10 ** (_NEVER_SILENCE_DB / 10) or _is_note(lows)
        )
        self._quiet_frames = 0 if is_sound else self._quiet_frames + 1
        if self._quiet_frames > self._hangover_frames:
            self._held_frames = (
                self._held_frames + 1 if power > 10 ** (_HIDES_NOTHING_DB / 10) else 0
            )
            return 0
        count = min(1 + self._held_frames, self.most_frames)
        self._held_frames = 0
        return count


def _without_rumble(samples: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rumble's level swings from frame to frame, as that of speech does."""
    sums = np.cumsum(samples)
    means = (sums[_RUMBLE_SAMPLES:] - sums[:-_RUMBLE_SAMPLES]) / _RUMBLE_SAMPLES
    return np.asarray(samples[_RUMBLE_SAMPLES // 2 :][: len(means)] - means)


def _is_note(samples: NDArray[np.float64]) -> bool:
    """Whether it is far more like itself at some lag than at the shorter ones, as in YIN."""
    size = len(samples) - _LONGEST_PERIOD
    if size < _LONGEST_PERIOD or np.mean(np.square(samples)) < 10 ** (_FAINTEST_NOTE_DB / 10):
        return False
    shifted = np.lib.stride_tricks.sliding_window_view(samples[1:], size)
    differences = np.square(shifted - samples[:size]).sum(axis=1)
    means = np.cumsum(differences) / np.arange(1, _LONGEST_PERIOD + 1)
    return bool((differences < _MOST_APERIODIC * means).any())
