"""Tickets: what a web app hands its users in place of the server's token."""

import json
import math
import time
from dataclasses import dataclass, field
from typing import Any

import jwt
import msgspec

from ...codec.errors import InputError
from ...codec.wire import ProtocolError, StreamConfig, check_room
from ...codec.wire.names import clean_person
from ..config import MIN_TOKEN_BYTES, TOKEN_ADVICE, is_guessable

ALGORITHM = "HS256"
AUDIENCE = "tonewire"

_LEEWAY_SECONDS = 60  # for an issuer whose clock is ahead
_WRONG_TOKEN = "the token is wrong"


@dataclass(frozen=True)
class Grant:
    """What a client's token or ticket allows."""

    room: str | None = None
    """Only the room, or the call, of this name."""
    listen: bool = False
    """Only listening."""
    name: str | None = None
    """What the others in a call see, whatever the client asks for."""
    ticket: str | None = field(default=None, repr=False)
    """All of a ticket's claims, which tell it from other tickets. None for the token."""

    def check(self, settings: StreamConfig) -> None:
        """Raise `unauthorized` unless this allows a stream with `settings`."""
        if self.room is not None and self.room != settings.room:
            raise ProtocolError("unauthorized", f"the ticket is only for {self.room!r}")
        decodes_a_call = settings.mode == "decode" and settings.room is not None
        if self.listen and settings.mode not in ("listen", "call") and not decodes_a_call:
            raise ProtocolError("unauthorized", "the ticket is only for listening")


class _Claims(msgspec.Struct, forbid_unknown_fields=True):
    """Any other claim may be a limit that was misspelt, and a null one a limit that was lost."""

    exp: float
    room: str | msgspec.UnsetType = msgspec.UNSET
    listen: bool = False
    name: str | msgspec.UnsetType = msgspec.UNSET
    # JWT libraries add these by habit.
    aud: Any = AUDIENCE
    iat: float = 0
    nbf: float = 0
    sub: Any = None
    iss: str = ""
    jti: str = ""


def make_ticket(
    token: str,
    room: str | None = None,
    seconds: float = 3600,
    listen_only: bool = False,
    name: str | None = None,
) -> str:
    """Return a JWT that a server with `token` accepts in the token's place.

    Args:
        token: The server's. It must have 32 bytes or more, and they should be random.
        room: Limits the ticket to the room, and the call, of this name.
        seconds: How long it can be used to connect. A connection outlives its ticket.
        listen_only: Its holder may not send audio or codes to anyone.
        name: What the others in a call see its holder as. Nobody without it can go by that name.

    Raises:
        InputError: The token is too short, or `seconds` is not above 0.
        ProtocolError: `room` or `name` cannot be a name.

    Example:
        make_ticket(os.environ["TONEWIRE_TOKEN"], room="standup", name="Ann", seconds=600)
    """
    if not token:
        raise InputError("a ticket is signed with the server's token, and that is empty")
    if is_guessable(token):
        raise InputError(
            f"a ticket would let its holder guess a token of under {MIN_TOKEN_BYTES} bytes",
            advice=TOKEN_ADVICE,
        )
    if not 0 < seconds < math.inf:
        raise InputError(f"a ticket must last for more than 0 seconds, not {seconds}")
    claims: dict[str, object] = {"exp": math.ceil(time.time() + seconds)}
    if room is not None:
        claims["room"] = check_room(room)
    if listen_only:
        claims["listen"] = True
    if name is not None:
        claims["name"] = clean_person(name)
    return jwt.encode(claims, secret_bytes(token), ALGORITHM)


def read_ticket(ticket: bytes, token: str) -> Grant:
    """What `ticket` allows on a server with `token`. Raises `unauthorized` if nothing."""
    if is_guessable(token):
        cause = "this server takes no tickets, since its token is too short to sign them"
        raise ProtocolError("unauthorized", cause if ticket.count(b".") == 2 else _WRONG_TOKEN)
    try:
        claims = jwt.decode(
            ticket,
            secret_bytes(token),
            [ALGORITHM],
            options={"require": ["exp"], "verify_aud": False, "verify_sub": False},
            leeway=_LEEWAY_SECONDS,
        )
        return _grant_of(claims)
    except jwt.ExpiredSignatureError:
        cause = "the ticket has expired"
    except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
        cause = f"the ticket is not signed with this server's token by {ALGORITHM}"
    except (jwt.DecodeError, jwt.InvalidKeyError):
        cause = _WRONG_TOKEN
    except (jwt.PyJWTError, ProtocolError, ValueError, TypeError) as error:
        cause = f"the ticket is not valid: {error!s:.200}"
    raise ProtocolError("unauthorized", cause)


def _grant_of(raw: dict[str, Any]) -> Grant:
    if nulls := [name for name, value in raw.items() if value is None and name != "sub"]:
        raise ValueError(f"its claim `{nulls[0]}` is null")
    claims = msgspec.convert(raw, _Claims)
    if claims.exp <= time.time():  # the leeway is not for this one
        raise jwt.ExpiredSignatureError
    if AUDIENCE not in (claims.aud if isinstance(claims.aud, list) else [claims.aud]):
        raise ValueError(f"its claim `aud` is not {AUDIENCE!r}")
    return Grant(
        room=None if claims.room is msgspec.UNSET else check_room(claims.room),
        listen=claims.listen,
        name=None if claims.name is msgspec.UNSET else clean_person(claims.name),
        ticket=json.dumps(raw, sort_keys=True),
    )


def secret_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
