"""One end of the audio between a member and the server, over UDP where it gets through."""

import math
import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import FormatError
from ..events import Ready
from ..packets import FRAME_NUMBERS, Segment
from ..protocol import Message, text_message
from .packetizer import Packetizer
from .plan import WEBSOCKET_OVERHEAD_BYTES, Load, PacketPlan, choose_plan
from .rtp import HEADER_BYTES, NONCE_BYTES, RtpPacket
from .session import RtpSession
from .srtp import TAG_BYTES, BadDatagram, Srtp

Address = Any
"""Whatever the caller's sockets know a peer by."""

UDP_OVERHEAD_BYTES = 20 + 8
"""IPv4 and UDP."""
_TOLD_SHARE = 0.92  # of a line's rate. The rest is for the websocket's own messages
_MAX_UNCONFIRMED_SECONDS = 3  # TCP would keep all of it, and deliver it late
_HOPE_SECONDS = 12  # how long audio goes on by a dead UDP, while the websocket is no better
_HEAD_START_SECONDS = 0.1  # beside a round trip, for datagrams that a farewell must not overtake
_BUSY_POLL_SECONDS = 0.02
_IDLE_POLL_SECONDS = 0.2

_CHALLENGE_SECONDS = 0.2
_KEEPALIVE_SECONDS = (30, 55)  # in a silence, and at the latest. Proxies close a websocket after 60
_KNOCK_SECONDS = (0.5,) * 4 + (1.0,) * 16 + (5.0,)  # from each to the next; the last for ever


class Outgoing(NamedTuple):
    data: Message
    address: Address | None = None
    """Where the datagram goes. None: it is a message for the websocket."""


@dataclass(frozen=True)
class LineStatus:
    """A member's line as its client sees it."""

    transport: str
    """`udp` or `websocket`."""
    fallback: str | None
    """Why the websocket carries the audio, if UDP was asked for."""
    plan: PacketPlan
    """For what this end sends."""
    loss_out: float
    loss_in: float
    round_trip_seconds: float | None


class Endpoint:
    """What both ends do. Feed it what comes, and after each call send what `poll` yields.

    An end that finds UDP dead first asks on the websocket whether that works. Until the answer it
    sends no audio there, since TCP would keep it through an outage and then fill the line with it.

    Args:
        packetizer: Has what is to be sent. It passes from one connection to the next.
        line_kbit: The line's rate each way, if it is known.
    """

    def __init__(
        self, ready: Ready, packetizer: Packetizer, line_kbit: float | None, is_server: bool
    ) -> None:
        limit = _TOLD_SHARE * line_kbit * 1000 / 8 if line_kbit else math.inf
        srtp = Srtp(ready.datagrams, is_server) if ready.datagrams else None
        ssrc = srtp.ssrc if srtp else 0
        self._ready = ready
        self._packetizer = packetizer
        self._srtp = srtp
        self._address: Address | None = None
        self._udp = RtpSession(UDP_OVERHEAD_BYTES + TAG_BYTES, limit, ready.code_bits, ssrc)
        self._websocket = RtpSession(WEBSOCKET_OVERHEAD_BYTES, limit, ready.code_bits)
        self._websocket_works = srtp is None
        self._ask_at = math.inf  # when to try the websocket, unless UDP works by then
        self._may_use_websocket = True
        self._owes_answer = False
        self._on_udp_at = -math.inf
        self._newest: dict[int, Segment] = {}  # the last that was passed on of each talker

    @property
    def datagram_heard_at(self) -> float:
        return self._udp.heard_at

    @property
    def poll_seconds(self) -> float:
        """How soon to poll again, if nothing comes."""
        return _BUSY_POLL_SECONDS if self._packetizer else _IDLE_POLL_SECONDS

    def is_on_udp(self, now: float) -> bool:
        return self._address is not None and self._udp.is_alive(now)

    def receive_message(self, message: bytes, now: float) -> list[Segment]:
        """What is new in a websocket's RTP packet. Raises `FormatError` if it is malformed."""
        packet = self._parse(message)
        self._websocket_works = self._may_use_websocket
        self._owes_answer |= packet.nonce is not None
        return self._receive(self._websocket, packet, len(message), now)

    def poll(self, now: float) -> Iterator[Outgoing]:
        session, websocket = self._session(now), self._websocket
        if self.is_on_udp(now):
            self._websocket_works = False
            self._ask_at = self._on_udp_at = now
        elif self._may_use_websocket and not self._websocket_works and now >= self._ask_at:
            self._ask_at = math.inf
            yield Outgoing(websocket.pack(now, nonce=bytes(NONCE_BYTES)))
        if not self._has_room(session, now):
            self._packetizer.drop_late(now)
        elif self._packetizer:
            yield from self._audio(session, now)
        head_start = _HEAD_START_SECONDS + (session.round_trip_seconds or 0)
        sent_by = now if session is websocket else now - head_start
        yield from map(Outgoing, self._packetizer.take_farewells(sent_by))
        if self._owes_answer or (websocket.has_unreported_audio and websocket.is_report_due(now)):
            self._owes_answer = False
            yield Outgoing(websocket.pack(now))
        # Reports also show that the path works, and keep a NAT's mapping open.
        if self._address and self._udp.hears(now) and self._udp.is_report_due(now):
            yield self._datagram(self._udp.pack(now))

    def _audio(self, session: RtpSession, now: float) -> Iterator[Outgoing]:
        plan = self._plan(session)
        outgoing = self._datagram if session is self._udp else Outgoing
        while self._packetizer.is_due(plan.bundle, now) and session.is_free(now):
            segments = self._packetizer.take(plan, now)
            yield outgoing(session.pack(now, segments))
            if plan.copies and segments[-1].is_pause:  # no later packet will repeat this one
                yield outgoing(session.pack(now, segments))

    def _session(self, now: float) -> RtpSession:
        return self._udp if self.is_on_udp(now) or not self._websocket_works else self._websocket

    def _has_room(self, session: RtpSession, now: float) -> bool:
        if session is self._udp:
            return now - self._on_udp_at < _HOPE_SECONDS
        return session.unconfirmed_seconds(now) < _MAX_UNCONFIRMED_SECONDS

    def _plan(self, session: RtpSession) -> PacketPlan:
        packetizer, ready = self._packetizer, self._ready
        frames = (packetizer.talkers, packetizer.codebooks, ready.code_bits, ready.frame_seconds)
        load = Load(*frames, session.overhead_bytes)
        return choose_plan(load, session.rate, round(session.loss, 2), session.burst)

    def _datagram(self, packet: bytes, address: Address | None = None) -> Outgoing:
        assert self._srtp
        return Outgoing(self._srtp.seal(packet), address or self._address)

    def _open(self, datagram: bytes, now: float) -> tuple[RtpPacket, list[Segment]]:
        assert self._srtp
        data = self._srtp.open(datagram)
        try:
            packet = self._parse(data)
        except FormatError as error:
            raise BadDatagram("malformed") from error
        return packet, self._receive(self._udp, packet, len(data), now)

    def _parse(self, data: bytes) -> RtpPacket:
        ready = self._ready
        packet = RtpPacket.from_bytes(data, ready.code_bits)
        for codes in (segment.codes for segment in packet.segments):
            if codes.shape[1] > ready.max_codebooks or (codes >= ready.codebook_size).any():
                raise FormatError("a call's packet holds codes that the model does not have")
        return packet

    def _receive(
        self, session: RtpSession, packet: RtpPacket, size: int, now: float
    ) -> list[Segment]:
        """Copies come before what is newer, so frames are passed on in order with no waiting."""
        session.receive(packet, size, now)
        segments = [new for segment in packet.segments if (new := self._new_part(segment))]
        if not session.incoming.is_late:
            return segments
        self._packetizer.dropped_frames += sum(len(segment.codes) for segment in segments)
        return [segment for segment in segments if segment.is_pause]

    def _new_part(self, segment: Segment) -> Segment | None:
        if newest := self._newest.get(segment.member):
            known = (newest.end - segment.frame) % FRAME_NUMBERS
            if known == 0 and segment.is_pause and newest.is_pause:
                return None
            if 0 < known < FRAME_NUMBERS // 2:
                if known >= len(segment.codes):
                    return None
                segment = Segment(segment.member, newest.end, segment.codes[known:])
        self._newest[segment.member] = segment
        return segment


class ServerEndpoint(Endpoint):
    """Sends only to an address that has shown that it receives.

    A sealed datagram proves who made it, but not where they are. So a new address gets a nonce, in
    a datagram no larger than its own, and nothing else until that nonce comes back from it.
    """

    def __init__(self, ready: Ready, packetizer: Packetizer, line_kbit: float | None) -> None:
        super().__init__(ready, packetizer, line_kbit, is_server=True)
        self._candidate: Address | None = None
        self._nonce = b""
        self._is_challenge_due = False
        self._challenged_at = -math.inf
        self._kept_alive_at = math.inf

    def receive_datagram(self, datagram: bytes, address: Address, now: float) -> list[Segment]:
        """What is new in it. Raises `BadDatagram`, and is then unchanged."""
        packet, segments = self._open(datagram, now)
        if address == self._address:
            return segments
        if address != self._candidate:
            self._candidate = address
            self._nonce = secrets.token_bytes(NONCE_BYTES)
        if packet.nonce and secrets.compare_digest(packet.nonce, self._nonce):
            self._address = address
            self._candidate = None
            self._is_challenge_due = False
        else:
            is_large_enough = len(datagram) >= HEADER_BYTES + NONCE_BYTES + TAG_BYTES
            is_time = now - self._challenged_at >= _CHALLENGE_SECONDS
            self._is_challenge_due = is_large_enough and is_time
        return segments

    def poll(self, now: float) -> Iterator[Outgoing]:
        if self._is_challenge_due:
            self._is_challenge_due = False
            self._challenged_at = now
            challenge = self._udp.pack(now, nonce=self._nonce, report=False)
            yield self._datagram(challenge, self._candidate)
        yield from super().poll(now)
        # On a line that has turned thin, TCP repeats this several times, which would delay speech.
        self._kept_alive_at = min(self._kept_alive_at, now)
        patience = _KEEPALIVE_SECONDS[bool(self._packetizer) or not self._udp.is_silent]
        if self.is_on_udp(now) and now - self._kept_alive_at > patience:
            self._kept_alive_at = now
            yield Outgoing(text_message("keepalive"))


class ClientEndpoint(Endpoint):
    """Knocks until UDP gets through, and answers the server's challenges.

    Args:
        addresses: Where the server may take datagrams. They are tried in turn.
        fall_back_at: When to try the websocket, if UDP has not worked by then. None: never.
    """

    def __init__(
        self,
        ready: Ready,
        packetizer: Packetizer,
        line_kbit: float | None,
        addresses: Sequence[Address],
        fall_back_at: float | None,
    ) -> None:
        super().__init__(ready, packetizer, line_kbit, is_server=False)
        self.moves = 0
        """How often the server has seen this end at a new address, after the first."""
        self._addresses = deque(addresses)
        self._address = addresses[0] if addresses else None
        self._may_use_websocket = fall_back_at is not None
        self._ask_at = fall_back_at or 0
        self._nonce: bytes | None = None
        self._is_answer_due = False
        self._knocks = 0
        self._knock_at = -math.inf
        self._udp.sends_burst = self._websocket.sends_burst = "bursts" in ready.features

    def is_connected(self, now: float) -> bool:
        return self._websocket_works or self.is_on_udp(now)

    def status(self, now: float) -> LineStatus:
        session = self._session(now)
        transport = ("udp", None) if session is self._udp else ("websocket", self.why_not_udp)
        losses = (session.loss, session.incoming.loss)
        return LineStatus(*transport, self._plan(session), *losses, session.round_trip_seconds)

    def forget(self, member: int) -> None:
        """That talker has left, and its id may come to mean another."""
        self._newest.pop(member, None)

    def lose_websocket(self) -> None:
        self._may_use_websocket = self._websocket_works = False

    def receive_datagram(self, datagram: bytes, address: Address, now: float) -> list[Segment]:
        """What is new in it. Raises `BadDatagram`, and is then unchanged."""
        packet, segments = self._open(datagram, now)
        if packet.nonce:
            self.moves += self._nonce not in (None, packet.nonce)
            self._nonce = packet.nonce
            self._is_answer_due = True
            self._address = address if address in self._addresses else self._address
        return segments

    def poll(self, now: float) -> Iterator[Outgoing]:
        if self._is_answer_due:
            self._is_answer_due = False
            yield self._datagram(self._udp.pack(now, nonce=self._nonce))
        if self.is_on_udp(now):
            self._knocks = 0
        elif self._address and now >= self._knock_at:
            self._knock_at = now + _KNOCK_SECONDS[self._knocks]
            self._knocks = min(self._knocks + 1, len(_KNOCK_SECONDS) - 1)
            address = self._address if self._udp.hears(now) else self._addresses[0]
            self._addresses.rotate(-1)
            yield self._datagram(self._udp.pack(now), address)
        yield from super().poll(now)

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
