"""Keeps decoded audio at its time, where packets are missing or damaged."""

from .source import Note

_JITTER_SECONDS = 0.04  # recorders' timestamps stray this far with no audio missing
_MAX_GAP_SECONDS = 3600.0  # a longer jump is taken for a new clock, not for a pause
_MAX_NOTES = 10


class Timeline:
    """Is told of each packet's fate, and answers with the silence that must stand in."""

    def __init__(self, note: Note, start: float = 0) -> None:
        self._note = note
        self.seconds = start
        """How much of the recording has been passed on, silence included."""
        self.origin: float | None = None
        """The timestamp of the recording's start."""
        self._longest_frame = 0.0
        self._damaged_seconds: float | None = None
        self._holes = 0
        self._untold_seconds = 0.0

    def damage(self, time: float | None, seconds: float) -> None:
        """A packet of about `seconds`, due at `time`, could not be decoded."""
        if self.origin is None and time is not None:
            self.origin = max(time, 0) - self.seconds
        self._damaged_seconds = (self._damaged_seconds or 0) + seconds

    def silence_before(self, time: float | None, seconds: float) -> float:
        """Pass a frame of `seconds`, due at `time`. Return the seconds of silence to put first."""
        # Vorbis's timestamps are off by up to half of its longest frame.
        self._longest_frame = max(self._longest_frame, seconds)
        tolerance = max(_JITTER_SECONDS, 0.75 * self._longest_frame)
        missing = self._damaged_seconds or 0
        if time is not None:
            if self.origin is None:
                self.origin = time - self.seconds - missing
            late = time - self.origin - self.seconds
            if late > _MAX_GAP_SECONDS:
                self._note(f"the timestamps jump by {late:.0f} s at {self.seconds:.2f} s; ignored")
            if not -tolerance <= late <= _MAX_GAP_SECONDS:  # joined files start their clocks again
                self.origin = time - self.seconds - missing
            elif late > tolerance or self._damaged_seconds is not None:
                missing = max(late, 0)
        missing = self._close_hole(missing)
        self.seconds += seconds
        return missing

    def silence_at_end(self) -> float:
        missing = self._close_hole(self._damaged_seconds or 0)
        if (untold := self._holes - _MAX_NOTES) > 0:
            self._note(f"silence stands in at {untold} more places, {self._untold_seconds:.2f} s")
        return missing

    def _close_hole(self, seconds: float) -> float:
        if not seconds and self._damaged_seconds is None:
            return 0
        seconds = min(seconds, _MAX_GAP_SECONDS)
        span = f"from {self.seconds:.2f} to {self.seconds + seconds:.2f} s"
        self._holes += 1
        if self._holes > _MAX_NOTES:
            self._untold_seconds += seconds
        elif self._damaged_seconds is None:
            self._note(f"audio is missing {span} (a gap, or damage); silence stands in")
        else:
            self._note(f"the audio is damaged {span}; silence stands in")
        self._damaged_seconds = None
        self.seconds += seconds
        return seconds
