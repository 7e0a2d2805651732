"""A stand-in for the Mimi of the `moshi` package, which CSM and Kyutai's programs use.

    from tonewire.clients.integrations.moshi import get_mimi  # was moshi.models.loaders

It is for inference: it has no parameters, and no gradient passes through it.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...codec import InputError, Model, ModelError, load
from ...codec.arrays import as_array, check_range
from ...codec.errors import require_extra
from ...codec.spec.registry import ModelSpec
from .stream_batch import StreamBatch, require_mimi

require_extra("torch", "the stand-in for moshi", "torch")

import torch  # noqa: E402
from torch import Tensor  # noqa: E402

# The settings of a `mimi_config` that change the arithmetic but not the shapes of the weights.
_IMPLEMENTED = {
    "sample_rate": 24_000,
    "frame_rate": 12.5,
    "activation": "ELU",
    "causal": True,
    "pad_mode": "constant",
    "num_heads": 8,
    "context": 250,
    "max_period": 10_000,
    "positional_embedding": "rope",
    "norm": ("none", "layer_norm"),
}


def get_mimi(
    filename: ModelSpec | None,
    mimi_config: Mapping[str, Any] | torch.device | str | None = None,
    device: torch.device | str | int = "cpu",
    num_codebooks: int = 8,
    **options: Any,
) -> "MimiModel":
    """Load Mimi, with the arguments of `moshi.models.loaders.get_mimi`.

    Args:
        filename: Moshi's `tokenizer-*.safetensors`, or any Mimi that `codec.load` takes. None
            gives `kyutai/mimi`, where `moshi` gives random weights.
        mimi_config: Only checked: it must describe the published architecture. Up to 0.2.11,
            `moshi` had no such argument, and so a device in this place is taken as it was there.
        device: Where it runs. Results are always on the device of their input.
        num_codebooks: The codes a frame that `encode` gives.
        options: More of `codec.load`'s, such as `precision` and `threads`.

    Example:
        mimi = get_mimi("tokenizer-e351c8d8-checkpoint125.safetensors")
        with mimi.streaming(1):
            audio = mimi.decode(mimi.encode(torch.zeros(1, 1, mimi.frame_size)))
    """
    if isinstance(mimi_config, torch.device | str):
        num_codebooks = device if isinstance(device, int) else num_codebooks
        device = mimi_config
        mimi_config = None
    _check_config(mimi_config or {})
    model = load("kyutai/mimi" if filename is None else filename, device=str(device), **options)
    return MimiModel(require_mimi(model), num_codebooks)


def _check_config(section: Mapping[str, Any]) -> None:
    for key, value in section.items():
        implemented = _IMPLEMENTED.get(key, value)
        if isinstance(value, Mapping):
            _check_config(value)
        elif value != implemented and not (isinstance(implemented, tuple) and value in implemented):
            raise ModelError(f"mimi_config: {key} = {value!r:.40} is not implemented")


class MimiModel(torch.nn.Module):
    """Audio is [batch, 1, samples] at 24 kHz, and codes are [batch, codebooks, frames].

    Outside `streaming`, each call is a whole recording.

    Attributes:
        model: The `codec.Model` underneath, for files and rooms.
    """

    def __init__(self, model: Model, num_codebooks: int = 8) -> None:
        super().__init__()
        self.model = model
        self.sample_rate = model.sample_rate
        self.frame_size = model.frame_samples
        self.frame_rate = model.sample_rate / model.frame_samples
        self.channels = model.channels
        self.dimension = model.config.quantizer.in_width
        self.cardinality = model.codebook_size
        self.total_codebooks = model.codebooks
        self._streams: StreamBatch | None = None
        self.set_num_codebooks(num_codebooks)
        self.eval()

    def set_num_codebooks(self, n: int) -> None:
        self.num_codebooks = check_range("num_codebooks", n, 1, self.total_codebooks)

    def encode(self, x: Tensor) -> Tensor:
        """While streaming it takes whole frames. Otherwise the last is completed with zeros."""
        audio = self._audio(x)
        codes = self._batch(audio).encode(audio, self.num_codebooks, end=not self.is_streaming)
        return torch.from_numpy(codes).to(x.device)

    def decode(self, codes: Tensor) -> Tensor:
        """Any number of codebooks, whatever `num_codebooks` is."""
        array = as_array(codes, "codes")
        return torch.from_numpy(self._batch(array).decode(array)).to(codes.device)

    def encode_to_latent(self, x: Tensor, quantize: bool = True) -> Tensor:
        """[batch, dimension, frames]: the quantizer's output, or else its input."""
        if quantize:
            return self.decode_latent(self.encode(x))
        audio = self._audio(x)
        latent = self._batch(audio).latent(audio, end=not self.is_streaming)
        return torch.from_numpy(latent).to(x.device)

    def decode_latent(self, codes: Tensor) -> Tensor:
        """Codes to the quantizer's output, [batch, dimension, frames]."""
        if codes.ndim != 3:
            shape = "[batch, codebooks, frames]"
            raise InputError(f"codes must have shape {shape}, not {list(codes.shape)}")
        vectors = np.array([self.model.embed(item.T).T for item in codes])
        return torch.from_numpy(vectors).to(codes.device)

    @property
    def is_streaming(self) -> bool:
        return self._streams is not None

    def streaming(self, batch_size: int) -> ExitStack:
        """Start streaming at once. Leaving the result, as a context manager, stops it."""
        self.streaming_forever(batch_size)
        stack = ExitStack()
        stack.callback(setattr, self, "_streams", None)
        return stack

    def streaming_forever(self, batch_size: int) -> None:
        if self.is_streaming:
            raise InputError("this Mimi is streaming already")
        self._streams = StreamBatch(self.model, batch_size)

    def reset_streaming(self, reset_mask: Tensor | None = None) -> None:
        """Start these items afresh, by default all. That also sets them in the execution mask."""
        streams = self._require_streams()
        items = np.ones_like(streams.active) if reset_mask is None else self._mask(reset_mask)
        streams.reset(items)
        streams.active |= items

    def set_exec_mask(self, exec_mask: Tensor) -> None:
        """From now on the other items stay where they are, cost nothing, and give zeros."""
        self._require_streams().active = self._mask(exec_mask)

    def get_streaming_state(self) -> dict[str, Any]:
        """The live state, as in `moshi`. To come back to this moment, keep a `copy.deepcopy`."""
        return {"": self._streams}

    def set_streaming_state(self, state: Mapping[str, Any]) -> None:
        if set(state) != {""} or not isinstance(state[""], StreamBatch | None):
            raise InputError("this is not a state from this class's get_streaming_state()")
        self._streams = state[""]

    def _audio(self, x: Tensor) -> NDArray[Any]:
        audio = as_array(x, "audio")
        if self.is_streaming and audio.ndim == 3 and audio.shape[2] % self.frame_size:
            raise InputError(
                f"while streaming, audio must be whole frames of {self.frame_size} samples, "
                f"not {audio.shape[2]}"
            )
        return audio

    def _batch(self, array: NDArray[Any]) -> StreamBatch:
        return self._streams or StreamBatch(self.model, len(array) if array.ndim == 3 else 1)

    def _require_streams(self) -> StreamBatch:
        if self._streams is None:
            raise InputError("this Mimi is not streaming; call streaming(batch_size) first")
        return self._streams

    def _mask(self, mask: Tensor) -> NDArray[np.bool_]:
        items = as_array(mask, "a mask")
        size = len(self._require_streams().active)
        if items.shape != (size,) or items.dtype != bool:
            raise InputError(f"a mask must be {size} booleans, one for each item of the batch")
        return items.copy()
