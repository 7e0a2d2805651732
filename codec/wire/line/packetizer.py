"""Frames that wait to go to one listener."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..packets import FRAME_NUMBERS, MAX_SEGMENT_FRAMES, Segment
from .plan import MOST_COPIES, PacketPlan
from .rtp import segment_bytes

_PATIENCE_SECONDS = 0.14  # how much longer a frame may wait than the largest bundle takes to fill
_QUIET_SECONDS = 1.5  # after which a talker has paused, whether it said so or not
_COPY_SECONDS = 1.0
_NEW_BYTES = 230  # a packet takes no more new frames once it has so much of them
_COPY_BYTES = 800


class _Waiting(NamedTuple):
    segment: Segment
    since: float


class Packetizer:
    """Bundles each talker's frames, thins them, and repeats them coarsely.

    A frame's first codebooks are a coarse copy of it, so none of this needs the model. Frames come
    at the pace of speech. So one that is still here when its talker has gone on for 0.7 s is late.
    """

    def __init__(self, frame_seconds: float, code_bits: int) -> None:
        self.codebooks = 1
        """The most that a talker now sends."""
        self.dropped_frames = 0
        """Those that waited here too long. The endpoint adds those that arrived too late."""
        self.farewells: dict[int, str] = {}
        """For a talker who is leaving, the text message that must not overtake its last frames."""
        self._frame_seconds = frame_seconds
        self._late_seconds = MAX_SEGMENT_FRAMES * frame_seconds + _PATIENCE_SECONDS
        self._code_bits = code_bits
        self._queues: dict[int, deque[_Waiting]] = {}  # single frames and pauses; none is empty
        self._talking: dict[int, _Waiting] = {}  # the last frames of those who have not paused
        self._sent = deque[tuple[float, list[Segment]]](maxlen=MOST_COPIES)  # the newest first
        self._sent_at: dict[int, float] = {}

    def __bool__(self) -> bool:
        return bool(self._queues or self.farewells)

    @property
    def talkers(self) -> int:
        return max(len(self._talking), 1)

    def put(self, segments: Iterable[Segment], now: float) -> None:
        for segment in segments:
            self._put(segment, now)

    def _put(self, segment: Segment, now: float) -> None:
        member, codes = segment.member, segment.codes
        if segment.is_pause:
            self._talking.pop(member, None)
            self._queues.setdefault(member, deque()).append(_Waiting(segment, now))
            return
        self._talking = {
            id: last for id, last in self._talking.items() if now - last.since < _QUIET_SECONDS
        } | {member: _Waiting(segment, now)}
        self.codebooks = max(last.segment.codes.shape[1] for last in self._talking.values())
        self.drop_late(now, [member])
        self._queues.setdefault(member, deque()).extend(
            _Waiting(Segment(member, (segment.frame + at) % FRAME_NUMBERS, codes[at : at + 1]), now)
            for at in range(len(codes))
        )

    def discard(self, member: int) -> None:
        """Drop all that is left of one talker, who has asked for that."""
        self._queues.pop(member, None)
        self._talking.pop(member, None)
        for _, segments in self._sent:
            segments[:] = [segment for segment in segments if segment.member != member]

    def drop_late(self, now: float, members: Iterable[int] | None = None) -> None:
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
            len(queue) >= bundle or queue[-1].segment.is_pause or queue[0].since <= overdue
            for queue in self._queues.values()
        )

    def take(self, plan: PacketPlan, now: float) -> list[Segment]:
        """One packet's segments, oldest first: copies of earlier packets, and then what is new."""
        new = _joined(list(self._take_in_turns(plan.codebooks, now)))
        copies: list[Segment] = []
        size = 0
        for (sent_at, segments), codebooks in zip(self._sent, plan.copies, strict=False):
            copy = [_thinned(segment, codebooks) for segment in segments]
            size += sum(map(self._size, copy))
            if now - sent_at < _COPY_SECONDS and size < _COPY_BYTES:
                copies[:0] = copy
        self._sent.appendleft((now, new))
        return _joined(copies) + new

    def take_farewells(self, sent_by: float) -> list[str]:
        """Those of talkers whose frames had all gone by that time."""
        gone = [
            member
            for member in self.farewells
            if member not in self._queues and self._sent_at.get(member, -math.inf) <= sent_by
        ]
        return [self.farewells.pop(member) for member in gone]

    def _take_in_turns(self, codebooks: int, now: float) -> Iterator[Segment]:
        """A frame of each talker in turn, so that one with a backlog holds nobody up."""
        size = 0
        while self._queues and size < _NEW_BYTES:
            member = next(iter(self._queues))
            queue = self._queues.pop(member)
            frame = _thinned(queue.popleft().segment, codebooks)
            if queue:
                self._queues[member] = queue
            self._sent_at[member] = now
            size += self._size(frame)
            yield frame

    def _size(self, segment: Segment) -> int:
        return segment_bytes(len(segment.codes), segment.codes.shape[1], self._code_bits)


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
