"""A server's settings."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

from ..codec.arrays import check_range
from ..codec.errors import InputError
from ..codec.wire import DEFAULT_PORT


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    """0 picks a free one."""
    max_streams: int | None = None
    """None: as many as the warm-up shows that this machine can carry."""
    max_listeners: int = 1000
    """In all rooms together. They take no place among `max_streams`."""
    workers: int | None = None
    """Threads that run the model. None: 1 if it batches streams, else the cores, up to 4."""
    token: str | None = field(default=None, repr=False)
    allow_no_token: bool = False
    """Needed to listen beyond loopback without a token."""
    origins: tuple[str, ...] = ()
    """Web origins that may connect, beside the server's own page."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    start_seconds: float = 10
    """How long a client may take to send `start`."""
    idle_seconds: float = 60
    """How long a client may send nothing, or read nothing."""
    lag_seconds: float = 5
    """How far behind its room a listener may fall."""
    drain_seconds: float = 20
    """How long open streams may go on once the server is told to stop."""

    def __post_init__(self) -> None:
        check_range("the port", self.port, 0, 65535)
        for name in ("max_streams", "max_listeners", "workers"):
            if (value := getattr(self, name)) is not None:
                check_range(name, value, 1, 100_000)
        waits = (self.start_seconds, self.idle_seconds, self.lag_seconds)
        if not (all(seconds > 0 for seconds in waits) and self.drain_seconds >= 0):
            raise InputError("timeouts must be above 0")
        if self.token == "":
            raise InputError("the token is empty")
        if self.tls_key and not self.tls_cert:
            raise InputError("a TLS key needs its certificate (--tls-cert)")
        if not (is_loopback(self.host) or self.token or self.allow_no_token):
            raise InputError(
                f"anyone who can reach {self.host!r} could use this server: "
                "set --token (or TONEWIRE_TOKEN), or pass --allow-no-token"
            )
