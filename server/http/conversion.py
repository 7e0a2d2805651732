"""POST /v1/encode and /v1/decode: a file in and a file out, in the time that streams leave."""

import asyncio
import json
import logging
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...codec import InputError
from ...codec.files import Observer
from ...codec.files.uploads import TooLongError, decode_upload, encode_upload
from ...codec.wire import ProtocolError, StreamConfig
from ..access.admission import MAX_CONVERSIONS
from ..access.tickets import Grant
from ..service import Service
from ..transport.link import peer_of
from .parameters import check_body, check_names, choice, integer, is_form
from .turns import Job, Turns

log = logging.getLogger("tonewire.server")

MAX_SECONDS = 1800
MAX_AUDIO_BYTES = 256 << 20
MAX_CODES_BYTES = 4 << 20
MIN_BYTES_A_SECOND = 2000

AUDIO_TYPES = {"wav": "audio/wav", "flac": "audio/flac", "opus": "audio/ogg", "mp3": "audio/mpeg"}
_MAX_NOTES = 8
_NICENESS = 10
_COPY_BYTES = 1 << 20

_Convert = Callable[[Path, Path, float, Observer], None]
"""Takes the upload, the output, the longest recording in seconds, and an observer."""


class Conversions:
    """Uploads wait on disk. Each has a thread, and the threads take turns at one core."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._turns = Turns(lambda: service.admission.spare_share)
        self._threads = ThreadPoolExecutor(MAX_CONVERSIONS, "tonewire-convert", _give_way)

    async def encode(self, request: Request) -> ASGIApp:
        grant = self._check(request, MAX_AUDIO_BYTES, ("codebooks",))
        as_row = request.headers.get("accept", "").startswith("application/json")
        convert = partial(
            encode_upload,
            self._service.model,
            codebooks=self._codebooks(request) or self._service.model.default_codebooks,
            as_row=as_row,
            media_type=request.headers.get("content-type", ""),
        )
        media_type = "application/json" if as_row else "application/octet-stream"
        return partial(self._serve, grant, convert, MAX_AUDIO_BYTES, media_type)

    async def decode(self, request: Request) -> ASGIApp:
        grant = self._check(request, MAX_CODES_BYTES, ("codebooks", "format"))
        format = choice(request, "format", AUDIO_TYPES) or "wav"
        convert = partial(
            decode_upload, self._service.model, codebooks=self._codebooks(request), format=format
        )
        return partial(self._serve, grant, convert, MAX_CODES_BYTES, AUDIO_TYPES[format])

    def _codebooks(self, request: Request) -> int | None:
        return integer(request, "codebooks", self._service.model.codebooks)

    def _check(self, request: Request, most_bytes: int, parameters: tuple[str, ...]) -> Grant:
        """All that can be refused before a byte of the body is read."""
        self._service.gate.check_origin(request)
        grant = self._service.gate.authorize_bearer(request)
        grant.check(StreamConfig(mode="encode"))
        self._service.check_accepting()
        check_names(request, *parameters)
        check_body(request, may_be_form=True)
        if int(request.headers.get("content-length", 0)) > most_bytes:
            raise _too_large(most_bytes)
        return grant

    async def _serve(
        self,
        grant: Grant,
        convert: _Convert,
        most_bytes: int,
        media_type: str,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        with self._service.admission.conversion(peer_of(scope), grant), ExitStack() as stack:
            try:
                folder = Path(stack.enter_context(TemporaryDirectory()))
                await self._spool(Request(scope, receive), folder / "upload", most_bytes)
                notes = await self._convert(convert, folder / "upload", folder / "output", receive)
            except OSError as error:
                await _no_storage(error)(scope, receive, send)
                return
            headers = {"Tonewire-Notes": json.dumps(notes[:_MAX_NOTES])} if notes else None
            response = FileResponse(folder / "output", headers=headers, media_type=media_type)
            with suppress(TimeoutError):
                await self._send(response, scope, receive, send)

    async def _spool(self, request: Request, upload: Path, most_bytes: int) -> None:
        async def chunks() -> AsyncGenerator[bytes, None]:
            size = 0
            async for chunk in request.stream():
                size += len(chunk)
                if size > most_bytes:
                    raise _too_large(most_bytes)
                yield chunk
                moved(len(chunk))

        seconds = self._service.config.idle_seconds
        try:
            async with await anyio.open_file(upload, "wb") as file, _least_rate(seconds) as moved:
                async for chunk in _file_in(request, chunks()) if is_form(request) else chunks():
                    await file.write(chunk)
        except TimeoutError:
            cause = f"the upload fell {seconds:g} s behind {MIN_BYTES_A_SECOND} bytes a second"
            raise ProtocolError("timeout", cause) from None

    async def _convert(
        self, convert: _Convert, upload: Path, output: Path, receive: Receive
    ) -> list[str]:
        """Return the notes. The work stops if the client hangs up."""
        job = Job(self._turns)
        work = partial(convert, upload, output, MAX_SECONDS, job)
        finished = asyncio.wrap_future(self._threads.submit(job.run, work))
        hung_up: asyncio.Future[Any] = asyncio.ensure_future(receive())  # nothing else can come
        try:
            await asyncio.wait([finished, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hung_up.cancel()
            if not finished.done():  # its files must stay until it has stopped
                job.abandon()
                await asyncio.gather(finished, return_exceptions=True)
        if job.is_abandoned:
            raise ClientDisconnect
        try:
            await finished
        except TooLongError as error:
            raise ProtocolError("too_large", str(error)) from error
        return job.notes

    async def _send(self, response: Response, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_count(message: Message) -> None:
            await send(message)
            moved(len(message.get("body", b"")))

        async with _least_rate(self._service.config.idle_seconds) as moved:
            await response(scope, receive, send_and_count)


async def _file_in(request: Request, form: AsyncGenerator[bytes, None]) -> AsyncIterator[bytes]:
    """The one file of a form. A setting beside it is refused, since it would go unused."""
    advice = "a form holds one file and nothing else; settings go in the query, as ?codebooks=8"
    try:
        parts = await MultiPartParser(request.headers, form, max_files=1, max_fields=0).parse()
    except (MultiPartException, ValueError) as error:
        raise InputError(f"{advice} ({error})") from error
    try:
        if not isinstance(file := next(iter(parts.values()), None), UploadFile):
            raise InputError(advice)
        while chunk := await file.read(_COPY_BYTES):
            yield chunk
    finally:
        await parts.close()


@asynccontextmanager
async def _least_rate(seconds: float) -> AsyncIterator[Callable[[int], None]]:
    """Times out once the bytes that it is told of are `seconds` behind `MIN_BYTES_A_SECOND`."""

    def moved(size: int) -> None:
        earned = (timeout.when() or 0) + size / MIN_BYTES_A_SECOND
        timeout.reschedule(min(earned, asyncio.get_running_loop().time() + seconds))

    async with asyncio.timeout(seconds) as timeout:
        yield moved


def _no_storage(error: OSError) -> Response:
    log.error("an upload could not be stored; check TMPDIR: %s", error)
    text = "the server's temporary folder (TMPDIR) is full, or cannot be written\n"
    return PlainTextResponse(text, HTTPStatus.INSUFFICIENT_STORAGE)


def _give_way() -> None:
    if sys.platform == "linux":  # elsewhere a priority is the whole process's
        os.nice(_NICENESS)


def _too_large(most_bytes: int) -> ProtocolError:
    return ProtocolError("too_large", f"the upload is over the limit of {most_bytes >> 20} MiB")
