"""What a client asks for in `start`, and how a server checks it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np

from ..bitstream.pcm import PcmFormat
from .errors import ProtocolError
from .names import clean_person
from .packet_loss import MAX_BURST, MAX_LOSS
from .protocol import check_fields, text_message

SAMPLE_RATES = (8_000, 192_000)

Mode = Literal["encode", "decode", "roundtrip", "publish", "listen", "call"]
Media = Literal["pcm", "codes"]
Transport = Literal["auto", "udp", "websocket"]
LINE_KBIT = (2, 1_000_000)
ROOM_MODES = ("publish", "listen")


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    """A stream's settings: what a client asks for and, with no None left, what a server grants.

    None leaves the choice to the server's model.

    Example:
        StreamConfig(mode="encode", sample_rate=48_000, channels=1, codebooks=8)
    """

    mode: Mode = "roundtrip"
    room: str | None = None
    """The name of the room to `publish` or `listen` to, or of the `call`."""
    media: Media = "pcm"
    """What a room's publisher sends or its listener gets. A `roundtrip` of codes echoes them."""
    sample_rate: int | None = None
    channels: int | None = None
    format: PcmFormat = "s16le"
    codebooks: int | None = None
    token: str | None = field(default=None, repr=False)
    """The server's token, or a ticket."""
    fingerprint: str | None = None
    """Refuse a server with any other model."""
    timing: bool = False
    """Ask for a `Timing` after each frame."""
    entropy: bool = False
    """Entropy-code the codes on the wire. Sends and events still hold plain ones."""
    json: bool = False
    """Have the server send codes as JSON. That is for clients in other languages."""
    speech_end: bool = False
    """Ask for a `SpeechEnd` when the talker stops."""
    loss: float = 0
    """Have the server lose this share of the frames before its decoder, `burst` at a time."""
    burst: int = 1
    name: str = ""
    """What the others in a call see you as."""
    recording: bool = False
    """Tell the others in a call that you record it."""
    transport: Transport | None = None
    """For a call's live speech: fit it to the line, and drop what is late. `auto` takes UDP where
    that gets through. None: plain messages, which all arrive, however late."""
    line: float | None = None
    """With a `transport`: the line's rate each way, in IP kbit/s. None: find it out."""
    resume: str | None = field(default=None, repr=False)
    """An earlier connection's `Ready.resume`, to take its place. The clients set it themselves."""
    replaces: str | None = field(default=None, repr=False)
    """The same, to have that member leave, and to join in its stead by any name and ticket."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # which JSON cannot write
                object.__setattr__(self, name, value.item())

    @property
    def takes_pcm(self) -> bool:
        """Whether the client sends PCM, and not codes."""
        return self.mode in ("encode", "roundtrip", "publish") and self.media == "pcm"

    @property
    def may_lose(self) -> bool:
        """Whether `loss` can be simulated."""
        return self.mode in ("decode", "roundtrip") and self.media == "pcm" and not self.entropy


def integer(low: int, high: int) -> Any:
    description = f"an integer from {low} to {high}"
    return Annotated[int, msgspec.Meta(ge=low, le=high, description=description)]


# The settings that `ready` repeats.
_TYPES: dict[str, Any] = {
    "mode": Mode,
    "sample_rate": integer(*SAMPLE_RATES),
    "channels": integer(1, 2),
    "format": PcmFormat,
    "codebooks": None,  # its limit is the model's
    "timing": bool,
    "media": Media,
    "entropy": bool,
    "speech_end": bool,
    "json": bool,
    "loss": Annotated[float, msgspec.Meta(ge=0, le=MAX_LOSS, description=f"from 0 to {MAX_LOSS}")],
    "burst": integer(1, MAX_BURST),
}
SETTING_NAMES = tuple(_TYPES)

_CALL_TYPES: dict[str, Any] = {
    "transport": Transport,
    "line": Annotated[
        float,
        msgspec.Meta(
            ge=LINE_KBIT[0], le=LINE_KBIT[1], description=f"{LINE_KBIT[0]} kbit/s or more"
        ),
    ],
    "recording": bool,
    "resume": str,
    "replaces": str,
}


def read_field(message: Mapping[str, Any], name: str, kind: Any) -> Any:
    """Return `message[name]` if it is of the type `kind`, or else raise `bad_setting`."""
    value = message.get(name)
    try:
        return msgspec.convert(value, kind)
    except ValueError as error:  # msgspec's own, or text that is not Unicode
        wanted = _describe(kind)
        raise ProtocolError("bad_setting", f"{name} must be {wanted}, not {value!r:.40}") from error


def _describe(kind: Any) -> str:
    if kind is str:
        return "text"
    if get_origin(kind) is Annotated:
        return str(get_args(kind)[1].description)
    choices = (False, True) if kind is bool else get_args(kind)
    return "one of " + ", ".join(map(json.dumps, choices))


def read_setting(message: Mapping[str, Any], name: str, max_codebooks: int) -> Any:
    """Return one checked setting of a `start` or `set` message."""
    return read_field(message, name, _TYPES[name] or integer(1, max_codebooks))


def start_message(config: StreamConfig) -> str:
    """The `start` message for `config`. Defaults are left out."""
    defaults = vars(StreamConfig())
    given = {name: value for name, value in vars(config).items() if value != defaults[name]}
    given.pop("room", None)  # it is in the path
    return text_message("start", **given | {"mode": config.mode})


def parse_start(
    message: Mapping[str, Any], defaults: StreamConfig, max_codebooks: int | None = None
) -> StreamConfig:
    """Check a `start` message's settings. Its token and fingerprint are left to the caller.

    Args:
        message: From `parse_text`.
        defaults: For the fields that it leaves out.
        max_codebooks: The most that it may ask for. None: as many as `defaults` has.

    Raises:
        ProtocolError: `bad_setting`, naming the field.
    """
    check_fields(message, "token", "fingerprint", "name", *SETTING_NAMES, *_CALL_TYPES)
    limit = max_codebooks or defaults.codebooks or 1
    given = {
        name: read_setting(message, name, limit)
        for name in SETTING_NAMES
        if name in message or name == "mode"
    }
    given |= {n: read_field(message, n, kind) for n, kind in _CALL_TYPES.items() if n in message}
    if "name" in message:
        given["name"] = clean_person(read_field(message, "name", str))
    settings = replace(defaults, **given)
    if clash := _clash(settings):
        raise ProtocolError("bad_setting", clash)
    return settings


def _clash(settings: StreamConfig) -> str | None:
    """Why these settings cannot go together, if they cannot."""
    in_call = settings.mode == "call"
    is_shared = in_call or settings.mode in ROOM_MODES
    if settings.media == "codes" and settings.mode in ("encode", "decode"):
        return "media is for the modes publish, listen and roundtrip"
    if settings.entropy and is_shared:
        return "entropy coding needs every frame, so a room or call cannot use it"
    if settings.json and (settings.entropy or settings.transport):
        return "json is for plain codes; leave out entropy and transport"
    if settings.loss and settings.entropy:
        return "entropy coding needs every frame; leave out loss"
    if settings.loss and not settings.may_lose:
        return "loss is for the modes roundtrip and decode, where the server decodes"
    if settings.speech_end and in_call:
        return "speech_end is not for calls, whose codes the server only forwards"
    if settings.name and not in_call:
        return "name is for the mode call"
    if settings.recording and not in_call:
        return "recording is for the mode call"
    if settings.transport and not in_call:
        return "transport is for the mode call"
    if settings.line and not settings.transport:
        return "a line's rate would need a transport"
    return None
