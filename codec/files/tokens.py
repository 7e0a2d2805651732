"""Codes for model training: `.npy` arrays and JSON Lines. Neither records its model."""

import codecs
import io
import json
import os
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from unicodedata import normalize

import numpy as np

from ..arrays import Codes, as_codes
from ..errors import FormatError
from ..system.paths import PIPE, is_stream, naming, open_input

NPY_MAGIC = b"\x93NUMPY"
AUDIO_FIELD, CODES_FIELD = "audio", "audio_codes"


def write_npy(file: BinaryIO, codes: Any) -> None:
    buffer = io.BytesIO()  # np.save needs to seek in a real file, and a pipe cannot
    np.save(buffer, codes.astype("<i2", copy=False))
    file.write(buffer.getbuffer())


def read_npy(data: bytes) -> Codes:
    """Unlike `np.load`, this allocates nothing on the header's word."""
    file = io.BytesIO(data)
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(file)
        array = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise FormatError(f"not a whole .npy array of numbers ({error})") from error
    return as_codes(array, 16, 1024)


@dataclass(frozen=True)
class Row:
    """One line of a JSON Lines file."""

    fields: dict[str, Any]
    line: int
    folder: Path
    """What its relative paths start from."""

    @property
    def audio(self) -> Path:
        value = self.fields.get(AUDIO_FIELD)
        if not isinstance(value, str) or not value or "\0" in value:
            raise FormatError(f'line {self.line}: the field "{AUDIO_FIELD}" must hold a path')
        return self._resolve(value)

    @property
    def codes(self) -> Codes:
        with naming(f"line {self.line}"):
            value = self.fields.get(CODES_FIELD)
            if not isinstance(value, list):
                raise FormatError(f'the field "{CODES_FIELD}" must hold [frames][codebooks]')
            return as_codes(value or np.empty((0, 1), np.int64), 16, 1024)

    def write(self, file: BinaryIO, codes: Any, target: Path) -> None:
        """Write this row with `codes`, and with paths that resolve from `target`."""
        fields = {key: value for key, value in self.fields.items() if key != CODES_FIELD}
        folder = os.path.realpath(Path() if is_stream(target) else target.parent)
        for key, value in fields.items():
            is_path = key == AUDIO_FIELD or key.endswith("_audio")  # such as ref_audio
            if is_path and isinstance(value, str) and self._is_movable(value):
                path = self._resolve(value)
                real = Path(os.path.realpath(path.parent), path.name)
                moved = os.fsencode(Path(os.path.relpath(real, folder)).as_posix())
                fields[key] = moved.decode(errors="surrogateescape")
        opening = json.dumps(fields | {CODES_FIELD: []}, ensure_ascii=False).removesuffix("]}")
        file.write(opening.encode(errors="backslashreplace"))
        for at in range(0, len(codes), 1024):  # in pieces: as Python lists, an hour is 30 MB
            piece = json.dumps(codes[at : at + 1024].tolist(), separators=(",", ":"))[1:-1]
            file.write((b"," if at else b"") + piece.encode())
        file.write(b"]}\n")

    def _is_movable(self, value: str) -> bool:
        return (
            value != str(PIPE) and not os.path.isabs(value) and os.path.isfile(self._resolve(value))
        )

    def _resolve(self, value: str) -> Path:
        """The path as written or, if only that exists, as Windows or macOS would have meant it."""
        forward = value.replace("\\", "/")
        spellings = (value, forward, normalize("NFC", forward), normalize("NFD", forward))
        paths = [self.folder / as_file_name(s) for s in spellings]
        return next(filter(os.path.exists, paths), paths[0])


def as_file_name(text: str) -> str:
    """Text in a file is UTF-8, whatever the locale thinks that file names are."""
    try:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    except UnicodeError:  # half of a surrogate pair, which names no file
        return text.encode("ascii", "backslashreplace").decode()


def parse_rows(file: io.BufferedReader, folder: Path) -> Iterator[Row]:
    """Accepts a byte order mark, any line ending and blank lines."""
    wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", errors="surrogateescape")
    try:
        for number, line in enumerate(text, 1):
            if line.strip():
                yield Row(_parse_line(line, number), number, folder)
    except UnicodeError as error:
        raise FormatError("not valid UTF-16 text") from error
    finally:
        if not file.closed:
            text.detach()


def read_rows(path: Path) -> Iterator[Row]:
    with open_input(path) as file:
        yield from parse_rows(file, path.parent)


def _parse_line(line: str, number: int) -> dict[str, Any]:
    try:
        fields = json.loads(line.lstrip("\ufeff").encode())
    except UnicodeError as error:
        raise FormatError(f"line {number}: not UTF-8 text; save the file as UTF-8") from error
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise FormatError(f"line {number}: not one whole JSON object ({cause})") from error
    if not isinstance(fields, dict):
        raise FormatError(f"line {number}: expected a JSON object, not {type(fields).__name__}")
    return fields
