"""Bare codes for model training, with a record of where they came from; and `.npy` files."""

import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from ...arrays import MAX_RATE, MIN_RATE, OMITTED, as_codes
from ...bitstream.twr import Header
from ...errors import FormatError, InputError
from .arrays import NPY_COMMENT, Axes, parse_npy
from .speech_models import refuse_text_row, snac_frames, without_end_marks

CODES_FIELD = "audio_codes"
MODEL_FIELD = "codec_model"
FINGERPRINT_FIELD = "codec_fingerprint"
SAMPLES_FIELD = "audio_samples"
RATE_FIELD = "audio_sample_rate"
RECORD_FIELDS = (MODEL_FIELD, FINGERPRINT_FIELD, SAMPLES_FIELD, RATE_FIELD)

_NPY_ALIGNMENT = 64
_PLAIN_FILES_CODEBOOKS = 16  # the most in the files that we wrote before they named their model


@dataclass(frozen=True)
class Tokens:
    """One recording's codes. What a file does not record is None."""

    codes: NDArray[np.int16]
    """[frames, codebooks]. A frame that was lost is all `OMITTED`."""
    model: str | None = None
    fingerprint: str | None = None
    samples: int | None = None
    """The source's length, at its `sample_rate`."""
    sample_rate: int | None = None
    end_marks: int = 0
    """How many frames were left out because they stand for no sound."""

    @classmethod
    def under(cls, header: Header, codes: NDArray[Any], samples: int | None) -> Self:
        rate = None if samples is None else header.sample_rate
        return cls(codes.astype(np.int16), header.model, header.fingerprint, samples, rate)

    @classmethod
    def checked(
        cls, data: Any, record: Mapping[str, Any], axes: Axes | None, may_be_ours: bool
    ) -> Self:
        """From a file's array and the fields that `record()` gave, if it has them.

        Without them the axes may be in either order, which `Axes.frames_first` settles.
        """

        def field(name: str, kind: type) -> Any:
            return value if type(value := record.get(name)) is kind else None

        samples = field(SAMPLES_FIELD, int)
        rate = field(RATE_FIELD, int)
        if samples is None or samples < 0 or not MIN_RATE <= (rate or 0) <= MAX_RATE:
            samples = rate = None
        fingerprint = field(FINGERPRINT_FIELD, str)
        try:
            joined = snac_frames(data)
            codes = np.asarray(data) if joined is None else joined
        except ValueError as error:
            raise FormatError("codes must be a rectangular array") from error
        axes = axes or Axes()
        end_marks = 0
        if codes.shape == (0,):
            codes = np.empty((0, axes.codebooks or 1), np.int16)
        elif not fingerprint and joined is None:
            may_be_ours &= codes.ndim == 2 and codes.shape[1] <= _PLAIN_FILES_CODEBOOKS
            codes = axes.frames_first(codes, may_be_ours)
            refuse_text_row(codes)
            if not may_be_ours:
                frames = len(codes)
                codes = without_end_marks(codes)
                end_marks = frames - len(codes)
        elif codes.ndim == 2 and axes.codebooks not in (None, codes.shape[1]):
            raise InputError(f"holds {codes.shape[1]} codebooks, not {axes.codebooks}")
        model = field(MODEL_FIELD, str)
        return cls(_checked_codes(codes), model, fingerprint, samples, rate, end_marks)

    def record(self) -> dict[str, Any]:
        values = (self.model, self.fingerprint, self.samples, self.sample_rate)
        return {k: v for k, v in zip(RECORD_FIELDS, values, strict=True) if v is not None}


def is_lost(codes: NDArray[Any]) -> NDArray[np.bool_]:
    """[frames, codebooks] -> [frames]."""
    return np.asarray((codes == OMITTED).all(axis=1))


def _checked_codes(codes: NDArray[Any]) -> NDArray[np.int16]:
    may_have_losses = codes.ndim == 2 and codes.dtype.kind == "i"
    as_codes(np.where(is_lost(codes)[:, None], 0, codes) if may_have_losses else codes)
    return codes.astype(np.int16)


def write_npy(file: BinaryIO, tokens: Tokens) -> None:
    """The record is a comment after the header's dictionary, which NumPy passes over."""
    codes = tokens.codes.astype("<i2", copy=False)
    header = repr({"descr": "<i2", "fortran_order": False, "shape": codes.shape}).encode()
    if record := tokens.record():
        header += NPY_COMMENT + json.dumps(record).encode()
    start = np.lib.format.magic(1, 0)
    header += b" " * (-(len(start) + 2 + len(header) + 1) % _NPY_ALIGNMENT) + b"\n"
    file.write(start + struct.pack("<H", len(header)) + header + codes.tobytes())


def read_npy(data: bytes, axes: Axes | None = None) -> Tokens:
    array, record = parse_npy(data)
    may_be_ours = array.dtype == "<i2" and array.flags.c_contiguous
    return Tokens.checked(array, record, axes, may_be_ours)
