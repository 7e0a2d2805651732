"""Codes as other programs save them: in `.npy`, `.npz` and `.safetensors`, with any axis first.

Nothing is unpickled, and nothing is allocated on a header's word.
"""

import io
import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from ...arrays import MAX_CODEBOOKS
from ...errors import FormatError
from .speech_models import snac_frames

NPY_COMMENT = b" # tonewire "
MAX_UNPACKED_BYTES = 1 << 28
"""Of an `.npz` file: 23 hours of 32 codebooks, as int64."""

ArrayOrLevels = NDArray[Any] | list[NDArray[Any]]
"""The list is SNAC's three arrays."""

_USUAL_NAMES = ("codes", "audio_codes", "tokens")
_INTEGERS = {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}


@dataclass(frozen=True)
class Axes:
    """What tells an array's codebooks from its frames."""

    codebooks: int | None = None
    """How many there are, if the user has said."""
    most_codebooks: Callable[[], int] = lambda: MAX_CODEBOOKS
    """How many the model has. It is called only when needed, since it may load the model."""
    option: str = "--codebooks "
    """How the user gives `codebooks`."""

    def frames_first(self, array: NDArray[Any], may_be_ours: bool) -> NDArray[Any]:
        """[frames, codebooks] of [K, T], [T, K] or a batch of one. Raises where it is in doubt."""
        shape = list(array.shape)
        is_batch = array.ndim > 2
        while array.ndim > 2 and 1 in array.shape:
            array = array.squeeze(array.shape.index(1))
        if array.ndim != 2:
            raise FormatError(f"the shape {shape} is not that of one recording's codes")
        rows, columns = array.shape
        fits = self._fits(rows), self._fits(columns)
        if fits == (False, False):
            wanted = self.codebooks or f"1 to {self.most_codebooks()}"
            raise FormatError(f"no axis of the shape {shape} can be {wanted} codebooks")
        if fits != (True, True):
            return array.T if fits[0] else array
        # In a batch Mimi, EnCodec and DAC put codebooks first, but CSM puts all of its own last.
        if is_batch and (rows == columns or columns != self.most_codebooks()):
            return array.T
        if array.size == 1 or may_be_ours:
            return array
        if rows == columns:
            advice = "save it as [1, codebooks, frames]"
        else:
            advice = f"say {self.option}{rows} or {self.option}{columns}"
        raise FormatError(f"either axis of the shape {shape} could be the codebooks; {advice}")

    def _fits(self, size: int) -> bool:
        return size == self.codebooks if self.codebooks else 1 <= size <= self.most_codebooks()


def parse_npy(data: bytes) -> tuple[NDArray[Any], dict[str, Any]]:
    """The array, and the record in its header's comment."""
    file = io.BytesIO(data)
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):  # about Python 2's headers, for one
            shape, fortran, dtype = read(file)
        _, _, comment = data[: file.tell()].partition(NPY_COMMENT)
        record = dict(json.loads(comment or b"{}"))
        array = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")
        if array.shape != shape:  # a size of -1
            raise ValueError(f"its shape is {shape}")
    # The header is a Python expression, so nearly any error can come of it.
    except Exception as error:
        raise _not_whole(".npy array of numbers", error) from error
    return array, record


def parse_npz(data: bytes) -> ArrayOrLevels:
    import zipfile  # here, so that other commands start without it

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if any(member.filename.endswith(".pkl") for member in members):
                raise FormatError("is a pickle, which could run code; save it as .npy")
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise FormatError(f"unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
            files = {m.filename: archive.open(m).read(m.file_size) for m in members}
    except FormatError:
        raise
    except Exception as error:  # each compression has errors of its own
        raise _not_whole(".npz file", error) from error
    files = {name.removesuffix(".npy"): file for name, file in files.items()}
    names = [name for name in files if name in _USUAL_NAMES] or files
    return _the_codes({name: parse_npy(files[name])[0] for name in names})


def parse_safetensors(data: bytes) -> ArrayOrLevels:
    try:
        tensors = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise _not_whole(".safetensors file", error) from error
    return _the_codes(
        {
            name: np.frombuffer(tensor["data"], _INTEGERS[tensor["dtype"]]).reshape(tensor["shape"])
            for name, tensor in tensors
            if tensor["dtype"] in _INTEGERS
        }
    )


def _the_codes(arrays: Mapping[str, NDArray[Any]]) -> ArrayOrLevels:
    levels = [array for array in arrays.values() if array.dtype.kind in "iu"]
    if snac_frames(levels) is not None:
        return levels
    names = sorted(name for name, a in arrays.items() if a.dtype.kind in "iu" and a.ndim >= 2)
    names = [name for name in names if name in _USUAL_NAMES] or names
    if len(names) == 1:
        return arrays[names[0]]
    if not names:
        raise FormatError("holds no matrix of integers")
    raise FormatError(f'the codes could be any of {names!r:.200}; name the right one "codes"')


def _not_whole(what: str, error: Exception) -> FormatError:
    cause = str(error).partition("\n")[0][:100]
    return FormatError(f"not a whole {what} ({cause})")
