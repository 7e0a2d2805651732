"""What lies beside recordings: transcripts, and what is left over, to be named or refused."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...errors import TonewireError
from ...system.paths import extension, naming
from ..formats.rows import text_lines
from .clips import Row
from .lists.cuts import role_of
from .lists.listing import Listing
from .lists.trees import SHARD_KINDS, Tree, is_readme

TRANSCRIPT_ENDINGS = ("normalized.txt", "txt", "lab", "TXT")
CUTTING_FORMATS = re.compile(r"ass|ctm|cue|eaf|rttm|srt|ssa|stm|textgrid|trs|uem|vtt")

_SILENT_FORMATS = re.compile(
    r"bmp|ckpt|db|docx?|gif|jpe?g|lca|midi?|model|np[yz]|od[st]|onnx|pdf|pkl|png|pth?|pyc|"
    r"safetensors|tiff?|webp|xlsx?"
)
_NOT_TEXT = re.compile(rb"(?!\xff\xfe|\xfe\xff).*?[\0-\x08\x0e-\x19]", re.DOTALL)
TWO_TIMES = re.compile(r"\s*\[?\d[\d:.,]*(\t\d| *--> *\d| \d[\d:.,]{3,}\s)")  # as in labels
_NAMES_SHOWN = 3  # of each format


def with_transcript(row: Row, tree: Tree) -> tuple[Row, Path | None]:
    """(An audio file's row with its text, the file that had that). Timed labels are no text.

    It lies beside the audio; or as in VCTK, in a folder `txt` that stands beside the audio's.
    """
    audio = row.source
    places = [audio.parent / f"{audio.stem}.{ending}" for ending in TRANSCRIPT_ENDINGS]
    places.append(audio.parent / f"{audio.name}.txt")
    name = re.sub(r"(_mic\d)?$", ".txt", audio.stem, count=1)
    for depth, folder in enumerate(audio.parents[:2]):
        if folder.name.startswith(("wav", "audio")):
            places.append(folder.with_name("txt") / (audio.parent.name if depth else "") / name)
    for path in filter(tree.has, places):
        try:
            with naming(path), tree.open(path) as file:
                text = "\n".join(line.rstrip("\r\n") for line in text_lines(file)).strip()
        except TonewireError as error:
            return replace(row, error=error), path
        if not TWO_TIMES.match(text):
            return replace(row, fields=row.fields | {"text": text}), path
    return row, None


def may_hold_audio(file: Listing) -> bool:
    """Whatever is not text, unless its format is known to be silent."""
    if file.kind or _SILENT_FORMATS.fullmatch(extension(file.path)):
        return file.kind in SHARD_KINDS
    return bool(_NOT_TEXT.match(file.start()))


def may_cut(file: Listing) -> bool:
    """By its format, its name, a column's name, or a first line that starts with two times."""
    if CUTTING_FORMATS.fullmatch(extension(file.path)) or "segments" in file.path.name:
        return True
    if is_readme(file.path.name) or not (file.kind or extension(file.path) == "lab"):
        return False
    text = file.start().replace(b"\0", b"").decode("utf-8-sig", "replace")
    header = re.split(r"[\t|;,]", text.partition("\n")[0]) if file.kind == "delimited" else []
    names = re.findall(r'"(\w+)"\s*:', text) + (header if header[1:] else [])
    return bool(TWO_TIMES.match(text)) or "start" in map(role_of, names)


class Leftovers(Counter[str]):
    """A count and a few names for each format, so that any number of files can be told."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._names: dict[str, list[str]] = {}
        self.doubt: object = None
        """Why the first that seemed to be a list was not read as one."""

    def add(self, path: Path, doubt: object = None) -> None:
        self.doubt = self.doubt or doubt
        self[format := path.suffix.lower()] += 1
        if self[format] <= _NAMES_SHOWN:
            self._names.setdefault(format, []).append(path.relative_to(self._top).as_posix())

    def __str__(self) -> str:
        told = [name for names in self._names.values() for name in names]
        told += [f"{n - _NAMES_SHOWN} more {f} files" for f, n in self.items() if n > _NAMES_SHOWN]
        return ", ".join(told)[:2000] + (f" ({self.doubt})" if self.doubt else "")

    def tell(self, listing: Listing) -> None:
        if self:
            listing.note(f"{self._top}: left over, and not used: {self}")
