"""What a request's inputs hold, which outputs it makes, and which rows go into each."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...audio.source import Note
from ...errors import FileError, InputError
from ...system.paths import same_file
from ..formats.code_files import TABLE_FORMATS
from .batch import INDEX_FILE, is_single, with_places
from .clips import Row
from .folders import Folder, Purpose, list_rows
from .job import Job
from .layouts import LAYOUTS
from .leftovers import with_transcript
from .lists.listing import Listing
from .lists.options import AUDIO_ONLY, ListOptions, check_choice
from .lists.trees import DISK, list_kind
from .names import Clashes
from .run import CorpusRun
from .sink import Sink


@dataclass(frozen=True)
class Source:
    path: Path
    place: Path
    """Where it stands in the inputs' tree."""
    rows: Callable[[], Iterable[Row]]
    """Each call starts again."""
    is_list: bool = False
    is_among_audio: bool = False
    """Whether it is a list that was found in a folder of audio files."""


def find_sources(
    inputs: Sequence[Path], options: ListOptions, purpose: Purpose, note: Note
) -> list[Source]:
    check_choice("layout", options.layout, (*LAYOUTS, AUDIO_ONLY))
    found = []
    for given, place in with_places(inputs):
        listing = Listing(given, options, note)
        if os.path.isdir(given):
            folder = Folder(listing, purpose, place)
            for each in folder.lists:
                rows = partial(list_rows, each, purpose)
                its_place = place / each.path.relative_to(given)
                found.append(Source(each.path, its_place, rows, True, folder.has_audio))
            if folder.unlisted:
                found.append(Source(given, place, partial(iter, folder.unlisted)))
        elif list_kind(given):
            found.append(Source(given, place, partial(list_rows, listing, purpose), True))
        else:
            row, _ = with_transcript(Row.of_file(given, place), DISK)
            row = row if purpose.makes_tokens else replace(row, error=None)
            found.append(Source(given, place, partial(iter, [row])))
    if not any(source.is_list for source in found):
        options.refuse_without_lists()
    return found


def choose_format(sources: list[Source], one_file: Path | None) -> str:
    """Audio files become `.twr` files, whether or not a list stands among them."""
    lists = [source for source in sources if source.is_list]
    if not lists or (not one_file and any(source.is_among_audio for source in lists)):
        return "twr"
    is_parquet = all(list_kind(source.path) == "parquet" for source in lists)
    return "parquet" if is_parquet and not one_file else "jsonl"


def plan_runs(
    sources: list[Source], out: Path | None, is_folder: bool, job: Job
) -> list[CorpusRun]:
    format = job.format
    has_lists = any(source.is_list for source in sources)

    def run(sources: list[Source], output: Path | None, is_folder: bool) -> CorpusRun:
        table = output and (output / INDEX_FILE if is_folder else output)
        if table and any(same_file(source.path, table) for source in sources):
            raise FileError(f"{table}: the output would replace the input")
        sink = Sink(job, output, is_folder, has_lists)
        return CorpusRun(lambda: (row for source in sources for row in source.rows()), sink, job)

    if format not in TABLE_FORMATS:
        if has_lists and not (out and is_folder):
            raise InputError(f"a manifest is encoded to a table or a folder; not to one {format}")
        if not is_folder and not is_single(job.inputs):
            raise FileError(f"{out}: one .{format} holds one recording; give -o a folder")
    elif is_folder and has_lists:
        if not all(source.is_list for source in sources):
            raise FileError("lists and other audio files need one output: -o NAME.jsonl")
        clashes = Clashes()
        runs = []
        for source in sources:
            path = out / source.place if out else source.path
            stem = Path(path.name.removesuffix(".gz")).stem.removesuffix(".tar")
            clashes.add(source.path, table := path.with_name(f"{stem}.codes.{format}"))
            runs.append(run([source], table, is_folder=False))
        return runs
    elif is_folder and format == "parquet" and not is_single(job.inputs):
        raise FileError("many recordings go into one Parquet file; give -o NAME.parquet")
    return [run(sources, out, is_folder)] if sources else []
