"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import FileError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a seekable file that replaces `path` only if the block ends without an error."""
    path = Path(os.path.realpath(path))  # write through a symbolic link, not over it
    partial = path.with_name(f".tonewire-{secrets.token_hex(6)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        nameless = _open_nameless(path.parent)
        with open(partial if nameless is None else nameless, "w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # Any dir_fd selects linkat(), which can follow the link; absolute paths ignore it.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        partial.replace(path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"{path}: cannot write ({error.strerror or error})") from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder whose entries move into `path` only if the block ends without an error.

    They replace their namesakes there. Anything else in `path` stays.
    """
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".tonewire-{secrets.token_hex(6)}.part")
    try:
        partial.mkdir(parents=True)
        yield partial
        if not path.exists():
            partial.rename(path)
            return
        for entry in sorted(partial.iterdir()):
            if (path / entry.name).is_dir():
                (path / entry.name).rename(partial / f"{entry.name}.old")
            entry.replace(path / entry.name)
    except OSError as error:
        raise FileError(f"{path}: cannot write ({error.strerror or error})") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _open_nameless(folder: Path) -> int | None:
    """On Linux, a file that has no name yet, so that not even a kill leaves one behind."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # not every file system has them
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None
