"""The server's model as a browser loads it: a description, and the engine's program."""

import asyncio
import hashlib
import logging
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response

from ...codec import BackendError, InputError, Model
from ...codec.engine.precisions import PRECISIONS, SYNONYMS
from ...codec.engine.program import build_program
from ...codec.wire.packets import wire_code_bits
from ..streams.handshake import features_of

log = logging.getLogger("tonewire.server")

_TOWERS = {"both": ("encoder", "decoder"), "decoder": ("decoder",), "none": ()}


class _Kind(NamedTuple):
    precision: str
    towers: str


class _Program(NamedTuple):
    kind: _Kind
    size: int
    sha256: str

    @property
    def file_name(self) -> str:
        """It holds the kind too, so that any replica can build the program when asked."""
        return f"{self.kind.precision}-{self.kind.towers}-{self.sha256}.bin"


class Programs:
    """Builds each program when it is first asked for, and keeps it on disk: Mimi's fill 1 GB."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._builds: dict[_Kind, asyncio.Task[_Program | None]] = {}
        self._one_at_a_time = asyncio.Lock()

    async def is_published(self) -> bool:
        """Whether anyone can have these weights anyway. The first answer hashes them all."""
        return await asyncio.to_thread(lambda: self._model.is_published)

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
                "program": program
                and {
                    "url": f"programs/{program.file_name}",
                    "bytes": program.size,
                    "sha256": program.sha256,
                    "precision": precision,
                },
            }
        )

    async def download(self, request: Request) -> Response:
        file_name = request.path_params["file_name"]
        precision, towers, *_ = f"{file_name}-".split("-")
        program = await self._program(_Kind(precision, towers))
        if program is None or program.file_name != file_name:
            text = "No such program; see /client/model.json.\n"
            return PlainTextResponse(text, HTTPStatus.NOT_FOUND)
        return FileResponse(
            Path(self._folder.name, program.file_name),
            headers={"Cache-Control": "max-age=31536000, immutable"},
            media_type="application/octet-stream",
        )

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        """It is removed with this object, or as the process exits."""
        return TemporaryDirectory(prefix="tonewire-", ignore_cleanup_errors=True)

    async def _program(self, kind: _Kind) -> _Program | None:
        """A build goes on though the request that began it is dropped."""
        if kind.precision not in PRECISIONS or not _TOWERS.get(kind.towers):
            return None
        if kind not in self._builds:
            self._builds[kind] = asyncio.create_task(self._build_in_turn(kind))
        return await asyncio.shield(self._builds[kind])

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
        folder = Path(self._folder.name)
        try:
            data = build_program(self._model.checkpoint, kind.precision, _TOWERS[kind.towers]).data
        except BackendError:
            return None
        program = _Program(kind, len(data), hashlib.sha256(data).hexdigest())
        try:
            (folder / program.file_name).write_bytes(data)
        except OSError:
            (folder / program.file_name).unlink(missing_ok=True)  # it would keep the disk full
            raise
        return program
