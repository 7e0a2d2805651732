"""The networks as PyTorch modules: the reference arithmetic, for training and export too.

`Codec` is the one for users. This package imports without torch, until that is asked for.
"""

from typing import TYPE_CHECKING

from ..errors import require_extra

if TYPE_CHECKING:
    from .codec import Codec

__all__ = ["Codec"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "Codec":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require_extra("torch", "Codec", "torch")
        from .codec import Codec

        return Codec
