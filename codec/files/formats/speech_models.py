"""What speech models put among their codes, and a codec would play as noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import from_levels
from ...errors import FormatError

_MOSHI_ROWS = (9, 17)  # text, and then 8 codebooks for each of one or two talkers
_MOSHI_LAST_AUDIO_ID = 2048
_MOSHI_TEXT_PADDING = 3
_SNAC_LEVELS = (1, 2, 4)  # the codes in a frame, at each of its three rates
_LEAST_MARK_CODEBOOKS = 4  # with fewer, a frame of zeros can be sound


def snac_frames(data: Any) -> NDArray[Any] | None:
    """[frames, 7] if `data` is three arrays in any order, sized as SNAC's package gives them."""
    if not isinstance(data, list) or len(data) != len(_SNAC_LEVELS):
        return None
    levels = sorted(map(np.asarray, data), key=np.size)
    if not levels[0].size or [x.size / levels[0].size for x in levels] != list(_SNAC_LEVELS):
        return None
    return np.asarray(from_levels(levels, _SNAC_LEVELS))


def refuse_text_row(codes: NDArray[Any]) -> None:
    """For [frames, rows]. Moshi's text is mostly padding, and has more ids than any codebook."""
    if codes.shape[1] not in _MOSHI_ROWS or codes.dtype.kind not in "iu" or not len(codes):
        return
    padding = (codes == _MOSHI_TEXT_PADDING).mean(axis=0)
    is_beyond = codes.max(axis=0) > _MOSHI_LAST_AUDIO_ID
    if padding[0] >= 0.25 > padding[1:].max() or (is_beyond[0] and not is_beyond[1:].any()):
        raise FormatError(
            f"the first of its {codes.shape[1]} rows is Moshi's text row, not a codebook; "
            "save only the audio rows, as in tokens[:, 1:9]"
        )


def without_end_marks(codes: NDArray[Any]) -> NDArray[Any]:
    """For [frames, codebooks]. CSM ends speech with a frame of zeros, and pads with more."""
    if codes.shape[1] < _LEAST_MARK_CODEBOOKS or codes.dtype.kind not in "iu" or not codes.any():
        return codes
    return np.asarray(codes[codes.any(axis=1)])
