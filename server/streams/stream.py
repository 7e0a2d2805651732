"""Carries one session over one link.

A single task takes a message, has its frames computed, sends the replies, and only then takes
the next. So a fast sender fills the link's inbox and is then held back by TCP, and a client that
does not read costs no work.
"""

import asyncio
import logging
import time

from ...codec.wire import Cleared, Flushed, Message, Overload, ProtocolError, event_message
from ..groups.rooms import Room
from ..metrics import Metrics
from ..transport.link import Link
from .clear_queue import ClearQueue
from .overload import LATE_SECONDS, OverloadMonitor
from .pacing import MAX_LEAD_SECONDS, Deadlines, RoomPace
from .scheduler import Scheduler, Step
from .session import Session

log = logging.getLogger("tonewire.server")

_NOTICE_INTERVAL_SECONDS = 1
_LIVE_BACKLOG_SECONDS = 0.3  # a long message, or a few that the network held up
_JUDGING_INTERVAL_SECONDS = 0.25  # it walks the inbox, just when there is no time to spare


class Stream:
    def __init__(
        self,
        link: Link,
        session: Session,
        room: Room | None,
        scheduler: Scheduler,
        metrics: Metrics,
        overload: OverloadMonitor,
    ) -> None:
        self._link = link
        self._session = session
        self._room = room
        self._scheduler = scheduler
        self._metrics = metrics
        self._overload = overload
        self._frames_metric = metrics.frames.labels(session.settings.mode)
        self._frame_seconds = session.ready.frame_seconds
        self._clears = ClearQueue(link)
        self._deadlines = Deadlines(self._frame_seconds)
        self._pace = RoomPace(self._frame_seconds)
        self._arrived_at = 0.0  # of the session's latest input
        self._cost_seconds: float | None = None
        self._judged_at = 0.0
        self._warned_at: float | None = None

    async def run(self) -> None:
        """Returns after `done`."""
        self._link.admit(self._intercept)
        # In a task of its own, or each wake would pass through all the routes' coroutines.
        await asyncio.create_task(self._carry())

    async def _carry(self) -> None:
        while not self._session.finished:
            await self._wait_for_work()
            await self._step()
        self._link.send([event_message(self._session.done())])

    def _intercept(self, message: Message) -> bool:
        """Most PCM does not complete a frame, so it goes to the session without waking the task."""
        link = self._link
        if isinstance(message, str):
            is_handled = self._clears.intercept(message)
            if is_handled and link.idle_since is not None:
                self._pace.pause()
            return is_handled
        if link.idle_since is None or link.inbox or self._clears.has_clear:
            return False
        self._session.receive(message)
        if self._session.due:
            self._arrived_at = link.heard_at
            link.idle_since = None
            link.wake()
        return True

    async def _wait_for_work(self) -> None:
        link = self._link
        session = self._session
        while True:
            link.check()
            self._feed_session()
            now = time.monotonic()
            if link.blocked_since is not None:
                await link.wait()
                self._deadlines.restart(time.monotonic())
            elif not session.due:
                link.idle_since = now
                await link.wait()
                link.idle_since = None
                self._deadlines.waited(time.monotonic() - now)
            elif (early := self._seconds_early(now)) > 0:
                await link.wait(early)
                self._deadlines = Deadlines(self._frame_seconds)
                self._arrived_at = time.monotonic()
            else:
                return

    def _feed_session(self) -> None:
        while self._clears.take_clear():
            self._session.on_clear()
            self._arrived_at = time.monotonic()
            self._deadlines = Deadlines(self._frame_seconds)
        while self._link.inbox and not self._session.due:
            if arrival := self._clears.take():
                self._session.receive(arrival.message)
                self._arrived_at = max(self._arrived_at, arrival.at)

    def _seconds_early(self, now: float) -> float:
        if self._room is None or self._session.is_clearing or not self._session.input.has_frame:
            return 0
        return self._pace.seconds_early(now, self._backlog_seconds)

    def _backlog_seconds(self, enough: float) -> float:
        """The length of the input that is waiting, counted no further than `enough`."""
        if self._link.is_backed_up:
            return enough
        waiting = self._session.input
        seconds = waiting.seconds
        for message, _ in self._link.inbox:
            if seconds >= enough:
                break
            if isinstance(message, bytes):
                seconds += waiting.seconds_in(message)
        return min(seconds, enough)

    def _is_ahead(self, due_at: float) -> bool:
        """Whether more input is waiting than a live source can have made since the frame was due.

        Such a client may be overdue too, if it asks for more than the server can do. A room's
        publisher is held to the pace of speech, and so is live whatever it has sent.
        """
        most_if_live = max(time.monotonic() - due_at, 0) + _LIVE_BACKLOG_SECONDS
        return self._room is None and self._backlog_seconds(most_if_live) >= most_if_live

    async def _step(self) -> None:
        session = self._session
        first_frame = session.frames
        due_at = self._deadlines.next(self._arrived_at, time.monotonic())
        if self._room:
            session.audience = self._room.audience
        step = await self._scheduler.step(
            session, due_at, is_ahead=self._is_ahead(due_at), cost_seconds=self._cost_seconds
        )
        self._cost_seconds = step.cost_seconds
        if session.failure:
            log.error("the model failed on a stream", exc_info=session.failure)
            raise ProtocolError("internal", "the model failed on this stream")

        now = time.monotonic()
        if self._room:
            self._publish(self._room, now, session.frames > first_frame)
        if session.frames > first_frame:
            self._count(step, session.frames - first_frame, now - due_at)
            if session.settings.timing:
                step.messages.append(_timing_message(first_frame, step))
        self._link.send(step.messages)
        if now - due_at > LATE_SECONDS or self._warned_at is not None:
            self._handle_lateness(now - due_at, now)

    def _publish(self, room: Room, now: float, has_frame: bool) -> None:
        items = self._session.for_room
        room.broadcast(items)
        if has_frame:
            self._pace.sent(now)
        for item in items:
            if isinstance(item, Cleared):
                self._pace.restart()
            elif isinstance(item, Flushed):
                self._pace.pause()
        items.clear()

    def _count(self, step: Step, frames: int, late_seconds: float) -> None:
        self._frames_metric.inc(frames)
        self._metrics.queue_wait.observe(step.queue_seconds)
        self._metrics.step_time.observe(step.compute_seconds)
        if late_seconds > self._frame_seconds:
            self._metrics.late_frames.inc()

    def _handle_lateness(self, late_seconds: float, now: float) -> None:
        if late_seconds < self._frame_seconds:
            self._link.send([event_message(Overload(0))])
            self._warned_at = None
        if late_seconds <= LATE_SECONDS or now < self._judged_at + _JUDGING_INTERVAL_SECONDS:
            return
        self._judged_at = now
        most_if_live = late_seconds + MAX_LEAD_SECONDS
        if self._backlog_seconds(most_if_live) >= most_if_live:  # a file, which can take its time
            self._deadlines.restart(now)
            return
        inbox = self._link.inbox
        if not inbox or now - inbox[-1].at > late_seconds / 2:  # no more is coming: a file's end
            return
        if self._overload.report(late_seconds):
            raise ProtocolError(
                "busy",
                f"the server is overloaded, and this stream fell {late_seconds:.1f} s behind",
            )
        if self._warned_at is None or now > self._warned_at + _NOTICE_INTERVAL_SECONDS:
            self._link.send([event_message(Overload(round(1000 * late_seconds)))])
            self._warned_at = now


def _timing_message(frame: int, step: Step) -> str:
    """A `Timing`. One goes with every frame, and `event_message` takes ten times as long."""
    return (
        f'{{"type":"timing","frame":{frame},"queue_ms":{1000 * step.queue_seconds:.3f},'
        f'"compute_ms":{1000 * step.compute_seconds:.3f}}}'
    )
