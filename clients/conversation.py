"""The client's side of the protocol, with no sockets. Both clients are thin over it."""

import json
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from numpy.typing import ArrayLike

from ..codec import FileError, InputError, TonewireError
from ..codec.arrays import Floats, as_audio, as_codes, check_range
from ..codec.bitstream.packets import FRAME_NUMBERS, PCM_TAG, Packet
from ..codec.bitstream.pcm import PcmFormat, pack_pcm, unpack_pcm
from ..server.config import is_loopback
from ..server.protocol import DEFAULT_PORT, STREAM_PATH, Mode, ProtocolError, text_message

DEFAULT_URL = f"ws://127.0.0.1:{DEFAULT_PORT}{STREAM_PATH}"

_MESSAGE_SAMPLES = 1 << 14
_MESSAGE_FRAMES = 1 << 10


class ConnectError(TonewireError):
    """A server that cannot be reached, or that went away without a word."""


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    """What to ask of a server. None leaves the choice to its model."""

    mode: Mode = "roundtrip"
    sample_rate: int | None = None
    channels: int | None = None
    format: PcmFormat = "s16le"
    codebooks: int | None = None
    token: str | None = field(default=None, repr=False)
    fingerprint: str | None = None
    """Refuse a server with any other model."""
    timing: bool = False
    """Ask for a `Timing` after each frame."""


@dataclass(frozen=True)
class Ready:
    """The server's answer to `start`: every setting in force."""

    model: str
    fingerprint: str
    mode: Mode
    sample_rate: int
    channels: int
    format: PcmFormat
    codebooks: int
    max_codebooks: int
    model_sample_rate: int
    model_channels: int
    frame_samples: int
    delay_samples: int
    lookahead_samples: int

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.model_sample_rate

    def samples_needed(self, frame: int) -> int:
        """How many samples must have been sent, in all, for `frame` to be coded."""
        last = (frame + 1) * self.frame_samples - 1
        return self.lookahead_samples + last * self.sample_rate // self.model_sample_rate + 1


@dataclass(frozen=True)
class Audio:
    samples: Floats
    """[samples, channels]"""


@dataclass(frozen=True)
class Timing:
    frame: int
    queue_ms: float
    compute_ms: float


@dataclass(frozen=True)
class Done:
    frames: int
    concealed_frames: int
    samples_in: int
    samples_out: int


Event = Audio | Packet | Timing | Done
_Record = TypeVar("_Record", Ready, Timing, Done)


def _record(kind: type[_Record], message: dict[str, Any]) -> _Record:
    """Fields that a newer server adds are ignored."""
    try:
        return kind(**{f.name: message[f.name] for f in fields(kind)})
    except KeyError as error:
        raise ConnectError(f"the server's {kind.__name__.lower()} message lacks {error}") from error


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        message = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise ConnectError("the server does not speak Tonewire's protocol") from error
    if message.get("type") == "error":
        raise ProtocolError(str(message.get("code")), str(message.get("message")))
    return message


def socket_options(url: str, ca_file: Path | None) -> dict[str, Any]:
    """Arguments for websockets' `connect`. `url` may be just `HOST:PORT`, or the page's address."""
    try:
        parts = urlsplit(url if "://" in url else f"ws://{url}")
    except ValueError as error:
        raise InputError(f"{url!r} is not a server's address ({error})") from error
    scheme = {"http": "ws", "https": "wss"}.get(parts.scheme, parts.scheme)
    path = STREAM_PATH if parts.path in ("", "/") else parts.path
    # No keepalive: under backpressure, our ping would wait behind our own audio.
    options = {"uri": parts._replace(scheme=scheme, path=path).geturl(), "ping_interval": None}
    more: dict[str, Any] = {"compression": None, "close_timeout": 2}
    if is_loopback(parts.hostname or ""):
        more["proxy"] = None
    if ca_file and scheme == "wss":
        try:
            more["ssl"] = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise FileError(f"{ca_file}: not a usable certificate ({error.strerror})") from error
    return options | more


def start_message(config: StreamConfig) -> str:
    return text_message("start", **{k: v for k, v in vars(config).items() if v is not None})


class Conversation:
    """Begins with the server's first message."""

    def __init__(self, first: str | bytes) -> None:
        self.ready = _record(Ready, _parse(first))
        self.done: Done | None = None
        self._frame_out = self._frame_in = 0

    def audio_messages(self, audio: ArrayLike) -> Iterator[bytes]:
        samples = as_audio(audio, self.ready.channels)
        for at in range(0, len(samples), _MESSAGE_SAMPLES):
            yield PCM_TAG + pack_pcm(samples[at : at + _MESSAGE_SAMPLES], self.ready.format)

    def code_messages(self, codes: ArrayLike, frame: int | None) -> Iterator[bytes]:
        checked = as_codes(codes, self.ready.max_codebooks)
        first = self._frame_out if frame is None else frame
        self._frame_out = first + len(checked)
        for at in range(0, len(checked), _MESSAGE_FRAMES):
            yield Packet(first + at, checked[at : at + _MESSAGE_FRAMES]).to_bytes()

    def set_message(self, codebooks: int) -> str:
        count = check_range("codebooks", codebooks, 1, self.ready.max_codebooks)
        return text_message("set", codebooks=count)

    def receive(self, message: str | bytes) -> Event | None:
        """None for a kind of message that a newer server added."""
        if isinstance(message, str):
            fields = _parse(message)
            if fields.get("type") == "done":
                self.done = _record(Done, fields)
                return self.done
            return _record(Timing, fields) if fields.get("type") == "timing" else None
        if message.startswith(PCM_TAG):
            return Audio(unpack_pcm(message[1:], self.ready.format, self.ready.channels))
        packet = Packet.from_bytes(message)
        frame = self._frame_in + (packet.frame - self._frame_in) % FRAME_NUMBERS  # unwrapped
        self._frame_in = frame + len(packet.codes)
        return Packet(frame, packet.codes)
