"""A file that lists recordings, as a layout sees it."""

import filecmp
import gzip
import os
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ....audio.source import Note
from ....errors import FileError, FormatError, TonewireError
from ....system.paths import extension, naming
from ...formats.rows import (
    AUDIO_FIELD,
    AUDIO_FIELDS,
    TableRow,
    UnreadableShardError,
    as_file_name,
    read_jsonl,
    text_lines,
)
from ...formats.tokens import CODES_FIELD
from ..clips import REFERENCE_CODES_FIELD, Clip, Row
from .columns import REFERENCE_FIELD, is_embedded, is_embedded_audio, is_path
from .cuts import channel_of, span_of
from .delimited import Shape, find_shape, read_delimited
from .documents import read_json
from .options import AmbiguousError, ListOptions
from .trees import DISK, SHARD_KINDS, Tree, list_kind

_START_BYTES = 1 << 16


@dataclass(frozen=True)
class Listing:
    path: Path
    options: ListOptions
    note: Note
    tree: Tree = DISK
    folder: Path | None = None
    """The folder that the user named, if the list was found in one."""

    @cached_property
    def kind(self) -> str | None:
        return list_kind(self.path)

    def beside(self, name: str) -> Self:
        return replace(self, path=self.path.with_name(name))

    def lines(self) -> Iterator[str]:
        with self._opened() as file:
            yield from text_lines(file)

    def start(self) -> bytes:
        """Its first bytes, or none if it cannot be read."""
        with suppress(TonewireError, OSError), self._opened() as file:
            return bytes(file.read(_START_BYTES))
        return b""

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self.tree.open(self.path) as file:
            try:
                is_packed = self.kind and extension(self.path) == "gz"
                yield gzip.GzipFile(fileobj=file) if is_packed else file
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise FormatError(f"not a whole gzip file ({error})") from error

    @cached_property
    def shape(self) -> Shape:
        return find_shape(self.lines, self.options)

    def table(self) -> Generator[TableRow, None, None]:
        """Its rows as they are written."""
        if self.kind in ("parquet", "arrow"):
            from ...formats.parquet import read_arrow, read_parquet

            with self._opened() as file:
                yield from read_parquet(file) if self.kind == "parquet" else read_arrow(file)
        elif self.kind == "delimited":
            yield from read_delimited(self.lines, self.options, self.shape)
        else:
            yield from read_json(self.lines) if self.kind == "json" else read_jsonl(self.lines())

    @cached_property
    def first_fields(self) -> dict[str, Any]:
        """Those of a table's first row, by which a layout knows its own. Audio is only marked."""
        if self.kind in ("tar", "zip", "scp", None):
            return {}
        with closing(self.table()) as rows:
            fields = next((row.fields for row in rows), {}).items()
        return {k: b"" if isinstance(v, bytes) or is_embedded_audio(v) else v for k, v in fields}

    @cached_property
    def holds_audio(self) -> bool:
        """Whether it is a shard with its audio inside, or may be."""
        try:
            values = self.first_fields.values() if self.kind in SHARD_KINDS else [None]
        except TonewireError:
            return True
        return not values or b"" in values

    @cached_property
    def _roots(self) -> list[Path]:
        home = self.path.parent
        return [home, home / "clips", home / "wavs", self.folder or home, Path()]

    def find(self, written: str, *, from_anywhere: bool = False) -> Path:
        """The file that a path leads to from `--audio-root`, or else from the list's folder.

        `from_anywhere` is for toolkits whose paths start from wherever their recipe ran.
        """
        relative = as_file_name(written.strip().replace("\\", "/"))
        if self.options.audio_root is not None:
            return Path(self.options.audio_root, relative)
        roots = self._roots if from_anywhere else self._roots[:-2]
        found = (path for root in roots if self.tree.has(path := root / relative))
        first = next(found, None) or roots[0] / relative
        for other in found if from_anywhere and self.tree is DISK else ():
            if not first.samefile(other) and not filecmp.cmp(first, other, shallow=False):
                raise AmbiguousError(f"both {first} and {other} are there; say --audio-root")
        return first

    def row(self, written: TableRow, column: str, make_clip: Callable[[], Clip]) -> Row:
        """The row whose audio, in `column`, is the clip that is made. Its failure is its own."""
        name = f"{self.path}: {written.place}"
        reason = written.fields.get("_skipme")
        is_skipped = reason and str(reason).strip().lower() not in ("0", "false", "nan")
        skip = f"{written.place} ({reason!s:.80})" if is_skipped else ""
        try:
            with naming(name):
                clips = {CODES_FIELD: make_clip()}
                reference = written.fields.get(REFERENCE_FIELD)
                if reference and not isinstance(reference, list):
                    clips[REFERENCE_CODES_FIELD] = self.clip(written, REFERENCE_FIELD)
        except (AmbiguousError, UnreadableShardError) as refusal:
            refusal.args = (str(refusal).removeprefix(f"{self.path}: "),)  # the caller adds it
            raise
        except TonewireError as failure:
            return Row(self.path, error=failure, skip=skip)

        clip = clips[CODES_FIELD]
        is_file = isinstance(clip.audio, Path)
        others = ((k, v) for k, v in written.fields.items() if k not in clips)
        fields = {k: v if k == column else self._kept(k, v) for k, v in others}
        value = written.fields.get(column)
        if is_embedded(value) or isinstance(value, bytes):
            fields[column] = value["path"] if isinstance(value, dict) and "path" in value else None
        elif is_file and _holds_a_path(column) and not os.path.isabs(str(value)):
            fields[column] = _relative(clip.source)
        if not any(key in fields for key in AUDIO_FIELDS):
            fields[AUDIO_FIELD] = clip.source if is_file else fields.get(column)
        files = (each.source for each in clips.values() if isinstance(each.audio, Path))
        missing = next((path for path in files if not self.tree.has(path)), None)
        error = _missing(name, missing, self.tree) if missing else None
        return Row(clip.source, fields, clips, error, written.schema, skip=skip)

    def failed_row(self, place: str, problem: str) -> Row:
        return Row(self.path, error=FormatError(f"{self.path}: {place}: {problem}"))

    def clip(self, written: TableRow, column: str) -> Clip:
        """All the audio in a cell."""
        value = written.fields.get(column)
        name = f"{self.path}: {written.place}"
        if isinstance(value, dict):  # as `datasets` stores audio
            if value.get("array") is not None:
                return _with_array(Clip(b"", self.path, name), value)
            value = value.get("path") if value.get("bytes") is None else value["bytes"]
        if isinstance(value, bytes):
            return Clip(value, self.path, name)
        if not is_path(value):
            raise FormatError(f'has no audio in "{column}"')
        path = self.find(str(value))
        if column == "audio_filepath" and not self.tree.has(path):  # NeMo's second choice
            path = self.find(str(value), from_anywhere=True)
        return Clip.of_file(path)

    def narrowed(self, clip: Clip, fields: Mapping[str, Any], unit: str | None = "seconds") -> Clip:
        """The segment and the channel that `fields` choose. `unit` is the layout's, for times.

        It is None for embedded audio, whose times most often say where it was cut from.
        """
        times, span = self.options.times, None
        with nullcontext() if times or unit else suppress(TonewireError):
            span = span_of(fields, times, unit or "seconds")
        if span and not times and not unit:
            checked = replace(span, start=None, rounding_seconds=1, is_cut=True)
            span = checked if span.start is not None and span.length else None
        return replace(clip, span=span, channel=channel_of(fields, self.options.first_channel))

    def _kept(self, key: str, value: Any) -> Any:
        """Embedded audio is replaced by its name, and a path leads from the output's folder."""
        if is_embedded_audio(value):
            return value.get("path")
        if _holds_a_path(key) and isinstance(value, bytes):
            return None
        is_relative = _holds_a_path(key) and is_path(value) and not os.path.isabs(value)
        return _relative(path) if is_relative and self.tree.has(path := self.find(value)) else value


def _holds_a_path(name: str) -> bool:
    return name in AUDIO_FIELDS or name.endswith("_audio")


def _relative(path: Path) -> Path:
    try:
        return Path(os.path.relpath(path))
    except ValueError:  # another drive, on Windows
        return path


def _missing(name: str, path: Path, tree: Tree) -> FileError | None:
    try:
        tree.open(path).close()
    except FileNotFoundError as error:
        advice = "--audio-root says where paths start"
        if not str(path).isascii():
            advice += ", and accents must be composed as in the file's own name"
        return FileError(f"{name}: {path}: {error.strerror} ({advice})")
    except (OSError, ValueError, TonewireError):
        pass  # reading it will say why
    return None


def _with_array(clip: Clip, value: dict[str, Any]) -> Clip:
    """Floats or 16-bit integers."""
    try:
        array, rate = np.asarray(value["array"]), value["sampling_rate"]
        audio = array.astype(np.float32) / np.float32(32768 if array.dtype == np.int16 else 1)
        if audio.ndim != 1 and (audio.ndim != 2 or audio.shape[1] > len(audio)):
            raise ValueError(f"its shape is {list(array.shape)}")
        return clip.with_samples(audio[:, None] if audio.ndim == 1 else audio, rate)
    except (KeyError, TypeError, ValueError) as error:
        wanted = 'an "array" of [samples] or [samples, channels], and a "sampling_rate"'
        raise FormatError(f"its audio needs {wanted} ({error})") from error
