"""Writes audio, whole or in blocks, in the format that the name asks for."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from ..arrays import MAX_CHANNELS, MAX_RATE, MIN_RATE, Floats, as_audio, check_range
from ..bitstream.pcm import pack_pcm
from ..bitstream.wav_header import streaming_wav_header
from ..dsp.resample import Resampler
from ..errors import FileError, InputError
from ..system.paths import (
    PIPE,
    PathLike,
    check_space,
    check_target,
    extension,
    is_stream,
    open_output,
)
from .bitrates import encoder_options
from .tags import NAMES, Tags, chapters_in, copy_with_tags, named


class AudioFormat(NamedTuple):
    container: str
    codec: str
    """Both under libsndfile's names."""
    rates: tuple[int, ...] = ()
    """The only sample rates that it holds, if it is particular."""
    muxer: str = ""
    """FFmpeg's name, where that adds the tags, and with them chapters."""
    tags: tuple[str, ...] = NAMES


_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
AUDIO_FORMATS = {
    "wav": AudioFormat("WAV", "PCM_16"),
    "rf64": AudioFormat("RF64", "PCM_16"),
    "flac": AudioFormat("FLAC", "PCM_16", muxer="flac"),
    "aiff": AudioFormat("AIFF", "PCM_16", tags=("title", "artist")),
    "ogg": AudioFormat("OGG", "VORBIS", muxer="ogg"),
    "opus": AudioFormat("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000), "ogg"),
    "mp3": AudioFormat("MP3", "MPEG_LAYER_III", _MP3_RATES, "mp3"),
}
_MAX_VORBIS_RATE = 192_000  # libvorbis crashes at rates that it has no mode for
_MAX_RIFF_BYTES = (1 << 32) - (1 << 10)
_WRITE_SAMPLES = 4096  # libsndfile's Vorbis encoder overflows the stack on large writes


def audio_format(path: Path) -> str:
    """The key of `AUDIO_FORMATS` that `path` asks for. Pipes carry WAV."""
    name = "wav" if is_stream(path) else extension(path)
    if name not in AUDIO_FORMATS:
        raise FileError(f"{path}: audio is written as .{', .'.join(AUDIO_FORMATS)}")
    return name


def stored_rate(path: Path, rate: int) -> int:
    """`rate` if the format of `path` holds it, else the next one up, else the highest."""
    name = audio_format(path)
    if rates := AUDIO_FORMATS[name].rates:
        return min((held for held in rates if held >= rate), default=rates[-1])
    return min(rate, _MAX_VORBIS_RATE) if name == "ogg" else rate


def check_room(path: Path, samples: int, channels: int) -> None:
    """Refuse, before any work, uncompressed audio that its disk or its format cannot hold."""
    if not is_stream(path) and audio_format(path) in ("wav", "aiff", "rf64"):
        check_space(path, 2 * channels * samples)
        _check_format_limit(path, samples, channels)


def write_audio(
    path: PathLike,
    audio: ArrayLike | Iterable[Floats],
    rate: int,
    channels: int | None = None,
    *,
    force: bool = False,
) -> None:
    """Write a recording. The file appears whole or not at all, and overshoot is clipped.

    Args:
        path: Its extension chooses the format: 16-bit `.wav`, `.rf64`, `.flac` or `.aiff`; or
            `.ogg`, `.opus` or `.mp3`. `-` is WAV on standard output.
        audio: Float [samples, channels] or [samples], in [-1, 1]. With `channels`, it may also be
            an iterable of such blocks, which are written as they come.
        rate: The sample rate. Audio at one that the format lacks is converted to the next one up.
        channels: The blocks' channel count.
        force: Whether to replace a file that is there.

    Raises:
        FileError: `path` exists, its format is unknown or cannot hold the audio, or the disk
            refuses it.
        InputError: `audio` has a wrong shape or dtype, or holds NaN.

    Example:
        write_audio("decoded.flac", model.decode(codes), model.sample_rate)
    """
    path = Path(path)
    audio_format(path)
    rate = check_range("the sample rate", rate, MIN_RATE, MAX_RATE)
    blocks, channels = _as_blocks(audio, channels)
    check_target(path, PIPE, force)
    with open_output(path, replace=force) as file:
        write_blocks(file, path, blocks, rate, channels)


def write_blocks(
    file: BinaryIO,
    path: Path,
    blocks: Iterable[Floats],
    rate: int,
    channels: int,
    *,
    bitrate: float | None = None,
    tags: Tags = (),
) -> None:
    """Fill `file`, which is a pipe or on disk, in the format that the name `path` asks for.

    A lossy format comes as near to `bitrate` as it can. `tags_left_out` says which tags it lacks.
    """
    if is_stream(path):
        file.write(streaming_wav_header(rate, channels))
        for block in blocks:
            file.write(pack_pcm(block, "s16le"))
            file.flush()
    elif tags and (muxer := AUDIO_FORMATS[audio_format(path)].muxer):
        with tempfile.TemporaryFile() as untagged:
            seconds = _write_file(untagged, path, blocks, rate, channels, bitrate, ())
            copy_with_tags(untagged, file, muxer, tags, round(1000 * seconds))
    else:
        _write_file(file, path, blocks, rate, channels, bitrate, tags)


def tags_left_out(path: Path, tags: Tags) -> list[str]:
    """Those that the format of `path` does not hold."""
    format = AUDIO_FORMATS[audio_format(path)]
    held = () if is_stream(path) else format.tags
    lacks_chapters = chapters_in(tags) and (is_stream(path) or not format.muxer)
    return [name for name in named(tags) if name not in held] + ["chapters"] * bool(lacks_chapters)


def _write_file(
    file: BinaryIO,
    path: Path,
    blocks: Iterable[Floats],
    rate: int,
    channels: int,
    bitrate: float | None,
    tags: Tags,
) -> float:
    """Return the seconds that it holds."""
    name = audio_format(path)
    format = AUDIO_FORMATS[name]
    stored = stored_rate(path, rate)
    try:
        options = encoder_options(name, stored, channels, bitrate) if bitrate else {}
        sound = soundfile.SoundFile(
            _lend(file), "w", stored, channels, format.codec, format=format.container, **options
        )
    except soundfile.LibsndfileError as error:
        _raise_disk_error(file)
        raise FileError(f"{path}: .{name} cannot hold {channels} x {rate} Hz") from error
    for tag, text in named(tags).items():
        if tag in format.tags and text:
            setattr(sound, tag, text)
    # libsndfile drops errors that it meets while closing, so we read its work back.
    samples = _fill(sound, _resampled(blocks, Resampler(rate, stored, channels)), path)
    if samples is None or (samples and _samples_in(file) != samples):
        _raise_disk_error(file)
        raise FileError(f"{path}: cannot write (the file came out incomplete)")
    return samples / stored


def _as_blocks(audio: object, channels: int | None) -> tuple[Iterable[Floats], int]:
    if channels is not None and not hasattr(audio, "shape") and isinstance(audio, Iterable):
        return audio, channels
    if isinstance(audio, Iterator):
        raise InputError("audio that comes in blocks needs its channel count")
    shape = getattr(audio, "shape", None) or np.array(audio, object).shape
    if channels is None:
        channels = shape[1] if len(shape) == 2 else 1
        if len(shape) == 2 and 0 < shape[0] <= 2 and shape[1] > 64:
            channels = shape[0]  # so that it is refused as transposed
    check_range("the channel count", channels, 1, MAX_CHANNELS)
    return [as_audio(audio, channels)], channels  # type: ignore[arg-type]


def _resampled(blocks: Iterable[Floats], resampler: Resampler) -> Iterator[Floats]:
    for block in blocks:
        for at in range(0, len(block), _WRITE_SAMPLES):
            yield resampler.push(block[at : at + _WRITE_SAMPLES])
    yield resampler.flush()


def _fill(sound: soundfile.SoundFile, blocks: Iterable[Floats], path: Path) -> int | None:
    """Write and close. Return the number of samples, or None after a failed write."""
    samples = 0
    try:
        with sound:
            for block in blocks:
                samples += len(block)
                _check_format_limit(path, samples, sound.channels)
                sound.write(block.clip(-1, 1))
    except (soundfile.LibsndfileError, AssertionError):  # soundfile asserts on a short write
        return None
    return samples


def _check_format_limit(path: Path, samples: int, channels: int) -> None:
    if 2 * channels * samples > _MAX_RIFF_BYTES and extension(path) in ("wav", "aiff"):
        raise FileError(f"{path}: this format ends at 4 GiB; write .flac or .rf64")


def _lend(file: BinaryIO) -> int:
    """A descriptor at the file's start, for libsndfile to close."""
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return os.dup(file.fileno())


def _samples_in(file: BinaryIO) -> int | None:
    try:
        with soundfile.SoundFile(_lend(file)) as sound:
            return int(sound.frames)
    except soundfile.LibsndfileError:
        return None


def _raise_disk_error(file: BinaryIO) -> None:
    """libsndfile says only "system error". Writing on ourselves brings out the real one."""
    file.seek(0, os.SEEK_END)
    file.write(bytes(1 << 16))
    file.flush()
