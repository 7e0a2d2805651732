"""Accounts for each file of a folder, or of an archive that packs one.

A file is coded, or read as a list or a transcript, or named as left over.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from ...audio.discovery import MEDIA_SUFFIXES
from ...audio.raw import RawFormat
from ...errors import FileError, FormatError, TonewireError
from ...system.paths import extension, naming, same_file
from ..formats.code_files import TABLE_FORMATS
from ..formats.tokens import CODES_FIELD, FINGERPRINT_FIELD
from .clips import Row
from .layouts import layout_of, nemo, rows_of, saved, webdataset, without_skipped
from .leftovers import Leftovers, may_cut, may_hold_audio, with_transcript
from .lists.archives import open_archive
from .lists.listing import Listing
from .lists.options import AUDIO_ONLY, OTHER_READERS, AmbiguousError
from .lists.trees import ARCHIVE_KINDS, DISK, SHARD_KINDS, is_readme, list_kind
from .scratch import DiskMap

_HEADERLESS = {"raw": None, "pcm": None, "ulaw": "mulaw", "mulaw": "mulaw", "ul": "mulaw"}
_HEADERLESS |= {"alaw": "alaw", "al": "alaw", "sln": "s16le", "slin": "s16le"}  # suffix: encoding
_SUFFIXES = "|".join(suffix[1:] for suffix in MEDIA_SUFFIXES)
_AUDIO_CELL = rf'\.({_SUFFIXES}) *([\t|;,"\r\n]|$)|^[^\n ]+\|'  # a path's end, or an id
_SIGN_OF_A_LIST = re.compile(rf'(?i){_AUDIO_CELL}|"(recording_id|array)"|"audio\w*": *"'.encode())
_OUR_FIELDS = {CODES_FIELD, FINGERPRINT_FIELD}
_ALWAYS_A_LIST = re.compile(r"wav\.scp|metadata\.(csv|jsonl|parquet)|.*\.trans\.txt")


@dataclass(frozen=True)
class Purpose:
    """What a folder is read for. `format` is the outputs', where the user has chosen it."""

    output: Path | None
    format: str | None
    raw: RawFormat | None

    @property
    def makes_tokens(self) -> bool:
        """Tokens need their text and their cuts. `.twr` files of whole recordings do not."""
        return self.format not in (None, "twr")


def list_rows(listing: Listing, purpose: Purpose) -> Iterator[Row]:
    """Those of a list, of a shard, or of the folder that an archive packs."""

    def in_archive() -> Iterator[Row]:
        with open_archive(listing.path) as archive:
            if listing.options.layout == "webdataset" or webdataset.is_shard(archive):
                yield from webdataset.samples(listing, archive)
                return
            as_table = replace(purpose, format="jsonl") if purpose.format != "twr" else purpose
            folder = Folder(replace(listing, tree=archive), as_table, Path())
            yield from archive.with_audio(chain(*map(rows_of, folder.lists), folder.unlisted))

    is_archive = listing.kind in ARCHIVE_KINDS and not nemo.claims(listing)
    return without_skipped(rows_of(listing, in_archive() if is_archive else None), listing)


class Folder:
    """Sorts the files when made. Raises if what is left over may matter.

    Attributes:
        lists: Its lists; and its shards, if it has no audio files.
        unlisted: Rows for the audio files that no list names; or with nothing else, for its codes.
    """

    def __init__(self, top: Listing, purpose: Purpose, place: Path) -> None:
        self.lists: list[Listing] = []
        self.unlisted = DiskMap[Row]()
        self._top = top
        self._purpose = purpose
        self._is_audio_only = top.options.layout == AUDIO_ONLY
        self._audio, self._others = DiskMap[Path](), DiskMap[Path]()  # by their stems
        self._used = DiskMap[None]()
        self._doubts = DiskMap[TonewireError]()
        self._left = Leftovers(top.path)
        candidates = list(self._sort_files())
        self.has_audio = bool(self._audio)
        try:
            self._choose_lists(candidates)
        except FormatError as error:
            if not self.has_audio:
                raise
            if purpose.makes_tokens:
                raise type(error)(f"{error} (--layout audio takes the files alone)") from error
            self._used, self._left.doubt = DiskMap(), error
        self._add_unlisted(place)
        self._settle_the_rest()

    def _file(self, path: Path) -> Listing:
        return replace(self._top, path=path, folder=self._top.path)

    def _use(self, *paths: Path) -> None:
        for path in paths:
            self._used.add(os.path.realpath(path), None)

    def _unused(self, paths: Iterable[Path]) -> Iterable[Path]:
        return (p for p in paths if os.path.realpath(p) not in self._used) if self._used else paths

    def _sort_files(self) -> Iterator[Listing]:
        """Yields what may be a list or a shard, by a quick look: each recording may have a text."""
        tree, output, raw = self._top.tree, self._purpose.output, self._purpose.raw
        for path in tree.under(self._top.path):
            kind, format, file = list_kind(path), extension(path), self._file(path)
            if kind and (".codes." in path.name or (output and same_file(path, output))):
                continue
            if raw:
                is_audio = _HEADERLESS.get(format, "") in (None, raw.encoding)
            elif format in _HEADERLESS:
                is_audio = not self._is_audio_only
            else:
                is_audio = not kind and tree.is_audio(path)
            (self._audio if is_audio else self._others).add(path.stem, path)
            is_text = kind not in (None, "scp", *SHARD_KINDS) and not is_readme(path.name)
            has_sign = is_text and _SIGN_OF_A_LIST.search(file.start().replace(b"\0", b""))
            if not raw and (has_sign or kind in SHARD_KINDS or _is_surely_a_list(file)):
                yield file

    def _choose_lists(self, candidates: list[Listing]) -> None:
        purpose, is_on_disk = self._purpose, self._top.tree is DISK
        shards = [each for each in candidates if each.holds_audio]
        lists = [each for each in candidates if not each.holds_audio and self._is_list(each)]
        for each in lists:
            self._use(*getattr(layout_of(each), "parts", lambda _: ())(each))
        lists += shards if is_on_disk and not self.has_audio else []
        unused = set(self._unused(each.path for each in lists))
        lists = [each for each in lists if each.path in unused]
        is_beside = self.has_audio and not purpose.output and purpose.format not in TABLE_FORMATS
        owners = DiskMap[Path]()
        for each in lists:
            self._use(each.path)
            for row in rows_of(each) if self.has_audio else ():
                self._use(*(clip.source for clip in row.clips.values()))
                if not (clip := row.clips.get(CODES_FIELD)):
                    continue
                start = clip.span and clip.span.start
                if start is not None and (is_beside or not purpose.format):
                    advice = "for those, give -o a table, or a folder and --format"
                    raise FormatError(f"{each.path} cuts segments; {advice}")
                if len(lists) > 1:
                    key = repr((os.path.realpath(clip.source), start or 0.0, clip.channel))
                    if (owner := owners.get(key)) not in (None, each.path):
                        both = f"both {owner} and {each.path} list {clip.name}"
                        raise AmbiguousError(f"{both}; name the lists that you mean")
                    owners.add(key, each.path)
        if is_beside and lists:
            self._used, self._left.doubt = DiskMap(), "without -o, codes are put beside each file"
        else:
            self.lists = lists

    def _is_list(self, file: Listing) -> bool:
        """Whether any of its recordings is there. Our own tables are no lists."""
        try:
            with naming(file.path):
                if file.kind in TABLE_FORMATS and _OUR_FIELDS & file.first_fields.keys():
                    self._use(file.path)
                    return False
                if self._is_audio_only or layout_of(file) is not layout_of(file, as_found=True):
                    return False
            for row in rows_of(file):
                if not row.error or _is_surely_a_list(file):
                    return True
                if str(file.path) not in self._doubts:
                    self._doubts.add(str(file.path), row.error)
        except TonewireError as error:
            is_ambiguous = isinstance(error, AmbiguousError) and not self._is_sidecar(file.path)
            if (is_ambiguous or _is_surely_a_list(file)) and not self._is_audio_only:
                raise
            self._doubts.add(str(file.path), error)
        return False

    def _is_sidecar(self, path: Path) -> bool:
        return path.stem in self._audio or Path(path.stem).stem in self._audio

    def _add_unlisted(self, place: Path) -> None:
        formats = {extension(path) for path in self._others}
        paths = self._unused(self._audio)
        if not self.has_audio and not self.lists:
            codes = "twr" if "twr" in formats else "npy"
            paths = DiskMap(("", path) for path in self._others if extension(path) == codes)
            for path in paths:
                self._use(path)
        for path in paths:
            row = Row.of_file(path, place / path.relative_to(self._top.path))
            if formats & {"txt", "lab"}:
                told, transcript = with_transcript(row, self._top.tree)
                if transcript and (self._purpose.makes_tokens or not told.error):
                    row = told
                    self._use(transcript)
            if extension(path) in _HEADERLESS and not self._purpose.raw:
                cause = "has no header; encode such files by themselves, with --raw"
                row = replace(row, error=FormatError(f"{path}: {cause}"))
            self.unlisted.add("", row)
        if self.lists and (count := len(self.unlisted)):
            some = f"{count} of its audio files, such as {path}"
            self._top.note(f"{self._top.path}: no list names {some}; they get rows too")

    def _settle_the_rest(self) -> None:
        top, output = self._top.path, self._purpose.output
        audio, cuts = Leftovers(top), Leftovers(top)
        inner = output and top.absolute() in output.absolute().parents and output.absolute()
        for path in self._unused(self._others):
            is_output = inner and path.absolute().is_relative_to(inner)
            if extension(path) == "twr" and (self._is_sidecar(path) or is_output or not output):
                continue  # the codes of these recordings
            self._left.add(path, doubt := self._doubts.get(str(path)))
            if self._is_audio_only or is_output:
                continue
            if may_hold_audio(file := self._file(path)):
                audio.add(path)
            elif (doubt and not self._is_sidecar(path)) or (self.has_audio and may_cut(file)):
                cuts.add(path, doubt)
        name = f"{top}: " if self._top.tree is DISK else ""  # an archive's errors get its name
        if audio:
            raise FormatError(
                f"{name}{audio} may hold audio that would be left out; name the files that you "
                "mean, or say --layout audio for the audio files alone"
            )
        makes_whole_tokens = self.unlisted and self._purpose.makes_tokens
        if cuts and (makes_whole_tokens if self.has_audio else self.lists):
            which = str(cuts).replace(f", or {OTHER_READERS}", "")
            raise FormatError(
                f"{name}{which} may list or cut its recordings, but cannot be read; "
                f"{OTHER_READERS}, or say --layout audio for whole recordings"
            )
        if not self.lists and not self.unlisted:
            only = f", only {self._left}" if self._left else ""
            raise FileError(f"{top}: holds no file to convert{only}")
        self._left.tell(self._top)


def _is_surely_a_list(file: Listing) -> bool:
    return bool(_ALWAYS_A_LIST.fullmatch(file.path.name)) or saved.claims(file)
