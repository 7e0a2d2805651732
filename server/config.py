"""A server's settings."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ..codec.arrays import check_range
from ..codec.errors import InputError
from ..codec.wire import DEFAULT_PORT

MIN_TOKEN_BYTES = 32  # as for any key of HS256: a ticket lets its holder test guesses offline
TOKEN_ADVICE = "make one with: openssl rand -hex 32"

_COMPLETIONS_URL = re.compile(r"https?://[^\s?#]+/v1/?")


def is_guessable(token: str) -> bool:
    return len(token.encode(errors="surrogatepass")) < MIN_TOKEN_BYTES


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def split_address(address: str) -> tuple[str | None, int | None]:
    """The host and the port, of which either may be left out."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{address!r} is not HOST, HOST:PORT or :PORT; an IPv6 host goes in brackets")


def _is_completions_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(_COMPLETIONS_URL.fullmatch(url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """How a server listens, whom it lets in, and how much it takes on.

    Under `asgi`, the host app's server has the address and TLS, so those fields are not used.

    Raises:
        InputError: A value is out of range, or the server would be open to anyone.

    Example:
        ServerConfig(host="0.0.0.0", token=secret, origins=("https://app.example",))
    """

    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    """0 picks a free one."""
    udp_port: int | None = None
    """For calls' datagrams. None: the number of `port`, or under `asgi` no UDP at all."""
    udp_host: str | None = None
    """The address to take datagrams on. None: `host`."""
    udp_advertise: str | None = None
    """`HOST`, `HOST:PORT` or `:PORT` at which callers reach that port, if a proxy or NAT hides it.
    None: the host that they dialled."""
    max_streams: int | None = None
    """None: as many as the warm-up shows that the CPUs can carry, by what their options cost."""
    max_listeners: int = 1000
    """In all rooms and calls. Calls may hold as many talkers again. Neither counts as a stream."""
    workers: int | None = None
    """Threads that run the model. None: one for each core that the process may use."""
    token: str | None = field(default=None, repr=False)
    """The secret that clients send, or that signs their tickets. One of under 32 bytes signs
    none, and serves only local requests."""
    allow_no_token: bool = False
    """Serve anyone without a token. Otherwise such a server serves only local requests."""
    origins: tuple[str, ...] = ()
    """Web origins that may connect, beside the server's own page."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    completions: str | None = None
    """The address, ending in `/v1`, of a server that runs a speech model. With it and a `dialect`,
    this one answers `POST /v1/audio/speech`."""
    completions_key: str | None = field(default=None, repr=False)
    """That server's API key, if it has one."""
    dialect: str | Path | None = None
    """How that model is prompted and spells its tokens: `orpheus`, or a TOML file."""
    start_seconds: float = 10
    """How long a client may take to send `start`."""
    idle_seconds: float = 60
    """How long a client may send nothing, or read nothing."""
    lag_seconds: float = 5
    """How far behind a listener, a member of a call or a live stream may fall."""
    drain_seconds: float = 20
    """How long open streams may go on once the server is told to stop."""

    def __post_init__(self) -> None:
        check_range("the port", self.port, 0, 65535)
        check_range("the UDP port", self.udp_port or 0, 0, 65535)
        split_address(self.udp_advertise or "")
        for name in ("max_streams", "max_listeners", "workers"):
            if (value := getattr(self, name)) is not None:
                check_range(name, value, 1, 100_000)
        waits = (self.start_seconds, self.idle_seconds, self.lag_seconds)
        if not (all(seconds > 0 for seconds in waits) and self.drain_seconds >= 0):
            raise InputError("timeouts must be above 0 seconds; only the drain's may be 0")
        if self.token is not None and not self.token.strip():
            raise InputError("the token is empty")
        if self.token and is_guessable(self.token) and not is_loopback(self.host):
            raise InputError(
                f"other machines could guess a token of under {MIN_TOKEN_BYTES} bytes",
                advice=TOKEN_ADVICE,
            )
        if bool(self.completions) != bool(self.dialect):
            raise InputError("speech from text needs both --completions and --dialect")
        if self.completions and not _is_completions_url(self.completions):
            raise InputError("the completions server's address must look like http://HOST:PORT/v1")
        key = self.completions_key or ""
        if not (key.isascii() and key.isprintable()) or key.endswith(" "):
            raise InputError(
                "the completions server's key may hold only printable ASCII, "
                "with no space or line break at its end"
            )
        if self.origins and isinstance(self.origins, str):
            raise InputError(f"origins is a tuple, not one string: write ({self.origins!r},)")
        if self.tls_key and not self.tls_cert:
            raise InputError("a TLS key needs its certificate (--tls-cert)")
        if not (is_loopback(self.host) or self.token or self.allow_no_token):
            raise InputError(
                f"anyone who can reach {self.host!r} could use this server: "
                "set --token (or TONEWIRE_TOKEN), or pass --allow-no-token"
            )
