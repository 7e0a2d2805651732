"""The files that a corpus is read from, and what their names say of them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ....audio.discovery import looks_like_audio, visible_files
from ....system.paths import extension, require_regular

ARCHIVE_KINDS = ("tar", "zip")
SHARD_KINDS = ("parquet", "arrow", *ARCHIVE_KINDS)

_KINDS = {
    **dict.fromkeys(("jsonl", "ndjson"), "jsonl"),
    **dict.fromkeys(("tsv", "csv", "txt", "list", "cleaned"), "delimited"),
    **{kind: kind for kind in ("json", "scp", *SHARD_KINDS)},
    "tgz": "tar",
}


def list_kind(path: Path) -> str | None:
    """How a list is written, by its name: one of the values of `_KINDS`. None for anything else."""
    suffix = extension(path)
    if suffix in ("gz", "bz2", "xz"):
        inner = _KINDS.get(extension(path.with_suffix("")))
        return inner if inner == "tar" or (suffix == "gz" and inner not in SHARD_KINDS) else None
    return "scp" if path.name == "segments" else _KINDS.get(suffix)


def is_readme(name: str) -> bool:
    return name.partition(".")[0].lower() in ("readme", "license", "licence")


class Tree:
    """The files on disk. An `Archive` stands in for it, so every layout can be read packed."""

    def has(self, path: Path) -> bool:
        return os.path.isfile(path)

    def open(self, path: Path) -> BinaryIO:
        require_regular(path)
        return path.open("rb")

    def under(self, folder: Path) -> Iterator[Path]:
        return visible_files(folder)

    def beside(self, path: Path) -> list[Path]:
        return sorted(filter(self.has, path.parent.iterdir()))

    def is_audio(self, path: Path) -> bool:
        return looks_like_audio(path)


DISK = Tree()
