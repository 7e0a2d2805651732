"""Tells a talker's frames that are worth sending from those that are not."""

import math
from collections import deque

_HANGOVER_SECONDS = 0.8  # enough for an agent in the call to hear that the talker has stopped
_FLOOR_SECONDS = 5
_OVER_FLOOR_DB = 6
_ALWAYS_SILENCE_DB = -80
_NEVER_SILENCE_DB = -42  # a steady sound, such as a held note, is its own floor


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
    """Silence is what stays close to the quietest recent frame, and is faint too.

    clients/web/audio/silence.js does the same.
    """

    def __init__(self, frame_seconds: float) -> None:
        self._levels_db = deque[float](maxlen=int(_FLOOR_SECONDS / frame_seconds))
        self._hangover_frames = round(_HANGOVER_SECONDS / frame_seconds)
        self._quiet_frames = 0

    def is_open(self, power: float) -> bool:
        """Whether to send the next frame, given the power of its loudest part."""
        level_db = 10 * math.log10(power + 1e-12)
        self._levels_db.append(level_db)
        over_floor = min(self._levels_db) + _OVER_FLOOR_DB
        threshold_db = min(max(over_floor, _ALWAYS_SILENCE_DB), _NEVER_SILENCE_DB)
        self._quiet_frames = self._quiet_frames + 1 if level_db < threshold_db else 0
        return self._quiet_frames <= self._hangover_frames
