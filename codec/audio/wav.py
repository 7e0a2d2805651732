"""Plain WAV, read in one pass and without trusting its lengths.

Libraries take the header at its word. But a pipe's header has no length, a recorder that crashed
leaves a stale one, and `cat` puts a second file after the first. Only reading on past the stated
end shows which is the case.
"""

from collections.abc import Generator, Iterator

from ..arrays import Floats
from ..bitstream.wav_header import MAX_CHUNK_BYTES, WavHeader, is_wav, parse_wav_header
from .lookahead import Lookahead
from .raw import RawFormat, raw_blocks
from .source import AudioSource, Note, cut_short, joined_on

_MAX_PADDING_BYTES = 1 << 16
_TAGS = (b"ID3\2", b"ID3\3", b"ID3\4", b"APETAGEX")
_ID3V1_BYTES = 128


def open_wav(stream: Lookahead, header: WavHeader, offset: float, note: Note) -> AudioSource:
    """Read a plain WAV, skipping to `offset` seconds if that lies within its stated length."""
    raw = _raw_format(header)
    stream.skip(header.size)
    available = stream.bytes_left()
    size = header.data_bytes
    first_sample = 0
    if available is not None:
        within = available if size is None else min(size, available)
        first_sample = min(round(offset * raw.sample_rate), within // raw.stride)
        stream.skip(first_sample * raw.stride)
    expected = size if available is None else available
    samples = None if expected is None else expected // raw.stride
    blocks = _WavReader(stream, raw, first_sample, note).blocks(size)
    return AudioSource(raw.sample_rate, raw.channels, samples, blocks, header.layout, first_sample)


class _WavReader:
    def __init__(self, stream: Lookahead, raw: RawFormat, position: int, note: Note) -> None:
        self._stream = stream
        self._raw = raw
        self._position = position
        self._note = note

    @property
    def _seconds(self) -> float:
        return self._position / self._raw.sample_rate

    def blocks(self, size: int | None) -> Iterator[Floats]:
        """The `size` bytes of the data chunk, and any audio that follows them."""
        more = yield from self._data(size, skipped=self._position * self._raw.stride)
        at_data_end = True
        while more and (head := self._stream.peek(12)):
            if header := parse_wav_header(self._stream.peek):
                more = yield from self._joined(header)
            elif head.startswith(b"data") and len(head) >= 8:
                self._stream.skip(8)
                more = yield from self._data(int.from_bytes(head[4:8], "little"))
            elif self._skip_metadata(head):
                at_data_end = False
            elif at_data_end:
                if self._position:  # a length of 0 is only a way to say "unknown"
                    stated = f"the {self._seconds:.2f} s that the header states"
                    self._note(f"the audio goes on past {stated}; all of it is read")
                more = yield from self._data(None)
            elif (count := self._stream.skip()) >= 8:  # fewer are a chunk's sloppy padding
                self._note(f"{count} bytes after {self._seconds:.2f} s are not WAV, and left out")

    def _data(self, size: int | None, skipped: int = 0) -> Generator[Floats, None, bool]:
        """Yield one data chunk. Return whether anything can follow it."""
        left = None if size is None else size - skipped
        used, leftover = yield from raw_blocks(self._stream.read, self._raw, left)
        self._position += used // self._raw.stride
        if left is None:
            if leftover not in (b"", b"\0"):  # a zero may be RIFF's padding
                self._note(f"the file ends inside a sample at {self._seconds:.2f} s")
            return False
        if missing := left - used - len(leftover):
            missing_seconds = missing / self._raw.stride / self._raw.sample_rate
            self._note(cut_short(self._seconds + missing_seconds, self._seconds))
            return False
        # RIFF pads an odd chunk with a byte, though not every writer does.
        padding = 1 if size and size % 2 and self._stream.peek(1) == b"\0" else 0
        after = self._stream.peek(padding + 12)[padding:]
        if not after or is_wav(after) or _is_chunk(after):
            self._stream.skip(padding)
        else:
            self._stream.unread(leftover)  # the samples go on, so keep them aligned
        return bool(after)

    def _joined(self, header: WavHeader) -> Generator[Floats, None, bool]:
        ours = self._raw
        theirs = (header.sample_rate, header.channels)
        if not header.encoding or theirs != (ours.sample_rate, ours.channels):
            raise joined_on(self._seconds)
        self._note(f"another WAV file is joined on at {self._seconds:.2f} s; it is read too")
        self._stream.skip(header.size)
        self._raw = _raw_format(header)
        return (yield from self._data(header.data_bytes))

    def _skip_metadata(self, head: bytes) -> bool:
        """Pass a chunk, a tag or the zeros that fill a file's last block, if one comes next."""
        stream = self._stream
        size = int.from_bytes(head[4:8], "little")
        is_tag = head.startswith(_TAGS) or (
            head.startswith(b"TAG") and len(stream.peek(_ID3V1_BYTES + 1)) == _ID3V1_BYTES
        )
        if is_tag or (not any(head) and _is_padding(stream.peek(_MAX_PADDING_BYTES))):
            stream.skip()
        elif _is_chunk(head) and size <= (stream.bytes_left() or MAX_CHUNK_BYTES):
            stream.skip(8 + size)
            stream.skip(size % 2 if stream.peek(1) == b"\0" else 0)
        else:
            return False
        return True


def _raw_format(header: WavHeader) -> RawFormat:
    return RawFormat(header.sample_rate, header.channels, header.encoding or "")


def _is_padding(rest: bytes) -> bool:
    return len(rest) < _MAX_PADDING_BYTES and not any(rest)


def _is_chunk(head: bytes) -> bool:
    name = head[:4].rstrip(b" ").replace(b"_", b"")
    size = int.from_bytes(head[4:8], "little")
    return len(head) >= 8 and len(name) >= 3 and name.isalnum() and size < MAX_CHUNK_BYTES
