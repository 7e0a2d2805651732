"""What `encode_files` and `decode_files` share: their result, and how they read a request."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...audio.discovery import MEDIA_SUFFIXES
from ...errors import FileError, TonewireError
from ...system.paths import PIPE, extension, is_stream, same_file
from ..formats.code_files import CODE_FORMATS

INDEX_FILE = "metadata.jsonl"
"""In a folder that has a file of codes for each row, the table of the rows' other fields."""
MAX_JOBS = 1024

_FILE_EXTENSIONS = (*CODE_FORMATS, "json", "ndjson", "csv", "tsv", "tar", "zip", "npz", "arrow")


@dataclass(frozen=True)
class Outcome:
    """What became of one recording."""

    source: Path
    target: Path
    skipped: bool = False
    """An earlier run had done it."""
    error: TonewireError | None = None


@dataclass(frozen=True)
class Batch:
    """Work that has been checked but not begun. Iterate, once, to do it."""

    size: int
    """How many recordings there are."""
    outcomes: Iterator[Outcome]

    def __iter__(self) -> Iterator[Outcome]:
        return self.outcomes

    @classmethod
    def of_one(cls, source: Path, target: Path, convert: Callable[[], None]) -> Self:
        """A lone recording is no corpus: nothing is recorded, and a pipe's output stays live."""

        def outcomes() -> Iterator[Outcome]:
            try:
                convert()
            except TonewireError as error:
                yield Outcome(source, target, error=error)
            else:
                yield Outcome(source, target)

        if same_file(source, target):
            raise FileError(f"{target}: the output would replace an input")
        return cls(1, outcomes())


def with_places(inputs: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Each input once, with its place in a mirrored tree."""
    if PIPE in inputs and len(inputs) > 1:
        raise FileError("standard input cannot be combined with other inputs")
    for given in dict.fromkeys(inputs):
        if not os.path.isdir(given):
            yield given, Path(given.name)
        else:  # several folders keep their own names, so that their trees stay apart
            yield given, Path(given.resolve().name) if len(inputs) > 1 else Path()


def gather(inputs: Sequence[Path], find: Callable[[Path], list[Path]]) -> list[tuple[Path, Path]]:
    """Expand folders: each file with its place in a mirrored tree."""
    found = {}
    for given, place in with_places(inputs):
        if not os.path.isdir(given):
            found[given] = place
        elif files := find(given):
            found |= {file: place / file.relative_to(given) for file in files}
        else:
            raise FileError(f"{given}: holds no file to convert")
    return list(found.items())


def home_of(inputs: Sequence[Path]) -> Path:
    """Where the record is kept of outputs that stand beside their inputs."""
    return inputs[0] if os.path.isdir(inputs[0]) else inputs[0].parent


def is_single(inputs: Sequence[Path]) -> bool:
    return len(inputs) == 1 and not os.path.isdir(inputs[0])


def names_one_file(output: Path | None, single: bool) -> bool:
    """Whether `output` is meant as a file, and not as a folder to fill."""
    if output is None or os.path.isdir(output):
        return False
    is_known = extension(output) in _FILE_EXTENSIONS or output.suffix.lower() in MEDIA_SUFFIXES
    return is_stream(output) or is_known or (single and bool(output.suffix))
