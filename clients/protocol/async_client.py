"""The Python client, for asyncio."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from numpy.typing import ArrayLike

from ...codec import InputError, Prior, TonewireError
from ...codec.wire import (
    ConnectError,
    Done,
    Event,
    Message,
    Ready,
    Reconnected,
    StreamConfig,
)
from ...codec.wire.line.endpoint import LineStatus
from .address import DEFAULT_URL, socket_options, socket_url
from .connection import Connection, open_stream
from .reconnect import backoff, is_retryable
from .rtp_connection import RtpConnection
from .traffic import Traffic

State = Literal["open", "stalled", "reconnecting", "closed"]


class ClientProperties:
    """What `AsyncClient` and `Client` both tell."""

    _client: "AsyncClient"

    @property
    def ready(self) -> Ready:
        """The server's model, and the settings in force."""
        return self._client._connection.conversation.ready

    @property
    def state(self) -> State:
        """`stalled`: a call with a `transport` has heard nothing of its server for some seconds."""
        if self._client._is_over or self._client._is_done:
            return "closed"
        if self._client._redialling:
            return "reconnecting"
        return "stalled" if self._client._connection.is_stalled else "open"

    @property
    def code_bytes(self) -> int:
        """The size of this client's own code messages so far, sent or received."""
        return self._client._earlier_code_bytes + self._client._connection.conversation.code_bytes

    @property
    def bytes_sent(self) -> int:
        """All that it has sent: the TCP payload, but for what TLS adds."""
        return self._client._traffic.sent

    @property
    def bytes_received(self) -> int:
        """All that it has received, counted like `bytes_sent`."""
        return self._client._traffic.received

    @property
    def ip_bytes(self) -> tuple[int, int]:
        """All that it has sent, and received, as IP packets. Only on Linux is TCP's share exact."""
        return self._client._traffic.ip_sent, self._client._traffic.ip_received

    @property
    def line(self) -> LineStatus | None:
        """In a call with a `transport`: the one in use, and the line's loss and delay."""
        return self._client._connection.line

    @property
    def waited_seconds(self) -> float:
        """In a call with a `transport`: how long the last event had lain unread."""
        return self._client._connection.waited_seconds


class AsyncClient(ClientProperties):
    """One stream, one end of a room, or one member of a call. `async with` opens it.

    Send from one task and iterate from another: the server stops reading from a client that does
    not read. Iterating gives events and ends with `Done`. Every send returns False once the stream
    is over, and iterating then raises the reason.

    Args:
        url: The server: `HOST:PORT`, a `ws://` or `wss://` address, or the web page's.
        config: What to ask for. None: a round trip in the model's own format.
        ca_file: A certificate to trust for `wss://`.
        prior: For `entropy`, with a server whose prior is not the bundled one.
        reconnect_seconds: How long to dial again after the connection breaks, before giving up.
            Iterating then yields `Reconnected`. What is sent meanwhile is dropped, as suits live
            audio.

    Raises:
        ProtocolError: The server refused something.
        ConnectError: It cannot be reached, or went away.

    Example:
        async with AsyncClient("127.0.0.1:8765", StreamConfig(mode="encode")) as client:
            await client.send_audio(audio)
            await client.end()
            events = [event async for event in client]
    """

    _connection: Connection
    _lost: Connection

    def __init__(
        self,
        url: str = DEFAULT_URL,
        config: StreamConfig | None = None,
        *,
        ca_file: Path | None = None,
        prior: Prior | None = None,
        reconnect_seconds: float = 0,
    ) -> None:
        self._client = self
        self._config = config or StreamConfig()
        self._url = socket_url(url, self._config)
        self._options = socket_options(self._url, ca_file)
        self._prior = prior
        self._reconnect_seconds = reconnect_seconds
        self._traffic = Traffic()
        self._earlier_code_bytes = 0
        self._redialling: asyncio.Task[Reconnected] | None = None
        self._is_muted = False
        self._is_ending = False
        self._is_done = False
        self._is_over = False

    async def __aenter__(self) -> Self:
        self._connection = await self._dial()
        self._is_over = self._is_done = self._is_ending = self._is_muted = False
        self._redialling = None
        return self

    async def __aexit__(self, failure: object = None, *_: object) -> None:
        self._is_over = True
        if self._redialling:
            self._redialling.cancel()
            await asyncio.gather(self._redialling, return_exceptions=True)
        try:
            if failure is None:
                await self._connection.finish()
        finally:
            await self._connection.close()

    async def send_audio(self, audio: ArrayLike) -> bool:
        """Send float [samples, channels] of any length. Raises `InputError` for other data."""
        return await self._send(self._connection.conversation.audio_messages(audio))

    async def send_codes(self, codes: ArrayLike, frame: int | None = None) -> bool:
        """Send [frames, codebooks]. A `frame` number that skips ahead makes a concealed gap."""
        count = self._config.codebooks or 1
        if count > 1 and getattr(codes, "shape", None) == (count, 1):
            raise InputError(
                f"codes are [frames, codebooks], and this stream has {count} codebooks, so "
                f"[{count}, 1] looks transposed; pass codes.T, or call set_codebooks(1) first"
            )
        return await self._sent(self._connection.send_codes(codes, frame))

    async def set_codebooks(self, codebooks: int) -> bool:
        """Change the bitrate, from the next frame that the server completes."""
        message = self._connection.conversation.set_message(codebooks)
        self._config = replace(self._config, codebooks=codebooks)
        return await self._send([message])

    async def set_muted(self, muted: bool) -> bool:
        """Tell the others in a call that you have stopped, or started, sending codes."""
        if self.ready.mode != "call":
            raise InputError("only a member of a call can be muted")
        self._is_muted = bool(muted)
        return await self._sent(self._connection.set_muted(self._is_muted))

    async def flush(self) -> bool:
        """Have all the audio sent so far delivered, and go on. `Flushed` follows it."""
        return await self._sent(self._connection.flush())

    async def clear(self) -> bool:
        """Drop what was sent but is not yet played. `Cleared` marks the place."""
        return await self._sent(self._connection.clear())

    async def end(self) -> bool:
        """Ask for what remains, and then `Done`."""
        self._is_ending = True
        return await self._sent(self._connection.end())

    def abort(self) -> None:
        """Drop the connection without a word, as a failing network would."""
        self._connection.abort()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while event := await self._next_event():
            yield event

    async def _next_event(self) -> Event | None:
        """None after `Done`."""
        while not self._is_done:
            if self._redialling:
                return await self._await_redial(self._redialling)
            try:
                event = await self._connection.receive(watch_for_silence=self._may_reconnect)
            except TonewireError as error:
                if not (self._may_reconnect and is_retryable(error)):
                    self._is_over = True
                    raise
                self._lost = self._connection
                self._redialling = asyncio.create_task(self._redial(error))
                continue
            if event:
                self._is_done = isinstance(event, Done)
                return event
        return None

    @property
    def _may_reconnect(self) -> bool:
        return self._reconnect_seconds > 0 and not self._is_over

    async def _await_redial(self, task: asyncio.Task[Reconnected]) -> Event:
        """The redial is a task of its own, so that closing the client can cancel it."""
        if event := await self._lost.receive_while(task):
            return event
        self._redialling = None
        if task.cancelled():
            raise ConnectError(f"{self._url}: the client was closed while it was reconnecting")
        return task.result()

    async def _redial(self, error: TonewireError) -> Reconnected:
        broke_at = time.monotonic()
        lost = self._lost.conversation
        self._lost.give_up()
        self._config = replace(
            self._config, fingerprint=lost.ready.fingerprint, resume=lost.ready.resume
        )
        for seconds in backoff(self._reconnect_seconds):
            await asyncio.sleep(seconds)
            try:
                self._connection = await self._dial(self._lost)
            except TonewireError as refusal:
                if is_retryable(refusal):
                    continue
                error = refusal
                break
            self._lost.abort()
            self._earlier_code_bytes += lost.code_bytes
            await self._restore()
            return Reconnected(self._lost.lost_seconds(broke_at))
        self._lost.abort()
        self._is_over = True
        raise error

    async def _restore(self) -> None:
        """Repeat, on a new connection, what `start` cannot say."""
        if self._is_muted or self._config.resume:  # the old one may have missed an unmuting
            await self.set_muted(self._is_muted)
        if self._is_ending:
            await self.end()

    async def _dial(self, lost: Connection | None = None) -> Connection:
        url, config, traffic = self._url, self._config, self._traffic
        began = time.monotonic()
        socket, conversation = await open_stream(url, self._options, config, self._prior, traffic)
        connection = (
            RtpConnection(url, socket, conversation, traffic)
            if conversation.ready.transport
            else Connection(url, socket, conversation)
        )
        try:
            await connection.start(config.line, began, lost)
        except BaseException:
            connection.abort()
            raise
        return connection

    async def _send(self, messages: Iterable[Message]) -> bool:
        return await self._sent(self._connection.send(messages))

    async def _sent(self, sending: Awaitable[bool]) -> bool:
        """What is dropped while reconnecting does not end the stream."""
        conversation = self._connection.conversation
        return await sending or (self._may_reconnect and conversation.done is None)
