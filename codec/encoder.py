"""One stream of audio on its way to codes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .arrays import MAX_CHANNELS, Codes, Floats, as_audio, check_range, remix
from .backends import Backend
from .backends.batching import plan_steps
from .dsp.features import shared_analysis
from .dsp.resample import Resampler
from .errors import InputError
from .spec.description import ModelConfig

_PIECE_SAMPLES = 1 << 16  # long input is resampled in pieces, to bound the scratch memory


class Encoder:
    """Made by `Model.encoder`. Use each from one thread at a time."""

    def __init__(
        self, config: ModelConfig, backend: Backend, codebooks: int, sample_rate: int, channels: int
    ) -> None:
        self._config, self._backend = config, backend
        self.codebooks = codebooks
        self.sample_rate = sample_rate
        self.channels = check_range("channels", channels, 1, MAX_CHANNELS)
        self._resampler = Resampler(sample_rate, config.sample_rate, config.channels)
        self._state = backend.new_state(config.encoder)
        # Starts with the history that the first window overlaps.
        self._pending = np.zeros((config.delay_samples, config.channels), np.float32)
        self._samples_in = 0
        self._ended = False

    @property
    def codebooks(self) -> int:
        """Codes a frame. It may be set at any time."""
        return self._codebooks

    @codebooks.setter
    def codebooks(self, count: int) -> None:
        self._codebooks = check_range("codebooks", count, 1, self._config.quantizer.codebooks)

    @property
    def samples_wanted(self) -> int:
        """How many more samples will complete the next frame."""
        frames = self._state.frames + self._frames_ready + 1
        return self._resampler.inputs_for(frames * self._config.frame_samples) - self._samples_in

    def push(self, chunk: ArrayLike) -> Codes:
        """Take [samples, channels] of any length; return the frames that are now complete."""
        self.feed(chunk)
        return drain_encoders([self])[0]

    def flush(self) -> Codes:
        """End the stream, padding it with zeros so that its last sample survives."""
        self.feed_end()
        return drain_encoders([self])[0]

    def feed(self, chunk: ArrayLike) -> None:
        """The first half of `push`: check and buffer. `drain_encoders` is the second."""
        if self._ended:
            raise InputError("this encoder was flushed; make a new one for a new stream")
        audio = as_audio(chunk, self.channels)
        pieces = [
            self._resampler.push(remix(audio[at : at + _PIECE_SAMPLES], self._config.channels))
            for at in range(0, len(audio), _PIECE_SAMPLES)
        ]
        self._pending = np.concatenate([self._pending, *pieces])
        self._samples_in += len(audio)

    def feed_end(self) -> None:
        """The first half of `flush`."""
        if self._samples_in and not self._ended:
            pending = np.concatenate([self._pending, self._resampler.flush()])
            zeros = -len(pending) % self._config.frame_samples + self._config.delay_samples
            self._pending = np.pad(pending, ((0, zeros), (0, 0)))
        self._ended = True

    @property
    def _frames_ready(self) -> int:
        return (len(self._pending) - self._config.delay_samples) // self._config.frame_samples

    def _take(self, frames: int) -> Floats:
        samples = frames * self._config.frame_samples
        taken = self._pending[: self._config.delay_samples + samples]
        self._pending = self._pending[samples:]
        return taken


def _run(encoders: Sequence[Encoder]) -> Iterator[tuple[int, Floats, Codes]]:
    """Encode all that is ready, yielding (which encoder, latent, codes) piece by piece."""
    config, backend = encoders[0]._config, encoders[0]._backend
    if any(encoder._backend is not backend for encoder in encoders):
        raise InputError("encoders that are drained together must come from one model")
    for members, frames in plan_steps([e._frames_ready for e in encoders], config, backend):
        audio = np.array([encoders[i]._take(frames) for i in members])
        if config.spectral:
            analysis = shared_analysis(config.spectral, config.sample_rate)
            steps = analysis.features(analysis.power(audio[..., 0]))
        else:
            steps = audio.reshape(len(members), -1, 1)  # interleaves the channels
        latent, codes = backend.encode([encoders[i]._state for i in members], steps)
        yield from zip(members, latent, codes, strict=True)


def drain_encoders(encoders: Sequence[Encoder]) -> list[Codes]:
    """Encode what each was fed, in batches where that is faster."""
    results = [[np.empty((0, encoder.codebooks), np.int64)] for encoder in encoders]
    for index, _, codes in _run(encoders) if encoders else ():
        results[index].append(codes[:, : encoders[index].codebooks])
    return [np.concatenate(pieces) for pieces in results]


def drain_latent(encoder: Encoder) -> Floats:
    """Like `drain_encoders`, but return [frames, width] from before the quantizer."""
    nothing = np.empty((0, encoder._config.quantizer.in_width), np.float32)
    return np.concatenate([nothing, *(latent for _, latent, _ in _run([encoder]))])
