"""Files, folders and manifests to codes."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import FileError, FormatError, InputError
from ..model import Model
from .audio import find_audio, visible_files
from .batch import Batch, Outcome, Task, check_clashes, gather, names_one_file, run_tasks
from .encode import CODE_FORMATS, code_format, encode_file
from .ledger import Ledger, digest
from .observer import Observer
from .streams import PIPE, PathLike, check_target, is_stream, naming, open_output, same_file
from .tokens import AUDIO_FIELD, Row, read_npy, read_rows
from .wav_stream import RawFormat


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json") and not path.is_dir()


def output_format(inputs: Sequence[Path], output: Path | None, format: str | None) -> str:
    """The format that `encode_files` will write."""
    if format not in (None, *CODE_FORMATS):
        raise InputError(f"the format must be one of {', '.join(CODE_FORMATS)}, not {format!r}")
    if any(map(is_manifest, inputs)):
        if format not in (None, "jsonl"):
            raise InputError(f"a manifest is encoded to jsonl, not {format}")
        format = "jsonl"
    if output and names_one_file(output, CODE_FORMATS, len(inputs) == 1 and not inputs[0].is_dir()):
        return code_format(output, format)
    return format or "twr"


def encode_files(
    model: Model,
    inputs: Sequence[PathLike],
    output: PathLike | None = None,
    *,
    codebooks: int | None = None,
    format: str | None = None,
    raw: RawFormat | None = None,
    jobs: int = 1,
    force: bool = False,
    observer: Observer | None = None,
) -> Batch:
    """Plan the encoding of audio files, folders of them and JSONL manifests.

    `output` is one file (which for several inputs must be `.jsonl`), a folder in which their
    tree is mirrored, or None for beside each input. Whatever is wrong with the request as a whole
    is raised now; a file's own failure is its `Outcome`.
    """
    paths, out = [Path(path) for path in inputs], None if output is None else Path(output)
    if paths == [PIPE] and out is None:
        out = PIPE
    format, observer = output_format(paths, out, format), observer or Observer()
    recipe = partial(digest, model.fingerprint, model.bitrate(codebooks), raw)
    encode = partial(encode_file, model, codebooks=codebooks, raw=raw, force=True)
    sources = gather(paths, _find_raw if raw else find_audio)
    single = len(paths) == 1 and not paths[0].is_dir()
    one_file = names_one_file(out, CODE_FORMATS, single)

    def task(source: Path, target: Path, format: str) -> Task:
        def convert(watcher: Observer) -> None:
            encode(source, target, format=format, observer=watcher)

        return Task(source, target, convert, None if is_stream(source) else partial(recipe, source))

    if any(map(is_manifest, paths)) or (one_file and not single and format == "jsonl"):
        if not one_file and not single:
            raise FileError("several inputs with a manifest need one output: -o NAME.jsonl")
        table = (
            out if out and one_file else (out or paths[0].parent) / f"{paths[0].stem}.codes.jsonl"
        )
        rows = [row for source, _ in sources for row in _rows_of(source)]
        if any(same_file(path, table) for path in paths):
            raise FileError(f"{table}: the output would replace the input")
        part = partial(task, format="npy")
        return Batch(len(rows), _fill_table(rows, table, part, jobs, force, observer))

    if out and one_file:
        if not single:
            raise FileError(f"{out}: one .{format} holds one recording; give -o a folder")
        tasks = [task(paths[0], out, format)]
    elif paths == [PIPE]:
        raise FileError(f"{out}: standard input has no name, so -o must name a file")
    else:
        tasks = [
            task(s, (out / place if out else s).with_suffix(f".{format}"), format)
            for s, place in sources
        ]
    check_clashes(tasks)
    if single:
        tasks = [replace(tasks[0], recipe=None)]
    return Batch(len(tasks), run_tasks(tasks, out, jobs, force, observer))


def _find_raw(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if path.suffix.lower() in (".raw", ".pcm")]


def _rows_of(source: Path) -> list[Row]:
    if not is_manifest(source):
        return [Row({AUDIO_FIELD: str(source)}, 0, Path())]
    rows = list(read_rows(source))
    with naming(source):
        if not [row.audio for row in rows]:  # which also checks every line before work begins
            raise FormatError("the manifest has no lines")
    return rows


def _fill_table(
    rows: list[Row],
    table: Path,
    task: Callable[[Path, Path], Task],
    jobs: int,
    force: bool,
    observer: Observer,
) -> Iterator[Outcome]:
    """Encode each recording into a hidden folder, which a rerun reuses, then join the lines."""
    piped = is_stream(table)
    parts = Path(tempfile.mkdtemp()) if piped else table.with_name(f".{table.name}.parts")
    ledger, made = (
        Ledger(table.parent),
        {row.audio: task(row.audio.absolute(), parts) for row in rows},
    )
    recipes = {path: _recipe_or_none(work) for path, work in made.items()}
    recipe = digest([(row.fields, os.path.abspath(row.folder), recipes[row.audio]) for row in rows])
    if not piped and not force and None not in recipes.values() and ledger.is_done(table, recipe):
        yield from (Outcome(row.audio, table, skipped=True) for row in rows)
        return
    check_target(table, PIPE, force)

    # Parts are named by their recipe, so one that exists is done.
    places = {path: parts / f"{recipes[path] or digest(str(path))}.npy" for path in made}
    todo = {places[p]: p for p in made if recipes[p] is None or not places[p].exists()}
    tasks = [replace(task(path.absolute(), place), recipe=None) for place, path in todo.items()]
    fresh, results = run_tasks(tasks, parts, jobs, True, observer), dict[Path, Outcome]()
    try:
        with open_output(table) as file:
            for row in rows:
                place = places[row.audio]
                if place in todo and place not in results:
                    results[place] = next(fresh)
                error = results[place].error if place in todo else None
                if error is None:
                    row.write(file, read_npy(place.read_bytes()), table)
                yield Outcome(row.audio, table, skipped=place not in todo, error=error)
        if not piped and not any(outcome.error for outcome in results.values()):
            ledger.finish(table, recipe)
            shutil.rmtree(parts, ignore_errors=True)
    finally:
        fresh.close()
        if piped:
            shutil.rmtree(parts, ignore_errors=True)


def _recipe_or_none(task: Task) -> str | None:
    try:
        return task.recipe() if task.recipe else None
    except FileError:
        return None  # converting it will fail, and say why
