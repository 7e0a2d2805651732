"""Talking to a Tonewire server from Python. See docs/clients.md.

Example:
    with Client("ws://127.0.0.1:8765", StreamConfig(mode="encode")) as client:
        client.send_audio(audio)
        client.end()
        packets = [event for event in client if isinstance(event, Packet)]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..codec.wire import (
        Audio,
        Cleared,
        ConnectError,
        Done,
        Event,
        Flushed,
        Member,
        MemberCodes,
        Overload,
        Packet,
        ProtocolError,
        Publisher,
        Ready,
        Reconnected,
        Renamed,
        SpeechEnd,
        StreamConfig,
        Timing,
    )
    from .agent.call import Call, join_call
    from .agent.utterances import Utterance
    from .protocol.async_client import AsyncClient
    from .protocol.client import Client

__all__ = [
    "AsyncClient",
    "Audio",
    "Call",
    "Cleared",
    "Client",
    "ConnectError",
    "Done",
    "Event",
    "Flushed",
    "Member",
    "MemberCodes",
    "Overload",
    "Packet",
    "ProtocolError",
    "Publisher",
    "Ready",
    "Reconnected",
    "Renamed",
    "SpeechEnd",
    "StreamConfig",
    "Timing",
    "Utterance",
    "join_call",
]


def __getattr__(name: str) -> object:
    """Imported on first use: the command line lives here too, and most of it needs no sockets."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {
        "AsyncClient": ".protocol.async_client",
        "Client": ".protocol.client",
        "Call": ".agent.call",
        "join_call": ".agent.call",
        "Utterance": ".agent.utterances",
    }
    return getattr(import_module(homes.get(name, "..codec.wire"), __name__), name)
