"""The client's side of a call whose codes travel as RTP, with no sockets."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from ...codec.wire import (
    Cleared,
    Done,
    Event,
    Flushed,
    Member,
    MemberCodes,
    Packet,
    Ready,
    Segment,
    text_message,
)
from ...codec.wire.line.endpoint import Address, ClientEndpoint, Outgoing
from ...codec.wire.line.packetizer import Packetizer
from ...codec.wire.timeline import MAX_BACKLOG_SECONDS, PARTING_SECONDS, Timeline

_END = text_message("end")
_CLEARING_SECONDS = 1  # the longest wait for `cleared`


class Caller:
    """What is said goes through a timeline and a packetizer, as it does on the server.

    Args:
        previous: That of the connection which this one replaces. What it holds goes on from here.
    """

    def __init__(
        self,
        ready: Ready,
        line_kbit: float | None,
        addresses: Sequence[Address],
        fall_back_at: float | None,
        previous: Self | None = None,
    ) -> None:
        self.timeline: Timeline[Flushed | str] = (
            previous.timeline if previous else Timeline(ready.frame_seconds)
        )
        self.packetizer: Packetizer = (
            previous.packetizer if previous else Packetizer(ready.frame_seconds, ready.code_bits)
        )
        self.endpoint = ClientEndpoint(ready, self.packetizer, line_kbit, addresses, fall_back_at)
        self.events = deque[tuple[float, Event]]()
        """Each with the time that it came."""
        self._code_bits = ready.code_bits
        self._waits_until = -math.inf
        self._extra_lead_seconds = 0

    @property
    def has_unsent(self) -> bool:
        return bool(self.packetizer) or self.timeline.next_at < math.inf

    def poll_seconds(self, now: float) -> float:
        return min(self.endpoint.poll_seconds, max(self.timeline.next_at, self._waits_until) - now)

    def say(self, packet: Packet, now: float) -> None:
        if len(packet.codes):
            codes = packet.codes.copy()  # the program may use its array again while they are held
            self.timeline.add(Segment(0, packet.frame, codes), now)

    def flush(self, now: float) -> None:
        self._pause(now)
        self.timeline.add_marker(Flushed(), now)

    def set_muted(self, muted: bool, now: float) -> None:
        if muted:
            self._pause(now)
        self.timeline.add_marker(text_message("set", muted=muted), now)

    def end(self, now: float) -> None:
        self._pause(now)
        self.timeline.add_marker(_END, now)

    def clear(self, now: float) -> None:
        """Send `clear` next. What follows waits for the answer, lest it overtake and be cleared."""
        self.timeline.clear(now)
        self.packetizer.discard(0)
        self._waits_until = now + _CLEARING_SECONDS

    def hang_up(self, now: float) -> None:
        """The connection is about to close with no `end`. Have what is held go first."""
        if self.has_unsent:
            self.end(now)
            self._extra_lead_seconds = PARTING_SECONDS

    def poll(self, now: float) -> Iterator[Outgoing]:
        is_waiting = now < self._waits_until
        for due in () if is_waiting else self.timeline.take(now + self._extra_lead_seconds):
            if isinstance(due, list):
                self.packetizer.put(due, now)
            elif isinstance(due, Flushed):
                self.events.append((now, due))
            elif due == _END:
                self.packetizer.farewells[0] = due
            else:
                yield from self.endpoint.poll(now)
                yield Outgoing(due)
        yield from self.endpoint.poll(now)

    def hear(self, segments: list[Segment], now: float) -> None:
        """Take what the endpoint has made of a packet."""
        for segment in segments:
            if segment.is_pause:
                self.events.append((now, Flushed(segment.member)))
            elif self.events and now - self.events[0][0] > MAX_BACKLOG_SECONDS:  # nobody reads
                self.packetizer.dropped_frames += len(segment.codes)
            else:
                packet = Packet(segment.frame, segment.codes, self._code_bits)
                self.events.append((now, MemberCodes(segment.member, packet)))

    def receive(self, event: Event, now: float) -> None:
        """Take the event of any other message."""
        match event:
            case Member(id, present=False):
                self.endpoint.forget(id)
            case Cleared(None):
                self._waits_until = -math.inf
            case Done(dropped_frames=dropped):
                event = replace(
                    event, dropped_frames=(dropped or 0) + self.packetizer.dropped_frames
                )
        self.events.append((now, event))

    def _pause(self, now: float) -> None:
        if self.timeline.next_frame is not None:
            self.timeline.add(Segment.pause(), now)
