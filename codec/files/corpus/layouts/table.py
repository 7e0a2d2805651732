"""Any table with a column of audio: Parquet, JSON, or text with a header such as Common Voice's.

Hugging Face's AudioFolder has its paths in `file_name`. SpeechBrain's rows have an `ID`.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....system.paths import naming
from ...formats.rows import AUDIO_FIELDS, TableRow
from ..clips import Clip, Row
from ..lists.columns import audio_column, is_path
from ..lists.cuts import role_of
from ..lists.documents import ID_FIELD
from ..lists.listing import Listing

_PLACEHOLDER = re.compile(r"^\s*(\$[\w.]+|\{\w+\})[/\\]*")  # for the root, which a recipe fills in


def claims(listing: Listing) -> bool:
    return True


def rows(listing: Listing) -> Iterator[Row]:
    layout, column = listing.options.layout, listing.options.audio_column
    names = listing.first_fields.keys()
    if (listing.path.stem == "metadata" or layout == "audiofolder") and "file_name" in names:
        column = column or "file_name"
    lower = set(map(str.lower, names))
    has_its_columns = ID_FIELD in names and (listing.kind == "json" or {"duration", "stop"} & lower)
    is_speechbrain = has_its_columns and listing.kind in ("json", "delimited") and not layout
    for written in listing.table():
        if is_speechbrain or layout == "speechbrain":
            cells = ((k, v) for k, v in written.fields.items() if k != ID_FIELD)
            paths = {k: v.get("file") if isinstance(v, dict) else v for k, v in cells}
            own = audio_column(paths, column)
            yield listing.row(written, own, partial(_speechbrain_clip, listing, written, own))
            continue
        if listing.kind not in ("json", "jsonl"):
            column = audio_column(written.fields, column)
        yield row(listing, written, column)


def row(listing: Listing, written: TableRow, chosen: str | None) -> Row:
    """Unless a column is `chosen`, each row may have its own."""
    usual = (name for name in AUDIO_FIELDS if not chosen and written.fields.get(name))
    with naming(written.place):
        column = next(usual, None) or audio_column(written.fields, chosen)

    def clip() -> Clip:
        whole = listing.clip(written, column)
        unit = "seconds" if isinstance(whole.audio, Path) else None
        return listing.narrowed(whole, written.fields, unit)

    return listing.row(written, column, clip)


def _speechbrain_clip(listing: Listing, written: TableRow, column: str) -> Clip:
    """Its `start` and `stop` count samples, and may stand in a cell beside `file`."""
    value = written.fields[column]
    part = {name.lower(): each for name, each in written.fields.items()}
    part |= value if isinstance(value, dict) else {"file": value}
    if not is_path(part.get("file")):
        return listing.clip(written, column)
    if "stop" in part or "start" not in map(role_of, part):
        part.pop("duration", None)  # which then only sorts the rows
    path = listing.find(_PLACEHOLDER.sub("", part["file"]), from_anywhere=True)
    return listing.narrowed(Clip.of_file(path), part, "samples" if "stop" in part else "seconds")
