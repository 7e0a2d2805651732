"""The text messages of the wire protocol, and its errors. docs/protocol.md specifies them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..arrays import check_range
from ..bitstream.pcm import SAMPLE_BYTES, PcmFormat
from ..errors import InputError, TonewireError
from .packet_loss import MAX_BURST, MAX_LOSS

VERSION = 1
STREAM_PATH = "/v1/stream"
ROOM_PATH = "/v1/rooms/"
DEFAULT_PORT = 8765
MAX_MESSAGE_BYTES = 1 << 20
MAX_TEXT_BYTES = 4096
MAX_GAP_FRAMES = 125
MAX_ROOM_CHARACTERS = 64
SAMPLE_RATES = (8_000, 192_000)

Message = str | bytes
Mode = Literal["encode", "decode", "roundtrip", "publish", "listen"]
Media = Literal["pcm", "codes"]
ROOM_MODES = ("publish", "listen")

CLOSE_CODES = {
    "shutting_down": 1001,
    "unexpected_message": 1002,
    "frame_gap": 1002,
    "unknown_message": 1003,
    "bad_json": 1007,
    "bad_setting": 1007,
    "bad_audio": 1007,
    "bad_codes": 1007,
    "unauthorized": 1008,
    "wrong_model": 1008,
    "no_prior": 1008,
    "room_taken": 1008,
    "timeout": 1008,
    "slow_reader": 1008,
    "too_large": 1009,
    "internal": 1011,
    "busy": 1013,
}


class ProtocolError(TonewireError):
    """Ends a session. The server sends it as an `error` message, and the client raises it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def to_text(self) -> str:
        return text_message("error", code=self.code, message=str(self))


def text_message(type: str, **fields: object) -> str:
    return json.dumps({"type": type, **fields})


def parse_text(text: str) -> dict[str, Any]:
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ProtocolError("too_large", f"a text message may hold {MAX_TEXT_BYTES} bytes")
    try:
        message = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("bad_json", f"not valid JSON: {error}") from error
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("bad_json", 'a text message must be a JSON object with a "type"')
    return message


@dataclass(frozen=True)
class Settings:
    """What is in force for a session."""

    mode: Mode
    sample_rate: int
    channels: int
    format: PcmFormat
    codebooks: int
    timing: bool = False
    media: Media = "pcm"
    """What a publisher sends, or a listener gets."""
    entropy: bool = False
    speech_end: bool = False
    loss: float = 0
    """The share of frames to drop before the decoder, in gaps of `burst`."""
    burst: int = 1

    @property
    def takes_pcm(self) -> bool:
        return self.mode in ("encode", "roundtrip") or (self.mode, self.media) == ("publish", "pcm")

    @property
    def may_lose(self) -> bool:
        return self.mode in ("decode", "roundtrip") and not self.entropy


def parse_start(message: Mapping[str, Any], defaults: Settings) -> Settings:
    """`defaults` also gives the most codebooks."""
    check_fields(message, "token", "fingerprint", *vars(defaults))
    given = vars(defaults) | {"mode": None} | dict(message)
    settings = Settings(
        mode=_one_of(given, "mode", get_args(Mode)),
        sample_rate=integer_field(given, "sample_rate", *SAMPLE_RATES),
        channels=integer_field(given, "channels", 1, 2),
        format=_one_of(given, "format", tuple(SAMPLE_BYTES)),
        codebooks=integer_field(given, "codebooks", 1, defaults.codebooks),
        timing=_one_of(given, "timing", (False, True)),
        media=_one_of(given, "media", get_args(Media)),
        entropy=_one_of(given, "entropy", (False, True)),
        speech_end=_one_of(given, "speech_end", (False, True)),
        loss=share_field(given, "loss", MAX_LOSS),
        burst=integer_field(given, "burst", 1, MAX_BURST),
    )
    in_room = settings.mode in ROOM_MODES
    for clashes, cause in (
        (settings.media == "codes" and not in_room, "media is for the modes publish and listen"),
        (settings.entropy and in_room, "entropy coding needs every frame, so a room cannot use it"),
        (settings.loss and settings.entropy, "entropy coding needs every frame; leave out loss"),
        (settings.loss and not settings.may_lose, "loss is for the modes roundtrip and decode"),
        (settings.speech_end and settings.mode == "listen", "speech_end is not for listeners"),
    ):
        if clashes:
            raise ProtocolError("bad_setting", cause)
    return settings


def check_room(name: str) -> str:
    """A proxy must see one path for one room, and would rewrite slashes and dots."""
    is_text = name.isprintable() and "/" not in name and name not in ("", ".", "..")
    if not is_text or len(name) > MAX_ROOM_CHARACTERS:
        raise ProtocolError(
            "bad_setting",
            f"a room's name is 1 to {MAX_ROOM_CHARACTERS} printable characters with no slash, "
            f"not {name!r:.80}",
        )
    return name


def check_fields(message: Mapping[str, Any], *known: str) -> None:
    """A misspelt setting is refused, or its default would silently stand in."""
    if unknown := sorted(set(message) - {"type", *known}):
        raise ProtocolError("bad_setting", f"{message['type']} has no field {unknown[0]!r:.40}")


def integer_field(message: Mapping[str, Any], name: str, low: int, high: int) -> int:
    try:
        return check_range(name, message.get(name), low, high)
    except InputError as error:
        raise ProtocolError("bad_setting", str(error)) from error


def share_field(message: Mapping[str, Any], name: str, high: float) -> float:
    value = message[name]
    if type(value) not in (int, float) or not 0 <= value <= high:
        raise ProtocolError("bad_setting", f"{name} must be from 0 to {high}, not {value!r:.40}")
    return float(value)


def _one_of(message: Mapping[str, Any], name: str, choices: tuple[Any, ...]) -> Any:
    value = message[name]
    if type(value) is not type(choices[0]) or value not in choices:
        listed = ", ".join(map(json.dumps, choices))
        raise ProtocolError("bad_setting", f"{name} must be one of {listed}, not {value!r:.40}")
    return value
