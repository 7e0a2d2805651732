"""The best `.twr` file that fits in a number of bytes."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from ..arrays import Codes, Floats
from ..bitstream.twr import MAX_BLOCK_FRAMES, CodedBlock, Header, short_file
from ..errors import InputError
from ..model import Model
from ..prior.entropy import EntropyCoder
from ..prior.exact import Prior
from ..prior.loading import bundled_priors
from .formats.code_files import write_twr

BEAM = 16

_LENGTH_BYTES = 3  # what the lengths of a recording and of its codes add to an empty file


class Budget:
    """Packs one recording's codes in as few bytes as it can, and finds how many codebooks fit.

    Args:
        header: With the most codebooks to use.
        samples: The source's length.
        on_step: Is called between slow steps.
    """

    def __init__(
        self,
        model: Model,
        header: Header,
        samples: int,
        max_bytes: int,
        on_step: Callable[[], None],
    ) -> None:
        self._model = model
        self._header = replace(header, tags=())
        self._samples = samples
        self._max_bytes = max_bytes
        self._on_step = on_step
        priors = [*bundled_priors(model.fingerprint), *filter(None, [model.prior])]
        self._priors = list({prior.fingerprint: prior for prior in priors}.values())

    def fit_codes(self, codes: Codes) -> bytes:
        """With as many of their first codebooks as fit."""
        return self._fit(codes)[1]

    def fit_latent(self, latent: Floats, beam: int) -> bytes:
        """A beam's codes sound better, but may be a little longer or shorter once coded."""
        if not len(latent):
            return self.fit_codes(np.empty((0, self._header.codebooks), np.int64))
        search = self._model.backend.beam_search.codes
        count, data = self._fit(search(latent, self._header.codebooks, 1))
        for count_tried in (count + 1, count) if count < self._header.codebooks else (count,):
            if len(better := self._packed(search(latent, count_tried, beam))) <= self._max_bytes:
                return better
        return data

    def _fit(self, codes: Codes) -> tuple[int, bytes]:
        packed = cache(lambda count: self._packed(codes[:, :count]))
        counts = range(1, codes.shape[1] + 1)
        if count := bisect_right(counts, self._max_bytes, key=lambda count: len(packed(count))):
            return count, packed(count)
        least = len(packed(1))
        framing = len(short_file(self._header, codes[:0], 0)) + _LENGTH_BYTES
        seconds = self._samples / self._header.sample_rate
        share = (self._max_bytes - framing) / max(least - framing, 1)
        shorter = f", and about {seconds * share:.1f} s would fit" if seconds * share > 0.1 else ""
        raise InputError(
            f"does not fit in {self._max_bytes} bytes: its {seconds:.1f} s take at least {least}"
            f"{shorter}"
        )

    def _packed(self, codes: Codes) -> bytes:
        """`min` takes the first of equals, so a coded block is used only if it is the shorter."""
        priors = (p for p in self._priors if codes.shape[1] <= p.config.most_codebooks)
        return min((self._file(codes, prior) for prior in (None, *priors)), key=len)

    def _file(self, codes: Codes, prior: Prior | None) -> bytes:
        self._on_step()
        header = replace(self._header, codebooks=codes.shape[1], prior_fingerprint=None)
        if len(codes) > MAX_BLOCK_FRAMES:
            write_twr(
                file := io.BytesIO(), header, self._stepwise(codes), lambda: self._samples, prior
            )
            return file.getvalue()
        if prior is None:
            return short_file(header, codes, self._samples)
        block = CodedBlock(len(codes), EntropyCoder(prior).encode(codes), restarts=True)
        return short_file(
            replace(header, prior_fingerprint=prior.fingerprint), block, self._samples
        )

    def _stepwise(self, codes: Codes) -> Iterable[Codes]:
        for at in range(0, len(codes), MAX_BLOCK_FRAMES):
            self._on_step()
            yield codes[at : at + MAX_BLOCK_FRAMES]
