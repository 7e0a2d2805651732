"""Codes in fewer bytes: the exact prior's counts drive a range coder."""

from typing import Any

from numpy.typing import ArrayLike

from ..arrays import CODEBOOK_SIZE, Codes, as_codes, check_range, with_omitted
from ..bitstream.packing import packed_size
from ..bitstream.range_coder import RangeEncoder
from ..wire.packets import CodedPacket, Packet
from .exact import Prior

_MAX_FRAMES = 1 << 24


class EntropyCoder:
    """One end of a stream. Both ends must pass every frame through theirs, in the same order.

    Example:
        data = model.entropy_coder().encode(codes)
        same = model.entropy_coder().decode(data, *codes.shape)
    """

    def __init__(self, prior: Prior) -> None:
        self._prior = prior.fastest
        self._state: Any = self._prior.new_state()
        self._codebooks = prior.config.codebooks

    def encode(self, codes: ArrayLike) -> bytes:
        """[frames, codebooks] -> bytes that `decode` needs only that shape to read."""
        encoder = RangeEncoder()
        for interval in self._prior.intervals(self._state, self._checked(codes)).tolist():
            encoder.put(*interval)
        return encoder.finish()

    def decode(self, data: bytes, frames: int, codebooks: int) -> Codes:
        """Return [frames, codebooks]. Any bytes give some codes: damage is not noticed here."""
        codebooks = check_range("codebooks", codebooks, 1, self._codebooks)
        frames = check_range("frames", frames, 0, _MAX_FRAMES)
        return self._prior.decode(self._state, data, frames, codebooks)

    def skip(self, codes: ArrayLike) -> None:
        """Pass frames that travelled plain."""
        if len(given := self._checked(codes)):
            self._prior.observe(self._state, with_omitted(given, self._codebooks))

    def pack(self, frame: int, codes: Codes) -> Packet | CodedPacket:
        """One frame, [codebooks], for the wire: coded, unless that is no shorter."""
        payload = self.encode(codes[None])
        if len(payload) < packed_size(1, len(codes)):
            return CodedPacket(frame, len(codes), payload)
        return Packet(frame, codes[None])

    def unpack(self, packet: Packet | CodedPacket) -> Codes:
        """The codes of a packet from `pack`, as [frames, codebooks]."""
        if isinstance(packet, CodedPacket):
            return self.decode(packet.payload, 1, packet.codebooks)
        self.skip(packet.codes)
        return packet.codes

    def _checked(self, codes: ArrayLike) -> Codes:
        return as_codes(codes, self._codebooks, CODEBOOK_SIZE)
