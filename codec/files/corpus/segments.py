"""Reads clips' audio: one clip block by block, or all the segments of a recording in one pass."""

import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ...arrays import Floats
from ...audio.raw import RawFormat
from ...audio.reading import audio_in, named_notes, past_the_end
from ...audio.source import AudioSource, Note
from ...errors import InputError, TonewireError
from ...system.paths import naming
from .clips import UNSURE_CHANNEL, Clip, Span

# A longer segment is read by itself, in blocks, instead of being held.
_MAX_SECONDS = 120
_MAX_SAMPLES = 48_000 * _MAX_SECONDS


@contextmanager
def read_clip(
    clip: Clip, file: io.BufferedReader, raw: RawFormat | None, note: Note
) -> Iterator[AudioSource]:
    """The part of `file`, which `clip` has opened, that the clip means."""
    (span,) = _in_seconds([clip], raw)
    margin = span.rounding_seconds if span.start is None else 0
    most = None if span.length is None else span.length + margin

    def within(source: AudioSource, length: float) -> Iterator[Floats]:
        """The span's blocks, and the rest too if the recording ends within the margin."""
        rate = source.sample_rate
        found, wanted = 0, round(length * rate)
        beyond = []
        for block in source.blocks:
            inside = max(wanted - found, 0)
            found += len(block)
            yield block[:inside]
            beyond += [block[inside:]] if found > wanted else []
        span.check(found / rate, note)
        if found < round((length + margin) * rate):
            yield from beyond
        elif span.is_cut:
            raise InputError(f"its audio is longer than the {length:g} s between its times")
        elif margin:
            note(f"only the first {length:g} s is coded, as its duration says")

    with audio_in(file, raw, note, offset=span.start or 0, duration=most) as source:
        if clip.channel == UNSURE_CHANNEL and source.channels > 1:
            raise InputError(
                f"has {source.channels} channels, and it is in doubt which its row means; say "
                "--first-channel 0 or 1 for how the list counts them, or none to mix them"
            )
        blocks = source.blocks if span.length is None else within(source, span.length)
        yield replace(source, blocks=blocks, layout=clip.layout or source.layout)


def can_be_cut(clip: Clip) -> bool:
    span = clip.span
    if span is None or span.start is None or span.length is None:
        return False
    return span.length <= (_MAX_SAMPLES if span.in_samples else _MAX_SECONDS)


def cut_segments(
    clips: Sequence[Clip], raw: RawFormat | None, note: Note
) -> Iterator[Clip | TonewireError]:
    """`clips` are of one recording, in the order of their starts. Yields each with its samples."""
    waiting = deque(clips)
    try:
        with naming(clips[0].recording), clips[0].open() as file:
            spans = _in_seconds(clips, raw)
            on_note = named_notes(clips[0].recording, note)
            with audio_in(file, raw, on_note, offset=spans[0].start or 0) as source:
                for span, (audio, end) in zip(spans, _stretches(source, spans), strict=True):
                    clip, rate = waiting.popleft(), source.sample_rate
                    try:
                        if span.start and not len(audio):
                            raise past_the_end(span.start, end / rate)
                        span.check(len(audio) / rate, named_notes(clip.name, note))
                    except InputError as error:
                        yield clip.advised(InputError(f"{clip.name}: {error}"))
                    else:
                        cut = replace(clip, recording=clip.name, span=None)
                        yield cut.with_samples(audio, rate, source.layout)
    except TonewireError as error:
        yield from (clip.advised(error) for clip in waiting)


def _stretches(source: AudioSource, spans: list[Span]) -> Iterator[tuple[Floats, int]]:
    """Each span's samples, and how far the source has been read."""
    held = np.empty((0, source.channels), np.float32)  # what is read from the span's start on
    end = source.first_sample
    for span in spans:
        first, length = (round((at or 0) * source.sample_rate) for at in (span.start, span.length))
        pieces = [held[max(first - (end - len(held)), 0) :]]
        while end < first + length and (block := next(source.blocks, None)) is not None:
            pieces += [block[max(first - end, 0) :]] if end + len(block) > first else []
            end += len(block)
        held = np.concatenate(pieces)
        yield held[:length], end


def _in_seconds(clips: Sequence[Clip], raw: RawFormat | None) -> list[Span]:
    """The spans of one recording's clips."""
    spans = [clip.span or Span(0, None) for clip in clips]
    if not any(span.in_samples for span in spans):
        return spans
    with clips[0].open() as file, audio_in(file, raw, lambda _: None) as source:
        rates = [source.sample_rate if span.in_samples else 1 for span in spans]
    return [
        replace(s, start=s.start and s.start / rate, length=s.length and s.length / rate)
        for s, rate in zip(spans, rates, strict=True)
    ]
