"""LibriSpeech: each chapter's `SPEAKER-CHAPTER.trans.txt`, beside a FLAC file for each line."""

from collections.abc import Iterator
from functools import partial

from ...formats.rows import AUDIO_FIELD, TableRow
from ..clips import Row
from ..lists.listing import Listing


def claims(listing: Listing) -> bool:
    return listing.path.name.endswith(".trans.txt")


def rows(listing: Listing) -> Iterator[Row]:
    for name, *text in filter(None, (line.split(maxsplit=1) for line in listing.lines())):
        speaker, chapter, *_ = [*name.split("-"), ""]
        fields = {"id": name, "text": "".join(text).strip(), "speaker": speaker, "chapter": chapter}
        written = TableRow(fields | {AUDIO_FIELD: f"{name}.flac"}, name)
        yield listing.row(written, AUDIO_FIELD, partial(listing.clip, written, AUDIO_FIELD))
