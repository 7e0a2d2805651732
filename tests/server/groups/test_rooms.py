"""Rooms, through real sockets."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile
from websockets.sync.client import connect

import helpers
from helpers import assert_same_codes, intelligibility, run, started, wait_until
from proxy import Proxy
from tonewire.clients import Audio, Client, Packet, ProtocolError, Publisher, StreamConfig
from tonewire.server.streams import session
from transports import is_asgi, metric, server, serving


def enter(server, mode, room="lobby", **settings):
    return Client(server.url, StreamConfig(mode=mode, room=room, **settings))


def until_the_publisher_leaves(listener):
    events = []
    for event in listener:
        if event == Publisher(present=False) and Publisher(present=True) in events:
            listener.end()
        events.append(event)
    return events


def audio_in(events):
    return np.concatenate([event.samples for event in events if isinstance(event, Audio)])


def codes_in(events):
    return np.concatenate([event.codes for event in events if isinstance(event, Packet)])


@pytest.mark.parametrize("media", ["pcm", "codes"])
def test_everyone_hears_one_encoding_and_one_decoding(serving, mini, speech, monkeypatch, media):
    clip, codes, calls = speech[:32000], mini.encode(speech[:32000]), {"encode": 0, "decode": 0}
    kinds = [{"media": "codes"}, {}, {}, {"sample_rate": 44100, "channels": 2, "format": "f32le"}]
    with serving(mini) as server, ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        for name, per_frame in (("encode", 1), ("decode", 1280)):
            drain = getattr(session, f"drain_{name}rs")

            def counted(coders, name=name, size=per_frame, real=drain):
                results = real(coders)
                calls[name] += sum(map(len, results)) / size
                return results

            monkeypatch.setattr(session, f"drain_{name}rs", counted)
        listeners = [
            stack.enter_context(enter(server, "listen", "é ?#%", **kind)) for kind in kinds
        ]
        elsewhere = stack.enter_context(enter(server, "listen", "é"))
        heard = pool.map(until_the_publisher_leaves, listeners)
        with enter(server, "publish", "é ?#%", media=media) as publisher:
            publisher.send_audio(clip) if media == "pcm" else publisher.send_codes(codes)
            publisher.end()
            list(publisher)
        as_codes, first, second, wide = heard
        elsewhere.end()
        assert list(elsewhere)[:-1] == [Publisher(present=False)]
    assert calls == pytest.approx({"encode": 26 * (media == "pcm"), "decode": 26})
    assert_same_codes(codes_in(as_codes), codes)
    np.testing.assert_array_equal(audio_in(first), audio_in(second))
    assert intelligibility(clip, audio_in(first)) > 0.88
    assert audio_in(wide).shape[1] == 2
    assert len(audio_in(wide)) == pytest.approx(26 * 0.08 * 44100, abs=300)


def test_a_late_joiner_fades_in_and_the_next_publisher_counts_from_0(server, mini, speech):
    codes = mini.encode(speech)
    with ExitStack() as stack:
        with enter(server, "publish", "late", codebooks=16) as publisher:
            publisher.send_audio(speech[: 7 * 1280])
            assert next(event for event in publisher if event.frame == 6)
            pcm = stack.enter_context(enter(server, "listen", "late"))
            coded = stack.enter_context(enter(server, "listen", "late", media="codes"))
            with (
                pytest.raises(ProtocolError, match="someone else"),
                enter(server, "publish", "late"),
            ):
                pass
            publisher.send_audio(speech[7 * 1280 : 9 * 1280])
            publisher.end()
            list(publisher)
        with enter(server, "publish", "late", media="codes") as publisher:
            publisher.send_codes(codes[:1])
            publisher.send_codes(codes[2:3], frame=2)
            publisher.end()
            assert list(publisher)[-1].concealed_frames == 1
        coded.end(), pcm.end()
        events, audio = list(coded), audio_in(list(pcm))
    summary = [event.frame if isinstance(event, Packet) else event.present for event in events[:-1]]
    assert summary == [True, 7, 8, 9, False, True, 0, 2, False]
    assert np.abs(audio[:8]).max() < 0.1 * np.abs(audio[:1280]).max()
    assert len(audio) == 6 * 1280 + 352
    wait_until(
        lambda: metric(server, "tonewire_rooms") == metric(server, "tonewire_listeners") == 0
    )


@pytest.mark.parametrize("settings", [{"media": "codes"}, {"sample_rate": 192000, "channels": 2}])
def test_a_listener_that_does_not_read_is_dropped_and_nobody_waits(serving, mini, speech, settings):
    with serving(mini, lag_seconds=1) as server, ThreadPoolExecutor(1) as pool:
        if is_asgi(server):
            pytest.skip("ASGI has no pings, and the kernel's buffers hold this much")
        url = server.url.replace("stream", "rooms/lobby")
        with (
            connect(url, proxy=None, max_queue=1, close_timeout=0) as deaf,
            enter(server, "listen") as good,
        ):
            deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            deaf.send(json.dumps({"type": "start", "mode": "listen"} | settings))
            heard = pool.submit(until_the_publisher_leaves, good)
            with enter(server, "publish") as publisher:
                publisher.send_audio(speech[:32000])
                publisher.end()
                list(publisher)
            assert len(audio_in(heard.result())) == 26 * 1280
            wait_until(
                lambda: metric(server, 'tonewire_sessions_total{outcome="slow_reader"}') == 1
            )
            deaf.socket.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("path", "start", "cause"),
    [
        ("rooms/" + "x" * 65, {}, "1 to 64 printable"),
        ("rooms/a%09b", {}, r"not 'a\tb'"),
        ("rooms/%FF", {}, "printable"),
        ("rooms/a/b", {}, "no slash"),
        ("rooms/", {}, "1 to 64"),
        ("rooms/a", {"mode": "roundtrip"}, "the others to /v1/stream"),
        ("stream", {}, "/v1/rooms/NAME"),
        ("rooms/a", {"entropy": True}, "every frame"),
        ("rooms/a", {"media": "video"}, "media"),
    ],
)
def test_a_bad_room_or_setting_is_named(server, path, start, cause):
    with connect(server.url.replace("stream", path), proxy=None) as client:
        client.send(json.dumps({"type": "start", "mode": "listen"} | start))
        error = json.loads(client.recv())
    assert error["code"] == "bad_setting"
    assert cause in error["message"]


def test_the_token_and_the_limits_apply(serving, mini):
    with serving(mini, token="sesame", max_listeners=9) as server, ExitStack() as stack:

        def join(mode="listen", **settings):
            return stack.enter_context(enter(server, mode, **{"token": "sesame"} | settings))

        for mode in ("listen", "publish"):
            with pytest.raises(ProtocolError, match="token"):
                join(mode, token=None)
        listeners = [join(sample_rate=8000 * n) for n in range(1, 9)]
        with pytest.raises(ProtocolError, match="8 PCM formats"):
            join(sample_rate=44100)
        join(media="codes")
        with pytest.raises(ProtocolError, match="9 listeners already"):
            join()
        listeners[0].send_audio(np.zeros(10))
        with pytest.raises(ProtocolError, match="nothing but end"):
            list(listeners[0])


@pytest.mark.long
def test_a_room_with_local_codecs_holds_through_4_kbit_s(mini, speech, tmp_path):
    soundfile.write(said := tmp_path / "said.wav", speech, 16000)
    with helpers.serving(mini, max_streams=2) as server, Proxy(server, 4000) as proxy:
        common = ["--url", proxy.url, "--room", "thin", "--local-codec"]
        saving = ["--no-playback", "--once", "-o", tmp_path / "heard.wav"]
        with started("listen", *common, *saving, text=True) as listener:
            assert any("nobody is publishing" in line for line in listener.stderr)
            assert "90 frames" in run("stream", said, *common).stderr
            assert listener.wait(60) == 0
    assert intelligibility(speech, soundfile.read(tmp_path / "heard.wav")[0]) > 0.9
