"""Tells from a stream's codes when the talker has stopped.

The prior's head says which frames are a pause, and a timer says when that has lasted long enough.
The head alone takes hesitations for stops, and in noise may never become sure.
"""

from numpy.typing import ArrayLike

from ..arrays import CODEBOOK_SIZE, as_codes, with_omitted
from ..spec.predictor import Predictor

_TALKING_LOGIT = -2.0  # a chance of 12% that the talker has stopped
_PAUSE_FRAMES = 6
_TALKING_FRAMES = 3  # a click or a stream's uncertain start is no talk


class SpeechEndDetector:
    """Made by `Model.speech_end_detector`. It reports each stop once, and only after speech."""

    def __init__(
        self, predictor: Predictor, codebooks: int, codebook_size: int = CODEBOOK_SIZE
    ) -> None:
        self._predictor = predictor
        self._state = predictor.new_state()
        self._codebooks = codebooks
        self._codebook_size = codebook_size
        self._frames = 0
        self._talking_frames = 0
        self._pause_frames = 0

    def push(self, codes: ArrayLike) -> list[int]:
        """Take [frames, codebooks]; return the numbers of those at which the talker stopped."""
        known = self._predictor.codebooks
        checked = as_codes(codes, self._codebooks, self._codebook_size)
        rows = with_omitted(checked[:, :known], known)
        ends = []
        for logit in self._predictor.observe(self._state, rows) if len(rows) else ():
            if logit < _TALKING_LOGIT:
                self._talking_frames += 1
                self._pause_frames = 0
            else:
                self._pause_frames += 1
            if self._pause_frames == _PAUSE_FRAMES:
                if self._talking_frames >= _TALKING_FRAMES:
                    ends.append(self._frames)
                self._talking_frames = 0
            self._frames += 1
        return ends
