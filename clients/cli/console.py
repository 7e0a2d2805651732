"""Everything that is not data goes to stderr, through here."""

import re
import sys
import threading
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ...codec.files import Observer

if TYPE_CHECKING:
    from rich.progress import Progress

_JOINERS_AND_FLAG_TAGS = re.compile("[\u200c\u200d\U000e0020-\U000e007f]")


def printable(text: str) -> str:
    """Names and messages from outside must not steer the terminal or forge a line."""
    return "".join(ascii(c)[1:-1] if _steers(c) else c for c in text)


def _steers(character: str) -> bool:
    """`str.isprintable` would also refuse joiners, and emoji that are newer than this Python."""
    is_control = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return is_control and not _JOINERS_AND_FLAG_TAGS.match(character)


def say(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")  # one write, so that threads cannot split a line
    sys.stderr.flush()


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """To stdout, with the first column to the left and the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        right = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(first.ljust(widths[0]), *right, sep="  ")


class Bar:
    """A progress bar that erases itself. It draws only on a terminal."""

    def __init__(self) -> None:
        self._progress: Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich import console, progress

            self._progress = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(file=sys.stderr),
                transient=True,
                redirect_stdout=False,
            )
            self._task = self._progress.add_task("", total=None)
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress:
            self._progress.stop()

    def show(self, label: str, done: float, total: float | None) -> None:
        if self._progress:
            self._progress.update(
                self._task, description=printable(label), completed=done, total=total
            )


class FileProgress(Bar, Observer):
    """Says each note once, and fills the bar over all the files."""

    def __init__(self) -> None:
        super().__init__()
        self.files = 1
        self._finished = 0
        self._shares: dict[Path, float] = {}
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def note(self, text: str) -> None:
        with self._lock:
            if text not in self._said:
                self._said.add(text)
                say(f"note: {text}")

    def progress(self, source: Path, seconds: float, total_seconds: float | None) -> None:
        with self._lock:
            self._shares[source] = min(seconds / total_seconds, 1) if total_seconds else 0
            total = self.files if total_seconds or self.files > 1 else None
            label = f"{source.name[:40]} {seconds:.0f} s"
            self.show(label, self._finished + sum(self._shares.values()), total)

    def finished(self, source: Path) -> None:
        with self._lock:
            self._finished += 1
            self._shares.pop(source, None)
