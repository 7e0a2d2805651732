"""The stand-alone server's HTTP: what browsers really send, and clients that dawdle."""

import json
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

import helpers
from helpers import get, wait_until
from raw import END, Replies, dial, start


@pytest.fixture(scope="module")
def server(mini):
    with helpers.serving(mini, max_streams=1, start_seconds=0.5, idle_seconds=0.5) as running:
        yield running


def connect(server):
    return socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30)


def test_large_cookies_open_the_page_and_a_websocket(mini):
    cookies = {"Cookie": "; ".join(f"c{n}={'x' * 4000}" for n in range(20))}
    with helpers.serving(mini, max_streams=1) as server:
        assert get(server, "/", cookies)[0] == 200
        with dial(server, additional_headers=cookies) as stream:
            stream.send(start())
            stream.send(END)
            assert Replies(stream).last["type"] == "done"


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HT", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET / HT"]
)
def test_a_request_that_never_ends_is_dropped(server, sent):
    with connect(server) as client, suppress(ConnectionResetError):
        client.sendall(sent)
        while client.recv(4096):
            pass
    wait_until(lambda: not server._service.admission.waiting)


def test_a_download_that_is_not_read_is_dropped(server):
    url = json.loads(get(server, "/client/model.json")[1])["program"]["url"]
    wait_until(lambda: not server._web.state.connections)
    with connect(server) as client:
        client.sendall(f"GET /client/{url} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert client.recv(12).endswith(b"200")
        wait_until(lambda: not server._web.state.connections)


def test_a_bad_request_gets_its_status_and_no_log_line(server, caplog):
    with connect(server) as client:
        client.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert b" 400 " in client.recv(100)
    assert get(server, "/v1/stream")[0] == 426
    assert get(server, "/v1/stream", {"Connection": "Upgrade", "Upgrade": "websocket"})[0] == 400
    assert not caplog.records


def test_a_handshake_with_a_control_character_is_refused_and_closed(server):
    with connect(server) as client:
        client.settimeout(10)
        client.sendall(
            b"GET /v1/stream HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
            b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a\x01b\r\n\r\n"
        )
        assert b" 400 " in b"".join(iter(lambda: client.recv(4096), b""))
