"""Carries a room to one listener's websocket. The room never waits for it."""

import asyncio

from ..codec.wire import Message, ProtocolError, Settings, parse_text, text_message
from .connection import Socket
from .rooms import Listener


class Outlet:
    """A listener that falls `lag_seconds` behind is dropped."""

    def __init__(
        self, socket: Socket, settings: Settings, frame_seconds: float, lag_seconds: float
    ) -> None:
        self._socket, self._lag_seconds = socket, lag_seconds
        self._outbox = asyncio.Queue[Message](round(lag_seconds / frame_seconds) + 16)
        self._overflowed = asyncio.Event()
        self.listener = Listener(settings, self._deliver)

    async def run(self, ready_message: str) -> None:
        await self._socket.send(ready_message)
        jobs = (self._forward(), self._ping(), self._await_overflow(), self._await_end())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        if errors := [error for task in done if (error := task.exception())]:
            raise errors[0]

    def done_message(self) -> str:
        totals = {"frames": self.listener.frames, "samples_out": self.listener.samples}
        return text_message("done", concealed_frames=0, samples_in=0, **totals)

    def _deliver(self, message: Message) -> None:
        try:
            self._outbox.put_nowait(message)
        except asyncio.QueueFull:
            self._overflowed.set()

    async def _forward(self) -> None:
        while True:
            await self._socket.send(await self._outbox.get())
            self._outbox.task_done()

    async def _ping(self) -> None:
        """The kernel would buffer hours of codes, so only a pong shows how far a listener is."""
        try:
            while True:
                await asyncio.sleep(self._lag_seconds / 2)
                async with asyncio.timeout(self._lag_seconds):
                    await (await self._socket.ping())
        except TimeoutError:
            raise self._too_slow() from None

    async def _await_overflow(self) -> None:
        await self._overflowed.wait()
        raise self._too_slow()

    async def _await_end(self) -> None:
        message = await self._socket.recv()
        if isinstance(message, bytes) or parse_text(message) != {"type": "end"}:
            raise ProtocolError("unexpected_message", "a listener sends nothing but end")
        await self._outbox.join()
        await self._socket.send(self.done_message())

    def _too_slow(self) -> ProtocolError:
        return ProtocolError("slow_reader", f"the listener fell {self._lag_seconds:g} s behind")
