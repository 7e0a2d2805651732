"""The UDP port for calls. It hands each datagram to the member whose SSRC it bears."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable

from ...codec import TonewireError
from ...codec.wire.line.rtp import read_ssrc
from ...codec.wire.line.srtp import BadDatagram, check_size
from ..config import ServerConfig, split_address
from .binding import bind_all
from .udp import Source, UdpSocket

log = logging.getLogger("tonewire.server")

Receiver = Callable[[bytes, Source], None]
"""It may raise `BadDatagram`."""


class DatagramPort:
    """Answers nothing by itself.

    Args:
        admits: Whether to look at what comes from an IP address.
        count: Is told what became of each datagram: "taken", or the reason to drop it.
    """

    def __init__(self, admits: Callable[[str], bool], count: Callable[[str], None]) -> None:
        self.advertised: tuple[str | None, int] | None = None
        """The host and port that members are told. None while it is not open."""
        self._admits = admits
        self._count = count
        self._sockets: list[UdpSocket] = []
        self._receivers: dict[int, Receiver] = {}

    async def open(self, config: ServerConfig, default_port: int | None) -> None:
        """A port that cannot be had is an error only if `config` says anything of UDP."""
        host = config.udp_host or config.host
        port = default_port if config.udp_port is None else config.udp_port
        if port is None:
            return
        try:
            bound = await asyncio.to_thread(bind_all, host, port, socket.SOCK_DGRAM)
        except OSError as error:
            problem = f"cannot listen on UDP {host}:{port}: {error.strerror}"
            if config.udp_port is not None or config.udp_host or config.udp_advertise:
                raise TonewireError(problem) from error
            log.warning("%s; calls will use their websockets", problem)
            return
        self._sockets = [UdpSocket(each, self._receive) for each in bound]
        told_host, told_port = split_address(config.udp_advertise or "")
        self.advertised = (told_host, told_port or bound[0].getsockname()[1])

    def close(self) -> None:
        while self._sockets:
            self._sockets.pop().close()

    def add(self, receiver: Receiver) -> int:
        """Return a new SSRC. Until it is removed, `receiver` gets the datagrams that bear it."""
        while (ssrc := secrets.randbits(32)) in self._receivers:
            pass
        self._receivers[ssrc] = receiver
        return ssrc

    def remove(self, ssrc: int) -> None:
        del self._receivers[ssrc]

    def _receive(self, datagram: bytes, source: Source) -> None:
        if not self._admits(source.address[0]):
            self._count("not_local")
            return
        try:
            check_size(datagram)
            if (receiver := self._receivers.get(read_ssrc(datagram))) is None:
                raise BadDatagram("unknown")
            receiver(datagram, source)
        except BadDatagram as error:
            self._count(error.fault)
        else:
            self._count("taken")
