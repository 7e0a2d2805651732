"""A file with one array of codes as an input, in the shape that a `TwrFile` has."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

from ...arrays import Codes, as_codes
from ...bitstream.twr import Header
from ...model import Model
from ...system.paths import open_input
from ..model_lookup import ModelFinder
from .arrays import Axes
from .code_files import code_kind, read_tokens

_ARRAY_FORMATS = ("npy", "npz", "safetensors")


def starts_as_array(file: io.BufferedReader) -> bool:
    return code_kind(file) in _ARRAY_FORMATS


def is_array(path: Path) -> bool:
    """By content. False for a pipe, which looking would consume."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open_input(path) as file:
        return starts_as_array(file)


class ArrayFile:
    """Iterate for its [frames, codebooks].

    Its model is the one that it records or, as for `decode`, else the one that `finder` was given.
    `codebooks` says which axis is which, where the shape leaves doubt.
    """

    def __init__(self, file: io.BufferedReader, finder: ModelFinder, codebooks: int | None) -> None:
        tokens = read_tokens(file, Axes(codebooks, lambda: finder.for_tokens().codebooks))
        model = finder.for_tokens(tokens)
        self._codes = as_codes(tokens.codes, model.codebooks, model.codebook_size)
        frames, count = self._codes.shape
        self.header = header_for(model, count, tokens.sample_rate)
        self.samples = tokens.samples or 0
        if self.header.frames_for(self.samples) != frames:  # it records no length, or was cut
            self.header = header_for(model, count)
            self.samples = samples_in(model, frames)

    def __iter__(self) -> Iterator[Codes]:
        return iter([self._codes])


def header_for(model: Model, codebooks: int, sample_rate: int | None = None) -> Header:
    """For codes with no recording behind them, which play at the model's rate and channels."""
    return Header(
        model=model.stored_name,
        fingerprint=model.fingerprint,
        codebooks=codebooks,
        sample_rate=sample_rate or model.sample_rate,
        channels=model.channels,
        model_sample_rate=model.sample_rate,
        frame_samples=model.frame_samples,
        delay_samples=model.delay_samples,
        code_bits=model.code_bits,
    )


def samples_in(model: Model, frames: int) -> int:
    """The longest recording that is coded in `frames`, at the model's rate."""
    return max(frames * model.frame_samples - model.delay_samples, 0)
