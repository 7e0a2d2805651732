"""A room in a media player."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager
from http.client import IncompleteRead
from urllib.parse import urlsplit

import pytest
from scipy.signal import correlate

import helpers
from helpers import intelligibility, need, wait_until
from tonewire.clients import Client, StreamConfig
from tonewire.codec.bitstream.pcm import unpack_pcm
from tonewire.server import make_ticket
from tonewire.server.groups import rooms
from transports import fetch, metric, server, serving


def address(server, path):
    return "http" + server.url.removeprefix("ws").replace("stream", f"rooms/{path}")


@contextmanager
def ffmpeg(url, seconds):
    command = [need("ffmpeg"), "-v", "error", "-probesize", "32", "-i", url, "-t", str(seconds)]
    output = ["-ar", "16000", "-f", "s16le", "-"]
    with subprocess.Popen([*command, *output], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def player(server, path):
    parts = urlsplit(address(server, path))
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        client.connect((parts.hostname, parts.port))
        client.sendall(f"GET {parts.path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert client.recv(12).endswith(b"200")
        yield client


def publish(server, room, audio):
    with Client(server.url, StreamConfig(mode="publish", room=room)) as publisher:
        publisher.send_audio(audio)
        publisher.end()
        list(publisher)


@pytest.mark.long
def test_players_of_both_formats_hear_the_room_whenever_they_came(server, speech):
    clip = speech[8000:32000]
    with player(server, "caf%C3%A9/audio.opus") as first, ExitStack() as stack:
        while first.recv(4096).count(b"OggS") < 2:  # so that the others join in mid-stream
            pass
        urls = [address(server, f"cafe%CC%81/audio.{format}") for format in ("opus", "wav")]
        players = [stack.enter_context(ffmpeg(url, 5)) for url in urls]
        wait_until(lambda: metric(server, "tonewire_listeners") == 3)
        publish(server, "café", clip)
        for process in players:
            heard = unpack_pcm(process.stdout.read(), "s16le", 1)
            assert len(heard) == pytest.approx(5 * 16000, abs=400)  # the pauses are there too
            lag = correlate(heard[:, 0] ** 2, clip[:, 0] ** 2).argmax() - len(clip) + 1
            assert intelligibility(clip, heard[lag:]) > 0.8
    wait_until(lambda: metric(server, "tonewire_rooms") == 0)


def test_all_players_share_one_conversion(server, speech, monkeypatch):
    conversions = []
    convert = rooms.PcmFeed.convert
    monkeypatch.setattr(rooms.PcmFeed, "convert", lambda *a: conversions.append(1) or convert(*a))
    with ExitStack() as stack:
        for format in ("opus", "wav") * 5:
            stack.enter_context(player(server, f"shared/audio.{format}"))
        publish(server, "shared", speech[:3000])
    assert len(conversions) == 3


def test_a_stalled_player_is_dropped_and_the_others_play_on(mini):
    with (
        helpers.serving(mini, max_streams=1, lag_seconds=0.5) as server,
        player(server, "r/audio.wav"),
    ):
        (stalled,) = server._web.state.connections
        stalled.transport.write(bytes(20_000_000))  # in place of minutes that the kernel would hold
        with player(server, "r/audio.wav") as other:
            wait_until(lambda: other.recv(65536) and metric(server, "tonewire_listeners") == 1)
            assert stalled not in server._web.state.connections
            assert other.recv(65536)


def test_an_address_takes_only_a_listening_ticket_for_that_room(serving, mini):
    token = "s" * 32
    with serving(mini, token=token) as server:
        for ticket, status in [
            (make_ticket(token, "r", listen_only=True), 200),
            (make_ticket(token, "other", listen_only=True), 401),
            (make_ticket(token, "r"), 401),
            (token, 401),
            ("", 401),
        ]:
            assert (
                fetch(server, f"/v1/rooms/r/audio.opus?ticket={ticket}", None, "HEAD")[0] == status
            )
        bearer = {"Authorization": f"Bearer {token}"}
        assert fetch(server, "/v1/rooms/r/audio.wav", bearer, "HEAD")[0] == 200
        assert fetch(server, "/v1/rooms/r/audio.mp3", bearer)[0] == 404


def test_a_server_without_a_token_plays_only_to_its_own_and_listed_pages(serving, mini):
    tag = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "audio"}
    with serving(mini, origins=("https://app.example",)) as server:
        for headers, status in [
            (tag, 403),
            (tag | {"Sec-Fetch-Site": "same-site", "Referer": "http://127.0.0.1:1/"}, 403),
            ({"Referer": "http://other.example/page"}, 403),
            (tag | {"Referer": "https://app.example/"}, 200),
            (tag | {"Sec-Fetch-Site": "same-origin"}, 200),
            (tag | {"Sec-Fetch-Dest": "document"}, 200),  # a link that the user followed
        ]:
            assert fetch(server, "/v1/rooms/r/audio.opus", headers, "HEAD")[0] == status, headers
    token = "s" * 32
    with serving(mini, token=token) as server:
        path = f"/v1/rooms/r/audio.opus?ticket={make_ticket(token, listen_only=True)}"
        assert fetch(server, path, tag, "HEAD")[0] == 200


def test_safaris_probe_gets_its_two_bytes(server):
    status, body, headers = fetch(server, "/v1/rooms/r/audio.wav", {"Range": "bytes=0-1"})
    assert (status, body) == (206, b"RI")
    last = int(headers["Content-Range"].removeprefix("bytes 0-1/")) - 1
    for wanted, status in [(f"bytes=0-{last}", 206), ("bytes=0-", 200)]:
        assert fetch(server, "/v1/rooms/r/audio.wav", {"Range": wanted}, "HEAD")[0] == status


def test_players_are_cut_off_when_the_rooms_encoder_fails(server, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises((IncompleteRead, ConnectionError)):  # noqa: PT012
        patch.setattr("tonewire.codec.audio.live.pack_pcm", None)
        fetch(server, "/v1/rooms/failing/audio.wav")
    assert len(fetch(server, "/v1/rooms/failing/audio.wav", {"Range": "bytes=0-999"})[1]) == 1000
