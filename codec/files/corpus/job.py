"""Encodes clips in groups, so that the engine reads the weights once for all of a group."""

import io
import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from ...arrays import Codes, check_range
from ...encoder import Encoder, drain_encoders
from ...errors import InputError, ModelError, TonewireError
from ...model import Model
from ...system.paths import extension, naming
from ..encode import (
    EncodeSettings,
    Recoding,
    entropy_prior,
    fitted,
    note_tags_left_out,
    open_source,
    with_progress,
)
from ..formats.code_files import joined, write_twr
from ..formats.tokens import Tokens, write_npy
from ..observer import Observer
from .batch import MAX_JOBS
from .clips import UNSURE_CHANNEL, Clip
from .cluster import RayCluster
from .segments import read_clip
from .store import digest

_STEP_SECONDS = 12  # of each clip at once: most clips whole, and a long one in bounded memory
_COPIED_FORMATS = ("twr", "npy", "npz", "safetensors")


@dataclass(frozen=True)
class Job:
    """What all the encoding in one request has in common."""

    inputs: list[Path]
    """Empty for rows from a program, which can be read only once."""
    model: Model
    settings: EncodeSettings
    format: str
    """Of the outputs. An encoded clip is held as a `.twr` file for `twr`, and else as `.npy`."""
    jobs: int
    cluster: RayCluster | None
    force: bool
    observer: Observer

    def __post_init__(self) -> None:
        check_range("jobs", self.jobs, 1, MAX_JOBS)
        self.settings.check(self.model, self.format)

    def encode(self, clips: Sequence[Clip], observer: Observer) -> list[bytes | TonewireError]:
        """Each clip as a file of codes, or its failure; here or on the cluster."""
        arguments = (self._how, clips, self.format, self.settings)
        if not self.cluster or not clips:
            return encode_clips(self.model, *arguments, observer)
        try:
            return self.cluster.run(encode_clips, arguments, observer)
        except TonewireError as error:
            return [type(error)(f"{clip.name}: {error}") for clip in clips]

    def recipe(self, clip: Clip, content: str) -> str:
        """A digest of all that decides a clip's codes. `content` is that of its recording."""
        keeps_all = extension(clip.source) in _COPIED_FORMATS and self.settings.codebooks is None
        span = clip.span and replace(clip.span, advice="")
        return digest(self._how, content, span, clip.channel, clip.raw, keeps_all)

    @cached_property
    def request(self) -> str:
        """The recipe of an output that a rerun of the same request may replace."""
        return digest(self._how, [os.path.abspath(path) for path in self.inputs])

    @property
    def encoder(self) -> str:
        """The model's fingerprint, and then what tells it from its fine-tuned copies."""
        return f"{self.model.fingerprint} {self.model.encoder_digest}"

    @cached_property
    def _how(self) -> str:
        return _digest_of(self.model, self.format, self.settings)


def _digest_of(model: Model, format: str, settings: EncodeSettings) -> str:
    prior = model.prior.fingerprint if settings.entropy and model.prior else None
    settings = replace(settings, codebooks=settings.codebooks or model.default_codebooks)
    return digest(model.encoder_digest, model.backend.precision, prior, settings, format == "twr")


def encode_clips(
    model: Model,
    how: str,
    clips: Sequence[Clip],
    format: str,
    settings: EncodeSettings,
    observer: Observer,
) -> list[bytes | TonewireError]:
    """`how` is the request's digest, which a cluster's own copy of the model must give too."""
    if _digest_of(model, format, settings) != how:
        raise ModelError(f"a worker has other weights, precision or prior for {model.name!r}")
    results: dict[int, bytes | TonewireError] = {}
    with ExitStack() as stack:
        feed = partial(_feed, model, format, settings, observer)
        feeders = [stack.enter_context(closing(feed(clip))) for clip in clips]
        codes: dict[int, Codes | None] = dict.fromkeys(range(len(clips)))
        while codes:
            encoders = {}
            for index, new_codes in codes.items():
                try:
                    encoders[index] = feeders[index].send(new_codes)  # type: ignore[arg-type]
                except StopIteration as end:
                    results[index] = end.value
                except TonewireError as error:
                    results[index] = clips[index].advised(error)
            codes = dict(zip(encoders, drain_encoders(list(encoders.values())), strict=True))
    return [results[index] for index in range(len(clips))]


def _feed(
    model: Model, format: str, settings: EncodeSettings, observer: Observer, clip: Clip
) -> Generator[Encoder, Codes, bytes]:
    """Yields the clip's encoder whenever it is due to be drained, and is sent the codes."""
    settings = replace(settings, raw=clip.raw or settings.raw)
    if settings.channel is not None:
        clip = replace(clip, channel=None)
    elif clip.channel != UNSURE_CHANNEL:
        settings = replace(settings, channel=clip.channel)
    read = partial(read_clip, clip)
    with (
        naming(clip.name),
        clip.open() as file,
        open_source(model, file, settings, clip.source, clip.name, observer, read) as work,
    ):
        header = work.header
        if isinstance(work, Recoding) and clip.span:
            raise InputError("holds codes, which cannot be cut")
        note_tags_left_out(work, format, settings, clip.name, observer)
        if settings.max_bytes:
            return fitted(model, work, settings, clip.source, observer)
        if isinstance(work, Recoding):
            pieces = list(with_progress(work, header, clip.source, observer))
        else:
            pieces, undrained = [], 0
            for block in work.blocks():
                work.encoder.feed(block)
                if (undrained := undrained + len(block)) >= _STEP_SECONDS * header.sample_rate:
                    pieces.append((yield work.encoder))
                    undrained = 0
            work.encoder.feed_end()
            pieces.append((yield work.encoder))
    output = io.BytesIO()
    if format == "twr":
        prior = entropy_prior(model, format, header.codebooks) if settings.entropy else None
        blocks = with_progress(pieces, header, clip.source, observer) if prior else pieces
        write_twr(output, header, blocks, work.samples, prior)
    else:
        write_npy(output, Tokens.under(header, joined(pieces, header.codebooks), work.samples()))
    return output.getvalue()
