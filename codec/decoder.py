"""One stream of codes on its way to audio."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import MAX_CHANNELS, Codes, Floats, as_codes, check_range, joined, remix, with_omitted
from .backends import Backend
from .backends.batching import plan_steps
from .dsp.resample import Resampler
from .errors import InputError
from .prior.conceal import Concealer
from .spec.description import ModelConfig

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
        config: ModelConfig,
        backend: Backend[Any],
        sample_rate: int,
        channels: int,
        concealer: Concealer,
    ) -> None:
        self._quantizer = config.quantizer
        self._backend = backend
        self._concealer = concealer
        self.sample_rate = sample_rate
        self.channels = check_range("channels", channels, 1, MAX_CHANNELS)
        self._resampler = Resampler(config.sample_rate, sample_rate, config.channels)
        self._state = backend.new_state(config.decoder)

        self._pending = np.empty((0, config.quantizer.codebooks), np.int64)
        self._pending_trust = np.empty(self._pending.shape, np.float32)
        self._pending_gains: list[float] = []  # the level at the end of each pending frame
        self._gain: float | None = None  # at the end of the last decoded frame
        self._lead_in = config.delay_samples  # output from before the input began
        self._ended = False
        self._flushed = False

    def push(self, codes: ArrayLike) -> Floats:
        """Decode some more frames.

        Args:
            codes: Integers [frames, codebooks]. The count may differ from push to push.

        Returns:
            Float32 [samples, channels], `delay_samples` behind the frames.

        Raises:
            InputError: The codes are unusable, or the stream has ended. The stream is unchanged.
        """
        self.feed(codes)
        return drain_decoders([self])[0]

    def conceal(self, frames: int = 1) -> Floats:
        """Stand in for `frames` that never arrived: a guess at them, fading to silence."""
        self.feed_gap(frames)
        return drain_decoders([self])[0]

    def flush(self) -> Floats:
        """End the stream, and return the samples that were held back."""
        self.feed_end()
        return drain_decoders([self])[0]

    def feed(self, codes: ArrayLike) -> None:
        """The first half of `push`: check and buffer. `drain_decoders` is the second."""
        codebooks = self._quantizer.codebooks
        rows = with_omitted(as_codes(codes, codebooks, self._quantizer.codebook_size), codebooks)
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

    def _queue(self, rows: Codes, trust: Floats, gains: list[float]) -> None:
        if self._ended:
            raise InputError("this decoder was flushed; make a new one for a new stream")
        if self._pending_gains:
            rows = np.concatenate([self._pending, rows])
            trust = np.concatenate([self._pending_trust, trust])
        self._pending = rows
        self._pending_trust = trust
        self._pending_gains += gains

    def _finish_frames(self, frames: Floats) -> Floats:
        """Take the oldest pending frames, decoded as [frames, frame_samples, channels]."""
        count, samples, channels = frames.shape
        for index, goal in enumerate(self._pending_gains[:count]):
            gain = goal if self._gain is None else self._gain
            if gain < 1 or goal < 1:
                span = samples // _RECOVERY_SHARE if goal > gain else samples
                frames[index] *= np.interp(np.arange(samples), [0, span], [gain, goal])[:, None]
            self._gain = goal
        self._pending = self._pending[count:]
        self._pending_trust = self._pending_trust[count:]
        del self._pending_gains[:count]
        return self._convert(frames.reshape(-1, channels))

    def _convert(self, audio: Floats) -> Floats:
        """From the model's timeline, rate and channels to the caller's."""
        skipped = min(self._lead_in, len(audio))
        self._lead_in -= skipped
        return remix(self._resampler.push(audio[skipped:]), self.channels)

    def _held_back(self) -> list[Floats]:
        """Once the stream has ended, what the synthesizer and the resampler still hold."""
        if not self._ended or self._flushed or self._gain is None:
            return []
        self._flushed = True
        tail = self._convert(self._backend.tail(self._state) * self._gain)
        return [tail, remix(self._resampler.flush(), self.channels)]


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
        # A step that fails uses up no codes.
        decoded = backend.decode([decoder._state for decoder in batch], codes, trust)
        by_frame = decoded.reshape(len(batch), frames, -1, decoded.shape[2])
        for i, audio in zip(members, by_frame, strict=True):
            results[i].append(decoders[i]._finish_frames(audio))
    return [
        joined(pieces + decoder._held_back() or [np.empty((0, decoder.channels), "f4")])
        for pieces, decoder in zip(results, decoders, strict=True)
    ]
