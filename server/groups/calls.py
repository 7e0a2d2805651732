"""Calls: each member's codes go to all the others. The server runs no model for them."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from ...codec.wire import (
    FRAME_NUMBERS,
    Cleared,
    Member,
    Ready,
    Renamed,
    StreamConfig,
    event_message,
)
from ...codec.wire.frame_clock import LONGEST_CALL_GAP, FrameClock
from ...codec.wire.line.rtp import Run
from ..access.names import look_alike, told_apart
from ..access.resume import ResumeKey
from ..access.seats import Seats
from ..access.tickets import Grant
from ..transport.link import Disconnected
from .hearers import Hearer, run_message


class Numbering:
    """The frame numbers that the others see of one talker: in order, and with only real gaps."""

    def __init__(self, frame_seconds: float) -> None:
        self._clock = FrameClock(frame_seconds)
        self._next: int | None = None

    @property
    def next(self) -> int:
        return self._next or 0

    def place(self, run: Run, now: float) -> int:
        """The number for a run that is no pause."""
        gap = self._clock.advance(run.frame, len(run.codes), now)
        first = run.frame if self._next is None else self._next + gap * (gap <= LONGEST_CALL_GAP)
        self._next = (first + len(run.codes)) % FRAME_NUMBERS
        return first % FRAME_NUMBERS


@dataclass(eq=False)
class Place:
    """One websocket's part in a call."""

    member: Member
    hearer: Hearer
    key: ResumeKey
    numbering: Numbering
    seat: ExitStack = field(default_factory=ExitStack)


class Call:
    def __init__(self, seats: Seats, ready: Ready) -> None:
        self.seats = seats
        self._ready = ready
        self._places: dict[int, Place] = {}
        self._ids = itertools.cycle(range(256))  # so that one is not soon used again

    @property
    def is_empty(self) -> bool:
        return not self._places

    @contextmanager
    def joining(self, hearer: Hearer, settings: StreamConfig, grant: Grant) -> Iterator[Place]:
        """Be a member for the length of the block.

        With the right `settings.resume`, it is the member that an older websocket was, and the
        others notice nothing.
        """
        old = next((p for p in self._places.values() if p.key.opens(settings.resume, grant)), None)
        if old:
            old.hearer.link.fail(Disconnected())
            old.seat.close()
        with ExitStack() as seat:
            seat.enter_context(self.seats.taking(hearer.link, grant))
            member = old.member if old else self._new_member(settings.name, grant)
            numbering = old.numbering if old else Numbering(self._ready.frame_seconds)
            place = Place(member, hearer, ResumeKey(grant), numbering, seat)
            self._places[member.id] = place
            if not old:
                self._update(place, member)
            try:
                yield place
            finally:
                if self._places.get(member.id) is place:
                    self._leave(place)

    def introductions(self, place: Place) -> list[str]:
        """The messages that tell a newcomer who else is here."""
        return [event_message(other.member) for other in self._others(place)]

    def relay(self, place: Place, runs: Iterable[Run], now: float, quietly: bool = False) -> None:
        """Pass on what a member says. `quietly` sends no message where none is waiting."""
        hearers = [other.hearer for other in self._others(place)]
        for run in runs:
            frame = place.numbering.next if run.is_pause else place.numbering.place(run, now)
            numbered = Run(place.member.id, frame, run.codes)
            message = None if quietly else run_message(numbered, self._ready.code_bits)
            for hearer in hearers:
                hearer.hear(numbered, message)
        for hearer in hearers:
            hearer.poll()

    def clear(self, place: Place) -> None:
        for other in self._others(place):
            other.hearer.discard(place.member.id)
            other.hearer.link.send([event_message(Cleared(place.member.id))])

    def set_muted(self, place: Place, muted: bool, now: float) -> None:
        if place.member.muted != muted:
            if muted:  # the last words, which may wait for their bundle to fill, go first
                self.relay(place, [Run.pause()], now, quietly=True)
            self._update(place, replace(place.member, muted=muted))

    def _others(self, place: Place) -> list[Place]:
        return [other for other in self._places.values() if other.member.id != place.member.id]

    @property
    def _names(self) -> list[str]:
        return [place.member.name for place in self._places.values()]

    def _new_member(self, name: str, grant: Grant) -> Member:
        if grant.name is None:
            name = told_apart(name, self._names)
        else:
            self._take_back(name)
        id = next(id for id in self._ids if id not in self._places)
        return Member(id, name, present=True, listen_only=grant.listen)

    def _take_back(self, name: str) -> None:
        """Whoever came first and chose a ticket's name gives it up."""
        for place in self._places.values():
            member = place.member
            if place.key.grant.name is None and look_alike(member.name, name):
                self._update(place, replace(member, name=told_apart(member.name, self._names)))
                place.hearer.link.send([event_message(Renamed(place.member.name))])

    def _leave(self, place: Place) -> None:
        del self._places[place.member.id]
        for other in self._places.values():
            other.hearer.discard(place.member.id)
        self._update(place, replace(place.member, present=False))

    def _update(self, place: Place, member: Member) -> None:
        place.member = member
        message = event_message(member)
        for other in self._others(place):
            other.hearer.link.send([message])
