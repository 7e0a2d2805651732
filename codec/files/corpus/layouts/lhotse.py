"""lhotse's manifests: cuts, or supervisions with their recordings, or recordings alone."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ....errors import FormatError
from ....system.paths import naming
from ..clips import Clip, Row, Span
from ..lists.listing import Listing
from ..scratch import DiskMap

Fields = dict[str, Any]

_ADVICE = "save its audio first"


def claims(listing: Listing) -> bool:
    first = listing.first_fields
    is_cut = isinstance(first.get("recording"), dict) or str(first.get("type")).endswith("Cut")
    is_recording = isinstance(first.get("sources"), list) and "sampling_rate" in first
    is_supervision = first.keys() >= {"recording_id", "start", "duration", "channel"}
    has_own_audio = listing.options.audio_column or first.keys() & {"audio", "audio_filepath"}
    is_json = listing.kind in ("json", "jsonl")
    return is_json and not has_own_audio and (is_cut or is_recording or is_supervision)


def rows(listing: Listing) -> Iterator[Row]:
    first = listing.first_fields
    if "sources" in first and (supervisions := _partner(listing, "recordings", "supervisions")):
        listing = supervisions
    recordings = DiskMap[Fields]()
    if "recording_id" in listing.first_fields:
        if not (partner := _partner(listing, "supervisions", "recordings")):
            raise FormatError('holds supervisions, so it needs a namesake with "recordings"')
        with naming(partner.path):
            recordings = DiskMap((str(row.fields.get("id")), row.fields) for row in partner.table())
    for written in listing.table():
        clip = partial(_clip, listing, written.fields, recordings)
        yield listing.row(replace(written, fields=with_text(written.fields)), "", clip)


def _partner(listing: Listing, own: str, other: str) -> Listing | None:
    head, found, tail = listing.path.name.rpartition(own)
    partner = listing.beside(head + other + tail)
    return partner if found and listing.tree.has(partner.path) else None


def with_text(fields: Fields) -> Fields:
    """A cut's supervisions stay as they are. Their text and speaker become the row's too."""
    supervisions = fields.get("supervisions")
    if not isinstance(supervisions, list) or not all(isinstance(s, dict) for s in supervisions):
        return fields
    texts = [str(each["text"]) for each in supervisions if each.get("text")]
    speakers = {str(each["speaker"]) for each in supervisions if each.get("speaker") is not None}
    added = {"text": " ".join(texts)} if texts else {}
    added |= {"speaker": speakers.pop()} if len(speakers) == 1 else {}
    return fields | {name: value for name, value in added.items() if name not in fields}


def _clip(listing: Listing, fields: Fields, recordings: DiskMap[Fields]) -> Clip:
    if "recording_id" in fields:
        recording = recordings.get(str(fields["recording_id"]))
    else:
        recording = fields if "sources" in fields else fields.get("recording")
    if not recording:
        kind = fields.get("type", "row")
        raise FormatError(f"this {kind} has no one recording; if it is a mix, {_ADVICE}")
    try:
        if changes := {each["name"] for each in recording.get("transforms") or ()} - {"Resample"}:
            raise FormatError(f"its recording needs {', '.join(sorted(changes))}; {_ADVICE}")
        source, channel = _source(recording["sources"], fields.get("channel"))
        if (kind := source["type"]) != "file":
            raise FormatError(f"its source is a {kind}, which is never run or fetched; {_ADVICE}")
        path = listing.find(source["source"], from_anywhere=True)
        is_whole = recording is fields
        span = None if is_whole else Span(float(fields["start"]), float(fields["duration"]) or None)
        if span and not (0 <= (span.start or 0) < math.inf and 0 <= (span.length or 0) < math.inf):
            raise ValueError("a time is out of range")
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise FormatError(f"is not as lhotse writes it ({error!r:.80})") from error
    return Clip.of_file(path, span, channel)


def _source(sources: list[Fields], wanted: int | list[int] | None) -> tuple[Fields, int | None]:
    """The one file that has the channels, and which of its own is meant, unless all are."""
    everything = [channel for source in sources for channel in source["channels"]]
    channels = everything if wanted is None else [wanted] if isinstance(wanted, int) else wanted
    for source in sources:
        own = source["channels"]
        if sorted(own) == sorted(channels):
            return source, None
        if len(channels) == 1 and channels[0] in own:
            return source, own.index(channels[0]) + 1
    raise FormatError(f"its channels {channels} are neither one channel nor one whole file")


def parts(listing: Listing) -> Iterator[Path]:
    """Cuts say all that their recordings and supervisions do."""
    pairs = [("cuts", "recordings"), ("cuts", "supervisions"), ("supervisions", "recordings")]
    return (partner.path for pair in pairs if (partner := _partner(listing, *pair)))
