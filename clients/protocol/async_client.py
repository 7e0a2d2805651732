"""The Python client, for asyncio."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from numpy.typing import ArrayLike

from ...codec import InputError, Prior, TonewireError
from ...codec.wire import ConnectError, Event, Message, Ready, Reconnected, StreamConfig
from ...codec.wire.protocol import END, FLUSH, text_message
from .address import DEFAULT_URL, socket_options, socket_url
from .caller import LineStatus
from .connection import Connection, Events, as_connect_error, dialling
from .conversation import Conversation
from .reconnect import backoff, is_retryable
from .rtp_connection import RtpConnection, find_addresses
from .traffic import Traffic

State = Literal["open", "stalled", "reconnecting", "closed"]

_STALLED_SECONDS = 5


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
        client = self._client
        if client._connection.conversation.done:
            return "closed"
        is_quiet = time.monotonic() - client._connection.heard_at > _STALLED_SECONDS
        return "stalled" if client._state == "open" and client._rtp and is_quiet else client._state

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
        return rtp.caller.status(time.monotonic()) if (rtp := self._client._rtp) else None

    @property
    def waited_seconds(self) -> float:
        """In a call with a `transport`: how long the last event had lain unread."""
        return self._client._waited_seconds if self._client._rtp else 0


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
        self._waited_seconds = 0.0
        self._state: State = "closed"

    async def __aenter__(self) -> Self:
        self._events = Events()
        self._connection = await self._dial(self._config)
        self._is_muted = self._is_ending = False
        self._state = "open"
        self._reading = asyncio.create_task(self._read())
        self._reading.add_done_callback(self._end_events)
        try:
            if self._rtp:
                await self._rtp.await_path(self._url)
        except BaseException as failure:
            await self.__aexit__(failure)
            raise
        return self

    async def __aexit__(self, failure: object = None, *_: object) -> None:
        try:
            if failure is None and self._state == "open" and self._has_unsent:
                if not self._is_ending:
                    await self.end()
                while self._has_unsent:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        finally:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)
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
        return await self._send(self._connection.conversation.code_messages(codes, frame))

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
        return await self._send([text_message("set", muted=self._is_muted)])

    async def flush(self) -> bool:
        """Have all the audio sent so far delivered, and go on. `Flushed` follows it."""
        return await self._send([FLUSH])

    async def clear(self) -> bool:
        """Drop what was sent but is not yet played. `Cleared` marks the place."""
        return await self._send([self._connection.conversation.clear_message()])

    async def end(self) -> bool:
        """Ask for what remains, and then `Done`."""
        self._is_ending = True
        return await self._send([END])

    def abort(self) -> None:
        """Drop the connection without a word, as a failing network would."""
        self._connection.abort()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while event := await self._next_event():
            yield event

    async def _next_event(self) -> Event | None:
        """None after `Done`."""
        came_at, event = await self._events.get()
        self._events.task_done()
        self._waited_seconds = time.monotonic() - came_at
        if event is None:
            self._events.put_nowait((came_at, None))
            if not self._reading.cancelled():
                self._reading.result()
            elif not self._connection.conversation.done:
                raise ConnectError(f"{self._url}: the client was closed")
        return event

    @property
    def _rtp(self) -> RtpConnection | None:
        return self._connection if isinstance(self._connection, RtpConnection) else None

    @property
    def _has_unsent(self) -> bool:
        """Whether a call's timeline still holds speech, which goes at its own pace."""
        return self.state != "closed" and self._rtp is not None and self._rtp.caller.has_unsent

    async def _send(self, messages: Iterable[Message]) -> bool:
        """What is dropped while reconnecting does not end the stream."""
        is_sent = await self._connection.send(messages)
        return is_sent or (self._reconnect_seconds > 0 and self.state != "closed")

    async def _read(self) -> None:
        """From one connection after another, until `done`."""
        may_reconnect = self._reconnect_seconds > 0
        while True:
            try:
                with as_connect_error(self._url, "connection lost"):
                    return await self._connection.read(gives_up=may_reconnect)
            except TonewireError as error:
                if not (may_reconnect and is_retryable(error)):
                    raise
                await self._reconnect(error)

    def _end_events(self, reading: asyncio.Task[None]) -> None:
        if self._state == "reconnecting" or (not reading.cancelled() and reading.exception()):
            self._connection.abort()
        self._state = "closed"
        self._events.put_nowait((time.monotonic(), None))

    async def _reconnect(self, error: TonewireError) -> None:
        self._state = "reconnecting"
        lost, ready = self._connection, self.ready
        lost.give_up()
        config = replace(self._config, fingerprint=ready.fingerprint, resume=ready.resume)
        for seconds in backoff(self._reconnect_seconds):
            await asyncio.sleep(seconds)
            try:
                self._connection = await self._dial(config, lost)
                break
            except TonewireError as refusal:
                if not is_retryable(refusal):
                    raise
        else:
            raise error
        lost.abort()
        self._state = "open"
        self._earlier_code_bytes += lost.conversation.code_bytes
        lost_seconds = max(lost.conversation.sent_seconds - lost.conversation.answered_seconds, 0)
        if ready.mode in ("listen", "call"):
            lost_seconds = time.monotonic() - lost.heard_at
        self._events.put_nowait((time.monotonic(), Reconnected(lost_seconds)))
        # What `start` cannot say. The old connection may have missed an unmuting.
        if self._is_muted or ready.resume:
            await self.set_muted(self._is_muted)
        if self._is_ending:
            await self.end()

    async def _dial(self, config: StreamConfig, lost: Connection | None = None) -> Connection:
        async with dialling(self._url, self._options, config, self._traffic) as (socket, first):
            conversation = Conversation(first, self._prior)
            if not conversation.ready.transport:
                return Connection(socket, conversation, self._events)
            addresses = await find_addresses(self._url, conversation.ready.datagrams, socket)
            return RtpConnection(socket, conversation, self._events, addresses, config.line, lost)
