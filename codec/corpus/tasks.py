"""Runs many conversions: in parallel, resumably, and past the ones that fail."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..arrays import check_range
from ..errors import FileError, TonewireError
from ..files.observer import Observer
from ..system.paths import PIPE, check_target, is_stream, naming
from .ledger import Ledger


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path
    convert: Callable[[Observer], None]
    recipe: Callable[[], str] | None = None
    """A digest of all that decides the output. Without it, the task is never skipped."""


@dataclass(frozen=True)
class Outcome:
    source: Path
    target: Path
    skipped: bool = False
    """An earlier run had done it."""
    error: TonewireError | None = None


@dataclass(frozen=True)
class Batch:
    """Work that has been checked but not begun. Iterate, once, to do it."""

    size: int
    """How many sources there are."""
    outcomes: Iterator[Outcome]

    def __iter__(self) -> Iterator[Outcome]:
        return self.outcomes


def gather(inputs: Sequence[Path], find: Callable[[Path], list[Path]]) -> list[tuple[Path, Path]]:
    """Expand folders: each file with its place in a mirrored tree."""
    if PIPE in inputs and len(inputs) > 1:
        raise FileError("standard input cannot be combined with other inputs")
    found = {}
    for given in inputs:
        if not given.is_dir():
            found[given] = Path(given.name)
            continue
        if not (files := find(given)):
            raise FileError(f"{given}: holds no file to convert")
        # Several folders keep their own names, so that their trees stay apart.
        top = Path(given.resolve().name) if len(inputs) > 1 else Path()
        found |= {file: top / file.relative_to(given) for file in files}
    return list(found.items())


def names_one_file(output: Path | None, suffixes: Sequence[str], single: bool) -> bool:
    """Whether `output` is a file, and not a folder to fill."""
    if output is None or output.is_dir():
        return False
    return (
        is_stream(output)
        or output.suffix[1:].lower() in suffixes
        or (single and bool(output.suffix))
    )


def check_clashes(tasks: Sequence[Task]) -> None:
    """Refuse outputs that would replace each other or an input."""
    sources = {os.path.realpath(task.source) for task in tasks}
    owners: dict[str, Task] = {}
    for task in tasks:
        if is_stream(task.target):
            continue
        key = os.path.realpath(task.target)
        if key in sources:
            raise FileError(f"{task.target}: the output would replace an input")
        if (other := owners.setdefault(key, task)) is not task:
            raise FileError(f"{other.source} and {task.source} would both become {task.target}")


class _Stoppable(Observer):
    def __init__(self, observer: Observer) -> None:
        self._observer, self.stop = observer, threading.Event()

    def note(self, text: str) -> None:
        self._observer.note(text)

    def progress(self, source: Path, seconds: float, total_seconds: float | None) -> None:
        if self.stop.is_set():
            raise CancelledError
        self._observer.progress(source, seconds, total_seconds)


def run_tasks(
    tasks: Sequence[Task], folder: Path | None, jobs: int, force: bool, observer: Observer
) -> Generator[Outcome, None, None]:
    """Yield outcomes in order. The ledger is in `folder`, or else beside each output."""
    check_range("jobs", jobs, 1, 1024)
    ledger_in, watcher = cache(Ledger), _Stoppable(observer)

    def convert(task: Task) -> bool:
        if task.recipe is None:
            check_target(task.target, task.source, force)
            task.convert(watcher)
            return True
        ledger, recipe = ledger_in(folder or task.target.parent), task.recipe()
        if not force and ledger.is_done(task.target, recipe):
            return False
        check_target(task.target, task.source, force)
        ledger.begin(task.target, recipe)
        task.convert(watcher)
        ledger.finish(task.target, recipe)
        return True

    def attempt(task: Task) -> Outcome:
        try:
            try:
                return Outcome(task.source, task.target, skipped=not convert(task))
            except OSError:  # such as a name that is too long even to look for
                with naming(task.target):
                    raise
        except TonewireError as error:
            return Outcome(task.source, task.target, error=error)

    if jobs == 1 or len(tasks) == 1:  # in this thread, where Ctrl-C can break a read from a pipe
        yield from map(attempt, tasks)
        return
    # Threads, not processes: they share the weights, and the network runs without the GIL.
    pool, running = ThreadPoolExecutor(jobs), deque[Future[Outcome]]()
    try:
        for task in tasks:
            running.append(pool.submit(attempt, task))
            if len(running) > 64 * jobs:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        watcher.stop.set()
        pool.shutdown(cancel_futures=True)
