"""The files in a tar or zip archive. Nothing is extracted to disk."""

import errno
import io
import lzma
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from ....bitstream.signatures import SIGNATURE_BYTES, identify_audio
from ....errors import FormatError, TonewireError
from ....system.paths import naming
from ...formats.rows import UnreadableShardError, expands_too_far
from ..clips import Clip, Row
from ..scratch import DiskMap
from .columns import names_audio
from .trees import DISK, Tree, list_kind

MAX_MEMBER_BYTES = 1 << 30
"""A member is held in memory. One that is not compressed may be larger."""

_MAX_HEADER_BYTES = 1 << 20
_MAX_LINKS = 16
_KEPT_BYTES = 1 << 16
_KEPT_LIST_BYTES = 1 << 24
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)


@dataclass(frozen=True)
class Member:
    name: str
    offset: int
    header: Any
    is_audio: bool
    link: str | None = None
    """The name of the member that it stands for."""
    content: bytes | None = None
    """That of a small one that is not audio. Going back for it could mean unpacking all again."""


class Archive(Tree):
    """Reads all the headers when made. As a tree, it has each member at `path / name`.

    Attributes:
        members: Files and links, by name, in order. A name may come more than once.
        fault: Why the members end early, if they do.
    """

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.kind = list_kind(path)
        self.members = DiskMap[Member]()
        self.fault: UnreadableShardError | None = None
        self._last: tuple[int, Clip] | None = None
        self._file_bytes = os.fstat(file.fileno()).st_size
        self._unpacked_bytes = 0
        self._reader: Any
        with self._as_shard_error():  # the file is the caller's to close
            if self.kind == "zip":
                self._reader = zipfile.ZipFile(file)
            else:
                self._reader = tarfile.open(  # noqa: SIM115
                    fileobj=file, tarinfo=_Header, encoding="utf-8", errors="backslashreplace"
                )
        try:
            with self._as_shard_error():
                self._index_zip() if self.kind == "zip" else self._index_tar()
        except UnreadableShardError as error:
            self.fault = UnreadableShardError(f"{error}; the samples after that are left out")

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.path)).as_posix()

    def member(self, path: Path) -> Member:
        if not (member := self.members.get(self.name_of(path))):
            raise FileNotFoundError(errno.ENOENT, "No such file in the archive")
        return member

    def has(self, path: Path) -> bool:
        return self.name_of(path) in self.members

    def open(self, path: Path) -> BinaryIO:
        return io.BytesIO(self.read(self.member(path)))

    def under(self, folder: Path) -> Iterator[Path]:
        paths = (self.path / name for name, _ in self.members.items(by_key=True))
        return (path for path in paths if path.is_relative_to(folder))

    def beside(self, path: Path) -> list[Path]:
        return [each for each in self.under(path.parent) if each.parent == path.parent]

    def is_audio(self, path: Path) -> bool:
        return self.member(path).is_audio

    def with_audio(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Rows whose paths lead into it, with their audio read and their members' names."""
        if self.kind == "tar":  # in its own order, since going back may mean unpacking it again
            pairs = ((self.members.get(self.name_of(row.source)), row) for row in rows)
            ordered = DiskMap((f"{m.offset:020}" if m else "last", row) for m, row in pairs)
            rows = (row for _, row in ordered.items(by_key=True))
        for row in rows:
            names = {k: self.name_of(v) for k, v in row.fields.items() if isinstance(v, Path)}
            try:
                with naming(row.source):
                    clips = {} if row.error else {k: self._filled(v) for k, v in row.clips.items()}
                yield replace(row, source=self.path, fields=row.fields | names, clips=clips)
            except TonewireError as error:
                yield Row(self.path, error=error)

    def _filled(self, clip: Clip) -> Clip:
        whole = self.clip(self.member(clip.source)) if isinstance(clip.audio, Path) else clip
        return replace(whole, span=clip.span, channel=clip.channel)

    def clip(self, member: Member) -> Clip:
        if self._last is None or self._last[0] != member.offset:  # segments share one
            # Segments are matched to their audio by this name, so namesakes must differ in it.
            latest = self.members.get(member.name) or member
            place = "" if latest.offset == member.offset else f"byte {member.offset}: "
            clip = Clip(self.read(member), self.path, f"{self.path}: {place}{member.name}")
            self._last = (member.offset, clip)
        return self._last[1]

    def read(self, member: Member) -> bytes:
        """A link gives what it leads to, within the archive."""
        first = member
        for _ in range(_MAX_LINKS):
            if member.link is None:
                return self._content(member.header) if member.content is None else member.content
            if not (namesakes := self.members.all(member.link)):
                break
            earlier = [each for each in namesakes if each.offset < member.offset]
            member = earlier[-1] if earlier else namesakes[0]
        raise FormatError(f"{first.name} links to {first.link}, which is not in the archive")

    def _index_zip(self) -> None:
        for header in self._reader.infolist():
            if not header.is_dir():
                name = header.filename.replace("\\", "/")
                # From Python 3.12 on, the name may come from a Unicode Path field instead.
                is_as_stored = name == header.orig_filename.replace("\\", "/")
                if is_as_stored and not header.flag_bits & 0x800:  # macOS writes UTF-8, unmarked
                    name = name.encode("cp437").decode(errors="backslashreplace")
                self._add(name, header.header_offset, header.file_size, header)

    def _index_tar(self) -> None:
        tar = self._reader
        while header := tar.next():
            tar.members.clear()  # which would grow with the archive
            folder = posixpath.dirname(header.name) if header.issym() else ""
            is_link = header.islnk() or header.issym()
            link = posixpath.normpath(posixpath.join(folder, header.linkname)) if is_link else None
            name = header.name if header.isfile() or is_link else "."
            self._add(name, header.offset, header.size, header, link)
        # tarfile takes a damaged header, or none, for the end. The true end is all zeros, though
        # another archive may be joined on after it.
        tar.fileobj.seek(tar.offset)
        rest = tar.fileobj.read(1 << 21)
        if not rest or rest.count(0) != len(rest):
            raise tarfile.ReadError(f"it is cut, damaged or joined to another at byte {tar.offset}")

    def _add(self, name: str, offset: int, size: int, header: Any, link: str | None = None) -> None:
        self._unpacked_bytes += tarfile.BLOCKSIZE + size
        if error := expands_too_far(self._unpacked_bytes, self._file_bytes):
            raise error
        if size > max(MAX_MEMBER_BYTES, self._file_bytes):
            limit = f"the limit of {MAX_MEMBER_BYTES >> 20} MiB"
            raise UnreadableShardError(f"{name} expands past {limit}; unpack the archive")
        name = posixpath.normpath(name).lstrip("/")
        if posixpath.basename(name).startswith("."):
            return
        is_audio, content = names_audio(name), None
        if not is_audio and link is None:
            most = _KEPT_LIST_BYTES if list_kind(Path(name)) else _KEPT_BYTES
            start = self._content(header, most)
            is_audio = bool(identify_audio(start[:SIGNATURE_BYTES]))
            content = start if len(start) == size else None
        self.members.add(name, Member(name, offset, header, is_audio, link, content))

    def _content(self, header: Any, size: int = -1) -> bytes:
        with self._as_shard_error():
            extract = self._reader.open if self.kind == "zip" else self._reader.extractfile
            return bytes(extract(header).read(size))

    @contextmanager
    def _as_shard_error(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, RuntimeError, ValueError) as error:  # as for a zip with a password
            cause = str(error).partition("\n")[0].rstrip(":")
            raise UnreadableShardError(f"not a whole {self.kind} file ({cause:.200})") from error


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Once the block has had the members, this raises for any that are lost."""
    with DISK.open(path) as file:
        yield (archive := Archive(path, file))
        if archive.fault:
            raise archive.fault


class _Header(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It would read an extended header of any size at once."""
        is_extension = self.type in b"xgXLK"
        if is_extension and self.size > _MAX_HEADER_BYTES:
            raise UnreadableShardError(f"a header claims {self.size} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]
