"""One audio file to `.twr`, `.npy` or `.jsonl`."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from ..arrays import Codes
from ..audio.raw import RawFormat
from ..audio.reading import open_audio
from ..bitstream import twr
from ..errors import FileError, InputError
from ..model import Model
from ..prior.exact import Prior
from ..system.paths import PathLike, check_target, is_stream, open_output
from .blocks import write_blocks
from .observer import Observer
from .tokens import AUDIO_FIELD, Row, write_npy

CODE_FORMATS = ("twr", "npy", "jsonl")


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


def entropy_prior(model: Model, format: str) -> Prior:
    if format != "twr":
        raise InputError(f"entropy coding is for .twr files; .{format} holds bare codes")
    return model.require_prior("entropy coding")


def encode_file(
    model: Model,
    source: PathLike,
    target: PathLike,
    *,
    codebooks: int | None = None,
    entropy: bool = False,
    format: str | None = None,
    raw: RawFormat | None = None,
    force: bool = False,
    observer: Observer | None = None,
) -> None:
    """Encode `source` into `target`, in constant memory. Either may be `-`."""
    source, target = Path(source), Path(target)
    format = code_format(target, format)
    prior = entropy_prior(model, format) if entropy else None
    check_target(target, source, force)
    observer = observer or Observer()
    with open_audio(source, raw, on_note=observer.note) as audio:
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
            prior_fingerprint=prior.fingerprint if prior else None,
        )
        write_codes(target, format, header, pieces(), lambda: samples, source, prior)


def write_codes(
    target: Path,
    format: str,
    header: twr.Header,
    pieces: Iterable[Codes],
    samples: Callable[[], int],
    source: Path,
    prior: Prior | None = None,
) -> None:
    """Write `pieces` as they come. `samples` gives the source's length once they have ended."""
    with open_output(target) as file:
        if format == "twr":
            writer = twr.Writer(lambda data: (file.write(data), file.flush()), header)
            write_blocks(writer, pieces, prior, live=is_stream(target))
            writer.end(samples())
            return
        nothing = np.empty((0, header.codebooks), np.int16)
        codes = np.concatenate([nothing, *(piece.astype(np.int16) for piece in pieces)])
        if format == "npy":
            write_npy(file, codes)
        else:
            Row({AUDIO_FIELD: str(source)}, 1, Path()).write(file, codes, target)
