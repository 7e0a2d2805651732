"""One HTTP request and its streamed answer, in the shape of a websocket.

The request's side is an iterator of the protocol's messages, and the answer's is an `Answer`. So
a stream over HTTP is the same session as any other.
"""

import asyncio
import json
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from typing import Protocol

from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Receive, Scope, Send

from ...codec.wire import Message, ProtocolError
from ...codec.wire.protocol import END
from ..access.gate import is_proxied
from .link import WRITE_BUFFER_BYTES, Disconnected, Link

log = logging.getLogger("tonewire.server")

# Many clients send their whole body before they read. So for as long as it is arriving, input is
# read ahead whether or not the answer is, and so much more of the answer may wait.
_UNREAD_ANSWER_BYTES = 1 << 20
_LIVE_BACKLOG_BYTES = 1 << 16
_SETTLE_SECONDS = 0.25  # in which a sender's pace shows


class Answer(Protocol):
    """Turns a session's binary messages into a response's body."""

    headers: dict[str, str]
    is_light: bool
    """Whether it is far smaller than the request's body, which may so be too much to buffer."""

    async def body(self, messages: list[bytes]) -> bytes: ...

    async def end(self) -> bytes: ...

    def last_words(self, error: ProtocolError) -> bytes:
        """What the body can say of an error, before it is cut off."""


class HttpLink(Link):
    """The status waits for the first output, so that an early error is an ordinary refusal.

    A later error cuts the connection with the body unfinished, which every HTTP client reports.

    Args:
        start: The session's `start` message.
        messages: Those that follow it, but for `end`. It is first read once the session is open.
        status_seconds: The longest that the status waits for input. None: as long as it takes.
    """

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        start: str,
        messages: AsyncGenerator[Message, None],
        answer: Answer,
        status_seconds: float | None,
    ) -> None:
        super().__init__(*(scope.get("client") or ("?", 0)))
        self.error: ProtocolError | None = None
        self.has_status = False
        self.is_complete = False
        self._request = HTTPConnection(scope)
        self._receive = receive
        self._send = send
        self._answer = answer
        self._outbox = deque[bytes]()
        self._unsent_bytes = 0
        self._is_arriving = True
        self._is_closing = False
        self._is_open = asyncio.Event()
        self._has_output = asyncio.Event()
        self._may_read = asyncio.Event()
        self._tasks = [asyncio.create_task(self._read(messages))]
        self._writer = asyncio.create_task(self._write(status_seconds))
        self._deliver(start)

    def watch_for_hang_up(self) -> None:
        """Call this once the request's body has been read, after which nothing else can come."""

        async def watch() -> None:
            await self._receive()
            if not self.is_complete:
                self._hang_up()

        self._is_arriving = False
        self._tasks.append(asyncio.create_task(watch()))

    def send(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if isinstance(message, bytes):
                self._outbox.append(message)
                self._unsent_bytes += len(message)
                self._has_output.set()
            elif (event := json.loads(message))["type"] == "ready":
                self._is_open.set()
            elif event["type"] == "error":
                own = self.failure if isinstance(self.failure, ProtocolError) else None
                self.error = own or ProtocolError(event["code"], event["message"])
        self._update_blocked()

    def ping(self) -> None:
        pass

    def probe(self) -> None:
        pass

    async def close(self, code: int, reason: str, seconds: float) -> None:
        self._is_closing = True
        self._has_output.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait([self._writer], timeout=seconds)

    def abort(self) -> None:
        self.fail(Disconnected())
        for task in (*self._tasks, self._writer):
            task.cancel()

    def _update_reading(self) -> None:
        if self._inbox_bytes < self._read_ahead_bytes:
            self._may_read.set()
        else:
            self._may_read.clear()

    def _update_blocked(self) -> None:
        most = _UNREAD_ANSWER_BYTES if self._is_arriving else WRITE_BUFFER_BYTES
        self._set_blocked(self._unsent_bytes > most)

    def _hang_up(self) -> None:
        self.fail(Disconnected())
        self._writer.cancel()

    async def _read(self, messages: AsyncGenerator[Message, None]) -> None:
        try:
            async with aclosing(messages):
                await self._is_open.wait()
                async for message in messages:
                    if self.blocked_since is not None and self._is_arriving:
                        self.blocked_since = time.monotonic()  # it will read when it has sent
                    self._deliver(message)
                    await self._may_read.wait()
            self._deliver(END)
        except ClientDisconnect:
            self._hang_up()
        except ProtocolError as error:
            self.fail(error)
        except Exception:
            log.exception("a stream's input failed")
            self.fail(ProtocolError("internal", "the server failed on this stream"))

    async def _write(self, status_seconds: float | None) -> None:
        try:
            await self._wait_for_output(status_seconds)
            await self._wait_for_a_proxy()
            if self.error is None:
                await self._write_answer()
        except OSError:  # how some servers say that the client has gone
            self.fail(Disconnected())
        except Exception:
            log.exception("a stream's answer failed")
            self.fail(ProtocolError("internal", "the server failed on this stream"))

    async def _wait_for_output(self, seconds: float | None) -> None:
        """Some clients send no input until they have the status."""
        while not self._has_output.is_set():
            was_open = self._is_open.is_set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_output.wait(), seconds)
            if was_open and self.idle_since is not None:
                return

    async def _wait_for_a_proxy(self) -> None:
        """Once it has the status, nginx stops for good if a write of the body would ever block.

        So a body that comes faster than it is coded, as a file does, is read before the status.
        """
        if not is_proxied(self._request):
            return
        if self._answer.is_light:
            await asyncio.sleep(_SETTLE_SECONDS)
        while self._is_arriving and self.blocked_since is None and not self._is_closing:
            is_file = "content-length" in self._request.headers
            if not is_file and self._inbox_bytes < _LIVE_BACKLOG_BYTES:
                return
            await asyncio.sleep(_SETTLE_SECONDS / 10)

    async def _write_answer(self) -> None:
        headers = [(name.encode(), value.encode()) for name, value in self._answer.headers.items()]
        self.has_status = True
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        while self._outbox or not self._is_closing:
            if not self._outbox:
                self._has_output.clear()
                await self._has_output.wait()
                continue
            messages = list(self._outbox)
            self._outbox.clear()
            await self._send_body(await self._answer.body(messages))
            self._unsent_bytes -= sum(map(len, messages))
            self._update_blocked()
        if self.error:
            await self._send_body(self._answer.last_words(self.error))
            return
        await self._send_body(await self._answer.end())
        self.is_complete = True
        await self._send({"type": "http.response.body"})

    async def _send_body(self, data: bytes) -> None:
        if data:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})
