"""Talking to a Tonewire server from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..codec.bitstream.packets import Packet
    from ..server.protocol import ProtocolError
    from .client import AsyncClient, Client
    from .conversation import Audio, ConnectError, Done, Event, Ready, StreamConfig, Timing

__all__ = [
    "AsyncClient",
    "Audio",
    "Client",
    "ConnectError",
    "Done",
    "Event",
    "Packet",
    "ProtocolError",
    "Ready",
    "StreamConfig",
    "Timing",
]


def __getattr__(name: str) -> object:
    """Imported on first use: the command line lives here too, and most of it needs no sockets."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module(".client" if name.endswith("Client") else ".conversation", __name__), name
    )
