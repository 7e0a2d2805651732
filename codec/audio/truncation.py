"""Faults at a file's end that neither libsndfile nor FFmpeg reports."""

import io

from ..bitstream.signatures import SIGNATURE_BYTES, identify
from .source import Note, joined_on

# Formats whose readers stop at the end of the first file, and where in their first bytes there
# are eight that a second file would repeat.
_REPEATED_AT = dict(MP4=4, AIFF=8, WAV=8, CAF=0, AU=0, SPHERE=0, Wave64=0, WMA=0)  # noqa: C408
_SEARCH_BYTES = 1 << 20
_MAX_OGG_PAGE_BYTES = 65_307
_LAST_OGG_PAGE = 4


def check_end(file: io.BufferedReader, seconds: float, note: Note) -> None:
    """After `seconds` were read: say if the file is unfinished, and raise if more is joined on."""
    size = file.seek(0, io.SEEK_END)  # first, since a library has moved the descriptor
    file.seek(0)
    head = file.read(SIGNATURE_BYTES)
    name = found.name if (found := identify(head)) else ""
    if name == "Ogg":
        file.seek(max(size - _MAX_OGG_PAGE_BYTES, 0))
        _, _, page = file.read().rpartition(b"OggS\0")
        segments = page[22 : 22 + sum(page[21:22])]
        if len(page) < 22 + len(segments) + sum(segments) or not page[0] & _LAST_OGG_PAGE:
            note(f"the file is cut short: it stops at {seconds:.2f} s, before its end mark")
    file.seek(0)
    if name == "CAF" and (at := _find(file, b"data\0\0\0")):
        file.seek(at + 4)
        if int.from_bytes(file.read(8), "big") > size - at - 12:
            note(f"the file is cut short: it ends at {seconds:.2f} s, before its stated length")
    file.seek(16)
    if name in _REPEATED_AT and _find(file, head[_REPEATED_AT[name] :][:8]):
        raise joined_on(seconds)


def _find(file: io.BufferedReader, signature: bytes) -> int | None:
    """Where `signature` next stands in `file`."""
    window = b""
    while data := file.read(_SEARCH_BYTES):
        window = window[-len(signature) :] + data
        if (at := window.find(signature)) >= 0:
            return file.tell() - len(window) + at
    return None
