"""Binds a host name's addresses, for TCP and for UDP."""

import errno
import os
import socket
from contextlib import ExitStack
from typing import Any

_BACKLOG = 1024


def bind_all(host: str, port: int, kind: socket.SocketKind) -> list[socket.socket]:
    """A non-blocking socket for each of the host's addresses that this machine has, on one port.

    Raises:
        OSError: With the cause alone as its `strerror`. No socket is left open.
    """
    try:
        found = socket.getaddrinfo(host or None, port, type=kind, flags=socket.AI_PASSIVE)
    except UnicodeError as error:  # as for two dots in a row
        raise OSError(errno.EINVAL, "that is not a host name or an IP address") from error
    sockets: list[socket.socket] = []
    with ExitStack() as on_failure:
        for family, (ip, _, *rest) in dict.fromkeys((each[0], each[4]) for each in found):
            try:
                bound = on_failure.enter_context(_bind(family, kind, (ip, port, *rest)))
            except OSError as error:
                if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue  # "localhost" has ::1 even where IPv6 is off
                raise
            sockets.append(bound)
            port = bound.getsockname()[1]
        on_failure.pop_all()
    if not sockets:
        raise OSError(errno.EADDRNOTAVAIL, "this machine has no such address")
    return sockets


def _bind(family: int, kind: socket.SocketKind, address: tuple[Any, ...]) -> socket.socket:
    with ExitStack() as on_failure:
        bound = on_failure.enter_context(socket.socket(family, kind))
        if family == socket.AF_INET6:  # so that "::" and "0.0.0.0" can both be bound
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        # For a quick restart. With UDP, or on Windows, it would let two servers share the port.
        if kind == socket.SOCK_STREAM and os.name == "posix":
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
        if kind == socket.SOCK_STREAM:
            bound.listen(_BACKLOG)
        bound.setblocking(False)
        on_failure.pop_all()
    return bound
