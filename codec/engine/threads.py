"""Lends idle cores to the engine's calls.

A live frame waits for memory, and each core brings bandwidth of its own. But a core does more with
a call of its own than with a share of another's, so helpers step aside when calls need the cores.
They also rest for a while when other programs take their cores, since a call waits for a helper
that has lost its core. Between calls they sleep.

On Linux a thread inherits the priority of the one that starts it, and cannot raise it. So each
priority that calls has a pool of its own: an upload's helpers give way, and a live stream's do not.
"""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import Any

from ..system.cores import usable_cores
from . import library
from .library import Handle

_TRIAL_SECONDS = 0.1  # of helping; longer than a tick of Windows's clock of CPU time
_MIN_SHARE_OF_CORE = 0.75
_REST_SECONDS = 2


@dataclass
class _Pool:
    """The helpers of one priority."""

    invitations: SimpleQueue[tuple[Handle, int]] = field(default_factory=SimpleQueue)
    threads: int = 0
    resting_until: float = 0.0


class Helpers:
    """The threads that all models of one process share."""

    def __init__(self, engine: Any, cores: int) -> None:
        """`engine` is the library. Where that was not built, no call comes here."""
        self._engine = engine
        self._cores = cores
        self._lock = threading.Lock()
        self._calls: dict[Handle, int] = {}  # by its scratch, how many helpers each call has
        self._pools: dict[int, _Pool] = defaultdict(_Pool)  # by priority
        self._kept_out = 0

    @contextmanager
    def during_call(self, scratch: Handle, wanted: int) -> Iterator[None]:
        """Up to `wanted` threads help with the call that is made on `scratch` meanwhile."""
        try:
            with self._lock:
                self._calls[scratch] = 0
                self._make_room()
                self._invite(scratch, min(wanted, self._idle_cores))
            yield
        finally:
            with self._lock:
                self._dismiss(scratch)
                self._calls.pop(scratch, None)

    @contextmanager
    def kept_out(self) -> Iterator[None]:
        """No call gets help meanwhile, so that its own thread's CPU time is all that it costs."""
        with self._lock:
            self._kept_out += 1
        try:
            yield
        finally:
            with self._lock:
                self._kept_out -= 1

    @property
    def _idle_cores(self) -> int:
        return self._cores - len(self._calls) - sum(self._calls.values())

    def _make_room(self) -> None:
        for scratch in self._calls:
            if self._idle_cores < 0:
                self._dismiss(scratch)

    def _invite(self, scratch: Handle, count: int) -> None:
        if count <= 0 or self._kept_out:
            return
        pool = self._pools[_own_priority()]
        if time.monotonic() < pool.resting_until:
            return
        self._calls[scratch] = count
        while pool.threads < sum(self._calls.values()):
            threading.Thread(
                target=self._serve, args=(pool,), name="tonewire-helper", daemon=True
            ).start()
            pool.threads += 1
        self._engine.tw_invite(scratch.address, True)
        for number in range(1, count + 1):
            pool.invitations.put((scratch, number))

    def _dismiss(self, scratch: Handle) -> None:
        """Nobody waits for them: each finishes its piece, and holds `scratch` until then."""
        if self._calls.get(scratch):
            self._engine.tw_invite(scratch.address, False)
            self._calls[scratch] = 0

    def _serve(self, pool: _Pool) -> None:
        seconds = cpu_seconds = 0.0
        while True:
            scratch, number = pool.invitations.get()
            began, cpu_began = time.perf_counter(), time.thread_time()
            self._engine.tw_help(scratch.address, number)
            del scratch  # or a sleeping helper would keep a model alive
            seconds += time.perf_counter() - began
            cpu_seconds += time.thread_time() - cpu_began
            if seconds > _TRIAL_SECONDS:
                if cpu_seconds < _MIN_SHARE_OF_CORE * seconds:
                    pool.resting_until = time.monotonic() + _REST_SECONDS
                seconds = cpu_seconds = 0.0


def _own_priority() -> int:
    """The calling thread's on Linux. Elsewhere a priority is the whole process's."""
    return os.getpriority(os.PRIO_PROCESS, 0) if sys.platform == "linux" else 0


def helpers() -> Helpers:
    return _helpers_of(os.getpid())  # threads do not survive a fork


@cache
def _helpers_of(process: int) -> Helpers:
    return Helpers(library.find(), usable_cores())
