"""Codes as blocks of audio: past damage, from any point, and cut to the source's length."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from ..arrays import MAX_CODEBOOKS, MAX_RATE, MIN_RATE, Codes, Floats, as_codes, check_range
from ..audio.bitrates import parse_bitrate
from ..audio.reading import check_seconds, past_the_end
from ..audio.source import AudioSource
from ..audio.tags import Metadata, excerpt_tags
from ..bitstream.twr import JOINED, READ_BOTH, Loss, Reader
from ..errors import FormatError, InputError
from ..model import Model
from ..spec.registry import by_fingerprint
from ..system.paths import can_seek, display_name
from .formats.arrays import Axes
from .formats.tokens import Tokens, is_lost
from .formats.twr_blocks import read_blocks
from .info import describe_loss
from .model_lookup import ModelFinder
from .observer import Observer

WARM_UP_SECONDS = 20
"""Decoded before an excerpt and thrown away, to fill the decoder's attention windows."""

_PIECE_FRAMES = 32


@dataclass(frozen=True)
class DecodeSettings:
    """`decode_file` describes the fields."""

    salvage: bool = False
    start: float = 0.0
    duration: float | None = None
    rate: int | None = None
    codebooks: int | None = None
    bitrate: str | float | None = None

    def __post_init__(self) -> None:
        check_seconds("start", self.start)
        if self.duration is not None:
            check_seconds("duration", self.duration)
        if self.rate is not None:
            check_range("the sample rate", self.rate, MIN_RATE, MAX_RATE)
        if self.codebooks is not None:
            check_range("codebooks", self.codebooks, 1, MAX_CODEBOOKS)
        if self.bitrate is not None and not parse_bitrate(self.bitrate):
            raise InputError(f"a bitrate looks like 16000, 16k or 24kbps, not {self.bitrate!r:.40}")

    @property
    def is_excerpt(self) -> bool:
        return bool(self.start) or self.duration is not None


class Decoding:
    """Decodes one recording. Positions are in samples of the output, from the recording's start."""

    def __init__(
        self, source: Path, finder: ModelFinder, settings: DecodeSettings, observer: Observer
    ) -> None:
        self.source = source
        self.name = display_name(source)
        self.finder = finder
        self.settings = settings
        self.observer = observer
        self.model: Model | None = None
        """The one that makes its sound, once that is known."""
        self.before_concealing: Callable[[int], None] = lambda samples: None
        """May refuse a gap's length, which a few bytes on a pipe can make enormous."""

    @property
    def axes(self) -> Axes:
        """For tokens that record no model, and so are decoded by the given one."""
        return Axes(self.settings.codebooks, lambda: self.finder.for_tokens().codebooks)

    def of_twr(self, file: io.BufferedReader) -> AudioSource:
        # An excerpt does not mind damage elsewhere, so its reader always gets past it.
        salvage = self.settings.salvage or self.settings.is_excerpt
        seconds = _checked_seconds(file, salvage) if can_seek(file) else None
        reader = Reader(file.read1, salvage=salvage)
        self._take_model(reader.header.model, self.finder.for_header(reader.header))
        self._set_format(reader.header.sample_rate, reader.header.channels)
        tags = reader.header.tags
        if self.settings.is_excerpt:
            tags = excerpt_tags(tags, self.settings.start, self.settings.duration)
        return replace(self._source(self._twr_blocks(reader), seconds), metadata=Metadata(tags))

    def of_tokens(self, tokens: Tokens) -> AudioSource:
        model = self.finder.for_tokens(tokens)
        self._take_model(tokens.model, model)
        if tokens.end_marks:
            marks = f"{tokens.end_marks} frames of zeros, with which CSM ends its speech"
            self.observer.note(f"{self.name}: {marks}, are left out")
        lost = is_lost(tokens.codes)
        as_codes(np.where(lost[:, None], 0, tokens.codes), model.codebooks, model.codebook_size)
        if lost.any():
            self.observer.note(f"{self.name}: {lost.sum()} lost frames are concealed")
        self._set_format(model.sample_rate, model.channels)
        seconds = len(lost) * model.frame_seconds
        if tokens.samples is not None and tokens.sample_rate:
            # Codes that were edited or generated since have outlived the recorded length.
            recorded = tokens.samples / tokens.sample_rate
            padding = seconds - recorded - model.delay_samples / model.sample_rate
            seconds = recorded if -1e-9 < padding < model.frame_seconds else seconds
        length = self._samples_in(seconds)

        def blocks() -> Iterator[tuple[int, Floats]]:
            frame, position = self._warm_start(model, 0)
            for block in self._sound(model, _runs(tokens.codes[frame:])):
                yield position, block[: max(length - position, 0)]
                position += len(block)

        return self._source(blocks(), seconds)

    def codes_and_gaps(
        self, reader: Reader, first_frame: int, earlier_seconds: float
    ) -> Iterator[Codes | int]:
        """Blocks of codes, and for each loss the number of frames that it took."""
        header = reader.header
        if (count := self.settings.codebooks) not in (None, header.codebooks):
            raise InputError(f"holds {header.codebooks} codebooks, not {count}")
        kept_frames = 0
        fault = None
        for item in read_blocks(reader, partial(self.finder.prior_for, header), first_frame):
            if not isinstance(item, Loss):
                kept_frames += len(item)
                yield item
                continue
            end = earlier_seconds + header.seconds(item.first_frame + (item.frames or 0))
            matters = item.frames is None or end > self.settings.start
            if matters and not self.settings.salvage:
                raise FormatError(item.cause, advice=READ_BOTH if item.cause == JOINED else "")
            if matters or not self.settings.is_excerpt:
                self.observer.note(f"{self.name}: {describe_loss(header, item, earlier_seconds)}")
            if matters and item.frames != 0:
                fault = fault or item.cause
            if item.frames:
                yield item.frames
        # A recording's last frame may be all padding, so one frame alone is nothing.
        if fault and kept_frames <= 1 and not earlier_seconds and not reader.has_next_file:
            raise FormatError(f"nothing could be salvaged ({fault})")

    def _take_model(self, maker: str | None, model: Model) -> None:
        self.model = model
        known = by_fingerprint(model.fingerprint)
        if maker and known and not known.is_called(maker) and model.is_published:
            self.observer.note(f"{self.name}: made by {maker!r:.70}, and decoded by {model.name}")

    def _set_format(self, rate: int, channels: int) -> None:
        self._rate = self.settings.rate or rate
        self._channels = channels
        self._first = round(self.settings.start * self._rate)

    def _samples_in(self, seconds: float) -> int:
        return math.ceil(round(seconds * self._rate, 4))

    def _source(self, blocks: Iterator[tuple[int, Floats]], seconds: float | None) -> AudioSource:
        """Cut the excerpt from (position, block) pairs, in a recording of `seconds` if known."""
        start = self.settings.start
        duration = self.settings.duration
        end = math.inf if duration is None else self._first + round(duration * self._rate)
        samples = None
        if seconds is not None:
            if start and start >= seconds:
                raise past_the_end(start, seconds)
            samples = int(min(self._samples_in(seconds), end)) - self._first
        total_seconds = samples and samples / self._rate

        def excerpt() -> Iterator[Floats]:
            done = 0
            for position, block in blocks:
                part = block[max(self._first - position, 0) : int(min(end - position, len(block)))]
                done += len(part)
                yield part
                self.observer.progress(self.source, done / self._rate, total_seconds)
                if position + len(block) >= end:
                    return
            if start and not done:
                raise FormatError(f"nothing starts at {start:g} s: the recording ends before that")

        return AudioSource(self._rate, self._channels, samples, excerpt(), (), self._first)

    def _warm_start(self, model: Model, earlier: int) -> tuple[int, int]:
        """(frame, position) to decode from, in a file that begins at position `earlier`."""
        seconds = max((self._first - earlier) / self._rate - WARM_UP_SECONDS, 0)
        frame = int(seconds / model.frame_seconds)
        # Start on a whole sample of the output, so that the resampler keeps its phase.
        frame -= frame % (
            model.sample_rate // math.gcd(model.sample_rate, model.frame_samples * self._rate)
        )
        return frame, earlier + frame * model.frame_samples * self._rate // model.sample_rate

    def _twr_blocks(self, reader: Reader) -> Iterator[tuple[int, Floats]]:
        earlier = 0
        while True:
            model = self.finder.for_header(reader.header)
            frame, position = self._warm_start(model, earlier)
            items = self.codes_and_gaps(reader, frame, earlier / self._rate)
            # The length comes last, so the newest frame, which may be padding, waits.
            held = np.empty((0, self._channels), np.float32)
            for block in self._sound(model, items):
                held = np.concatenate([held, block])
                sure = max(earlier + self._samples_in(_sure_seconds(reader)) - position, 0)
                yield position, held[:sure]
                position += len(held[:sure])
                held = held[sure:]
            if reader.samples is None:
                yield position, held
            earlier += self._samples_in(_seconds(reader))
            if not reader.next_file():
                return

    def _sound(self, model: Model, items: Iterable[Codes | int]) -> Iterator[Floats]:
        decoder = model.decoder(sample_rate=self._rate, channels=self._channels)
        step = max(_PIECE_FRAMES // self._channels, 1)
        for item in items:
            if isinstance(item, int):
                self.before_concealing(self._samples_in(item * model.frame_seconds))
                yield from (decoder.conceal(min(step, item - at)) for at in range(0, item, step))
            else:
                yield from (decoder.push(item[at : at + step]) for at in range(0, len(item), step))
        yield decoder.flush()


def _checked_seconds(file: io.BufferedReader, salvage: bool) -> float:
    """Read a file through for its length, and so meet any damage before the slow work."""
    start = file.tell()
    reader = Reader(file.read1, salvage=salvage)
    seconds = 0.0
    while True:
        for item in reader:
            if isinstance(item, Loss) and item.remains:  # at most so much more
                seconds += reader.header.seconds(item.remains.frames)
        seconds += _seconds(reader)
        if not reader.next_file():
            file.seek(start)
            return seconds


def _seconds(reader: Reader) -> float:
    """The length of a file that has been read: without its end mark, all whole frames."""
    if reader.samples is None:
        return reader.header.seconds(reader.frames)
    return reader.samples / reader.header.sample_rate


def _sure_seconds(reader: Reader) -> float:
    """The least that a file's length can turn out to be."""
    header = reader.header
    if reader.samples is not None:
        return _seconds(reader)
    samples = max((reader.frames - 1) * header.frame_samples - header.delay_samples, 0)
    return samples * header.sample_rate // header.model_sample_rate / header.sample_rate


def _runs(codes: np.ndarray) -> Iterator[Codes | int]:
    """Stretches of codes, and the lengths of the lost stretches between them."""
    at = 0
    for lost, run in groupby(is_lost(codes)):
        frames = sum(1 for _ in run)
        yield frames if lost else codes[at : at + frames]
        at += frames
