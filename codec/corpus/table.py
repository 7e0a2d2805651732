"""Many recordings into one JSONL file, resumably."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from ..errors import FileError, FormatError, TonewireError
from ..files.observer import Observer
from ..files.tokens import AUDIO_FIELD, Row, read_npy, read_rows
from ..system.paths import PIPE, check_target, is_stream, naming, open_output
from .ledger import Ledger, digest
from .tasks import Outcome, Task, run_tasks


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json") and not path.is_dir()


def rows_of(source: Path) -> list[Row]:
    """A manifest's lines, all checked, or the one line for an audio file."""
    if not is_manifest(source):
        return [Row({AUDIO_FIELD: str(source)}, 0, Path())]
    rows = list(read_rows(source))
    with naming(source):
        if not [row.audio for row in rows]:
            raise FormatError("the manifest has no lines")
    return rows


def fill_table(
    rows: list[Row],
    table: Path,
    task: Callable[[Path, Path], Task],
    recipe: Callable[[Path], str],
    jobs: int,
    force: bool,
    observer: Observer,
) -> Iterator[Outcome]:
    """Encode each recording by `task` into a hidden folder of parts, and join them.

    A part is named by its `recipe`, so one that a run before left there is done.
    """
    sources = [row.audio.absolute() for row in rows]  # absolute, so that "-" is only a name
    names = {source: _part_name(source, recipe) for source in dict.fromkeys(sources)}
    whole = digest([(row.fields, os.path.abspath(row.folder)) for row in rows], [*names.values()])
    ledger = None if is_stream(table) else Ledger(table.parent)
    if ledger and not force and ledger.is_done(table, whole):
        yield from (Outcome(row.audio, table, skipped=True) for row in rows)
        return
    check_target(table, PIPE, force)

    errors: dict[Path, TonewireError | None] = {}
    with ExitStack() as stack:
        folder = table.with_name(f".{table.name}.parts")
        if ledger is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        parts = [folder / names[source] for source in sources]
        todo = {part: s for part, s in zip(parts, sources, strict=True) if not part.exists()}
        tasks = [replace(task(source, part), recipe=None) for part, source in todo.items()]
        outcomes = stack.enter_context(closing(run_tasks(tasks, None, jobs, True, observer)))
        file = None  # opened late, so that a run in which all fails replaces nothing
        for row, source, part in zip(rows, sources, parts, strict=True):
            if part in todo and part not in errors:
                errors[part] = next(outcomes).error
            if not errors.get(part):
                file = file or stack.enter_context(open_output(table))
                row.write(file, read_npy(part.read_bytes()), table)
            yield Outcome(source, table, skipped=part not in todo, error=errors.get(part))
    if ledger and not any(errors.values()):
        ledger.finish(table, whole)
        shutil.rmtree(folder, ignore_errors=True)


def _part_name(source: Path, recipe: Callable[[Path], str]) -> str:
    try:
        return f"{recipe(source)}.npy"
    except FileError:  # encoding it will fail too, and say why
        return f"unreadable-{digest(str(source))}.npy"
