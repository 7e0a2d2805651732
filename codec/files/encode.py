"""One audio file to `.twr`, `.npy` or `.jsonl`."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from ..arrays import Codes
from ..bitstream import twr
from ..errors import FileError, InputError
from ..model import Model
from .audio import open_audio
from .observer import Observer
from .streams import PathLike, check_target, is_stream, open_output
from .tokens import AUDIO_FIELD, Row, write_npy
from .wav_stream import RawFormat

CODE_FORMATS = ("twr", "npy", "jsonl")

_FILE_BLOCK_FRAMES = 125  # damage costs 10 s at most, for 0.6% in size
_PIPE_BLOCK_FRAMES = 4


def code_format(target: Path, format: str | None) -> str:
    """The format of `target`: the one asked for, or else its extension's. Pipes carry `twr`."""
    suffix = target.suffix.lower().removeprefix(".")
    chosen = format or ("twr" if is_stream(target) else suffix)
    if chosen not in CODE_FORMATS:
        raise FileError(f"{target}: codes are written as .twr, .npy or .jsonl")
    if suffix in CODE_FORMATS and suffix != chosen:
        raise FileError(f"{target}: the extension contradicts the format {chosen}")
    return chosen


def codebooks_for_bitrate(model: Model, bitrate: str | float) -> int:
    """`2000`, `2k` or `1.5kbps` -> the codebook count that gives exactly that."""
    counts = {model.bitrate(count): count for count in range(1, model.codebooks + 1)}
    match = re.fullmatch(
        r"(\d+\.?\d*|\.\d+) *(k?)(bps|b/s|bits?(/s)?|b)?", str(bitrate).strip().lower()
    )
    wanted = round(float(match[1]) * (1000 if match[2] else 1), 6) if match else None
    if wanted is None or wanted not in counts:
        choices = ", ".join(f"{rate:g}" for rate in counts)
        raise InputError(f"the bitrate {bitrate!r} cannot be met; choose from {choices} bit/s")
    return counts[wanted]


def losses(model: Model, sample_rate: int, channels: int) -> list[str]:
    """What the model cannot carry of such a source, in words."""
    notes = []
    if channels > 1 and channels != model.channels:
        notes.append(f"{channels} channels are mixed down to mono for {model.name}")
    if sample_rate > model.sample_rate:
        notes.append(f"{model.name} keeps no sound above {model.sample_rate / 2000:g} kHz")
    return notes


def encode_file(
    model: Model,
    source: PathLike,
    target: PathLike,
    *,
    codebooks: int | None = None,
    format: str | None = None,
    raw: RawFormat | None = None,
    force: bool = False,
    observer: Observer | None = None,
) -> None:
    """Encode `source` into `target`, in constant memory. Either may be `-`."""
    source, target = Path(source), Path(target)
    format = code_format(target, format)
    check_target(target, source, force)
    observer = observer or Observer()
    with open_audio(source, raw) as audio:
        rate, channels, samples = audio.sample_rate, audio.channels, 0
        encoder = model.encoder(codebooks, sample_rate=rate, channels=channels)
        for note in losses(model, rate, channels):
            observer.note(note)

        def pieces() -> Iterator[Codes]:
            nonlocal samples
            for block in audio.blocks:
                yield encoder.push(block)
                samples += len(block)
                observer.progress(source, samples / rate, audio.samples and audio.samples / rate)
            yield encoder.flush()

        header = twr.Header(
            *(model.name, model.fingerprint, encoder.codebooks, rate, channels),
            *(model.sample_rate, model.frame_samples, model.delay_samples),
        )
        write_codes(target, format, header, pieces(), lambda: samples, source)


def write_codes(
    target: Path,
    format: str,
    header: twr.Header,
    pieces: Iterable[Codes],
    samples: Callable[[], int],
    source: Path,
) -> None:
    """Write `pieces` as they come. `samples` gives the source's length once they have ended."""
    with open_output(target) as file:
        if format == "twr":
            writer, live = twr.Writer(file.write, header), is_stream(target)
            for block in _as_they_come(pieces) if live else _in_blocks(pieces, _FILE_BLOCK_FRAMES):
                writer.block(block)
                file.flush()
            writer.end(samples())
            return
        nothing = np.empty((0, header.codebooks), np.int16)
        codes = np.concatenate([nothing, *(piece.astype(np.int16) for piece in pieces)])
        if format == "npy":
            write_npy(file, codes)
        else:
            Row({AUDIO_FIELD: str(source)}, 1, Path()).write(file, codes, target)


def _as_they_come(pieces: Iterable[Codes]) -> Iterator[Codes]:
    for codes in pieces:
        yield from _in_blocks([codes], _PIPE_BLOCK_FRAMES)


def _in_blocks(pieces: Iterable[Codes], frames: int) -> Iterator[Codes]:
    pending = None
    for codes in pieces:
        pending = codes if pending is None else np.concatenate([pending, codes])
        while len(pending) >= frames:
            yield pending[:frames]
            pending = pending[frames:]
    if pending is not None and len(pending):
        yield pending
