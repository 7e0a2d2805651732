"""The server's side of one member of a call, with no sockets: what it says, and what it hears."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from ...codec.errors import FormatError
from ...codec.wire import Cleared, Flushed, Member, Packet, ProtocolError, Ready, Recipient, Segment
from ...codec.wire.events import event_message
from ...codec.wire.line.endpoint import Address, ServerEndpoint
from ...codec.wire.line.packetizer import Packetizer
from ...codec.wire.line.plan import PacketPlan
from ...codec.wire.line.rtp import RTP_TAG
from ...codec.wire.packets import MAX_SEGMENT_FRAMES, count_frames
from ...codec.wire.protocol import KEEPALIVE, MAX_CALL_MESSAGE_FRAMES, Message, check_fields
from ...codec.wire.settings import integer, read_field
from ...codec.wire.timeline import Timeline
from ..streams.inputs import read_packet

if TYPE_CHECKING:
    from .calls import Call

_LAST_WORDS_SECONDS = 2  # how long datagrams are awaited that `end` has overtaken


class Outlet(Protocol):
    """A member's websocket."""

    def send(self, messages: Iterable[Message]) -> None: ...

    def wake(self) -> None:
        """`Participant.poll` is due sooner than it was."""


class Participant(Recipient):
    """Made by `Call.join`. It outlives a websocket that another takes over from.

    What it says goes through its timeline to the call. What the others say goes through its
    packetizer, and then out as RTP packets if it has an endpoint, and else as plain messages.
    """

    endpoint: ServerEndpoint | None
    _outlet: Outlet
    _ready: Ready

    def __init__(
        self, call: "Call", member: Member, timeline: Timeline[Callable[[], None]]
    ) -> None:
        self.member = member
        self.timeline = timeline
        self.packetizer = Packetizer(call.ready.frame_seconds, call.ready.code_bits)
        self.frames = 0
        """How many it has said."""
        self.passed_on = Segment.pause()
        """The last that the others have been given."""
        self._call = call

    def connect(self, outlet: Outlet, ready: Ready, line_kbit: float | None = None) -> None:
        """Go on with a websocket that has just been sent `ready`."""
        self._outlet = outlet
        self._ready = ready
        self.endpoint = None
        if ready.transport:
            self.endpoint = ServerEndpoint(ready, self.packetizer, self.tell, line_kbit)
        self._plan = PacketPlan()  # for plain messages
        self._ends_by = math.inf
        outlet.send([event_message(other.shown) for other in self._call.others(self)])

    @property
    def shown(self) -> Member:
        """As the others see it. A recording is in the name too, which every client shows."""
        member = self.member
        return replace(member, name=f"{member.label} (recording)") if member.recording else member

    @property
    def has_ended(self) -> bool:
        """Whether it has sent `end`, and all that it said before has been passed on."""
        if self._ends_by == math.inf or self.timeline.next_at < math.inf:
            return False
        return not (self.endpoint and self.timeline.is_talking) or self._call.now() > self._ends_by

    def poll(self) -> float:
        """Pass on and send what is due. Return the seconds until more may be, or infinity."""
        now = self._call.now()
        self.pass_on(now)
        return min(self._send_due(now), self.timeline.next_at - now)

    # As a talker

    def on_binary(self, message: bytes) -> None:
        if self.endpoint and message.startswith(RTP_TAG):
            try:
                self.say(self.endpoint.receive_rtp(message, self._call.now()))
            except FormatError as error:
                raise ProtocolError("bad_codes", str(error)) from error
        elif count_frames(message) > MAX_CALL_MESSAGE_FRAMES:
            raise ProtocolError(
                "too_large", f"a call takes {MAX_CALL_MESSAGE_FRAMES} frames a message"
            )
        else:
            packet = read_packet(message, self._ready)
            assert isinstance(packet, Packet)  # a call has no entropy coding
            self.say([Segment(0, packet.frame, packet.codes)])

    def on_datagram(self, endpoint: ServerEndpoint, datagram: bytes, source: Address) -> None:
        """`endpoint` may be that of the last websocket. Raises `BadDatagram` or `ProtocolError`."""
        now = self._call.now()
        segments = endpoint.receive_datagram(datagram, source, now)
        if self.timeline.is_full(now):  # nothing can hold a datagram's sender back
            self.packetizer.dropped_frames += sum(len(segment.codes) for segment in segments)
        else:
            self.say(segments)

    def say(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            if self.member.listen_only and not segment.is_pause:
                raise ProtocolError("unauthorized", "the ticket is only for listening")
            self.frames += len(segment.codes)
            self.timeline.add(replace(segment, member=self.member.id), self._call.now())

    def on_set(self, message: Mapping[str, Any]) -> None:
        if "bundle" in message and not self.endpoint:
            check_fields(message, "muted", "bundle", "codebooks")
            self._plan = PacketPlan(
                read_field(message, "bundle", integer(1, MAX_SEGMENT_FRAMES)),
                read_field(message, "codebooks", integer(1, self._ready.max_codebooks)),
            )
        else:
            check_fields(message, "muted")
        if "muted" in message or "bundle" not in message:
            muted = read_field(message, "muted", bool)
            self.timeline.is_talking &= not muted
            self._then(partial(self._call.set_muted, self, muted))

    def on_flush(self) -> None:
        self.say([Segment.pause()])
        self._then(partial(self.tell, event_message(Flushed())))

    def on_clear(self) -> None:
        self.tell(event_message(Cleared()))
        self.timeline.clear(self._call.now())
        if not self.timeline.is_full(self._call.now()):  # of a flood of these
            self._then(partial(self._call.clear, self))

    def on_keepalive(self, echo: bool) -> None:
        if echo:
            self.tell(KEEPALIVE)

    def on_end(self) -> None:
        self._ends_by = self._call.now() + _LAST_WORDS_SECONDS

    def pass_on(self, until: float) -> None:
        """Give the call what is due by then."""
        for due in self.timeline.take(until):
            if isinstance(due, Segment):
                self.passed_on = due
                for listener in self._call.others(self):
                    listener.hear(due)
            else:
                due()

    def _then(self, action: Callable[[], None]) -> None:
        self.timeline.add_marker(action, self._call.now())

    # As a listener

    def tell(self, message: Message) -> None:
        self._outlet.send([message])

    def hear(self, segment: Segment) -> None:
        now = self._call.now()
        was_waiting = bool(self.packetizer)
        self.packetizer.put(segment, now)
        self._send_due(now)
        if self.packetizer and not was_waiting:
            self._outlet.wake()

    def hear_farewell(self, member: Member) -> None:
        self.packetizer.farewells[member.id] = event_message(member)
        self._send_due(self._call.now())
        self._outlet.wake()

    def _send_due(self, now: float) -> float:
        if self.endpoint:
            return self.endpoint.poll(now)
        while self.packetizer.is_due(self._plan.bundle, now):
            for segment in self.packetizer.take(self._plan, now):
                if segment.is_pause:
                    self.tell(event_message(Flushed(segment.member)))
                else:
                    self.tell(segment.to_message(self._ready.code_bits))
        for farewell in self.packetizer.take_farewells(now):
            self.tell(farewell)
        return self._ready.frame_seconds / 4 if self.packetizer else math.inf
