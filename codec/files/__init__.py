"""The codec on files: what `tonewire encode`, `decode` and `info` do, as functions.

The modules here take one file to one file. `corpus` builds on them for folders and tables.
"""

from ..audio.raw import RawFormat
from ..audio.reading import read_audio
from ..audio.source import AudioWarning
from ..audio.writing import write_audio
from .corpus.batch import Batch, Outcome
from .corpus.cluster import RayCluster
from .corpus.decode import decode_files
from .corpus.encode import encode_files, encode_rows
from .decode import decode_file
from .encode import codebooks_for_bitrate, encode_file
from .from_tokens import save_codes
from .info import FileInfo, file_info
from .model_lookup import ModelFinder
from .observer import Observer
from .token_info import TokenInfo, token_info

__all__ = [
    "AudioWarning",
    "Batch",
    "FileInfo",
    "ModelFinder",
    "Observer",
    "Outcome",
    "RawFormat",
    "RayCluster",
    "TokenInfo",
    "codebooks_for_bitrate",
    "decode_file",
    "decode_files",
    "encode_file",
    "encode_files",
    "encode_rows",
    "file_info",
    "read_audio",
    "save_codes",
    "token_info",
    "write_audio",
]
