"""NeMo's manifests: `audio_filepath` is a path, or in a tarred set a member of `audio_N.tar`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from ....errors import FormatError, TonewireError
from ....system.paths import naming
from ..clips import Clip, Row
from ..leftovers import Leftovers
from ..lists.archives import Archive, open_archive
from ..lists.listing import Listing
from ..scratch import DiskMap
from . import table

_COLUMN = "audio_filepath"
_MANIFEST = "tarred_audio_manifest.json"
_CODECS = (".flac", ".opus", ".ogg", ".mp3", ".wav")  # a member may be stored in another
_SHARD = re.compile(r"audio_(\d+)\.tar")
_LATER_SEGMENT = re.compile(r"-sub\d+(?=(\.\w+)?$)")  # of a member that an earlier row has named


def claims(listing: Listing) -> bool:
    if _SHARD.fullmatch(listing.path.name):
        return os.path.isfile(listing.path.with_name(_MANIFEST))
    is_json = listing.kind in ("json", "jsonl") and listing.options.audio_column in (None, _COLUMN)
    return is_json and _COLUMN in listing.first_fields


def rows(listing: Listing) -> Iterator[Row]:
    is_tarred = listing.kind == "tar" or _shard(listing, listing.first_fields)
    return _tarred_rows(listing) if is_tarred else table.rows(listing)


def _tarred_rows(listing: Listing) -> Iterator[Row]:
    """Those of the whole set, or of one of its shards."""
    lines = listing.table()
    shards = _shards(listing) if listing.path.name == _MANIFEST else []
    if shard := _SHARD.fullmatch(listing.path.name):
        shards, listing = [listing.path], listing.beside(_MANIFEST)
        lines = (row for row in listing.table() if str(row.fields.get("shard_id")) == shard[1])
    named = DiskMap[None]()

    def clip(archive: Archive, fields: dict[str, Any]) -> Clip:
        names = (name := str(fields.get(_COLUMN)), _LATER_SEGMENT.sub("", name))
        recoded = (os.path.splitext(each)[0] + suffix for each in names for suffix in _CODECS)
        found = filter(None, map(archive.members.get, chain(names, recoded)))
        if not (member := next(found, None)):
            raise FormatError(f"{archive.path} has no member {name!r:.200}")
        named.add(f"{archive.path.name} {member.name}", None)
        return listing.narrowed(archive.clip(member), fields)

    for path, members in groupby(lines, lambda row: _shard(listing, row.fields)):
        group = iter(members)
        try:
            if path is None:
                raise FormatError("its shard, audio_SHARD_ID.tar, is not there")
            with naming(path), open_archive(path) as archive:
                for written in group:
                    yield listing.row(written, "", partial(clip, archive, written.fields))
        except TonewireError as error:
            lost = [listing.failed_row(written.place, str(error)) for written in group]
            yield from lost or [Row(listing.path, error=error)]
    for path in shards:
        with suppress(TonewireError, OSError), open_archive(path) as archive:
            left = Leftovers(path)
            for member in archive.members:
                if f"{path.name} {member.name}" not in named:
                    left.add(path / member.name, "no row names them")
            left.tell(listing)


def _shard(listing: Listing, fields: dict[str, object]) -> Path | None:
    """Beside the manifest, or above `sharded_manifests`."""
    home = listing.path.parent
    folders = [Path(listing.options.audio_root or home), Path(os.path.normpath(home / ".."))]
    paths = (folder / f"audio_{fields.get('shard_id')}.tar" for folder in folders)
    return next(filter(os.path.isfile, paths), None)


def _shards(listing: Listing) -> list[Path]:
    shard = _shard(listing, listing.first_fields)
    return sorted(shard.parent.glob("audio_*.tar")) if shard else []


def parts(listing: Listing) -> list[Path]:
    return [*_shards(listing), *listing.path.parent.glob("sharded_manifests/*")]
