"""Audio files as bytes that a player can take while they are still being made."""

import io
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Floats
from ..bitstream.pcm import PcmFormat, pack_pcm
from ..bitstream.wav_header import streaming_wav_header
from .writing import AUDIO_FORMATS

_PAGE_MICROSECONDS = 80_000  # FFmpeg's default holds a second of Ogg back


class LiveFormat(NamedTuple):
    media_type: str
    container: str = ""
    codec: str = ""
    """Both under FFmpeg's names, where it writes them."""
    bitrate: int = 0
    """For each channel of speech."""
    rates: tuple[int, ...] = ()
    """The only sample rates that it holds, if it is particular."""


_MPEG_RATES = AUDIO_FORMATS["mp3"].rates
LIVE_FORMATS = {
    "pcm": LiveFormat("audio/pcm"),
    "wav": LiveFormat("audio/wav"),
    "mulaw": LiveFormat("audio/PCMU"),
    "opus": LiveFormat("audio/ogg", "ogg", "libopus", 48_000, AUDIO_FORMATS["opus"].rates),
    "mp3": LiveFormat("audio/mpeg", "mp3", "libmp3lame", 64_000, _MPEG_RATES),
    "aac": LiveFormat("audio/aac", "adts", "aac", 48_000, _MPEG_RATES),
    "flac": LiveFormat("audio/flac", "flac", "flac"),
}


class LiveWriter(Protocol):
    """A player may begin with `header` and go on with the result of any `push`."""

    header: bytes

    def push(self, audio: Floats) -> bytes:
        """The bytes for [samples, 1 or 2]."""

    def finish(self) -> bytes:
        """What it has held back."""


def live_writer(format: str, rate: int, channels: int, constant_bitrate: int = 0) -> LiveWriter:
    """For one of `LIVE_FORMATS`. With `constant_bitrate`, Opus spends that much in silence too."""
    if LIVE_FORMATS[format].codec:
        return _Compressed(LIVE_FORMATS[format], rate, channels, constant_bitrate)
    header = streaming_wav_header(rate, channels) if format == "wav" else b""
    return _Plain(header, "mulaw" if format == "mulaw" else "s16le")


class _Plain:
    def __init__(self, header: bytes, samples: PcmFormat) -> None:
        self.header = header
        self._samples = samples

    def push(self, audio: Floats) -> bytes:
        return pack_pcm(audio, self._samples)

    def finish(self) -> bytes:
        return b""


class _Pipe(io.BytesIO):
    """FFmpeg must not go back to finish a header that has been sent."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class _Compressed:
    def __init__(self, format: LiveFormat, rate: int, channels: int, constant_bitrate: int) -> None:
        import av

        self._rate = rate
        self._layout = "stereo" if channels == 2 else "mono"
        self._samples = 0
        self._pipe = _Pipe()
        options = {"page_duration": str(_PAGE_MICROSECONDS), "flush_packets": "1"}
        self._container = av.open(self._pipe, "w", format.container, container_options=options)
        codec_options = {"vbr": "off"} if constant_bitrate else {}
        stream = self._container.add_stream(format.codec, rate, codec_options, layout=self._layout)
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = constant_bitrate or format.bitrate * channels
        self._stream = stream
        self._container.start_encoding()
        self.header = self._pipe.take()

    def push(self, audio: Floats) -> bytes:
        import av

        if len(audio):
            interleaved = np.ascontiguousarray(audio.clip(-1, 1), np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", self._layout)
            frame.sample_rate = self._rate
            frame.pts = self._samples
            self._samples += len(audio)
            self._container.mux(self._stream.encode(frame))
        return self._pipe.take()

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._pipe.take()
