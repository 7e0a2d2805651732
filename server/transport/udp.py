"""A UDP socket on the event loop.

asyncio's datagram transport falls short in two ways. It cannot answer from the address that was
dialled, and NATs drop an answer from any other. And on Windows it stops reading for good at the
first error, which a "port unreachable" from any peer is.
"""

import asyncio
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

_MAX_DATAGRAM_BYTES = 1 << 16
_CONTROL_BYTES = 64  # room for one in6_pktinfo
_READS_IN_A_TURN = 32  # so that a flood leaves the loop time for other work
# Python names it only from 3.12 on.
_IP_PKTINFO = getattr(socket, "IP_PKTINFO", {"linux": 8, "darwin": 26}.get(sys.platform))
_IN_PKTINFO = struct.Struct("I4s4s")  # interface, address to send from, address that was dialled
_IN6_PKTINFO = struct.Struct("16sI")  # address, interface

ControlMessage = tuple[int, int, bytes]


class Source(NamedTuple):
    """Where a datagram came from, and so where an answer goes."""

    udp: "UdpSocket"
    address: tuple[Any, ...]
    send_from: ControlMessage | None = None
    """Names the address that was dialled, if the socket has several."""

    def send(self, datagram: bytes) -> None:
        """Dropped if the system is far behind: it would be late by the time that it went."""
        with suppress(OSError):
            if self.send_from:
                self.udp.socket.sendmsg([datagram], [self.send_from], 0, self.address)
            else:
                self.udp.socket.sendto(datagram, self.address)


class UdpSocket:
    """Takes over a bound socket, and passes each datagram to `receive` until it is closed."""

    def __init__(self, bound: socket.socket, receive: Callable[[bytes, Source], None]) -> None:
        self.socket = bound
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._reading: asyncio.Task[None] | None = None
        bound.setblocking(False)
        if not hasattr(bound, "recvmsg"):  # Windows
            self._reading = self._loop.create_task(self._read_forever())
            return
        host = bound.getsockname()[0]
        if host == "::":
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        elif host == "0.0.0.0" and _IP_PKTINFO:
            bound.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
        self._loop.add_reader(bound.fileno(), self._read_waiting)

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        elif self.socket.fileno() >= 0:
            self._loop.remove_reader(self.socket.fileno())
        self.socket.close()

    def _read_waiting(self) -> None:
        for _ in range(_READS_IN_A_TURN):
            try:
                data, control, _, address = self.socket.recvmsg(_MAX_DATAGRAM_BYTES, _CONTROL_BYTES)
            except OSError:  # nothing more is waiting, or an earlier datagram was refused
                return
            self._receive(data, Source(self, address, _send_from(*control[0]) if control else None))

    async def _read_forever(self) -> None:
        while True:
            with suppress(OSError):
                data, address = await self._loop.sock_recvfrom(self.socket, _MAX_DATAGRAM_BYTES)
                # A callback of its own, so that nothing which it raises ends the reading.
                self._loop.call_soon(self._receive, data, Source(self, address))
            await asyncio.sleep(0)


def _send_from(level: int, kind: int, info: bytes) -> ControlMessage:
    """From a datagram's packet info to its answer's. The routing table picks the interface."""
    if level == socket.IPPROTO_IPV6:
        dialled, _ = _IN6_PKTINFO.unpack(info)
        return level, kind, _IN6_PKTINFO.pack(dialled, 0)
    *_, dialled = _IN_PKTINFO.unpack(info)
    return level, kind, _IN_PKTINFO.pack(0, dialled, b"")
