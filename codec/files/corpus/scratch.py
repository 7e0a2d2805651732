"""An index of a corpus, in memory that does not grow with it."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from ...errors import FileError

Value = TypeVar("Value")

_CACHE_KIB = 1024


class DiskMap(Generic[Value]):
    """Values by key, in the order that they came. A key may come many times.

    What outgrows a small cache goes to a nameless temporary file, which only this process sees.
    """

    def __init__(self, items: Iterable[tuple[str, Value]] = ()) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            f"PRAGMA cache_size = -{_CACHE_KIB}; PRAGMA journal_mode = OFF;"
            "CREATE TABLE items (key, value); CREATE INDEX by_key ON items (key)"
        )
        for key, value in items:
            self.add(key, value)

    def __bool__(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM items LIMIT 1").fetchall())

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM items").fetchone()[0])

    def __iter__(self) -> Iterator[Value]:
        return (value for _, value in self.items())

    def __contains__(self, key: str) -> bool:
        return bool(self._run("SELECT 1 FROM items WHERE key = ? LIMIT 1", key))

    def add(self, key: str, value: Value) -> None:
        self._run("INSERT INTO items VALUES (?, ?)", key, pickle.dumps(value))

    def get(self, key: str) -> Value | None:
        """The latest value."""
        found = self._run("SELECT value FROM items WHERE key = ? ORDER BY rowid DESC LIMIT 1", key)
        return pickle.loads(found[0][0]) if found else None

    def all(self, key: str) -> list[Value]:
        found = self._run("SELECT value FROM items WHERE key = ? ORDER BY rowid", key)
        return [pickle.loads(value) for (value,) in found]

    def pop(self, key: str, most: int = -1) -> list[Value]:
        """Remove and return the earliest values."""
        rows = "SELECT rowid FROM items WHERE key = ? ORDER BY rowid LIMIT ?"
        found = self._run(f"SELECT value FROM items WHERE rowid IN ({rows})", key, most)
        self._run(f"DELETE FROM items WHERE rowid IN ({rows})", key, most)
        return [pickle.loads(value) for (value,) in found]

    def items(self, *, by_key: bool = False) -> Iterator[tuple[str, Value]]:
        order = "key, rowid" if by_key else "rowid"
        for key, value in self._database.execute(f"SELECT key, value FROM items ORDER BY {order}"):
            yield key.decode(errors="surrogatepass"), pickle.loads(value)

    def _run(self, query: str, key: str, *more: object) -> list[Any]:
        try:
            arguments = (key.encode(errors="surrogatepass"), *more)
            return self._database.execute(query, arguments).fetchall()
        except sqlite3.Error as error:
            raise FileError(f"cannot write a temporary file ({error}); set TMPDIR") from error
