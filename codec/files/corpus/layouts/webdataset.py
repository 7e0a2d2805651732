"""WebDataset shards: tar files in which a sample's members share their name up to the first dot."""

import json
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse, groupby, pairwise
from typing import Any

from ....errors import FormatError
from ...formats.rows import AUDIO_FIELD, TableRow, UnreadableShardError
from ..clips import Row
from ..leftovers import CUTTING_FORMATS, TRANSCRIPT_ENDINGS, TWO_TIMES, Leftovers
from ..lists.archives import Archive, Member
from ..lists.listing import Listing
from ..lists.options import AUDIO_ONLY, AmbiguousError
from ..lists.trees import ARCHIVE_KINDS, is_readme
from ..scratch import DiskMap

KEY_FIELD = "__key__"

_METADATA = re.compile(r"__[^/]*__($|/)")  # WebDataset's own, and macOS's

Sample = dict[str, Member]
"""By what follows the key in their names, in lower case."""


def claims(listing: Listing) -> bool:
    return listing.kind in ARCHIVE_KINDS


def is_shard(archive: Archive) -> bool:
    """False for a packed folder: one with a file that says how to cut, or that fits no sample."""
    usual, strays = DiskMap[None](), DiskMap[None]()  # by their folders and endings
    for key, sample in _samples(archive, by_file=False):
        texts = (m.content or b"" for name, m in sample.items() if name in TRANSCRIPT_ENDINGS)
        has_labels = any(TWO_TIMES.match(text.decode(errors="replace")) for text in texts)
        if archive.kind != "tar" or has_labels or any(map(CUTTING_FORMATS.fullmatch, sample)):
            return False
        kept = usual if any(member.is_audio for member in sample.values()) else strays
        for name in sample:
            kept.add(f"{posixpath.dirname(key)} {name}", None)
    names = (name for name, _ in archive.members.items(by_key=True))
    repeats_names = any(name == following for name, following in pairwise(names))
    return repeats_names or all(shape in usual for shape, _ in strays.items())


def samples(listing: Listing, archive: Archive) -> Iterator[Row]:
    for key, sample in _samples(archive, by_file=listing.options.layout == AUDIO_ONLY):
        try:
            yield _row(listing, archive, key, sample)
        except (AmbiguousError, UnreadableShardError):
            raise
        except FormatError as error:
            yield listing.failed_row(key, str(error))
    left = Leftovers(archive.path)
    for member in filter(_is_in_no_sample, archive.members):
        left.add(archive.path / member.name)
    left.tell(listing)


def _is_in_no_sample(member: Member) -> bool:
    base = posixpath.basename(member.name)
    is_other = "." not in base or is_readme(base) or _METADATA.match(member.name)
    return not member.is_audio and bool(is_other)


def _samples(archive: Archive, by_file: bool) -> Iterator[tuple[str, Sample]]:
    """Neighbours with one key are a sample. A later run of that key joins it if nothing clashes,
    as in a folder that was packed unsorted. Otherwise it is a sample too, as in merged shards.
    """
    runs = DiskMap[Sample]()  # by their sample's number
    latest = DiskMap[tuple[str, set[str]]]()  # for each key: its sample's number, and its slots
    samples = DiskMap[str]()
    for count, (key, run) in enumerate(_runs(archive, by_file)):
        slots = _slots(run, by_file)
        number, taken = latest.get(key) or ("", set())
        if not number or taken & slots:
            number, taken = str(count), set()
            samples.add(number, key)
        latest.add(key, (number, taken | slots))
        runs.add(number, run)
    for number, key in samples.items():
        yield key, {name: member for run in runs.all(number) for name, member in run.items()}


def _runs(archive: Archive, by_file: bool) -> Iterator[tuple[str, Sample]]:
    def split(member: Member) -> tuple[str, str]:
        folder, base = posixpath.split(member.name)
        stem, _, rest = base.rpartition(".") if by_file and "." in base else base.partition(".")
        return posixpath.join(folder, stem), rest.lower()

    members = filterfalse(_is_in_no_sample, archive.members)
    for key, neighbours in groupby(members, lambda member: split(member)[0]):
        run: Sample = {}
        for one in ({split(member)[1]: member} for member in neighbours):
            if _slots(run, by_file) & _slots(one, by_file):
                yield key, run
                run = {}
            run |= one
        yield key, run


def _slots(sample: Sample, by_file: bool) -> set[str]:
    """What a sample can have only once."""
    return {"/audio" if by_file and member.is_audio else name for name, member in sample.items()}


def _row(listing: Listing, archive: Archive, key: str, sample: Sample) -> Row:
    column = _audio_member(key, sample, listing.options.audio_column)
    prefix = column[: column.rfind(".") + 1]  # `take.1.wav` has its text in `take.1.txt`
    fields: dict[str, Any] = {KEY_FIELD: key}
    from_json = {}
    for name, member in sample.items():
        if member.is_audio:
            fields |= {} if name == column else {name: member.name}
            continue
        value = _decoded(archive.read(member), name)
        name = name if name.removeprefix(prefix) in sample else name.removeprefix(prefix)
        if name == "json" and isinstance(value, dict):
            from_json = value
        else:
            fields[name] = value
    for ending in TRANSCRIPT_ENDINGS:
        if ending in fields and "text" not in fields | from_json:
            fields["text"] = fields.pop(ending)
    for name, value in from_json.items():
        fields[f"json.{name}" if name in fields or name == AUDIO_FIELD else name] = value
    written = TableRow(fields | {AUDIO_FIELD: sample[column].name}, key)
    clip = archive.clip(sample[column])
    return listing.row(written, "", partial(listing.narrowed, clip, fields, None))


def _audio_member(key: str, sample: Sample, chosen: str | None) -> str:
    audio = [name for name, member in sample.items() if member.is_audio]
    if chosen:
        chosen = chosen.removeprefix(".").lower()
        audio = [chosen] if chosen in sample else []
    if len(audio) > 1:
        names = " and ".join(sample[name].name for name in audio[:3])
        raise AmbiguousError(
            f'{names} are one sample, "{key}", since a key ends at the first dot; choose one with '
            f'--audio-column "{audio[0]}", or make each a row with --layout audio'
        )
    if not audio:
        raise FormatError(f'has no audio in "{chosen or AUDIO_FIELD}"')
    return audio[0]


def _decoded(data: bytes, name: str) -> Any:
    """As JSON or as text where it is that, and else as it is."""
    try:
        text = data.decode("utf-8-sig")
        return json.loads(text) if name.endswith("json") else text.rstrip("\r\n")
    except (ValueError, RecursionError) as error:
        if name.endswith(("json", "txt")):
            raise FormatError(f"its {name} member is not UTF-8, or not whole ({error})") from error
        return data
