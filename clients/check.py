"""Compares one way of running a model with another, on the bundled speech."""

import time
from dataclasses import dataclass

import numpy as np

from ..codec import Model
from ..codec.arrays import Codes, Floats, with_omitted
from .bench.local import speech

SECONDS = 7


@dataclass(frozen=True)
class Agreement:
    codes_equal: float
    first_codes_equal: float
    """One near-tie changes all the later codes of its frame, but never an earlier one."""
    latent_db: float
    """The error's level against the signal's, as is `decoder_db`."""
    decoder_db: float
    speech_end_error: float | None
    """The largest difference in the prior's logit, if there is a prior."""
    frame_ms: float
    reference_frame_ms: float

    def passes(self, precision: str) -> bool:
        """The limits leave room for each precision's rounding, and little more."""
        limits = {"fp32": (-80, 0.1), "fp16": (-40, 0.3), "int16": (-40, 0.3)}
        limit, eos_limit = limits.get(precision, (-15, 4))
        return (
            max(self.latent_db, self.decoder_db) < limit
            and self.first_codes_equal > 0.6
            and (self.speech_end_error or 0) < eos_limit
        )


def compare(model: Model, reference: Model) -> Agreement:
    audio = speech(SECONDS, model.sample_rate, model.channels)
    (codes, ms) = _stream(model, audio)
    (expected, reference_ms) = _stream(reference, audio)
    predictors = filter(None, (model.predictor, reference.predictor))
    eos = [p.observe(p.new_state(), expected[:, : p.codebooks]) for p in predictors]
    return Agreement(
        codes_equal=float((codes == expected).mean()),
        first_codes_equal=float((codes == expected)[:, 0].mean()),
        latent_db=_error_db(model.latent(audio), reference.latent(audio)),
        decoder_db=_error_db(_steps(model, expected), _steps(reference, expected)),
        speech_end_error=float(np.abs(eos[0] - eos[1]).max()) if eos else None,
        frame_ms=ms,
        reference_frame_ms=reference_ms,
    )


def _stream(model: Model, audio: Floats) -> tuple[Codes, float]:
    """The codes, and the median time to encode and decode a frame."""
    encoder = model.encoder()
    decoder = model.decoder()
    codes = []
    times = []
    for at in range(0, len(audio), model.frame_samples):
        began = time.perf_counter()
        codes.append(encoder.push(audio[at : at + model.frame_samples]))
        decoder.push(codes[-1])
        times.append(1000 * (time.perf_counter() - began))
    return np.concatenate(codes), float(np.median(times))


def _steps(model: Model, codes: Codes) -> Floats:
    """The decoder's output before any vocoder, whose phase amplifies rounding."""
    state = model.backend.new_state(model.config.decoder)
    trust = np.ones((1, 1, model.codebooks), np.float32)
    codes = with_omitted(codes, model.codebooks)
    return np.concatenate(
        [model.backend.decode_steps([state], f[None, None], trust) for f in codes]
    )


def _error_db(ours: Floats, expected: Floats) -> float:
    return float(10 * np.log10(np.mean((ours - expected) ** 2) / expected.var() + 1e-20))
