"""Files that appear whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import FileError


def already_exists(path: Path) -> FileError:
    return FileError(f"{path}: already exists; use --force to replace it")


@contextmanager
def atomic_write(path: Path, *, replace: bool = True, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a seekable file that becomes `path` only if the block ends without an error.

    A file that it replaces passes on its permissions. Without `replace`, a file that is at `path`
    by then is kept, and a `FileError` is raised.
    Without `durable`, a power cut may leave it damaged.
    """
    real = Path(os.path.realpath(path))  # write through a symbolic link, not over it
    partial = _partial_beside(real)
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        nameless = _open_nameless(real.parent)
        with open(partial if nameless is None else nameless, "w+b") as file:
            _copy_permissions(real, file.fileno())
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if nameless is not None:
                # Any dir_fd selects linkat(), which can follow the link; absolute paths ignore it.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        if replace:
            partial.replace(real)
        elif not _claim(partial, real):
            raise already_exists(path)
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
    partial = _partial_beside(path)
    try:
        partial.mkdir(parents=True)
        yield partial
        if not path.exists():
            partial.rename(path)
            return
        for entry in sorted(partial.iterdir()):
            target = path / entry.name
            if target.exists() and target.is_dir() == entry.is_dir():
                shutil.copymode(target, entry)
            if target.is_dir():
                target.rename(partial / f"{entry.name}.old")
            entry.replace(target)
    except OSError as error:
        raise FileError(f"{path}: cannot write ({error.strerror or error})") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial_beside(path: Path) -> Path:
    return path.parent / f".tonewire-{secrets.token_hex(6)}.part"


def _open_nameless(folder: Path) -> int | None:
    """On Linux, a file that has no name yet, so that not even a kill leaves one behind."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # not every file system has them
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _copy_permissions(old: Path, descriptor: int) -> None:
    """Done before any byte is written, so that private audio is never readable by others."""
    if os.name != "posix" or not os.path.isfile(old):
        return
    status = old.stat()
    with suppress(OSError):  # only root may give a file away
        os.fchown(descriptor, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    with suppress(OSError):  # FAT and some network file systems have no modes
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode) & 0o777)


def _claim(partial: Path, path: Path) -> bool:
    """Give `partial` the name `path`, unless that is taken. A hard link does so in one step."""
    try:
        os.link(partial, path)
    except FileExistsError:
        return False
    except OSError:  # a file system without hard links
        if os.path.exists(path):
            return False
        partial.rename(path)
    return True
