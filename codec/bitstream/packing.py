"""Codes as bits: most significant first, frame after frame, zero-padded to a whole byte."""

import numpy as np
from numpy.typing import NDArray

from ..arrays import CODE_BITS, Codes
from ..errors import FormatError


def _place_values(code_bits: int) -> NDArray[np.integer]:
    return 1 << np.arange(code_bits - 1, -1, -1, dtype=np.uint16)


def packed_size(frames: int, codebooks: int, code_bits: int = CODE_BITS) -> int:
    return -(-frames * codebooks * code_bits // 8)


def pack_codes(codes: Codes, code_bits: int = CODE_BITS) -> bytes:
    if len(codes) == 1:  # a live frame, for which NumPy's overhead would be most of the time
        number = 0
        for code in codes[0].tolist():
            number = number << code_bits | code
        size = packed_size(1, codes.size, code_bits)
        return (number << 8 * size - codes.size * code_bits).to_bytes(size)
    bits = codes.astype(np.uint16).reshape(-1, 1) & _place_values(code_bits) != 0
    return np.packbits(bits).tobytes()


def unpack_codes(data: bytes, codebooks: int, code_bits: int = CODE_BITS) -> Codes:
    """The padding is shorter than a code, so the length gives the number of frames."""
    frames = len(data) * 8 // (codebooks * code_bits)
    spare_bits = 8 * len(data) - frames * codebooks * code_bits
    if spare_bits >= 8 or int.from_bytes(data[-1:]) % (1 << spare_bits):
        raise FormatError(
            f"truncated codes: {len(data)} bytes are not whole frames of {codebooks} codes"
        )
    return read_codes(data, frames, codebooks, code_bits)


def read_codes(data: bytes, frames: int, codebooks: int, code_bits: int) -> Codes:
    """[frames, codebooks] from any bytes. Where they end too soon, zeros follow."""
    padded = bytes(data).ljust(packed_size(frames, codebooks, code_bits), b"\0")
    bits = np.unpackbits(np.frombuffer(padded, np.uint8), count=frames * codebooks * code_bits)
    codes = bits.reshape(frames, codebooks, code_bits) @ _place_values(code_bits)
    return np.asarray(codes, np.int64)
