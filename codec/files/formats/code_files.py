"""The formats that hold codes: telling them apart, and writing one recording in any of them."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...arrays import Codes
from ...audio.source import Note
from ...bitstream import twr
from ...bitstream.signatures import SIGNATURE_BYTES, Kind, identify
from ...errors import FileError, FormatError
from ...prior.exact import Prior
from ...system.paths import PIPE, check_target, extension, is_stream, naming, open_output
from .arrays import Axes, parse_npz, parse_safetensors
from .rows import AUDIO_FIELD, TableRow, path_from, read_jsonl, text_lines, write_json_line
from .tokens import CODES_FIELD, Tokens, read_npy, write_npy
from .twr_blocks import write_blocks

TABLE_FORMATS = ("jsonl", "parquet")
CODE_FORMATS = ("twr", "npy", *TABLE_FORMATS)


def code_format(target: Path, format: str | None) -> str:
    """The format of `target`: the one asked for, or else its extension's. Pipes carry `twr`."""
    suffix = extension(target)
    chosen = format or ("twr" if is_stream(target) else suffix)
    if chosen not in CODE_FORMATS:
        raise FileError(f"{target}: codes are written as .{', .'.join(CODE_FORMATS)}")
    if suffix in CODE_FORMATS and suffix != chosen:
        raise FileError(f"{target}: the extension contradicts the format {chosen}")
    return chosen


def code_kind(file: io.BufferedReader) -> str:
    """Which format of codes `file` holds. Anything else is `twr`, whose reader will refuse it."""
    found = identify(file.peek(SIGNATURE_BYTES))
    return found.name if found and found.kind is Kind.CODES else "twr"


def token_rows(file: io.BufferedReader, *, names_only: bool = False) -> Iterator[TableRow]:
    """The rows of a JSONL or Parquet file. With `names_only`, their codes may be left out."""
    if code_kind(file) == "jsonl":
        return read_jsonl(text_lines(file))
    from .parquet import read_parquet

    return read_parquet(file, without=[CODES_FIELD] if names_only else [])


def read_tokens(file: io.BufferedReader, axes: Axes | None = None) -> Tokens:
    """An array, or a table of one row."""
    kind = code_kind(file)
    if kind == "npy":
        return read_npy(file.read(), axes)
    if kind not in TABLE_FORMATS:
        array = (parse_npz if kind == "npz" else parse_safetensors)(file.read())
        return Tokens.checked(array, {}, axes, may_be_ours=False)
    rows = token_rows(file)
    first = next(rows, None)
    others = sum(1 for _ in rows)  # read on, for a broken line's own error
    if first is None or others:
        raise FormatError("does not hold exactly one recording; decode it into a folder")
    with naming(first.place):
        return first.tokens(axes)


def write_codes(
    target: Path,
    format: str,
    header: twr.Header,
    pieces: Iterable[Codes],
    samples: Callable[[], int],
    source: Path,
    prior: Prior | None = None,
    *,
    force: bool = False,
) -> None:
    """Write `pieces` as they come. `samples` gives the source's length once they have ended."""
    check_target(target, PIPE, force)
    with open_output(target, replace=force) as file:
        if format == "twr":
            write_twr(file, header, pieces, samples, prior, live=is_stream(target))
            return
        codes = joined(pieces, header.codebooks)
        write_tokens(
            file, format, Tokens.under(header, codes, samples()), path_from(target, source)
        )


def joined(pieces: Iterable[Codes], codebooks: int) -> NDArray[np.int16]:
    nothing = np.empty((0, codebooks), np.int16)
    return np.concatenate([nothing, *(piece.astype(np.int16) for piece in pieces)])


def write_twr(
    file: BinaryIO,
    header: twr.Header,
    pieces: Iterable[Codes],
    samples: Callable[[], int],
    prior: Prior | None,
    live: bool = False,
) -> None:
    header = replace(header, prior_fingerprint=prior.fingerprint if prior else None)
    writer = twr.Writer(lambda data: (file.write(data), file.flush()), header)
    write_blocks(writer, pieces, prior, live)
    writer.end(samples())


def write_tokens(file: BinaryIO, format: str, tokens: Tokens, audio: str) -> None:
    """An `.npy` file, or a table whose one row names `audio` as its source."""
    if format == "npy":
        write_npy(file, tokens)
        return
    with table_writer(file, format, PIPE, lambda _: None) as write_row:
        write_row({AUDIO_FIELD: audio, **tokens.record(), CODES_FIELD: tokens.codes}, None)


@contextmanager
def table_writer(
    file: BinaryIO, format: str, path: Path, note: Note
) -> Iterator[Callable[[Mapping[str, Any], Any], None]]:
    """Takes each row's fields, whose codes are arrays, and their Arrow schema if they have one.

    Parquet needs its columns' types first, so its rows wait in a nameless file beside `path`.
    """
    if format == "jsonl":
        yield lambda fields, _: write_json_line(file, fields)
        return
    from .parquet import parquet_writer

    with parquet_writer(file, None if is_stream(path) else path.parent, note) as write_row:
        yield write_row
