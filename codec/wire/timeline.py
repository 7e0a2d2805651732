"""One talker's frames against the clock: their numbers, the pauses, and how far ahead they are.

clients/web/wire/timeline.js has `place` too, and tests/golden/call-traces.json holds both to one
answer.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

from .packets import FRAME_NUMBERS, MAX_SEGMENT_FRAMES, Segment

LONGEST_CALL_GAP = 7
"""In a call, a longer gap has been heard as silence already. To conceal it would only add delay."""
LEAD_SECONDS = 0.2
"""How early a frame is passed on. A listener's jitter buffer takes any more for delay to shed."""
MAX_BACKLOG_SECONDS = 60
"""The most that is held for a talker who is ahead, or let through after a stall."""
PARTING_SECONDS = 10
"""The most of what is held that is passed on at once, if the talker hangs up without `end`."""

_JITTER_SECONDS = 1.0  # how far ahead a talker may be and still have its gaps concealed
_CLEARING_SECONDS = 0.4  # over a lead, so that no datagram overtakes the news of a `clear`
_CLOCK_TOLERANCE = 1.001  # a talker's clock may run this much faster than ours
_LEVEL_SECONDS = 1.0  # a backlog that changes by under a tenth of this, in this time, is level

Marker = TypeVar("Marker")


class Timeline(Generic[Marker]):
    """Renumbers a talker's frames, and holds back those that are ahead of the clock.

    A gap costs its sender nothing, and each listener a frame's work for every number skipped. So
    only a gap for which the time has passed is kept. A decoder needs no more than that: `place`.

    Speech that comes in small segments may be live. What it has lost in a stall it may make up at
    once, or it would stay behind for good. A longer segment is a recording, and starts now.

    Args:
        longest_gap: A gap of more frames is closed, like a step back.
        first_frame: The number to go on from. None: the talker's own first.
    """

    def __init__(
        self,
        frame_seconds: float,
        longest_gap: int = LONGEST_CALL_GAP,
        first_frame: int | None = None,
        lead_seconds: float = LEAD_SECONDS,
    ) -> None:
        self.next_frame = first_frame
        self.is_talking = False
        self._frame_seconds = frame_seconds / _CLOCK_TOLERANCE
        self._longest_gap = longest_gap
        self._lead_seconds = lead_seconds
        self._expected = 0  # in the talker's own numbers
        self._plays_until = -math.inf
        self._unused_seconds = 0.0  # in which it said nothing
        self._last_look = (-math.inf, 0.0)  # a time, and the backlog then
        self._held = deque[tuple[float, Segment | Marker]]()  # each with the time that it is due
        self._last_due = -math.inf

    @property
    def next_at(self) -> float:
        """When `take` will have more. Infinite if nothing is held."""
        return self._held[0][0] - self._lead_seconds if self._held else math.inf

    def is_full(self, now: float) -> bool:
        """Whether the talker must wait."""
        return self._last_due - now > MAX_BACKLOG_SECONDS

    def place(self, frame: int, count: int, now: float) -> int:
        """Take `count` frames, numbered from `frame`. Return how many to conceal before them."""
        skipped = (frame - self._expected) % FRAME_NUMBERS
        goes_on = self.is_talking and skipped <= self._longest_gap
        passed_seconds = max(now + _JITTER_SECONDS - self._plays_until, 0)
        gap = min(skipped, int(passed_seconds / self._frame_seconds)) if goes_on else 0
        earliest = now
        if count <= MAX_SEGMENT_FRAMES:
            earliest -= MAX_BACKLOG_SECONDS if goes_on else (count - 1) * self._frame_seconds
        follows_at = self._plays_until + gap * self._frame_seconds
        unused = self._unused_seconds + max(earliest - follows_at, 0)
        self._unused_seconds = min(unused, MAX_BACKLOG_SECONDS)
        self._plays_until = max(follows_at, earliest) + count * self._frame_seconds
        first = frame if self.next_frame is None else self.next_frame + gap
        self.next_frame = (first + count) % FRAME_NUMBERS
        self._expected = frame + count
        self.is_talking = True
        return gap

    def add(self, segment: Segment, now: float) -> None:
        """Hold frames, or a pause, until they are due. A recording is then given frame by frame."""
        if segment.is_pause:
            self.is_talking = False
            self.next_frame = self.next_frame or 0  # listeners will take this number for the origin
            self.add_marker(Segment.pause(segment.member, self.next_frame), now)
            return
        count = len(segment.codes)
        self.place(segment.frame, count, now)
        assert self.next_frame is not None
        step = count
        if count > MAX_SEGMENT_FRAMES:
            step = 1
            self._unused_seconds = 0
        for at in range(0, count, step):
            frame = (self.next_frame - count + at) % FRAME_NUMBERS
            self._last_due = self._plays_until - (count - at - step + 1) * self._frame_seconds
            piece = Segment(segment.member, frame, segment.codes[at : at + step])
            self._held.append((self._last_due, piece))
        self._catch_up(now)

    def add_marker(self, marker: Segment | Marker, now: float) -> None:
        """Hold something that must not overtake the frames. A flood of them is paced as well."""
        self._last_due = max(self._last_due + self._frame_seconds, now)
        self._held.append((self._last_due, marker))

    def take(self, now: float) -> Iterator[Segment | Marker]:
        """What is due, in order."""
        while self.next_at <= now:
            yield self._held.popleft()[1]

    def clear(self, now: float) -> None:
        """Drop the frames that are held. The markers stay."""
        self.is_talking = False
        held = [item for _, item in self._held]
        if speech := [item for item in held if isinstance(item, Segment) and not item.is_pause]:
            self.next_frame = speech[0].frame
            self._plays_until = self._last_due = now
            self._held.clear()
            for marker in (item for item in held if not isinstance(item, Segment)):
                self.add_marker(marker, now)
        self._plays_until = max(self._plays_until, now + _CLEARING_SECONDS)

    def _catch_up(self, now: float) -> None:
        """A stall that began in a pause leaves a backlog that stays level while it is played."""
        backlog = self._last_due - now
        then, backlog_then = self._last_look
        if now - then < _LEVEL_SECONDS:
            return
        self._last_look = (now, backlog)
        seconds = now - then
        is_level = seconds < 2 * _LEVEL_SECONDS and abs(backlog - backlog_then) < seconds / 10
        if is_level and self._lead_seconds < backlog < self._unused_seconds:
            self._unused_seconds -= backlog
            self._plays_until -= backlog
            self._last_due = now
            self._held = deque((now, item) for _, item in self._held)
