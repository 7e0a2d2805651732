"""One websocket from a client to a server: dialling it, keeping it open, and noticing its loss."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from numpy.typing import ArrayLike
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from ...codec import Prior, TonewireError
from ...codec.wire import (
    ConnectError,
    Event,
    Message,
    ProtocolError,
    StreamConfig,
    start_message,
    text_message,
)
from ...codec.wire.line.endpoint import LineStatus
from .conversation import Conversation
from .traffic import CountingConnection, Traffic

_READY_SECONDS = 30
QUIET_SECONDS = 3  # after this long without a message, ask the server for one
ANSWER_SECONDS = 5


async def open_stream(
    url: str, options: dict[str, Any], config: StreamConfig, prior: Prior | None, traffic: Traffic
) -> tuple[ClientConnection, Conversation]:
    """Connect, send `start` and wait for `ready`."""
    counting: Any = partial(CountingConnection, traffic=traffic)
    with as_connect_error(url, "cannot connect"):
        socket = await connect(url, create_connection=counting, **options)
        try:
            with suppress(ConnectionClosed):  # a refusal is waiting to be read
                await socket.send(start_message(config))
            first = await asyncio.wait_for(socket.recv(), _READY_SECONDS)
            return socket, Conversation(first, prior)
        except BaseException:
            socket.transport.abort()
            raise


class Connection:
    """Codes and audio travel as plain messages."""

    def __init__(self, url: str, socket: ClientConnection, conversation: Conversation) -> None:
        self.conversation = conversation
        self.waited_seconds = 0.0
        self._url = url
        self._socket = socket
        self._sent_at = time.monotonic()
        self._asking: asyncio.Task[bool] | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def start(
        self, line_kbit: float | None, dialled_at: float, lost: "Connection | None"
    ) -> None:
        """The arguments are for a call's RTP. `lost` is the connection that this one replaces."""
        self._tasks = [asyncio.create_task(self._keep_alive())]

    @property
    def line(self) -> LineStatus | None:
        return None

    @property
    def is_stalled(self) -> bool:
        return False

    async def send_codes(self, codes: ArrayLike, frame: int | None) -> bool:
        return await self.send(self.conversation.code_messages(codes, frame))

    async def flush(self) -> bool:
        return await self.send([text_message("flush")])

    async def set_muted(self, muted: bool) -> bool:
        return await self.send([text_message("set", muted=muted)])

    async def end(self) -> bool:
        return await self.send([text_message("end")])

    async def finish(self) -> None:
        """Before an orderly close: send what is still held here."""

    async def clear(self) -> bool:
        return await self.send([self.conversation.clear_message()])

    async def send(self, messages: Iterable[Message]) -> bool:
        """Return False if the connection is gone."""
        try:
            for message in messages:
                await self._socket.send(message)
                self._sent_at = time.monotonic()
        except ConnectionClosed:
            return False
        return True

    async def receive(self, *, watch_for_silence: bool) -> Event | None:
        """The next message's event, if it has one."""
        with as_connect_error(self._url, "connection lost"):
            if watch_for_silence:
                return self.conversation.receive(await self._receive_or_give_up())
            return self.conversation.receive(await self._socket.recv())

    async def receive_while(self, redial: asyncio.Task[Any]) -> Event | None:
        """What still comes while this is being replaced. None once `redial` is done."""
        await asyncio.wait([redial])
        return None

    def give_up(self) -> None:
        """It is about to be replaced."""
        self.abort()

    def lost_seconds(self, broke_at: float) -> float:
        """For `Reconnected`."""
        lost = self.conversation
        if lost.ready.mode in ("listen", "call"):
            return time.monotonic() - broke_at
        return max(lost.sent_seconds - lost.answered_seconds, 0)

    def abort(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._socket.transport.abort()

    async def close(self) -> None:
        try:
            await self._socket.close()
        finally:
            self.abort()

    async def _receive_or_give_up(self) -> Message:
        """TCP alone would take many minutes to notice a server that has vanished."""
        with suppress(TimeoutError):
            async with asyncio.timeout(QUIET_SECONDS):
                return await self._socket.recv()
        self._asking = asyncio.create_task(self.send([text_message("keepalive", echo=True)]))
        async with asyncio.timeout(ANSWER_SECONDS):
            return await self._socket.recv()

    async def _keep_alive(self) -> None:
        interval = self.conversation.ready.keepalive_seconds
        while True:
            wait = self._sent_at + interval - time.monotonic()
            if wait > 0:
                await asyncio.sleep(wait)
            elif not await self.send([text_message("keepalive")]):
                return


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
