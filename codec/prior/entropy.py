"""Codes in fewer bytes: the exact prior's counts drive a range coder."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import CODEBOOK_SIZE, Codes, as_codes, check_range, with_omitted
from ..bitstream.packing import packed_size
from ..bitstream.range_coder import RangeDecoder, RangeEncoder
from ..wire.packets import CodedPacket, Packet
from .exact import CHUNK_FRAMES, Prior


class EntropyCoder:
    """One end of a stream. Both ends must pass every frame through theirs, in the same order."""

    def __init__(self, prior: Prior) -> None:
        self._prior, self._state = prior, prior.new_state()
        self._codebooks = prior.config.codebooks
        # The prior hears a frame only when the next is due, so that streams can be batched.
        self._unobserved: Codes = np.empty((0, self._codebooks), np.int64)

    def encode(self, codes: ArrayLike) -> bytes:
        """[frames, codebooks] -> bytes that `decode` needs only that shape to read."""
        given, encoder = as_codes(codes, self._codebooks, CODEBOOK_SIZE), RangeEncoder()
        for at in range(0, len(given), CHUNK_FRAMES):
            self._catch_up()
            chunk, state = given[at : at + CHUNK_FRAMES], self._state
            rows = with_omitted(chunk, self._codebooks)
            hidden, last = state.hidden[None], np.vstack([state.last, rows[:-1]])
            if len(rows) > 1:
                hidden = np.vstack([hidden, self._prior.advance([state], rows[None, :-1])[0]])
            self._unobserved = rows[-1:]

            counts = self._prior.counts(hidden, last, chunk).swapaxes(0, 1)
            ends = counts.cumsum(2)
            end, count = (np.take_along_axis(x, chunk[..., None], 2) for x in (ends, counts))
            for share in np.dstack([end - count, count, ends[..., -1:]]).reshape(-1, 3).tolist():
                encoder.put(*share)
        return encoder.finish()

    def decode(self, data: bytes, frames: int, codebooks: int) -> Codes:
        check_range("codebooks", codebooks, 1, self._codebooks)
        decoder = RangeDecoder(data)
        codes = np.empty((check_range("frames", frames, 0, 1 << 24), codebooks), np.int64)
        for frame in codes:
            self._catch_up()
            frame[:] = self._prior.choose(self._state, codebooks, decoder.take)
            self._unobserved = with_omitted(frame[None], self._codebooks)
        return codes

    def skip(self, codes: ArrayLike) -> None:
        """Pass frames that travelled plain."""
        self._catch_up()
        self._unobserved = with_omitted(
            as_codes(codes, self._codebooks, CODEBOOK_SIZE), self._codebooks
        )

    def pack(self, frame: int, codes: Codes) -> Packet | CodedPacket:
        """One frame, [codebooks], for the wire: coded, unless that is no shorter."""
        payload = self.encode(codes[None])
        if len(payload) < packed_size(1, len(codes)):
            return CodedPacket(frame, len(codes), payload)
        return Packet(frame, codes[None])

    def unpack(self, packet: Packet | CodedPacket) -> Codes:
        if isinstance(packet, CodedPacket):
            return self.decode(packet.payload, 1, packet.codebooks)
        self.skip(packet.codes)
        return packet.codes

    def _catch_up(self) -> None:
        if len(self._unobserved):
            self._prior.advance([self._state], self._unobserved[None])
            self._unobserved = self._unobserved[:0]


def prepare_together(coders: Sequence[EntropyCoder]) -> None:
    """Do, as one batch, the part of each coder's next frame that reads the most weights."""
    if due := [coder for coder in coders if len(coder._unobserved) == 1]:
        due[0]._prior.advance([c._state for c in due], np.array([c._unobserved for c in due]))
        for coder in due:
            coder._unobserved = coder._unobserved[:0]
