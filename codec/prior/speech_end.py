"""Tells from a stream's codes when the talker has stopped."""

from numpy.typing import ArrayLike

from ..arrays import CODEBOOK_SIZE, as_codes, with_omitted
from ..spec.predictor import Predictor

_STOPPED_LOGIT = 0.5
_TALKING_LOGIT = -1.4  # 62% and 20%: a missed stop is worse than an early one
_TALKING_FRAMES = 3  # a click or a stream's uncertain start is no talk


class SpeechEndDetector:
    """Made by `Model.speech_end_detector`. It reports each stop once, and only after speech."""

    def __init__(self, predictor: Predictor, codebooks: int) -> None:
        self._predictor = predictor
        self._state = predictor.new_state()
        self._codebooks = codebooks
        self._frames = self._talking_frames = 0

    def push(self, codes: ArrayLike) -> list[int]:
        """Take [frames, codebooks]; return the numbers of those at which the talker stopped."""
        rows = with_omitted(as_codes(codes, self._codebooks, CODEBOOK_SIZE), self._codebooks)
        ends = []
        for logit in self._predictor.observe(self._state, rows) if len(rows) else ():
            if logit > _STOPPED_LOGIT:
                if self._talking_frames >= _TALKING_FRAMES:
                    ends.append(self._frames)
                self._talking_frames = 0
            self._talking_frames += bool(logit < _TALKING_LOGIT)
            self._frames += 1
        return ends
