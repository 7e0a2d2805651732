"""A call's connection whose codes travel as RTP: in datagrams, or else on its websocket."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ...codec.wire import ConnectError, Event, MemberCodes, Message
from ...codec.wire.line.offer import DatagramOffer
from ...codec.wire.line.plan import UDP_OVERHEAD_BYTES
from ...codec.wire.line.srtp import BadDatagram
from ...server.config import is_loopback
from ...server.transport.binding import bind_all
from ...server.transport.udp import Source, UdpSocket
from .caller import Caller
from .connection import ANSWER_SECONDS, QUIET_SECONDS, Connection, Events
from .conversation import Conversation
from .traffic import CountingConnection, Traffic

PATH_SECONDS = 10  # how long joining waits for a transport that works
OUTAGE_SECONDS = 10  # how long an answer is awaited while nothing at all comes
_SLOW_ANSWER_SECONDS = 30  # and while datagrams come: a lossy line holds TCP up for long
_IDLE_SECONDS = 57  # a server that is there has said something on the websocket by then
_CHANCE_SECONDS = (0.3, 4)  # the least and most that UDP gets, before the websocket is tried
_MAX_UNREAD_EVENTS = 6000  # a minute of eight talkers
_IPV6_EXTRA_BYTES = 20


class ServerAddress:
    """Has a socket of its own. That is not connected, so it follows the route to a new network."""

    receive: Callable[[bytes, "ServerAddress"], None]

    def __init__(self, address: tuple[Any, ...], traffic: Traffic) -> None:
        ip, is_ipv6 = address[0], ":" in address[0]
        anywhere = "::" if is_ipv6 else "0.0.0.0"
        (bound,) = bind_all(ip if is_loopback(ip) else anywhere, 0, socket.SOCK_DGRAM)
        self.udp = UdpSocket(bound, self._receive)
        self.family = bound.family
        self._server = Source(self.udp, address)
        self._traffic = traffic
        self._overhead_bytes = UDP_OVERHEAD_BYTES + is_ipv6 * _IPV6_EXTRA_BYTES

    def send(self, datagram: bytes) -> None:
        self._traffic.ip_sent += len(datagram) + self._overhead_bytes
        self._server.send(datagram)

    def _receive(self, datagram: bytes, _: Source) -> None:
        self._traffic.ip_received += len(datagram) + self._overhead_bytes
        self.receive(datagram, self)


async def find_addresses(
    url: str, offer: DatagramOffer | None, websocket: CountingConnection
) -> list[ServerAddress]:
    """One for each IP version, first that of the websocket."""
    found = []
    with suppress(OSError, UnicodeError):
        if offer:
            host, loop = offer.host or urlsplit(url).hostname, asyncio.get_running_loop()
            found = await loop.getaddrinfo(host, offer.port, type=socket.SOCK_DGRAM)
    reached = (websocket.remote_address or [None])[0]
    addresses: dict[int, ServerAddress] = {}
    for family, *_, address in sorted(found, key=lambda each: each[4][0] != reached):
        with suppress(OSError):  # this machine lacks that version
            addresses[family] = addresses.get(family) or ServerAddress(address, websocket.traffic)
    return list(addresses.values())


class RtpConnection(Connection):
    """Drives a `Caller`. It never stops reading, so that the line is answered whoever iterates."""

    def __init__(
        self,
        websocket: CountingConnection,
        conversation: Conversation,
        events: Events,
        addresses: list[ServerAddress],
        line_kbit: float | None,
        lost: Connection | None,
    ) -> None:
        super().__init__(websocket, conversation, events)
        # The handshake has shown how slow the line is, and so how long UDP may need.
        least, most = _CHANCE_SECONDS
        chance = min(max(2 * (self.heard_at - websocket.dialled_at), least), most)
        fall_back_at = self.heard_at + chance * bool(addresses)
        previous = None
        if isinstance(lost, RtpConnection):
            previous = lost.caller
            addresses.sort(key=lambda address: address.family != lost._family)
        self.caller: Caller = Caller(
            conversation, self._post, self._emit, line_kbit, addresses, fall_back_at, previous
        )
        self._addresses = addresses
        self._family: int | None = None  # the IP version by which a datagram last came
        self._is_open = True
        for address in addresses:
            address.receive = self._on_datagram

    async def await_path(self, url: str) -> None:
        """Until a transport works. If it must be UDP and is not, raise `ConnectError`."""
        needs_udp = self.conversation.ready.transport == "udp"
        deadline = time.monotonic() + PATH_SECONDS * bool(self._addresses)
        while self._is_open and not self.caller.is_connected(now := time.monotonic()):
            if now < deadline:
                await asyncio.sleep(0.005)
            elif needs_udp:
                cause = f"UDP does not get through: {self.caller.why_not_udp}"
                raise ConnectError(f"{url}: {cause}; try the transport auto")
            else:
                return

    async def send(self, messages: Iterable[Message]) -> bool:
        for message in messages:
            self.caller.send(message, time.monotonic())
        self._poll()
        while self._is_open and self.caller.timeline.is_full(time.monotonic()):  # noqa: ASYNC110
            await asyncio.sleep(self.conversation.ready.frame_seconds)
        return self._is_open

    def give_up(self) -> None:
        """Datagrams may still get through, so they go on until there is a new connection."""
        self.caller.lose_websocket()
        if not self.caller.is_on_udp(time.monotonic()):
            self.abort()

    def abort(self) -> None:
        self._is_open = False
        for address in self._addresses:
            address.udp.close()
        super().abort()

    async def _take(self, message: Message) -> None:
        self.caller.receive_message(message, self.heard_at)
        self._is_open &= self.conversation.done is None
        self._poll()

    def _on_datagram(self, datagram: bytes, address: ServerAddress) -> None:
        with suppress(BadDatagram):
            self.caller.receive_datagram(datagram, address, time.monotonic())
            self.heard_at, self._family = time.monotonic(), address.family
            self._poll()

    def _emit(self, event: Event) -> None:
        if isinstance(event, MemberCodes) and self._events.qsize() >= _MAX_UNREAD_EVENTS:
            self.caller.packetizer.dropped_frames += len(event.packet.codes)
        else:
            self._events.put_nowait((time.monotonic(), event))

    def _patience(self, quiet_seconds: float) -> float | None:
        if self.caller.has_moved:  # that leaves the websocket behind, and nothing else shows it
            return ANSWER_SECONDS
        if time.monotonic() - self.heard_at > QUIET_SECONDS:
            return OUTAGE_SECONDS
        return _SLOW_ANSWER_SECONDS if quiet_seconds > _IDLE_SECONDS else None

    def _poll(self) -> None:
        self._timer.cancel()
        seconds = self.caller.poll(time.monotonic())
        if self._is_open:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._poll)
