"""What is finished, by its recipe, so that a rerun of encoding or decoding does only the rest.

A recipe is a digest of all that decides a result: the source's content, the weights and the
settings. An output with no record, as an earlier release's is, is made again and compared.
"""

import filecmp
import hashlib
import io
import os
import secrets
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ...errors import FileError
from ...system.paths import check_target, naming, open_output, require_regular

STORE_FILE = ".tonewire-store"

_RECORDS_AT_ONCE = 16  # a kill loses the last few, which are then made again and compared
_TABLES = """
    CREATE TABLE IF NOT EXISTS codes (recipe TEXT PRIMARY KEY, run, file);
    CREATE TABLE IF NOT EXISTS made (name, content, recipe, encoder, PRIMARY KEY (name, content))
"""


def digest(*parts: object) -> str:
    """A short hash of `parts`. A path or an open file stands for its content."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            require_regular(part)
            with naming(part), part.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        elif isinstance(part, io.BufferedIOBase):
            part.seek(0, io.SEEK_END)  # first, since a library may have moved the descriptor
            part.seek(0)
            total.update(hashlib.file_digest(part, "sha256").digest())
        else:
            total.update(repr(part).encode())
    return total.hexdigest()[:32]


def made_otherwise(output: Path) -> FileError:
    cause = "already exists, from another source, model, setting or release"
    return FileError(f"{output}: {cause}; delete it, or use --force")


class Store:
    """A hidden SQLite file: each output's recipe, and the codes that still wait for their output.

    With no `path`, it lasts for this run only. `encoder` is as `Job.encoder` gives it.
    """

    def __init__(self, path: Path | None, force: bool, encoder: str = "") -> None:
        self.path = path
        self._force = force
        self._encoder = encoder
        self._run = secrets.randbits(62) + 1
        self._lock = threading.RLock()
        self._records: list[tuple[bytes, str, str, str]] = []
        self._twin: Path | None = None

    @contextmanager
    def opened(self, output: Path | None) -> Iterator[None]:
        """Keeps other runs out of `output`, until its end or a kill. Raises if one is in."""
        mode, wait_seconds = ("EXCLUSIVE", 0.5) if output else ("NORMAL", 60)
        is_new = not os.path.exists(self.path or "")
        with self._guarded(output):
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(
                self.path or "", timeout=wait_seconds, check_same_thread=False
            )
            script = f"BEGIN EXCLUSIVE; PRAGMA locking_mode = {mode}; {_TABLES}; COMMIT"
            self._database.executescript(script)
        try:
            self._twin = None if self._force else self._output_of_a_twin()
            yield
        finally:
            self.flush()
            is_unused = is_new and output and not self._database.total_changes
            self._database.close()
            if is_unused and self.path:
                self.path.unlink(missing_ok=True)

    def codes(self, recipe: str) -> tuple[bytes, bool] | None:
        """A clip as a file of codes, and whether an earlier run made it."""
        found = self._select("SELECT file, run FROM codes WHERE recipe = ?", recipe)
        return (found[0][0], found[0][1] != self._run) if found else None

    def keep_codes(self, files: Mapping[str, bytes]) -> None:
        rows = ((recipe, self._run, file) for recipe, file in files.items())
        with self._guarded(), self._database:
            self._database.executemany("INSERT OR REPLACE INTO codes VALUES (?, ?, ?)", rows)

    def forget_codes(self) -> None:
        if self._select("SELECT 1 FROM codes LIMIT 1"):
            with self._guarded():
                self._database.executescript("PRAGMA secure_delete = 0; DELETE FROM codes; VACUUM")

    def recipe_of(self, output: Path) -> str | None:
        """The recipe that is known to have made exactly what `output` now holds."""
        if self._force or not os.path.isfile(output):
            return None
        known = self._select("SELECT content, recipe FROM made WHERE name = ?", self._name(output))
        return dict(known).get(digest(output)) if known else None

    def is_done(self, output: Path, source: Path, recipe: str) -> bool:
        """Raises if `output` cannot be made, or is known to be of another recipe."""
        check_target(output, source, force=True)
        if (made_by := self.recipe_of(output)) not in (None, recipe):
            raise made_otherwise(output)
        if self._twin and not made_by:
            raise FileError(
                f"{output}: would stand among the codes of other encoder weights, such as "
                f"{self._twin}; choose another folder, or make all again with --force"
            )
        return bool(made_by)

    def save(
        self,
        output: Path,
        recipe: str,
        write: Callable[[BinaryIO], object],
        is_alike: Callable[[Path, Path], bool],
    ) -> bool:
        """Return whether it was there already. `is_alike` takes a new file, and the old one."""
        if self._force or not os.path.isfile(output):
            with open_output(output, replace=self._force) as file:
                write(file)
                self.record(output, file, recipe)
            return False
        with naming(output), tempfile.TemporaryDirectory() as folder:
            with (again := Path(folder, output.name)).open("w+b") as file:
                write(file)
            if not filecmp.cmp(again, output, shallow=False) and not is_alike(again, output):
                raise made_otherwise(output)
        self.record(output, output, recipe)
        return True

    def record(self, output: Path, content: BinaryIO | Path, recipe: str) -> None:
        record = (self._name(output), digest(content), recipe, self._encoder)
        with self._lock:
            self._records.append(record)
            if len(self._records) >= _RECORDS_AT_ONCE:
                self.flush()

    def flush(self) -> None:
        with self._guarded(), self._database:
            records, self._records = self._records, []
            self._database.executemany("INSERT OR REPLACE INTO made VALUES (?, ?, ?, ?)", records)

    def _output_of_a_twin(self) -> Path | None:
        """One of other weights with the same fingerprint, which nothing in it tells apart."""
        latest = "SELECT name, encoder, max(rowid) FROM made GROUP BY name"
        query = f"SELECT name FROM ({latest}) WHERE encoder != ? AND encoder LIKE ?"
        with self._guarded():
            names = self._database.execute(query, (self._encoder, f"{self._encoder[:16]} %"))
            paths = ((self.path or Path()).parent / os.fsdecode(name) for (name,) in names)
            return next(filter(os.path.isfile, paths), None)

    def _name(self, output: Path) -> bytes:
        return os.fsencode(Path(os.path.relpath(output, (self.path or output).parent)).as_posix())

    def _select(self, query: str, *arguments: object) -> list[Any]:
        with self._guarded():
            return self._database.execute(query, arguments).fetchall()

    @contextmanager
    def _guarded(self, output: Path | None = None) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                advice = "wait for it, or give each run an output of its own"
                raise FileError(
                    f"{output or self.path}: another run is writing it; {advice}"
                ) from error
            cause = getattr(error, "strerror", None) or error
            raise FileError(f"{self.path or 'a temporary file'}: cannot write ({cause})") from error
