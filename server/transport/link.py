"""A client's websocket as the rest of the server sees it, whichever transport carries it.

Nothing here waits for the client. Messages that arrive go to a bounded inbox, sends go to a
buffer, and the one task that serves the client sleeps in `wait` until either needs it.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from ...codec.wire import MAX_MESSAGE_BYTES, Message, ProtocolError

READ_AHEAD_BYTES = 8 << 20
"""Reading runs this far ahead of the work, so that a `clear` or a disconnection is seen in time."""
WRITE_BUFFER_BYTES = 1 << 16
"""With more than this unsent, a link is blocked: it is not read, and no work is done for it."""
MAX_UNSENT_BYTES = 16 << 20
PEER_KEY = "tonewire_peer"
"""Under this key, the stand-alone server puts a request's connection in its ASGI `state`."""

_UNTRUSTED_READ_AHEAD_BYTES = 1 << 14
_MESSAGE_OVERHEAD_BYTES = 1 << 10  # bounds the number of tiny messages too
_CHALLENGE_SECONDS = 2


class Disconnected(Exception):
    """The client has gone."""


class Peer(Protocol):
    """A client's connection: a websocket, or plain HTTP."""

    host: str

    def abort(self) -> None: ...


def peer_of(scope: Mapping[str, Any]) -> Peer | None:
    """The connection that a request came by. None if that is a host app's."""
    peer: Peer | None = scope.get("state", {}).get(PEER_KEY)
    return peer


class Arrival(NamedTuple):
    message: Message
    at: float


def too_large() -> ProtocolError:
    return ProtocolError("too_large", f"a message may hold {MAX_MESSAGE_BYTES} bytes")


class Link(ABC):
    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port
        self.inbox = deque[Arrival]()
        self.delivered = 0
        """How many messages have entered the inbox."""
        self.failure: ProtocolError | Disconnected | None = None
        self.heard_at = time.monotonic()
        """When anything last came, a pong included."""
        self.idle_since: float | None = None
        """Set while the server has nothing to do for this client: the time of its last message."""
        self.blocked_since: float | None = None
        self.awaits_pong = False
        self.incoming: Callable[[Message], Message] = lambda message: message
        self.outgoing: Callable[[Message], Message] = lambda message: message
        """Each message passes through one of these two, which may give it another form."""
        self._inbox_bytes = 0
        self._read_ahead_bytes = _UNTRUSTED_READ_AHEAD_BYTES
        self._intercept: Callable[[Message], bool] = lambda _: False
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    # What a transport provides.

    @abstractmethod
    def send(self, messages: Iterable[Message]) -> None:
        """Buffer messages. Once the client has gone, they are dropped."""

    @abstractmethod
    def ping(self) -> None:
        """Send a ping and set `awaits_pong`, if the transport has pings."""

    @abstractmethod
    def probe(self) -> None:
        """Write something harmless. Only a write can show that a link that is not read is gone."""

    @abstractmethod
    async def close(self, code: int, reason: str, seconds: float) -> None:
        """Send what is buffered and close, giving the client `seconds` to cooperate."""

    @abstractmethod
    def abort(self) -> None:
        """Drop the connection at once."""

    @abstractmethod
    def _update_reading(self) -> None:
        """Pause or resume, as `_should_read` says."""

    # What a transport calls.

    @property
    def _should_read(self) -> bool:
        return self._inbox_bytes < self._read_ahead_bytes and self.blocked_since is None

    def _deliver(self, message: Message) -> None:
        if self.failure:
            return
        self.heard_at = time.monotonic()
        if self.idle_since is not None:
            self.idle_since = self.heard_at
        try:
            message = self.incoming(message)
            if self._intercept(message):
                return
        except ProtocolError as error:
            self.fail(error)
            return
        self.inbox.append(Arrival(message, self.heard_at))
        self.delivered += 1
        self._inbox_bytes += len(message) + _MESSAGE_OVERHEAD_BYTES
        self._update_reading()
        self.wake()

    def _set_blocked(self, blocked: bool) -> None:
        if blocked != (self.blocked_since is not None):
            self.blocked_since = time.monotonic() if blocked else None
            self._update_reading()
            self.wake()

    # What the server calls.

    @property
    def is_backed_up(self) -> bool:
        """Whether the client's latest messages, pongs among them, may be waiting unread."""
        return self._inbox_bytes > self._read_ahead_bytes // 2

    def admit(self, intercept: Callable[[Message], bool]) -> None:
        """Read further ahead, and show `intercept` each message as it arrives.

        It returns True for those that it has dealt with, and may raise `ProtocolError`.
        """
        early = [self.take().message for _ in range(len(self.inbox))]
        self._intercept = intercept
        self._read_ahead_bytes = READ_AHEAD_BYTES
        for message in early:
            self._deliver(message)
        self._update_reading()

    def take(self) -> Arrival:
        """The oldest message in the inbox."""
        arrival = self.inbox.popleft()
        self._inbox_bytes -= len(arrival.message) + _MESSAGE_OVERHEAD_BYTES
        self._update_reading()
        return arrival

    async def receive(self) -> Message:
        """Wait for the next message, and for the client to read what it has been sent."""
        while not self.inbox or self.blocked_since is not None:
            await self.wait()
        self.check()
        return self.take().message

    async def wait(self, seconds: float = math.inf) -> None:
        """Sleep until something has changed, or for `seconds`. Raises as `check` does."""
        self.check()
        self._waiter = self._loop.create_future()
        timer = None if seconds == math.inf else self._loop.call_later(seconds, self.wake)
        try:
            await self._waiter
        finally:
            self._waiter = None
            if timer:
                timer.cancel()
        self.check()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def check(self) -> None:
        """Raise the link's failure, if it has one."""
        if self.failure:
            raise self.failure

    def fail(self, failure: ProtocolError | Disconnected) -> None:
        """End the session, from any task. Its own task raises `failure`, and input is discarded."""
        self.failure = self.failure or failure
        self._intercept = lambda _: False  # which lets go of the session, and so of its caches
        self.inbox.clear()
        self._inbox_bytes = 0
        self._update_reading()
        self.wake()

    async def is_alive(self) -> bool:
        """Challenge the client: whether it is heard from within two seconds."""
        asked_at = time.monotonic()
        self.ping()
        if self.is_backed_up or not (self.awaits_pong or self.idle_since):
            return not self.failure  # no answer could come in time, and it has work under way
        while not self.failure and time.monotonic() < asked_at + _CHALLENGE_SECONDS:
            await asyncio.sleep(0.02)
            if self.heard_at > asked_at:
                return not self.failure
        return False
