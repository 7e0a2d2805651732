"""One reader for each general way to lay a corpus out. lhotse and `datasets` read the others.

A reader is a module with `claims(listing)` and `rows(listing)`, which raises for a list that is
wrong as a whole. If it reads other files beside the list, `parts(listing)` gives them.
"""

from collections.abc import Iterable, Iterator
from types import ModuleType

from ....errors import FormatError
from ....system.paths import naming
from ...formats.rows import UnreadableShardError
from ..clips import Row
from ..lists.listing import Listing
from ..lists.trees import SHARD_KINDS
from . import fairseq, filelist, kaldi, lhotse, librispeech, nemo, saved, table, webdataset

LAYOUTS = {"kaldi": kaldi, "librispeech": librispeech, "fairseq": fairseq, "datasets": saved}
LAYOUTS |= {"filelist": filelist, "ljspeech": filelist, "nemo": nemo, "webdataset": webdataset}
LAYOUTS |= {"lhotse": lhotse, "table": table, "audiofolder": table, "speechbrain": table}
"""A list belongs to the first that claims it."""


def layout_of(listing: Listing, as_found: bool = False) -> ModuleType:
    chosen = None if as_found else LAYOUTS.get(listing.options.layout or "")
    return chosen or next(layout for layout in LAYOUTS.values() if layout.claims(listing))


def rows_of(listing: Listing, rows: Iterable[Row] | None = None) -> Iterator[Row]:
    """`rows` if given, or else its layout's. A damaged shard is one failure, stopping no other."""
    row = None
    try:
        with naming(listing.path):
            for row in rows or layout_of(listing).rows(listing):
                yield row
            if row is None and listing.kind not in SHARD_KINDS:
                raise FormatError("the manifest has no lines")
    except UnreadableShardError as error:
        yield Row(listing.path, error=error)


def without_skipped(rows: Iterable[Row], listing: Listing) -> Iterator[Row]:
    count, first = 0, ""
    for row in rows:
        count, first = count + bool(row.skip), first or row.skip
        if not row.skip:
            yield row
    if count:
        listing.note(f"{listing.path}: _skipme leaves out {count} of its rows, such as {first}")
