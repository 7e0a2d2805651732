"""Who may hold the server's places: its open files, its streams and its listeners."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from ...codec.wire import ProtocolError, StreamConfig
from ..config import ServerConfig
from ..streams.overload import OverloadMonitor
from ..streams.warmup import Capacity
from ..transport.link import Peer
from .tickets import Grant

MAX_WAITING = 256
MAX_CONVERSIONS = 8
_SPARE_FILES = 48  # for the model, the event loop and whatever else the process opens
_MIN_WAITING = 16  # so that a full server still answers /healthz, and says that it is full
_LISTENING_TICKET_SHARE = 0.25
_STREAMS_OF_ONE_USER = 2  # an encoder and a decoder, which a ticket gets on the smallest server

Kind = Literal["stream", "listener", "member", "conversion"]


def _most_connections() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - _SPARE_FILES


def _busy(cause: str) -> ProtocolError:
    return ProtocolError("busy", f"{cause}; try again later")


class Admission:
    """Counts every connection: first as waiting, and then in the place that it is given."""

    def __init__(self, config: ServerConfig, overload: OverloadMonitor) -> None:
        self._config = config
        self._overload = overload
        self._most_connections = _most_connections()
        self._cost = 0.0  # of the open streams, but for what `reserved` covers
        self._held = Counter[tuple[Grant, Kind]]()
        self.capacity = Capacity(0)
        self.waiting: dict[Peer, None] = {}
        """Those with no place, oldest first: before `start`, fetching a file, or closing."""
        self.placed = Counter[Kind]()
        self.reserved = Counter[Grant]()
        """The streams that are kept for members of calls, whether they have opened them or not."""
        self.nobody_talking = asyncio.Event()
        self.nobody_talking.set()

    @property
    def load(self) -> float:
        """The cost of the open and the reserved streams, in plain round trips."""
        return self._cost + self.reserved.total()

    @property
    def spare_share(self) -> float:
        """How much of its capacity live streams leave, from 0 to 1."""
        return 0 if self._overload.is_overloaded else max(1 - self.load / self.capacity.streams, 0)

    def wait(self, peer: Peer) -> None:
        """Count `peer` as waiting. If too many are, an older one goes, so none can lock it out."""
        room = min(MAX_WAITING, self._most_connections - self.placed.total())
        while self.waiting and len(self.waiting) >= room:
            self.evict()
        self.waiting[peer] = None

    def evict(self) -> None:
        """Drop the oldest waiting connection of the address that has the most."""
        if self.waiting:
            crowds = Counter(peer.host for peer in self.waiting)
            oldest = max(self.waiting, key=lambda peer: crowds[peer.host])
            self.forget(oldest)
            oldest.abort()

    def forget(self, peer: Peer) -> None:
        self.waiting.pop(peer, None)

    @contextmanager
    def stream(
        self, peer: Peer, grant: Grant, settings: StreamConfig, is_reserved: bool = False
    ) -> Iterator[None]:
        """Hold a stream's place for the length of the block, or raise `busy`."""
        cost = self.capacity.cost(settings) - is_reserved
        if cost > 0 and self.load:  # an idle server takes any one stream
            self.check_spare(cost)
        if not is_reserved and self._held[grant, "stream"] >= _STREAMS_OF_ONE_USER:
            self._check_share(grant, "stream", (self.capacity.streams - self.load) / cost)
        with self._place(peer, grant, "stream"):
            self._cost += cost
            try:
                yield
            finally:
                self._cost = self._cost - cost if self.placed["stream"] > 1 else 0.0

    @contextmanager
    def lease(
        self, peer: Peer | None, grant: Grant, talks: bool, replaces: bool = False
    ) -> Iterator[None]:
        """The same for a listener or a call's talker. Each kind has a limit of its own.

        Args:
            replaces: One of its kind is about to go, so there is room.
        """
        kind: Kind = "member" if talks else "listener"
        free = self._config.max_listeners - self.placed[kind]
        if free <= 0 and not replaces:
            raise _busy(f"there are {self._config.max_listeners} {kind}s already")
        self._check_share(grant, kind, free + 2 * replaces)
        with self._place(peer, grant, kind):
            yield

    @contextmanager
    def conversion(self, peer: Peer | None, grant: Grant) -> Iterator[None]:
        """The same for an upload, which takes no live stream's place."""
        if self.placed["conversion"] >= MAX_CONVERSIONS:
            raise _busy(f"{MAX_CONVERSIONS} files are being converted already")
        self._check_share(grant, "conversion", MAX_CONVERSIONS - self.placed["conversion"])
        with self._place(peer, grant, "conversion"):
            yield

    def check_spare(self, cost: float) -> None:
        """Raise `busy` unless the server can take on so much more."""
        most = self.capacity.streams
        if self._overload.is_overloaded and self.placed["stream"]:
            raise _busy("the server is behind with live streams")
        if self.load >= most:
            raise _busy(f"all {most} streams are in use")
        if self.load + cost > most + 1e-6:
            raise _busy(f"this would take the server past its capacity of {most} streams")

    def check_reservation(self, grant: Grant, streams: int) -> None:
        """Like `check_spare`. A ticket that is only for listening may be in anyone's hands."""
        held = self.reserved[grant]
        share = _LISTENING_TICKET_SHARE * self.capacity.streams
        if grant.listen and held and held + streams > share:
            raise _busy("this ticket has its share of the server's streams")
        self.check_spare(streams)

    def _check_share(self, grant: Grant, kind: Kind, free: float) -> None:
        """A ticket gets another place only while more are free than it holds.

        So one ticket takes half at most, and several still leave some for the next.
        """
        if grant.ticket and self._held[grant, kind] >= free:
            raise _busy(f"this ticket has its share of the server's {kind}s")

    @contextmanager
    def _place(self, peer: Peer | None, grant: Grant, kind: Kind) -> Iterator[None]:
        """`peer` is None for a request whose socket is a host app's."""
        if self.placed.total() >= self._most_connections - _MIN_WAITING:
            raise _busy("the server is at its limit of open files")
        if peer:
            self.forget(peer)
        self._count(grant, kind, +1)
        try:
            yield
        finally:
            self._count(grant, kind, -1)
            if peer:
                self.wait(peer)

    def _count(self, grant: Grant, kind: Kind, change: int) -> None:
        self.placed[kind] += change
        self._held[grant, kind] += change
        if not self._held[grant, kind]:
            del self._held[grant, kind]
        if self.placed.total() > self.placed["listener"]:
            self.nobody_talking.clear()
        else:
            self.nobody_talking.set()
