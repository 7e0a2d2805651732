"""The codec on files: what `tonewire encode`, `decode` and `info` do, as functions."""

from ..audio.reading import read_audio
from ..audio.wav import RawFormat
from .batch import Batch, Outcome
from .cluster import RayCluster
from .decode import decode_file
from .decode_many import decode_files
from .encode import codebooks_for_bitrate, encode_file
from .encode_many import encode_files
from .finder import ModelFinder
from .info import FileInfo, file_info
from .observer import Observer

__all__ = [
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
]
