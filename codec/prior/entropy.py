"""Codes in fewer bytes: the exact prior's counts drive a range coder."""

from copy import copy, deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Codes, as_codes, check_range, with_omitted
from ..bitstream.packing import pack_codes, packed_size, read_codes
from ..bitstream.range_coder import RangeEncoder
from ..wire.packets import CodedPacket, Packet, wire_code_bits
from .exact import Prior

_MAX_FRAMES = 1 << 24


class EntropyCoder:
    """One end of a stream. Both ends must pass every frame through theirs, in the same order.

    Codebooks past those that the prior knows are stored plain, ahead of the coded ones.

    Example:
        data = model.entropy_coder().encode(codes)
        same = model.entropy_coder().decode(data, *codes.shape)
    """

    def __init__(self, prior: Prior) -> None:
        self._prior = prior.fastest
        self._state: Any = self._prior.new_state()
        self._config = prior.config
        self._code_bits = wire_code_bits(prior.config.codebook_size)

    def encode(self, codes: ArrayLike) -> bytes:
        """[frames, codebooks] -> bytes that `decode` needs only that shape to read."""
        known, plain = self._split(codes)
        encoder = RangeEncoder()
        for interval in self._prior.intervals(self._state, known).tolist():
            encoder.put(*interval)
        return (pack_codes(plain, self._code_bits) if plain.size else b"") + encoder.finish()

    def decode(self, data: bytes, frames: int, codebooks: int) -> Codes:
        """Return [frames, codebooks]. Any bytes give some codes: damage is not noticed here."""
        codebooks = check_range("codebooks", codebooks, 1, self._config.most_codebooks)
        frames = check_range("frames", frames, 0, _MAX_FRAMES)
        plain_codebooks = max(codebooks - self._config.codebooks, 0)
        size = packed_size(frames, plain_codebooks, self._code_bits)
        known = self._prior.decode(self._state, data[size:], frames, codebooks - plain_codebooks)
        if not plain_codebooks:
            return known
        plain = read_codes(data[:size], frames, plain_codebooks, self._code_bits)
        return np.hstack([known, plain])

    def decode_start(self, data: bytes, frames: int, codebooks: int) -> Codes:
        """The first frames of `decode`, from only the first of its bytes. This ends the stream.

        The missing bytes lay between all zeros and all ones, so frames on which those agree are
        the true ones.
        """
        twin = copy(self)
        twin._state = deepcopy(self._state)
        ones = b"\xff" * packed_size(frames, codebooks, self._code_bits)
        low = twin.decode(data + bytes(len(ones)), frames, codebooks)
        high = self.decode(data + ones, frames, codebooks)
        return low[np.logical_and.accumulate((low == high).all(axis=1))]

    def skip(self, codes: ArrayLike) -> None:
        """Pass frames that travelled plain."""
        if len(known := self._split(codes)[0]):
            self._prior.observe(self._state, with_omitted(known, self._config.codebooks))

    def pack(self, frame: int, codes: Codes) -> Packet | CodedPacket:
        """One frame, [codebooks], for the wire: coded, unless that is no shorter."""
        payload = self.encode(codes[None])
        if len(payload) < packed_size(1, len(codes), self._code_bits):
            return CodedPacket(frame, len(codes), payload, self._code_bits)
        return Packet(frame, codes[None], self._code_bits)

    def unpack(self, packet: Packet | CodedPacket) -> Codes:
        """The codes of a packet from `pack`, as [frames, codebooks]."""
        if isinstance(packet, CodedPacket):
            return self.decode(packet.payload, 1, packet.codebooks)
        self.skip(packet.codes)
        return packet.codes

    def _split(self, codes: ArrayLike) -> tuple[Codes, Codes]:
        """The codebooks that the prior knows, and the rest."""
        checked = as_codes(codes, self._config.most_codebooks, self._config.codebook_size)
        return checked[:, : self._config.codebooks], checked[:, self._config.codebooks :]
