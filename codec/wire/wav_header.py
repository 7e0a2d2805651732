"""Finds a WAV header that a client has sent as if it were samples."""

import struct

from ..bitstream.pcm import PcmFormat
from .errors import ProtocolError

_MAX_HEADER_BYTES = 1 << 16
_CHUNK = struct.Struct("<4sI")  # name, size
_FORMAT = struct.Struct("<HHI6xH")  # tag, channels, rate, bits a sample
_EXTENSIBLE = 0xFFFE
_ENCODINGS = {(1, 16): "s16le", (3, 32): "f32le"}


def wav_header_size(data: bytes, sample_rate: int, channels: int, format: PcmFormat) -> int | None:
    """How many bytes of `data` to skip: 0 if it is not WAV, and None if more must come to tell.

    Raises:
        ProtocolError: `bad_audio`, if the header describes other audio than the arguments do.
    """
    if not (b"RIFF".startswith(data[:4]) or b"RF64".startswith(data[:4])):
        return 0
    if len(data) < 12:
        return None
    if data[8:12] != b"WAVE":
        return 0
    at = 12
    while at + _CHUNK.size <= len(data):
        name, size = _CHUNK.unpack_from(data, at)
        at += _CHUNK.size
        if name == b"data":
            return at
        if name == b"fmt " and at + size <= len(data):
            _check_format(data[at : at + size], (sample_rate, channels, format))
        at += size + size % 2
    if at > _MAX_HEADER_BYTES:
        raise ProtocolError("bad_audio", "the audio starts with a WAV header; send bare samples")
    return None


def _check_format(chunk: bytes, expected: tuple[int, int, str]) -> None:
    tag, channels, sample_rate, bits = _FORMAT.unpack_from(chunk.ljust(_FORMAT.size, b"\0"))
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(chunk[24:26], "little")
    found = (sample_rate, channels, _ENCODINGS.get((tag, bits), f"{bits}-bit format {tag}"))
    if found != expected:
        header, start = ("{} Hz, {} channel(s), {}".format(*each) for each in (found, expected))
        raise ProtocolError("bad_audio", f"the WAV header says {header}, but start said {start}")
