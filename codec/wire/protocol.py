"""The protocol's routes and limits, and the JSON that all text messages share."""

import json
from collections.abc import Mapping
from typing import Any

from .errors import ProtocolError

VERSION = 1
STREAM_PATH = "/v1/stream"
ROOM_PATH = "/v1/rooms/"
CALL_PATH = "/v1/calls/"
DEFAULT_PORT = 8765

MAX_MESSAGE_BYTES = 1 << 20
MAX_TEXT_BYTES = 4096
MAX_MISSING_FRAMES = 125
"""The longest gap in a stream's frame numbers that is concealed."""
MAX_CALL_MESSAGE_FRAMES = 125
MAX_CALL_TALKERS = 8
MAX_CALL_LISTENERS = 100
ROOM_LEAD_SECONDS = 0.32
"""How far ahead of the clock a room sends a file."""

Message = str | bytes

_COMPACT_JSON = json.JSONEncoder(separators=(",", ":"))


def text_message(type: str, **fields: object) -> str:
    """A text message as compact JSON.

    Example:
        text_message("set", codebooks=8) == '{"type":"set","codebooks":8}'
    """
    return _COMPACT_JSON.encode({"type": type, **fields})


FLUSH, CLEAR, END, KEEPALIVE = map(text_message, ("flush", "clear", "end", "keepalive"))


def parse_text(text: str) -> dict[str, Any]:
    """A client's text message as a dictionary, whose "type" is a string.

    Raises:
        ProtocolError: `too_large` or `bad_json`.
    """
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ProtocolError("too_large", f"a text message may hold {MAX_TEXT_BYTES} bytes")
    try:
        message = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("bad_json", f"not valid JSON: {error}") from error
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("bad_json", 'a text message must be a JSON object with a "type"')
    return message


def check_fields(message: Mapping[str, Any], *known: str) -> None:
    """Refuse any other field. A misspelt setting would silently leave its default in force."""
    if unknown := sorted(set(message) - {"type", *known}):
        raise ProtocolError("bad_setting", f"{message['type']} has no field {unknown[0]!r:.40}")
