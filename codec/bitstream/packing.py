"""Ten bits a code, most significant first, frame after frame, zero-padded to a whole byte."""

import numpy as np

from ..arrays import CODE_BITS, Codes
from ..errors import FormatError

_PLACES = 1 << np.arange(CODE_BITS - 1, -1, -1, dtype=np.uint16)


def packed_size(frames: int, codebooks: int) -> int:
    return -(-frames * codebooks * CODE_BITS // 8)


def pack_codes(codes: Codes) -> bytes:
    return np.packbits(codes.astype(np.uint16).reshape(-1, 1) & _PLACES != 0).tobytes()


def unpack_codes(data: bytes, codebooks: int) -> Codes:
    """The padding is shorter than a code, so the length gives the number of frames."""
    frames = len(data) * 8 // (codebooks * CODE_BITS)
    bits = np.unpackbits(np.frombuffer(data, np.uint8))
    used = frames * codebooks * CODE_BITS
    if len(data) != packed_size(frames, codebooks) or bits[used:].any():
        raise FormatError(
            f"truncated codes: {len(data)} bytes are not whole frames of {codebooks} codes"
        )
    codes = bits[:used].reshape(frames, codebooks, CODE_BITS) @ _PLACES
    return np.asarray(codes, np.int64)
