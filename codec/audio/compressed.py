"""Compressed audio and video, through FFmpeg's libraries. Imported only when such a file comes."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from ..arrays import MAX_CHANNELS, MAX_RATE, MIN_RATE, Floats, check_range
from ..bitstream.signatures import Format, Kind
from ..dsp.resample import Resampler
from ..errors import FormatError
from ..system.paths import extension
from .source import AudioSource, Note
from .tags import Metadata, metadata_of
from .track import Track

_BLOCK_VALUES = 1 << 16
_HEADERLESS_FORMATS = ("gsm", "g722", "g729")  # known only by their names
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
# A forked child has none of FFmpeg's threads, and would wait for them for ever as it collects
# the garbage that owns them. PyAV 15, on macOS, has no such setting.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if hasattr(av.AudioResampler, "threads") else {}


def open_compressed(
    file: io.BufferedReader, format: Format | None, offset: float, note: Note, stack: ExitStack
) -> AudioSource:
    """Read the default audio track. `file` must be seekable."""
    container = stack.enter_context(_open_container(file, format))
    stream = container.streams.best("audio")
    if not isinstance(stream, av.AudioStream):
        raise FormatError("has no audio track")
    if stream.codec_context is None:
        raise FormatError("its audio is in a codec that cannot be decoded")
    stream.codec_context.thread_count = 1
    if len(tracks := container.streams.audio) > 1:
        number = tracks.index(stream) + 1
        note(f"only the default one of {len(tracks)} audio tracks is read: number {number}")

    metadata = metadata_of(container)
    track = Track(container, stream, note)
    try:
        first_sample = track.seek(offset)
    except av.FFmpegError:
        return open_compressed(file, format, 0, note, stack)
    frames = track.frames()
    # Only a decoded frame is sure of the format: HE-AAC, for one, doubles the stated rate.
    leading = []
    for item in frames:
        leading.append(item)
        if isinstance(item, av.AudioFrame):
            break
    example = leading[-1] if leading else stream.codec_context
    if not isinstance(example, av.AudioFrame | av.AudioCodecContext):
        raise FormatError(
            f"damaged audio, or another codec: none of it is {stream.codec_context.name}"
        )
    rate = check_range("the sample rate", example.sample_rate, MIN_RATE, MAX_RATE)
    layout = example.layout
    channels = check_range("the channel count", layout.nb_channels, 1, MAX_CHANNELS)
    speakers = tuple(channel.name for channel in layout.channels)
    stated = track.stated_seconds or (container.duration or 0) / av.time_base
    source = AudioSource(
        rate,
        channels,
        round(stated * rate) or None,
        _in_blocks(_samples(chain(leading, frames), rate, layout)),
        speakers if len(set(speakers)) == channels and "NONE" not in speakers else (),
        first_sample,
        metadata,
    )
    if (container.format.name, stream.codec_context.name) == ("ogg", "opus"):
        return _at_recorded_rate(source, stream.codec_context.extradata or b"")
    return source


def read_metadata(file: io.BufferedReader) -> Metadata:
    """Of a seekable file whose samples another library is to read. It is left at its start."""
    metadata = Metadata()
    with suppress(FormatError), _open_container(file, None) as container:
        metadata = metadata_of(container)
    file.seek(0)
    return metadata


def _open_container(file: io.BufferedReader, format: Format | None) -> InputContainer:
    """FFmpeg gets the bytes, and no name or descriptor: on Windows it has its own C runtime."""

    def seek(offset: int, whence: int) -> int:
        try:
            return file.seek(offset, whence)
        except (OSError, ValueError):  # a damaged header points anywhere, and PyAV would print it
            return -1

    file.seek(0, io.SEEK_END)  # libsndfile may have moved the descriptor behind the buffer's back
    file.seek(0)
    suffix = extension(Path(str(getattr(file, "name", ""))))
    try:
        return av.open(
            SimpleNamespace(read=file.read, seek=seek, tell=file.tell),
            "r",
            suffix if suffix in _HEADERLESS_FORMATS else None,
            # With no protocol allowed, a playlist can open neither files nor addresses.
            container_options={"protocol_whitelist": "none"},
            metadata_errors="replace",
        )
    except av.FFmpegError as error:
        if format and format.name == "MP4":
            raise FormatError(
                "unfinished or cut short: this MP4 or M4A file lacks its index, which comes last"
            ) from error
        if format and format.kind is Kind.COMPRESSED:
            raise FormatError(f"damaged audio (its {format.name} header cannot be read)") from error
        raise FormatError(
            "not audio in a known format", advice="headerless PCM needs --raw"
        ) from error


def _samples(
    items: Iterator[av.AudioFrame | float], rate: int, layout: av.AudioLayout
) -> Iterator[Floats]:
    """Frames and silences as [samples, channels], converted where the format changes midway."""
    channels = layout.nb_channels
    new_converter = partial(av.AudioResampler, "flt", layout, rate, **_ONE_THREAD)
    converter = new_converter()
    current = None

    def convert(frame: av.AudioFrame | None) -> Iterator[Floats]:
        try:
            results = converter.resample(frame)
        except av.FFmpegError as error:
            raise FormatError(f"its samples cannot be converted ({error.strerror})") from error
        for result in results:
            values = np.asarray(result.to_ndarray(), np.float32)
            yield values.reshape(-1, channels)

    for item in items:
        if not isinstance(item, av.AudioFrame):
            samples = round(item * rate)
            step = max(_BLOCK_VALUES // channels, 1)
            for at in range(0, samples, step):
                yield np.zeros((min(step, samples - at), channels), np.float32)
            continue
        if (kind := (item.format.name, item.layout.name, item.sample_rate)) != current:
            yield from convert(None)
            converter = new_converter()
            current = kind
        item.pts = None  # the timeline has dealt with it
        yield from convert(item)
    yield from convert(None)


def _in_blocks(pieces: Iterator[Floats]) -> Iterator[Floats]:
    """Join frames, which are too short to be worth a step each."""
    held = []
    values = 0
    for piece in pieces:
        held.append(piece)
        values += piece.size
        if values >= _BLOCK_VALUES:
            yield np.concatenate(held)
            held = []
            values = 0
    if values:
        yield np.concatenate(held)


def _at_recorded_rate(source: AudioSource, opus_header: bytes) -> AudioSource:
    """FFmpeg decodes all Opus at 48 kHz, but the header has the rate that it was recorded at."""
    recorded = int.from_bytes(opus_header[12:16], "little") or source.sample_rate
    rate = min((rate for rate in _OPUS_RATES if rate >= recorded), default=source.sample_rate)
    resampler = Resampler(source.sample_rate, rate, source.channels)

    def blocks() -> Iterator[Floats]:
        yield from map(resampler.push, source.blocks)
        yield resampler.flush()

    samples = source.samples and source.samples * rate // source.sample_rate
    return replace(source, sample_rate=rate, samples=samples, blocks=blocks())
