"""Audio to 16 codes every 80 ms and back: whole, in chunks, or as files."""

from . import files
from .decoder import Decoder, drain_decoders
from .encoder import Encoder, drain_encoders
from .errors import (
    BackendError,
    DownloadError,
    FileError,
    FormatError,
    InputError,
    MissingExtraError,
    ModelError,
    TonewireError,
)
from .loading import load
from .model import Model

__all__ = [
    "BackendError",
    "Decoder",
    "DownloadError",
    "Encoder",
    "FileError",
    "FormatError",
    "InputError",
    "MissingExtraError",
    "Model",
    "ModelError",
    "TonewireError",
    "drain_decoders",
    "drain_encoders",
    "files",
    "load",
]
