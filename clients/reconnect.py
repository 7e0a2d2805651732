"""When a lost stream is worth dialling again, and how soon."""

import random
import time
from collections.abc import Iterator

from ..codec import TonewireError
from ..codec.wire.protocol import ProtocolError
from .events import ConnectError

_FIRST_SECONDS, _LONGEST_SECONDS = 0.1, 2.0
# `room_taken` may be our own last connection, whose loss the server has yet to notice.
_PASSING = ("shutting_down", "busy", "room_taken")


def may_pass(error: TonewireError) -> bool:
    if isinstance(error, ProtocolError):
        return error.code in _PASSING
    return isinstance(error, ConnectError)


def backoff(seconds: float) -> Iterator[float]:
    """Waits that double, until `seconds` are over. Jitter spreads out a dead server's clients."""
    deadline, wait = time.monotonic() + seconds, _FIRST_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        yield min(wait * random.uniform(0.5, 1), left)
        wait = min(2 * wait, _LONGEST_SECONDS)
