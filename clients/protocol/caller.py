"""The client's side of a call whose codes travel as RTP, with no sockets."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...codec.wire import Cleared, Done, Event, Flushed, Member, MemberCodes, Packet, Segment
from ...codec.wire.line.endpoint import Address, Endpoint
from ...codec.wire.line.packetizer import Packetizer
from ...codec.wire.line.plan import PacketPlan
from ...codec.wire.line.rtp import RTP_TAG
from ...codec.wire.protocol import CLEAR, END, FLUSH, Message, text_message
from ...codec.wire.timeline import Timeline
from .conversation import Conversation

_MUTE = text_message("set", muted=True)
_CLEARING_SECONDS = 1  # the longest wait for `cleared`
_KNOCK_SECONDS = (0.5,) * 4 + (1.0,) * 16 + (5.0,)  # from each to the next; the last for ever


@dataclass(frozen=True)
class LineStatus:
    """A member's line as its client sees it."""

    transport: str
    """`udp` or `websocket`."""
    fallback: str | None
    """Why the websocket carries the audio, if UDP was asked for."""
    plan: PacketPlan
    """For what this end last sent."""
    loss_out: float
    loss_in: float
    round_trip_seconds: float | None


class Caller(Endpoint):
    """Takes the messages of a plain call, and puts them through a timeline as the server would.

    It knocks until UDP gets through, and answers the server's challenges.

    Args:
        addresses: Where the server may take datagrams. They are tried in turn.
        fall_back_at: When to try the websocket, if UDP has not worked by then.
        previous: That of the connection which this one replaces. What it holds goes on from here.
    """

    _is_server = False

    def __init__(
        self,
        conversation: Conversation,
        send_message: Callable[[Message], None],
        emit: Callable[[Event], None],
        line_kbit: float | None,
        addresses: Sequence[Address],
        fall_back_at: float,
        previous: Self | None = None,
    ) -> None:
        ready = conversation.ready
        packetizer = Packetizer(ready.frame_seconds, ready.code_bits)
        super().__init__(ready, packetizer, send_message, line_kbit)
        self.timeline: Timeline[str] = Timeline(ready.frame_seconds)
        if previous:
            self.timeline, self.packetizer = previous.timeline, previous.packetizer
        if previous and addresses:  # so that audio does not wait for new proof of the address
            self._on_udp_at = previous._on_udp_at
        self.has_moved = False
        """Whether the server has seen this end at a new address since the websocket last spoke."""
        self._conversation = conversation
        self._emit = emit
        self._addresses = deque(addresses)
        self._address = addresses[0] if addresses else None
        self._may_use_websocket = ready.transport != "udp"
        self._ask_at = fall_back_at
        self._nonce: bytes | None = None
        self._knocks = 0
        self._knock_at = self._waits_until = -math.inf
        self.udp.sends_burst = self._websocket.sends_burst = "bursts" in ready.features

    @property
    def has_unsent(self) -> bool:
        return bool(self.packetizer) or self.timeline.next_at < math.inf

    def is_connected(self, now: float) -> bool:
        return (self._may_use_websocket and self._websocket_works) or self.is_on_udp(now)

    def lose_websocket(self) -> None:
        self._may_use_websocket = self._websocket_works = False

    def status(self, now: float) -> LineStatus:
        session = self._session(now)
        transport = ("udp", None) if session is self.udp else ("websocket", self.why_not_udp)
        losses = (session.loss, session.incoming.loss)
        return LineStatus(*transport, self._plan, *losses, session.round_trip_seconds)

    @property
    def why_not_udp(self) -> str | None:
        """None if it was not asked for."""
        if self._ready.transport == "websocket":
            return None
        if (offer := self._ready.datagrams) is None:
            return "the server offers no UDP"
        if not self._addresses:
            return f"this machine has no UDP route to {offer.host or 'the server'}"
        if self._on_udp_at > -math.inf:
            return "UDP stopped getting through"
        return f"nothing comes back from UDP port {offer.port}"

    def send(self, message: Message, now: float) -> None:
        if isinstance(message, bytes):
            packet = Packet.from_bytes(message)
            self.timeline.add(Segment(0, packet.frame, packet.codes), now)
        elif message == CLEAR:  # what follows waits for the answer, lest it overtake and be cleared
            self.timeline.clear(now)
            self.packetizer.discard(0)
            self._waits_until = now + _CLEARING_SECONDS
            self._send_message(message)
        else:
            if message in (FLUSH, _MUTE, END) and self.timeline.next_frame is not None:
                self.timeline.add(Segment.pause(), now)
            self.timeline.add_marker(message, now)

    def receive_message(self, message: Message, now: float) -> None:
        self.has_moved = False
        if isinstance(message, bytes) and message.startswith(RTP_TAG):
            self._hear(self.receive_rtp(message, now))
            return
        match event := self._conversation.receive(message):
            case None:
                return
            case Member(id, present=False):  # its id may come to mean another
                self._newest.pop(id, None)
            case Cleared(None):
                self._waits_until = -math.inf
            case Done(dropped_frames=there):
                event = replace(event, dropped_frames=(there or 0) + self.packetizer.dropped_frames)
        self._emit(event)

    def receive_datagram(self, datagram: bytes, address: Address, now: float) -> None:
        """Raises `BadDatagram`."""
        packet, segments = self._open(datagram, now)
        if packet.nonce:
            self.has_moved |= self._nonce not in (None, packet.nonce)
            self._nonce, self._address = packet.nonce, address
            self._send_datagram(self.udp.pack(now, nonce=packet.nonce))
        self._hear(segments)

    def poll(self, now: float) -> float:
        if self.is_on_udp(now):
            self._knocks = 0
        elif self._addresses and now >= self._knock_at:
            self._knock_at = now + _KNOCK_SECONDS[self._knocks]
            self._knocks = min(self._knocks + 1, len(_KNOCK_SECONDS) - 1)
            address = self._address if self.udp.hears(now) else self._addresses[0]
            self._addresses.rotate(-1)
            self._send_datagram(self.udp.pack(now), address)
        for due in self.timeline.take(now) if now >= self._waits_until else ():
            if isinstance(due, Segment):
                self.packetizer.put(due, now)
            elif due == FLUSH:
                self._emit(Flushed())
            elif due == END:
                self.packetizer.farewells[0] = due
            else:
                super().poll(now)
                self._send_message(due)
        return min(super().poll(now), max(self.timeline.next_at, self._waits_until) - now)

    def _hear(self, segments: list[Segment]) -> None:
        for segment in segments:
            packet = Packet(segment.frame, segment.codes, self._ready.code_bits)
            member = segment.member
            self._emit(Flushed(member) if segment.is_pause else MemberCodes(member, packet))
