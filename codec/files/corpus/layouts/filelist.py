"""Lists with no header: `path|text` as Tacotron and VITS read them, and LJSpeech's `id|text|…`."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import islice
from pathlib import Path

from ...formats.rows import AUDIO_FIELD, TableRow
from ..clips import Clip, Row
from ..lists.columns import audio_column, names_audio
from ..lists.delimited import Shape, read_cells, read_delimited
from ..lists.listing import Listing
from ..lists.options import OTHER_READERS, AmbiguousError

_PLACES_OF_AN_ID = ("wavs/{}.wav", "wav/{}.wav", "{}.wav")
_LINES_COMPARED = 50


def claims(listing: Listing) -> bool:
    return listing.kind == "delimited" and (listing.shape.header_line is None or _has_ids(listing))


def rows(listing: Listing) -> Iterator[Row]:
    options = listing.options
    has_ids = options.layout == "ljspeech" or _has_ids(listing)
    shape = Shape("|") if has_ids else listing.shape
    if shape.delimiter == "|":
        is_quoted = next(listing.lines(), "").startswith('"')  # no path or id starts so
        options = replace(options, quoting=options.quoting or ("csv" if is_quoted else "none"))
    if not options.columns:
        found = (cells for _, cells in read_cells(listing.lines, options, shape))
        lines = (cells[:-1] if cells[2:] and not cells[-1] else cells for cells in found)
        options = replace(options, columns=(_id_columns if has_ids else _path_columns)(lines))

    def clip(written: TableRow, column: str) -> Clip:
        cell = written.fields[column]
        path = _by_id(listing, cell) if has_ids else listing.find(cell, from_anywhere=True)
        return listing.narrowed(Clip.of_file(path), written.fields)

    column = options.columns[0] if has_ids and options.columns else None
    for written in read_delimited(listing.lines, options, shape):
        column = column or audio_column(written.fields, options.audio_column)
        yield listing.row(written, column, partial(clip, written, column))


def _has_ids(listing: Listing) -> bool:
    ids = (line.partition("|")[0] for line in listing.lines() if "|" in line)
    return not listing.shape.names_audio and any(listing.tree.has(_by_id(listing, i)) for i in ids)


def _by_id(listing: Listing, name: str) -> Path:
    places = (listing.find(place.format(name.strip(' "'))) for place in _PLACES_OF_AN_ID)
    first = next(places)
    return first if listing.tree.has(first) else next(filter(listing.tree.has, places), first)


def _id_columns(lines: Iterator[list[str]]) -> tuple[str, ...]:
    """A third is normalized text only if it is like the second, where piper has the speaker."""
    first = list(islice(lines, _LINES_COMPARED)) or [[]]
    pairs = [(cells[1].lower(), cells[2].lower()) for cells in first if any(cells[2:3])]
    unlike = sum(SequenceMatcher(None, text, other).ratio() < 0.5 for text, other in pairs)
    if len(first[0]) > 3 or unlike > len(pairs) / 3:
        raise _unnamed(len(first[0]), "id,speaker,text")
    return ("id", "text", "normalized_text")[: len(first[0])]


def _path_columns(lines: Iterator[list[str]]) -> tuple[str, ...]:
    """VITS puts the speaker's number second, and Mellotron and Flowtron put it last."""
    first: list[str] = []
    numbered = {1, 2}
    for cells in lines:
        first = first or cells
        numbered = {at for at in numbered if cells[at:] and cells[at].strip().isdigit()}
    if first and names_audio(first[0]):
        if len(first) <= 2 and not numbered:
            return (AUDIO_FIELD, "text")[: len(first)]
        if len(first) == 3 and len(numbered) == 1:
            return (AUDIO_FIELD, *(("speaker", "text") if 1 in numbered else ("text", "speaker")))
    raise _unnamed(len(first), f"audio,speaker,text, or {OTHER_READERS}")


def _unnamed(count: int, example: str) -> AmbiguousError:
    cause = f"has no header, and no convention says what its {count} columns hold"
    return AmbiguousError(f"{cause}; name them, as in --columns {example}")
