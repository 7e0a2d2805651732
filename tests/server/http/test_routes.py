"""The files that a server offers, and the ASGI app inside others' apps."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount
from websockets.exceptions import InvalidStatus

import helpers
from raw import END, dial, start, talk
from tonewire.clients import Client, StreamConfig
from tonewire.codec.engine.program import model_program
from tonewire.server import ServerConfig, asgi
from tonewire.server.http import programs, static
from transports import fetch, server, serving, under_uvicorn

APP = "https://app.example"


def test_the_library_is_offered_with_cors_for_listed_origins(serving, mini, tmp_path, monkeypatch):
    for name in ("src/a.js", "b.wasm", "node_modules/c.js", ".d.js", "e.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    monkeypatch.setattr(static, "_LIBRARY_FOLDER", tmp_path)
    monkeypatch.setattr(static, "_files", static._files.__wrapped__)
    with serving(mini, origins=(APP,)) as server:
        status, body, headers = fetch(server, "/client/src/a.js", {"Origin": APP})
        assert (status, body, headers["Access-Control-Allow-Origin"]) == (200, b"src/a.js", APP)
        for tag in (headers["ETag"], f"W/{headers['ETag']}"):  # as a compressing proxy makes it
            assert fetch(server, "/client/src/a.js", {"If-None-Match": tag})[0] == 304
        _, _, headers = fetch(server, "/client/b.wasm", {"Origin": "https://other.example"})
        assert headers["Content-Type"] == "application/wasm"
        assert "Access-Control-Allow-Origin" not in headers
        asking = {"Origin": APP, "Access-Control-Request-Method": "GET"}
        _, _, headers = fetch(server, "/client/model.json", asking, "OPTIONS")
        assert "Authorization" in headers["Access-Control-Allow-Headers"]
        for path in ("node_modules/c.js", ".d.js", "e.py", "%2e%2e/client.py", "src"):
            assert fetch(server, f"/client/{path}")[0] == 404


def test_mounted_in_starlette_behind_its_middleware_with_no_lifespan(mini):
    def members_only(app):
        async def guard(scope, receive, send):
            if scope["type"] == "websocket" and scope["query_string"] != b"member":
                return await send({"type": "websocket.close"})
            return await app(scope, receive, send)

        return guard

    voice = Mount("/a/b", asgi(mini, ServerConfig(max_streams=2)))
    app = Starlette(routes=[voice], middleware=[Middleware(members_only)])
    with under_uvicorn(app, "/a/b") as server:
        assert talk(server, start(), END, path="stream?member").last["type"] == "done"
        with pytest.raises(InvalidStatus, match="403"), dial(server):
            pass
        page = server.url.replace("ws:", "http:").removesuffix("v1/stream")
        for address in (page, page.rstrip("/")):
            for config in (StreamConfig(), StreamConfig(mode="call", room="r")):
                with Client(f"{address}?member", config) as client:
                    assert client.ready.mode == config.mode
        assert b"<title>Tonewire" in fetch(server, "/")[1]


def test_as_the_whole_app(mini):
    with under_uvicorn(asgi(mini, ServerConfig(max_streams=2))) as server:
        assert talk(server, start(), END).last["type"] == "done"
