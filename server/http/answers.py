"""What a stream over HTTP answers with: audio, lines of JSON, or server-sent events."""

import asyncio
import base64
import json
from functools import cached_property

from ...codec.audio.live import LIVE_FORMATS, LiveWriter, live_writer
from ...codec.bitstream.pcm import PcmFormat, unpack_pcm
from ...codec.wire import Packet, ProtocolError, text_message

UNBUFFERED = {"cache-control": "no-store", "x-accel-buffering": "no"}


class AudioAnswer:
    """A session's PCM, in one of `LIVE_FORMATS`."""

    is_light = False

    def __init__(self, format: str, sample_rate: int, channels: int) -> None:
        self._format = format
        self._sample_rate = sample_rate
        self._channels = channels
        self._is_compressed = bool(LIVE_FORMATS[format].codec)
        self._has_header = False
        self.pcm_format: PcmFormat = "mulaw" if format == "mulaw" else "s16le"
        """What to ask of the session."""
        self.headers = UNBUFFERED | {
            "content-type": LIVE_FORMATS[format].media_type,
            "tonewire-sample-rate": str(sample_rate),
            "tonewire-channels": str(channels),
        }

    async def body(self, messages: list[bytes]) -> bytes:
        pcm = b"".join(message[1:] for message in messages)
        if self._is_compressed:
            return await asyncio.to_thread(self._compressed, pcm)
        return self._header() + pcm

    async def end(self) -> bytes:
        return await asyncio.to_thread(lambda: self._header() + self._writer.finish())

    def last_words(self, error: ProtocolError) -> bytes:
        return b""

    @cached_property
    def _writer(self) -> LiveWriter:
        return live_writer(self._format, self._sample_rate, self._channels)

    def _header(self) -> bytes:
        header = b"" if self._has_header else self._writer.header
        self._has_header = True
        return header

    def _compressed(self, pcm: bytes) -> bytes:
        return self._header() + self._writer.push(unpack_pcm(pcm, self.pcm_format, self._channels))


class SpeechEvents(AudioAnswer):
    """The same, as the server-sent events of OpenAI's speech route."""

    def __init__(self, format: str, sample_rate: int, channels: int) -> None:
        super().__init__(format, sample_rate, channels)
        self.headers["content-type"] = "text/event-stream"

    async def body(self, messages: list[bytes]) -> bytes:
        return _delta(await super().body(messages))

    async def end(self) -> bytes:
        return _delta(await super().end()) + _event("speech.audio.done")

    def last_words(self, error: ProtocolError) -> bytes:
        return _event("error", error={"message": str(error), "code": error.code})


class LinesAnswer:
    """A session's codes, as a line of JSON for each frame."""

    is_light = True

    def __init__(self) -> None:
        self.headers = UNBUFFERED | {"content-type": "application/x-ndjson"}

    async def body(self, messages: list[bytes]) -> bytes:
        frames = (frame for message in messages for frame in Packet.from_bytes(message).codes)
        return "".join(f"{json.dumps(frame.tolist())}\n" for frame in frames).encode()

    async def end(self) -> bytes:
        return b""

    def last_words(self, error: ProtocolError) -> bytes:
        return f"{error.to_text()}\n".encode()


def _delta(audio: bytes) -> bytes:
    return _event("speech.audio.delta", audio=base64.b64encode(audio).decode()) if audio else b""


def _event(kind: str, **fields: object) -> bytes:
    return f"data: {text_message(kind, **fields)}\n\n".encode()
