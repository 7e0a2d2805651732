"""The websocket server: many streams on one copy of a model's weights."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..codec.wire import ProtocolError
from .config import ServerConfig

if TYPE_CHECKING:
    from .background import serve_in_background
    from .server import Server

__all__ = ["ProtocolError", "Server", "ServerConfig", "serve_in_background"]


def __getattr__(name: str) -> object:
    """The server itself is imported on first use, so that the protocol needs no asyncio."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".background", __name__), name)
