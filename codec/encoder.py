"""One stream of audio on its way to codes."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import MAX_CHANNELS, Codes, Floats, as_audio, check_range, joined, remix
from .audio.downmix import Downmix
from .backends import Backend
from .backends.batching import plan_steps
from .dsp.beam_search import MAX_BEAM
from .dsp.resample import Resampler
from .errors import InputError
from .spec.checkpoint import Checkpoint
from .spec.description import ModelConfig
from .system.gil import stepping_aside

_PIECE_SAMPLES = 1 << 16  # long input is resampled in pieces, to bound the scratch memory


class Encoder:
    """Made by `Model.encoder`. Use each from one thread at a time.

    Example:
        encoder = model.encoder(sample_rate=48000, channels=1)
        codes = [encoder.push(chunk) for chunk in microphone]
        codes.append(encoder.flush())
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        backend: Backend[Any],
        codebooks: int,
        beam: int,
        sample_rate: int,
        channels: int,
    ) -> None:
        self._checkpoint = checkpoint
        self._backend = backend
        self.codebooks = codebooks
        self.beam = check_range("beam", beam, 1, MAX_BEAM)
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
        """Start a new stream with the same settings. Audio that was not yet coded is dropped."""
        config = self._config
        self._resampler = Resampler(self.sample_rate, config.sample_rate, config.channels)
        is_mixed = self.channels not in (1, config.channels)
        self._downmix = Downmix(self.sample_rate, self.channels) if is_mixed else None
        self._state = self._backend.new_state(config.encoder)
        # At the model's rate. It starts with the history that the first window overlaps.
        history = config.delay_samples + config.lead_samples
        self._pending = np.zeros((history, config.channels), np.float32)
        self._samples_in = 0
        self._flushed_at = 0
        self._ended = False

    @property
    def codebooks(self) -> int:
        """Codes a frame. It may be set at any time."""
        return self._codebooks

    @codebooks.setter
    def codebooks(self, count: int) -> None:
        self._codebooks = check_range("codebooks", count, 1, self._config.quantizer.codebooks)

    def push(self, chunk: ArrayLike) -> Codes:
        """Encode some more audio.

        Args:
            chunk: Float [samples, channels] in [-1, 1], of any length. Mono may be [samples].

        Returns:
            [frames, codebooks]: the frames that are now complete, which may be none.

        Raises:
            InputError: The chunk is unusable, or the stream has ended. The stream is unchanged.
        """
        self.feed(chunk)
        return drain_encoders([self])[0]

    def flush(self, *, end: bool = True) -> Codes:
        """Pad the audio with zeros until its last sample is coded, and return those frames.

        Args:
            end: Whether the stream ends here. If not, later audio follows the padding.
        """
        if end:
            self.feed_end()
        else:
            self.feed_flush()
        return drain_encoders([self])[0]

    def push_latent(self, chunk: ArrayLike) -> Floats:
        """Like `push`, but return [frames, width] from before the quantizer, as `Model.latent`."""
        self.feed(chunk)
        return drain_latents([self])[0]

    def flush_latent(self) -> Floats:
        """End the stream as `flush` does, and return the last frames as `push_latent` does."""
        self.feed_end()
        return drain_latents([self])[0]

    def feed(self, chunk: ArrayLike) -> None:
        """The first half of `push`: check and buffer. `drain_encoders` is the second."""
        if self._ended:
            raise InputError("this encoder was flushed; reset() it for a new stream")
        audio = as_audio(chunk, self.channels)
        pieces = [
            self._resampler.push(self._in_model_channels(audio[at : at + _PIECE_SAMPLES]))
            for at in range(0, len(audio), _PIECE_SAMPLES)
        ]
        self._pending = np.concatenate([self._pending, *pieces])
        self._samples_in += len(audio)

    def feed_flush(self) -> int:
        """The first half of `flush(end=False)`. Return how many samples of padding it took."""
        if self._samples_in == self._flushed_at:
            return 0
        config = self._config
        resampled = -(-self._samples_in * config.sample_rate // self.sample_rate)
        lag = config.delay_samples + config.lookahead_samples  # a decoder's
        padding = self._samples_until(-(-(resampled + lag) // config.frame_samples))
        self.feed(np.zeros((padding, self.channels), np.float32))
        self._flushed_at = self._samples_in
        return padding

    def feed_end(self) -> None:
        """The first half of `flush`."""
        config = self._config
        if self._samples_in > self._flushed_at and not self._ended:
            pending = np.concatenate([self._pending, self._resampler.flush()])
            frames = -(-(len(pending) - config.lead_samples) // config.frame_samples)
            self._backend.end(self._state, self._state.frames + frames)
            length = (frames + config.lookahead_frames) * config.frame_samples
            self._pending = np.pad(
                pending, ((0, config.delay_samples + length - len(pending)), (0, 0))
            )
        self._ended = True

    def _in_model_channels(self, audio: Floats) -> Floats:
        return remix(self._downmix.push(audio) if self._downmix else audio, self._config.channels)

    @property
    def _config(self) -> ModelConfig:
        return self._checkpoint.config

    @property
    def _frames_ready(self) -> int:
        return (len(self._pending) - self._config.delay_samples) // self._config.frame_samples

    def _samples_until(self, frames: int) -> int:
        """How many more must be fed before the stream has `frames` in all."""
        needed = frames * self._config.frame_samples + self._config.lookahead_samples
        return self._resampler.inputs_for(needed) - self._samples_in


def drain_encoders(encoders: Sequence[Encoder]) -> list[Codes]:
    """Encode what each encoder was fed, in batches where that is faster.

    Args:
        encoders: Streams of one model. Each may hold any amount of audio.

    Returns:
        For each, [frames, its codebooks].

    Raises:
        InputError: They come from different models.

    Example:
        for encoder, chunk in zip(encoders, chunks):
            encoder.feed(chunk)
        codes = codec.drain_encoders(encoders)
    """
    if not encoders:
        return []
    results: list[list[Codes]] = [[] for _ in encoders]
    greedy_codebooks = max(encoder.codebooks if encoder.beam == 1 else 1 for encoder in encoders)
    for index, latent, codes in _encode_ready(encoders, greedy_codebooks):
        encoder = encoders[index]
        if encoder.beam > 1:
            codes = encoder._backend.beam_search.codes(latent, encoder.codebooks, encoder.beam)
        results[index].append(codes[:, : encoder.codebooks])
    return [
        joined(pieces) if pieces else np.empty((0, encoder.codebooks), np.int64)
        for pieces, encoder in zip(results, encoders, strict=True)
    ]


def drain_latents(encoders: Sequence[Encoder]) -> list[Floats]:
    """Like `drain_encoders`, but return each one's [frames, width] from before the quantizer."""
    results = [[np.empty((0, e._config.quantizer.in_width), np.float32)] for e in encoders]
    for index, latent, _ in _encode_ready(encoders, 1) if encoders else ():
        results[index].append(latent)
    return [np.concatenate(pieces) for pieces in results]


def _encode_ready(
    encoders: Sequence[Encoder], codebooks: int
) -> Iterator[tuple[int, Floats, Codes]]:
    """Yield (which encoder, latent, codes), step by step. A step that fails uses up no audio."""
    config = encoders[0]._config
    backend = encoders[0]._backend
    if any(encoder._backend is not backend for encoder in encoders):
        raise InputError("encoders that are drained together must come from one model")
    for members, frames in plan_steps([encoder._frames_ready for encoder in encoders], backend):
        batch = [encoders[i] for i in members]
        samples = frames * config.frame_samples
        audio = np.array([encoder._pending[: config.delay_samples + samples] for encoder in batch])
        with stepping_aside():
            latent, codes = backend.encode([encoder._state for encoder in batch], audio, codebooks)
        for encoder in batch:
            encoder._pending = encoder._pending[samples:]
        for row, index in enumerate(members):  # a stream's first steps only fill the look-ahead
            early = max(config.lookahead_frames + frames - batch[row]._state.frames, 0)
            if early < frames:
                yield index, latent[row, early:], codes[row, early:]
