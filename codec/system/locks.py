"""A lock that a forked child can use."""

import os
import threading


class ForkSafeLock:
    """Each process has its own, so a child is not stuck behind a thread that it did not inherit."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()
