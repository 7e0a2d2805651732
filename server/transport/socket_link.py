"""The stand-alone server's websockets: websockets' parser, driven straight by the event loop.

That costs a third of what its asyncio layer does for each message, and leaves the limits to us.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus

from starlette import types as asgi
from websockets import http11
from websockets.datastructures import Headers
from websockets.exceptions import InvalidHeaderValue, PayloadTooBig
from websockets.frames import Frame, Opcode
from websockets.protocol import SEND_EOF, State
from websockets.server import ServerProtocol

from ...codec.wire import MAX_MESSAGE_BYTES, Message, ProtocolError
from .frames import FrameReader, server_frame
from .link import MAX_UNSENT_BYTES, PEER_KEY, WRITE_BUFFER_BYTES, Disconnected, Link, too_large

# At debug level websockets logs every message, tokens included.
_SILENT = logging.Logger("tonewire.server.sockets", logging.CRITICAL)

# One read may hold tens of thousands of tiny frames. They are parsed in slices, with rests.
_SLICE_BYTES = 1 << 13
_FRAMES_WITHOUT_REST = 256
_REST_SECONDS_A_FRAME = 0.0002
_HANDSHAKE_HEADERS = (b"connection", b"upgrade", b"sec-websocket-key", b"sec-websocket-version")


class SocketLink(Link, asyncio.Protocol):
    """Takes a connection over from uvicorn, which has read its request for a websocket.

    Args:
        scope: The request.
        early: What the client sent after it.
    """

    def __init__(self, transport: asyncio.Transport, scope: asgi.Scope, early: bytes) -> None:
        super().__init__(*(scope["client"] or ("?", 0)))
        self._transport = transport
        self._scope = scope
        self._parser = ServerProtocol(state=State.OPEN, max_size=MAX_MESSAGE_BYTES, logger=_SILENT)
        self._reader = FrameReader(self._parser)
        self._status = HTTPStatus.INTERNAL_SERVER_ERROR  # of a refusal
        self._is_accepted = False
        self._unparsed = early
        self._fragments = bytearray()
        self._is_text = False
        self._is_reading = True
        self._is_writable = True
        self._is_lost = asyncio.Event()
        transport.set_protocol(self)
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)
        self._update_reading()

    # The handshake is the app's to accept or refuse, over ASGI. Messages then bypass ASGI.

    async def run(self, app: asgi.ASGIApp, close_seconds: float) -> None:
        scope = self._scope
        headers = Headers()
        for name, value in scope["headers"]:
            if name in _HANDSHAKE_HEADERS:
                with suppress(InvalidHeaderValue):  # the handshake then fails for want of it
                    headers[name.decode()] = value.decode("latin-1")
        request = http11.Request(scope["path"], headers, scope["method"])
        self._answer = self._parser.accept(request)
        scope.update(
            type="websocket", state={PEER_KEY: self}, extensions={"websocket.http.response": {}}
        )
        try:
            if self._answer.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                await app(scope, _connect, self._send_asgi)
            if not self._is_accepted:
                self._write(self._answer.serialize())
                self._transport.close()
                await self._wait_closed(close_seconds)
        finally:
            self.abort()
            scope.clear()

    async def _send_asgi(self, message: asgi.Message) -> None:
        match message["type"]:
            case "websocket.accept":
                self._write(self._answer.serialize())
                self._is_accepted = True
                self._parse_the_rest()
            case "websocket.http.response.start":
                self._status = HTTPStatus(message["status"])
            case "websocket.http.response.body":
                self._answer = self._parser.reject(self._status, message["body"].decode())
            case _:
                self._answer = self._parser.reject(HTTPStatus.FORBIDDEN, "")

    async def _wait_closed(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_lost.wait(), seconds)

    # Link

    def send(self, messages: Iterable[Message]) -> None:
        if self._parser.state is not State.OPEN:
            return
        if self.blocked_since and self._transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            self.fail(ProtocolError("slow_reader", "the client does not read what it is sent"))
            return
        if data := b"".join(map(server_frame, map(self.outgoing, messages))):
            self._write(data)

    def ping(self) -> None:
        if self._parser.state is State.OPEN:
            self._parser.send_ping(b"")
            self._flush()
            self.awaits_pong = True

    def probe(self) -> None:
        if self._parser.state is State.OPEN:
            self._parser.send_pong(b"")  # RFC 6455 allows one unasked, and it needs no answer
            self._flush()

    async def close(self, code: int, reason: str, seconds: float) -> None:
        if self._parser.state is State.OPEN:
            self._parser.send_close(code, reason)
            self._flush()
        await self._wait_closed(seconds)

    def abort(self) -> None:
        self._transport.abort()

    def _update_reading(self) -> None:
        should_read = self._is_accepted and self._should_read and not self._unparsed
        if should_read != self._is_reading and not self._transport.is_closing():
            self._is_reading = should_read
            if should_read:
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()

    # asyncio.Protocol

    def data_received(self, data: bytes) -> None:
        if self._unparsed or not self._is_accepted:
            self._unparsed += data
        else:
            self._parse(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_writable = False
        self._is_lost.set()
        self.fail(Disconnected())

    def pause_writing(self) -> None:
        self._set_blocked(True)

    def resume_writing(self) -> None:
        self._set_blocked(False)

    # Parsing

    def _parse(self, data: bytes) -> None:
        messages, data = self._reader.take_whole(data, _FRAMES_WITHOUT_REST)
        for message in messages:
            self._deliver(message)
        if not data:
            return
        frames = len(messages)
        for at in range(0, len(data), _SLICE_BYTES):
            if frames > _FRAMES_WITHOUT_REST:
                self._unparsed = data[at:]
                self._update_reading()
                self._loop.call_later(frames * _REST_SECONDS_A_FRAME, self._parse_the_rest)
                return
            parsed = self._reader.parse(data[at : at + _SLICE_BYTES])
            if self._parser.parser_exc:
                self._explain_failure()
            self._flush()
            frames += len(parsed)
            for frame in parsed:
                self._receive_frame(frame)

    def _parse_the_rest(self) -> None:
        data = self._unparsed
        self._unparsed = b""
        if not self._is_lost.is_set():
            self._parse(data)
            self._update_reading()

    def _receive_frame(self, frame: Frame) -> None:
        opcode = frame.opcode
        if opcode is Opcode.BINARY and frame.fin:
            self._deliver(bytes(frame.data))
        elif opcode is Opcode.PONG:
            self.heard_at = time.monotonic()
            self.awaits_pong = False
        elif opcode is Opcode.CLOSE:
            self.fail(Disconnected())
        elif opcode is not Opcode.PING:  # which the parser has answered
            self._receive_fragment(frame)

    def _receive_fragment(self, frame: Frame) -> None:
        if frame.opcode is not Opcode.CONT:
            self._is_text = frame.opcode is Opcode.TEXT
        self._fragments += frame.data
        if frame.fin:
            data = bytes(self._fragments)
            self._fragments.clear()
            try:
                self._deliver(data.decode() if self._is_text else data)
            except UnicodeDecodeError:
                self.fail(ProtocolError("bad_json", "a text message is not valid UTF-8"))

    def _explain_failure(self) -> None:
        """The parser has queued a close frame. Our `error` message must go out ahead of it."""
        if isinstance(self._parser.parser_exc, PayloadTooBig) and not self.failure:
            error = too_large()
            self._write(Frame(Opcode.TEXT, error.to_text().encode()).serialize(mask=False))
            self.fail(error)
        self.fail(Disconnected())

    def _flush(self) -> None:
        if not (pieces := self._parser.data_to_send()):
            return
        self._write(b"".join(pieces))
        if pieces[-1] == SEND_EOF and self._is_writable:
            self._is_writable = False
            # Closing outright, with input unread, would reset the connection and lose our words.
            if self._transport.can_write_eof() and not self._transport.is_closing():
                self._transport.write_eof()
            else:
                self._transport.close()

    def _write(self, data: bytes) -> None:
        if self._is_writable and not self._transport.is_closing():
            self._transport.write(data)


async def _connect() -> asgi.Message:
    return {"type": "websocket.connect"}
