"""A loaded model: shared weights, from which any number of streams are made."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import DEFAULT_CODEBOOKS, Codes, Floats, as_codes, check_range, from_levels
from .backends import Backend
from .decoder import Decoder
from .dsp.quantizer import embed
from .encoder import Encoder
from .errors import ModelError
from .prior.conceal import Concealer
from .prior.entropy import EntropyCoder
from .prior.exact import Prior
from .prior.speech_end import SpeechEndDetector
from .spec.checkpoint import Checkpoint
from .spec.predictor import Predictor
from .spec.registry import KNOWN_MODELS, by_fingerprint


class Model:
    """Made by `load`. Safe to share between threads. It pickles by reference, and loads again.

    Audio is float [samples, channels] in [-1, 1], at the model's rate and channel count unless
    `sample_rate` or `channels` says otherwise. Codes are integers [frames, codebooks].

    Attributes:
        name: Its registered name, or that of its folder.
        fingerprint: 16 hex digits. Models that share them understand each other's codes.
        sample_rate, channels: The audio that it works on.
        frame_samples: Samples a channel in one frame, at `sample_rate`.
        delay_samples: How far a decoder's output lags behind its frames.
        lookahead_samples: For a model that is not causal, how long a stream waits for what
            follows, once in the encoder and once more in the decoder. Unlike the delay, it adds
            no frames to a recording.
        codebooks, default_codebooks: The most codes in a frame, and how many are used unasked.
        codebook_size, code_bits: A code is below the first, and is stored in the second.
    """

    def __init__(
        self,
        name: str,
        checkpoint: Checkpoint,
        backend: Backend[Any],
        find_prior: Callable[[], Prior | None] = lambda: None,
        load_again: Callable[[str], "Model"] | None = None,
        *,
        is_named: bool = False,
        is_pinned: bool = False,
    ) -> None:
        config = checkpoint.config
        self.name = name
        self.fingerprint = checkpoint.fingerprint
        self.checkpoint = checkpoint
        self.config = config
        self.backend = backend
        self.sample_rate = config.sample_rate
        self.channels = config.channels
        self.frame_samples = config.frame_samples
        self.delay_samples = config.delay_samples
        self.lookahead_samples = config.lookahead_samples
        self.codebooks = config.quantizer.codebooks
        self.default_codebooks = min(self.codebooks, DEFAULT_CODEBOOKS)
        self.codebook_size = config.quantizer.codebook_size
        self.code_bits = (self.codebook_size - 1).bit_length()
        self._find_prior = find_prior
        self._load_again = load_again
        self._is_named = is_named
        self._is_pinned = is_pinned

    def __repr__(self) -> str:
        return f"<Model {self.name} ({self.fingerprint}) on {self.backend.name}>"

    def __deepcopy__(self, _: object) -> Self:
        """It is immutable, so whatever holds one is copied without loading it again."""
        return self

    def __reduce__(self) -> tuple[Callable[[str], "Model"], tuple[str]]:
        if self._load_again is None:
            raise TypeError("only a model from codec.load() can be pickled")
        return self._load_again, (self.weights_digest,)

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate

    @property
    def weights_digest(self) -> str:
        """A hash of the config and of all the weights, the phase network's too.

        `fingerprint` covers only the quantizer, so it stays the same when the rest is retrained.
        """
        return self.checkpoint.weights_digest

    @property
    def encoder_digest(self) -> str:
        """The same without the decoder's weights: it changes when the codes may."""
        return self.checkpoint.encoder_digest

    @property
    def decoder_digest(self) -> str:
        """The same without the encoder's weights: it changes when the sound may."""
        return self.checkpoint.decoder_digest

    @property
    def is_published(self) -> bool:
        """Whether these are exactly the published weights of a model that has a name here."""
        return self._is_pinned or any(
            self.weights_digest in m.weights_digests for m in KNOWN_MODELS
        )

    @cached_property
    def stored_name(self) -> str:
        """What files of its codes call it.

        A retrained model can share a published one's fingerprint, so files go by the name too.
        Only the published weights get the published name, in whichever folder they lie.
        """
        if self._is_named or (known := by_fingerprint(self.fingerprint)) is None:
            return self.name
        if self.is_published:
            return known.name
        return f"./{self.name}" if known.is_called(self.name) else self.name

    @cached_property
    def codebook_rows(self) -> Floats:
        """[codebooks, codebook_size, code width]: the vector that each code stands for."""
        names = map(self.config.quantizer.codebook_name, range(self.codebooks))
        return np.array([self.checkpoint.weights[name] for name in names])

    @cached_property
    def prior(self) -> Prior | None:
        """Read on first use."""
        return self._find_prior()

    @cached_property
    def predictor(self) -> Predictor | None:
        """The prior in floats on this backend, or else the exact one."""
        if self.prior is None:
            return None
        return self.backend.predictor(self.prior.checkpoint) or self.prior.fastest

    def require_prior(self, feature: str) -> Prior:
        """The prior, or a `ModelError` that says how to get one for `feature`."""
        if self.prior is None:
            raise ModelError(
                f"{feature} needs a prior, and {self.name!r} has none",
                advice="make one with `tonewire train prior AUDIO_DIR --model MODEL` "
                "and pass it with --prior",
            )
        return self.prior

    def bitrate(self, codebooks: int | None = None) -> float:
        """Bits a second of the bare codes, by default at `default_codebooks`."""
        count = self.default_codebooks if codebooks is None else codebooks
        check_range("codebooks", count, 1, self.codebooks)
        return count * self.code_bits * self.sample_rate / self.frame_samples

    def encoder(
        self,
        codebooks: int | None = None,
        *,
        sample_rate: int | None = None,
        channels: int | None = None,
        beam: int = 1,
    ) -> Encoder:
        """Start a stream of audio. The arguments are those of `encode`."""
        count = self.default_codebooks if codebooks is None else codebooks
        layout = self._format(sample_rate, channels)
        return Encoder(self.checkpoint, self.backend, count, beam, *layout)

    def decoder(
        self,
        codebooks: int | None = None,
        *,
        sample_rate: int | None = None,
        channels: int | None = None,
    ) -> Decoder:
        """Start a stream of codes. The arguments are those of `decode`."""
        layout = self._format(sample_rate, channels)
        concealer = Concealer(self.codebooks, lambda: self.predictor)
        return Decoder(self.checkpoint, self.backend, codebooks, *layout, concealer)

    def entropy_coder(self) -> EntropyCoder:
        """Start one end of an entropy-coded stream. With no prior, this raises `ModelError`."""
        return EntropyCoder(self.require_prior("entropy coding"))

    def speech_end_detector(self) -> SpeechEndDetector:
        """Watch a stream for its talker to stop. With no prior, this raises `ModelError`."""
        prior = self.require_prior("finding the end of speech")
        return SpeechEndDetector(self.predictor or prior, self.codebooks, self.codebook_size)

    def encode(
        self,
        audio: ArrayLike,
        codebooks: int | None = None,
        *,
        sample_rate: int | None = None,
        channels: int | None = None,
        beam: int = 1,
    ) -> Codes:
        """Encode a whole recording, padded with zeros so that its last sample survives.

        Args:
            audio: Float [samples, channels] in [-1, 1]. Mono may be [samples].
            codebooks: Codes a frame, from 1 to `codebooks`. Default: `default_codebooks`.
            sample_rate: The audio's, from 1,000 to 384,000. Default: the model's.
            channels: The audio's. Default: the model's. Any other count is mixed to mono.
            beam: How many paths to search through the codebooks, up to 256. More sound better on
                any decoder, but only 1 gives the tokens that speech models were trained on.

        Returns:
            int64 [frames, codebooks].

        Raises:
            InputError: The audio has the wrong shape or type or is not finite, or a setting is
                out of range.

        Example:
            codes = model.encode(audio, codebooks=8, sample_rate=44100, channels=2)
        """
        encoder = self.encoder(codebooks, sample_rate=sample_rate, channels=channels, beam=beam)
        encoder.feed(audio)
        return encoder.flush()

    def decode(
        self,
        codes: ArrayLike,
        codebooks: int | None = None,
        *,
        sample_rate: int | None = None,
        channels: int | None = None,
    ) -> Floats:
        """Decode a whole recording.

        Args:
            codes: Integers [frames, codebooks], each below `codebook_size`. SNAC's may also be
                the three arrays that its own package gives.
            codebooks: If given, frames of any other count are refused. So is a speech model's
                [codebooks, frames], which could otherwise pass for [frames, codebooks].
            sample_rate: The rate to return. Default: the model's.
            channels: The channel count to return. Default: the model's.

        Returns:
            float32 [samples, channels]: whole frames, aligned with the audio that was encoded.

        Raises:
            InputError: The codes have the wrong shape or type, or are out of range.

        Example:
            decoded = model.decode(codes, sample_rate=44100)[: len(audio)]
        """
        decoder = self.decoder(codebooks, sample_rate=sample_rate, channels=channels)
        decoder.feed(codes)
        return decoder.flush()

    def latent(
        self, audio: ArrayLike, *, sample_rate: int | None = None, channels: int | None = None
    ) -> Floats:
        """Like `encode`, but return [frames, width]: the encoder's output before the quantizer."""
        encoder = self.encoder(1, sample_rate=sample_rate, channels=channels)
        encoder.feed(audio)
        return encoder.flush_latent()

    def embed(self, codes: ArrayLike) -> Floats:
        """Codes to [frames, width]: the quantizer's output, which is the decoder's input."""
        codes = from_levels(codes, self.config.level_codes)
        return embed(self.checkpoint, as_codes(codes, self.codebooks, self.codebook_size))

    def _format(self, sample_rate: int | None, channels: int | None) -> tuple[int, int]:
        return (
            self.sample_rate if sample_rate is None else sample_rate,
            self.channels if channels is None else channels,
        )
