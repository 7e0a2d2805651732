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
from .prior.entropy import EntropyCoder
from .prior.exact import Prior
from .prior.loading import load_prior
from .prior.speech_end import SpeechEndDetector

__all__ = [
    "BackendError",
    "Decoder",
    "DownloadError",
    "Encoder",
    "EntropyCoder",
    "FileError",
    "FormatError",
    "InputError",
    "MissingExtraError",
    "Model",
    "ModelError",
    "Prior",
    "SpeechEndDetector",
    "TonewireError",
    "drain_decoders",
    "drain_encoders",
    "files",
    "load",
    "load_prior",
]
