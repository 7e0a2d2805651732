"""POST /v1/decode/stream and /v1/encode/stream: the answer comes while the body still does."""

import asyncio
import codecs
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial

import msgspec
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from ...codec import InputError
from ...codec.audio.live import LIVE_FORMATS
from ...codec.wire import PCM_TAG, STREAM_PATH, Message, ProtocolError, text_message
from ...codec.wire.json_codes import JsonCodes
from ...codec.wire.protocol import KEEPALIVE
from ..service import Service
from ..streams.handshake import Destination
from ..transport.http_link import Answer, HttpLink
from ..transport.link import peer_of
from .answers import AudioAnswer, LinesAnswer
from .parameters import check_body, check_names, choice, integer

MAX_LINE_BYTES = 4096

PCM_FORMATS = {"pcm": "s16le", "s16le": "s16le", "f32le": "f32le", "mulaw": "mulaw", "alaw": "alaw"}
_STATUS_SECONDS = 0.25
_PIECE_BYTES = 1 << 16

Source = Callable[[Callable[[], None]], AsyncGenerator[Message, None]]
"""Yields a stream's input. It calls its argument once the request's body has been read."""


class Streams:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def decode(self, request: Request) -> ASGIApp:
        model = self._service.model
        self._check(request, "format", "sample_rate", "channels")
        format = choice(request, "format", LIVE_FORMATS) or "pcm"
        rate = integer(request, "sample_rate") or model.sample_rate
        if (rates := LIVE_FORMATS[format].rates) and rate not in rates:
            raise InputError(f"for {format}, sample_rate must be one of {str(rates)[1:-1]}")
        channels = integer(request, "channels") or model.channels
        answer = AudioAnswer(format, rate, channels)
        codes = JsonCodes(model.codebooks, model.codebook_size)
        settings = {"sample_rate": rate, "channels": channels, "format": answer.pcm_format}
        return self.session(request, "decode", settings, partial(_frames, request, codes), answer)

    async def encode(self, request: Request) -> ASGIApp:
        model = self._service.model
        self._check(request, "format", "sample_rate", "channels", "codebooks")
        settings = {
            "format": PCM_FORMATS[choice(request, "format", PCM_FORMATS) or "pcm"],
            "sample_rate": integer(request, "sample_rate") or model.sample_rate,
            "channels": integer(request, "channels") or 1,
            "codebooks": integer(request, "codebooks") or model.default_codebooks,
        }
        return self.session(request, "encode", settings, partial(_pcm, request), LinesAnswer())

    def session(
        self,
        request: Request,
        mode: str,
        settings: Mapping[str, object],
        source: Source,
        answer: Answer,
        status_seconds: float | None = _STATUS_SECONDS,
    ) -> ASGIApp:
        """An app that runs one stream with those settings, and raises if it is refused."""
        service = self._service
        start = text_message("start", mode=mode, token=service.gate.bearer(request), **settings)

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            messages = source(lambda: link.watch_for_hang_up())
            link = HttpLink(scope, receive, send, start, messages, answer, status_seconds)
            if connection := peer_of(scope):  # the link is counted in its place
                service.admission.forget(connection)
            await service.serve(link, Destination(STREAM_PATH))
            if connection:
                service.admission.wait(connection)
            if not link.has_status:
                raise link.error or ProtocolError("busy", "too many connections are waiting")

        return serve

    def check_access(self, request: Request) -> None:
        """Refuse a request that can open no session, before any of its body is read."""
        self._service.gate.check_origin(request)
        self._service.gate.authorize_bearer(request)
        self._service.check_accepting()

    def _check(self, request: Request, *parameters: str) -> None:
        self.check_access(request)
        check_names(request, *parameters)
        check_body(request)


async def _pcm(request: Request, on_read: Callable[[], None]) -> AsyncGenerator[Message, None]:
    async for chunk in request.stream():
        for at in range(0, len(chunk), _PIECE_BYTES):
            yield PCM_TAG + chunk[at : at + _PIECE_BYTES]
    on_read()


async def _frames(
    request: Request, codes: JsonCodes, on_read: Callable[[], None]
) -> AsyncGenerator[Message, None]:
    """A blank line keeps the stream open through a long wait."""
    lines = _Lines(codes)
    async for chunk in request.stream():
        for at in range(0, len(chunk), MAX_LINE_BYTES):
            if at:
                await asyncio.sleep(0)  # parsing is slow, and other streams are waiting
            for message in lines.push(chunk[at : at + MAX_LINE_BYTES]) or [KEEPALIVE]:
                yield message
    on_read()
    for message in lines.push(b"\n"):
        yield message


class _Lines:
    """From pieces of a body, which may end anywhere, to code messages."""

    _parse = msgspec.json.Decoder(list[int]).decode

    def __init__(self, codes: JsonCodes) -> None:
        self._codes = codes
        self._unfinished = b""
        self._number = 0

    def push(self, chunk: bytes) -> list[Message]:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        if len(self._unfinished) > MAX_LINE_BYTES:
            lines.append(self._unfinished)
        frames = [frame for line in lines if (frame := self._frame(line)) is not None]
        return [*self._codes.packed(frames)]

    def _frame(self, line: bytes) -> list[int] | None:
        self._number += 1
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
            return None
        try:
            if len(line) > MAX_LINE_BYTES:
                raise InputError(f"it has over {MAX_LINE_BYTES} bytes")
            frame: list[int] = self._parse(line)
            self._codes.check(frame)
        except (msgspec.DecodeError, InputError) as error:
            cause = f"line {self._number} is not one frame, such as [12, 907]: {error}"
            raise ProtocolError("bad_codes", cause) from error
        return frame
