"""The Python clients, async and sync.

Send from one task or thread and iterate from another. The server stops reading from a client
that does not read, so sending hours of audio before reading anything would stall both.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import connect as connect_sync

from ..server.protocol import text_message
from .conversation import (
    DEFAULT_URL,
    ConnectError,
    Conversation,
    Event,
    Ready,
    StreamConfig,
    socket_options,
    start_message,
)

_READY_SECONDS = 30


class _Base:
    _conversation: Conversation

    def __init__(
        self,
        url: str = DEFAULT_URL,
        config: StreamConfig | None = None,
        *,
        ca_file: Path | None = None,
    ) -> None:
        self._options = socket_options(url, ca_file)
        self._start = start_message(config or StreamConfig())

    @property
    def ready(self) -> Ready:
        return self._conversation.ready

    @contextmanager
    def _translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, WebSocketException) as error:
            refused = isinstance(error, ConnectionRefusedError)
            cause = "no server is there (start one with: tonewire serve)" if refused else error
            raise ConnectError(
                f"{self._options['uri']}: {doing}: {str(cause) or 'timed out'}"
            ) from error


class AsyncClient(_Base):
    """`async with AsyncClient(url, config) as client:` opens one stream.

    Iterating gives `Packet`, `Audio` and `Timing` events and ends with `Done`. It raises
    `ProtocolError` if the server refuses something and `ConnectError` if it goes away.
    """

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            with self._translating("cannot connect"):
                self._socket = await stack.enter_async_context(connect_async(**self._options))
                with suppress(ConnectionClosed):  # a refusal is waiting to be read
                    await self._socket.send(self._start)
                first = await asyncio.wait_for(self._socket.recv(), _READY_SECONDS)
            self._conversation = Conversation(first)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def send_audio(self, audio: ArrayLike) -> bool:
        """Send float [samples, channels]. Return False if the stream is over; iterate for why."""
        return await self._send(self._conversation.audio_messages(audio))

    async def send_codes(self, codes: ArrayLike, frame: int | None = None) -> bool:
        """Send [frames, codebooks]. A `frame` number that skips ahead makes a concealed gap."""
        return await self._send(self._conversation.code_messages(codes, frame))

    async def set_codebooks(self, codebooks: int) -> bool:
        """Change the bitrate, from the next frame that the server completes."""
        return await self._send([self._conversation.set_message(codebooks)])

    async def end(self) -> bool:
        return await self._send([text_message("end")])

    def abort(self) -> None:
        """Drop the connection without a word, as a failing network would."""
        self._socket.transport.abort()

    async def _send(self, messages: Iterable[str | bytes]) -> bool:
        with suppress(ConnectionClosed):
            for message in messages:
                await self._socket.send(message)
            return True
        return False

    async def __aiter__(self) -> AsyncIterator[Event]:
        while self._conversation.done is None:
            with self._translating("connection lost"):
                message = await self._socket.recv()
            if event := self._conversation.receive(message):
                yield event


class Client(_Base):
    """`with Client(url, config) as client:` is `AsyncClient` for threads."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            with self._translating("cannot connect"):
                self._socket = stack.enter_context(connect_sync(**self._options))
                with suppress(ConnectionClosed):
                    self._socket.send(self._start)
                first = self._socket.recv(_READY_SECONDS)
            self._conversation = Conversation(first)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def send_audio(self, audio: ArrayLike) -> bool:
        return self._send(self._conversation.audio_messages(audio))

    def send_codes(self, codes: ArrayLike, frame: int | None = None) -> bool:
        return self._send(self._conversation.code_messages(codes, frame))

    def set_codebooks(self, codebooks: int) -> bool:
        return self._send([self._conversation.set_message(codebooks)])

    def end(self) -> bool:
        return self._send([text_message("end")])

    def _send(self, messages: Iterable[str | bytes]) -> bool:
        with suppress(ConnectionClosed):
            for message in messages:
                self._socket.send(message)
            return True
        return False

    def __iter__(self) -> Iterator[Event]:
        while self._conversation.done is None:
            with self._translating("connection lost"):
                message = self._socket.recv()
            if event := self._conversation.receive(message):
                yield event
