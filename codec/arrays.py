"""Array types, and the checks that callers' data passes before it touches any state."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError, ScaleWarning

Floats = NDArray[np.float32]
Codes = NDArray[np.int64]
_Scalar = TypeVar("_Scalar", bound=np.generic)

CODE_BITS = 10
"""A code's width wherever a format states none: version 1 of `.twr`, and priors."""
CODEBOOK_SIZE = 1 << CODE_BITS
MAX_CODE_BITS = 12
MAX_CODEBOOKS = 32
DEFAULT_CODEBOOKS = 16
MAX_CHANNELS = 1024
MIN_RATE = 1_000
MAX_RATE = 384_000
MAX_PLAUSIBLE_SAMPLE = 64.0  # 36 dB over full scale; beyond it, floats were never scaled to ±1
MAX_SAMPLE = 1e6  # far above any overshoot, and far below where a power overflows float32

_NAMED_IDS = 5
_BATCH_HINT = "for a batch of recordings, use tonewire.codec.nn.Codec"

OMITTED = -1
"""In place of a code: this codebook was not sent."""


def check_range(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is an integer in `low..high`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | Integral)
        or not low <= int(value) <= high
    ):
        raise InputError(f"{name} must be an integer from {low} to {high}, not {value!r:.40}")
    return int(value)


def as_array(data: Any, name: str) -> NDArray[Any]:
    """`np.asarray`, for torch tensors on any device too. `name` is for the error."""
    if hasattr(data, "detach"):  # a torch tensor, recognised without importing torch
        data = data.detach().cpu()
        data = (data.float() if data.is_floating_point() else data).numpy()
    try:
        return np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} must be a rectangular array") from error


def as_audio(data: ArrayLike, channels: int) -> Floats:
    """Return `data` as float32 [samples, channels]. Mono may also come as [samples]."""
    audio = as_array(data, "audio")
    if audio.dtype.kind != "f":
        raise InputError(f"audio must be floating point in [-1, 1], not {audio.dtype}")
    if audio.ndim == 1 and channels == 1:
        audio = audio[:, None]
    if audio.ndim == 3:
        raise InputError(f"audio must have shape [samples, {channels}]; {_BATCH_HINT}")
    if audio.ndim != 2 or audio.shape[1] != channels:
        transposed = audio.ndim == 2 and audio.shape[0] == channels
        hint = "it looks transposed" if transposed else "pass channels= for another count"
        if audio.ndim == 2 and 1 < len(audio) < audio.shape[1]:
            hint += f", or {_BATCH_HINT}"
        raise InputError(
            f"audio must have shape [samples, {channels}], not {list(audio.shape)}; {hint}"
        )
    peak = float(np.abs(audio).max(initial=0))
    if not math.isfinite(peak):
        raise InputError("audio holds NaN or infinite samples")
    if peak > MAX_PLAUSIBLE_SAMPLE:
        raise ScaleWarning(
            f"audio holds a sample of {peak:.3g}, and samples belong in [-1, 1]; "
            "if it is at int16 scale, divide it by 32768"
        )
    return audio.astype(np.float32, copy=False)


def as_codes(
    data: ArrayLike, max_codebooks: int = MAX_CODEBOOKS, codebook_size: int = 1 << MAX_CODE_BITS
) -> Codes:
    """Return `data` as int64 [frames, codebooks]."""
    codes = as_array(data, "codes")
    if codes.dtype.kind not in "iu":
        raise InputError(f"codes must be integers, not {codes.dtype}")
    if codes.ndim != 2:
        hint = f"; {_BATCH_HINT}" if codes.ndim == 3 else ""
        raise InputError(
            f"codes must have shape [frames, codebooks], not {list(codes.shape)}{hint}"
        )
    frames, codebooks = codes.shape
    if not 1 <= codebooks <= max_codebooks:
        transposed = codebooks > max_codebooks >= frames > 0
        raise InputError(
            f"codes must have 1 to {max_codebooks} codebooks, not {codebooks}"
            + ("; the array looks transposed (expected [frames, codebooks])" if transposed else "")
        )
    if frames and not 0 <= codes.min() <= codes.max() < codebook_size:
        raise outside_the_codebook(codes[(codes < 0) | (codes >= codebook_size)], codebook_size)
    return codes.astype(np.int64, copy=False)


def from_levels(data: Any, level_codes: Sequence[int]) -> Any:
    """[frames, codebooks] from one array for each rate, as SNAC's package gives its codes.

    Args:
        data: Arrays of [codes] or [1, codes], coarsest first. Anything else is returned as it is.
        level_codes: How many codes each has in a frame.
    """
    if not isinstance(data, list | tuple) or not 1 < len(data) == len(level_codes):
        return data
    levels = [as_array(level, "codes") for level in data]
    if len({level.shape for level in levels}) == 1 and levels[0].ndim == 1 and levels[0].size:
        return data  # these are frames
    frames = levels[0].size // level_codes[0]
    for level, count in zip(levels, level_codes, strict=True):
        if level.shape not in ((frames * count,), (1, frames * count)):
            shapes = ", ".join(str(list(level.shape)) for level in levels)
            raise InputError(
                f"the levels of one recording's codes have {', '.join(map(str, level_codes))} "
                f"for each frame, so they cannot have the shapes {shapes}"
            )
    return np.hstack([x.reshape(frames, n) for x, n in zip(levels, level_codes, strict=True)])


def outside_the_codebook(ids: ArrayLike, codebook_size: int) -> InputError:
    distinct = np.unique(ids).tolist()
    named = ", ".join(map(str, distinct[:_NAMED_IDS])) + " and more" * (len(distinct) > _NAMED_IDS)
    return InputError(
        f"codes must be in 0..{codebook_size - 1}, found {named}; a speech model's special ids, "
        "such as padding, start and end, stand for no sound: leave their frames out"
    )


def as_frames(data: ArrayLike, codebooks: int, codebook_size: int) -> Codes:
    """`as_codes` for exactly `codebooks`, which leaves no doubt about which axis is which."""
    codes = as_array(data, "codes")
    if codes.ndim != 2 or codes.shape[1] != codebooks:
        hint = ""
        if codes.shape == (codebooks,):
            hint = "; for one frame, pass codes[None]"
        elif codes.ndim in (2, 3) and codes.shape[:-1] in ((codebooks,), (1, codebooks)):
            hint = f"; it looks transposed, so pass codes{'[0]' * (codes.ndim - 2)}.T"
        raise InputError(
            f"this decoder takes {codebooks} codebooks: codes must have shape "
            f"[frames, {codebooks}], not {list(codes.shape)}{hint}"
        )
    return as_codes(codes, codebooks, codebook_size)


def as_latent(data: ArrayLike, width: int) -> Floats:
    """Return `data` as float32 [frames, width]."""
    latent = as_array(data, "a latent")
    if latent.dtype.kind != "f":
        raise InputError(f"a latent must be floating point, not {latent.dtype}")
    if latent.ndim != 2 or latent.shape[1] != width:
        raise InputError(f"a latent must have shape [frames, {width}], not {list(latent.shape)}")
    if not float(np.abs(latent).max(initial=0)) <= MAX_SAMPLE:
        raise InputError(f"a latent must hold no NaN, and no value beyond ±{MAX_SAMPLE:g}")
    return latent.astype(np.float32, copy=False)


def joined(pieces: Sequence[NDArray[_Scalar]]) -> NDArray[_Scalar]:
    """`np.concatenate`, but a lone piece, which is what a live frame makes, is not copied."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def with_omitted(codes: Codes, codebooks: int) -> Codes:
    """Widen [frames, some codebooks] to [frames, `codebooks`]."""
    rows = np.full((len(codes), codebooks), OMITTED)
    rows[:, : codes.shape[1]] = codes
    return rows


def remix(audio: Floats, channels: int) -> Floats:
    """Change the channel count of [samples, any]: average to mono, then repeat."""
    if audio.shape[1] == channels:
        return audio
    return np.repeat(audio.mean(axis=1, keepdims=True), channels, axis=1)


def faded_in(audio: Floats, sample_rate: int) -> Floats:
    """[samples, channels], rising from silence over its first 10 ms."""
    ramp = np.minimum(np.arange(len(audio), dtype=np.float32) * (100 / sample_rate), 1)
    return np.asarray(audio * ramp[:, None])
