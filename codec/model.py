"""A loaded model: shared weights, from which any number of streams are made."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .arrays import DEFAULT_CODEBOOKS, Codes, Floats, check_range
from .backends import Backend
from .decoder import Decoder
from .encoder import Encoder, drain_latent
from .errors import ModelError
from .prior.conceal import Concealer
from .prior.entropy import EntropyCoder
from .prior.exact import Prior
from .prior.speech_end import SpeechEndDetector
from .spec.checkpoint import Checkpoint
from .spec.predictor import Predictor


class Model:
    """Made by `load`. Safe to share between threads.

    Audio is float [samples, channels] in [-1, 1], at the model's rate and channel count unless
    `sample_rate` or `channels` says otherwise. Codes are integers [frames, codebooks].
    """

    def __init__(
        self,
        name: str,
        checkpoint: Checkpoint,
        backend: Backend,
        find_prior: Callable[[], Prior | None] = lambda: None,
    ) -> None:
        self.name, self._find_prior = name, find_prior
        self.fingerprint = checkpoint.fingerprint
        self.config = config = checkpoint.config
        self.backend = backend
        self.sample_rate = config.sample_rate
        self.channels = config.channels
        self.frame_samples = config.frame_samples
        self.codebooks = config.quantizer.codebooks
        self.default_codebooks = min(self.codebooks, DEFAULT_CODEBOOKS)
        self.codebook_size = config.quantizer.codebook_size
        self.code_bits = (self.codebook_size - 1).bit_length()
        self._checkpoint = checkpoint
        self.delay_samples = config.delay_samples
        names = (f"quantizer.quantizers.{k}.codebook.weight" for k in range(self.codebooks))
        self.codebook_rows: Floats = np.array([checkpoint.weights[name] for name in names])
        """[codebooks, 1024, code width]: the vector that each code stands for."""

    def __repr__(self) -> str:
        return f"<Model {self.name} ({self.fingerprint}) on {self.backend.name}>"

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate

    @property
    def weights_digest(self) -> str:
        """A hash of all the weights. Unlike `fingerprint`, it changes with the decoder."""
        return self._checkpoint.weights_digest

    @cached_property
    def prior(self) -> Prior | None:
        """Read on first use."""
        return self._find_prior()

    @cached_property
    def predictor(self) -> Predictor | None:
        """The prior in floats on this backend, or else the exact one."""
        return self.prior and (self.backend.predictor(self.prior.checkpoint) or self.prior)

    def require_prior(self, feature: str) -> Prior:
        if self.prior is None:
            raise ModelError(
                f"{feature} needs a prior, and {self.name!r} has none: make one with "
                "`tonewire train prior AUDIO_DIR --model MODEL` and pass it with --prior"
            )
        return self.prior

    def bitrate(self, codebooks: int | None = None) -> float:
        """Bits a second of the bare codes."""
        count = self.default_codebooks if codebooks is None else codebooks
        check_range("codebooks", count, 1, self.codebooks)
        return count * self.code_bits * self.sample_rate / self.frame_samples

    def encoder(
        self,
        codebooks: int | None = None,
        *,
        sample_rate: int | None = None,
        channels: int | None = None,
    ) -> Encoder:
        """Start a stream. With no `codebooks`, it uses all of them."""
        count = self.default_codebooks if codebooks is None else codebooks
        return Encoder(self.config, self.backend, count, *self._format(sample_rate, channels))

    def decoder(self, *, sample_rate: int | None = None, channels: int | None = None) -> Decoder:
        concealer = Concealer(self.codebooks, lambda: self.predictor)
        return Decoder(self.config, self.backend, *self._format(sample_rate, channels), concealer)

    def entropy_coder(self) -> EntropyCoder:
        return EntropyCoder(self.require_prior("entropy coding"))

    def speech_end_detector(self) -> SpeechEndDetector:
        prior = self.require_prior("finding the end of speech")
        return SpeechEndDetector(self.predictor or prior, self.codebooks)

    def encode(
        self,
        audio: ArrayLike,
        codebooks: int | None = None,
        *,
        sample_rate: int | None = None,
        channels: int | None = None,
    ) -> Codes:
        encoder = self.encoder(codebooks, sample_rate=sample_rate, channels=channels)
        encoder.feed(audio)
        return encoder.flush()

    def decode(
        self, codes: ArrayLike, *, sample_rate: int | None = None, channels: int | None = None
    ) -> Floats:
        """Return whole frames, aligned with the audio that was encoded."""
        decoder = self.decoder(sample_rate=sample_rate, channels=channels)
        decoder.feed(codes)
        return decoder.flush()

    def latent(
        self, audio: ArrayLike, *, sample_rate: int | None = None, channels: int | None = None
    ) -> Floats:
        """Return [frames, width]: the encoder's output before the quantizer."""
        encoder = self.encoder(sample_rate=sample_rate, channels=channels)
        encoder.feed(audio)
        encoder.feed_end()
        return drain_latent(encoder)

    def _format(self, sample_rate: int | None, channels: int | None) -> tuple[int, int]:
        return (
            self.sample_rate if sample_rate is None else sample_rate,
            self.channels if channels is None else channels,
        )
