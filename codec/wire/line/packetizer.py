"""Frames that wait to go to one listener."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..packets import MAX_SEGMENT_FRAMES, Segment
from .plan import MOST_COPIES, Load, PacketPlan
from .rtp import MAX_SEGMENTS_BYTES, segment_bytes

_PATIENCE_SECONDS = 0.14  # how much longer a frame may wait than the largest bundle takes to fill
_QUIET_SECONDS = 1.5  # after which a talker has paused, whether it said so or not
_COPY_SECONDS = 1.0
_NEW_BYTES = 230  # a packet takes no more new frames once it has so much of them


class _Waiting(NamedTuple):
    segment: Segment
    since: float


class Packetizer:
    """Bundles each talker's frames, thins them, and repeats them coarsely.

    A frame's first codebooks are a coarse copy of it, so none of this needs the model. Frames come
    at the pace of speech. So one that is still here when its talker has gone on for 0.7 s is late.
    """

    def __init__(self, frame_seconds: float, code_bits: int) -> None:
        self.dropped_frames = 0
        """Those that waited here too long. The endpoint adds those that arrived too late."""
        self.farewells: dict[int, str] = {}
        """For a talker who is leaving, the text message that must not overtake its last frames."""
        self._frame_seconds = frame_seconds
        self._late_seconds = MAX_SEGMENT_FRAMES * frame_seconds + _PATIENCE_SECONDS
        self._code_bits = code_bits
        self._queues: dict[int, deque[_Waiting]] = {}  # none is empty
        self._talking: dict[int, _Waiting] = {}  # the last frames of those not heard to pause
        self._sent = deque[tuple[float, list[Segment]]](maxlen=MOST_COPIES)  # the newest first
        self._sent_at: dict[int, float] = {}

    def __bool__(self) -> bool:
        return bool(self._queues or self.farewells)

    def load(self, overhead_bytes: int, now: float) -> Load:
        widths = [
            segment.codes.shape[1]
            for segment, since in self._talking.values()
            if now - since < _QUIET_SECONDS or segment.member in self._queues
        ]
        talkers, codebooks = len(widths) or 1, max(widths, default=1)
        return Load(talkers, codebooks, self._code_bits, self._frame_seconds, overhead_bytes)

    def put(self, segment: Segment, now: float) -> None:
        if not segment.is_pause:
            self._talking[segment.member] = _Waiting(segment, now)
            self.drop_late(now, segment.member)
        self._queues.setdefault(segment.member, deque()).append(_Waiting(segment, now))

    def discard(self, member: int) -> None:
        """Drop all that is left of one talker, who has asked for that."""
        self._queues.pop(member, None)
        for _, segments in self._sent:
            segments[:] = [segment for segment in segments if segment.member != member]

    def drop_late(self, now: float, *members: int) -> None:
        """Of these talkers, or else of all."""
        for member in self._queues.keys() & (members or self._queues):
            queue = self._queues[member]
            while queue and queue[0].since < now - self._late_seconds:
                self.dropped_frames += len(queue.popleft().segment.codes)
            if not queue:
                del self._queues[member]

    def is_due(self, bundle: int, now: float) -> bool:
        """Whether a talker has filled a bundle, or will not do so soon."""
        overdue = now - (bundle - 0.25) * self._frame_seconds
        return any(
            queue[0].since <= overdue
            or queue[-1].segment.is_pause
            or sum(len(segment.codes) for segment, _ in queue) >= bundle
            for queue in self._queues.values()
        )

    def take(self, plan: PacketPlan, now: float) -> list[Segment]:
        """One packet's segments, oldest first: copies of earlier packets, and then what is new."""
        new = _joined(list(self._take_in_turns(plan.codebooks, now)))
        copies: list[Segment] = []
        size = self._size(*new)
        for (sent_at, segments), codebooks in zip(self._sent, plan.copies, strict=False):
            copy = [_thinned(segment, codebooks) for segment in segments]
            size += self._size(*copy)
            if now - sent_at > _COPY_SECONDS or size > MAX_SEGMENTS_BYTES:
                break
            copies[:0] = copy
        self._sent.appendleft((now, new))
        return _joined(copies) + new

    def take_farewells(self, sent_by: float) -> list[str]:
        """Those of talkers whose frames had all gone by that time."""
        done = [member for member in self.farewells if member not in self._queues]
        gone = [member for member in done if self._sent_at.get(member, -math.inf) <= sent_by]
        return [self.farewells.pop(member) for member in gone]

    def _take_in_turns(self, codebooks: int, now: float) -> Iterator[Segment]:
        """A segment of each talker in turn, so that one with a backlog holds nobody up."""
        size = 0
        while self._queues and size < _NEW_BYTES:
            member = next(iter(self._queues))
            queue = self._queues.pop(member)
            segment = _thinned(queue.popleft().segment, codebooks)
            if queue:
                self._queues[member] = queue
            elif segment.is_pause:
                self._talking.pop(member, None)
            self._sent_at[member] = now
            size += self._size(segment)
            yield segment

    def _size(self, *segments: Segment) -> int:
        shapes = (segment.codes.shape for segment in segments)
        return sum(segment_bytes(frames, width, self._code_bits) for frames, width in shapes)


def _thinned(segment: Segment, codebooks: int) -> Segment:
    return Segment(segment.member, segment.frame, segment.codes[:, :codebooks])


def _joined(pieces: list[Segment]) -> list[Segment]:
    """The same frames in fewer segments."""
    segments: list[Segment] = []
    for piece in sorted(pieces, key=lambda piece: piece.member):
        if segments and _continues(segments[-1], piece):
            last = segments.pop()
            piece = Segment(last.member, last.frame, np.concatenate([last.codes, piece.codes]))
        segments.append(piece)
    return segments


def _continues(last: Segment, piece: Segment) -> bool:
    return (
        (last.member, last.end) == (piece.member, piece.frame)
        and last.codes.shape[1] == piece.codes.shape[1]
        and not (last.is_pause or piece.is_pause)
        and len(last.codes) + len(piece.codes) <= MAX_SEGMENT_FRAMES
    )
