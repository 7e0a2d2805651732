"""How a connection fails."""

import json

from ..errors import TonewireError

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
    "call_full": 1013,
}
"""Each error's code, and the websocket close code that follows it."""


class ProtocolError(TonewireError):
    """Ends a session. The server sends it as an `error` message, and the client raises it.

    Attributes:
        code: A key of `CLOSE_CODES`, for programs. The message is for people.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        """For pickle, whose default would call the class with the message alone."""
        return ProtocolError, (self.code, str(self)), vars(self)

    def to_text(self) -> str:
        """The `error` message that stands for this exception."""
        return json.dumps({"type": "error", "code": self.code, "message": str(self)})


class ConnectError(TonewireError):
    """A server that cannot be reached, or that went away without a word."""
