"""Runs sessions' frames on worker threads: in batches, and earliest deadline first."""

import asyncio
import heapq
import itertools
import math
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from ...codec.wire import Message
from .session import Session, advance

_SPARE_BATCH_SECONDS = 0.006  # the longest that frames which can wait should hold a worker
_SPARE_TURN_SECONDS = 0.04  # they get a batch this often, however busy the workers are
_DUE_SOON_SECONDS = 0.04
_GATHER_SECONDS = 0.012
_LIGHT_FRAME_SECONDS = 0.004  # a heavier model's replies have no time to spare for gathering
_RETURN_SECONDS = 0.002


class Step(NamedTuple):
    messages: list[Message]
    queue_seconds: float
    compute_seconds: float
    """Of the whole batch that this frame was in."""
    cost_seconds: float | None
    """This frame's share of that, to be given to `step` with the stream's next. None if unknown."""


class _Job(NamedTuple):
    deadline: float
    arrival: int  # no two are equal, so comparisons end here
    session: Session
    queued_at: float
    cost_seconds: float | None
    result: asyncio.Future[Step]


class _Batch(NamedTuple):
    jobs: list[_Job]
    is_live: bool


class Scheduler:
    """An idle server starts on a frame at once. A batch reads the weights once for all its
    frames, so while one of a light model is running, the next is given up to 12 ms to fill.

    No batch takes more than one worker's share of all the frames under way. Streams that were in
    a batch together come back together, and would otherwise stay on one worker, late for good.
    A worker gives streams that are behind 2 ms to come back, since large batches catch up fastest.

    Frames that can wait, such as a file's, never join live ones, whose replies they would delay.
    They run when no live frame is waiting, in batches so short that one soon gets its turn. Each
    stream is charged what its own last frame took, resampling and entropy coding included.
    """

    def __init__(self, workers: int, batch_streams: int, period_seconds: float) -> None:
        """A live stream sends a frame every `period_seconds`."""
        self._period_seconds = period_seconds
        self._loop = asyncio.get_running_loop()
        self._batch_streams = batch_streams
        self._frame_seconds = 2 * _LIGHT_FRAME_SECONDS  # a running mean of a live frame's time
        self._arriving: list[tuple[_Job, bool]] = []  # in this turn of the loop; can it wait?
        self._live: list[_Job] = []  # a heap, as is the next
        self._spare: list[_Job] = []
        self._spare_turn_at = 0.0
        self._arrivals = itertools.count()
        self._changed = threading.Condition(threading.Lock())
        self._running = {True: 0, False: 0}  # frames, by whether they are live
        self._is_gathering = False
        self._is_closed = False
        self._threads = [
            threading.Thread(target=self._work, name=f"tonewire-{n}", daemon=True)
            for n in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def step(
        self,
        session: Session,
        deadline: float,
        *,
        is_ahead: bool = False,
        cost_seconds: float | None = None,
    ) -> asyncio.Future[Step]:
        """Advance `session` once. Each has one step under way at most, which bounds the queue.

        Args:
            is_ahead: Its client sends faster than speech. Then the frame can wait, even if it is
                overdue, and so can one that is not due soon.
            cost_seconds: From the session's last `Step`.
        """
        result = self._loop.create_future()
        if not self._arriving:
            self._loop.call_soon(self._queue_arrivals)
        now = time.monotonic()
        job = _Job(deadline, next(self._arrivals), session, now, cost_seconds, result)
        self._arriving.append((job, is_ahead or deadline > now + _DUE_SOON_SECONDS))
        return result

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    @property
    def _is_heavy(self) -> bool:
        return self._frame_seconds > _LIGHT_FRAME_SECONDS

    def _queue_arrivals(self) -> None:
        """All at once, or an idle worker would make a whole pass over the weights for the first."""
        with self._changed:
            for job, can_wait in self._arriving:
                if can_wait and not self._spare:
                    self._spare_turn_at = job.queued_at + _SPARE_TURN_SECONDS
                heapq.heappush(self._spare if can_wait else self._live, job)
            self._arriving.clear()
            if not self._is_gathering:
                self._changed.notify()
            elif len(self._live) >= self._batch_streams:
                self._changed.notify_all()

    def _work(self) -> None:
        while batch := self._next_batch():
            self._run(batch)
            with self._changed:
                self._running[batch.is_live] -= len(batch.jobs)
                is_late = time.monotonic() > batch.jobs[0].deadline + self._period_seconds
                if batch.is_live and is_late and self._is_heavy and self._batch_streams > 1:
                    self._changed.wait(_RETURN_SECONDS)
            batch.jobs.clear()  # or an idle worker would keep their sessions' caches alive

    def _next_batch(self) -> _Batch | None:
        """None once the scheduler is closed."""
        with self._changed:
            while not self._is_closed:
                seconds = self._seconds_to_gather() if self._live or self._spare else None
                if seconds is not None and seconds <= 0:
                    break
                if seconds is None or self._is_gathering:
                    self._changed.wait()
                else:
                    self._is_gathering = True
                    self._changed.wait(seconds)
                    self._is_gathering = False
            if self._is_closed:
                return None
            is_spares_turn = self._spare and time.monotonic() > self._spare_turn_at
            batch = self._take_live() if self._live and not is_spares_turn else self._take_spare()
            self._running[batch.is_live] += len(batch.jobs)
            if self._live or self._spare:
                self._changed.notify()
            return batch

    def _most_jobs(self, *, is_live: bool) -> int:
        queue = self._live if is_live else self._spare
        share = math.ceil((len(queue) + self._running[is_live]) / len(self._threads))
        return min(self._batch_streams, share, len(queue))

    def _take_live(self) -> _Batch:
        jobs = [heapq.heappop(self._live) for _ in range(self._most_jobs(is_live=True))]
        return _Batch(jobs, is_live=True)

    def _take_spare(self) -> _Batch:
        """A frame whose cost is unknown goes alone, which measures it."""
        self._spare_turn_at = time.monotonic() + _SPARE_TURN_SECONDS
        jobs: list[_Job] = []
        seconds = 0.0
        for _ in range(self._most_jobs(is_live=False)):
            seconds += self._spare[0].cost_seconds or math.inf
            if jobs and seconds > _SPARE_BATCH_SECONDS:
                break
            jobs.append(heapq.heappop(self._spare))
        return _Batch(jobs, is_live=False)

    def _seconds_to_gather(self) -> float:
        is_full = len(self._live) >= self._batch_streams
        if self._spare or self._is_heavy or not self._running[True] or is_full:
            return 0
        return self._live[0].queued_at + _GATHER_SECONDS - time.monotonic()

    def _run(self, batch: _Batch) -> None:
        jobs = batch.jobs
        began = time.monotonic()
        try:
            replies = advance([job.session for job in jobs])
        except Exception as error:  # in work that the whole batch shares
            replies = [[] for _ in jobs]
            for job in jobs:
                job.session.failure = error
        took = time.monotonic() - began
        costs: Sequence[float | None] = [None] * len(jobs)
        if batch.is_live:
            self._frame_seconds += (took / len(jobs) - self._frame_seconds) / 8
        else:
            expected = [job.cost_seconds or 1 for job in jobs]
            costs = [took * seconds / sum(expected) for seconds in expected]
        steps = [
            (job.result, Step(messages, began - job.queued_at, took, cost))
            for job, messages, cost in zip(jobs, replies, costs, strict=True)
        ]
        self._loop.call_soon_threadsafe(_hand_out, steps)


def _hand_out(steps: list[tuple[asyncio.Future[Step], Step]]) -> None:
    for result, step in steps:
        if not result.cancelled():
            result.set_result(step)
