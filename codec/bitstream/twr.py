"""The `.twr` container, written and read in one pass. docs/file-format.md specifies it."""

import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..arrays import MAX_CHANNELS, MAX_RATE, MIN_RATE, Codes
from ..errors import FormatError
from .packing import pack_codes, packed_size, unpack_codes

MAX_CODEBOOKS = 16
MAGIC = b"\x89TWR"
VERSION = 1
MAX_BLOCK_FRAMES = 1024
MAX_NAME_BYTES = 64

_HEADER = struct.Struct("<4sBBHIIII8s8sB")
_BLOCK = struct.Struct("<2sBIHH")  # sync, kind, first frame, frames, payload bytes
_CRC = struct.Struct("<I")
_SAMPLES = struct.Struct("<Q")
_SYNC = b"\xf7\x57"
_END, _PLAIN, _RESTARTED, _CONTINUED = range(4)
_NO_PRIOR = bytes(8)


@dataclass(frozen=True)
class Header:
    model: str
    fingerprint: str
    codebooks: int
    sample_rate: int
    """The source's, as is `channels`."""
    channels: int
    model_sample_rate: int
    frame_samples: int
    delay_samples: int
    prior_fingerprint: str | None = None
    code_bits: int = 10

    def frames_for(self, samples: int) -> int:
        """How many frames a source of `samples` is coded in."""
        resampled = -(-samples * self.model_sample_rate // self.sample_rate)
        return -(-(resampled + self.delay_samples) // self.frame_samples) if samples else 0

    def seconds(self, frames: int) -> float:
        return frames * self.frame_samples / self.model_sample_rate


@dataclass(frozen=True)
class CodedBlock:
    """Entropy-coded frames, which take the header's prior to read."""

    frames: int
    payload: bytes
    restarts: bool
    """Whether the prior starts afresh here, or goes on from the block before."""


@dataclass(frozen=True)
class Loss:
    """A stretch that did not survive. Only a reader that salvages yields these."""

    first_frame: int
    frames: int | None
    """None if the end is lost, so that nobody knows how much is missing."""
    cause: str


def _sealed(data: bytes) -> bytes:
    return data + _CRC.pack(zlib.crc32(data))


def _intact(data: bytes | bytearray) -> bool:
    return _sealed(bytes(data[: -_CRC.size])) == data


class Writer:
    """Writes the header at once, and then each block as it is given."""

    def __init__(self, write: Callable[[bytes], object], header: Header) -> None:
        self._write, self.frames = write, 0
        name = header.model.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")
        fields = _HEADER.pack(
            *(MAGIC, VERSION, header.codebooks, header.channels, header.sample_rate),
            *(header.model_sample_rate, header.frame_samples, header.delay_samples),
            bytes.fromhex(header.fingerprint),
            bytes.fromhex(header.prior_fingerprint or ""),
            len(name.encode()),
        )
        write(_sealed(fields + name.encode()))

    def block(self, block: Codes | CodedBlock) -> None:
        """Write 1 to `MAX_BLOCK_FRAMES` frames."""
        if isinstance(block, CodedBlock):
            self._emit(_RESTARTED if block.restarts else _CONTINUED, block.frames, block.payload)
        else:
            self._emit(_PLAIN, len(block), pack_codes(block))

    def end(self, samples: int) -> None:
        self._emit(_END, 0, _SAMPLES.pack(samples))

    def _emit(self, kind: int, frames: int, payload: bytes) -> None:
        self._write(_sealed(_BLOCK.pack(_SYNC, kind, self.frames, frames, len(payload)) + payload))
        self.frames += frames


class Reader:
    """Reads the header at once; iterate for the blocks. It never reads ahead of need.

    `read(n)` returns up to `n` bytes, and none only at the end.
    """

    def __init__(self, read: Callable[[int], bytes], *, salvage: bool = False) -> None:
        self._read, self._salvage = read, salvage
        self._buffer = bytearray()
        self._prior_runs = False  # whether all is here since the prior last started
        self.bytes_read = 0
        self.frames = 0
        self.samples: int | None = None
        """The source's length, once the end has been read."""
        self.header = self._read_header()

    def __iter__(self) -> Iterator[Codes | CodedBlock | Loss]:
        skipped, fault = 0, ""
        while self.samples is None:
            try:
                first_frame, size, content = self._peek_block(skipped)
            except FormatError as error:
                if not self._salvage:
                    raise
                fault = fault or str(error)
                if not self._buffer:
                    yield Loss(self.frames, None, fault)
                    return
                skipped += self._skip_to_sync()
                continue
            if fault or first_frame > self.frames:
                yield Loss(self.frames, first_frame - self.frames, fault or "a block is missing")
            del self._buffer[:size]
            self._prior_runs &= first_frame == self.frames
            self.frames, skipped, fault = first_frame, 0, ""
            if isinstance(content, int):
                self.samples = content
            elif isinstance(content, CodedBlock):
                self.frames, self._prior_runs = self.frames + content.frames, True
                yield content
            else:
                self.frames += len(content)
                yield content
        if self._fill(1):
            if not self._salvage:
                raise FormatError("damaged: there are bytes after the end of the audio")
            yield Loss(self.frames, 0, "bytes after the end of the audio were ignored")

    def _fill(self, size: int) -> bool:
        while len(self._buffer) < size and (data := self._read(size - len(self._buffer))):
            self._buffer += data
            self.bytes_read += len(data)
        return len(self._buffer) >= size

    def _skip_to_sync(self) -> int:
        found = self._buffer.find(_SYNC[:1], 1)
        count = found if found > 0 else len(self._buffer)
        del self._buffer[:count]
        return count

    def _read_header(self) -> Header:
        whole = self._fill(_HEADER.size)
        start = self._buffer
        if not start:
            raise FormatError("the file is empty")
        if not MAGIC.startswith(start[:4]):
            raise FormatError("not a Tonewire file")
        if len(start) > 4 and start[4] > VERSION:
            raise FormatError(
                f"format version {start[4]} is newer than this Tonewire reads ({VERSION}); upgrade"
            )
        size = _HEADER.size + min(start[-1], MAX_NAME_BYTES) + _CRC.size
        if not whole or not self._fill(size):
            raise FormatError("truncated: the file ends inside its header")
        if not _intact(self._buffer):
            raise FormatError("damaged: the header fails its checksum")
        _, version, codebooks, channels, rate, model_rate, frame, delay, fingerprint, prior, _ = (
            _HEADER.unpack_from(self._buffer)
        )
        if not (
            version == VERSION
            and 1 <= codebooks <= MAX_CODEBOOKS
            and 1 <= channels <= MAX_CHANNELS
            and MIN_RATE <= min(rate, model_rate) <= max(rate, model_rate) <= MAX_RATE
            and frame > 0
        ):
            raise FormatError("damaged: the header holds an impossible value")
        name = self._buffer[_HEADER.size : -_CRC.size].decode(errors="replace")
        self._buffer.clear()
        return Header(
            *(name, fingerprint.hex(), codebooks, rate, channels, model_rate, frame, delay),
            prior_fingerprint=None if prior == _NO_PRIOR else prior.hex(),
        )

    def _is_possible(self, kind: int, frames: int, payload_size: int) -> bool:
        if kind == _END:
            return frames == 0 and payload_size == _SAMPLES.size
        if kind > _CONTINUED or not 0 < frames <= MAX_BLOCK_FRAMES:
            return False
        plain_size = packed_size(frames, self.header.codebooks)
        if kind == _PLAIN:
            return payload_size == plain_size
        return self.header.prior_fingerprint is not None and payload_size < plain_size

    def _peek_block(self, skipped: int) -> tuple[int, int, Codes | CodedBlock | int]:
        """The block at the buffer's start: (first frame, size, its codes or the sample count)."""
        at = f"at {self.header.seconds(self.frames):.2f} s"
        truncated = FormatError(f"truncated: the file stops {at}, before its end mark")
        if not self._fill(_BLOCK.size):
            raise truncated
        sync, kind, first_frame, frames, payload_size = _BLOCK.unpack_from(self._buffer)
        if sync != _SYNC or not self._is_possible(kind, frames, payload_size):
            raise FormatError(f"damaged: the block {at} has an impossible header")
        size = _BLOCK.size + payload_size + _CRC.size
        if not self._fill(size):
            raise truncated
        if not _intact(self._buffer[:size]):
            raise FormatError(f"damaged: the block {at} fails its checksum")
        # A forged frame number must not conjure years of audio: a gap may be only as long as
        # the skipped bytes, and one block more, could have held.
        longest_gap = MAX_BLOCK_FRAMES * (1 + skipped // _BLOCK.size) if self._salvage else 0
        if not 0 <= first_frame - self.frames <= longest_gap:
            raise FormatError(f"damaged: the block {at} is missing or out of order")
        payload = bytes(self._buffer[_BLOCK.size : size - _CRC.size])
        if kind == _PLAIN:
            return first_frame, size, unpack_codes(payload, self.header.codebooks)
        if kind == _CONTINUED and not (self._prior_runs and first_frame == self.frames):
            raise FormatError(f"damaged: the block {at} goes on from one that is missing")
        if kind != _END:
            return first_frame, size, CodedBlock(frames, payload, kind == _RESTARTED)
        (samples,) = _SAMPLES.unpack(payload)
        if self.header.frames_for(samples) != first_frame:
            raise FormatError(f"damaged: {samples} samples do not fit {first_frame} frames")
        return first_frame, size, samples
