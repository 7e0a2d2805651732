"""A jitter buffer: audio arrives a frame at a time, unevenly, and must leave evenly."""

import threading

import numpy as np

from ..codec.arrays import Floats


class JitterBuffer:
    """Playback starts `cushion_samples` after audio arrives, and again after each underrun.

    A backlog past `limit_samples`, as after a stall or from a faster clock, is skipped, so that
    the delay cannot grow without end.
    """

    def __init__(self, channels: int, cushion_samples: int, limit_samples: int) -> None:
        self._silence = np.zeros((cushion_samples, channels), np.float32)
        self._limit = limit_samples
        self._audio = self._silence[:0]
        self._playing = False
        self._lock = threading.Lock()
        self.underruns = 0

    def __len__(self) -> int:
        return len(self._audio)

    def put(self, audio: Floats) -> None:
        with self._lock:
            if not self._playing or len(self._audio) + len(audio) > self._limit:
                self._audio, self._playing = self._silence, True
            self._audio = np.concatenate([self._audio, audio])

    def fill(self, out: Floats) -> None:
        """Fill [samples, channels], with silence where there is nothing to play."""
        with self._lock:
            ready, self._audio = self._audio[: len(out)], self._audio[len(out) :]
            if self._playing and len(ready) < len(out):
                self._playing, self.underruns = False, self.underruns + 1
        out[: len(ready)], out[len(ready) :] = ready, 0
