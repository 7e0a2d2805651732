"""A browser's call on a thin line, and after a stall."""

import io
import threading
import time

import numpy as np
import pytest
import soundfile

from browser import browser, context_options, visit
from proxy import Proxy
from tonewire.clients import Client, Flushed, MemberCodes, StreamConfig

pytestmark = pytest.mark.xdist_group("chromium")

JOIN = """async (options) => {
    const { joinCall, startAudio } = await import("./client/tonewire.js");
    const context = startAudio();
    const tone = new OscillatorNode(context);
    window.volume = tone.connect(new GainNode(context, { gain: 0.1 }));
    tone.start();
    const settings = { url: location.href, source: volume, coding: "browser" };
    window.call = await joinCall({ ...settings, ...options });
    window.decoded = [];
    call.on("audio", ({ samples }) => decoded.push(samples.length));
}"""
# Stalls the tab while a file plays, and gives the seconds of it that the call took.
STALL_IN_A_FILE = """async (bytes) => {
    const { joinCall, openFile, startAudio } = await import("./client/tonewire.js");
    const source = await openFile(startAudio(), new File([Uint8Array.from(bytes)], "tone.wav"));
    const call = await joinCall({ url: location.href, name: "file", source, coding: "server" });
    let samples = 0;
    call.on("captured", (chunk) => (samples += chunk.filter((x) => Math.abs(x) > 0.01).length));
    await new Promise((resolve) => call.on("captured", () => samples && resolve()));
    for (const until = Date.now() + 2000; Date.now() < until; );
    await new Promise((resolve) => source.on("ended", resolve));
    call.leave();
    return samples / 16000;
}"""
JOIN_WITH_A_FILE = """async (bytes) => {
    const { joinCall, openFile, startAudio } = await import("./client/tonewire.js");
    const source = await openFile(startAudio(), new File([Uint8Array.from(bytes)], "tone.wav"));
    source.on("ended", () => (window.hasEnded = true));
    window.call = await joinCall({ url: location.href, name: "away", source, coding: "browser" });
}"""


def tone(seconds):
    wav = io.BytesIO()
    soundfile.write(wav, 0.5 * np.sin(0.3 * np.arange(seconds * 8000)), 8000, format="WAV")
    return wav.getvalue()


@pytest.mark.long
def test_a_page_bundles_both_ways_and_leaves_out_silence(visit, server):
    page = visit(server)
    with Client(server.url, StreamConfig(mode="call", room="bundles")) as other:
        page.evaluate(JOIN, {"name": "bundles", "line": 5})
        first = next(event for event in other if isinstance(event, MemberCodes))
        assert first.packet.codes.shape == (5, 10)
        for _ in range(5):
            other.send_codes(np.zeros((1, 16), int))
        page.wait_for_function("() => decoded.some((samples) => samples > 1280)")
        page.evaluate("volume.gain.value = 0")
        next(event for event in other if isinstance(event, Flushed))
        other.end()
        assert not any(isinstance(event, MemberCodes) for event in other)
    stats = page.evaluate("call.stats")
    assert stats["ipBytesSent"] > stats["bytesSent"] + 500


@pytest.mark.long
def test_a_tab_that_stalls_drops_what_piled_up(visit, server):
    """Counted in frames, which a busy machine can only lessen."""
    page = visit(server)
    stop = threading.Event()
    heard = []
    with Client(server.url, StreamConfig(mode="call", room="stalled")) as other:

        def talk():
            while not stop.wait(0.08):
                other.send_codes(np.zeros((1, 16), int))
            other.end()

        threads = [threading.Thread(target=job) for job in (talk, lambda: heard.extend(other))]
        began = time.monotonic()
        page.evaluate(JOIN, {"name": "stalled"})
        for thread in threads:
            thread.start()
        try:
            page.wait_for_function("() => decoded.length > 5")
            page.evaluate("for (const until = Date.now() + 6000; Date.now() < until; );")
            before = page.evaluate("decoded.length")
            page.wait_for_function("(count) => decoded.length > count + 20", arg=before)
            decoded_seconds = page.evaluate("decoded.reduce((a, b) => a + b)") / 16000
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    awake_seconds = time.monotonic() - began - 6
    said_seconds = 0.08 * sum(len(e.packet.codes) for e in heard if isinstance(e, MemberCodes))
    assert 1 < said_seconds < awake_seconds + 1
    assert decoded_seconds < awake_seconds + 1
    assert page.evaluate("call.droppedMs") > 8000  # of the 6 s each way


@pytest.mark.long
def test_a_tab_that_stalls_drops_none_of_a_file(visit, server):
    assert visit(server).evaluate(STALL_IN_A_FILE, list(tone(seconds=3))) > 2.5


@pytest.mark.long
def test_a_file_that_plays_while_the_call_reconnects_is_sent_afterwards(visit, server):
    with (
        Proxy(server) as proxy,
        Client(server.url, StreamConfig(mode="call", room="away")) as other,
    ):
        page = visit(proxy)
        page.evaluate(JOIN_WITH_A_FILE, list(tone(seconds=4)))
        next(event for event in other if isinstance(event, MemberCodes))
        proxy.stall(3), proxy.cut()
        page.wait_for_function("() => window.hasEnded && call.state === 'open'")
        frames = 0
        for event in other:
            frames += len(event.packet.codes) if isinstance(event, MemberCodes) else 0
            if isinstance(event, Flushed) and frames:
                break
    assert 0.08 * frames > 2.5


@pytest.mark.long
def test_a_call_is_left_though_the_app_has_disconnected_its_source(visit, server):
    page = visit(server)
    page.evaluate(JOIN, {"name": "unplugged", "coding": "server"})
    page.evaluate("volume.disconnect(); call.leave()")
    assert page.evaluate("call.state") == "closed"
