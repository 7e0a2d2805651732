"""A folder of `datasets`' `save_to_disk`, whose `state.json` names its Arrow files."""

import json
from collections.abc import Iterator
from pathlib import Path

from ....errors import FileError, FormatError
from ....system.paths import naming
from ...formats.rows import UnreadableShardError
from ..clips import Row
from ..lists.listing import Listing
from . import table


def claims(listing: Listing) -> bool:
    return listing.path.name == "state.json" and b'"_data_files"' in listing.start()


def rows(listing: Listing) -> Iterator[Row]:
    try:
        files = json.loads("".join(listing.lines()))["_data_files"]
        shards = [listing.beside(each["filename"]) for each in files]
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"is not as `save_to_disk` writes it ({error!r:.80})") from error
    for shard in shards:
        try:
            with naming(shard.path):
                yield from table.rows(shard)
        except (FileError, UnreadableShardError) as error:
            yield Row(shard.path, error=error)


def parts(listing: Listing) -> list[Path]:
    """Any other Arrow file is the cache of a `map`."""
    arrow = [path for path in listing.tree.beside(listing.path) if path.suffix == ".arrow"]
    home = listing.path.parent
    return [*arrow, home / "dataset_info.json", home.parent / "dataset_dict.json"]
