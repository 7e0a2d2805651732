"""A client that costs as little as possible, since the load shares its cores with the server."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast
from weakref import WeakKeyDictionary

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.uri import parse_uri

from ...codec import TonewireError
from ...codec.wire import (
    ConnectError,
    Done,
    Event,
    Message,
    ProtocolError,
    Ready,
    StreamConfig,
    parse_event,
    parse_ready,
    start_message,
)
from ...server.transport.frames import FrameReader
from ..protocol.address import socket_url, tls_context
from ..protocol.connection import as_connect_error

_TICK_SECONDS = 0.004


def framed(message: Message) -> bytes:
    """A client's message as its bytes on the connection, which can be made ahead of time."""
    if isinstance(message, str):
        return Frame(Opcode.TEXT, message.encode()).serialize(mask=True)
    return Frame(Opcode.BINARY, message).serialize(mask=True)


class _Ticker:
    """Runs callbacks on a grid of 4 ms. A timer for each message would cost more than its send."""

    def __init__(self) -> None:
        self._due: dict[int, list[Callable[[], None]]] = {}

    def call_at(self, when: float, callback: Callable[[], None]) -> None:
        tick = round(when / _TICK_SECONDS)
        if tick not in self._due:
            self._due[tick] = []
            wait = tick * _TICK_SECONDS - time.perf_counter()
            asyncio.get_running_loop().call_later(wait, self._run, tick)
        self._due[tick].append(callback)

    def _run(self, tick: int) -> None:
        for callback in self._due.pop(tick):
            callback()


_tickers = WeakKeyDictionary[asyncio.AbstractEventLoop, _Ticker]()


class Probe(asyncio.Protocol):
    """Hands each message to a callback as it arrives. Binary ones are not decoded."""

    transport: asyncio.Transport

    def __init__(self, url: str, config: StreamConfig) -> None:
        loop = asyncio.get_running_loop()
        self.on_message: Callable[[bytes | Event], None] = lambda _: None
        self.ready: asyncio.Future[Ready] = loop.create_future()
        self.done: asyncio.Future[None] = loop.create_future()
        self.parser = ClientProtocol(parse_uri(url))
        self._reader: FrameReader | None = None  # once the handshake is over
        self._url = url
        self._config = config

    def repeat(self, send: Callable[[int], None], count: int, start: float, every: float) -> None:
        """Call `send(n)` for each n below `count`, at `start + n * every` by `perf_counter`."""
        ticker = _tickers.setdefault(asyncio.get_running_loop(), _Ticker())
        sent = 0

        def tick() -> None:
            nonlocal sent
            if not self.done.done():
                send(sent)
                sent += 1
                if sent < count:
                    ticker.call_at(start + sent * every, tick)

        ticker.call_at(start, tick)

    def write(self, data: bytes) -> None:
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.parser.send_request(self.parser.connect())
        self.write(b"".join(self.parser.data_to_send()))

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._messages_in(data):
                if isinstance(message, bytes):
                    self.on_message(message)
                else:
                    self._receive_text(message)
        except TonewireError as error:
            self._finish(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish(ConnectError(f"{self._url}: connection lost"))

    def cut(self) -> None:
        """Vanish, as a failing network would."""
        self._finish(None)
        self.transport.abort()

    def _messages_in(self, data: bytes) -> list[Message]:
        messages: list[Message] = []
        if self._reader is None:  # the server says nothing more until it has our `start`
            self.parser.receive_data(data)
            for event in self.parser.events_received():
                if isinstance(event, Response):
                    self._begin(event)
            return messages
        messages, data = self._reader.take_whole(data, len(data))
        if data:
            for frame in self._reader.parse(data):
                if frame.opcode is Opcode.BINARY:
                    messages.append(bytes(frame.data))
                elif frame.opcode is Opcode.TEXT:
                    messages.append(bytes(frame.data).decode())
            self.write(b"".join(self.parser.data_to_send()))
        return messages

    def _begin(self, response: Response) -> None:
        if response.status_code == 503:
            raise ProtocolError("busy", "the server is starting or stopping")
        if self.parser.handshake_exc:
            raise ConnectError(f"{self._url}: cannot connect: {self.parser.handshake_exc}")
        self._reader = FrameReader(self.parser)
        self.write(framed(start_message(self._config)))

    def _receive_text(self, text: str) -> None:
        if not self.ready.done():
            self.ready.set_result(parse_ready(text))
        elif isinstance(event := parse_event(text), Done):
            self._finish(None)
        elif event:
            self.on_message(event)

    def _finish(self, error: TonewireError | None) -> None:
        waited_for = self.done if self.ready.done() else self.ready
        if waited_for.done() or (self.ready.done() and self.ready.exception()):
            return
        if error:
            waited_for.set_exception(error)
        else:
            self.done.set_result(None)


@dataclass(frozen=True)
class Target:
    """A server to load."""

    url: str
    token: str | None = None
    ca_file: Path | None = None

    async def open(self, config: StreamConfig) -> Probe:
        """Connect and wait for `ready`. Raises as a client does. Close its transport when done."""
        url = socket_url(self.url, config)
        with as_connect_error(self.url, "cannot connect"):
            probe = Probe(url, replace(config, token=self.token))
            uri = probe.parser.uri
            tls = tls_context(self.ca_file) if uri.secure else None
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: probe, uri.host, uri.port, ssl=tls)
            try:
                await asyncio.wait_for(asyncio.shield(probe.ready), 30)
            except BaseException:
                probe.transport.abort()
                raise
        return probe
