"""A call's connection whose codes travel as RTP: in datagrams, or else on its websocket."""

import asyncio
import math
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from numpy.typing import ArrayLike
from websockets.asyncio.client import ClientConnection

from ...codec import TonewireError
from ...codec.wire import (
    FRAME_NUMBERS,
    MAX_GAP_FRAMES,
    ConnectError,
    Event,
    Flushed,
    Member,
    MemberCodes,
    Packet,
    text_message,
)
from ...codec.wire.line.leg import UDP_OVERHEAD_BYTES, Address, ClientLeg, LineStatus
from ...codec.wire.line.rtp import RTP_TAG, Run
from ...codec.wire.line.srtp import BadDatagram
from ...server.config import is_loopback
from .connection import ANSWER_SECONDS, QUIET_SECONDS, Connection, as_connect_error
from .conversation import Conversation
from .traffic import Traffic

PATH_SECONDS = 10  # how long joining waits for a transport that works
_CHANCE_SECONDS = (0.3, 4)  # the least and most that UDP gets, before the websocket is tried
_IDLE_SECONDS = 45  # proxies close a websocket after 60. On a thin line, each echo delays speech
OUTAGE_SECONDS = 13  # of hearing nothing at all, before the connection counts as lost
_SLOW_ANSWER_SECONDS = 30  # while datagrams come: a lossy line holds TCP up for long
_STALE_SECONDS = 1
_IPV6_EXTRA_BYTES = 20


class RtpConnection(Connection):
    """It reads on its own, so that the line is measured and answered whoever iterates."""

    _leg: ClientLeg

    def __init__(
        self,
        url: str,
        socket: ClientConnection,
        conversation: Conversation,
        traffic: Traffic,
        line_kbit: float | None,
        handshake_seconds: float,
    ) -> None:
        super().__init__(url, socket, conversation)
        self._traffic = traffic
        self._line_kbit = line_kbit
        self._handshake_seconds = handshake_seconds
        self._udp: asyncio.DatagramTransport | None = None
        self._udp_overhead = UDP_OVERHEAD_BYTES
        self._events = deque[tuple[float, Event]]()
        self._failure: TonewireError | None = None
        self._has_news = asyncio.Event()
        self._has_work = asyncio.Event()
        self._next_frame: int | None = None
        self._shift = 0  # from the caller's frame numbers to those that are sent
        self._heard_at = time.monotonic()  # on the websocket
        self._answer_by = math.inf  # set while an echo is awaited
        self._moves = 0

    async def start(self) -> None:
        ready = self.conversation.ready
        address = await self._open_udp() if ready.datagrams else None
        now = time.monotonic()
        # The handshake has shown how slow the line is, and so how long UDP may need.
        chance = min(max(2 * self._handshake_seconds, _CHANCE_SECONDS[0]), _CHANCE_SECONDS[1])
        fall_back_at = None if ready.transport == "udp" else now + chance * bool(address)
        self._leg = ClientLeg(ready, self._line_kbit, ready.datagrams, address, fall_back_at)
        self._tasks = [asyncio.create_task(job) for job in (self._read(), self._write())]
        if ready.transport == "udp" and address is None:
            raise ConnectError(f"{self._url}: the server offers no UDP; try the transport auto")
        while not self._leg.is_connected(time.monotonic()) and not self._failure:
            if time.monotonic() > now + PATH_SECONDS:
                if fall_back_at is None:
                    raise ConnectError(
                        f"{self._url}: UDP does not get through; try the transport auto"
                    )
                return
            await asyncio.sleep(0.005)

    @property
    def line(self) -> LineStatus:
        status = self._leg.status(time.monotonic())
        ready = self.conversation.ready
        if status.transport == "udp" or ready.transport == "websocket":
            return status
        if ready.datagrams is None:
            return replace(status, fallback="the server offers no UDP")
        return replace(status, fallback=f"nothing comes back from UDP port {ready.datagrams.port}")

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() - self._last_heard_at > QUIET_SECONDS + 2

    @property
    def _is_open(self) -> bool:
        return self._failure is None and self.conversation.done is None

    async def send_codes(self, codes: ArrayLike, frame: int | None) -> bool:
        packet = self.conversation.number_codes(codes, frame)
        if len(packet.codes):
            if self._next_frame is not None:  # a step back would pass for a copy, and be dropped
                gap = (packet.frame + self._shift - self._next_frame) % FRAME_NUMBERS
                self._shift -= gap * (gap > MAX_GAP_FRAMES)
            run = Run(0, (packet.frame + self._shift) % FRAME_NUMBERS, packet.codes)
            self._next_frame = run.end
            await self._say(run)
        return self._is_open

    async def flush(self) -> bool:
        await self.pause()
        self._put(Flushed())
        return self._is_open

    async def pause(self) -> None:
        if self._next_frame is not None:
            await self._say(Run.pause(0, self._next_frame))

    async def clear(self) -> bool:
        self._leg.outbox.discard(0)
        return await super().clear()

    async def receive(self, *, watch_for_silence: bool) -> Event | None:
        while not self._events:
            if watch_for_silence and self._is_lost(time.monotonic()):
                raise ConnectError(f"{self._url}: connection lost: the server does not answer")
            if self._failure:
                raise self._failure
            await _wait(self._has_news, 0.25)
        return self._events.popleft()[1]

    async def receive_while(self, redial: asyncio.Task[Any]) -> Event | None:
        while not self._events and not redial.done():
            await _wait(self._has_news, 0.02)
        return None if redial.done() else self._events.popleft()[1]

    def give_up(self) -> None:
        """Datagrams may still get through, so they go on until there is a new connection."""
        if not self._leg.is_on_udp(time.monotonic()):
            self.abort()

    def lost_seconds(self, broke_at: float) -> float:
        return time.monotonic() - self._last_heard_at

    def abort(self) -> None:
        self._failure = self._failure or ConnectError(
            f"{self._url}: connection lost: it was closed"
        )
        if self._udp:
            self._udp.close()
        super().abort()

    async def _open_udp(self) -> Address | None:
        """The socket is not connected, so that it follows the route to a new network."""
        offer = self.conversation.ready.datagrams
        assert offer
        loop = asyncio.get_running_loop()
        host = offer.host or urlsplit(self._url).hostname
        with suppress(OSError, UnicodeError):
            found = await loop.getaddrinfo(host, offer.port, type=socket.SOCK_DGRAM)
            reached = (self._socket.remote_address or [None])[0]
            family, *_, address = max(found, key=lambda each: each[4][0] == reached)
            is_ipv6 = family == socket.AF_INET6
            anywhere = "::" if is_ipv6 else "0.0.0.0"
            here = str(address[0]) if is_loopback(str(address[0])) else anywhere
            self._udp, _ = await loop.create_datagram_endpoint(
                lambda: _Endpoint(self._on_datagram), local_addr=(here, 0), family=family
            )
            self._udp_overhead += is_ipv6 * _IPV6_EXTRA_BYTES
            return address
        return None

    def _on_datagram(self, datagram: bytes) -> None:
        self._traffic.ip_received += len(datagram) + self._udp_overhead
        try:
            self._hear(self._leg.receive_datagram(datagram, time.monotonic()))
        except BadDatagram:
            self._traffic.bad_datagrams += 1

    async def _read(self) -> None:
        try:
            with as_connect_error(self._url, "connection lost"):
                while self.conversation.done is None:
                    message = await self._socket.recv()
                    self._heard_at = time.monotonic()
                    self._answer_by = math.inf
                    if isinstance(message, bytes) and message.startswith(RTP_TAG):
                        self._hear(self._leg.receive_message(message, self._heard_at))
                    elif event := self.conversation.receive(message):
                        if isinstance(event, Member) and not event.present:
                            self._leg.forget(event.id)
                        self._put(event)
        except TonewireError as error:
            self._failure = error
            self._has_news.set()

    def _hear(self, runs: list[Run]) -> None:
        code_bits = self.conversation.ready.code_bits
        for run in runs:
            if run.is_pause:
                self._put(Flushed(run.member))
            else:
                self._put(MemberCodes(run.member, Packet(run.frame, run.codes, code_bits)))
        self._has_work.set()

    def _put(self, event: Event) -> None:
        """Speech that nobody has taken is dropped once there is newer speech."""
        now = time.monotonic()
        stale_at = now - _STALE_SECONDS
        if isinstance(event, MemberCodes) and self._events and self._events[0][0] < stale_at:
            self._events = deque(
                (at, old)
                for at, old in self._events
                if at >= stale_at or not isinstance(old, MemberCodes)
            )
        self._events.append((now, event))
        self._has_news.set()

    async def _say(self, run: Run) -> None:
        self._leg.outbox.put(run, time.monotonic())
        await self._send_due()
        self._has_work.set()

    async def _write(self) -> None:
        while True:
            await self._send_due()
            await self._ask_for_echo(time.monotonic())
            await _wait(self._has_work, self._leg.poll_seconds)

    async def _send_due(self) -> None:
        for data, address in list(self._leg.poll(time.monotonic())):
            if address is None:
                await self.send([data])
            elif self._udp and not self._udp.is_closing():
                self._udp.sendto(data, address)
                self._traffic.ip_sent += len(data) + self._udp_overhead

    async def _ask_for_echo(self, now: float) -> None:
        """A new address leaves the websocket behind, and nothing else would show that."""
        has_moved = self._leg.moves > self._moves
        self._moves = self._leg.moves
        is_quiet = now - self._last_heard_at > QUIET_SECONDS
        is_idle = now - self._heard_at > _IDLE_SECONDS
        if has_moved or (self._answer_by == math.inf and (is_quiet or is_idle)):
            self._answer_by = now + (ANSWER_SECONDS if has_moved else _SLOW_ANSWER_SECONDS)
            await self.send([text_message("keepalive", echo=True)])

    @property
    def _last_heard_at(self) -> float:
        return max(self._heard_at, self._leg.datagram_heard_at)

    def _is_lost(self, now: float) -> bool:
        return now > self._answer_by or now - self._last_heard_at > OUTAGE_SECONDS


class _Endpoint(asyncio.DatagramProtocol):
    def __init__(self, receive: Callable[[bytes], None]) -> None:
        self._receive = receive

    def datagram_received(self, data: bytes, addr: Address) -> None:
        self._receive(data)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
