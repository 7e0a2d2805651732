"""One stream of codes on its way to audio."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import (
    MAX_CHANNELS,
    Codes,
    Floats,
    as_codes,
    as_frames,
    as_latent,
    check_range,
    from_levels,
    joined,
    remix,
    with_omitted,
)
from .audio.downmix import Downmix
from .backends import Backend
from .backends.batching import plan_steps
from .dsp.quantizer import unrounded
from .dsp.resample import Resampler
from .errors import InputError
from .prior.conceal import Concealer
from .spec.checkpoint import Checkpoint
from .system.gil import stepping_aside

MAX_GAP_FRAMES = 45_000  # an hour

_RECOVERY_SHARE = 8  # after a gap, the level returns within an eighth of a frame


class Decoder:
    """Made by `Model.decoder`. Use each from one thread at a time.

    Example:
        decoder = model.decoder(sample_rate=48000)
        for codes in packets:
            play(decoder.conceal() if codes is None else decoder.push(codes))
        play(decoder.flush())
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        backend: Backend[Any],
        codebooks: int | None,
        sample_rate: int,
        channels: int,
        concealer: Concealer,
    ) -> None:
        self._checkpoint = checkpoint
        self._backend = backend
        self._concealer = concealer
        if codebooks is not None:
            check_range("codebooks", codebooks, 1, checkpoint.config.quantizer.codebooks)
        self.codebooks = codebooks
        """The codes that each frame must have, or None if any count will do."""
        self.sample_rate = sample_rate
        self.channels = check_range("channels", channels, 1, MAX_CHANNELS)
        self.reset()

    def fork(self) -> Self:
        """An independent stream that goes on exactly as this one would. The weights are shared.

        `copy.copy` and `copy.deepcopy` do the same.
        """
        return deepcopy(self)

    __copy__ = fork

    def reset(self) -> None:
        """Start a new stream with the same settings. Audio that was held back is dropped."""
        config = self._checkpoint.config
        self._resampler = Resampler(config.sample_rate, self.sample_rate, config.channels)
        is_mixed = config.channels not in (1, self.channels)
        self._downmix = Downmix(self.sample_rate, config.channels) if is_mixed else None
        self._begin()

        self._pending = np.empty((0, config.quantizer.codebooks), np.int64)
        self._pending_trust = np.empty(self._pending.shape, np.float32)
        self._pending_gains: list[float] = []  # the level at the end of each pending frame
        self._ended = False
        self._flushed = False

    def _begin(self) -> None:
        """Take the model to a stream's start."""
        config = self._checkpoint.config
        self._state = self._backend.new_state(config.decoder)
        self._concealer.forget()
        self._gain: float | None = None  # at the end of the last decoded frame
        self._late_gains = np.ones(config.lookahead_samples)  # of the samples that are held back
        # Output from before the input began.
        self._lead_in = config.delay_samples + config.lookahead_samples

    def push(self, codes: ArrayLike) -> Floats:
        """Decode some more frames.

        Args:
            codes: Integers [frames, codebooks]. The count may differ from push to push, unless
                the decoder was made with `codebooks`. SNAC's may also be three arrays.

        Returns:
            Float32 [samples, channels], behind the frames by the model's `delay_samples` and
            `lookahead_samples`.

        Raises:
            InputError: The codes are unusable, or the stream has ended. The stream is unchanged.
        """
        self.feed(codes)
        return drain_decoders([self])[0]

    def push_latent(self, latent: ArrayLike, *, quantized: bool = False) -> Floats:
        """Like `push`, for frames that are vectors and not codes. The two may alternate.

        Args:
            latent: Float [frames, width], as `Model.latent` and `Encoder.push_latent` give.
            quantized: The vectors are the quantizer's output instead, as `Model.embed` gives.
        """
        self._check_open()
        quantizer = self._checkpoint.config.quantizer
        vectors = as_latent(latent, quantizer.out_width if quantized else quantizer.in_width)
        if not quantized:
            vectors = unrounded(self._checkpoint, vectors)
        pieces = drain_decoders([self])  # what was fed comes first
        for start in range(0, len(vectors), self._backend.step_frames):
            some = vectors[start : start + self._backend.step_frames]
            audio = self._backend.decode_latent([self._state], some[None])[0]
            self._concealer.forget()
            pieces.append(self._at_levels(audio, [1.0] * len(some)))
        return np.concatenate(pieces)

    def conceal(self, frames: int = 1) -> Floats:
        """Stand in for `frames` that never arrived: a guess at them, fading to silence."""
        self.feed_gap(frames)
        return drain_decoders([self])[0]

    def flush(self, *, end: bool = True) -> Floats:
        """Return the samples that were held back.

        Args:
            end: Whether the stream ends here. If not, only an utterance does: a model that looks
                ahead finishes it, and begins the next afresh. Any other just goes on.
        """
        if end:
            self.feed_end()
        audio = drain_decoders([self])[0]
        if not self._ended and len(self._late_gains) and self._gain is not None:
            audio = np.concatenate([audio, self._tail(self._gain)])
            self._begin()
        return audio

    def feed(self, codes: ArrayLike) -> None:
        """The first half of `push`: check and buffer. `drain_decoders` is the second."""
        quantizer = self._checkpoint.config.quantizer
        codes = from_levels(codes, self._checkpoint.config.level_codes)
        if self.codebooks is None:
            checked = as_codes(codes, quantizer.codebooks, quantizer.codebook_size)
        else:
            checked = as_frames(codes, self.codebooks, quantizer.codebook_size)
        rows = with_omitted(checked, quantizer.codebooks)
        self._queue(rows, np.ones(rows.shape, np.float32), [1.0] * len(rows))
        self._concealer.arrived(rows)

    def feed_gap(self, frames: int) -> None:
        """The first half of `conceal`."""
        count = check_range("frames", frames, 0, MAX_GAP_FRAMES)
        if stand_ins := [self._concealer.stand_in() for _ in range(count)]:
            codes, trust, levels = zip(*stand_ins, strict=True)
            self._queue(np.array(codes), np.array(trust), [*levels])

    def feed_end(self) -> None:
        """The first half of `flush`."""
        self._ended = True

    def _check_open(self) -> None:
        if self._ended:
            raise InputError("this decoder was flushed; reset() it for a new stream")

    def _queue(self, rows: Codes, trust: Floats, gains: list[float]) -> None:
        self._check_open()
        if self._pending_gains:
            rows = np.concatenate([self._pending, rows])
            trust = np.concatenate([self._pending_trust, trust])
        self._pending = rows
        self._pending_trust = trust
        self._pending_gains += gains

    def _finish_pending(self, audio: Floats, frames: int) -> Floats:
        """Take the oldest pending `frames`, decoded as [samples, channels]."""
        goals = self._pending_gains[:frames]
        self._pending = self._pending[frames:]
        self._pending_trust = self._pending_trust[frames:]
        del self._pending_gains[:frames]
        return self._at_levels(audio, goals)

    def _at_levels(self, audio: Floats, goals: list[float]) -> Floats:
        """Fade each frame of `audio` to its level in `goals`, and convert it for the caller."""
        samples = len(audio) // len(goals)
        levels = [goals[0] if self._gain is None else self._gain, *goals]
        self._gain = goals[-1]
        if min(levels) < 1 or (len(self._late_gains) and self._late_gains.min() < 1):
            ramps = [self._late_gains]
            for gain, goal in pairwise(levels):
                span = samples // _RECOVERY_SHARE if goal > gain else samples
                ramps.append(np.interp(np.arange(samples), [0, span], [gain, goal]))
            gains, self._late_gains = np.split(np.concatenate(ramps), [len(audio)])
            audio *= gains[:, None]
        return self._convert(audio)

    def _convert(self, audio: Floats) -> Floats:
        """From the model's timeline, rate and channels to the caller's."""
        skipped = min(self._lead_in, len(audio))
        self._lead_in -= skipped
        return self._in_callers_channels(self._resampler.push(audio[skipped:]))

    def _in_callers_channels(self, audio: Floats) -> Floats:
        return remix(self._downmix.push(audio) if self._downmix else audio, self.channels)

    def _held_back(self) -> list[Floats]:
        """Once the stream has ended, what the model and the resampler still hold."""
        if not self._ended or self._flushed:
            return []
        self._flushed = True
        tail = [] if self._gain is None else [self._tail(self._gain)]
        return [*tail, self._in_callers_channels(self._resampler.flush())]

    def _tail(self, gain: float) -> Floats:
        tail = self._backend.tail(self._state)
        tail *= self._late_gains[:, None] if len(self._late_gains) else gain
        return self._convert(tail)


def drain_decoders(decoders: Sequence[Decoder]) -> list[Floats]:
    """Decode what each decoder was fed, in batches where that is faster.

    Args:
        decoders: Streams of one model. Each may hold any number of frames.

    Returns:
        For each, float32 [samples, its channels].

    Raises:
        InputError: They come from different models.

    Example:
        for decoder, codes in zip(decoders, packets):
            decoder.feed(codes)
        audio = codec.drain_decoders(decoders)
    """
    if not decoders:
        return []
    backend = decoders[0]._backend
    if any(decoder._backend is not backend for decoder in decoders):
        raise InputError("decoders that are drained together must come from one model")
    results: list[list[Floats]] = [[] for _ in decoders]
    for members, frames in plan_steps([len(decoder._pending) for decoder in decoders], backend):
        batch = [decoders[i] for i in members]
        codes = np.array([decoder._pending[:frames] for decoder in batch])
        trust = np.array([decoder._pending_trust[:frames] for decoder in batch])
        with stepping_aside():  # a step that fails uses up no codes
            decoded = backend.decode([decoder._state for decoder in batch], codes, trust)
        for i, audio in zip(members, decoded, strict=True):
            results[i].append(decoders[i]._finish_pending(audio, frames))
    return [
        joined(pieces + decoder._held_back() or [np.empty((0, decoder.channels), "f4")])
        for pieces, decoder in zip(results, decoders, strict=True)
    ]
