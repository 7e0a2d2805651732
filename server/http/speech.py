"""POST /v1/audio/speech, as in OpenAI's API."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Literal

import msgspec
from starlette.requests import Request
from starlette.types import ASGIApp

from ...codec import InputError
from ...codec.wire import Message, ProtocolError
from ...codec.wire.json_codes import JsonCodes
from ..service import Service
from ..speech.completions import Completions, UpstreamError
from ..speech.dialect import read_dialect
from ..speech.tokens import TokenReader
from .answers import AudioAnswer, SpeechEvents
from .streams import Streams

SPEECH_PATH = "/v1/audio/speech"
SPEECH_FORMATS = ("mp3", "opus", "aac", "flac", "wav", "pcm")
MAX_CHARACTERS = 20_000

_MAX_BODY_BYTES = 1 << 18
_SAMPLE_RATE = 24_000  # which OpenAI's clients assume of `pcm`


class _NamedVoice(msgspec.Struct):
    id: str


class _Speech(msgspec.Struct):
    """`model`, `instructions` and any other field are passed over."""

    input: str
    voice: str | _NamedVoice | None = None
    response_format: str | None = None
    stream_format: Literal["audio", "sse"] | None = None
    speed: float | None = None


class Speech:
    def __init__(self, service: Service, streams: Streams) -> None:
        config = service.config
        assert config.completions
        assert config.dialect
        self._service = service
        self._streams = streams
        self.dialect = read_dialect(config.dialect)
        self.dialect.check(service.model)
        # It gives up first, so that its silence is not taken for the caller's.
        patience = 0.9 * config.idle_seconds
        self._completions = Completions(config.completions, config.completions_key, patience)

    async def speak(self, request: Request) -> ASGIApp:
        self._streams.check_access(request)
        asked = await self._read(request)
        name = asked.voice.id if isinstance(asked.voice, _NamedVoice) else asked.voice
        voice = self.dialect.voice(name or next(iter(self.dialect.voices)))
        source = partial(self._frames, self.dialect.prompts(voice, asked.input))
        kind = SpeechEvents if asked.stream_format == "sse" else AudioAnswer
        answer = kind(asked.response_format or "mp3", _SAMPLE_RATE, 1)
        settings = {"sample_rate": _SAMPLE_RATE, "channels": 1}
        return self._streams.session(request, "decode", settings, source, answer, None)

    async def _read(self, request: Request) -> _Speech:
        body = b""
        seconds = self._service.config.start_seconds
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():
                    if len(body := body + chunk) > _MAX_BODY_BYTES:
                        raise ProtocolError(
                            "too_large", f"input may hold {MAX_CHARACTERS} characters"
                        )
            asked = msgspec.json.decode(body, type=_Speech)
        except TimeoutError:
            raise ProtocolError("timeout", f"no whole request in {seconds:g} s") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"not a request for speech: {error}") from error
        if not asked.input.strip() or len(asked.input) > MAX_CHARACTERS:
            raise InputError(f"input must hold 1 to {MAX_CHARACTERS} characters of text")
        if asked.response_format not in (None, *SPEECH_FORMATS):
            raise InputError(f"response_format must be one of {', '.join(SPEECH_FORMATS)}")
        if asked.speed not in (None, 1):
            raise InputError("speed must be 1: the model speaks at its own pace")
        return asked

    async def _frames(
        self, prompts: list[str], on_read: Callable[[], None]
    ) -> AsyncGenerator[Message, None]:
        on_read()
        model = self._service.model
        codes = JsonCodes(model.codebooks, model.codebook_size)
        for prompt in prompts:
            tokens = TokenReader(self.dialect, model.codebook_size)
            has_spoken = False
            request = self.dialect.request | {"prompt": prompt}
            async with aclosing(self._completions.text(request)) as completion:
                async for text in completion:
                    for message in codes.packed(tokens.push(text)):
                        has_spoken = True
                        yield message
            if not has_spoken:
                raise UpstreamError("sent no tokens that the dialect knows")
