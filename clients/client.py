"""The Python clients, async and sync.

Send from one task or thread and iterate from another. The server stops reading from a client
that does not read, so sending hours of audio before reading anything would stall both.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.typing import ArrayLike
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect as connect_sync

from ..codec import Prior, TonewireError
from ..codec.wire.protocol import ProtocolError, text_message
from .conversation import DEFAULT_URL, Conversation, StreamConfig, socket_options, start_message
from .events import ConnectError, Event, Ready, Reconnected
from .reconnect import backoff, may_pass

_READY_SECONDS = 30

_Messages = Callable[[Conversation], Iterable[str | bytes]]


class _Link(NamedTuple):
    """One connection. A sender reads this once, so a reconnection cannot split its pair."""

    socket: Any
    conversation: Conversation
    closer: Any


class _Base:
    _link: _Link

    def __init__(
        self,
        url: str = DEFAULT_URL,
        config: StreamConfig | None = None,
        *,
        ca_file: Path | None = None,
        prior: Prior | None = None,
        reconnect_seconds: float = 0,
    ) -> None:
        self._config, self._prior = config or StreamConfig(), prior
        self._options = socket_options(url, ca_file, self._config.room)
        self._reconnect_seconds, self._ending = reconnect_seconds, False
        self._earlier_code_bytes = 0

    @property
    def ready(self) -> Ready:
        return self._link.conversation.ready

    @property
    def code_bytes(self) -> int:
        """Of all code messages so far, sent or received, as they were on the wire."""
        return self._earlier_code_bytes + self._link.conversation.code_bytes

    def _set_message(self, codebooks: int) -> _Messages:
        message = self._link.conversation.set_message(codebooks)
        self._config = replace(self._config, codebooks=int(codebooks))
        return lambda _: [message]

    def _end_message(self) -> _Messages:
        self._ending = True
        return lambda _: [text_message("end")]

    def _waits(self, error: TonewireError) -> Iterator[float]:
        """Before each attempt to reconnect. Only a server with the same model will do."""
        self._config = replace(self._config, fingerprint=self.ready.fingerprint)
        return backoff(self._reconnect_seconds if may_pass(error) else 0)

    def _relink(self, link: _Link, broke_at: float) -> Reconnected:
        old, self._link = self._link.conversation, link
        self._earlier_code_bytes += old.code_bytes
        if self.ready.mode == "listen":
            return Reconnected(time.monotonic() - broke_at)
        return Reconnected(max(old.sent_seconds - old.answered_seconds, 0))

    @contextmanager
    def _translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, ValueError, WebSocketException) as error:
            if isinstance(error, TonewireError):
                raise
            status = error.response.status_code if isinstance(error, InvalidStatus) else None
            if status == HTTPStatus.SERVICE_UNAVAILABLE:
                raise ProtocolError("busy", "the server is starting or stopping") from error
            refused = isinstance(error, ConnectionRefusedError)
            cause = "no server is there (start one with: tonewire serve)" if refused else error
            raise ConnectError(
                f"{self._options['uri']}: {doing}: {str(cause) or 'timed out'}"
            ) from error


class AsyncClient(_Base):
    """`async with AsyncClient(url, config) as client:` opens one stream.

    Iterating gives events and ends with `Done`. It raises `ProtocolError` if the server refuses
    something and `ConnectError` if it goes away. With `reconnect_seconds`, it first dials again
    for that long, and yields `Reconnected`; what is sent meanwhile is dropped, as suits live
    audio. `prior` is for `entropy`, with a server whose prior is not the bundled one.
    """

    async def __aenter__(self) -> Self:
        self._link = await self._dial()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reconnect_seconds = 0
        await self._link.closer.aclose()

    async def send_audio(self, audio: ArrayLike) -> bool:
        """Send float [samples, channels]. Return False if the stream is over; iterate for why."""
        return await self._send(lambda conversation: conversation.audio_messages(audio))

    async def send_codes(self, codes: ArrayLike, frame: int | None = None) -> bool:
        """Send [frames, codebooks]. A `frame` number that skips ahead makes a concealed gap."""
        return await self._send(lambda conversation: conversation.code_messages(codes, frame))

    async def set_codebooks(self, codebooks: int) -> bool:
        """Change the bitrate, from the next frame that the server completes."""
        return await self._send(self._set_message(codebooks))

    async def end(self) -> bool:
        return await self._send(self._end_message())

    def abort(self) -> None:
        """Drop the connection without a word, as a failing network would."""
        self._link.socket.transport.abort()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while self._link.conversation.done is None:
            try:
                with self._translating("connection lost"):
                    event = self._link.conversation.receive(await self._link.socket.recv())
            except TonewireError as error:
                event = await self._reconnect(error)
            if event:
                yield event

    async def _dial(self) -> _Link:
        async with AsyncExitStack() as stack:
            with self._translating("cannot connect"):
                socket = await stack.enter_async_context(connect_async(**self._options))
                with suppress(ConnectionClosed):  # a refusal is waiting to be read
                    await socket.send(start_message(self._config))
                first = await asyncio.wait_for(socket.recv(), _READY_SECONDS)
            return _Link(socket, Conversation(first, self._prior), stack.pop_all())

    async def _reconnect(self, error: TonewireError) -> Reconnected:
        broke_at = time.monotonic()
        for seconds in self._waits(error):
            await self._link.closer.aclose()
            await asyncio.sleep(seconds)
            try:
                event = self._relink(await self._dial(), broke_at)
            except TonewireError as refusal:
                if may_pass(refusal):
                    continue
                error = refusal
                break
            if self._ending:
                await self.end()
            return event
        self._reconnect_seconds = 0
        raise error

    async def _send(self, messages: _Messages) -> bool:
        socket, conversation, _ = self._link
        with suppress(ConnectionClosed):
            for message in messages(conversation):
                await socket.send(message)
            return True
        return self._reconnect_seconds > 0 and conversation.done is None


class Client(_Base):
    """`with Client(url, config) as client:` is `AsyncClient` for threads."""

    def __enter__(self) -> Self:
        self._link = self._dial()
        return self

    def __exit__(self, *_: object) -> None:
        self._reconnect_seconds = 0
        self._link.closer.close()

    def send_audio(self, audio: ArrayLike) -> bool:
        return self._send(lambda conversation: conversation.audio_messages(audio))

    def send_codes(self, codes: ArrayLike, frame: int | None = None) -> bool:
        return self._send(lambda conversation: conversation.code_messages(codes, frame))

    def set_codebooks(self, codebooks: int) -> bool:
        return self._send(self._set_message(codebooks))

    def end(self) -> bool:
        return self._send(self._end_message())

    def __iter__(self) -> Iterator[Event]:
        while self._link.conversation.done is None:
            try:
                with self._translating("connection lost"):
                    event = self._link.conversation.receive(self._link.socket.recv())
            except TonewireError as error:
                event = self._reconnect(error)
            if event:
                yield event

    def _dial(self) -> _Link:
        with ExitStack() as stack:
            with self._translating("cannot connect"):
                socket = stack.enter_context(connect_sync(**self._options))
                with suppress(ConnectionClosed):
                    socket.send(start_message(self._config))
                first = socket.recv(_READY_SECONDS)
            return _Link(socket, Conversation(first, self._prior), stack.pop_all())

    def _reconnect(self, error: TonewireError) -> Reconnected:
        broke_at = time.monotonic()
        for seconds in self._waits(error):
            self._link.closer.close()
            time.sleep(seconds)
            try:
                event = self._relink(self._dial(), broke_at)
            except TonewireError as refusal:
                if may_pass(refusal):
                    continue
                error = refusal
                break
            if self._ending:
                self.end()
            return event
        self._reconnect_seconds = 0
        raise error

    def _send(self, messages: _Messages) -> bool:
        socket, conversation, _ = self._link
        with suppress(ConnectionClosed):
            for message in messages(conversation):
                socket.send(message)
            return True
        return self._reconnect_seconds > 0 and conversation.done is None
