"""Work in groups on threads, in order, with little in flight."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from ..observer import Observer

Item = TypeVar("Item")
Result = TypeVar("Result")

_GROUP_CLIPS = 16
_GROUP_BYTES = 1 << 23  # so that long recordings are spread over the jobs
_GROUP_ITEMS = 256
_GROUPS_AHEAD = 4  # for each job


def in_groups(items: Iterable[Item], size_of: Callable[[Item], int | None]) -> Iterator[list[Item]]:
    """Group clips to be encoded together. `size_of` gives a clip's bytes, and None for other items.

    The first groups are small, so that results start at once and a few clips still use all jobs.
    They do not depend on the number of jobs, and so neither do the codes.
    """
    group: list[Item] = []
    sizes: list[int] = []
    groups = 0
    for item in items:
        size = size_of(item)
        most = min(1 << min(groups // 2, 8), _GROUP_CLIPS)
        is_full = size is not None and (len(sizes) >= most or sum(sizes) + size > _GROUP_BYTES)
        if (is_full and sizes) or len(group) >= _GROUP_ITEMS:
            yield group
            group, sizes, groups = [], [], groups + 1
        group.append(item)
        sizes += [] if size is None else [size]
    if group:
        yield group


class _Stoppable(Observer):
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.stop = threading.Event()

    def note(self, text: str) -> None:
        self._observer.note(text)

    def progress(self, source: Path, seconds: float, total_seconds: float | None) -> None:
        if self.stop.is_set():
            raise CancelledError
        self._observer.progress(source, seconds, total_seconds)


def map_in_order(
    work: Callable[[Item, Observer], Result], items: Iterable[Item], jobs: int, observer: Observer
) -> Generator[Result, None, None]:
    """Yield `work(item, observer)` for each. Closing this stops them at their next progress."""
    items = iter(items)
    first = list(islice(items, 2 if jobs > 1 else 0))
    if len(first) < 2:  # in this thread, where Ctrl-C can break a read from a pipe
        yield from (work(item, observer) for item in chain(first, items))
        return
    # Threads, not processes: they share the weights, and the network runs without the GIL.
    pool = ThreadPoolExecutor(jobs)
    stoppable = _Stoppable(observer)
    running = deque[Future[Result]]()
    try:
        for item in chain(first, items):
            running.append(pool.submit(work, item, stoppable))
            while running and (running[0].done() or len(running) > _GROUPS_AHEAD * jobs):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        stoppable.stop.set()
        pool.shutdown(cancel_futures=True)
