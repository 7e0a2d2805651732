"""One stream of codes on its way to audio."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .arrays import MAX_CHANNELS, Codes, Floats, as_codes, check_range, remix, with_omitted
from .backends import Backend
from .backends.batching import plan_steps
from .dsp.griffin_lim import shared_synthesis
from .dsp.resample import Resampler
from .errors import InputError
from .prior.conceal import Concealer
from .spec.description import ModelConfig

MAX_GAP_FRAMES = 45_000  # an hour

_RECOVERY_SHARE = 8  # the level returns within an eighth of a frame


class Decoder:
    """Made by `Model.decoder`. Use each from one thread at a time."""

    def __init__(
        self,
        config: ModelConfig,
        backend: Backend,
        sample_rate: int,
        channels: int,
        concealer: Concealer,
    ) -> None:
        self._config, self._backend, self._concealer = config, backend, concealer
        self.sample_rate = sample_rate
        self.channels = check_range("channels", channels, 1, MAX_CHANNELS)
        self._resampler = Resampler(config.sample_rate, sample_rate, config.channels)
        self._state = backend.new_state(config.decoder)
        self._synthesis = (
            shared_synthesis(config.spectral, config.frame_samples) if config.spectral else None
        )
        self._phase = self._synthesis.new_state() if self._synthesis else None

        self._pending = np.empty((0, config.quantizer.codebooks), np.int64)
        self._pending_trust = np.empty(self._pending.shape, np.float32)
        self._pending_gains: list[float] = []  # the level at the end of each pending frame
        self._gain: float | None = None
        self._lead_in = config.delay_samples  # output from before the input began
        self._ended = self._flushed = False

    def push(self, codes: ArrayLike) -> Floats:
        """Take [frames, codebooks]; return [samples, channels], `delay_samples` behind."""
        self.feed(codes)
        return drain_decoders([self])[0]

    def conceal(self, frames: int = 1) -> Floats:
        """Stand in for frames that never arrived: a guess at them, fading to silence."""
        self.feed_gap(frames)
        return drain_decoders([self])[0]

    def flush(self) -> Floats:
        """End the stream and return the samples that were held back."""
        self.feed_end()
        return drain_decoders([self])[0]

    def feed(self, codes: ArrayLike) -> None:
        """The first half of `push`: check and buffer. `drain_decoders` is the second."""
        codebooks = self._config.quantizer.codebooks
        rows = with_omitted(
            as_codes(codes, codebooks, self._config.quantizer.codebook_size), codebooks
        )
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
        self._pending = np.concatenate([self._pending, rows])
        self._pending_trust = np.concatenate([self._pending_trust, trust])
        self._pending_gains += gains

    def _take(self, frames: int) -> tuple[Codes, Floats]:
        taken = self._pending[:frames], self._pending_trust[:frames]
        self._pending, self._pending_trust = self._pending[frames:], self._pending_trust[frames:]
        return taken

    def _fade(self, frames: Floats) -> Floats:
        """Apply the pending gains to [frames, frame_samples, channels], and join the frames."""
        samples = frames.shape[1]
        for frame, goal in zip(frames, self._pending_gains, strict=False):
            gain = goal if self._gain is None else self._gain
            if gain < 1 or goal < 1:
                span = samples // _RECOVERY_SHARE if goal > gain else samples
                frame *= np.interp(np.arange(samples), [0, span], [gain, goal])[:, None]
            self._gain = goal
        del self._pending_gains[: len(frames)]
        return frames.reshape(-1, frames.shape[2])

    def _deliver(self, audio: Floats) -> Floats:
        audio, self._lead_in = audio[self._lead_in :], max(self._lead_in - len(audio), 0)
        return remix(self._resampler.push(audio), self.channels)

    def _held_back(self) -> list[Floats]:
        """Once the stream has ended, what the synthesis and the resampler still hold."""
        if not self._ended or self._flushed or self._gain is None:
            return []
        self._flushed, pieces = True, []
        if self._synthesis and self._phase:
            pieces.append(self._deliver(self._synthesis.tail(self._phase)[:, None] * self._gain))
        return [*pieces, remix(self._resampler.flush(), self.channels)]


def _sound(decoders: Sequence[Decoder], frames: int) -> Floats:
    """Decode the next `frames` of each: [streams, frames, frame_samples, channels]."""
    first = decoders[0]
    codes, trust = map(np.array, zip(*(d._take(frames) for d in decoders), strict=True))
    steps = first._backend.decode([decoder._state for decoder in decoders], codes, trust)
    if first._synthesis is None:
        return steps.reshape(len(decoders), frames, -1, first._config.channels)
    phases = [decoder._phase for decoder in decoders if decoder._phase]
    audio = [first._synthesis.step(phases, hops) for hops in np.split(steps, frames, axis=1)]
    return np.stack(audio, axis=1)[..., None]


def drain_decoders(decoders: Sequence[Decoder]) -> list[Floats]:
    """Decode what each was fed, in batches where that is faster."""
    if not decoders:
        return []
    config, backend = decoders[0]._config, decoders[0]._backend
    if any(decoder._backend is not backend for decoder in decoders):
        raise InputError("decoders that are drained together must come from one model")
    results: list[list[Floats]] = [[np.empty((0, d.channels), np.float32)] for d in decoders]
    for members, frames in plan_steps([len(d._pending) for d in decoders], config, backend):
        for i, audio in zip(members, _sound([decoders[i] for i in members], frames), strict=True):
            results[i].append(decoders[i]._deliver(decoders[i]._fade(audio)))
    return [np.concatenate(r + d._held_back()) for r, d in zip(results, decoders, strict=True)]
