"""What a server says, as the objects that a client hands out."""

import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from ..arrays import Floats
from ..bitstream.pcm import PcmFormat
from ..bitstream.twr import Header
from .errors import ConnectError, ProtocolError
from .line.offer import DatagramOffer
from .line.plan import BrowserPlans
from .packets import MemberCodes, Packet
from .protocol import Message, text_message
from .settings import Media, Mode, Transport


@dataclass(frozen=True)
class Ready:
    """The server's answer to `start`: its model, and every setting of the stream as in force."""

    model: str
    fingerprint: str
    prior: str | None
    """The fingerprint of the server's prior, if it has one."""
    mode: Mode
    media: Media
    sample_rate: int
    channels: int
    format: PcmFormat
    codebooks: int
    entropy: bool
    max_codebooks: int
    model_sample_rate: int
    model_channels: int
    frame_samples: int
    """At the model's rate, as is `delay_samples`."""
    delay_samples: int
    lookahead_samples: int
    """The resampler's wait, at the stream's rate."""
    codebook_size: int
    code_bits: int
    features: tuple[str, ...]
    """What the server supports, such as "flush", "clear" and "calls". See docs/protocol.md."""
    keepalive_seconds: float = 15
    """How often a quiet client should send `keepalive`."""
    member: int | None = None
    """In a call: this client's id."""
    listen_only: bool = False
    """Whether this client's ticket forbids it to send."""
    name: str | None = None
    """In a call: what the others see this client as."""
    transport: Transport | None = None
    """In a call: the one that was asked for, or None if codes travel as plain messages."""
    datagrams: DatagramOffer | None = None
    resume: str | None = field(default=None, repr=False)
    """For `StreamConfig.resume`."""
    plans: BrowserPlans | None = None
    """In a call with no transport: what to send and to ask for on a thin line."""
    model_lookahead_samples: int = 0
    """At the model's rate: how long its encoder waits for what follows, and its decoder too."""

    @property
    def frame_seconds(self) -> float:
        """The length of a frame."""
        return self.frame_samples / self.model_sample_rate

    @property
    def lag_samples(self) -> int:
        """How far decoded audio lags its frames, at the model's rate."""
        return self.delay_samples + self.model_lookahead_samples

    def samples_needed(self, frame: int) -> int:
        """How many samples must have been sent, in all, for `frame` to be coded."""
        last = (frame + 1) * self.frame_samples + self.model_lookahead_samples - 1
        return self.lookahead_samples + last * self.sample_rate // self.model_sample_rate + 1

    def header(self) -> Header:
        """The header for a plain `.twr` file of this stream."""
        return Header(
            model=self.model,
            fingerprint=self.fingerprint,
            codebooks=self.codebooks,
            sample_rate=self.sample_rate,
            channels=self.channels,
            model_sample_rate=self.model_sample_rate,
            frame_samples=self.frame_samples,
            delay_samples=self.delay_samples,
            code_bits=self.code_bits,
        )


@dataclass(frozen=True)
class Audio:
    """Decoded sound, in the stream's format."""

    samples: Floats
    """[samples, channels]"""


@dataclass(frozen=True)
class Timing:
    """How long a frame waited for a worker, and how long its batch took."""

    frame: int
    queue_ms: float
    compute_ms: float


@dataclass(frozen=True)
class SpeechEnd:
    """The talker has stopped."""

    frame: int
    """The one at which that was heard."""


@dataclass(frozen=True)
class Publisher:
    """To a listener, at once and on every change. Each publisher's codes are a new stream."""

    present: bool


@dataclass(frozen=True)
class Member:
    """Someone else in a call: at once for those who are there, and on every change."""

    id: int
    name: str
    present: bool
    muted: bool = False
    listen_only: bool = False
    """Whether their ticket forbids them to send."""
    recording: bool = False
    """Whether they say that they record the call. Their `name` then ends in "(recording)"."""

    @property
    def label(self) -> str:
        """Their name, or a guest's number."""
        return self.name or f"guest {self.id + 1}"


@dataclass(frozen=True)
class Renamed:
    """In a call: the others now see this client by another name, as a ticket holds the old one."""

    name: str


@dataclass(frozen=True)
class Flushed:
    """All that was sent before a `flush` has been delivered. A pause may follow."""

    member: int | None = None
    """In a call: who flushed."""


@dataclass(frozen=True)
class Cleared:
    """The talker sent `clear`: drop whatever of its audio is not yet played."""

    member: int | None = None
    """In a call: who cleared."""


@dataclass(frozen=True)
class Overload:
    """The server cannot keep up with this live stream."""

    late_ms: float
    """0 once it has caught up."""


@dataclass(frozen=True)
class Reconnected:
    """The connection broke, and a new stream has begun, with frames numbered from 0."""

    lost_seconds: float
    """Of audio that was sent and never answered, or for a listener or caller the time away."""


@dataclass(frozen=True)
class Done:
    """The totals of the last connection."""

    frames: int
    concealed_frames: int
    samples_in: int
    samples_out: int
    dropped_frames: int | None = None
    """In a call: the frames to or from this member that were dropped for being late."""


TextEvent = Timing | SpeechEnd | Publisher | Member | Renamed | Flushed | Cleared | Overload | Done
Event = Audio | Packet | MemberCodes | Reconnected | TextEvent

_KINDS: dict[str, type[TextEvent]] = {
    "timing": Timing,
    "speech_end": SpeechEnd,
    "publisher": Publisher,
    "member": Member,
    "renamed": Renamed,
    "flushed": Flushed,
    "cleared": Cleared,
    "overload": Overload,
    "done": Done,
}
_TYPE_NAMES = {kind: name for name, kind in _KINDS.items()}
_Record = TypeVar("_Record")


def event_message(event: TextEvent) -> str:
    """The text message for an event. Fields that are None are left out."""
    fields = {name: value for name, value in vars(event).items() if value is not None}
    return text_message(_TYPE_NAMES[type(event)], **fields)


def parse_ready(message: Message) -> Ready:
    """Read a server's first message. It raises as `parse_event` does."""
    return _convert(_parse(message), Ready)


def parse_event(text: str) -> TextEvent | None:
    """Read a server's text message. Types and fields that a newer server adds are ignored.

    Raises:
        ProtocolError: The message is `error`.
        ConnectError: It is not of this protocol.
    """
    message = _parse(text)
    kind = _KINDS.get(str(message.get("type")))
    return _convert(message, kind) if kind else None


def _parse(text: Message) -> dict[str, Any]:
    try:
        message = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError) as error:
        raise ConnectError("the server does not speak Tonewire's protocol") from error
    if message.get("type") == "error":
        raise ProtocolError(str(message.get("code")), str(message.get("message")))
    return message


def _convert(message: dict[str, Any], kind: type[_Record]) -> _Record:
    try:
        return msgspec.convert(message, kind)
    except ValueError as error:
        raise ConnectError(f"the server's {kind.__name__} message is malformed: {error}") from error
