"""Ends the sessions of clients that send nothing, or read nothing."""

import asyncio
import time
from typing import Self

from ...codec.wire import ProtocolError
from .link import Link


class Watchdog:
    """Looks at one link every so often, for the length of a `with` block.

    The kernel would buffer hours of codes before a send ever blocked, so only a pong shows how
    far a client has read. Time does not count against a pong while it may be waiting behind the
    client's own audio, or a fast sender would be dropped.

    Args:
        seconds: How long the client may be idle, or not read.
        slow_reader: The message for the second fault.
    """

    def __init__(self, link: Link, seconds: float, slow_reader: str) -> None:
        self._link = link
        self._seconds = seconds
        self._slow_reader = slow_reader
        self._interval = min(seconds / 4, 1)
        self._since_ping = 0.0

    @classmethod
    def for_listener(cls, link: Link, lag_seconds: float) -> Self:
        return cls(link, lag_seconds, f"the listener fell {lag_seconds:g} s behind")

    def __enter__(self) -> Self:
        self._schedule()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._interval, self._look)

    def _look(self) -> None:
        link = self._link
        now = time.monotonic()
        if link.is_backed_up:
            link.probe()
        else:
            self._since_ping += self._interval
        is_blocked = link.blocked_since is not None and now - link.blocked_since > self._seconds
        if link.idle_since is not None and now - link.idle_since > self._seconds:
            link.fail(ProtocolError("timeout", f"no message for {self._seconds:g} s"))
        elif is_blocked or (link.awaits_pong and self._since_ping > self._seconds * 1.25):
            link.fail(ProtocolError("slow_reader", self._slow_reader))
        elif not link.awaits_pong and self._since_ping >= self._seconds / 2:
            link.ping()
            self._since_ping = 0
        self._schedule()
