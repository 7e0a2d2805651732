"""Talking to a Tonewire server from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..codec.wire.packets import Packet
    from ..codec.wire.protocol import ProtocolError
    from .client import AsyncClient, Client
    from .conversation import StreamConfig
    from .events import (
        Audio,
        ConnectError,
        Done,
        Event,
        Publisher,
        Ready,
        Reconnected,
        SpeechEnd,
        Timing,
    )

__all__ = [
    "AsyncClient",
    "Audio",
    "Client",
    "ConnectError",
    "Done",
    "Event",
    "Packet",
    "ProtocolError",
    "Publisher",
    "Ready",
    "Reconnected",
    "SpeechEnd",
    "StreamConfig",
    "Timing",
]


def __getattr__(name: str) -> object:
    """Imported on first use: the command line lives here too, and most of it needs no sockets."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    in_events = name not in ("AsyncClient", "Client", "ProtocolError", "StreamConfig")
    return getattr(import_module(".events" if in_events else ".client", __name__), name)
