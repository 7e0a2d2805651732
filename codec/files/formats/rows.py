"""A table's rows, whatever the table's format; and JSON Lines."""

import base64
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ...errors import FormatError
from ...system.paths import PIPE, is_stream
from .arrays import Axes
from .tokens import CODES_FIELD, Tokens

if TYPE_CHECKING:
    from gzip import GzipFile

AUDIO_FIELD = "audio"
AUDIO_FIELDS = (AUDIO_FIELD, "audio_filepath")

MAX_ROW_CHARACTERS = 1 << 27
"""Of a line of text or an item of JSON: 18 hours of 32 codebooks."""

_FREE_BYTES = 1 << 28
_MAX_EXPANSION = 200
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_FRAMES_AT_ONCE = 1024  # as Python lists, an hour of codes is 30 MB


@dataclass(frozen=True)
class TableRow:
    fields: dict[str, Any]
    place: str
    """Where it is in its table, for messages: `line 3`."""
    number: int = 0
    """That of its line, or its row."""
    schema: Any = None
    """The fields' Arrow types, if they come from Parquet."""

    def tokens(self, axes: Axes | None = None) -> Tokens:
        codes = self.fields.get(CODES_FIELD)
        if not isinstance(codes, list):
            raise FormatError(f'the field "{CODES_FIELD}" must hold [frames][codebooks]')
        return Tokens.checked(codes, self.fields, axes, may_be_ours=True)


class UnreadableShardError(FormatError):
    """A Parquet or tar file that is damaged or past a limit. It does not stop the other shards."""


def expands_too_far(unpacked_bytes: int, file_bytes: int) -> UnreadableShardError | None:
    """Audio packs to half its size, and text to a tenth. Only a fault or an attack goes so far."""
    if unpacked_bytes <= max(_FREE_BYTES, _MAX_EXPANSION * file_bytes):
        return None
    return UnreadableShardError(
        f"its {file_bytes} bytes expand to {unpacked_bytes >> 20} MiB or more; past "
        f"{_FREE_BYTES >> 20} MiB, the limit is {_MAX_EXPANSION} times a file's size"
    )


def as_file_name(text: str) -> str:
    """Text in a file is UTF-8, whatever the locale thinks that file names are."""
    try:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    except UnicodeError:  # half of a surrogate pair, which names no file
        return text.encode("ascii", "backslashreplace").decode()


def path_from(table: Path, path: Path) -> str:
    """`path` as it must be written in `table` to lead to the same file."""
    if path == PIPE or path.is_absolute():
        return str(path)
    folder = os.path.realpath(Path() if is_stream(table) else table.parent)
    real = Path(os.path.realpath(path.parent), path.name)
    try:
        moved = Path(os.path.relpath(real, folder))
    except ValueError:  # another drive, on Windows
        moved = real
    return os.fsencode(moved.as_posix()).decode(errors="surrogateescape")


def text_lines(file: "BinaryIO | GzipFile") -> Iterator[str]:
    """The lines of UTF-8 text, with whatever endings they have."""
    text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
            if _NOT_TEXT.search(line):
                raise FormatError(
                    f"line {number}: not UTF-8 text; if the file is UTF-16 or in a Windows code "
                    "page, save it as UTF-8"
                )
            if len(line) > MAX_ROW_CHARACTERS:
                raise too_long(f"line {number}")
            yield line
    finally:
        if not file.closed:
            text.detach()


def too_long(place: str) -> FormatError:
    return FormatError(f"{place}: is longer than the limit of {MAX_ROW_CHARACTERS >> 20} MiB")


def read_jsonl(lines: Iterable[str]) -> Iterator[TableRow]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield TableRow(_parse_line(line, number), f"line {number}", number)


def _parse_line(line: str, number: int) -> dict[str, Any]:
    try:
        fields = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise FormatError(f"line {number}: not one whole JSON object ({cause})") from error
    if not isinstance(fields, dict):
        raise FormatError(f"line {number}: expected a JSON object, not {type(fields).__name__}")
    return fields


def to_json(value: Any) -> str:
    """Bytes become Base64, and other values that JSON lacks, such as dates, their text."""

    def as_string(other: object) -> str:
        return base64.b64encode(other).decode() if isinstance(other, bytes) else str(other)

    return json.dumps(value, ensure_ascii=False, default=as_string)


def write_json_line(file: BinaryIO, fields: Mapping[str, Any]) -> None:
    """Write one row, whose codes are arrays."""
    for index, (name, value) in enumerate(fields.items()):
        is_codes = isinstance(value, np.ndarray)
        text = f"{', ' if index else '{'}{to_json(name)}: {'[' if is_codes else to_json(value)}"
        file.write(text.encode(errors="backslashreplace"))
        if is_codes:
            for at in range(0, len(value), _FRAMES_AT_ONCE):
                frames = value[at : at + _FRAMES_AT_ONCE].tolist()
                piece = json.dumps(frames, separators=(",", ":"))[1:-1]
                file.write((b"," if at else b"") + piece.encode())
            file.write(b"]")
    file.write(b"}\n")
