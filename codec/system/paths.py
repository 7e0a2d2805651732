"""Opening inputs and outputs, where `-` is standard input or output.

Paths are tested with `os.path`, which answers False where `Path` raises: for a name that is too
long, or a folder that may not be searched. Opening the file then reports the cause.
"""

import errno
import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import FileError, TonewireError
from .atomic import already_exists, atomic_write

PathLike = str | os.PathLike[str]
PIPE = Path("-")

_WINDOWS_PIPES = "\\\\.\\pipe\\"


def display_name(subject: Path | str) -> str:
    return "standard input" if subject == PIPE else str(subject)


def extension(path: Path) -> str:
    """`a.WAV` -> `wav`."""
    return path.suffix[1:].lower()


@contextmanager
def naming(subject: Path | str) -> Iterator[None]:
    """Put the file's name in front of errors that do not have one yet."""
    try:
        yield
    except (FileError, BrokenPipeError):
        raise
    except TonewireError as error:
        error.args = (f"{display_name(subject)}: {error}",)
        raise
    except OSError as error:
        raise FileError(f"{display_name(subject)}: {error.strerror or error}") from error


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """Errors that escape the block are attributed to `path`."""
    with naming(path):
        if path == PIPE and sys.stdin.isatty():
            raise FileError("standard input is a terminal; pipe the data in or name a file")
        with open(sys.stdin.fileno() if path == PIPE else path, "rb", closefd=path != PIPE) as file:
            yield file


def can_seek(file: BinaryIO) -> bool:
    """Unlike `seekable`, this is False for a pipe on Windows too."""
    try:
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:  # bytes in memory
        return file.seekable()


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which is passed through once and never replaced."""
    # On Windows, asking for a named pipe's status would connect to it.
    if path == PIPE or str(path).lower().startswith(_WINDOWS_PIPES):
        return True
    try:
        mode = path.stat().st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def require_regular(path: Path) -> None:
    """Refuse a pipe that a folder or a table holds: opening it could wait for ever."""
    if is_stream(path):
        raise FileError(f"{path}: is a pipe or a device, not a file")


def same_file(a: Path, b: Path) -> bool:
    return not is_stream(a) and os.path.exists(a) and os.path.exists(b) and a.samefile(b)


def check_target(target: Path, source: Path, force: bool) -> None:
    """Refuse, before any work, an output that would destroy something or cannot be named."""
    if is_stream(target):
        return
    try:
        target.stat()
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise FileError(f"{target}: cannot write ({error.strerror})") from error
    if same_file(source, target):
        raise FileError(f"{target}: the output would replace the input")
    if target.is_dir():
        raise FileError(f"{target}: is a folder")
    if not force:
        raise already_exists(target)


def check_space(target: Path, size_bytes: int) -> None:
    """Refuse, before any work, an output that its disk cannot hold."""
    if is_stream(target):
        return
    folder = next(filter(os.path.isdir, Path(os.path.realpath(target)).parents))
    disk = shutil.disk_usage(folder)
    if disk.total and size_bytes > disk.free:  # some network mounts report no size at all
        raise FileError(
            f"{target}: needs {size_bytes / 1e9:.3g} GB of space, "
            f"and the disk has {disk.free / 1e9:.3g} GB free"
        )


@contextmanager
def open_output(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """A file appears whole or not at all, as `atomic_write` says. A pipe gets what is flushed."""
    if not is_stream(path):
        with atomic_write(path, replace=replace) as file:
            yield file
        return
    try:
        with open(
            sys.stdout.fileno() if path == PIPE else path, "wb", closefd=path != PIPE
        ) as pipe:
            try:
                yield pipe
                pipe.flush()
            finally:
                pipe.raw.close()  # or after Ctrl-C, closing would wait to flush to a stalled reader
    except BrokenPipeError:
        raise
    except OSError as error:
        if os.name == "nt" and error.errno == errno.EINVAL:  # how Windows says that a reader left
            raise BrokenPipeError from error
        name = "standard output" if path == PIPE else path
        raise FileError(f"{name}: cannot write ({error.strerror or error})") from error
