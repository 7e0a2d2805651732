"""A Kaldi data folder: `wav.scp`, and any of `segments`, `text`, `utt2spk` and their like."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ....errors import FormatError
from ....system.paths import naming
from ...formats.rows import TableRow
from ..clips import Clip, Row, Span
from ..lists.listing import Listing
from ..scratch import DiskMap

_FIELDS = {"utt2spk": "speaker"}  # any other `utt2x` or `spk2x` gives the field `x`
_PART = re.compile(r"segments|text|(utt|spk)2\w+|split[^/]*/[^/]*/[^/]*")
_ARCHIVE_OFFSET = re.compile(r".*:\d+")


def claims(listing: Listing) -> bool:
    return listing.kind == "scp"


def rows(listing: Listing) -> Iterator[Row]:
    recordings = _read(listing, listing.path.name.replace("segments", "wav.scp"))
    has_segments = listing.tree.has(listing.path.with_name("segments"))
    utterances = _read(listing, "segments") if has_segments else recordings
    names = [path.name for path in listing.tree.beside(listing.path) if not path.suffix]
    by_utterance = {n: _read(listing, n) for n in names if n == "text" or n.startswith("utt2")}
    by_speaker = {n: _read(listing, n) for n in names if n.startswith("spk2") and n != "spk2utt"}

    def clip(fields: dict[str, Any], line: str) -> Clip:
        if not has_segments:
            return Clip.of_file(_recording(listing, line))
        recording, span, channel = _segment(line)
        fields.update(recording=recording, offset=span.start, duration=span.length)
        if (entry := recordings.get(recording)) is None:
            raise FormatError(f'wav.scp has no recording "{recording}"')
        return Clip.of_file(_recording(listing, entry), span, channel)

    for key, line in utterances.items():
        fields: dict[str, Any] = {"id": key}
        for name, values in by_utterance.items():
            fields[_FIELDS.get(name, name.removeprefix("utt2"))] = values.get(key)
        for name, values in by_speaker.items():
            fields[name.removeprefix("spk2")] = values.get(fields.get("speaker") or "")
        yield listing.row(TableRow(fields, key), "id", partial(clip, fields, line))
    for key, _ in by_utterance["text"].items() if "text" in by_utterance else ():
        if key not in utterances:
            yield listing.failed_row(key, "has a line in text, but no audio")


def _read(listing: Listing, name: str) -> DiskMap[str]:
    """A file whose lines are a key, and then its value."""
    values = DiskMap[str]()
    with naming(name if listing.tree.has(path := listing.path.with_name(name)) else path):
        for number, line in enumerate(listing.beside(name).lines(), 1):
            if words := line.split(maxsplit=1):
                if words[0] in values:
                    raise FormatError(f'line {number}: "{words[0]}" has come before')
                values.add(words[0], "".join(words[1:]).strip())
    return values


def _segment(line: str) -> tuple[str, Span, int | None]:
    """`recording start end [channel]`. An end of -1 is the recording's, and channels start at 0."""
    try:
        recording, *numbers = line.split()
        start, end = map(float, numbers[:2])
        channel = int(" ".join(numbers[2:])) + 1 if numbers[2:] else None
        if not (0 <= start < end < math.inf or (end == -1 and 0 <= start < math.inf)):
            raise ValueError
    except ValueError:
        raise FormatError(f"not a recording, a start and a later end: {line!r:.80}") from None
    return recording, Span(start, None if end == -1 else round(end - start, 9)), channel


def _recording(listing: Listing, entry: str) -> Path:
    if entry.endswith("|"):
        raise FormatError(
            f"its line in wav.scp is a shell command, which is never run ({entry:.80}); "
            "put the audio file's path there"
        )
    path = listing.find(entry, from_anywhere=True)
    if _ARCHIVE_OFFSET.fullmatch(entry) and not listing.tree.has(path):
        raise FormatError(f"{entry} is a place in a Kaldi archive; copy the audio out to files")
    return path


def parts(listing: Listing) -> Iterator[Path]:
    """Those in `split*` are copies, made for parallel jobs."""
    folder = listing.path.parent
    files = listing.tree.under(folder)
    return (path for path in files if _PART.fullmatch(path.relative_to(folder).as_posix()))
