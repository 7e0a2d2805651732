"""Reads audio by its content, in blocks: libsndfile first, and ffmpeg for the rest."""

import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import numpy as np
import soundfile

from ..arrays import MAX_RATE, MIN_RATE, Floats, check_range
from ..errors import FileError, FormatError
from ..system.paths import PIPE, PathLike, open_input
from .wav import RawFormat, raw_blocks, read_wav_header

MEDIA_SUFFIXES = frozenset(
    ".3gp .aac .aif .aifc .aiff .amr .au .avi .caf .flac .m4a .m4b .mka .mkv .mov .mp3 .mp4 "  # noqa: SIM905
    ".oga .ogg .opus .rf64 .sph .w64 .wav .webm .wma .wv".split()
)
_BLOCK_VALUES = 1 << 17
_UNKNOWN_FRAMES = 1 << 62  # libsndfile reports the largest count where a header gives none


@dataclass(frozen=True)
class AudioSource:
    sample_rate: int
    channels: int
    samples: int | None
    """The expected length, for showing progress. The blocks are what counts."""
    blocks: Iterator[Floats]
    """[samples, channels]. From a pipe, each comes as soon as it can."""


@contextmanager
def open_audio(path: Path, raw: RawFormat | None = None) -> Iterator[AudioSource]:
    with open_input(path) as file, ExitStack() as stack:
        yield _open(file, path, raw, stack)


def read_audio(path: PathLike, raw: RawFormat | None = None) -> tuple[Floats, int]:
    """A whole recording: ([samples, channels], sample rate)."""
    with open_audio(Path(path), raw) as source:
        nothing = np.empty((0, source.channels), np.float32)
        return np.concatenate([nothing, *source.blocks]), source.sample_rate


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
    files = visible_files(folder)
    return [
        path for path in files if path.suffix.lower() in MEDIA_SUFFIXES or _starts_as_audio(path)
    ]


def _starts_as_audio(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(12)
    return start.startswith((b"fLaC", b"OggS", b"ID3", b".snd", b"caff", b"NIST_1A")) or (
        start[8:] in (b"WAVE", b"AIFF", b"AIFC")
    )


def _open(
    file: io.BufferedReader, path: Path, raw: RawFormat | None, stack: ExitStack
) -> AudioSource:
    size = None
    if raw is None:
        seen, raw, size = read_wav_header(file)
        if not seen:
            raise FormatError("the file is empty")
        # libsndfile takes a WAV's lengths at their word, so we read those that have none.
        if raw is None or (size is not None and file.seekable()):
            if path == PIPE or not file.seekable():  # these formats need to seek
                spool = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
                spool.write(seen)
                shutil.copyfileobj(file, spool)
                spool.flush()
                path = Path(spool.name)
            return _with_libsndfile(path, stack) or _with_ffmpeg(path, stack)
    expected = os.fstat(file.fileno()).st_size if file.seekable() else size
    samples = None if expected is None else expected // raw.stride
    return AudioSource(raw.sample_rate, raw.channels, samples, raw_blocks(file.read1, raw, size))


class _Unbroken(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after every read, which glitches MP3 and fails in a FLAC from a pipe."""

    def seekable(self) -> bool:
        return False


def _with_libsndfile(path: Path, stack: ExitStack) -> AudioSource | None:
    try:
        # By descriptor, so that the name's extension has no say. libsndfile closes it.
        sound = stack.enter_context(
            _Unbroken(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        )
    except soundfile.LibsndfileError:
        return None
    check_range("the sample rate", sound.samplerate, MIN_RATE, MAX_RATE)

    def blocks() -> Iterator[Floats]:
        size = min(_BLOCK_VALUES // sound.channels, 10 * sound.samplerate)
        try:
            while len(block := sound.read(size, "float32", always_2d=True)):
                yield block
        except soundfile.LibsndfileError as error:
            raise FormatError(f"damaged audio ({error.error_string})") from error

    samples = sound.frames if sound.frames < _UNKNOWN_FRAMES else None
    return AudioSource(sound.samplerate, sound.channels, samples, blocks())


def _with_ffmpeg(path: Path, stack: ExitStack) -> AudioSource:
    if shutil.which("ffmpeg") is None:
        raise FormatError("not audio that libsndfile reads (install ffmpeg for M4A and video)")
    log: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    # The whitelist and the prefix keep a playlist, or a name with a colon, off the network.
    command = ["ffmpeg", "-nostdin", "-v", "error", "-protocol_whitelist", "file"]
    command += ["-i", f"file:{path}", "-map", "0:a:0", "-c:a", "pcm_f32le", "-f", "wav", "-"]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log))
    stack.callback(process.kill)
    pipe = cast(io.BufferedReader, process.stdout)
    _, raw, _ = read_wav_header(pipe)
    if raw is None:
        raise FormatError("not audio that libsndfile or ffmpeg reads (headerless PCM needs --raw)")

    def blocks() -> Iterator[Floats]:
        yield from raw_blocks(pipe.read, raw, None)
        if process.wait():
            log.seek(0)
            raise FormatError(f"damaged audio ({log.readline().decode(errors='replace').strip()})")

    return AudioSource(raw.sample_rate, raw.channels, None, blocks())
