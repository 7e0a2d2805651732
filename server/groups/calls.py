"""A call, with no sockets: each member's codes go to all the others. No model runs for them."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

from ...codec.wire import Cleared, Member, Ready, Renamed, Segment, event_message
from ...codec.wire.timeline import LEAD_SECONDS, PARTING_SECONDS, Timeline
from ..access.names import look_alike, told_apart
from ..access.tickets import Grant
from .participant import Participant


class Call:
    """talker -> its timeline -> the call -> each listener's packetizer -> UDP or websocket

    Args:
        ready: Describes the model.
        now: The clock.
        lead_seconds: How early a frame is passed on.
    """

    def __init__(
        self,
        ready: Ready,
        now: Callable[[], float] = time.monotonic,
        lead_seconds: float = LEAD_SECONDS,
    ) -> None:
        self.ready = ready
        self.now = now
        self._lead_seconds = lead_seconds
        self._participants: dict[int, Participant] = {}
        self._named_by_ticket: set[int] = set()
        self._ids = itertools.cycle(range(256))  # so that one is not soon used again
        # An id's numbers go on from its last holder's, or listeners would take them for copies.
        self._next_frames: dict[int, int | None] = {}

    def join(self, name: str, grant: Grant, recording: bool = False) -> Participant:
        """Add a member, and tell the others. Connect it before anything else runs."""
        id = next(id for id in self._ids if id not in self._participants)
        if grant.name is None:
            name = told_apart(name, self._names)
        else:
            self._take_back(name)
            self._named_by_ticket.add(id)
        first_frame = self._next_frames.get(id)
        participant = Participant(
            self,
            Member(id, name, present=True, listen_only=grant.listen, recording=recording),
            Timeline(
                self.ready.frame_seconds, first_frame=first_frame, lead_seconds=self._lead_seconds
            ),
        )
        for other in self._participants.values():
            if farewell := other.packetizer.farewells.pop(id, None):
                other.tell(farewell)
        self._participants[id] = participant
        self._update(participant)
        return participant

    def leave(self, participant: Participant) -> None:
        """The others hear of it after its last words."""
        id = participant.member.id
        participant.pass_on(self.now() + PARTING_SECONDS)
        self._stop(participant)
        del self._participants[id]
        self._named_by_ticket.discard(id)
        self._next_frames[id] = participant.timeline.next_frame
        for other in self._participants.values():
            other.hear_farewell(replace(participant.shown, present=False))

    def others(self, participant: Participant) -> list[Participant]:
        return [other for other in self._participants.values() if other is not participant]

    def clear(self, talker: Participant) -> None:
        for listener in self.others(talker):
            listener.packetizer.discard(talker.member.id)
            listener.tell(event_message(Cleared(talker.member.id)))

    def set_muted(self, participant: Participant, muted: bool) -> None:
        if participant.member.muted != muted:
            if muted:
                self._stop(participant)
            participant.member = replace(participant.member, muted=muted)
            self._update(participant)

    def _stop(self, talker: Participant) -> None:
        """Send its last words, which may be waiting for their bundle to fill."""
        if not talker.passed_on.is_pause:
            talker.passed_on = Segment.pause(talker.member.id, talker.passed_on.end)
            for listener in self.others(talker):
                if listener.endpoint or listener.packetizer:  # to the rest, `member` says it all
                    listener.hear(talker.passed_on)

    @property
    def _names(self) -> list[str]:
        return [
            member.name
            for participant in self._participants.values()
            for member in (participant.member, participant.shown)
        ]

    def _take_back(self, name: str) -> None:
        """Whoever came first and chose a ticket's name gives it up."""
        for id, participant in self._participants.items():
            member = participant.member
            if id not in self._named_by_ticket and look_alike(member.name, name):
                participant.member = replace(member, name=told_apart(member.name, self._names))
                participant.tell(event_message(Renamed(participant.member.name)))
                self._update(participant)

    def _update(self, participant: Participant) -> None:
        for other in self.others(participant):
            other.tell(event_message(participant.shown))
