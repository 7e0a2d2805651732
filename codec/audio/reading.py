"""Reads audio by its content, in blocks. Every sample is passed on, or a note says why not."""

import io
import math
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..arrays import MAX_PLAUSIBLE_SAMPLE, Floats
from ..bitstream.pcm import FloatDetector
from ..bitstream.signatures import SIGNATURE_BYTES, Kind, identify
from ..bitstream.wav_header import RIFF_BYTES, WavHeader, parse_wav_header
from ..errors import FormatError, InputError
from ..system.paths import PathLike, can_seek, display_name, open_input
from .channels import mix_to_mono, pick_channel
from .containers import open_container
from .discovery import find_audio
from .lookahead import Lookahead
from .raw import RawFormat, raw_blocks
from .source import AudioSource, AudioWarning, Note
from .tags import Metadata, excerpt_tags
from .truncation import check_end
from .wav import open_wav

__all__ = ["find_audio", "open_audio", "read_audio"]

MAX_SECONDS = 1e9

_MPEG_IN_WAV = (0x50, 0x55)  # libsndfile's MPEG decoder stops early, and writes to stderr
_G722_IN_WAV = (0x64, 0x65)  # at its rate; FFmpeg takes these tags for G.726, which has half of it
_G722_RATE = 16_000
_FFMPEGS_G722_TAG = 0x28F
_TAGGED = ("WAV", "AIFF", "CAF")
_WAV_TAGS = re.compile(rb"INAM|IART|IPRD|ICMT|id3 |ID3 ")
_SPOOL_BYTES = 1 << 20


def read_audio(
    path: PathLike | bytes | BinaryIO,
    raw: RawFormat | None = None,
    *,
    offset: float = 0.0,
    duration: float | None = None,
    on_note: Note | None = None,
) -> tuple[Floats, int]:
    """Read a recording, or a part of one, in any common format.

    Args:
        path: A file's path, its bytes, or a binary file object.
        raw: The format of PCM that has no header.
        offset: Seconds to skip.
        duration: The most seconds to read. Default: to the end.
        on_note: Gets a line for each gap, damaged stretch or part that is left out. Without it,
            each is an `AudioWarning`, except that a damaged FLAC file is an error.

    Returns:
        Float32 [samples, channels], with all of the file's channels, and the sample rate.

    Raises:
        FileError: The file cannot be opened.
        FormatError: It holds no audio that can be read.
        InputError: `offset` or `duration` is negative, or `offset` lies past the end.

    Example:
        audio, rate = read_audio("talk.mp3", offset=60, duration=10)
    """
    with ExitStack() as stack:
        if isinstance(path, str | os.PathLike):
            name = display_name(Path(path))
            file = stack.enter_context(open_input(Path(path)))
        else:
            name = "the audio"
            file = in_memory(path.read() if hasattr(path, "read") else path)
        format = identify(file.peek(SIGNATURE_BYTES))
        is_strict = on_note is None and format is not None and format.name == "FLAC"
        note = _refuse if is_strict else named_notes(name, on_note)
        source = stack.enter_context(audio_in(file, raw, note, offset=offset, duration=duration))
        audio = np.concatenate([np.empty((0, source.channels), np.float32), *source.blocks])
    if problem := _wrong_scale(audio):
        note = named_notes(name, on_note)
        note(problem)
    return audio, source.sample_rate


@contextmanager
def open_audio(
    path: Path,
    raw: RawFormat | None = None,
    *,
    on_note: Note | None = None,
    channel: int | None = None,
    keep_channels: int | None = None,
) -> Iterator[AudioSource]:
    """Open a file, or `-`, to be coded block by block. `raw` and `on_note` are `read_audio`'s.

    `channel` and `keep_channels` are as for `for_coding`.
    """
    note = named_notes(display_name(path), on_note)
    with open_input(path) as file, audio_in(file, raw, note) as source:
        yield for_coding(source, note, channel, keep_channels)


def for_coding(
    source: AudioSource, note: Note, channel: int | None, keep_channels: int | None
) -> AudioSource:
    """Refuse floats at an integer's scale, and reduce the channels.

    `channel`, counted from 1, picks one. Otherwise a source that does not have `keep_channels` is
    mixed to mono.
    """
    source = replace(source, blocks=_at_full_scale(source.blocks))
    if channel is not None:
        return pick_channel(source, channel)
    if keep_channels is not None and source.channels not in (1, keep_channels):
        return mix_to_mono(source, note)
    return source


@contextmanager
def audio_in(
    file: io.BufferedReader,
    raw: RawFormat | None,
    note: Note,
    *,
    offset: float = 0.0,
    duration: float | None = None,
) -> Iterator[AudioSource]:
    """The audio in an open file or pipe."""
    check_seconds("offset", offset)
    if duration is not None:
        check_seconds("duration", duration)
    with ExitStack() as stack:
        source = _open_raw(file, raw) if raw else _open_by_content(file, offset, note, stack)
        yield source if not offset and duration is None else _excerpt(source, offset, duration)


def in_memory(data: object) -> io.BufferedReader:
    if not isinstance(data, bytes | bytearray | memoryview):
        kind = type(data).__name__
        raise InputError(f"audio is read from a path, bytes or a binary file, not from {kind}")
    return io.BufferedReader(io.BytesIO(data))


def named_notes(name: str, on_note: Note | None) -> Note:
    """Notes with the file's name in front. Without `on_note`, they become warnings."""

    def note(text: str) -> None:
        if on_note:
            on_note(f"{name}: {text}")
        else:
            warnings.warn(f"{name}: {text}", AudioWarning, stacklevel=2)

    return note


def check_seconds(name: str, value: object) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 <= float(value) <= MAX_SECONDS
    ):
        raise InputError(f"{name} must be from 0 to {MAX_SECONDS:g} seconds, not {value!r:.40}")
    return float(value)


def past_the_end(offset: float, seconds: float) -> InputError:
    return InputError(f"nothing starts at {offset:g} s: the recording ends at {seconds:.2f} s")


def _refuse(text: str) -> None:
    raise FormatError(f"damaged audio ({text}); pass on_note to read what is left")


def _open_raw(file: io.BufferedReader, raw: RawFormat) -> AudioSource:
    floats = FloatDetector()

    def read(size: int) -> bytes:
        if floats.push(data := file.read1(size)) and raw.encoding not in ("f32le", "f64le"):
            raise FormatError(f"the samples are floats (f32le), not {raw.encoding}")
        return data

    def blocks() -> Iterator[Floats]:
        _, leftover = yield from raw_blocks(read, raw, None)
        if leftover.strip(b"\0"):
            raise FormatError(
                f"the audio ends inside a sample; is it {raw.channels} x {raw.encoding}?"
            )

    size = Lookahead(file).bytes_left()
    return AudioSource(raw.sample_rate, raw.channels, size and size // raw.stride, blocks())


def _open_by_content(
    file: io.BufferedReader, offset: float, note: Note, stack: ExitStack
) -> AudioSource:
    stream = Lookahead(file)
    if not (start := stream.peek(RIFF_BYTES)):
        raise FormatError("the file is empty")
    header = parse_wav_header(stream.peek)
    if header and header.encoding:
        metadata = _wav_metadata(stream, header)
        return replace(open_wav(stream, header, offset, note), metadata=metadata)

    format = identify(start)
    if format and format.kind is Kind.PIECE:
        raise FormatError(
            f"the start of the file is missing: this is a later piece of a {format.name} "
            "recording; join the pieces in order, from the first"
        )
    is_container = format is not None and format.kind is Kind.PCM
    is_container &= not (header and header.tag in _MPEG_IN_WAV)
    if header and header.tag in _G722_IN_WAV and header.sample_rate == _G722_RATE:
        stream.unread(_with_tag(stream.read(header.size), _FFMPEGS_G722_TAG))
        file = _spool(stream, stack)
        is_container = False
    # Both libraries seek, and libsndfile needs a descriptor too.
    elif not can_seek(file) or (is_container and isinstance(file.raw, io.BytesIO)):
        file = _spool(stream, stack)
    metadata = _metadata(file) if is_container and format and format.name in _TAGGED else Metadata()
    source = open_container(file, offset, note, stack) if is_container else None
    if source is None:
        from .compressed import open_compressed

        source = open_compressed(file, format, offset, note, stack)
        metadata = source.metadata
    return replace(source, blocks=_with_end_checked(source, file, note), metadata=metadata)


def _metadata(file: io.BufferedReader) -> Metadata:
    from .compressed import read_metadata

    return read_metadata(file)


def _wav_metadata(stream: Lookahead, header: WavHeader) -> Metadata:
    """FFmpeg is slow to import, so it is asked only if there may be tags. A pipe's come first."""
    start = stream.peek(header.size)[: header.size]
    size = stream.bytes_left()
    if size and header.data_bytes and size > header.size + header.data_bytes + 1:
        here = stream.file.tell()
        metadata = _metadata(stream.file)
        stream.file.seek(here)
        return metadata
    return _metadata(in_memory(start)) if _WAV_TAGS.search(start) else Metadata()


def _with_tag(wav_header: bytes, tag: int) -> bytes:
    at = wav_header.index(b"fmt ") + 8
    return wav_header[:at] + tag.to_bytes(2, "little") + wav_header[at + 2 :]


def _spool(stream: Lookahead, stack: ExitStack) -> io.BufferedReader:
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while data := stream.read(_SPOOL_BYTES):
        spool.write(data)
    spool.flush()
    return stack.enter_context(open(spool.fileno(), "rb", closefd=False))


def _with_end_checked(source: AudioSource, file: io.BufferedReader, note: Note) -> Iterator[Floats]:
    position = source.first_sample
    for block in source.blocks:
        position += len(block)
        yield block
    check_end(file, position / source.sample_rate, note)


def _excerpt(source: AudioSource, offset: float, duration: float | None) -> AudioSource:
    rate = source.sample_rate
    first = round(offset * rate)
    length = math.inf if duration is None else round(duration * rate)

    def blocks() -> Iterator[Floats]:
        position = source.first_sample
        for block in source.blocks:
            stop = int(min(first + length - position, len(block)))
            if len(part := block[max(first - position, 0) : stop]):
                yield part
            position += len(block)
            if position >= first + length:
                return
        if first and position <= first:
            raise past_the_end(offset, position / rate)

    samples = source.samples and int(max(min(source.samples - first, length), 0))
    metadata = source.metadata._replace(tags=excerpt_tags(source.metadata.tags, offset, duration))
    return replace(source, samples=samples, blocks=blocks(), first_sample=first, metadata=metadata)


def _at_full_scale(blocks: Iterator[Floats]) -> Iterator[Floats]:
    for block in blocks:
        if problem := _wrong_scale(block):
            raise FormatError(problem)
        yield block


def _wrong_scale(audio: Floats) -> str | None:
    peak = max(float(audio.max(initial=0)), -float(audio.min(initial=0)))
    if not MAX_PLAUSIBLE_SAMPLE < peak < math.inf:
        return None
    name, scale = ("int16", 1 << 15) if peak <= 1 << 17 else ("int32", 1 << 31)
    return (
        f"its float samples reach {peak:.6g}, where full scale is 1; "
        f"if they are at {name} scale, divide them by {scale}"
    )
