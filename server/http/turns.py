"""Conversions take turns at one core, and leave live streams their share of it."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from starlette.requests import ClientDisconnect

from ...codec.files import Observer

_TURN_SECONDS = 0.05  # of CPU time; a turn ends with the first block after that
_LEAST_SHARE = 0.05  # of a core, on a full server


class Turns:
    """Lets one job run at a time.

    Every other turn goes to the job that has had the least CPU time, so a short file does not wait
    behind long ones. The rest go round in order, so short files cannot starve a long one.

    Args:
        spare_share: How much of the server's capacity live streams leave, from 0 to 1.
    """

    def __init__(self, spare_share: Callable[[], float]) -> None:
        self.spare_share = spare_share
        self.changed = threading.Condition()
        self._waiting: list[Job] = []
        self._running: Job | None = None
        self._favours_least_served = False

    def wait(self, job: "Job") -> None:
        """End the turn of `job`, if it has it, and return at its next."""
        with self.changed:
            self._waiting.append(job)
            if self._running in (job, None):
                self._pass_on()
            self.changed.wait_for(lambda: self._running is job or job.is_abandoned)

    def leave(self, job: "Job") -> None:
        with self.changed:
            if job in self._waiting:
                self._waiting.remove(job)
            if self._running is job:
                self._pass_on()

    def _pass_on(self) -> None:
        self._favours_least_served = not self._favours_least_served
        self._running = None
        if self._waiting:
            least_served = min(self._waiting, key=lambda job: job.cpu_seconds)
            self._running = least_served if self._favours_least_served else self._waiting[0]
            self._waiting.remove(self._running)
        self.changed.notify_all()


class Job(Observer):
    """One conversion. Its reports of progress are where it gives way to others."""

    def __init__(self, turns: Turns) -> None:
        self.notes: list[str] = []
        self.cpu_seconds = 0.0
        self.is_abandoned = False
        self._turns = turns
        self._turn_began = 0.0

    def run(self, work: Callable[[], None]) -> None:
        try:
            self._wait_for_turn()
            work()
        finally:
            self._turns.leave(self)

    def abandon(self) -> None:
        """From any thread: have the work stop at its next block."""
        with self._turns.changed:
            self.is_abandoned = True
            self._turns.changed.notify_all()

    def note(self, text: str) -> None:
        self.notes.append(text)

    def progress(self, source: Path, seconds: float, total_seconds: float | None) -> None:
        worked = time.thread_time() - self._turn_began
        if worked >= _TURN_SECONDS or self.is_abandoned:
            self.cpu_seconds += worked
            share = max(self._turns.spare_share(), _LEAST_SHARE)
            self._rest(worked * (1 / share - 1))
            self._wait_for_turn()

    def _rest(self, seconds: float) -> None:
        """It keeps its turn meanwhile, so that no other job runs either."""
        with self._turns.changed:
            self._turns.changed.wait_for(lambda: self.is_abandoned, seconds)

    def _wait_for_turn(self) -> None:
        self._turns.wait(self)
        if self.is_abandoned:
            raise ClientDisconnect
        self._turn_began = time.thread_time()
