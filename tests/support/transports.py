"""Runs a test against both servers: the stand-alone one, and the ASGI app under uvicorn."""

import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import uvicorn
from fastapi import FastAPI

import helpers
from tonewire.server import ServerConfig, asgi

PREFIX = "/some/app"


@contextmanager
def under_uvicorn(app, prefix=""):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1)
        running = uvicorn.Server(config)
        thread = threading.Thread(target=running.run, args=([listening],), daemon=True)
        thread.start()
        try:
            helpers.wait_until(lambda: running.started)
            yield SimpleNamespace(
                url=f"ws://127.0.0.1:{listening.getsockname()[1]}{prefix}/v1/stream"
            )
        finally:
            running.should_exit = True
            thread.join()


def mounted(model, **settings):
    voice = asgi(model, ServerConfig(**{"drain_seconds": 0} | settings))

    app = FastAPI(lifespan=voice.lifespan)
    app.mount(PREFIX, voice)
    return under_uvicorn(app, PREFIX)


@pytest.fixture(scope="module", params=["alone", "asgi"])
def serving(request):
    """Like `helpers.serving`, on each transport."""
    start = helpers.serving if request.param == "alone" else mounted
    return lambda model, **settings: start(model, **{"max_streams": 64} | settings)


@pytest.fixture(scope="module")
def server(serving, mini):
    with serving(mini) as running:
        yield running


def is_asgi(server):
    return PREFIX in server.url


def http_url(server, path=""):
    return "http" + server.url.removeprefix("ws").removesuffix("/v1/stream") + path


def fetch(server, path, headers=None, method="GET", body=None):
    """(status, body, headers) of a path under the server's prefix."""
    parts = urlsplit(server.url)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        prefix = parts.path.removesuffix("/v1/stream")
        connection.request(method, prefix + path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def metric(server, name):
    lines = fetch(server, "/metrics")[1].decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))
