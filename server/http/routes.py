"""Every route, as one Starlette app that `serve` and `asgi` share."""

import ipaddress
import json
import logging
from functools import partial
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from ...codec import TonewireError
from ...codec.wire import CALL_PATH, ROOM_PATH, STREAM_PATH, ProtocolError
from ..access.gate import Forbidden
from ..service import Service
from ..speech.completions import UpstreamError
from ..streams.handshake import Destination
from ..transport.asgi_link import AsgiLink
from ..transport.link import Link, peer_of
from . import description
from .conversion import Conversions
from .programs import Programs
from .room_audio import RoomAudio
from .speech import SPEECH_PATH, Speech
from .static import not_found, static_file
from .streams import Streams

log = logging.getLogger("tonewire.server")

_MODELS_PATH = "/v1/models"
_DEFAULT_HEADERS = {
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'wasm-unsafe-eval' blob:; worker-src 'self' blob:; "
        "img-src 'self' data:; media-src 'self' blob:; frame-ancestors 'none'"
    ),
}
_STATUS_BY_CODE = {
    "unauthorized": HTTPStatus.UNAUTHORIZED,
    "timeout": HTTPStatus.REQUEST_TIMEOUT,
    "too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "internal": HTTPStatus.INTERNAL_SERVER_ERROR,
    "busy": HTTPStatus.SERVICE_UNAVAILABLE,
    "shutting_down": HTTPStatus.SERVICE_UNAVAILABLE,
}


class Routes:
    """An ASGI app for HTTP and websockets. A route refuses by raising `TonewireError`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._gate = service.gate
        self._programs = Programs(service.model)
        self._rooms = RoomAudio(service)
        self._streams = Streams(service)
        self._speech = Speech(service, self._streams) if service.config.completions else None
        router = ExceptionMiddleware(Router(self._table(), redirect_slashes=False))
        self._app = CORSMiddleware(
            partial(self._answer, router),
            allow_origins=[origin for origin in self._gate.origins if origin != "*"],
            allow_methods=("GET", "POST"),
            allow_headers=("Authorization",),
            expose_headers=("Tonewire-Notes", "Tonewire-Sample-Rate", "Tonewire-Channels"),
        )

    def _table(self) -> list[BaseRoute]:
        conversions = Conversions(self._service)
        sockets = {
            STREAM_PATH: STREAM_PATH,
            ROOM_PATH + "{name:path}": ROOM_PATH,
            CALL_PATH + "{name:path}": CALL_PATH,
        }
        return [
            *(WebSocketRoute(path, partial(self._websocket, to)) for path, to in sockets.items()),
            WebSocketRoute("/{path:path}", partial(_deny, response=not_found())),
            Route("/healthz", self._health),
            Route("/metrics", self._metrics),
            Route("/client/model.json", self._model),
            Route("/client/priors.json", self._priors),
            Route("/client/programs/{file_name}", self._program),
            Route("/v1/encode", conversions.encode, methods=["POST"]),
            Route("/v1/decode", conversions.decode, methods=["POST"]),
            Route("/v1/encode/stream", self._streams.encode, methods=["POST"]),
            Route("/v1/decode/stream", self._streams.decode, methods=["POST"]),
            Route(SPEECH_PATH, self._speak, methods=["POST"]),
            Route(_MODELS_PATH, self._models),
            Route("/openapi.json", self._openapi),
            Route(ROOM_PATH + "{name}/audio.{format}", self._room_audio),
            *(Route(path, self._not_a_websocket) for path in sockets),
            Route("/{path:path}", static_file),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_defaults(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self._app(scope, receive, send_with_defaults if scope["type"] == "http" else send)

    async def _answer(self, router: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._gate.check_reach(HTTPConnection(scope))
            await router(scope, receive, send)
        except ClientDisconnect:
            pass
        except TonewireError as error:
            if scope["type"] == "http":
                await self._refusal(error, scope)(scope, receive, send)
            else:
                await _deny(WebSocket(scope, receive, send), self._refusal(error, scope))

    def _refusal(self, error: TonewireError, scope: Scope) -> Response:
        status = HTTPStatus.BAD_REQUEST
        if isinstance(error, Forbidden):
            status = HTTPStatus.FORBIDDEN
            self._service.metrics.refusals.labels(error.reason).inc()
            log.info("refused a request: %s", error)
        elif isinstance(error, UpstreamError):
            status = HTTPStatus.BAD_GATEWAY
        elif isinstance(error, ProtocolError):
            status = _STATUS_BY_CODE.get(error.code, status)
        challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
        if scope["path"].endswith((SPEECH_PATH, _MODELS_PATH)):
            return _openai_error(error.cause, status, challenge)
        return PlainTextResponse(
            f"{error.cause}\n".encode(errors="backslashreplace"), status, challenge
        )

    async def _websocket(self, route: str, websocket: WebSocket) -> None:
        destination = Destination(route, websocket.path_params.get("name"))
        self._service.check_accepting()  # before the upgrade, so that a proxy can try elsewhere
        self._gate.check_origin(websocket)
        if self._is_sought_elsewhere(websocket, destination):
            await _deny(websocket, not_found())
            return
        await websocket.accept()
        link = peer_of(websocket.scope)
        if not isinstance(link, Link):
            link = AsgiLink(websocket)
        await self._service.serve(link, destination)

    async def _room_audio(self, request: Request) -> ASGIApp:
        if self._is_sought_elsewhere(request, Destination(ROOM_PATH, request.path_params["name"])):
            return not_found()
        return await self._rooms.play(request)

    def _is_sought_elsewhere(self, request: HTTPConnection, destination: Destination) -> bool:
        """deploy/nginx.conf first asks each replica in turn whether the room or call is there."""
        if "tonewire-if-present" not in request.headers or request.client is None:
            return False
        return _is_private(request.client.host) and not self._service.holds(destination)

    async def _speak(self, request: Request) -> ASGIApp:
        if self._speech is None:
            cause = "this server has no completions server, so it makes no speech from text"
            return _openai_error(cause, HTTPStatus.NOT_FOUND)
        return await self._speech.speak(request)

    async def _models(self, request: Request) -> Response:
        self._gate.authorize_bearer(request)
        voices = self._speech.dialect.voices if self._speech else ()
        return JSONResponse(description.models(self._service.model, voices))

    async def _openapi(self, request: Request) -> Response:
        return JSONResponse(description.openapi(speaks=self._speech is not None))

    async def _not_a_websocket(self, request: Request) -> Response:
        self._gate.check_origin(request)
        return PlainTextResponse("This is a websocket's address.\n", HTTPStatus.UPGRADE_REQUIRED)

    async def _health(self, request: Request) -> Response:
        self._service.check_accepting()
        return PlainTextResponse("ok\n")

    async def _metrics(self, request: Request) -> Response:
        self._gate.check_operator(request)
        text = generate_latest(self._service.metrics.registry)
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    async def _model(self, request: Request) -> Response:
        self._check_weights(request, await self._programs.is_published())
        return await self._programs.describe(request)

    async def _priors(self, request: Request) -> Response:
        self._check_weights(request, await self._programs.are_priors_published())
        return await self._programs.describe_priors()

    async def _program(self, request: Request) -> Response:
        file_name = request.path_params["file_name"]
        is_published = await self._programs.is_file_published(file_name)
        self._check_weights(request, is_published)
        return await self._programs.download(file_name, is_published)

    def _check_weights(self, request: Request, is_published: bool) -> None:
        """Someone's own weights are theirs to give out."""
        if not is_published:
            self._gate.authorize_bearer(request)


def _openai_error(cause: str, status: int, headers: dict[str, str] | None = None) -> Response:
    kind = "server_error" if status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
    body = json.dumps({"error": {"message": cause, "type": kind, "param": None, "code": None}})
    return Response(body, status, headers, "application/json")


async def _deny(websocket: WebSocket, response: Response) -> None:
    if "websocket.http.response" in (websocket.scope.get("extensions") or {}):
        await websocket.send_denial_response(response)
    else:
        await websocket.close()


def _is_private(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return False
