"""Where encoded rows go: into a table, or a file for each clip, or such files with an index."""

import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...audio.reading import in_memory
from ...bitstream.twr import Reader
from ...errors import FileError, TonewireError
from ...system.paths import PIPE, check_target, is_stream, open_input, open_output
from ..formats.code_files import TABLE_FORMATS, table_writer, write_tokens
from ..formats.rows import path_from
from ..formats.tokens import CODES_FIELD, Tokens, read_npy
from ..model_lookup import ModelFinder
from .batch import INDEX_FILE, Outcome, home_of
from .clips import Row
from .earlier import Comparison, EarlierRows
from .job import Job
from .names import Clashes, RowNames
from .scratch import DiskMap
from .store import STORE_FILE, Store, digest, made_otherwise


@dataclass
class Work:
    """One clip on its way to codes."""

    recipe: str
    key: str
    """Copies of a recording share their recipe, but a failure must name its own file."""
    result: bytes | TonewireError | None = None
    is_from_earlier_run: bool = False

    @property
    def file(self) -> bytes:
        return self.result if isinstance(self.result, bytes) else b""


@dataclass
class DueRow:
    row: Row
    number: int
    """Its place among all the rows, from 1."""
    work: dict[str, Work]
    """For each of the row's clips."""
    targets: dict[str, Path] = field(default_factory=dict)
    """The clips' own files, if they get any."""
    written: set[str] = field(default_factory=set)
    """The clips that the output held already."""

    @property
    def error(self) -> TonewireError | None:
        results = (self.row.error, *(work.result for work in self.work.values()))
        return next((result for result in results if isinstance(result, TonewireError)), None)

    def fields_in(self, table: Path) -> dict[str, Any]:
        fields = self.row.fields.items()
        return {k: path_from(table, v) if isinstance(v, Path) else v for k, v in fields}

    def after(self, recipe: str, table: Path) -> str:
        """The recipe of a table that has this row after those that `recipe` stands for."""
        return digest(recipe, self.fields_in(table), {n: w.recipe for n, w in self.work.items()})


class _Kept(Exception):
    """Drops a new table, and keeps what is there."""


class Sink:
    """A run calls the public methods in the order that they stand in.

    A table appears at the end, and only if it has all the rows of the one that it replaces.

    Args:
        output: A table; a folder; a lone recording's file; or None, for files beside their sources.
        has_lists: Lists' clips get their recordings' tree, whereas audio files keep their own.
    """

    def __init__(self, job: Job, output: Path | None, is_folder: bool, has_lists: bool) -> None:
        self.output = output
        self._job = job
        self._folder = output if is_folder else None
        self._has_files = is_folder or job.format not in TABLE_FORMATS
        self._table = None if self._has_files else output
        self._clashes = Clashes()
        self._comparison = Comparison(ModelFinder(job.model))
        self._names = None
        self._earlier: EarlierRows | None = None
        if self._folder and has_lists:
            top = job.inputs[0] if len(job.inputs) == 1 else None
            self._names = RowNames(self._folder, top, is_flat=not job.inputs)
            self._table = self._folder / INDEX_FILE
        if is_folder or not output:
            self.store = Store((output or home_of(job.inputs)) / STORE_FILE, job.force, job.encoder)
        else:  # one of its own, so that runs that fill one folder with tables share no file
            check_target(output, PIPE, force=True)
            hidden = None if is_stream(output) else output.with_name(f".{output.name}{STORE_FILE}")
            self.store = Store(hidden, job.force)
        self.keeps_codes = bool(self._table)
        """Whether codes wait in the store, for their row or for a rerun."""

    def survey(self, row: Row) -> None:
        if self._names:
            self._names.add(row.fields)
        elif self._has_files:
            self._clashes.add(row.source, self._mirrored(row))
            if self._folder and "text" in row.fields:
                self._table = self._folder / INDEX_FILE

    def finished(self, rows: Iterable[DueRow]) -> Iterator[Outcome] | None:
        """All the outcomes, if an earlier run made the whole table. Raises if another is there."""
        if not (table := self._table):
            return None
        if (made_by := self.store.recipe_of(table)) not in (None, self._job.request):
            recipe, sources = "", DiskMap[Path]()
            for due in () if self._has_files else rows:
                recipe = due.after(recipe, table)
                sources.add("", due.row.source)
            if recipe != made_by:
                raise made_otherwise(table)
            self.store.forget_codes()  # which a kill may have left
            return (Outcome(source, table, skipped=True) for source in sources)
        if os.path.isfile(table) and not self._job.force:
            self._earlier = EarlierRows(table, bool(made_by), self._comparison)
            if self._job.inputs and not made_by:
                self._earlier.require_among(due.fields_in(table) for due in rows)
        return None

    def look_up(self, due: DueRow) -> None:
        """Give the row the files that an earlier run wrote, or the error that is in their way."""
        if not self._job.inputs:
            self.survey(due.row)
        try:
            for name, work in due.work.items() if self._has_files else ():
                target = due.targets[name] = self._target(due, name)
                if self.store.is_done(target, due.row.source, work.recipe):
                    with open_input(target) as file:
                        work.result = file.read()
                    due.written.add(name)
        except TonewireError as error:
            due.row, due.work = replace(due.row, error=error), {}

    def write(self, rows: Iterable[DueRow]) -> Iterator[Outcome]:
        rows = map(self._save_files, rows) if self._has_files else rows
        if not (table := self._table):
            yield from (self._outcome(due) for due in rows)
            return
        job, earlier = self._job, self._earlier
        recipe, is_whole = "", True
        with suppress(_Kept), open_output(table, replace=job.force or bool(earlier)) as file:
            format = "jsonl" if self._has_files else job.format
            with table_writer(file, format, table, job.observer.note) as write_row:
                for due in rows:
                    is_whole &= not due.error
                    if not due.error:
                        write_row(fields := self._fields(due, table), due.row.schema)
                        if earlier and earlier.cross_out(fields):
                            due.written |= due.work.keys()
                        recipe = due.after(recipe, table)
                    yield self._outcome(due)
                if earlier and (lost := len(earlier.left)):
                    kept = f"{table}: is kept, since a new one would lack {lost} of its rows"
                    if is_whole:
                        raise FileError(f"{kept}; delete it, or use --force")
                    job.observer.note(kept)
                if not recipe or (earlier and earlier.left):
                    raise _Kept
            recipe = recipe if is_whole and not self._has_files else job.request
            is_kept = earlier and earlier.lacks_nothing
            if self.store.path:
                self.store.record(table, table if is_kept else file, recipe)
                self.store.flush()
            if is_kept:
                raise _Kept
        if is_whole:
            self.store.forget_codes()
            # Where earlier releases kept an unfinished table's codes.
            shutil.rmtree(table.with_name(f".{table.name}.parts"), ignore_errors=True)

    def _outcome(self, due: DueRow) -> Outcome:
        were_done = (w.is_from_earlier_run or name in due.written for name, w in due.work.items())
        target = self._table if self.keeps_codes and self._table else self._mirrored(due.row)
        return Outcome(due.row.source, target, not due.error and all(were_done), due.error)

    def _mirrored(self, row: Row) -> Path:
        path = self._folder / row.place if self._folder else row.source
        return (not self._folder and self.output) or path.with_suffix(f".{self._job.format}")

    def _target(self, due: DueRow, name: str) -> Path:
        if not self._names or not self._folder:
            return self._mirrored(due.row)
        suffix = f"{'' if name == CODES_FIELD else '.ref'}.{self._job.format}"
        return self._folder / self._names.name(due.row.fields, due.number, suffix)

    def _save_files(self, due: DueRow) -> DueRow:
        def write(name: str, file: BinaryIO) -> None:
            if self._job.format in TABLE_FORMATS:
                audio = path_from(due.targets[name], due.row.source)
                write_tokens(file, self._job.format, read_npy(due.work[name].file), audio)
            else:
                file.write(due.work[name].file)

        is_alike = self._comparison.are_alike
        try:
            for name in [] if due.error else sorted(due.work.keys() - due.written):
                recipe = due.work[name].recipe
                if self.store.save(due.targets[name], recipe, partial(write, name), is_alike):
                    due.written.add(name)
        except TonewireError as error:
            due.row = replace(due.row, error=error)
        return due

    def _fields(self, due: DueRow, table: Path) -> dict[str, Any]:
        """The row with its codes, or in an index with their files' names."""
        if self._job.format == "twr":
            deque(reader := Reader(in_memory(due.work[CODES_FIELD].file).read1), 0)  # to its length
            tokens = {CODES_FIELD: Tokens.under(reader.header, np.empty((0, 1)), reader.samples)}
        else:
            tokens = {name: read_npy(work.file) for name, work in due.work.items()}
        home = table.parent
        files = {f"{n}_file": path.relative_to(home).as_posix() for n, path in due.targets.items()}
        codes = {name: each.codes for name, each in tokens.items()}
        return due.fields_in(table) | tokens[CODES_FIELD].record() | (files or codes)
