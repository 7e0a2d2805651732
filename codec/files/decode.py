"""One file of codes back to audio."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ..arrays import Codes, Floats, as_codes
from ..audio.writing import AUDIO_FORMATS, audio_format, write_audio
from ..bitstream.twr import Loss, Reader
from ..errors import FormatError
from ..model import Model
from ..system.paths import PathLike, check_target, is_stream, open_input, open_output
from .blocks import read_blocks
from .finder import ModelFinder
from .info import describe_loss
from .observer import Observer
from .tokens import NPY_MAGIC, parse_rows, read_npy, write_npy

DECODE_FORMATS = (*AUDIO_FORMATS, "npy")

_PIECE_FRAMES = 32


def sniff(file: io.BufferedReader) -> str:
    """Which of the code formats `file` holds, by its first bytes. Anything foreign is `twr`."""
    start = file.peek(64)
    if start.startswith(NPY_MAGIC):
        return "npy"
    is_json = start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return "jsonl" if is_json or start.startswith((b"\xff\xfe{", b"\xfe\xff\0{")) else "twr"


def decode_file(
    source: PathLike,
    target: PathLike,
    model: Model | ModelFinder | None = None,
    *,
    salvage: bool = False,
    force: bool = False,
    observer: Observer | None = None,
) -> None:
    """Decode `source` into audio, or into its codes if `target` ends in `.npy`.

    A `.twr` file finds its own model and comes back at its source's rate, channel count and
    length. With `salvage`, its damaged blocks are concealed and told to `observer`.
    """
    source, target, observer = Path(source), Path(target), observer or Observer()
    finder = model if isinstance(model, ModelFinder) else ModelFinder(model)
    wants_codes = _wants_codes(target)
    check_target(target, source, force)
    with open_input(source) as file:
        if (kind := sniff(file)) != "twr":
            codes = read_npy(file.read()) if kind == "npy" else _only_row(file)
            write_decoded(codes, source, target, finder, observer)
            return
        seconds = None
        if file.seekable():  # checking costs nothing beside decoding, so find any damage first
            start, scout = file.tell(), Reader(file.read1, salvage=salvage)
            for _ in scout:
                pass
            seconds = scout.header.seconds(scout.frames)
            file.seek(start)
        reader = Reader(file.read1, salvage=salvage)
        header, items = reader.header, _reporting(reader, finder, source, observer)
        if wants_codes:
            kept = [codes for codes in items if not isinstance(codes, int)]
            with open_output(target) as out:
                write_npy(out, np.concatenate([np.empty((0, header.codebooks), int), *kept]))
            return
        found, rate, channels = finder.for_header(header), header.sample_rate, header.channels
        tell = partial(observer.progress, source, total_seconds=seconds)
        blocks = _trimmed(_sound(found, items, rate, channels, tell), reader)
        write_audio(target, blocks, rate, channels)


def write_decoded(
    codes: Codes, source: Path, target: Path, finder: ModelFinder, observer: Observer
) -> None:
    """Write bare codes as audio, at the model's rate and in whole frames."""
    if _wants_codes(target):
        with open_output(target) as file:
            write_npy(file, codes)
        return
    model = finder.for_tokens()
    as_codes(codes, model.codebooks, model.codebook_size)
    tell = partial(observer.progress, source, total_seconds=len(codes) * model.frame_seconds)
    rate, channels = model.sample_rate, model.channels
    write_audio(target, _sound(model, [codes], rate, channels, tell), rate, channels)


def _wants_codes(target: Path) -> bool:
    if target.suffix.lower() == ".npy" and not is_stream(target):
        return True
    audio_format(target)
    return False


def _only_row(file: io.BufferedReader) -> Codes:
    rows = parse_rows(file, Path())
    first = next(rows, None)
    if first is None or [row.line for row in rows]:  # read on, for a broken line's own error
        raise FormatError("does not hold exactly one recording; decode it into a folder")
    return first.codes


def _reporting(
    reader: Reader, finder: ModelFinder, source: Path, observer: Observer
) -> Iterator[Codes | int]:
    """Blocks of codes, and for each loss the number of frames to conceal."""
    for item in read_blocks(reader, partial(finder.prior_for, reader.header)):
        if isinstance(item, Loss):
            observer.note(f"{source}: {describe_loss(reader.header, item)}")
        yield (item.frames or 0) if isinstance(item, Loss) else item


def _sound(
    model: Model,
    items: Iterable[Codes | int],
    rate: int,
    channels: int,
    tell: Callable[[float], None],
) -> Iterator[Floats]:
    decoder, done = model.decoder(sample_rate=rate, channels=channels), 0
    step = max(_PIECE_FRAMES // channels, 1)
    for item in items:
        frames = item if isinstance(item, int) else len(item)
        for at in range(0, frames, step):
            count = min(step, frames - at)
            yield (
                decoder.conceal(count)
                if isinstance(item, int)
                else decoder.push(item[at : at + count])
            )
            tell((done := done + count) * model.frame_seconds)
    yield decoder.flush()


def _trimmed(blocks: Iterator[Floats], reader: Reader) -> Iterator[Floats]:
    """Cut the padding. The length comes last, so the newest frame, which may be padding, waits."""
    header, sent = reader.header, 0
    held = np.empty((0, header.channels), np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        limit = reader.samples
        if limit is None:
            certain = max((reader.frames - 1) * header.frame_samples - header.delay_samples, 0)
            limit = certain * header.sample_rate // header.model_sample_rate
        out, held = held[: limit - sent], held[limit - sent :]
        sent += len(out)
        yield out
    if reader.samples is None:
        yield held
