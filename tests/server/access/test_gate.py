"""Who gets in at all, on every route, under both servers."""

import asyncio
import socket
import time
import warnings
from urllib.parse import quote, urlsplit

import jwt
import pytest
from websockets.exceptions import InvalidStatus

from helpers import edited_checkpoint, failure
from raw import END, dial, start, talk
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.server import ServerConfig, asgi, make_ticket
from transports import fetch, metric, server, serving

SECRET = "s" * 32
PATHS = ("/", "/healthz", "/metrics", "/client/model.json", "/client/tonewire.js")
OUTSIDERS = [
    {"Host": "rebound.example"},
    {"Host": "localhost.rebound.example:8765"},
    {"Host": "["},
    {"X-Forwarded-For": "127.0.0.1"},
    {"X-Forwarded-Proto": "https"},
    {"Forwarded": "for=192.0.2.1"},
    {"X-Real-IP": "192.0.2.1"},
    {"Via": "1.1 proxy"},
]
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def statuses(server, headers):
    plain = [fetch(server, path, headers)[0] for path in PATHS]
    return {*plain, fetch(server, "/v1/stream", headers | UPGRADE)[0]}


def test_without_a_token_only_local_requests_are_served(server):
    for headers in OUTSIDERS:
        assert statuses(server, headers) == {403}, headers
    assert b"has no token" in fetch(server, "/", OUTSIDERS[0])[1]
    assert metric(server, 'tonewire_refusals_total{reason="not_local"}') > len(OUTSIDERS)
    for host in ("localhost", "LOCALHOST:9", "127.0.0.1:8765", "[::1]:8765"):
        assert statuses(server, {"Host": host}) == {200, 101}


def test_a_proxy_that_adds_no_header_is_known_by_its_http_version(server):
    parts = urlsplit(server.url)
    path = parts.path.removesuffix("v1/stream")
    with socket.create_connection((parts.hostname, parts.port)) as proxy:
        proxy.sendall(f"GET {path} HTTP/1.0\r\nHost: {parts.netloc}\r\n\r\n".encode())
        assert b" 403 " in proxy.recv(100)


@pytest.mark.parametrize(
    ("client", "status"),
    [(("192.0.2.1", 1), 403), (None, 403), (("::ffff:127.0.0.1", 1), 200), (("::1", 1), 200)],
)
def test_the_asgi_app_goes_by_the_clients_address(mini, client, status):
    async def ask():
        app = asgi(mini, ServerConfig(max_streams=1))
        sent = asyncio.Queue()
        request = {"type": "http", "method": "GET", "path": "/healthz", "client": client}
        async with app.lifespan():
            await app(request | {"headers": [(b"host", b"localhost")]}, None, sent.put)
        return sent.get_nowait()["status"]

    assert asyncio.run(ask()) == status


def test_anything_wider_must_be_said(serving, mini):
    with serving(mini, allow_no_token=True) as server:
        assert statuses(server, OUTSIDERS[0] | OUTSIDERS[3]) == {200, 101}
    for host in ("0.0.0.0", "", "::"):
        with pytest.raises(codec.InputError, match="--allow-no-token"):
            ServerConfig(host=host)
    assert "secret" not in repr(ServerConfig(host="0.0.0.0", token="secret" * 6))


def test_only_our_own_page_and_listed_origins_may_connect(serving, mini):
    with serving(mini, origins=("https://app.example/",)) as server:
        host = server.url.split("/")[2]
        for origin in (f"http://{host}", "https://app.example"):
            with dial(server, origin=origin) as allowed:
                allowed.send(start())
                assert "ready" in allowed.recv()
        for origin in ("https://evil.example", "null", "http://127.0.0.1:1", "http://["):
            with pytest.raises(InvalidStatus, match="403"), dial(server, origin=origin):
                pass


def test_metrics_are_for_this_machine_and_the_tokens_holder(serving, mini):
    with serving(mini, token=SECRET) as server:
        assert fetch(server, "/metrics")[0] == 200
        for offered, status in [("", 401), (make_ticket(SECRET), 401), (SECRET, 200)]:
            headers = OUTSIDERS[0] | {"Authorization": f"Bearer {offered}"}
            assert fetch(server, "/metrics", headers)[0] == status


@pytest.mark.parametrize("variable", ["TONEWIRE_TOKEN", "TONEWIRE_TLS_CERT"])
def test_an_empty_variable_starts_no_server(variable):
    line = failure("serve", "--model", "mini", "--port", "0", env={variable: ""}, timeout=60)
    assert f"{variable} is empty" in line


def test_a_retrained_mini_is_private_whatever_its_name(serving, mini, tmp_path):
    def retrain(tensors):
        name = next(name for name in tensors if name.startswith("decoder"))
        tensors[name] = tensors[name] + 1

    private = codec.load(edited_checkpoint(MINI_FOLDER, tmp_path / "mini", tensors=retrain))
    assert (private.name, private.fingerprint) == (mini.name, mini.fingerprint)
    token = "pässwörd %41 密码" * 3
    with serving(mini, token=token) as server:
        assert fetch(server, "/client/model.json")[0] == 200
    with serving(private, token=token) as server:
        assert fetch(server, "/client/model.json")[0] == 401
        assert fetch(server, "/client/programs/fp32-0.bin")[0] == 401
        for offered in (quote(token).encode(), token.encode(), make_ticket(token, "r").encode()):
            bearer = {"Authorization": b"Bearer " + offered}
            assert fetch(server, "/client/model.json", bearer)[0] == 200


def test_a_guessable_token_faces_no_other_machine_and_signs_no_ticket(serving, mini):
    with pytest.raises(codec.InputError, match="openssl rand"):
        ServerConfig(host="0.0.0.0", token="sesame")
    with pytest.raises(codec.InputError, match="under 32 bytes"):
        make_ticket("sesame")
    assert "under 32 bytes" in failure("token", env={"TONEWIRE_TOKEN": "sesame"})
    with warnings.catch_warnings(action="ignore"):
        ticket = jwt.encode({"exp": time.time() + 60}, "sesame")
    with serving(mini, token="sesame") as server:
        assert statuses(server, OUTSIDERS[3] | {"Authorization": "Bearer sesame"}) == {403}
        assert "too short" in talk(server, start(token=ticket)).last["message"]
        assert talk(server, start(token="sesame"), END).last["type"] == "done"


def test_a_refusals_options_are_for_the_log_and_not_for_the_client(server, caplog):
    with caplog.at_level("INFO", "tonewire"):
        assert b"--" not in fetch(server, "/", OUTSIDERS[0])[1]
        assert b"--" not in fetch(server, "/v1/stream", {"Origin": "https://other.example"})[1]
    assert "--allow-no-token" in caplog.text
    assert "--origin" in caplog.text
