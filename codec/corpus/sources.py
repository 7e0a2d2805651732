"""A corpus's rows as clips to encode, with the fields that are kept."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..audio.finding import MEDIA_SUFFIXES
from ..audio.reading import check_seconds
from ..errors import FormatError, InputError, TonewireError
from ..files.rows import AUDIO_FIELD, AUDIO_FIELDS, Row, find_file, path_from, read_jsonl
from ..files.tokens import CODES_FIELD
from ..system.paths import extension, naming, open_input, require_regular
from .clips import Clip, Samples
from .delimited import read_delimited
from .webdataset import KEY_FIELD, read_webdataset

REFERENCE_FIELD = "ref_audio"
REFERENCE_CODES_FIELD = "ref_audio_codes"
SHARD_KINDS = ("parquet", "tar")

_KINDS = {
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("tsv", "csv", "txt"), "delimited"),
    **dict.fromkeys(("tar", "tgz"), "tar"),
    "parquet": "parquet",
}
_PATH_COLUMNS = (*AUDIO_FIELDS, "path", "file", "file_name", "filename", "audio_path", "wav")


def table_kind(path: Path) -> str | None:
    """`jsonl`, `delimited`, `parquet` or `tar`, by the name. None for anything else."""
    kind = "tar" if extension(Path(path.stem)) == "tar" else _KINDS.get(extension(path))
    return None if kind is None or os.path.isdir(path) else kind


@dataclass(frozen=True)
class Entry:
    """One row of the output, before it has its codes."""

    source: Path
    fields: dict[str, Any] = field(default_factory=dict)
    clips: dict[str, Clip] = field(default_factory=dict)
    """By the field that is to hold the codes."""
    error: TonewireError | None = None
    number: int = 0
    """Its place among all the rows, from 1."""


@dataclass(frozen=True)
class Source:
    """A table or one audio file, on its way into the table `output`. It can be read many times."""

    path: Path
    output: Path
    audio_column: str | None = None
    audio_root: Path | None = None

    def entries(self) -> Iterator[Entry]:
        """Raises for a table that is wrong as a whole. A bad row or a damaged shard is an entry."""
        kind = table_kind(self.path)
        if kind is None:
            fields = {AUDIO_FIELD: path_from(self.output, self.path)}
            yield Entry(self.path, fields, {CODES_FIELD: Clip.of_file(self.path)})
            return
        rows = self._rows(kind)
        column = None
        count = 0
        while True:
            try:
                row = next(rows, None)
            except FormatError as error:
                if kind not in SHARD_KINDS:
                    raise
                yield Entry(self.path, error=error)
                return
            if row is None:
                break
            with naming(self.path):
                if kind == "jsonl":
                    column = _jsonl_column(row, self.audio_column)
                elif kind == "tar":
                    column = _member_column(row, self.audio_column)
                else:
                    column = column or _table_column(row, self.audio_column)
            yield self._entry(row, column, kind)
            count += 1
        if not count and kind not in SHARD_KINDS:
            raise FormatError(f"{self.path}: the manifest has no lines")

    def _rows(self, kind: str) -> Iterator[Row]:
        require_regular(self.path)
        with open_input(self.path) as file:
            if kind == "jsonl":
                yield from read_jsonl(file)
            elif kind == "delimited":
                known = (*_PATH_COLUMNS, (self.audio_column or AUDIO_FIELD).lower())
                yield from read_delimited(file, lambda name: name.lower() in known)
            elif kind == "tar":
                yield from read_webdataset(file)
            else:
                from ..files.parquet import read_parquet

                yield from read_parquet(file)

    def _entry(self, row: Row, column: str, kind: str) -> Entry:
        name = f"{self.path}: {row.place}"
        try:
            with naming(name):
                clip = self._clip(row.fields, column, name)
                if isinstance(clip.audio, Path):  # embedded audio has been cut already
                    duration = _seconds(row.fields, "duration") or None  # NeMo's 0 means "all"
                    clip = clip.segment(_seconds(row.fields, "offset"), duration)
                clips = {CODES_FIELD: clip}
                reference = row.fields.get(REFERENCE_FIELD)
                if reference and not isinstance(reference, list):
                    clips[REFERENCE_CODES_FIELD] = self._clip(row.fields, REFERENCE_FIELD, name)
        except TonewireError as error:
            return Entry(self.path, error=error)

        fields = {
            key: self._kept(key, value) for key, value in row.fields.items() if key not in clips
        }
        if kind == "tar":
            path = fields.pop(column)
            fields = (
                {KEY_FIELD: fields[KEY_FIELD], AUDIO_FIELD: path} | fields | {AUDIO_FIELD: path}
            )
        elif not any(key in fields for key in AUDIO_FIELDS):
            is_file = isinstance(clip.audio, Path)
            fields[AUDIO_FIELD] = path_from(self.output, clip.source) if is_file else fields[column]
        return Entry(clip.source, fields, clips)

    def _clip(self, fields: dict[str, Any], column: str, name: str) -> Clip:
        value = fields.get(column)
        if isinstance(value, dict):  # as `datasets` stores audio
            if value.get("array") is not None:
                return Clip(_samples(value), self.path, name)
            value = value.get("path") if value.get("bytes") is None else value["bytes"]
        if isinstance(value, bytes):
            return Clip(value, self.path, name)
        if not _is_path(value):
            raise FormatError(f'has no audio in "{column}"')
        return Clip.of_file(self._find(str(value)))

    def _find(self, value: str) -> Path:
        if self.audio_root is not None:
            return find_file(value, self.audio_root)
        return find_file(value, self.path.parent, self.path.parent / "clips")

    def _kept(self, key: str, value: Any) -> Any:
        """Embedded audio is replaced by its name, and a path leads from the output's folder."""
        if _is_embedded(value):
            return value.get("path")
        if key in AUDIO_FIELDS or key.endswith("_audio"):
            if isinstance(value, bytes):
                return None
            if _is_path(value) and not os.path.isabs(value) and os.path.isfile(self._find(value)):
                return path_from(self.output, Path(os.path.relpath(self._find(value))))
        return None if key == self.audio_column and isinstance(value, bytes) else value


def _is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _is_embedded(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return value.keys() >= {"bytes", "path"} or value.keys() >= {"array", "sampling_rate"}


def _names_audio(value: object) -> bool:
    path = value.get("path") if isinstance(value, dict) else value
    return isinstance(path, str) and os.path.splitext(path.strip())[1].lower() in MEDIA_SUFFIXES


def _samples(value: dict[str, Any]) -> Samples:
    try:
        return Samples(np.array(value["array"], np.float32)[:, None], value["sampling_rate"])
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise FormatError('its audio needs a mono "array" and a "sampling_rate"') from error


def _seconds(fields: dict[str, Any], name: str) -> float | None:
    value = fields.get(name)
    if value is None or value == "" or value != value:  # the last is NaN, as pandas writes "none"
        return None
    try:
        return check_seconds(f'"{name}"', value if isinstance(value, bool) else float(value))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f'"{name}" must be a number of seconds, not {value!r:.40}') from error


def _listed(row: Row) -> str:
    return ", ".join(f'"{name}"' for name in row.fields)[:400] or "none"


def _jsonl_column(row: Row, chosen: str | None) -> str:
    for name in [chosen] if chosen else AUDIO_FIELDS:
        if _is_path(value := row.fields.get(name)) or isinstance(value, dict):
            return name
    wanted = f'"{chosen}"' if chosen else '"audio" or "audio_filepath"'
    raise FormatError(
        f"{row.place}: the field {wanted} must hold a path; its fields are {_listed(row)} "
        "(--audio-column names another)"
    )


def _member_column(row: Row, chosen: str | None) -> str:
    members = [k for k, value in row.fields.items() if _is_embedded(value) and k != REFERENCE_FIELD]
    if chosen or not members:
        return (chosen or AUDIO_FIELD).removeprefix(".")  # a sample that lacks it fails alone
    return _only_one(members, row)


def _table_column(row: Row, chosen: str | None) -> str:
    if chosen:
        if chosen not in row.fields:
            raise FormatError(f'has no column "{chosen}"; its columns are {_listed(row)}')
        return chosen
    others = {name: value for name, value in row.fields.items() if name != REFERENCE_FIELD}
    named = [name for name in others if name.lower() in _PATH_COLUMNS]
    embedded = [name for name, value in others.items() if _is_embedded(value)]
    if len(embedded) > 1:  # the others may be pictures
        embedded = [name for name in embedded if _names_audio(others[name])] or embedded
    holding = [name for name, value in others.items() if _names_audio(value)]
    both = [name for name in named if name in holding]
    return _only_one(embedded or both or holding or named, row)


def _only_one(candidates: list[str], row: Row) -> str:
    if len(candidates) == 1:
        return candidates[0]
    which = " and ".join(f'"{name}"' for name in candidates)
    problem = f"the audio could be in each of {which}" if candidates else "no column holds audio"
    raise FormatError(f"{problem}; its columns are {_listed(row)}; name one with --audio-column")
