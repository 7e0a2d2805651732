"""fairseq's lists: the audio's root on the first line, and then `path<TAB>samples` on each."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

from ....errors import FormatError
from ...formats.rows import AUDIO_FIELD, TableRow
from ..clips import Clip, Row
from ..lists.columns import names_audio
from ..lists.listing import Listing

_ENTRY = re.compile(r'"?([^\t]+?)"?\t[ "]*(\d+)[\s"]*')


def claims(listing: Listing) -> bool:
    if listing.kind != "delimited":
        return False
    root, line, *_ = [*islice(filter(str.strip, listing.lines()), 2), "", ""]
    is_root = "\t" not in root.strip() and not names_audio(root)
    path, *others = line.rstrip().replace('"', "").split("\t")
    is_entry = names_audio(path) and len(others) == 1
    return is_root and is_entry and bool("/" in root or _ENTRY.fullmatch(line))


def rows(listing: Listing) -> Iterator[Row]:
    """A namesake that ends in `.wrd` has a line of text for each."""
    lines = ((number, line) for number, line in enumerate(listing.lines(), 1) if line.strip())
    root = next(lines, (0, ""))[1].strip().strip('"')
    root = "" if listing.options.audio_root else f"{root}/"
    words = listing.beside(listing.path.with_suffix(".wrd").name)
    has_text = listing.tree.has(words.path)
    for numbered, text in zip_longest(lines, words.lines() if has_text else ()):
        if not numbered or (has_text and text is None):
            raise FormatError(f"{words.path.name} does not have one line for each recording")
        if not (entry := _ENTRY.fullmatch(numbered[1])):
            raise FormatError(f"line {numbered[0]}: is not a path, a tab and a count of samples")
        fields = {AUDIO_FIELD: entry[1], "samples": int(entry[2])}
        written = TableRow(fields | ({"text": text.strip()} if text else {}), f"line {numbered[0]}")
        path = listing.find(root + entry[1], from_anywhere=True)
        yield listing.row(written, AUDIO_FIELD, partial(Clip.of_file, path))


def parts(listing: Listing) -> list[Path]:
    return [listing.path.with_suffix(".wrd")]
