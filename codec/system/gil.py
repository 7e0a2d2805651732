"""Lets threads that run the same short Python take whole turns at it.

NumPy drops the GIL in nearly every call, so two such threads would wake each other several times
for each frame, and on a full server that costs a tenth of its streams. With a lock around their
Python, one sleeps until the other is in the model, which needs no GIL.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_PATIENCE_SECONDS = 0.008  # the lock guards nothing, so nobody waits out a turn that is slow


class _Turn(threading.local):
    lock: "threading.Lock | None" = None
    """The one that this thread holds."""

    def take(self, lock: "threading.Lock | None") -> None:
        if lock and lock.acquire(timeout=_PATIENCE_SECONDS):
            self.lock = lock

    def give_up(self) -> "threading.Lock | None":
        lock, self.lock = self.lock, None
        if lock:
            lock.release()
        return lock


_turn = _Turn()


@contextmanager
def taking_turns(lock: "threading.Lock | None") -> Iterator[None]:
    """With the other threads that pass this `lock`, if there is one."""
    _turn.take(lock)
    try:
        yield
    finally:
        _turn.give_up()


def stepping_aside() -> AbstractContextManager[None]:
    """For long work without the GIL. A thread that is not taking turns just does it."""
    return _without_the_turn() if _turn.lock else nullcontext()


@contextmanager
def _without_the_turn() -> Iterator[None]:
    lock = _turn.give_up()
    try:
        yield
    finally:
        _turn.take(lock)
