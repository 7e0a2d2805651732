"""The web page and the JavaScript library.

Each file is also in a folder that is named by a hash of them all. The page loads its modules from
there, so it never mixes two releases, and a browser may keep them for good.
"""

import hashlib
import json
import os
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from ...assets import SPEECH_CLIP

_PAGE_FOLDER = Path(__file__).with_name("page")
_LIBRARY_FOLDER = Path(__file__).parents[2] / "clients" / "web"
_SERVICE_WORKER = "service-worker.js"
_CONTENT_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".png": "image/png",
    ".wav": "audio/wav",
    ".wasm": "application/wasm",
    ".ts": "text/plain",
    ".map": "application/json",
}


class _File(NamedTuple):
    body: bytes
    content_type: str
    etag: str
    caching: str = "no-cache"


async def static_file(request: Request) -> Response:
    file = _files().get(request.path_params["path"])
    if file is None:
        return not_found()
    headers = {"ETag": file.etag, "Cache-Control": file.caching}
    if file.etag in request.headers.get("if-none-match", ""):
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return Response(file.body, headers=headers, media_type=file.content_type)


def not_found() -> Response:
    return PlainTextResponse("Not found. Streams are at /v1/stream.\n", HTTPStatus.NOT_FOUND)


@cache
def _files() -> dict[str, _File]:
    """A fixed table, so that no request is ever turned into a path."""
    table = {url: _file(path.read_bytes(), path.suffix) for url, path in _paths().items()}
    listing = json.dumps({url: file.etag for url, file in table.items()}, sort_keys=True)
    folder = f"release-{_digest(listing.encode())}/"
    table[""] = _file(table[""].body.replace(b'="./', f'="{folder}'.encode()), ".html")

    worker = table.pop(_SERVICE_WORKER).body
    released = {url: file for url, file in table.items() if not url.endswith((".ts", ".wav"))}
    release = json.dumps({"folder": folder, "files": sorted(released)})
    table[_SERVICE_WORKER] = _file(f"self.RELEASE = {release};\n".encode() + worker, ".js")
    for url, file in released.items():
        table[folder + url] = file._replace(caching="max-age=31536000, immutable")
    return table


def _file(body: bytes, suffix: str) -> _File:
    return _File(body, _CONTENT_TYPES[suffix], f'"{_digest(body)}"')


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _paths() -> dict[str, Path]:
    paths = {path.name: path for path in (*_PAGE_FOLDER.iterdir(), SPEECH_CLIP)}
    paths[""] = paths.pop("index.html")
    for folder, subfolders, names in os.walk(_LIBRARY_FOLDER):
        subfolders[:] = [name for name in subfolders if name != "node_modules" and name[0] != "."]
        for path in (Path(folder, name) for name in names if name[0] != "."):
            paths[f"client/{path.relative_to(_LIBRARY_FOLDER).as_posix()}"] = path
    return {url: p for url, p in paths.items() if p.suffix in _CONTENT_TYPES and p.is_file()}
