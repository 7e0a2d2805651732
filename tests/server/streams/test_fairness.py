"""Clients that are greedy, broken or gone must cost the others nothing."""

import asyncio
import gc
import json
import resource
import signal
import socket
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import numpy as np
import pytest
from websockets.frames import Frame, Opcode

import helpers
from helpers import started, wait_until
from proxy import Proxy
from raw import END, Replies, codes_message, dial, pcm, start, streaming, talk
from tonewire.clients import (
    AsyncClient,
    Client,
    ConnectError,
    Overload,
    Packet,
    ProtocolError,
    Reconnected,
    StreamConfig,
)
from tonewire.clients.live.relay import paced
from tonewire.clients.protocol import connection
from tonewire.server import service
from tonewire.server.groups import rooms
from tonewire.server.streams import scheduler
from tonewire.server.streams.warmup import Capacity
from transports import fetch, metric, server, serving

LONG_CODES = Packet(0, np.zeros((800_000, 1), int)).to_bytes()  # 18 hours in under 1 MiB


def silent_socket(server):
    return socket.create_connection(("127.0.0.1", urlsplit(server.url).port))


def slowed(monkeypatch, seconds, batches=None):
    """Make each frame take so long, as a slower model would."""
    advance = scheduler.advance

    def slow(sessions):
        time.sleep(seconds * len(sessions))
        if batches is not None:
            batches.append([session.settings.mode for session in sessions])
        return advance(sessions)

    monkeypatch.setattr(scheduler, "advance", slow)


def send_live(client, audio):
    def send():
        for chunk in paced([audio], 16000):
            client.send_audio(chunk)
        client.end()

    threading.Thread(target=send, daemon=True).start()


@pytest.mark.long
def test_unpaced_streams_leave_a_live_one_its_frames(mini, speech, monkeypatch):
    batches = []
    with helpers.serving(mini, max_streams=16, workers=1) as server, ExitStack() as stack:
        for _ in range(15):
            stack.enter_context(streaming(server, media="codes")).send(LONG_CODES)
        wait_until(lambda: metric(server, 'tonewire_frames_total{mode="roundtrip"}') > 15 * 30)
        slowed(monkeypatch, 0.001, batches)
        with Client(server.url, StreamConfig(mode="encode", timing=True)) as live:
            send_live(live, speech[:32000])
            assert list(live)[-1].frames == 26
    # In full batches, the files would have had 15 frames for each live one, and made it wait.
    assert np.median([len(batch) for batch in batches if "encode" in batch]) < 8
    assert sum("roundtrip" in batch for batch in batches) > 10


def test_greedy_streams_that_never_get_ahead_of_the_clock_go_one_at_a_time(
    mini, speech, monkeypatch
):
    batches = []
    with helpers.serving(mini, max_streams=16, workers=1) as server, ExitStack() as stack:
        slowed(monkeypatch, 0.015, batches)  # so that the eight cannot have real time
        for _ in range(8):
            stack.enter_context(streaming(server, mode="decode")).send(LONG_CODES)
        with Client(server.url, StreamConfig(mode="encode")) as live:
            send_live(live, speech[:12800])
            list(live)
    assert {len(batch) for batch in batches} == {1}
    assert batches.count(["decode"]) > 20


@pytest.mark.parametrize("messages", [1, 12])
def test_a_publisher_that_dumps_codes_and_vanishes_frees_its_room(server, messages):
    with streaming(server, "rooms/dump", mode="publish", media="codes") as publisher:
        publisher.socket.settimeout(1)
        with suppress(TimeoutError):
            for _ in range(messages):
                publisher.socket.sendall(Frame(Opcode.BINARY, LONG_CODES).serialize(mask=True))
        publisher.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1] + [0] * 7))
        publisher.socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: metric(server, "tonewire_streams") == metric(server, "tonewire_rooms") == 0)


@pytest.mark.long
def test_a_dead_publisher_gives_way_and_a_quiet_one_does_not(serving, mini):
    config = StreamConfig(mode="publish", room="r")
    with serving(mini, max_streams=2) as server, Proxy(server) as proxy, Client(proxy.url, config):
        with pytest.raises(ProtocolError, match="someone else"), Client(server.url, config):
            pass
        proxy.kill_silently()
        time.sleep(0.1)
        with Client(server.url, config):
            assert metric(server, "tonewire_streams") == 1
        proxy.cut()


@pytest.mark.long
def test_a_room_catches_up_after_its_publishers_link_stalls(mini, speech):
    with (
        helpers.serving(mini, max_streams=2) as server,
        Proxy(server) as proxy,
        Client(server.url, StreamConfig(mode="listen", room="r", media="codes")) as listener,
        Client(proxy.url, StreamConfig(mode="publish", room="r")) as publisher,
    ):
        began = time.monotonic()
        send_live(publisher, np.tile(speech, (5, 1)))
        for event in listener:
            if isinstance(event, Packet) and event.frame == 3:
                proxy.stall(2.5)
            elif isinstance(event, Packet) and event.frame > 10:
                if time.monotonic() - began - 0.08 * (event.frame + 1) < 0.5:
                    break
                assert event.frame < 400, "it never caught up"


def test_a_listeners_filter_is_built_and_run_off_the_event_loop(server, speech, monkeypatch):
    used = []

    class Watched(rooms.Resampler):
        def __getattribute__(self, name):
            with pytest.raises(RuntimeError, match="no running event loop"):
                asyncio.get_running_loop()
            used.append(name)
            return super().__getattribute__(name)

    monkeypatch.setattr(rooms, "Resampler", Watched)
    with streaming(server, "rooms/odd", mode="listen", sample_rate=22825) as listener:
        talk(server, start("publish"), pcm(speech[:2000]), END, path="rooms/odd")
        listener.send(END)
        assert Replies(listener).last["samples_out"] > 2000
    assert "push" in used


def test_a_client_that_pings_and_never_reads_is_no_longer_read(mini):
    pings = Frame(Opcode.PING, bytes(125)).serialize(mask=True) * 1000
    with (
        helpers.serving(mini, max_streams=1, token="x" * 32) as server,
        silent_socket(server) as deaf,
    ):
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.sendall(
            b"GET /v1/stream HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        assert b"101" in deaf.recv(20)
        (link,) = server._service.admission.waiting
        link._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        deaf.settimeout(1)
        with suppress(TimeoutError):
            for _ in range(400):
                deaf.sendall(pings)
        assert 0 < link._transport.get_write_buffer_size() < 400_000


def test_idle_sockets_cannot_lock_out_a_client_with_the_token(serving, mini, monkeypatch):
    monkeypatch.setattr("tonewire.server.access.admission.MAX_WAITING", 20)
    with serving(mini, token="sesame") as server, ExitStack() as stack:
        working = stack.enter_context(streaming(server, token="sesame"))
        idle = [stack.enter_context(dial(server, close_timeout=0)) for _ in range(30)]
        assert talk(server, start(token="sesame"), END).last["type"] == "done"
        wait_until(lambda: idle[0].close_code is not None)
        working.send(END)
        assert Replies(working).last["type"] == "done"


@pytest.mark.long
def test_at_the_limit_of_open_files_it_stays_healthy_and_quiet_and_exits_at_once():
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    env = {"TONEWIRE_MODEL": "mini", "TONEWIRE_PORT": "0", "TONEWIRE_MAX_STREAMS": "77"}
    with started("serve", env=env, text=True, preexec_fn=few_files) as server, ExitStack() as stack:
        first_line = server.stderr.readline()
        assert "serving mini to at most 77 streams" in first_line
        server.url = first_line.split()[-1]
        for _ in range(200):
            stack.enter_context(silent_socket(server))
        answers = []
        for _ in range(40):
            listener = stack.enter_context(dial(server, "rooms/r"))
            listener.send(start("listen"))
            answers.append(json.loads(listener.recv()).get("message"))
        assert answers[0] is None
        assert "open files" in answers[-1]
        assert fetch(server, "/healthz")[0] == 200
        stack.enter_context(silent_socket(server))
        server.send_signal(signal.SIGTERM)
        assert server.wait(8) == 0  # a silent connection may wait 10 s for its request
        assert "Traceback" not in server.stderr.read()


def test_overload_is_told_refuses_newcomers_and_is_bounded(serving, mini, speech, monkeypatch):
    with serving(mini, lag_seconds=1.5) as server, Client(server.url) as live:
        slowed(monkeypatch, 0.25)
        send_live(live, speech)
        notice = next(event for event in live if isinstance(event, Overload))
        assert notice.late_ms > 500
        assert "behind with live streams" in talk(server, start()).last["message"]
        with pytest.raises(ProtocolError, match="overloaded") as shed:
            list(live)
        assert shed.value.code == "busy"
        assert talk(server, start(), END).last["type"] == "done"


@pytest.mark.parametrize("samples", [8000, 100_000])
def test_a_file_may_take_longer_than_real_time(serving, mini, speech, monkeypatch, samples):
    with serving(mini, lag_seconds=0.5) as server:
        slowed(monkeypatch, 0.3)
        with streaming(server, mode="encode") as socket:
            socket.send(pcm(speech[:samples]))
            assert all(isinstance(socket.recv(30), bytes) for _ in range(4))


def test_options_count_against_the_measured_capacity(mini, monkeypatch):
    monkeypatch.setattr(service, "measure_capacity", lambda *_: Capacity(3, entropy=0.6))
    with helpers.serving(mini) as server, streaming(server, entropy=True):
        assert "capacity of 3 streams" in talk(server, start(entropy=True)).last["message"]
        assert talk(server, start(), codes_message(0)).last["code"] != "busy"


def test_a_client_that_is_closed_during_its_backoff_does_not_dial_again(server, monkeypatch):
    async def run(proxy):
        async with AsyncClient(proxy.url, reconnect_seconds=30) as client:
            reader = asyncio.create_task(anext(aiter(client)))
            client.abort()
            await is_waiting.wait()
        with pytest.raises(ConnectError, match="closed"):
            await reader
        await asyncio.sleep(0.5)

    def backoff(_):
        is_waiting.set()
        yield 0.2

    is_waiting = asyncio.Event()
    monkeypatch.setattr("tonewire.clients.protocol.async_client.backoff", backoff)
    with Proxy(server) as proxy:
        asyncio.run(run(proxy))
    assert proxy.connections == 1


def test_a_client_notices_a_link_that_died_in_silence(server, monkeypatch):
    monkeypatch.setattr(connection, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.5)
    with Proxy(server) as proxy, Client(proxy.url, reconnect_seconds=30) as client:
        proxy.kill_silently()
        assert isinstance(next(iter(client)), Reconnected)


def test_nothing_of_a_session_outlives_it_however_it_ends(serving, mini, speech, monkeypatch):
    alive = weakref.WeakSet()
    greet = service.Visit.greet

    def noted(visit, ready):
        alive.add(visit.link)
        greet(visit, ready)

    class Noted(service.Session):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            alive.add(self)

    monkeypatch.setattr(service.Visit, "greet", noted)
    monkeypatch.setattr(service, "Session", Noted)
    with serving(mini) as server:
        for path, mode in [("stream", "roundtrip"), ("rooms/a", "publish"), ("rooms/a", "listen")]:
            for last in (END, b"\7"):
                talk(server, start(mode), pcm(speech[:3000]), last, path=path)
            with streaming(server, path, mode=mode) as vanishing:
                assert alive
                vanishing.socket.shutdown(socket.SHUT_RDWR)
        talk(server, start("call"), codes_message(0), END, path="calls/a")
        wait_until(lambda: gc.collect() is not None and not alive)
