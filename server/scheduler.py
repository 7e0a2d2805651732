"""Runs sessions' frames on worker threads: in batches, and earliest deadline first."""

import asyncio
import heapq
import itertools
import logging
import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from ..codec.wire import Message, ProtocolError
from .session import Session, advance

log = logging.getLogger("tonewire.server")


class Step(NamedTuple):
    messages: list[Message]
    queue_seconds: float
    compute_seconds: float
    """Of the whole batch that this frame was in."""


@dataclass(order=True)
class _Job:
    deadline: float
    arrival: int
    session: Session = field(compare=False)
    queued_at: float = field(compare=False)
    result: asyncio.Future[Step] = field(compare=False)


class Scheduler:
    """Nothing waits for a batch to fill: it is whatever became due while the workers were busy."""

    def __init__(self, workers: int, batch_streams: int) -> None:
        self._loop, self._batch_streams = asyncio.get_running_loop(), batch_streams
        self._jobs: list[_Job] = []
        self._arrivals = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._work, name=f"tonewire-{n}", daemon=True)
            for n in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def step(self, session: Session, deadline: float) -> asyncio.Future[Step]:
        """Advance `session` once. Each has one step under way at most, which bounds the queue."""
        job = _Job(
            deadline, next(self._arrivals), session, time.monotonic(), self._loop.create_future()
        )
        with self._changed:
            heapq.heappush(self._jobs, job)
            self._changed.notify()
        return job.result

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._run_batch():
            pass

    def _run_batch(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if self._closed:
                return False
            count = min(len(self._jobs), self._batch_streams)
            jobs = [heapq.heappop(self._jobs) for _ in range(count)]
        began, steps = time.monotonic(), None
        try:
            replies = advance([job.session for job in jobs])
        except Exception:
            log.exception("the backend failed; ending the %d streams of its batch", len(jobs))
        else:
            took = time.monotonic() - began
            steps = [Step(r, began - j.queued_at, took) for j, r in zip(jobs, replies, strict=True)]
        self._loop.call_soon_threadsafe(_hand_out, jobs, steps)
        return True


def _hand_out(jobs: list[_Job], steps: list[Step] | None) -> None:
    for index, job in enumerate(jobs):
        if job.result.cancelled():
            continue
        if steps is None:
            job.result.set_exception(ProtocolError("internal", "the model failed on this stream"))
        else:
            job.result.set_result(steps[index])
