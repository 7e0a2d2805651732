"""Parquet and Arrow tables, a few rows at a time. Importing this needs the `parquet` extra."""

import io
import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...audio.source import Note
from ...errors import FormatError, require_extra
from ...system.paths import can_seek
from .rows import TableRow, UnreadableShardError, expands_too_far, to_json

require_extra("parquet", "Parquet", "pyarrow")

import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

CODES_TYPE = pa.list_(pa.list_(pa.int16()))

_READ_ROWS = 16  # each may hold a recording
_READ_BUFFER_BYTES = 1 << 20
_VALUE_BYTES = 32  # of a list's item, once it is a Python object
_GROUP_ROWS = 1000
_GROUP_BYTES = 1 << 23
_FEATURES_KEY = b"huggingface"
_KEPT_FEATURES = ("ClassLabel", "Image")


def read_parquet(file: io.BufferedReader, *, without: Sequence[str] = ()) -> Iterator[TableRow]:
    """The rows, leaving out the columns in `without`."""
    if not can_seek(file):
        raise FormatError("Parquet cannot be read from a pipe; name the file")
    with _as_shard_error("Parquet"):
        table = pq.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
        schema = table.schema_arrow
        columns = [name for name in schema.names if name not in without]
        size = _rows_at_once(table.metadata, file.seek(0, io.SEEK_END))
        yield from _rows_of(table.iter_batches(size, columns=columns, use_threads=False), schema)


def read_arrow(file: io.BufferedReader) -> Iterator[TableRow]:
    """The rows of an Arrow stream, as `datasets` saves one."""
    with _as_shard_error("Arrow"):
        stream = pa.ipc.open_stream(file)
        slices = (
            batch.slice(at, _READ_ROWS)
            for batch in stream
            for at in range(0, batch.num_rows, _READ_ROWS)
        )
        yield from _rows_of(slices, stream.schema)


def _rows_of(batches: Iterable[Any], schema: Any) -> Iterator[TableRow]:
    number = 0
    for batch in batches:
        batch.validate(full=True)
        cells = [array.cast(_for_python(array.type)).to_pylist() for array in batch.columns]
        names = batch.schema.names
        for index in range(batch.num_rows):
            number += 1
            fields = {name: cell[index] for name, cell in zip(names, cells, strict=True)}
            yield TableRow(fields, f"row {number}", number, schema)


@contextmanager
def _as_shard_error(format: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise UnreadableShardError("a row is too large for the memory") from error
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:100]
        raise UnreadableShardError(f"not a whole {format} file ({cause})") from error


def _rows_at_once(metadata: Any, file_bytes: int) -> int:
    """By the sizes in the footer, which also show a file that expands past the limit."""
    size = _READ_ROWS
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        columns = [*map(group.column, range(group.num_columns))]
        plain = sum(column.total_uncompressed_size for column in columns)
        items = sum(max(column.num_values - group.num_rows, 0) for column in columns)
        if error := expands_too_far(plain + _VALUE_BYTES * items, file_bytes):
            raise error
        if plain > max(_GROUP_BYTES, _READ_ROWS * file_bytes):
            size = 1  # it may be one large value in a dictionary, which every row has
    return size


def _for_python(kind: Any) -> Any:
    """Python's times end at microseconds. So finer ones are read as text, or as a count."""
    if getattr(kind, "unit", None) == "ns":
        return pa.string() if pa.types.is_timestamp(kind) else pa.int64()
    fields = [kind.field(index) for index in range(kind.num_fields)]
    plain = [field.with_type(_for_python(field.type)) for field in fields]
    if plain == fields:
        return kind
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _for_python(kind.item_type))
    return pa.struct(plain) if pa.types.is_struct(kind) else pa.list_(plain[0])


def _array(values: list[Any], kind: Any = None) -> Any:
    try:
        if kind is None or (plain := _for_python(kind)) == kind:
            return pa.array(values, kind)
        return pa.array(values, plain).cast(kind)
    except UnicodeError:
        return pa.array(_escaped(values), kind)


def _escaped(value: Any) -> Any:
    """Parquet's text is UTF-8, which a file's name need not be. Its other bytes become `\\xNN`."""
    if isinstance(value, str):
        with suppress(UnicodeError):
            return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_escaped(key): _escaped(each) for key, each in value.items()}
    return [*map(_escaped, value)] if isinstance(value, list) else value


class _Rows(list[Mapping[str, Any]]):
    """As many rows as are worth handling at once."""

    size_bytes = 0

    def is_full_with(self, fields: Mapping[str, Any]) -> bool:
        self.append(fields)
        self.size_bytes += _size_bytes(fields)
        return len(self) >= _GROUP_ROWS or self.size_bytes >= _GROUP_BYTES


def _size_bytes(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_size_bytes, value.values()))
    if isinstance(value, list):
        return len(value) * _size_bytes(value[0]) if value else 0
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", _VALUE_BYTES)


class _Columns:
    """Finds one type for each column, from all the rows that will be written.

    A column whose values fit no one type is stored as JSON text.
    """

    def __init__(self) -> None:
        self._types: dict[str, Any] = {}
        self._schema: Any = None
        self._features: dict[str, Any] = {}
        self._pending = _Rows()
        self.as_json: set[str] = set()

    def observe(self, fields: Mapping[str, Any], schema: Any = None) -> None:
        """`schema` is that of the row's own Parquet file, whose types and class labels are kept."""
        if schema is not self._schema:
            self._settle()
            self._schema = schema
            with suppress(TypeError, KeyError, ValueError, AttributeError):  # not by `datasets`
                features = json.loads(schema.metadata[_FEATURES_KEY])["info"]["features"].items()
                self._features |= {k: v for k, v in features if v.get("_type") in _KEPT_FEATURES}
        if self._pending.is_full_with(fields):
            self._settle()

    def schema(self) -> Any:
        self._settle()
        self.as_json |= {name for name, kind in self._types.items() if not _is_storable(kind)}
        types = self._types | dict.fromkeys(self.as_json, pa.string())
        features = json.dumps({"info": {"features": self._features}})
        return pa.schema(types, metadata={_FEATURES_KEY: features} if self._features else None)

    def _settle(self) -> None:
        for name in dict.fromkeys(name for fields in self._pending for name in fields):
            values = [fields.get(name) for fields in self._pending]
            known = self._types.setdefault(name, pa.null())
            try:
                schemas = [pa.schema({name: kind}) for kind in (known, self._type_of(name, values))]
                merged = pa.unify_schemas(schemas, promote_options="permissive")
                self._types[name] = merged.types[0]
            except (pa.ArrowException, OverflowError):
                self.as_json.add(name)
        self._pending = _Rows()

    def _type_of(self, name: str, values: list[Any]) -> Any:
        if any(isinstance(value, np.ndarray) for value in values):
            return CODES_TYPE
        if self._schema is not None and name in self._schema.names:
            with suppress(pa.ArrowException):  # unless embedded audio has become its path
                return _array(values, self._schema.field(name).type).type
        return _array(values).type


@contextmanager
def parquet_writer(
    file: BinaryIO, folder: Path | None, note: Note
) -> Iterator[Callable[[Mapping[str, Any], Any], None]]:
    """As `table_writer`. The rows wait in `folder`."""
    columns = _Columns()
    with tempfile.TemporaryFile(dir=folder) as waiting:

        def write_row(fields: Mapping[str, Any], schema: Any) -> None:
            columns.observe(fields, schema)
            pickle.dump(fields, waiting)

        yield write_row
        end = waiting.tell()
        waiting.seek(0)
        schema = columns.schema()
        rows = _Rows()
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            while waiting.tell() < end:
                if rows.is_full_with(pickle.load(waiting)) or waiting.tell() == end:
                    writer.write_table(_as_table(rows, schema, columns.as_json))
                    rows = _Rows()
    for name in sorted(columns.as_json):
        note(f'"{name}" fits no one Parquet type, so it is stored as JSON text')


def _is_storable(kind: Any) -> bool:
    """Parquet has no type for `{}`."""
    if pa.types.is_struct(kind) and not kind.num_fields:
        return False
    return all(_is_storable(kind.field(index).type) for index in range(kind.num_fields))


def _as_table(rows: _Rows, schema: Any, as_json: set[str]) -> Any:
    def column(name: str, kind: Any) -> Any:
        values = [fields.get(name) for fields in rows]
        if name in as_json:
            values = [None if value is None else to_json(value) for value in values]
        elif any(isinstance(value, np.ndarray) for value in values):
            return pa.concat_arrays([_codes_cell(value) for value in values])
        return _array(values, kind)

    try:
        return pa.table([column(field.name, field.type) for field in schema], schema=schema)
    except (pa.ArrowException, OverflowError) as error:
        raise FormatError(f"a column's values fit no one Parquet type ({error})") from error


def _codes_cell(codes: Any) -> Any:
    """[frames, codebooks] as an array of one cell, without making Python numbers of it."""
    if not isinstance(codes, np.ndarray):
        return pa.array([codes], CODES_TYPE)
    starts = np.arange(len(codes) + 1, dtype=np.int32) * codes.shape[1]
    frames = pa.ListArray.from_arrays(starts, codes.astype(np.int16).ravel())
    return pa.ListArray.from_arrays([0, len(codes)], frames)
