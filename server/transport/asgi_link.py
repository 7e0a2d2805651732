"""A websocket that a host app's server carries."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from starlette.types import Receive, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from ...codec.wire import MAX_MESSAGE_BYTES, Message, ProtocolError
from ...codec.wire.protocol import KEEPALIVE
from .link import MAX_UNSENT_BYTES, WRITE_BUFFER_BYTES, Disconnected, Link, too_large


class AsgiLink(Link):
    """One task reads and one writes. ASGI has no pings, so those are left to the host's server."""

    def __init__(self, websocket: WebSocket) -> None:
        super().__init__(*(websocket.client or ("?", 0)))
        self._outbox = deque[Message | tuple[int, str]]()  # a tuple is a close code and reason
        self._unsent_bytes = 0
        self._has_output = asyncio.Event()
        self._may_read = asyncio.Event()
        self._may_read.set()
        self._reader = asyncio.create_task(self._read(websocket.receive))
        self._writer = asyncio.create_task(self._write(websocket.send))

    def send(self, messages: Iterable[Message]) -> None:
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            self.fail(ProtocolError("slow_reader", "the client does not read what it is sent"))
        elif not self._writer.done():
            for message in map(self.outgoing, messages):
                self._outbox.append(message)
                self._unsent_bytes += len(message)
            self._has_output.set()
            self._set_blocked(self._unsent_bytes > WRITE_BUFFER_BYTES)

    def ping(self) -> None:
        pass

    def probe(self) -> None:
        self.send([KEEPALIVE])

    async def close(self, code: int, reason: str, seconds: float) -> None:
        self._outbox.append((code, reason))
        self._has_output.set()
        await asyncio.wait([self._writer], timeout=seconds)

    def abort(self) -> None:
        self.fail(Disconnected())
        self._reader.cancel()
        self._writer.cancel()

    def _update_reading(self) -> None:
        if self._should_read:
            self._may_read.set()
        else:
            self._may_read.clear()

    async def _read(self, receive: Receive) -> None:
        while (event := await receive())["type"] == "websocket.receive":
            message = event["bytes"] if event.get("text") is None else event["text"]
            if len(message) > MAX_MESSAGE_BYTES:
                self.fail(too_large())
            self._deliver(message)
            await self._may_read.wait()
        self.fail(Disconnected())

    async def _write(self, send: Send) -> None:
        with suppress(WebSocketDisconnect, OSError, RuntimeError):  # all say that it is closed
            while True:
                while not self._outbox:
                    self._has_output.clear()
                    await self._has_output.wait()
                message = self._outbox.popleft()
                if isinstance(message, tuple):
                    code, reason = message
                    await send({"type": "websocket.close", "code": code, "reason": reason})
                    return
                key = "bytes" if isinstance(message, bytes) else "text"
                await send({"type": "websocket.send", key: message})
                self._unsent_bytes -= len(message)
                self._set_blocked(self._unsent_bytes > WRITE_BUFFER_BYTES)
        self.fail(Disconnected())
