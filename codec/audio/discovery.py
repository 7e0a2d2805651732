"""Which files in a folder are audio."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..bitstream.signatures import SIGNATURE_BYTES, identify_audio
from ..errors import FileError

MEDIA_SUFFIXES = frozenset(
    ".3g2 .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .au .avi .awb .caf .dts .eac3 .flac .flv .g722 "  # noqa: SIM905
    ".g729 .gsm .m2ts .m4a .m4b .m4v .mka .mkv .mov .mp2 .mp3 .mp4 .mpc .mpeg .mpg .oga .ogg .ogv "
    ".opus .rf64 .shn .sph .spx .tta .voc .w64 .wav .weba .webm .wma .wmv .wv".split()
)


def visible_files(folder: Path) -> Iterator[Path]:
    """Every file under `folder` that is not hidden, in a fixed order. Links are followed."""

    def refuse(error: OSError) -> None:
        raise FileError(f"{error.filename}: {error.strerror}")

    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def find_audio(folder: Path) -> list[Path]:
    """The files under `folder` that look like audio, by their name or their first bytes."""
    return list(filter(looks_like_audio, visible_files(folder)))


def looks_like_audio(path: Path) -> bool:
    if path.suffix.lower() in MEDIA_SUFFIXES:
        return True
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(identify_audio(file.read(SIGNATURE_BYTES)))
