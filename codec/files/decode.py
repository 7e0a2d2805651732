"""One file of codes back to audio, or to its bare codes."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..arrays import OMITTED
from ..audio.bitrates import check_bitrate, default_bitrate, parse_bitrate
from ..audio.reading import past_the_end
from ..audio.source import AudioSource
from ..audio.writing import (
    AUDIO_FORMATS,
    audio_format,
    check_room,
    stored_rate,
    tags_left_out,
    write_blocks,
)
from ..bitstream.signatures import FRAMES_BYTES, identify_audio
from ..bitstream.twr import Reader
from ..errors import FormatError, InputError
from ..model import Model
from ..system.paths import (
    PathLike,
    check_space,
    check_target,
    extension,
    is_stream,
    open_input,
    open_output,
)
from .decoding import DecodeSettings, Decoding
from .formats.arrays import Axes
from .formats.code_files import code_kind, read_tokens
from .formats.rows import TableRow
from .formats.tokens import Tokens, write_npy
from .formats.twr_blocks import check_count
from .model_lookup import ModelFinder
from .observer import Observer

DECODE_FORMATS = (*AUDIO_FORMATS, "npy")


def decode_file(
    source: PathLike,
    target: PathLike,
    model: Model | ModelFinder | None = None,
    *,
    salvage: bool = False,
    start: float = 0.0,
    duration: float | None = None,
    rate: int | None = None,
    codebooks: int | None = None,
    bitrate: str | float | None = None,
    force: bool = False,
    observer: Observer | None = None,
) -> None:
    """Decode one recording, in constant memory. The output appears whole or not at all.

    A `.twr` file comes back at its source's rate, channel count and length. Tokens come back at
    the model's rate and channel count, and at the source's length if they record it.

    Args:
        source: A `.twr`, `.npy`, `.npz` or `.safetensors` file, a table of one row, or `-`.
        target: Audio, by its extension; `.npy` for the codes; or `-` for WAV.
        model: Default: the one that `source` names.
        salvage: Conceal damaged blocks and go on. In `.npy`, their frames are filled with -1.
        start: Seconds to skip. Little before them is decoded.
        duration: The most seconds to decode.
        rate: The output's sample rate.
        codebooks: How many the codes have, where an array's shape leaves that in doubt.
        bitrate: For `.opus`, `.ogg` and `.mp3`, as in `16k`. Default: enough for the model.
        force: Whether to replace a file that is there.
        observer: Gets progress, and a note for each loss.

    Raises:
        FileError: A file cannot be read or written, `target` exists, or its disk is too small.
        FormatError: `source` is foreign, or damaged within the part that is asked for.
        ModelError: Its model or prior is not to be had, or is not the one given.

    Example:
        decode_file("talk.twr", "minute.flac", start=1800, duration=60)
    """
    source = Path(source)
    target = Path(target)
    finder = model if isinstance(model, ModelFinder) else ModelFinder(model)
    settings = DecodeSettings(salvage, start, duration, rate, codebooks, bitrate)
    wants_codes(target, settings)
    check_target(target, source, force)
    decoding = Decoding(source, finder, settings, observer or Observer())
    with open_input(source) as file:
        write = prepare(file, target, decoding)
        with open_output(target, replace=force) as output:
            write(output)


@contextmanager
def open_decoded(
    source: Path, finder: ModelFinder, settings: DecodeSettings, observer: Observer
) -> Iterator[AudioSource]:
    """What `decode_file` would write, as blocks that are decoded when they are asked for."""
    decoding = Decoding(source, finder, settings, observer)
    with open_input(source) as file:
        if code_kind(file) == "twr":
            yield decoding.of_twr(file)
        else:
            yield decoding.of_tokens(read_tokens(file, decoding.axes))


def prepare(
    codes: io.BufferedReader | TableRow | None, target: Path, decoding: Decoding
) -> Callable[[BinaryIO], None]:
    """Check an open file or a row, and find any model that it needs. Return what fills `target`."""
    assert codes is not None
    settings = decoding.settings
    as_codes = wants_codes(target, settings)
    if not isinstance(codes, TableRow) and code_kind(codes) == "twr":
        _refuse_audio(codes)
        if as_codes:
            return lambda file: write_npy(file, _twr_tokens(codes, target, decoding))
        return partial(write_sound, decoding.of_twr(codes), target, decoding)
    read = codes.tokens if isinstance(codes, TableRow) else partial(read_tokens, codes)
    if not as_codes:
        return partial(write_sound, decoding.of_tokens(read(decoding.axes)), target, decoding)
    tokens = read(Axes(settings.codebooks))  # which needs no model
    if settings.is_excerpt:
        tokens = _excerpt(tokens, decoding.finder.for_tokens(tokens).frame_seconds, settings)
    return partial(write_npy, tokens=tokens)


def _refuse_audio(file: io.BufferedReader) -> None:
    if audio := identify_audio(file.peek(FRAMES_BYTES)):
        raise FormatError(f"is {audio.name} audio, not codes; `tonewire encode` makes codes of it")


def wants_codes(target: Path, settings: DecodeSettings) -> bool:
    if extension(target) != "npy" or is_stream(target):
        audio_format(target)
        return False
    if settings.rate is not None or settings.bitrate is not None:
        raise InputError(f"{target}: codes have no sample rate or bitrate to choose")
    return True


def write_sound(audio: AudioSource, target: Path, decoding: Decoding, file: BinaryIO) -> None:
    if (stored := stored_rate(target, audio.sample_rate)) != audio.sample_rate:
        lacks = f".{audio_format(target)} cannot hold {audio.sample_rate} Hz"
        if decoding.settings.rate is not None:
            raise InputError(f"{lacks}; the nearest rate is {stored}")
        decoding.observer.note(f"{lacks}, so it is written at {stored} Hz")
    check_room(target, audio.samples or 0, audio.channels)
    decoding.before_concealing = lambda samples: check_room(target, samples, audio.channels)
    if missing := tags_left_out(target, audio.metadata.tags):
        decoding.observer.note(f"this output has no place for the {', '.join(missing)}")
    format = audio_format(target)
    if bitrate := parse_bitrate(decoding.settings.bitrate or ""):
        check_bitrate(format, stored, audio.channels, bitrate)
    elif model := decoding.model:
        bitrate = default_bitrate(format, stored, model.sample_rate * model.channels)
    layout = (audio.sample_rate, audio.channels)
    write_blocks(file, target, audio.blocks, *layout, bitrate=bitrate, tags=audio.metadata.tags)


def _twr_tokens(file: io.BufferedReader, target: Path, decoding: Decoding) -> Tokens:
    """Every frame in its place, those of files that are joined on included."""
    reader = Reader(file.read1, salvage=decoding.settings.salvage)
    header = reader.header
    pieces = [np.empty((0, header.codebooks), np.int16)]
    is_joined = False
    while True:
        earlier_seconds = header.seconds(sum(map(len, pieces)))
        for item in decoding.codes_and_gaps(reader, 0, earlier_seconds):
            if isinstance(item, int):
                check_space(target, 2 * item * header.codebooks)
                decoding.observer.note(f"{decoding.name}: lost frames are filled with {OMITTED}")
                pieces.append(np.full((item, header.codebooks), OMITTED, np.int16))
            else:
                pieces.append(check_count(item, header.codebooks).astype(np.int16))
            decoding.observer.progress(decoding.source, header.seconds(reader.frames), None)
        if not reader.next_file():
            break
        is_joined = True
        other = reader.header
        if (other.fingerprint, other.codebooks) != (header.fingerprint, header.codebooks):
            raise FormatError("the joined files differ in model or codebooks; decode them to audio")
    tokens = Tokens.under(header, np.concatenate(pieces), None if is_joined else reader.samples)
    if decoding.settings.is_excerpt:
        return _excerpt(tokens, header.seconds(1), decoding.settings)
    return tokens


def _excerpt(tokens: Tokens, frame_seconds: float, settings: DecodeSettings) -> Tokens:
    """The frames that the excerpt touches."""
    first = math.floor(round(settings.start / frame_seconds, 6))
    if first and first >= len(tokens.codes):
        raise past_the_end(settings.start, len(tokens.codes) * frame_seconds)
    end = None
    if settings.duration is not None:
        end = math.ceil(round((settings.start + settings.duration) / frame_seconds, 6))
    return replace(tokens, codes=tokens.codes[first:end], samples=None, sample_rate=None)
