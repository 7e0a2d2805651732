"""Writes audio in blocks, in the format that the name asks for."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import soundfile

from ..arrays import Floats
from ..bitstream.pcm import pack_pcm
from ..errors import FileError
from ..system.paths import is_stream, open_output
from .wav import streaming_wav_header

AUDIO_FORMATS = {
    "wav": ("WAV", "PCM_16"),
    "rf64": ("RF64", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "aiff": ("AIFF", "PCM_16"),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}
_MAX_RIFF_BYTES = (1 << 32) - (1 << 10)
_WRITE_SAMPLES = 4096  # libsndfile's Vorbis encoder overflows the stack on large writes


def audio_format(path: Path) -> str:
    """The key of `AUDIO_FORMATS` that `path` asks for. Pipes carry WAV."""
    name = "wav" if is_stream(path) else path.suffix.lower().removeprefix(".")
    if name not in AUDIO_FORMATS:
        raise FileError(f"{path}: audio is written as .{', .'.join(AUDIO_FORMATS)}")
    return name


def write_audio(path: Path, blocks: Iterable[Floats], sample_rate: int, channels: int) -> None:
    """Write [samples, channels] blocks, clipping overshoot."""
    name = audio_format(path)
    with open_output(path) as file:
        if is_stream(path):
            file.write(streaming_wav_header(sample_rate, channels))
            for block in blocks:
                file.write(pack_pcm(block, "s16le"))
                file.flush()
            return
        try:
            sound = soundfile.SoundFile(
                _lend(file),
                "w",
                sample_rate,
                channels,
                AUDIO_FORMATS[name][1],
                format=AUDIO_FORMATS[name][0],
            )
        except soundfile.LibsndfileError as error:
            _raise_disk_error(file)
            raise FileError(f"{path}: .{name} cannot hold {channels} x {sample_rate} Hz") from error
        # libsndfile drops errors that it meets while closing, so we read its work back.
        samples = _fill(sound, blocks, path)
        if samples is None or (samples and _samples_in(file) != samples):
            _raise_disk_error(file)
            raise FileError(f"{path}: cannot write (the file came out incomplete)")


def _fill(sound: soundfile.SoundFile, blocks: Iterable[Floats], path: Path) -> int | None:
    """Write and close. Return the number of samples, or None after a failed write."""
    samples = 0
    try:
        with sound:
            for block in blocks:
                samples += len(block)
                if (
                    sound.format in ("WAV", "AIFF")
                    and 2 * sound.channels * samples > _MAX_RIFF_BYTES
                ):
                    raise FileError(f"{path}: this format ends at 4 GiB; write .flac or .rf64")
                for at in range(0, len(block), _WRITE_SAMPLES):
                    sound.write(block[at : at + _WRITE_SAMPLES].clip(-1, 1))
    except (soundfile.LibsndfileError, AssertionError):  # soundfile asserts on a short write
        return None
    return samples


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
