"""One end of the audio between a member and the server, over UDP where it gets through."""

import math
import secrets
from collections.abc import Callable
from typing import Protocol

from ...errors import FormatError
from ..events import Ready
from ..packets import FRAME_NUMBERS, Segment
from ..protocol import KEEPALIVE, Message
from .packetizer import Packetizer
from .plan import UDP_OVERHEAD_BYTES, WEBSOCKET_OVERHEAD_BYTES, PacketPlan, choose_plan
from .rtp import HEADER_BYTES, NONCE_BYTES, RtpPacket
from .session import RtpSession
from .srtp import TAG_BYTES, BadDatagram, Srtp

_TOLD_SHARE = 0.92  # of a line's rate. The rest is for the websocket's own messages
_MAX_UNCONFIRMED_SECONDS = 3  # TCP would keep all of it, and deliver it late
_HOPE_SECONDS = 12  # how long audio goes on by a dead UDP, while the websocket is no better
_HEAD_START_SECONDS = 0.1  # beside a round trip, for datagrams that a farewell must not overtake
_BUSY_POLL_SECONDS = 0.02
_IDLE_POLL_SECONDS = 0.2
_CHALLENGE_SECONDS = 0.2
_KEEPALIVE_SECONDS = (30, 55)  # in a silence, and at the latest. Proxies close a websocket after 60


class Address(Protocol):
    """Where a datagram came from, or is to go."""

    def send(self, datagram: bytes) -> None: ...


class Endpoint:
    """What both ends do. Feed it what comes, and call `poll` after that and as time passes.

    An end that finds UDP dead first asks on the websocket whether that works. Until the answer it
    sends no audio there, since TCP would keep it through an outage and then fill the line with it.

    Args:
        packetizer: Has what is to be sent. It passes from one connection to the next.
        send_message: Writes to the websocket.
        line_kbit: The line's rate each way, if it is known.
    """

    _is_server: bool

    def __init__(
        self,
        ready: Ready,
        packetizer: Packetizer,
        send_message: Callable[[Message], None],
        line_kbit: float | None,
    ) -> None:
        limit = _TOLD_SHARE * line_kbit * 1000 / 8 if line_kbit else math.inf
        offer = ready.datagrams
        ssrc = offer.ssrc if offer else 0
        self.packetizer = packetizer
        self.udp = RtpSession(UDP_OVERHEAD_BYTES + TAG_BYTES, limit, ready.code_bits, ssrc)
        self._websocket = RtpSession(WEBSOCKET_OVERHEAD_BYTES, limit, ready.code_bits)
        self._ready = ready
        self._send_message = send_message
        self._srtp = Srtp(offer, self._is_server) if offer else None
        self._plan = PacketPlan()
        self._address: Address | None = None
        self._websocket_works = offer is None
        self._ask_at = math.inf  # when to try the websocket, unless UDP works by then
        self._may_use_websocket = True
        self._on_udp_at = -math.inf
        self._newest: dict[int, Segment] = {}  # the last that was passed on of each talker

    def is_on_udp(self, now: float) -> bool:
        return self._address is not None and self.udp.is_alive(now)

    def receive_rtp(self, message: bytes, now: float) -> list[Segment]:
        """What is new in a websocket's RTP packet. Raises `FormatError` if it is malformed."""
        packet = self._parse(message)
        segments = self._receive(self._websocket, packet, len(message), now)
        self._websocket_works = self._may_use_websocket
        if packet.nonce:
            self._send_message(self._websocket.pack(now))
        return segments

    def poll(self, now: float) -> float:
        """Send what is due. Return the seconds until more may be."""
        session, websocket = self._session(now), self._websocket
        if self.is_on_udp(now):
            self._websocket_works = False
            self._ask_at = self._on_udp_at = now
        elif self._may_use_websocket and not self._websocket_works and now >= self._ask_at:
            self._ask_at = math.inf
            self._send_message(websocket.pack(now, nonce=bytes(NONCE_BYTES)))
        if not self._has_room(session, now):
            self.packetizer.drop_late(now)
        elif self.packetizer:
            self._send_audio(session, now)
        head_start = _HEAD_START_SECONDS + (session.round_trip_seconds or 0)
        sent_by = now if session is websocket else now - head_start
        for farewell in self.packetizer.take_farewells(sent_by):
            self._send_message(farewell)
        if websocket.has_unreported_audio and websocket.is_report_due(now):
            self._send_message(websocket.pack(now))
        # Reports also show that the path works, and keep a NAT's mapping open.
        if self._address and self.udp.hears(now) and self.udp.is_report_due(now):
            self._send_datagram(self.udp.pack(now))
        return _BUSY_POLL_SECONDS if self.packetizer else _IDLE_POLL_SECONDS

    def _send_audio(self, session: RtpSession, now: float) -> None:
        load = self.packetizer.load(session.overhead_bytes, now)
        plan = self._plan = choose_plan(load, session.rate, round(session.loss, 2), session.burst)
        send = self._send_datagram if session is self.udp else self._send_message
        while self.packetizer.is_due(plan.bundle, now) and session.is_free(now):
            segments = self.packetizer.take(plan, now)
            send(session.pack(now, segments))
            if plan.copies and segments[-1].is_pause:  # no later packet will repeat this one
                send(session.pack(now, segments))

    def _session(self, now: float) -> RtpSession:
        return self.udp if self.is_on_udp(now) or not self._websocket_works else self._websocket

    def _has_room(self, session: RtpSession, now: float) -> bool:
        if session is self.udp:
            return now - self._on_udp_at < _HOPE_SECONDS
        return session.unconfirmed_seconds(now) < _MAX_UNCONFIRMED_SECONDS

    def _send_datagram(self, packet: bytes, address: Address | None = None) -> None:
        address = address or self._address
        assert address
        assert self._srtp
        address.send(self._srtp.seal(packet))

    def _open(self, datagram: bytes, now: float) -> tuple[RtpPacket, list[Segment]]:
        """Raises `BadDatagram`, and is then unchanged."""
        assert self._srtp
        data = self._srtp.open(datagram)
        try:
            packet = self._parse(data)
        except FormatError as error:
            raise BadDatagram("malformed") from error
        return packet, self._receive(self.udp, packet, len(data), now)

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
        self.packetizer.dropped_frames += sum(len(segment.codes) for segment in segments)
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

    _is_server = True
    _candidate: Address | None = None
    _nonce = b""
    _challenged_at = -math.inf
    _kept_alive_at = math.inf

    def receive_datagram(self, datagram: bytes, address: Address, now: float) -> list[Segment]:
        """What is new in it. Raises `BadDatagram`."""
        packet, segments = self._open(datagram, now)
        if address == self._address:
            return segments
        if address != self._candidate:
            self._candidate, self._nonce = address, secrets.token_bytes(NONCE_BYTES)
        is_large_enough = len(datagram) >= HEADER_BYTES + NONCE_BYTES + TAG_BYTES
        if packet.nonce and secrets.compare_digest(packet.nonce, self._nonce):
            self._address, self._candidate = address, None
        elif is_large_enough and now - self._challenged_at >= _CHALLENGE_SECONDS:
            self._challenged_at = now
            self._send_datagram(self.udp.pack(now, nonce=self._nonce, report=False), address)
        return segments

    def poll(self, now: float) -> float:
        # On a line that has turned thin, TCP repeats this several times, which would delay speech.
        self._kept_alive_at = min(self._kept_alive_at, now)
        patience = _KEEPALIVE_SECONDS[bool(self.packetizer) or not self.udp.is_silent]
        if self.is_on_udp(now) and now - self._kept_alive_at > patience:
            self._kept_alive_at = now
            self._send_message(KEEPALIVE)
        return super().poll(now)
