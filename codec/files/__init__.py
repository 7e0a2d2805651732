"""The codec on files: what `tonewire encode`, `decode` and `info` do, as functions.

The modules here take one file to one file. `codec.corpus` builds on them for folders and tables,
and its public names are offered here too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ..audio.raw import RawFormat
from ..audio.reading import read_audio
from ..audio.source import AudioWarning
from ..audio.writing import write_audio
from .decode import decode_file
from .encode import codebooks_for_bitrate, encode_file
from .finder import ModelFinder
from .info import FileInfo, file_info
from .observer import Observer

if TYPE_CHECKING:
    from ..corpus.cluster import RayCluster
    from ..corpus.decode import decode_files
    from ..corpus.encode import encode_files
    from ..corpus.tasks import Batch, Outcome

__all__ = [
    "AudioWarning",
    "Batch",
    "FileInfo",
    "ModelFinder",
    "Observer",
    "Outcome",
    "RawFormat",
    "RayCluster",
    "codebooks_for_bitrate",
    "decode_file",
    "decode_files",
    "encode_file",
    "encode_files",
    "file_info",
    "read_audio",
    "write_audio",
]

_IN_CORPUS = {
    "Batch": "tasks",
    "Outcome": "tasks",
    "RayCluster": "cluster",
    "decode_files": "decode",
    "encode_files": "encode",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """`corpus` imports this package, so its names are fetched on first use."""
        if name not in _IN_CORPUS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"..corpus.{_IN_CORPUS[name]}", __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
