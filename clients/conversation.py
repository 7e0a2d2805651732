"""The client's side of the protocol, with no sockets. Both clients are thin over it."""

import json
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from numpy.typing import ArrayLike

from ..codec import EntropyCoder, FileError, InputError, ModelError, Prior
from ..codec.arrays import as_audio, as_codes, check_range
from ..codec.bitstream.pcm import PcmFormat, pack_pcm, unpack_pcm
from ..codec.prior.loading import bundled_prior
from ..codec.wire.packets import FRAME_NUMBERS, PCM_TAG, Packet, parse_packet
from ..codec.wire.protocol import (
    DEFAULT_PORT,
    ROOM_PATH,
    STREAM_PATH,
    Media,
    Mode,
    ProtocolError,
    check_room,
    text_message,
)
from ..server.config import is_loopback
from .events import Audio, ConnectError, Done, Event, Publisher, Ready, SpeechEnd, Timing

DEFAULT_URL = f"ws://127.0.0.1:{DEFAULT_PORT}{STREAM_PATH}"

_MESSAGE_SAMPLES = 1 << 14
_MESSAGE_FRAMES = 1 << 10

_Record = TypeVar("_Record", bound=Ready | Event)
_EVENTS: dict[str, type[Event]] = {
    "timing": Timing,
    "speech_end": SpeechEnd,
    "publisher": Publisher,
    "done": Done,
}


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    """What to ask of a server. None leaves the choice to its model."""

    mode: Mode = "roundtrip"
    room: str | None = None
    """For the modes `publish` and `listen`."""
    media: Media = "pcm"
    """What crosses the network in a room."""
    sample_rate: int | None = None
    channels: int | None = None
    format: PcmFormat = "s16le"
    codebooks: int | None = None
    token: str | None = field(default=None, repr=False)
    fingerprint: str | None = None
    """Refuse a server with any other model."""
    timing: bool = False
    """Ask for a `Timing` after each frame."""
    entropy: bool = False
    """Entropy-code the codes on the wire. Sends and events still hold plain ones."""
    speech_end: bool = False
    """Ask for a `SpeechEnd` when the talker stops."""
    loss: float = 0
    """Have the server lose this share of the frames before its decoder, `burst` at a time."""
    burst: int = 1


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


def socket_options(url: str, ca_file: Path | None, room: str | None = None) -> dict[str, Any]:
    """Arguments for websockets' `connect`. `url` may be just `HOST:PORT`, or the page's address."""
    try:
        parts = urlsplit(url if "://" in url else f"ws://{url}")
    except ValueError as error:
        raise InputError(f"{url!r} is not a server's address ({error})") from error
    scheme = {"http": "ws", "https": "wss"}.get(parts.scheme, parts.scheme)
    path = STREAM_PATH if parts.path in ("", "/") else parts.path
    if room is not None:
        path = path.removesuffix(STREAM_PATH).rstrip("/") + ROOM_PATH + quote(check_room(room))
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
    """Defaults are left out, so that an older server meets no field that it does not know."""
    usual = vars(StreamConfig()) | {"mode": None, "room": config.room}
    return text_message("start", **{k: v for k, v in vars(config).items() if v != usual[k]})


class Conversation:
    """Begins with the server's first message."""

    def __init__(self, first: str | bytes, prior: Prior | None = None) -> None:
        self.ready = ready = _record(Ready, _parse(first))
        self.done: Done | None = None
        self.code_bytes = 0
        self.sent_seconds = self.answered_seconds = 0.0
        self._frame_out = self._frame_in = 0
        self._coder = None
        if ready.entropy:
            prior = prior or bundled_prior(ready.fingerprint)
            if prior is None or prior.fingerprint != ready.prior:
                raise ModelError(f"the server codes with the prior {ready.prior}; pass that one")
            self._coder = EntropyCoder(prior)

    def audio_messages(self, audio: ArrayLike) -> Iterator[bytes]:
        samples = as_audio(audio, self.ready.channels)
        self.sent_seconds += len(samples) / self.ready.sample_rate
        for at in range(0, len(samples), _MESSAGE_SAMPLES):
            yield PCM_TAG + pack_pcm(samples[at : at + _MESSAGE_SAMPLES], self.ready.format)

    def code_messages(self, codes: ArrayLike, frame: int | None) -> Iterator[bytes]:
        checked = as_codes(codes, self.ready.max_codebooks, 1024)
        first = self._frame_out if frame is None else frame
        if self._coder and first != self._frame_out:
            raise InputError(f"entropy coding needs every frame: {self._frame_out} is next")
        self._frame_out = first + len(checked)
        seconds = len(checked) * self.ready.frame_seconds
        self.sent_seconds += seconds
        for at in range(0, len(checked), 1 if self._coder else _MESSAGE_FRAMES):
            plain = Packet(first + at, checked[at : at + _MESSAGE_FRAMES])
            message = (
                self._coder.pack(first + at, checked[at]) if self._coder else plain
            ).to_bytes()
            self.code_bytes += len(message)
            yield message
        if self.ready.mode == "publish":  # a room does not answer codes: leaving must count
            self.answered_seconds += seconds

    def set_message(self, codebooks: int) -> str:
        count = check_range("codebooks", codebooks, 1, self.ready.max_codebooks)
        return text_message("set", codebooks=count)

    def receive(self, message: str | bytes) -> Event | None:
        """None for a kind of message that a newer server added."""
        if isinstance(message, str):
            return self._receive_text(_parse(message))
        if message.startswith(PCM_TAG):
            samples = unpack_pcm(message[1:], self.ready.format, self.ready.channels)
            self.answered_seconds += len(samples) / self.ready.sample_rate
            return Audio(samples)
        packet = parse_packet(message)
        codes = self._coder.unpack(packet) if self._coder else Packet.from_bytes(message).codes
        frame = self._frame_in + (packet.frame - self._frame_in) % FRAME_NUMBERS  # unwrapped
        self._frame_in, self.code_bytes = frame + len(codes), self.code_bytes + len(message)
        if self.ready.mode != "roundtrip":
            self.answered_seconds += len(codes) * self.ready.frame_seconds
        return Packet(frame, codes)

    def _receive_text(self, message: dict[str, Any]) -> Event | None:
        kind = _EVENTS.get(str(message.get("type")))
        event: Event | None = _record(kind, message) if kind else None
        if isinstance(event, Done):
            self.done = event
        elif isinstance(event, Publisher):
            self._frame_in = 0
        return event
