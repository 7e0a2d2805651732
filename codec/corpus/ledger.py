"""Remembers which outputs are done, so that a rerun can skip them."""

import hashlib
import json
import os
import threading
from pathlib import Path

from ..system.paths import naming

LEDGER_FILE = ".tonewire-done"


def digest(*parts: object) -> str:
    """A short hash of `parts`. A path stands for its file's content."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with naming(part), part.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        else:
            total.update(repr(part).encode())
    return total.hexdigest()[:32]


class Ledger:
    """A hidden file in `folder`, to which JSON lines are only ever appended.

    A line holds an output's name, and either the digest of the recipe (source, model, settings)
    that is about to be written, or that and the digest of the result. A kill between writing an
    output and noting it therefore still leaves proof of what the file is.
    """

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / LEDGER_FILE, threading.Lock()
        self._entries: dict[str, tuple[str, str | None]] = {}
        with naming(self._path):
            lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        for line in lines:
            try:
                name, recipe, result = json.loads(line)
                self._entries[name] = (recipe, result)
            except (ValueError, TypeError):
                continue  # cut short by a kill or a full disk

    def is_done(self, target: Path, recipe: str) -> bool:
        made_by, result = self._entries.get(self._name(target), (None, None))
        return made_by == recipe and target.is_file() and result in (None, digest(target))

    def begin(self, target: Path, recipe: str) -> None:
        if not target.exists():  # or a failed rewrite would vouch for the old file
            self._append(target, recipe, None)

    def finish(self, target: Path, recipe: str) -> None:
        self._append(target, recipe, digest(target))

    def _name(self, target: Path) -> str:
        return os.path.relpath(target, self._path.parent)

    def _append(self, target: Path, recipe: str, result: str | None) -> None:
        with self._lock, naming(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write("\n" + json.dumps([self._name(target), recipe, result]))
