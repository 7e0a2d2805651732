"""Counts the bytes that really cross a client's line."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from websockets.asyncio.client import ClientConnection

_TCP_IP_BYTES = {socket.AF_INET: 52, socket.AF_INET6: 72}  # with TCP's timestamps
_TLS_BYTES = 22
_SEGMENT_BYTES = 1400
# Of Linux's `tcp_info`: bytes_received, segs_out, segs_in and bytes_sent.
_TCP_INFO = struct.Struct("=128xQII56xQ")


@dataclass
class Traffic:
    sent: int = 0
    """TCP payload, with handshakes and websocket framing, but without what TLS adds."""
    received: int = 0
    ip_sent: int = 0
    """Whole IP packets: every header, acknowledgement and datagram."""
    ip_received: int = 0


class CountingConnection(ClientConnection):
    """Linux counts a socket's packets. Elsewhere each is taken to get an acknowledgement."""

    def __init__(self, *args: Any, traffic: Traffic, dialled_at: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.traffic = traffic
        self.dialled_at = dialled_at
        self._counted = (0, 0)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = transport.get_extra_info("socket")
        self._header_bytes = _TCP_IP_BYTES.get(self._tcp.family, 0)
        self._tls_bytes = _TLS_BYTES if transport.get_extra_info("ssl_object") else 0
        counting = _CountingTransport(cast(asyncio.Transport, transport), self)
        super().connection_made(cast(asyncio.Transport, counting))

    def data_received(self, data: bytes) -> None:
        self.count(0, len(data))
        super().data_received(data)

    def count(self, sent: int, received: int) -> None:
        traffic = self.traffic
        traffic.sent += sent
        traffic.received += received
        totals = self._kernels_totals() or self._estimated_totals(sent, received)
        traffic.ip_sent += totals[0] - self._counted[0]
        traffic.ip_received += totals[1] - self._counted[1]
        self._counted = totals

    def _kernels_totals(self) -> tuple[int, int] | None:
        if sys.platform == "linux":
            with suppress(OSError, struct.error):
                info = self._tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                received, packets_out, packets_in, sent = _TCP_INFO.unpack(info)
                headers = self._header_bytes
                return sent + headers * packets_out, received + headers * packets_in
        return None

    def _estimated_totals(self, sent: int, received: int) -> tuple[int, int]:
        headers = self._header_bytes * (1 + (sent + received) // _SEGMENT_BYTES)
        up, down = (size and size + self._tls_bytes for size in (sent, received))
        return self._counted[0] + up + headers, self._counted[1] + down + headers


class _CountingTransport:
    def __init__(self, transport: asyncio.Transport, connection: CountingConnection) -> None:
        self._transport = transport
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self._transport.write(data)
        self._connection.count(len(data), 0)
