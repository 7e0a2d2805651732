"""Streams that move together, in the array layout of Kyutai's packages. Both stand-ins use it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...codec import Decoder, Encoder, InputError, Model, drain_decoders, drain_encoders
from ...codec.arrays import Codes, Floats, as_audio, as_codes, check_range
from ...codec.encoder import drain_latents

_MAX_BATCH = 4096


class StreamBatch:
    """An encoder and a decoder for each item, made on first use. `copy.deepcopy` forks them.

    Audio is [batch, channels, samples], and codes are [batch, codebooks, frames]. A call that is
    refused moves no stream.
    """

    def __init__(self, model: Model, size: int) -> None:
        self.active = np.ones(check_range("the batch size", size, 1, _MAX_BATCH), bool)
        """An inactive item stays where it is, and its results are zeros."""
        self._model = model
        self._encoders: dict[int, Encoder] = {}
        self._decoders: dict[int, Decoder] = {}

    def reset(self, items: NDArray[np.bool_]) -> None:
        for item in np.flatnonzero(items).tolist():
            self._encoders.pop(item, None)
            self._decoders.pop(item, None)

    def encode(self, audio: NDArray[Any], codebooks: int, *, end: bool = False) -> Codes:
        """The frames that are now complete. With `end`, a last partial one too."""
        encoders = self._fed_encoders(audio, end)
        for encoder in encoders:
            encoder.codebooks = codebooks
        frames = audio.shape[2] // self._model.frame_samples
        return self._stacked(drain_encoders(encoders), np.zeros((frames, codebooks), np.int64))

    def latent(self, audio: NDArray[Any], *, end: bool = False) -> Floats:
        """`encode` up to the quantizer: [batch, width, frames]."""
        model = self._model
        latents = drain_latents(self._fed_encoders(audio, end))
        shape = audio.shape[2] // model.frame_samples, model.config.quantizer.in_width
        return self._stacked(latents, np.zeros(shape, np.float32))

    def decode(self, codes: NDArray[Any]) -> Floats:
        model = self._model
        items = self._items(codes, "codes", "codebooks, frames")
        checked = [as_codes(codes[i].T, model.codebooks, model.codebook_size) for i in items]
        for item, frames in zip(items, checked, strict=True):
            if item not in self._decoders:
                self._decoders[item] = model.decoder()
            self._decoders[item].feed(frames)
        silence = np.zeros((codes.shape[2] * model.frame_samples, model.channels), np.float32)
        return self._stacked(drain_decoders([self._decoders[item] for item in items]), silence)

    def _fed_encoders(self, audio: NDArray[Any], end: bool) -> list[Encoder]:
        model = self._model
        items = self._items(audio, "audio", f"{model.channels}, samples")
        if audio.shape[1] != model.channels:
            raise InputError(f"audio must have {model.channels} channel, not {audio.shape[1]}")
        checked = [as_audio(audio[item].T, model.channels) for item in items]
        for item, samples in zip(items, checked, strict=True):
            if item not in self._encoders:
                self._encoders[item] = model.encoder()
            self._encoders[item].feed(samples)
            if end:
                self._encoders[item].feed_end()
        return [self._encoders[item] for item in items]

    def _items(self, array: NDArray[Any], name: str, axes: str) -> list[int]:
        if array.ndim != 3 or len(array) != len(self.active):
            shape = f"[{len(self.active)} (the batch), {axes}]"
            raise InputError(f"{name} must have shape {shape}, not {list(array.shape)}")
        return [*map(int, np.flatnonzero(self.active))]

    def _stacked(self, results: list[NDArray[Any]], nothing: NDArray[Any]) -> NDArray[Any]:
        """Each active item's [time, width] -> [batch, width, time]. `nothing` is for none."""
        like = results[0] if results else nothing
        stacked = np.zeros((len(self.active), *like.T.shape), like.dtype)
        for item, result in zip(np.flatnonzero(self.active), results, strict=True):
            stacked[item] = result.T
        return stacked


def require_mimi(model: Model) -> Model:
    if model.checkpoint.raw_config["model_type"] != "mimi":
        raise InputError(f"{model.name!r} is not a Mimi model")
    return model
