"""Outputs' names: for a table's rows, in the tree that their recordings had; and none twice."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

from ...errors import FileError
from ...system.paths import is_stream
from ..formats.rows import AUDIO_FIELDS, as_file_name
from .scratch import DiskMap

_MAX_NAME_BYTES = 200  # leaves room for a row's number and an extension


class RowNames:
    """Mirrors the recordings' paths below `top` if it holds them all, or else the deepest folder
    that does. `folder` is what paths start from that are given as text.

    No name can lead outside the output's folder. Rows that would share a name, such as the
    segments of one recording, get their numbers added. So `add` all rows before naming any.
    Where that cannot be, `is_flat` leaves the folders out, and a name's first row has no number.
    """

    def __init__(self, folder: Path, top: Path | None = None, is_flat: bool = False) -> None:
        self._folder = os.path.abspath(folder)
        self._top = _harmless_parts(os.path.abspath(top)) if top else None
        self._first_part = -1 if is_flat else 0
        self._shared: list[str] | None = None
        self._seen = DiskMap[bool]()  # whether more than once

    def add(self, fields: Mapping[str, Any]) -> None:
        if parts := self._parts(fields):
            self._shared = shared = parts[:-1] if self._shared is None else self._shared
            while shared != parts[:-1][: len(shared)]:
                shared.pop()
            self._seen.add(_key(parts), _key(parts) in self._seen)

    def name(self, fields: Mapping[str, Any], number: int, suffix: str) -> Path:
        if not (parts := self._parts(fields)):
            return Path(f"line{number}{suffix}")
        top = self._shared or []
        if self._top and top[: len(self._top)] == self._top:
            top = self._top
        unique = f".line{number}" if self._seen.get(_key(parts)) else ""
        return Path(*parts[len(top) : -1], parts[-1] + unique + suffix)

    def _parts(self, fields: Mapping[str, Any]) -> list[str]:
        for value in map(fields.get, AUDIO_FIELDS):
            if isinstance(value, Path):
                path = os.path.abspath(value)
            elif value and isinstance(value, str):
                path = os.path.normpath(os.path.join(self._folder, value.replace("\\", "/")))
            else:
                continue
            return _harmless_parts(os.path.splitext(path)[0])[self._first_part :]
        return []


class Clashes:
    """Refuses outputs that would replace each other or an input."""

    def __init__(self) -> None:
        self._sources = DiskMap[None]()
        self._targets = DiskMap[tuple[str, str]]()

    def add(self, source: Path, target: Path) -> None:
        if is_stream(target):
            return
        real_source, real_target = map(os.path.realpath, (source, target))
        self._sources.add(real_source, None)
        if (replaced := self._targets.get(real_source)) or real_target in self._sources:
            output = replaced[1] if replaced else target
            raise FileError(f"{output}: the output would replace an input")
        if (other := self._targets.get(real_target)) and other[0] != str(source):
            raise FileError(f"{other[0]} and {source} would both become {target}")
        self._targets.add(real_target, (str(source), str(target)))


def _harmless_parts(path: str) -> list[str]:
    parts = ("".join(filter(str.isprintable, part)) for part in Path(path).parts[1:])
    short = (part.replace(":", "_").lstrip(".").encode()[:_MAX_NAME_BYTES] for part in parts)
    return [as_file_name(part.decode(errors="ignore")) or "_" for part in short]


def _key(parts: list[str]) -> str:
    """The same for names that a file system may not tell apart."""
    return normalize("NFC", "/".join(parts)).casefold()
