"""The audio between one member and the server, over UDP where it gets through."""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import FormatError
from ..events import Ready
from ..packets import FRAME_NUMBERS
from .offer import DatagramOffer
from .outbox import Outbox
from .path import Path
from .plan import Load, Plan, choose_plan
from .rtp import HEADER_BYTES, NONCE_BYTES, RtpPacket, Run
from .srtp import TAG_BYTES, BadDatagram, Srtp

Address = tuple[Any, ...]

UDP_OVERHEAD_BYTES = 20 + 8
"""IPv4 and UDP."""
_WEBSOCKET_OVERHEAD_BYTES = 52 + 22 + 6 + 52  # IPv4 and TCP, TLS, framing, an acknowledgement
_TOLD_SHARE = 0.92  # of a line's rate. The rest is for the websocket's own messages
_MAX_UNCONFIRMED_SECONDS = 3  # TCP would keep all of it, and deliver it late
_HOPE_SECONDS = 12  # how long audio goes on by a dead UDP, while the websocket is no better
_NO_PATH_SECONDS = 0.2  # how long frames wait while they cannot be sent at all
_BUSY_POLL_SECONDS = 0.02
_IDLE_POLL_SECONDS = 0.2

_CHALLENGE_SECONDS = 0.2
_KNOCK_SECONDS = (0.5,) * 4 + (1.0,) * 16 + (5.0,)  # from each to the next; the last for ever


class Outgoing(NamedTuple):
    data: bytes
    address: Address | None
    """Where the datagram goes. None: it is a message for the websocket."""


@dataclass(frozen=True)
class LineStatus:
    """A leg as one of its ends sees it."""

    transport: str
    """`udp` or `websocket`."""
    plan: Plan
    """For what this end sends."""
    loss_out: float
    loss_in: float
    round_trip_seconds: float | None
    fallback: str | None = None
    """Why the websocket carries the audio, if UDP was asked for."""


class Leg:
    """What both ends do. Feed it what comes, and after each call send what `poll` yields.

    An end that finds UDP dead first asks on the websocket whether that works. Until the answer it
    sends no audio there, since TCP would keep it through an outage and then fill the line with it.

    Args:
        line_kbit: The line's rate each way, if it is known.
        srtp: None if there are to be no datagrams.
    """

    def __init__(self, ready: Ready, line_kbit: float | None, srtp: Srtp | None) -> None:
        self.outbox = Outbox(ready.frame_seconds, ready.code_bits)
        limit = _TOLD_SHARE * line_kbit * 1000 / 8 if line_kbit else math.inf
        ssrc = srtp.ssrc if srtp else 0
        self._ready = ready
        self._srtp = srtp
        self._address: Address | None = None
        self._udp = Path(UDP_OVERHEAD_BYTES + TAG_BYTES, limit, ready.code_bits, ssrc)
        self._websocket = Path(_WEBSOCKET_OVERHEAD_BYTES, limit, ready.code_bits)
        self._websocket_works = srtp is None
        self._ask_at = math.inf  # when to try the websocket, unless UDP works by then
        self._may_use_websocket = True
        self._owes_answer = False
        self._on_udp_at = -math.inf
        self._newest: dict[int, Run] = {}  # the last that was passed on of each talker

    @property
    def datagram_heard_at(self) -> float:
        return self._udp.heard_at

    @property
    def poll_seconds(self) -> float:
        """How soon to poll again, if nothing comes."""
        return _BUSY_POLL_SECONDS if self.outbox else _IDLE_POLL_SECONDS

    def is_on_udp(self, now: float) -> bool:
        return self._address is not None and self._udp.is_alive(now)

    def is_connected(self, now: float) -> bool:
        return self._websocket_works or self.is_on_udp(now)

    def status(self, now: float) -> LineStatus:
        path = self._path(now)
        transport = "udp" if path is self._udp else "websocket"
        losses = (path.loss, path.incoming.loss)
        return LineStatus(transport, self._plan(path), *losses, path.round_trip_seconds)

    def forget(self, member: int) -> None:
        """That talker has left, and its id may come to mean another."""
        self.outbox.discard(member)
        self._newest.pop(member, None)

    def receive_message(self, message: bytes, now: float) -> list[Run]:
        """What is new in a websocket's RTP packet. Raises `FormatError` if it is malformed."""
        packet = self._parse(message)
        self._websocket_works = self._may_use_websocket
        self._owes_answer |= packet.nonce is not None
        return self._receive(self._websocket, packet, len(message), now)

    def poll(self, now: float) -> Iterator[Outgoing]:
        path, websocket = self._path(now), self._websocket
        if self.is_on_udp(now):
            self._websocket_works = False
            self._ask_at = self._on_udp_at = now
        elif self._may_use_websocket and not self._websocket_works and now >= self._ask_at:
            self._ask_at = math.inf
            yield self._outgoing(websocket, websocket.pack(now, nonce=bytes(NONCE_BYTES)))
        if not self._has_room(path, now):
            self.outbox.drop_before(now - _NO_PATH_SECONDS)
        elif self.outbox:
            yield from self._audio(path, now)
        if self._owes_answer or (websocket.has_unreported_audio and websocket.is_report_due(now)):
            self._owes_answer = False
            yield self._outgoing(websocket, websocket.pack(now))
        # Reports also show that the path works, and keep a NAT's mapping open.
        if self._address and self._udp.hears(now) and self._udp.is_report_due(now):
            yield self._outgoing(self._udp, self._udp.pack(now))

    def _audio(self, path: Path, now: float) -> Iterator[Outgoing]:
        plan = self._plan(path)
        while self.outbox.is_due(plan.bundle, now) and path.is_free(now):
            runs = self.outbox.take(plan, now)
            yield self._outgoing(path, path.pack(now, runs))
            if plan.copies and runs[-1].is_pause:  # no later packet will repeat this one
                yield self._outgoing(path, path.pack(now, runs))

    def _path(self, now: float) -> Path:
        return self._udp if self.is_on_udp(now) or not self._websocket_works else self._websocket

    def _has_room(self, path: Path, now: float) -> bool:
        if path is self._udp:
            return now - self._on_udp_at < _HOPE_SECONDS
        return path.unconfirmed_seconds(now) < _MAX_UNCONFIRMED_SECONDS

    def _plan(self, path: Path) -> Plan:
        outbox, ready = self.outbox, self._ready
        frames = (outbox.talkers, outbox.codebooks, ready.code_bits, ready.frame_seconds)
        return choose_plan(Load(*frames, path.overhead_bytes), path.rate, round(path.loss, 2))

    def _outgoing(self, path: Path, packet: bytes, address: Address | None = None) -> Outgoing:
        if path is self._websocket:
            return Outgoing(packet, None)
        assert self._srtp
        return Outgoing(self._srtp.seal(packet), address or self._address)

    def _open(self, datagram: bytes, now: float) -> tuple[RtpPacket, list[Run]]:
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
        for run in packet.runs:
            if run.codes.shape[1] > ready.max_codebooks or (run.codes >= ready.codebook_size).any():
                raise FormatError("a call's packet holds codes that the model does not have")
        return packet

    def _receive(self, path: Path, packet: RtpPacket, size: int, now: float) -> list[Run]:
        """Copies come before what is newer, so frames are passed on in order with no waiting."""
        path.receive(packet, size, now)
        runs = [new for run in packet.runs if (new := self._new_part(run))]
        return [run for run in runs if run.is_pause or not path.incoming.is_late]

    def _new_part(self, run: Run) -> Run | None:
        if newest := self._newest.get(run.member):
            known = (newest.end - run.frame) % FRAME_NUMBERS
            if known == 0 and run.is_pause and newest.is_pause:
                return None
            if 0 < known < FRAME_NUMBERS // 2:
                if known >= len(run.codes):
                    return None
                run = Run(run.member, newest.end, run.codes[known:])
        self._newest[run.member] = run
        return run


class ServerLeg(Leg):
    """Sends only to an address that has shown that it receives.

    A sealed datagram proves who made it, but not where they are. So a new address gets a nonce, in
    a datagram no larger than its own, and nothing else until that nonce comes back from it.
    """

    def __init__(self, ready: Ready, line_kbit: float | None, offer: DatagramOffer | None) -> None:
        super().__init__(ready, line_kbit, Srtp(offer, is_server=True) if offer else None)
        self._candidate: Address | None = None
        self._nonce = b""
        self._is_challenge_due = False
        self._challenged_at = -math.inf

    def receive_datagram(self, datagram: bytes, address: Address, now: float) -> list[Run]:
        """What is new in it. Raises `BadDatagram`, and is then unchanged."""
        packet, runs = self._open(datagram, now)
        if address == self._address:
            return runs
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
        return runs

    def poll(self, now: float) -> Iterator[Outgoing]:
        if self._is_challenge_due:
            self._is_challenge_due = False
            self._challenged_at = now
            challenge = self._udp.pack(now, nonce=self._nonce, report=False)
            yield self._outgoing(self._udp, challenge, self._candidate)
        yield from super().poll(now)


class ClientLeg(Leg):
    """Knocks until UDP gets through, and answers the server's challenges.

    Args:
        address: The server's, for datagrams. None: there are to be none.
        fall_back_at: When to try the websocket, if UDP has not worked by then. None: never.
    """

    def __init__(
        self,
        ready: Ready,
        line_kbit: float | None,
        offer: DatagramOffer | None,
        address: Address | None,
        fall_back_at: float | None,
    ) -> None:
        super().__init__(ready, line_kbit, Srtp(offer, is_server=False) if offer else None)
        self.moves = 0
        """How often the server has seen this end at a new address, after the first."""
        self._address = address
        self._may_use_websocket = fall_back_at is not None
        self._ask_at = fall_back_at or 0
        self._nonce: bytes | None = None
        self._is_answer_due = False
        self._knocks = 0
        self._knock_at = -math.inf

    def receive_datagram(self, datagram: bytes, now: float) -> list[Run]:
        """What is new in it. Raises `BadDatagram`, and is then unchanged."""
        packet, runs = self._open(datagram, now)
        if packet.nonce:
            self.moves += self._nonce not in (None, packet.nonce)
            self._nonce = packet.nonce
            self._is_answer_due = True
        return runs

    def poll(self, now: float) -> Iterator[Outgoing]:
        if self._is_answer_due:
            self._is_answer_due = False
            yield self._outgoing(self._udp, self._udp.pack(now, nonce=self._nonce))
        if self.is_on_udp(now):
            self._knocks = 0
        elif self._address and now >= self._knock_at:
            self._knock_at = now + _KNOCK_SECONDS[self._knocks]
            self._knocks = min(self._knocks + 1, len(_KNOCK_SECONDS) - 1)
            yield self._outgoing(self._udp, self._udp.pack(now))
        yield from super().poll(now)
