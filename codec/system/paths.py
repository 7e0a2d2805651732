"""Opening inputs and outputs, where `-` is standard input or output."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import FileError, TonewireError
from .atomic import atomic_write

PathLike = str | os.PathLike[str]
PIPE = Path("-")


@contextmanager
def naming(subject: Path | str) -> Iterator[None]:
    """Put the file's name in front of errors that do not have one yet."""
    name = "standard input" if subject == PIPE else subject
    try:
        yield
    except (FileError, BrokenPipeError):
        raise
    except TonewireError as error:
        error.args = (f"{name}: {error}",)
        raise
    except OSError as error:
        raise FileError(f"{name}: {error.strerror or error}") from error


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """Errors that escape the block are attributed to `path`."""
    with naming(path):
        if path == PIPE and sys.stdin.isatty():
            raise FileError("standard input is a terminal; pipe the data in or name a file")
        with open(sys.stdin.fileno() if path == PIPE else path, "rb", closefd=path != PIPE) as file:
            yield file


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which is passed through once and never replaced."""
    return path == PIPE or path.is_fifo() or path.is_char_device()


def same_file(a: Path, b: Path) -> bool:
    return not is_stream(a) and a.exists() and b.exists() and a.samefile(b)


def check_target(target: Path, source: Path, force: bool) -> None:
    """Refuse, before any work, an output that would destroy something."""
    if is_stream(target):
        return
    if same_file(source, target):
        raise FileError(f"{target}: the output would replace the input")
    if target.is_dir():
        raise FileError(f"{target}: is a folder")
    if target.exists() and not force:
        raise FileError(f"{target}: already exists; use --force to replace it")


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """A file appears whole or not at all. A pipe gets what is flushed, at once."""
    if not is_stream(path):
        with atomic_write(path) as file:
            yield file
        return
    try:
        with open(
            sys.stdout.fileno() if path == PIPE else path, "wb", closefd=path != PIPE
        ) as pipe:
            yield pipe
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if path == PIPE else path
        raise FileError(f"{name}: cannot write ({error.strerror or error})") from error
