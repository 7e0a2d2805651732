"""Keeps a call as a `.twr` file for each talker, all on one timeline."""

import copy
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from ...codec import FileError, Model
from ...codec.arrays import Codes
from ...codec.bitstream.twr import MAX_BLOCK_FRAMES, Header, Writer
from ...codec.files.formats.array_file import header_for, samples_in
from ...codec.system.paths import naming
from ...codec.wire import Member, Packet
from ...codec.wire.timeline import Timeline

_FILE_NAME = re.compile(r"talker-\d+\.twr")
_LONGEST_LAG_SECONDS = 1  # a talker who is further behind the clock has paused without saying so


def check_folder(folder: Path, force: bool) -> None:
    """Make it, or refuse it, before anyone is told of a recording."""
    with naming(folder):
        if os.path.isfile(folder):
            raise FileError(f"{folder}: is a file; a recording needs a folder")
        folder.mkdir(parents=True, exist_ok=True)
        if _recorded_in(folder) and not force:
            raise FileError(f"{folder}: holds a recording already; --force replaces it")
        if not os.access(folder, os.W_OK):
            raise FileError(f"{folder}: cannot write to this folder")


def _recorded_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _FILE_NAME.fullmatch(path.name)]


class _GrowingFile:
    """A `.twr` file that is whole after every `append`, and so survives a kill.

    One write puts the new blocks over the end mark, and a new end mark behind them.
    """

    def __init__(self, path: Path, header: Header, model: Model) -> None:
        self.codebooks = header.codebooks
        self._path = path
        self._model = model
        self._unwritten = bytearray()
        self._writer = Writer(self._unwritten.extend, header)
        self._end_mark_at = 0

    @property
    def frames(self) -> int:
        return self._writer.frames

    def append(self, *pieces: Codes) -> None:
        for codes in pieces:
            for at in range(0, len(codes), MAX_BLOCK_FRAMES):
                self._writer.block(codes[at : at + MAX_BLOCK_FRAMES])
        size = len(self._unwritten)
        copy.copy(self._writer).end(samples_in(self._model, self.frames))
        try:
            with naming(self._path), self._path.open("r+b" if self._end_mark_at else "xb") as file:
                file.seek(self._end_mark_at)
                file.write(self._unwritten)
        finally:
            del self._unwritten[size:]
        self._end_mark_at += size
        self._unwritten.clear()


@dataclass
class _Track:
    file: _GrowingFile
    talker: Member
    timeline: Timeline[None]


class CallRecording:
    """Every file starts when this is made, with the codes of silence wherever none came.

    The files are numbered, and a talker's name is only a tag. One who comes back under the same
    name goes on in the same file. Any thread may call the methods.

    Args:
        folder: As `check_folder` has passed it. An earlier recording there is deleted.
        on_file: Is told of each file as its talker first speaks.
    """

    def __init__(
        self,
        folder: Path,
        call: str,
        model: Model,
        on_file: Callable[[Member, Path], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        with naming(folder):
            for path in _recorded_in(folder):
                path.unlink()
        self._folder = folder
        self._model = model
        self._on_file = on_file
        self._now = now
        zeros = np.zeros((model.sample_rate, model.channels), np.float32)
        silence = model.encode(zeros, codebooks=model.codebooks)
        self._silent_frame = silence[len(silence) // 2]
        self._began = now()
        date = datetime.now().astimezone().isoformat(timespec="seconds")
        self._tags = (("album", call), ("date", date))
        self._lock = threading.Lock()
        self._present: dict[int, _Track] = {}
        self._absent: list[_Track] = []

    def add(self, talker: Member, packet: Packet, waited_seconds: float = 0) -> None:
        """Keep codes that came so long ago."""
        codes = packet.codes
        if not len(codes):
            return
        with self._lock:
            track = self._present.get(talker.id) or self._track_for(talker, codes.shape[1])
            track.talker = talker
            came_at = self._now() - waited_seconds
            lag = self._frame_at(came_at) - len(codes) - track.file.frames
            goes_on = (
                track.timeline.is_talking and lag * self._model.frame_seconds < _LONGEST_LAG_SECONDS
            )
            lost = track.timeline.place(packet.frame, len(codes), came_at)
            track.file.append(self._silence(lost if goes_on else lag, codes.shape[1]), codes)

    def pause(self, id: int) -> None:
        """What that member says next is placed by the clock."""
        with self._lock:
            if track := self._present.get(id):
                track.timeline.is_talking = False

    def leave(self, id: int) -> None:
        with self._lock:
            if track := self._present.pop(id, None):
                track.timeline.is_talking = False
                self._absent.append(track)

    def close(self) -> None:
        """Bring all the files to one length."""
        with self._lock:
            files = [track.file for track in (*self._present.values(), *self._absent)]
            end = max([self._frame_at(self._now()), *(file.frames for file in files)])
            for file in files:
                file.append(self._silence(end - file.frames, file.codebooks))

    def _frame_at(self, moment: float) -> int:
        return round((moment - self._began) / self._model.frame_seconds)

    def _silence(self, frames: int, codebooks: int) -> Codes:
        return np.broadcast_to(self._silent_frame[:codebooks], (max(frames, 0), codebooks))

    def _track_for(self, talker: Member, codebooks: int) -> _Track:
        """A member keeps its id through a reconnection, and only its name through a new join."""
        namesakes = [track for track in self._absent if track.talker.name == talker.name]
        resumed = [track for track in namesakes if track.talker.id == talker.id]
        if earlier := resumed or (namesakes if talker.name else []):
            track = earlier[-1]
            self._absent.remove(track)
        else:
            path = self._folder / f"talker-{len(self._present) + len(self._absent) + 1}.twr"
            tags = (("artist", talker.label), *self._tags)
            header = replace(header_for(self._model, codebooks), tags=tags)
            file = _GrowingFile(path, header, self._model)
            track = _Track(file, talker, Timeline(self._model.frame_seconds))
            self._on_file(talker, path)
        self._present[talker.id] = track
        return track
