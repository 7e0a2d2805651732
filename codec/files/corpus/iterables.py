"""Rows from a program: a `datasets` dataset, a lhotse `CutSet`, or any dicts.

Neither library is imported unless the caller has done so.
"""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...audio.source import AudioWarning
from ...errors import InputError
from ..formats.rows import AUDIO_FIELD, TableRow
from .batch import Batch
from .clips import Row
from .job import Job
from .layouts import lhotse, table, without_skipped
from .lists.columns import is_embedded
from .lists.listing import Listing
from .lists.options import ListOptions
from .run import CorpusRun
from .scratch import DiskMap
from .sink import Sink


class _SourceFailure(Exception):
    """Carries the caller's `OSError` past the output, which would take it for the disk's."""


def encode_once(rows: Any, options: ListOptions, job: Job, out: Path, is_folder: bool) -> Batch:
    if isinstance(rows, Mapping):
        raise InputError(f"the rows are a mapping; give one of its splits: {[*rows]!r:.200}")
    if isinstance(rows, str | bytes | os.PathLike) or not isinstance(rows, Iterable):
        raise InputError("the rows must be an iterable of dicts; `encode_files` takes paths")
    datasets: Any = sys.modules.get("datasets")
    is_dataset = datasets and isinstance(rows, datasets.Dataset | datasets.IterableDataset)
    items = _undecoded(rows, datasets) if is_dataset else ((row, None) for row in rows)
    listing = Listing(Path("rows"), options, job.observer.note)
    once = without_skipped(_rows(items, listing), listing)
    run = CorpusRun(lambda: once, Sink(job, out, is_folder, has_lists=True), job)
    try:
        outcomes = DiskMap(("failed" if each.error else "", each) for each in run.outcomes())
    except _SourceFailure as failure:
        raise failure.args[0] from None
    if not outcomes:
        raise InputError("there are no rows; an iterator may have been used up")
    if last := outcomes.get("failed"):
        count = sum(bool(each.error) for each in outcomes)
        text = f"{count} of {len(outcomes)} rows are left out of {out}, such as {last.error}"
        warnings.warn(text, AudioWarning, stacklevel=3)
    return Batch(len(outcomes), iter(outcomes))


def _rows(items: Iterable[tuple[Any, Any]], listing: Listing) -> Iterator[Row]:
    column = listing.options.audio_column
    try:
        for number, (item, schema) in enumerate(items, 1):
            written = TableRow({}, f"row {number}", number, schema)
            if isinstance(item, Mapping):
                yield table.row(listing, replace(written, fields=_plain(item)), column)
            elif hasattr(item, "load_audio"):
                yield _cut_row(item, written, listing)
            else:
                raise InputError(f"row {number}: expected a dict or a cut, not {item!r:.60}")
    except OSError as error:
        raise _SourceFailure(error) from error


def _undecoded(dataset: Any, datasets: Any) -> Iterator[tuple[Any, Any]]:
    """Rows with their audio as files, which are read as any other is, and their Arrow schema."""
    features = dataset.features or {}
    for name, feature in features.items():
        if isinstance(feature, datasets.Audio | datasets.Image):
            dataset = dataset.cast_column(name, type(feature)(decode=False))
    schema = dataset.features.arrow_schema if features else None
    for fields in dataset:
        for value in fields.values() if isinstance(fields, Mapping) else ():
            if is_embedded(value) and not value.get("bytes") and "://" in (value.get("path") or ""):
                with datasets.utils.file_utils.xopen(value["path"], "rb") as file:  # when streaming
                    value |= {"bytes": file.read(), "path": value["path"].partition("::")[0]}
        yield fields, schema


def _cut_row(cut: Any, written: TableRow, listing: Listing) -> Row:
    """As a manifest of cuts gives it, with the audio that lhotse loads."""
    held = ("recording", "features", "tracks") if cut.is_in_memory else ()
    fields = {name: value for name, value in cut.to_dict().items() if name not in held}
    fields["supervisions"] = [each.to_dict() for each in cut.supervisions]
    sources = fields.get("recording", {}).get("sources", [])
    name = Path(sources[0]["source"]) if [s["type"] for s in sources] == ["file"] else cut.id
    try:
        audio = {"array": cut.load_audio().T, "sampling_rate": cut.sampling_rate, "path": name}
    except Exception as error:  # its readers have errors of their own
        return listing.failed_row(written.place, f"its audio cannot be loaded ({error!s:.300})")
    written = replace(written, fields=lhotse.with_text(_plain(fields)) | {AUDIO_FIELD: audio})
    return listing.row(written, AUDIO_FIELD, partial(listing.clip, written, AUDIO_FIELD))


def _plain(value: Any) -> Any:
    """As JSON or Parquet would give it, but for arrays of audio."""
    if hasattr(value, "get_all_samples"):  # torchcodec's decoder
        samples = value.get_all_samples()
        return {"array": samples.data.T, "sampling_rate": samples.sample_rate}
    if isinstance(value, Mapping):
        is_audio = is_embedded(dict(value))
        return {str(k): v if is_audio and k == "array" else _plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if hasattr(value, "tolist") and not isinstance(value, bytes):
        return _plain(value.tolist())
    return os.fspath(value) if isinstance(value, os.PathLike) else value
