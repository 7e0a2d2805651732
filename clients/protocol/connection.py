"""One websocket from a client to a server: dialling it, keeping it open, and noticing its loss."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from websockets.asyncio.client import connect
from websockets.asyncio.server import broadcast
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from ...codec import TonewireError
from ...codec.wire import ConnectError, Event, Message, ProtocolError, StreamConfig, start_message
from ...codec.wire.protocol import KEEPALIVE, text_message
from .conversation import Conversation
from .traffic import CountingConnection, Traffic

_READY_SECONDS = 30
QUIET_SECONDS = 3  # after this long without a message, ask the server for one
ANSWER_SECONDS = 5
_LOOK_SECONDS = 0.25

Events = asyncio.Queue[tuple[float, Event | None]]
"""What a client has yet to hand out, each with the time that it came. None ends them."""


@asynccontextmanager
async def dialling(
    url: str, options: dict[str, Any], config: StreamConfig, traffic: Traffic
) -> AsyncIterator[tuple[CountingConnection, Message]]:
    """Send `start`, and give the websocket and its answer. It stays open unless the block fails."""
    counting: Any = partial(CountingConnection, traffic=traffic, dialled_at=time.monotonic())
    with as_connect_error(url, "cannot connect"):
        socket: Any = await connect(url, create_connection=counting, **options)
        try:
            with suppress(ConnectionClosed):  # a refusal is waiting to be read
                await socket.send(start_message(config))
            yield socket, await asyncio.wait_for(socket.recv(), _READY_SECONDS)
        except BaseException:
            socket.transport.abort()
            raise


class Connection:
    """Codes and audio travel as plain messages."""

    def __init__(
        self, socket: CountingConnection, conversation: Conversation, events: Events
    ) -> None:
        self.conversation = conversation
        self.heard_at = self._sent_at = time.monotonic()
        self._socket = socket
        self._events = events
        self._timer = asyncio.get_running_loop().call_soon(self._poll)

    async def send(self, messages: Iterable[Message]) -> bool:
        """Return False if the connection is gone."""
        try:
            for message in messages:
                await self._socket.send(message)
                self._sent_at = time.monotonic()
        except ConnectionClosed:
            return False
        return True

    async def read(self, *, gives_up: bool) -> None:
        """Fill the queue of events until `done`. It may give up on a server that is silent."""
        # With RTP, the echoes also show the server that a silent member is still there.
        asks = gives_up or self.conversation.ready.transport
        while self.conversation.done is None:
            message = await (self._await_message(gives_up) if asks else self._socket.recv())
            self.heard_at = time.monotonic()
            await self._take(message)

    def give_up(self) -> None:
        """It is about to be replaced."""
        self.abort()

    def abort(self) -> None:
        self._timer.cancel()
        self._socket.transport.abort()

    async def close(self) -> None:
        try:
            await self._socket.close()
        finally:
            self.abort()

    async def _take(self, message: Message) -> None:
        """No more is read until the event is taken, so TCP holds back a server that is ahead."""
        if event := self.conversation.receive(message):
            self._events.put_nowait((self.heard_at, event))
            await self._events.join()

    async def _await_message(self, gives_up: bool) -> Message:
        """TCP alone would take many minutes to notice a server that has vanished."""
        began = time.monotonic()
        answer_by = math.inf
        while time.monotonic() < answer_by or not gives_up:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    return await self._socket.recv()
            if (patience := self._patience(time.monotonic() - began)) is None:
                answer_by = math.inf
                continue
            if answer_by == math.inf:
                self._post(text_message("keepalive", echo=True))
            answer_by = min(answer_by, time.monotonic() + patience)
        raise TimeoutError("the server does not answer")

    def _patience(self, quiet_seconds: float) -> float | None:
        """How long the server gets to answer on the websocket, if it is time to ask."""
        return ANSWER_SECONDS if quiet_seconds > QUIET_SECONDS else None

    def _post(self, message: Message) -> None:
        """Send with no waiting."""
        broadcast([self._socket], message)
        self._sent_at = time.monotonic()

    def _poll(self) -> None:
        interval = self.conversation.ready.keepalive_seconds
        if time.monotonic() >= self._sent_at + interval:
            self._post(KEEPALIVE)
        wait = self._sent_at + interval - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(wait, self._poll)


@contextmanager
def as_connect_error(url: str, doing: str) -> Iterator[None]:
    try:
        yield
    except TonewireError:
        raise
    except (OSError, EOFError, ValueError, ImportError, WebSocketException) as error:
        status = error.response.status_code if isinstance(error, InvalidStatus) else None
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise ProtocolError("busy", "the server is starting or stopping") from error
        raise ConnectError(f"{url}: {doing}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "no server is there (start one with: tonewire serve)"
    if isinstance(error, ImportError):
        return "a SOCKS proxy is set: pip install python-socks, or name this host in NO_PROXY"
    return str(error) or "timed out"
