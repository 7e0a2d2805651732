"""Carries one session over one websocket.

A single task reads a message, has its frames computed, sends the replies, and only then reads
on. So nothing queues here: a fast sender is held back by TCP, and a stalled one costs no work.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.protocol import State

from ..codec.wire import (
    CLOSE_CODES,
    MAX_MESSAGE_BYTES,
    Message,
    ProtocolError,
    text_message,
)
from .metrics import Metrics
from .rooms import Room
from .scheduler import Scheduler
from .session import Session

CLOSE_SECONDS = 5
_MAX_LEAD_SECONDS = 1
_ROOM_LEAD_SECONDS = 0.32

_LIBRARY_FAILURES: dict[int, tuple[str, str]] = {
    CloseCode.MESSAGE_TOO_BIG: ("too_large", f"a message may hold {MAX_MESSAGE_BYTES} bytes"),
    CloseCode.INVALID_DATA: ("bad_json", "a text message is not valid UTF-8"),
}


class Socket(ServerConnection):
    """Also sends our `error` message for the faults that websockets finds by itself."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fault: str | None = None
        self._fail, self.protocol.fail = self.protocol.fail, self._explain_and_fail  # type: ignore[method-assign]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # All of one read is parsed at once, and asyncio's 256 KiB of tiny messages would hold
        # the event loop for longer than a frame.
        if hasattr(transport, "max_size"):
            transport.max_size = 1 << 14

    def _explain_and_fail(self, code: CloseCode | int, reason: str = "") -> None:
        if code in _LIBRARY_FAILURES and self.protocol.state is State.OPEN:
            error = ProtocolError(*_LIBRARY_FAILURES[code])
            self.protocol.send_text(error.to_text().encode())
            self.fault = error.code
        self._fail(code, reason)

    async def finish(self, error: ProtocolError | None) -> None:
        """Say why, if there is an error, and close, whether or not the client cooperates."""
        discarding = asyncio.create_task(self._discard_input())
        try:
            with suppress(ConnectionClosed):
                async with asyncio.timeout(CLOSE_SECONDS):
                    if error:
                        await self.send(error.to_text())
                    await self.close(*((CLOSE_CODES[error.code], error.code) if error else ()))
        except TimeoutError:
            self.transport.abort()
        finally:
            discarding.cancel()

    async def _discard_input(self) -> None:
        """The client's answer to our close may wait behind audio that nobody will read."""
        with suppress(ConnectionClosed):
            while True:
                await self.recv(decode=False)


class Stream:
    def __init__(
        self,
        socket: Socket,
        session: Session,
        scheduler: Scheduler,
        metrics: Metrics,
        room: Room | None,
        *,
        frame_seconds: float,
        idle_seconds: float,
    ) -> None:
        self._socket, self._session, self._scheduler = socket, session, scheduler
        self._metrics, self._frames = metrics, metrics.frames.labels(session.settings.mode)
        self._frame_seconds, self._idle_seconds = frame_seconds, idle_seconds
        self._room, self._deadline = room, 0.0
        self._pong: asyncio.Future[float] | None = None
        self._waited_seconds = 0.0  # for input, since the last ping

    async def run(self) -> None:
        session = self._session
        await self._send([session.ready_message])
        while not session.finished:
            session.receive(await self._receive())
            while session.due:
                await self._step()
        await self._send([session.done_message()])

    async def _step(self) -> None:
        if self._room and (early := self._deadline - time.monotonic() - _ROOM_LEAD_SECONDS) > 0:
            await asyncio.sleep(early)  # listeners can take a room only at the pace of speech
        # A live stream's frame is due now. One that runs ahead of the clock is due later, and
        # so gets only the time that the live ones leave.
        now, before = time.monotonic(), self._session.frames
        deadline = min(max(self._deadline, now), now + _MAX_LEAD_SECONDS)
        self._deadline = deadline + self._frame_seconds
        messages, queued, computed = await self._scheduler.step(self._session, deadline)

        if self._room:
            self._room.broadcast(self._session.for_room)
            self._session.for_room.clear()
        self._frames.inc(self._session.frames - before)
        self._metrics.queue_wait.observe(queued)
        self._metrics.step_time.observe(computed)
        if time.monotonic() > self._deadline:
            self._metrics.late_frames.inc()
        if self._session.settings.timing and self._session.frames > before:
            times = {"queue_ms": round(1000 * queued, 3), "compute_ms": round(1000 * computed, 3)}
            messages.append(text_message("timing", frame=before, **times))
        await self._send(messages)

    async def _send(self, messages: list[Message]) -> None:
        try:
            async with asyncio.timeout(self._idle_seconds):
                for message in messages:
                    await self._socket.send(message)
                await self._check_reading()
        except TimeoutError:
            raise self._not_reading() from None

    async def _receive(self) -> Message:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._idle_seconds):
                message = await self._socket.recv()
        except TimeoutError:
            raise ProtocolError("timeout", f"no message for {self._idle_seconds:g} s") from None
        self._waited_seconds += time.monotonic() - began
        return message

    async def _check_reading(self) -> None:
        """Ping, since the kernel would buffer hours of codes before a send ever blocked.

        Only time spent waiting for input counts against the answer. A plain keepalive would
        drop a fast sender, whose pong stands behind minutes of its own audio.
        """
        if self._pong is not None and not self._pong.done():
            if self._waited_seconds > self._idle_seconds:
                raise self._not_reading()
        elif self._waited_seconds > self._idle_seconds / 4:
            self._pong, self._waited_seconds = asyncio.ensure_future(await self._socket.ping()), 0

    def _not_reading(self) -> ProtocolError:
        return ProtocolError("slow_reader", f"the client read nothing for {self._idle_seconds:g} s")
