"""The `.twr` container, written and read in one pass. docs/file-format.md specifies it."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..arrays import MAX_CODEBOOKS, Codes
from ..errors import FormatError
from .packing import pack_codes, packed_size, read_codes, unpack_codes
from .twr_header import (
    CRC,
    MAGIC,
    MAX_NAME_BYTES,
    VERSION,
    Header,
    checksum_of,
    header_size,
    is_intact,
    number_at,
    pack_header,
    pack_number,
    sealed,
    unpack_header,
)

__all__ = [
    "MAGIC",
    "MAX_BLOCK_FRAMES",
    "MAX_CODEBOOKS",
    "MAX_NAME_BYTES",
    "VERSION",
    "CodedBlock",
    "CutBlock",
    "Header",
    "Loss",
    "Reader",
    "Writer",
    "short_file",
]

MAX_BLOCK_FRAMES = 1024
JOINED = "another .twr file is joined on"
READ_BOTH = "--salvage reads both"

_BLOCK = struct.Struct("<2sBIHH")  # sync, kind, first frame, frames, payload bytes
_SAMPLES = struct.Struct("<Q")
_SYNC = b"\xf7\x57"
_END, _PLAIN, _RESTARTED, _CONTINUED, _RECOUNTED = range(5)
_POSSIBLE_START = re.compile(b"[" + _SYNC[:1] + MAGIC[:1] + b"]")


@dataclass(frozen=True)
class CodedBlock:
    """Entropy-coded frames, which take the header's prior to read."""

    frames: int
    payload: bytes
    restarts: bool
    """Whether the prior starts afresh here, or goes on from the block before."""


@dataclass(frozen=True)
class CutBlock:
    """What is left of the block in which a file stops. No checksum covers it."""

    frames: int
    """As many as the whole block had."""
    payload: bytes
    is_coded: bool
    restarts: bool


@dataclass(frozen=True)
class Loss:
    """A stretch that did not survive. Only a reader that salvages yields these."""

    first_frame: int
    frames: int | None
    """None if the end is lost, so that nobody knows how much is missing. 0 for a fault that
    costs no frame of this file."""
    cause: str
    remains: CutBlock | None = None


class Writer:
    """Writes the header at once, and then each block as it is given."""

    def __init__(self, write: Callable[[bytes], object], header: Header) -> None:
        self.header = header
        self.frames = 0
        self._write = write
        self._is_chained = header.oldest_version > 1
        data = pack_header(header)
        self._last_checksum = checksum_of(data)
        self._seed = self._last_checksum if self._is_chained else 0
        write(data)

    def block(self, block: Codes | CodedBlock) -> None:
        """Write 1 to `MAX_BLOCK_FRAMES` frames. From version 3, their codebooks may be any."""
        if isinstance(block, CodedBlock):
            self._emit(_RESTARTED if block.restarts else _CONTINUED, block.frames, block.payload)
        elif block.shape[1] == self.header.codebooks:
            self._emit(_PLAIN, len(block), pack_codes(block, self.header.code_bits))
        else:
            payload = bytes([block.shape[1]]) + pack_codes(block, self.header.code_bits)
            self._emit(_RECOUNTED, len(block), payload)

    def end(self, samples: int) -> None:
        self._emit(_END, 0, _SAMPLES.pack(samples))

    def _emit(self, kind: int, frames: int, payload: bytes) -> None:
        fields = _BLOCK.pack(_SYNC, kind, self.frames, frames, len(payload))
        link = CRC.pack(self._last_checksum) if self._is_chained else b""
        data = sealed(fields + link + payload, self._seed)
        self._write(data)
        self._last_checksum = checksum_of(data)
        self.frames += frames


def short_file(header: Header, block: Codes | CodedBlock, samples: int) -> bytes:
    """A whole file of one block, of up to `MAX_BLOCK_FRAMES`, with the least framing."""
    start = pack_header(header, samples)
    payload = (
        block.payload if isinstance(block, CodedBlock) else pack_codes(block, header.code_bits)
    )
    return start + sealed(pack_number(len(payload)) + payload, checksum_of(start))


class _CutError(FormatError):
    remains: CutBlock | None = None


class _Block(NamedTuple):
    first_frame: int
    size: int
    content: Codes | CodedBlock | int
    """For the end, the source's number of samples."""
    is_spliced: bool
    """It comes in its turn, but was written after another block than the one before it."""


class Reader:
    """Reads the header at once; iterate for the blocks. It never reads ahead of need.

    `read(n)` returns up to `n` bytes, and none only at the end.
    """

    samples: int | None
    """The source's length, once the end has been read."""

    def __init__(self, read: Callable[[int], bytes], *, salvage: bool = False) -> None:
        self._read = read
        self._salvage = salvage
        self._buffer = bytearray()
        self.bytes_read = 0
        self._start_file()

    def __iter__(self) -> Iterator[Codes | CodedBlock | Loss]:
        if self.samples is None:
            is_short = self._stated_samples is not None
            yield from self._only_block(self._stated_samples or 0) if is_short else self._blocks()
        yield from self._after_the_end()

    def _blocks(self) -> Iterator[Codes | CodedBlock | Loss]:
        skipped = 0
        fault = ""
        remains = None
        while self.samples is None:
            try:
                block = self._peek_block(skipped)
            except FormatError as error:
                if not self._salvage:
                    raise
                if not fault:
                    fault = str(error)
                    remains = error.remains if isinstance(error, _CutError) else None
                if not self._buffer or self._at_header():
                    yield Loss(self.frames, None, fault, None if self._buffer else remains)
                    break
                skipped += self._skip_to_possible_start()
                continue
            if block.is_spliced:
                fault = self._spliced()
            if fault or block.first_frame > self.frames:
                missing = block.first_frame - self.frames
                yield Loss(self.frames, missing, fault or "a block is missing")
            skipped = 0
            fault = ""
            yield from self._take(block)

    def _only_block(self, samples: int) -> Iterator[Codes | CodedBlock | Loss]:
        """A short file's. It is entropy-coded if it is shorter than plain codes would be."""
        header = self.header
        frames = header.frames_for(samples)
        try:
            payload, is_coded = self._take_only_payload(frames)
        except FormatError as error:
            if not self._salvage:
                raise
            while self._buffer and not self._at_header():
                self._skip_to_possible_start()
                self._fill(1 << 12)
            remains = error.remains if isinstance(error, _CutError) else None
            yield Loss(0, None, str(error), None if self._buffer else remains)
            return
        self.frames = frames
        self.samples = samples
        if is_coded:
            yield CodedBlock(frames, payload, restarts=True)
        elif frames:
            yield read_codes(payload, frames, header.codebooks, header.code_bits)

    def _take_only_payload(self, frames: int) -> tuple[bytes, bool]:
        truncated = _CutError("truncated: the file stops inside its codes")
        size, payload_at = number_at(self._buffer, 0)
        while size is None:
            if not self._fill(payload_at):
                raise truncated
            size, payload_at = number_at(self._buffer, 0)
        is_coded = size < packed_size(frames, self.header.codebooks, self.header.code_bits)
        if (frames or size) and not self._is_possible(
            _RESTARTED if is_coded else _PLAIN, frames, size
        ):
            raise FormatError("damaged: the size of the codes does not fit their length")
        end = payload_at + size + CRC.size
        is_whole = self._fill(end)
        payload = bytes(self._buffer[payload_at : payload_at + size])
        if not is_whole:
            truncated.remains = CutBlock(frames, payload, is_coded, restarts=is_coded)
            raise truncated
        if not is_intact(self._buffer[:end], self._seed):
            raise FormatError("damaged: the codes fail their checksum")
        del self._buffer[:end]
        return payload, is_coded

    @property
    def has_next_file(self) -> bool:
        """After salvaging a file, whether another is joined on to it."""
        return bool(self._buffer)

    def next_file(self) -> bool:
        """Start on that file, if there is one."""
        if not self.has_next_file:
            return False
        self._start_file()
        return True

    def _start_file(self) -> None:
        data = self._peek_header()
        del self._buffer[: len(data)]
        self.version, self.header, self._stated_samples = unpack_header(data)
        self.frames = 0
        self.samples = None
        self._prior_runs = False  # whether all is here since the prior last started
        self._last_checksum = checksum_of(data)
        self._seed = self._last_checksum if self.version > 1 else 0

    def _take(self, block: _Block) -> Iterator[Codes | CodedBlock]:
        self._last_checksum = checksum_of(self._buffer[: block.size])
        del self._buffer[: block.size]
        self._prior_runs &= block.first_frame == self.frames and not block.is_spliced
        self.frames = block.first_frame
        if isinstance(block.content, int):
            self.samples = block.content
        elif isinstance(block.content, CodedBlock):
            self.frames += block.content.frames
            self._prior_runs = True
            yield block.content
        else:
            self.frames += len(block.content)
            yield block.content

    def _after_the_end(self) -> Iterator[Loss]:
        if not self._fill(1):
            return
        if not self._salvage:
            if self._at_header():
                raise FormatError(f"{JOINED} after the end of the audio", advice=READ_BOTH)
            raise FormatError("damaged: there are bytes after the end of the audio")
        ignored = 0
        while self._buffer and not self._at_header():
            ignored += self._skip_to_possible_start()
            self._fill(1 << 12)
        if ignored:
            yield Loss(self.frames, 0, f"{ignored} bytes after the end of the audio are left out")
        if self._buffer:
            yield Loss(self.frames, 0, JOINED)

    def _fill(self, size: int) -> bool:
        while len(self._buffer) < size and (data := self._read(size - len(self._buffer))):
            self._buffer += data
            self.bytes_read += len(data)
        return len(self._buffer) >= size

    def _skip_to_possible_start(self) -> int:
        found = _POSSIBLE_START.search(self._buffer, 1)
        count = found.start() if found else len(self._buffer)
        del self._buffer[:count]
        return count

    def _peek_header(self) -> bytes:
        while (size := header_size(self._buffer)) > len(self._buffer):
            if not self._fill(size):
                if not self._buffer:
                    raise FormatError("the file is empty")
                header_size(self._buffer)  # a foreign file or a newer version says more
                raise FormatError("truncated: the file ends inside its header")
        return bytes(self._buffer[:size])

    def _at_header(self) -> bool:
        try:
            unpack_header(self._peek_header())
        except FormatError:
            return False
        return True

    def _is_possible(self, kind: int, frames: int, payload_size: int) -> bool:
        if kind == _END:
            return frames == 0 and payload_size == _SAMPLES.size
        if kind > _RECOUNTED or not 0 < frames <= MAX_BLOCK_FRAMES:
            return False
        if kind == _RECOUNTED:
            is_allowed = self.version >= 3 and self.header.prior_fingerprint is None
            most = packed_size(frames, MAX_CODEBOOKS, self.header.code_bits)
            return is_allowed and 1 < payload_size <= 1 + most
        plain_size = packed_size(frames, self.header.codebooks, self.header.code_bits)
        if kind == _PLAIN:
            return payload_size == plain_size
        return self.header.prior_fingerprint is not None and payload_size < plain_size

    def _spliced(self) -> str:
        seconds = self.header.seconds(self.frames)
        return f"spliced: the blocks before and after {seconds:.2f} s come from different files"

    def _peek_block(self, skipped: int) -> _Block:
        """The block at the buffer's start, after `skipped` bad bytes."""
        header = self.header
        at = f"at {header.seconds(self.frames):.2f} s"
        truncated = _CutError(f"truncated: the file stops {at}, before its end mark")
        if not self._fill(_BLOCK.size):
            raise truncated
        sync, kind, first_frame, frames, payload_size = _BLOCK.unpack_from(self._buffer)
        if sync != _SYNC or not self._is_possible(kind, frames, payload_size):
            raise FormatError(f"damaged: the block {at} has an impossible header")
        payload_at = _BLOCK.size + (CRC.size if self.version > 1 else 0)
        size = payload_at + payload_size + CRC.size
        in_turn = first_frame == self.frames
        if not self._fill(size):
            if (
                in_turn
                and kind not in (_END, _RECOUNTED)
                and (kind != _CONTINUED or self._prior_runs)
            ):
                payload = bytes(self._buffer[payload_at : size - CRC.size])
                truncated.remains = CutBlock(frames, payload, kind != _PLAIN, kind == _RESTARTED)
            raise truncated
        if not is_intact(self._buffer[:size], self._seed):
            raise FormatError(f"damaged: the block {at} fails its checksum")

        # A forged frame number must not conjure years of audio: a gap may be only as long as
        # the skipped bytes, and one block more, could have held.
        longest_gap = MAX_BLOCK_FRAMES * (1 + skipped // _BLOCK.size) if self._salvage else 0
        if not 0 <= first_frame - self.frames <= longest_gap:
            raise FormatError(f"damaged: the block {at} is missing or out of order")
        link = self._buffer[_BLOCK.size : payload_at]
        is_spliced = in_turn and bool(link) and checksum_of(link) != self._last_checksum
        if is_spliced and (not self._salvage or kind == _CONTINUED):
            raise FormatError(self._spliced())
        if kind == _CONTINUED and not (self._prior_runs and in_turn):
            raise FormatError(f"damaged: the block {at} goes on from one that is missing")

        payload = bytes(self._buffer[payload_at : size - CRC.size])
        content: Codes | CodedBlock | int
        if kind == _PLAIN:  # narrow codes can leave padding as long as a frame
            content = unpack_codes(payload, header.codebooks, header.code_bits)[:frames]
        elif kind == _RECOUNTED:
            count = payload[0]
            if (
                count > MAX_CODEBOOKS
                or packed_size(frames, count, header.code_bits) != payload_size - 1
            ):
                raise FormatError(f"damaged: the block {at} has an impossible header")
            content = read_codes(payload[1:], frames, count, header.code_bits)
        elif kind == _END:
            content = int.from_bytes(payload, "little")
            if header.frames_for(content) != first_frame:
                raise FormatError(f"damaged: {content} samples do not fit {first_frame} frames")
        else:
            content = CodedBlock(frames, payload, kind == _RESTARTED)
        return _Block(first_frame, size, content, is_spliced)
