"""The server's model as a browser loads it: descriptions, and programs of it and of its priors."""

import asyncio
import hashlib
import logging
import zlib
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response

from ...codec import BackendError, InputError, Model
from ...codec.engine.precisions import PRECISIONS, SYNONYMS
from ...codec.engine.prior import prior_program
from ...codec.engine.program import build_program
from ...codec.prior.exact import Prior
from ...codec.prior.loading import bundled_priors
from ...codec.wire.packets import wire_code_bits
from ..streams.handshake import features_of

log = logging.getLogger("tonewire.server")

_TOWERS = {"both": ("encoder", "decoder"), "decoder": ("decoder",), "none": ()}
_PRIOR = "prior"


class _Kind(NamedTuple):
    """A precision and the model's towers, or `_PRIOR` and a prior's fingerprint."""

    form: str
    part: str


class _Program(NamedTuple):
    kind: _Kind
    size: int
    sha256: str

    @property
    def file_name(self) -> str:
        """It holds the kind too, so that any replica can build the program when asked."""
        return f"{self.kind.form}-{self.kind.part}-{self.sha256}.bin"

    def describe(self) -> dict[str, object]:
        return {"url": f"programs/{self.file_name}", "bytes": self.size, "sha256": self.sha256}


class Programs:
    """Builds each program when it is first asked for, and keeps it on disk: Mimi's fill 1 GB."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._builds: dict[_Kind, asyncio.Task[_Program | None]] = {}
        self._one_at_a_time = asyncio.Lock()

    async def is_published(self) -> bool:
        """Whether anyone can have these weights anyway. The first answer hashes them all."""
        return await asyncio.to_thread(lambda: self._model.is_published)

    async def are_priors_published(self) -> bool:
        """The same for its priors."""
        priors = await asyncio.to_thread(lambda: self._priors)
        bundled = {prior.fingerprint for prior in bundled_priors(self._model.fingerprint)}
        return priors.keys() <= bundled and await self.is_published()

    async def is_file_published(self, file_name: str) -> bool:
        is_prior = file_name.startswith(_PRIOR)
        return await (self.are_priors_published() if is_prior else self.is_published())

    async def describe(self, request: Request) -> Response:
        """model.json"""
        precision = request.query_params.get("precision", "fp32")
        precision = SYNONYMS.get(precision, precision)
        if precision not in PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}")
        towers = request.query_params.get("towers", "both")
        if towers not in _TOWERS:
            raise InputError(f"towers must be one of {', '.join(_TOWERS)}")
        model = self._model
        program = await self._program(_Kind(precision, towers))
        return JSONResponse(
            {
                "model": model.name,
                "stored_name": await asyncio.to_thread(lambda: model.stored_name),
                "fingerprint": model.fingerprint,
                "sample_rate": model.sample_rate,
                "channels": model.channels,
                "frame_samples": model.frame_samples,
                "delay_samples": model.delay_samples,
                "model_lookahead_samples": model.lookahead_samples,
                "codebooks": model.codebooks,
                "default_codebooks": model.default_codebooks,
                "codebook_size": model.codebook_size,
                "code_bits": wire_code_bits(model.codebook_size),
                "features": features_of(model),
                "program": program and program.describe() | {"precision": precision},
            }
        )

    async def describe_priors(self) -> Response:
        """priors.json"""
        model = self._model
        priors = []
        for fingerprint, prior in self._priors.items():
            program = await self._program(_Kind(_PRIOR, fingerprint))
            file = program and program.describe()
            priors.append(
                {"fingerprint": fingerprint, "codebooks": prior.codebooks, "program": file}
            )
        return JSONResponse(
            {
                "model_fingerprint": model.fingerprint,
                "code_bits": wire_code_bits(model.codebook_size),
                "default": model.prior and model.prior.fingerprint,
                "priors": priors,
            }
        )

    async def download(self, file_name: str, is_published: bool) -> Response:
        form, part, *_ = f"{file_name}-".split("-")
        program = await self._program(_Kind(form, part))
        if program is None or program.file_name != file_name:
            text = "No such program; see /client/model.json.\n"
            return PlainTextResponse(text, HTTPStatus.NOT_FOUND)
        # What took a token must not stay in a proxy's cache, which would give it to anyone.
        caching = "max-age=31536000, immutable" if is_published else "private, no-store"
        return FileResponse(
            Path(self._folder.name, program.file_name),
            headers={"Cache-Control": caching},
            media_type="application/octet-stream",
        )

    @cached_property
    def _priors(self) -> dict[str, Prior]:
        """All that a file of this model may need, by fingerprint."""
        priors = (self._model.prior, *bundled_priors(self._model.fingerprint))
        return {prior.fingerprint: prior for prior in priors if prior}

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        """It is removed with this object, or as the process exits."""
        return TemporaryDirectory(prefix="tonewire-", ignore_cleanup_errors=True)

    async def _program(self, kind: _Kind) -> _Program | None:
        """A build goes on though the request that began it is dropped."""
        is_model = kind.form in PRECISIONS and _TOWERS.get(kind.part)
        if not (is_model or (kind.form == _PRIOR and kind.part in self._priors)):
            return None
        if kind not in self._builds or self._is_lost(self._builds[kind]):
            self._builds[kind] = asyncio.create_task(self._build_in_turn(kind))
        return await asyncio.shield(self._builds[kind])

    def _is_lost(self, build: asyncio.Task[_Program | None]) -> bool:
        """Systems clear old files out of the temporary folder, and a server may run for months."""
        program = build.result() if build.done() else None
        return program is not None and not Path(self._folder.name, program.file_name).exists()

    async def _build_in_turn(self, kind: _Kind) -> _Program | None:
        async with self._one_at_a_time:
            try:
                return await asyncio.to_thread(self._build, kind)
            except OSError as error:
                log.error("no room in TMPDIR, so the server does browsers' coding: %s", error)
                del self._builds[kind]
                return None

    def _build(self, kind: _Kind) -> _Program | None:
        """None for a model that the engine cannot run, which browsers then leave to the server."""
        if not Path(self._folder.name).exists():
            del self._folder
        folder = Path(self._folder.name)
        try:
            data = self._contents(kind)
        except BackendError:
            return None
        program = _Program(kind, len(data), hashlib.sha256(data).hexdigest())
        try:
            (folder / program.file_name).write_bytes(data)
        except OSError:
            (folder / program.file_name).unlink(missing_ok=True)  # it would keep the disk full
            raise
        return program

    def _contents(self, kind: _Kind) -> bytes | memoryview:
        if kind.form == _PRIOR:  # small weights in 32 bits, which deflate to under half
            return zlib.compress(prior_program(self._priors[kind.part].checkpoint).data, level=1)
        return build_program(self._model.checkpoint, kind.form, _TOWERS[kind.part]).data
