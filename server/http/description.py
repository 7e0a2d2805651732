"""GET /v1/models and /openapi.json: what the server runs, and its routes."""

from collections.abc import Iterable
from importlib import metadata
from typing import Any

from ...codec import Model
from ...codec.audio.live import LIVE_FORMATS
from .conversion import AUDIO_TYPES
from .speech import MAX_CHARACTERS, SPEECH_FORMATS, SPEECH_PATH
from .streams import PCM_FORMATS

Json = dict[str, Any]

_BYTES = {"type": "string", "format": "binary"}
_FRAME = {"type": "array", "items": {"type": "integer", "minimum": 0}}
_ROW = {
    "type": "object",
    "required": ["audio_codes"],
    "properties": {"audio_codes": {"type": "array", "items": _FRAME}},
}
_LIVE_AUDIO = {format.media_type: _BYTES for format in LIVE_FORMATS.values()}
_CUT_OFF = "An error after the first byte cuts the connection, with the body unfinished."


def models(model: Model, voices: Iterable[str]) -> Json:
    """In the shape of OpenAI's list, which has room for fields of our own."""
    ours = {
        "fingerprint": model.fingerprint,
        "sample_rate": model.sample_rate,
        "channels": model.channels,
        "frame_samples": model.frame_samples,
        "lookahead_samples": model.lookahead_samples,
        "codebooks": model.codebooks,
        "default_codebooks": model.default_codebooks,
        "codebook_size": model.codebook_size,
        "voices": list(voices),
    }
    entry = {"id": model.name, "object": "model", "created": 0, "owned_by": "tonewire"}
    return {"object": "list", "data": [entry | ours]}


def openapi(speaks: bool) -> Json:
    """The HTTP routes. It says nothing of the model, so it needs no token."""
    codebooks = _integer("codebooks", "Codes in each frame.")
    layout = [
        _integer("sample_rate", "Of the audio, in Hz. Default: the model's."),
        _integer("channels", "1 or 2."),
    ]
    paths = {
        "/v1/encode": _post(
            "An audio file to a .twr file or, with Accept: application/json, to a row of codes.",
            [codebooks],
            {
                "application/octet-stream": _BYTES,
                "multipart/form-data": {"type": "object", "properties": {"file": _BYTES}},
            },
            {"application/octet-stream": _BYTES, "application/json": _ROW},
        ),
        "/v1/decode": _post(
            "A .twr file, or a row of codes, to an audio file.",
            [_format(AUDIO_TYPES), codebooks],
            {"application/octet-stream": _BYTES, "application/json": _ROW},
            dict.fromkeys(AUDIO_TYPES.values(), _BYTES),
        ),
        "/v1/encode/stream": _post(
            f"PCM in, and a line of JSON for each frame as it comes. {_CUT_OFF}",
            [_format(PCM_FORMATS), *layout, codebooks],
            {"application/octet-stream": _BYTES},
            {"application/x-ndjson": _FRAME},
        ),
        "/v1/decode/stream": _post(
            f"A line of JSON for each frame in, and audio as they come. {_CUT_OFF}",
            [_format(LIVE_FORMATS), *layout],
            {"application/x-ndjson": _FRAME},
            _LIVE_AUDIO,
        ),
        "/v1/rooms/{name}/audio.{format}": _get(
            "A room, live, for a media player.",
            {"audio/ogg": _BYTES, "audio/wav": _BYTES},
            _parameter("name", {"type": "string"}, "The room.", "path"),
            _parameter("format", {"type": "string", "enum": ["opus", "wav"]}, "", "path"),
            _parameter("ticket", {"type": "string"}, "A listen-only ticket."),
        ),
        "/v1/models": _get("The model that it runs.", {"application/json": {"type": "object"}}),
        "/healthz": _get("200 while it takes streams.", {"text/plain": {"type": "string"}}),
    }
    if speaks:
        fields = {
            "input": {"type": "string", "maxLength": MAX_CHARACTERS},
            "voice": {"type": "string"},
            "response_format": {"type": "string", "enum": SPEECH_FORMATS, "default": "mp3"},
            "stream_format": {"type": "string", "enum": ["audio", "sse"]},
        }
        paths[SPEECH_PATH] = _post(
            f"Text to speech, as in OpenAI's API. {_CUT_OFF}",
            [],
            {"application/json": {"type": "object", "required": ["input"], "properties": fields}},
            _LIVE_AUDIO | {"text/event-stream": {"type": "string"}},
        )
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tonewire",
            "version": metadata.version("tonewire"),
            "description": "Websockets are at /v1/stream, /v1/rooms/NAME and /v1/calls/NAME.",
        },
        "servers": [{"url": "."}],
        "security": [{"token": []}, {}],
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "paths": paths,
    }


def _parameter(name: str, schema: Json, description: str, place: str = "query") -> Json:
    required = place == "path"
    return {
        "name": name,
        "in": place,
        "required": required,
        "description": description,
        "schema": schema,
    }


def _integer(name: str, description: str) -> Json:
    return _parameter(name, {"type": "integer", "minimum": 1}, description)


def _format(choices: Iterable[str]) -> Json:
    names = list(choices)
    return _parameter("format", {"type": "string", "enum": names, "default": names[0]}, "Of audio.")


def _content(schemas: Json) -> Json:
    return {"content": {media_type: {"schema": schema} for media_type, schema in schemas.items()}}


def _get(summary: str, answers: Json, *parameters: Json) -> Json:
    responses = {
        "200": {"description": "Success."} | _content(answers),
        "default": {"description": "A refusal, whose body names the cause."},
    }
    return {"get": {"summary": summary, "parameters": list(parameters), "responses": responses}}


def _post(summary: str, parameters: list[Json], bodies: Json, answers: Json) -> Json:
    operation = _get(summary, answers, *parameters)["get"]
    return {"post": operation | {"requestBody": {"required": True} | _content(bodies)}}
