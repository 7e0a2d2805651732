"""The threads that run kernel.c."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ..arrays import Floats
from . import kernel


class Crew:
    """Threads that sleep between jobs. Each takes the next piece, so a slow core takes fewer."""

    def __init__(self, threads: int) -> None:
        self._threads, self._local = threads, threading.local()
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process: threads do not survive a fork

    def share(self, job: Callable[[int, int], object], count: int, most: int | None) -> None:
        """Call `job(first, how many)` to cover `count`: up to `most` at a time, or all at once."""
        if most is None or self._threads == 1:
            job(0, count)
            return
        size = min(most, -(-count // self._threads))
        firsts = iter(range(0, count, size))

        def work() -> None:
            for first in firsts:
                job(first, min(size, count - first))

        if (pool := self._pools.get(os.getpid())) is None:
            pool = ThreadPoolExecutor(self._threads - 1, "tonewire-kernel")
            self._pools[os.getpid()] = pool
        helpers = [pool.submit(work) for _ in range(self._threads - 1)]
        try:
            work()
        finally:  # those that began hold pointers into the caller's arrays
            for helper in helpers:
                if not helper.cancel():
                    helper.result()

    def memory(self, name: str, floats: int) -> int:
        """The address of this thread's buffer of that name, which only ever grows."""
        buffers: dict[str, tuple[Floats, int]] = vars(self._local)
        if name not in buffers or len(buffers[name][0]) < floats:
            buffer = kernel.aligned((floats,))
            buffers[name] = buffer, buffer.ctypes.data
        return buffers[name][1]
