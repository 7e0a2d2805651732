"""Plain HTTP: health, metrics and the page; and which web pages may open a stream."""

from functools import cache
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from ..assets import SPEECH_CLIP
from ..codec.wire import ROOM_PATH
from .config import ServerConfig, is_loopback

_PAGE = Path(__file__).with_name("page")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".css": "text/css",
    ".wav": "audio/wav",
}
_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"


def respond(
    status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8"
) -> Response:
    headers = {
        "Content-Type": content_type,
        "Content-Length": str(len(body)),
        "Connection": "close",
        "Cache-Control": "no-cache",
        "Content-Security-Policy": _POLICY,
        "X-Content-Type-Options": "nosniff",
    }
    return Response(status.value, status.phrase, Headers(headers), body)


@cache
def _static_files() -> dict[str, tuple[bytes, str]]:
    """A fixed table, so that no request is ever turned into a path."""
    paths = {f"/{path.name}": path for path in (*_PAGE.iterdir(), SPEECH_CLIP)}
    paths["/"] = paths.pop("/index.html")
    return {
        url: (p.read_bytes(), _TYPES[p.suffix]) for url, p in paths.items() if p.suffix in _TYPES
    }


def room_in(path: str) -> str | None:
    """The name of the room that a request's path leads to. It is yet to be checked."""
    path = path.partition("?")[0]
    if not path.startswith(ROOM_PATH):
        return None
    return unquote(path.removeprefix(ROOM_PATH), errors="surrogateescape")


def static_file(path: str) -> Response:
    if found := _static_files().get(path):
        return respond(HTTPStatus.OK, *found)
    return respond(HTTPStatus.NOT_FOUND, b"Not found. Streams are at /v1/stream.\n")


def origin_allowed(request: Request, config: ServerConfig) -> bool:
    """Browsers let any page open a websocket to any server, but they say which page it is."""
    origins = request.headers.get_all("Origin")
    if not origins:
        return True
    origin = origins[0].lower()
    if len(origins) == 1 and origin in (allowed.lower().rstrip("/") for allowed in config.origins):
        return True
    try:
        page = urlsplit(origin)
        # A foreign site can point its own name at 127.0.0.1, and is then "same origin" there.
        rebound = (
            config.token is None
            and is_loopback(config.host)
            and not is_loopback(page.hostname or "")
        )
    except ValueError:
        return False
    hosts = [host.lower() for host in request.headers.get_all("Host")]
    return len(origins) == 1 and hosts == [page.netloc] and not rebound
