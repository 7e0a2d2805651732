"""Results that are slow to make, kept on disk and mapped, so that processes share them too.

Nothing depends on it: an entry that is missing, damaged or cannot be written is made again.
"""

import hashlib
import mmap
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import FileError
from .atomic import atomic_write

CACHE_VARIABLE = "TONEWIRE_CACHE"
MAX_BYTES = 2 << 30

_PIECES = 4  # of an entry, each with a CRC-32 that a thread of its own checks
_CHECKSUM_BYTES = 4 * _PIECES
_SUFFIX = ".entry"
_MAKERS = ("spec", "dsp", "engine")  # the packages whose code decides what an entry holds

Bytes = NDArray[np.uint8]


def cache_folder() -> Path:
    if folder := os.environ.get(CACHE_VARIABLE):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tonewire")


def cached(key: str, make: Callable[[], Bytes]) -> Bytes:
    """What `make` returns, read-only. `key` must name all that it depends on, but for our code."""
    name = hashlib.sha256(f"{_code_digest()} {key}".encode()).hexdigest()[:32]
    path = cache_folder() / (name + _SUFFIX)
    if (found := _read(path)) is not None:
        return found
    made = make()
    with suppress(OSError, FileError):
        _write(path, made)
    return made if (written := _read(path)) is None else written


def _read(path: Path) -> Bytes | None:
    """An entry is only ever replaced whole, so a mapping of it stays as it is."""
    try:
        with path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    with suppress(AttributeError, OSError):  # only Linux has them, and not on every file system
        pages.madvise(mmap.MADV_HUGEPAGE)
    entry = np.frombuffer(pages, np.uint8)
    data = entry[:-_CHECKSUM_BYTES]
    if entry[-_CHECKSUM_BYTES:].tobytes() != _checksum(path, data):
        return None
    with suppress(OSError):
        os.utime(path)  # it is now the last to be evicted
    return data


def _write(path: Path, data: Bytes) -> None:
    if len(data) > MAX_BYTES:
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)  # the weights may be private
    _evict(path.parent, MAX_BYTES - len(data))
    with atomic_write(path, durable=False) as file:
        file.write(data.data)
        file.write(_checksum(path, data))


def _evict(folder: Path, most_bytes: int) -> None:
    """Remove the entries that were used longest ago. A process that has one mapped keeps it."""
    entries = [(entry.stat(), entry) for entry in folder.glob(f"*{_SUFFIX}")]
    size = 0
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime_ns):
        size += status.st_size
        if size > most_bytes:
            entry.unlink(missing_ok=True)


def _checksum(path: Path, data: Bytes) -> bytes:
    """It covers the name too, so one entry cannot pass for another."""
    seed = zlib.crc32(path.name.encode())
    with ThreadPoolExecutor(_PIECES) as pool:
        sums = pool.map(lambda piece: zlib.crc32(piece.data, seed), np.array_split(data, _PIECES))
        return b"".join(crc.to_bytes(4) for crc in sums)


@cache
def _code_digest() -> str:
    digest = hashlib.sha256(np.__version__.encode())
    for package in _MAKERS:
        for path in sorted((Path(__file__).parents[1] / package).rglob("*")):
            if path.suffix in (".py", ".so", ".pyd"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
