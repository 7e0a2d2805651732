"""A call's connection whose codes travel as RTP: in datagrams, or else on its websocket."""

import asyncio
import math
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import urlsplit

from numpy.typing import ArrayLike
from websockets.asyncio.client import ClientConnection

from ...codec import TonewireError
from ...codec.wire import ConnectError, Event, text_message
from ...codec.wire.line.endpoint import UDP_OVERHEAD_BYTES, LineStatus
from ...codec.wire.line.rtp import RTP_TAG
from ...codec.wire.line.srtp import BadDatagram
from ...server.config import is_loopback
from ...server.transport.udp import Source, UdpSocket
from .caller import Caller
from .connection import ANSWER_SECONDS, QUIET_SECONDS, Connection, as_connect_error
from .conversation import Conversation
from .traffic import Traffic

PATH_SECONDS = 10  # how long joining waits for a transport that works
_CHANCE_SECONDS = (0.3, 4)  # the least and most that UDP gets, before the websocket is tried
_IDLE_SECONDS = 57  # a server that is there has said something on the websocket by then
_STALLED_SECONDS = 5  # of hearing nothing at all
OUTAGE_SECONDS = 13  # of that, before the connection counts as lost
_SLOW_ANSWER_SECONDS = 30  # while datagrams come: a lossy line holds TCP up for long
_HANG_UP_SECONDS = 2
_IPV6_EXTRA_BYTES = 20


class RtpConnection(Connection):
    """Drives a `Caller`. It reads on its own, so that the line is answered whoever iterates."""

    _caller: Caller

    def __init__(
        self, url: str, socket: ClientConnection, conversation: Conversation, traffic: Traffic
    ) -> None:
        super().__init__(url, socket, conversation)
        self._traffic = traffic
        self._addresses: list[Source] = []
        self._failure: TonewireError | None = None
        self._has_news = asyncio.Event()
        self._has_work = asyncio.Event()
        self._heard_at = time.monotonic()  # on the websocket
        self._answer_by = math.inf  # set while an echo is awaited
        self._moves = 0
        self._is_ending = False

    async def start(
        self, line_kbit: float | None, dialled_at: float, lost: Connection | None
    ) -> None:
        ready = self.conversation.ready
        # The handshake has shown how slow the line is, and so how long UDP may need.
        handshake_seconds = time.monotonic() - dialled_at
        chance = min(max(2 * handshake_seconds, _CHANCE_SECONDS[0]), _CHANCE_SECONDS[1])
        await self._open_udp()
        now = time.monotonic()
        fall_back_at = None if ready.transport == "udp" else now + chance * bool(self._addresses)
        previous = lost._caller if isinstance(lost, RtpConnection) else None
        self._caller = Caller(ready, line_kbit, self._addresses, fall_back_at, previous)
        if fall_back_at is None and not self._addresses:
            raise self._no_udp()
        self._tasks = [asyncio.create_task(job) for job in (self._read(), self._write())]
        while not self._caller.endpoint.is_connected(time.monotonic()) and not self._failure:
            if time.monotonic() > now + PATH_SECONDS:
                if fall_back_at is None:
                    raise self._no_udp()
                return
            await asyncio.sleep(0.005)

    def _no_udp(self) -> ConnectError:
        cause = f"UDP does not get through: {self._caller.endpoint.why_not_udp}"
        return ConnectError(f"{self._url}: {cause}; try the transport auto")

    @property
    def line(self) -> LineStatus:
        return self._caller.endpoint.status(time.monotonic())

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() - self._last_heard_at > _STALLED_SECONDS

    async def send_codes(self, codes: ArrayLike, frame: int | None) -> bool:
        self._caller.say(self.conversation.number_codes(codes, frame), time.monotonic())
        while await self._send_due() and self._caller.timeline.is_full(time.monotonic()):  # noqa: ASYNC110
            await asyncio.sleep(self.conversation.ready.frame_seconds)
        return self._is_open

    async def flush(self) -> bool:
        self._caller.flush(time.monotonic())
        return await self._send_due()

    async def set_muted(self, muted: bool) -> bool:
        self._caller.set_muted(muted, time.monotonic())
        return await self._send_due()

    async def end(self) -> bool:
        self._is_ending = True
        self._caller.end(time.monotonic())
        return await self._send_due()

    async def clear(self) -> bool:
        self._caller.clear(time.monotonic())
        return await super().clear()

    async def receive(self, *, watch_for_silence: bool) -> Event | None:
        while not self._caller.events:
            now = time.monotonic()
            if watch_for_silence and now > min(
                self._answer_by, self._last_heard_at + OUTAGE_SECONDS
            ):
                raise ConnectError(f"{self._url}: connection lost: the server does not answer")
            if self._failure:
                raise self._failure
            await _wait(self._has_news, 0.25)
        return self._take_event()

    async def receive_while(self, redial: asyncio.Task[Any]) -> Event | None:
        while not self._caller.events and not redial.done():
            await _wait(self._has_news, 0.02)
        return self._take_event() if self._caller.events else None

    def _take_event(self) -> Event:
        came_at, event = self._caller.events.popleft()
        self.waited_seconds = time.monotonic() - came_at
        return event

    def give_up(self) -> None:
        """Datagrams may still get through, so they go on until there is a new connection."""
        self._caller.endpoint.lose_websocket()
        if not self._caller.endpoint.is_on_udp(time.monotonic()):
            self.abort()

    def lost_seconds(self, broke_at: float) -> float:
        return time.monotonic() - self._last_heard_at

    async def finish(self) -> None:
        """After `end`, all that is held goes at its own pace."""
        deadline = math.inf if self._is_ending else time.monotonic() + _HANG_UP_SECONDS
        if not self._is_ending:
            self._caller.hang_up(time.monotonic())
        while await self._send_due() and self._caller.has_unsent and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def abort(self) -> None:
        closed = ConnectError(f"{self._url}: connection lost: it was closed")
        self._failure = self._failure or closed
        for address in self._addresses:
            address.udp.close()
        super().abort()

    @property
    def _is_open(self) -> bool:
        return self._failure is None and self.conversation.done is None

    @property
    def _last_heard_at(self) -> float:
        return max(self._heard_at, self._caller.endpoint.datagram_heard_at)

    async def _open_udp(self) -> None:
        """A socket for each IP version, first that of the websocket.

        They are not connected, so that they follow the route to a new network.
        """
        if (offer := self.conversation.ready.datagrams) is None:
            return
        host = offer.host or urlsplit(self._url).hostname
        found = []
        with suppress(OSError, UnicodeError):
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(host, offer.port, type=socket.SOCK_DGRAM)
        reached = (self._socket.remote_address or [None])[0]
        for family, *_, address in sorted(found, key=lambda each: each[4][0] != reached):
            if all(known.udp.socket.family != family for known in self._addresses):
                with suppress(OSError):  # this machine lacks that version
                    udp = UdpSocket(_bound(family, str(address[0])), self._on_datagram)
                    self._addresses.append(Source(udp, address))

    def _on_datagram(self, datagram: bytes, source: Source) -> None:
        now = time.monotonic()
        self._traffic.ip_received += _ip_bytes(datagram, source)
        known = next(address for address in self._addresses if address.udp is source.udp)
        try:
            self._caller.hear(self._caller.endpoint.receive_datagram(datagram, known, now), now)
        except BadDatagram:
            self._traffic.bad_datagrams += 1
        self._has_news.set()
        self._has_work.set()

    async def _read(self) -> None:
        caller = self._caller
        try:
            with as_connect_error(self._url, "connection lost"):
                while self.conversation.done is None:
                    message = await self._socket.recv()
                    now = self._heard_at = time.monotonic()
                    self._answer_by = math.inf
                    if isinstance(message, bytes) and message.startswith(RTP_TAG):
                        caller.hear(caller.endpoint.receive_message(message, now), now)
                    elif event := self.conversation.receive(message):
                        caller.receive(event, now)
                    self._has_news.set()
                    self._has_work.set()
        except TonewireError as error:
            self._failure = error
            self._has_news.set()

    async def _write(self) -> None:
        while True:
            await self._send_due()
            await self._ask_for_echo(time.monotonic())
            self._has_work.clear()
            await _wait(self._has_work, self._caller.poll_seconds(time.monotonic()))

    async def _send_due(self) -> bool:
        """Return False if the connection is gone."""
        for data, address in list(self._caller.poll(time.monotonic())):
            if address and isinstance(data, bytes):
                address.send(data)
                self._traffic.ip_sent += _ip_bytes(data, address)
            else:
                await self.send([data])
        self._has_work.set()
        if self._caller.events:
            self._has_news.set()
        return self._is_open

    async def _ask_for_echo(self, now: float) -> None:
        """A new address leaves the websocket behind, and nothing else would show that."""
        has_moved = self._caller.endpoint.moves > self._moves
        self._moves = self._caller.endpoint.moves
        is_quiet = now - self._last_heard_at > QUIET_SECONDS
        is_idle = now - self._heard_at > _IDLE_SECONDS
        if has_moved or (self._answer_by == math.inf and (is_quiet or is_idle)):
            self._answer_by = now + (ANSWER_SECONDS if has_moved else _SLOW_ANSWER_SECONDS)
            await self.send([text_message("keepalive", echo=True)])


def _bound(family: int, server_ip: str) -> socket.socket:
    with ExitStack() as stack:
        udp = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        udp.bind((server_ip if is_loopback(server_ip) else "", 0))
        stack.pop_all()
    return udp


def _ip_bytes(datagram: bytes, peer: Source) -> int:
    is_ipv6 = peer.udp.socket.family == socket.AF_INET6
    return len(datagram) + UDP_OVERHEAD_BYTES + is_ipv6 * _IPV6_EXTRA_BYTES


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
