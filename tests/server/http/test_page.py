"""The page's streams in headless Chromium, with a recording as its microphone."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from browser import (
    NO_WEBASSEMBLY,
    TOKEN,
    browser,
    context_options,
    frames_pass,
    heard_by,
    http_url,
    says,
    visit,
)
from helpers import metric, need, serving, wait_until
from proxy import Proxy
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.codec.wire import Packet

pytestmark = pytest.mark.xdist_group("chromium")
long = pytest.mark.long

# The share of a canvas, or of one row of its right-hand edge, that is brightly drawn on.
LIT = """([id, row]) => {
    const canvas = document.getElementById(id), { width, height } = canvas;
    const area = row === null ? [0, 0, width, height] : [width - 1, row, 1, 1];
    const { data } = canvas.getContext("2d").getImageData(...area);
    return data.filter((value, i) => i % 4 === 0 && value > 60).length / (data.length / 4);
}"""
# Notes whether each AudioContext was made while a click was being handled.
CONTEXTS = """window.madeInClick = [];
    window.AudioContext = class extends AudioContext {
        constructor(options) { super(options); madeInClick.push(window.event?.type === "click"); }
    };"""


def kilobits(page, figure):
    expect(page.locator(figure)).to_contain_text("kbit/s")
    return float(page.inner_text(figure).split()[0])


@pytest.mark.parametrize(
    ("before", "coded", "most_kilobits"),
    [("", "in this browser", 14), pytest.param(NO_WEBASSEMBLY, "on the server", 360, marks=long)],
    ids=["browser", "fallback"],
)
def test_the_microphone_comes_back_as_sound_and_pictures(
    visit, server, before, coded, most_kilobits
):
    page = visit(server, before=before)
    page.click("#microphone")
    frames_pass(page, 40)
    expect(page.locator("#coded")).to_have_text(coded)
    expect(page.locator("#latency")).to_contain_text("ms")
    assert ("has no WebAssembly" in page.inner_text("main")) == bool(before)
    assert kilobits(page, "#code-rate") == 2
    assert most_kilobits / 5 < kilobits(page, "#sent") < most_kilobits
    assert page.evaluate("peak") > 0.02
    for canvas in ("original", "decoded"):
        assert 0.05 < page.evaluate(LIT, [canvas, None]) < 0.9
    assert page.evaluate(LIT, ["codes", 15]) == 1

    page.fill("#codebooks", "4")
    expect(page.locator("#bitrate")).to_contain_text("500 bit/s")
    wait_until(lambda: page.evaluate(LIT, ["codes", 4]) == 0)
    assert page.evaluate(LIT, ["codes", 3]) == 1

    page.check("[value=original]")
    page.evaluate("peak = 0")
    wait_until(lambda: page.evaluate("peak") > 0.02)
    page.evaluate("tracks[0].dispatchEvent(new Event('ended'))")
    says(page, "The microphone was unplugged")
    assert page.evaluate("tracks[0].readyState") == "ended"


@long
@pytest.mark.parametrize("before", ["", NO_WEBASSEMBLY], ids=["browser", "fallback"])
def test_the_page_follows_a_model_of_another_frame(visit, seeded, before):
    with serving(codec.load(seeded("snac"), threads=1), max_streams=2) as server:
        page = visit(server, before=before)
        page.click("#microphone")
        frames_pass(page, 15)
        expect(page.locator("#coded")).to_have_text(
            "on the server" if before else "in this browser"
        )
        expect(page.locator("#framing")).to_contain_text("482")
        assert page.get_attribute("#codebooks", "max") == "7"
        wait_until(lambda: page.evaluate("peak") > 0.005)


def steady_tone(path, seconds):
    soundfile.write(path, 0.3 * np.sin(np.arange(seconds * 16000) * 2 * np.pi / 80), 16000)
    return path


def seconds_of_sound(audio):
    blocks = audio[: len(audio) // 160 * 160].reshape(-1, 160)
    return np.sum(blocks.std(axis=1) > 0.1) / 100


@long
@pytest.mark.parametrize("coding", ["auto", "server"])
def test_a_stall_drops_nothing_of_a_file(visit, server, tmp_path, coding):
    with Proxy(server) as proxy:
        page = visit(proxy)
        page.select_option("#coding", coding)
        page.check("[value=original]")
        page.set_input_files("#file", steady_tone(tmp_path / "a.wav", 3))
        frames_pass(page, 4)
        proxy.stall(2)
        says(page, "Finished.")
    assert int(page.inner_text("#underruns")) >= 1
    assert seconds_of_sound(heard_by(page)) == pytest.approx(3, abs=0.3)


@long
def test_a_two_hour_file_starts_and_a_bad_one_leaves_it_running(visit, server, speech, tmp_path):
    soundfile.write(tmp_path / "short.mp3", speech, 16000)
    repeat = "-v error -stream_loop 1020 -i short.mp3 -c copy long.mp3"
    subprocess.run([need("ffmpeg"), *repeat.split()], cwd=tmp_path, check=True)
    page = visit(server, before=CONTEXTS)
    page.select_option("#coding", "server")
    page.fill("#room", "long")
    with page.expect_file_chooser() as chooser:
        page.click("#choose")
    chooser.value.set_files(tmp_path / "long.mp3")
    says(page, "Publishing long.mp3 to long.")
    assert page.evaluate("madeInClick") == [True]  # as Safari needs
    frames_pass(page, 1)

    page.set_input_files("#file", shutil.copy(__file__, tmp_path / "<img src=x>.wav"))
    says(page, "This browser cannot read <img src=x>.wav as audio. What was running goes on.")
    frames_pass(page, int(page.inner_text("#frames")) + 10)

    page.click("#listen")  # which would hear, and draw, this page's own last frames
    says(page, "You are publishing to long. Press Stop first")
    frames_pass(page, int(page.inner_text("#frames")) + 10)
    page.click("#stop")
    wait_until(lambda: metric(server, "tonewire_rooms") == 0)
    page.click("#listen")
    says(page, "Nobody is publishing to long.")
    assert page.inner_text("#frames") == page.inner_text("#code-rate") == "\N{EN DASH}"
    assert page.evaluate(LIT, ["codes", None]) == 0


def test_a_refused_microphone_and_plain_http_from_elsewhere(visit, server, mini):
    page = visit(server, microphone=False)
    page.click("#microphone")
    says(page, "The microphone was refused")
    with serving(mini, token=TOKEN) as remote:
        page = visit(remote, host="remote.test")
        page.press("#name", "Enter")
        says(page, "only over HTTPS or on localhost")
        expect(page.locator("#microphone")).to_be_disabled()


@long
def test_tokens_a_hung_server_and_one_that_is_down(visit, mini):
    with serving(mini, token="sesame") as server, Proxy(server) as proxy:
        page = visit(proxy)
        page.select_option("#coding", "server")
        page.click("#microphone")
        says(page, "This server needs a token.")
        for token, answer in [("barley", "refused the token"), (" sesame ", "Streaming")]:
            page.fill("#token", token)
            page.press("#token", "Enter")
            says(page, answer)
        proxy.stall(4.5)
        says(page, "The server is not answering")
        says(page, "Streaming the microphone.")
    says(page, "Reconnecting")
    page.click("#stop")
    for button in ("#microphone", "#clip", "#join"):
        page.click(button)
        says(page, "Cannot connect to the server.")
        page.fill("#name", button)  # any action clears an error
        expect(page.locator("#status")).not_to_contain_text("Cannot connect")


@long
@pytest.mark.parametrize(("talker", "hearer"), [("auto", "server"), ("server", "auto")])
def test_a_listener_sees_the_rooms_bitrate_and_only_what_applies(visit, server, talker, hearer):
    speaker, listener = visit(server), visit(server)
    for page, coding in [(speaker, talker), (listener, hearer)]:
        page.fill("#room", "<b>é")
        page.select_option("#coding", coding)
    fetched = []
    listener.on("response", lambda response: fetched.append(response))
    listener.click("#listen")
    says(listener, "Nobody is publishing to <b>é.")
    assert sum(int(each.headers.get("content-length", 0)) for each in fetched) < 8e6  # a decoder
    speaker.fill("#codebooks", "4")
    speaker.click("#microphone")
    says(listener, "Listening to <b>é.")
    wait_until(lambda: listener.evaluate("peak") > 0.02)
    assert speaker.evaluate("peak") == 0
    assert kilobits(listener, "#code-rate") == 0.5
    for useless in ("#codebooks", "#loss", "[value=original]", "#original", "#latency"):
        expect(listener.locator(useless)).to_be_hidden()
    for canvas in ("codes", "decoded"):
        wait_until(lambda canvas=canvas: listener.evaluate(LIT, [canvas, None]) > 0.02)
    listener.click("#clip")
    says(listener, "Someone else is publishing")


@long
@pytest.mark.parametrize("coding", ["auto", "server"])
def test_the_page_can_simulate_loss(visit, server, speech, tmp_path, coding):
    # In the browser every frame is then lost. The server's losses are seeded.
    page = visit(server, before="Math.random = () => 0")
    received = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda m: received.append(m)))
    page.select_option("#coding", coding)
    page.select_option("#loss", "0.2")
    soundfile.write(clip := tmp_path / "a.wav", speech[:48000], 16000)
    page.set_input_files("#file", clip)
    says(page, "Finished.")
    assert ('"concealed_frames":0' in received[-1]) == (coding == "auto")
    assert (page.evaluate("peak") == 0) == (coding == "auto")


@long
def test_the_slider_and_the_picture_follow_the_model(visit, small_mimi):
    with serving(codec.load(small_mimi, threads=1)) as server:
        page = visit(server)
        expect(page.locator("#bitrate")).to_have_text("2200 bit/s (16 codebooks)")
        page.fill("#codebooks", "32")
        page.click("#clip")
        expect(page.locator("#code-rate")).to_have_text("4.4 kbit/s")
        assert page.evaluate(LIT, ["codes", 31]) == 1


@long
def test_a_model_that_the_browser_cannot_decode_is_coded_on_the_server(visit, tmp_path):
    without_vocoder = shutil.ignore_patterns("phase.safetensors")
    folder = shutil.copytree(MINI_FOLDER, tmp_path / "plain", ignore=without_vocoder)
    with serving(codec.load(folder, threads=1), token="sésame 鍵%") as server:
        page = visit(server)
        page.fill("#token", "sésame 鍵%")  # which this model's program needs too
        page.click("#clip")
        expect(page.locator("#coded")).to_have_text("on the server")
        expect(page.locator("#fallback")).to_contain_text("has no vocoder for the browser.")


def test_after_back_the_slider_and_its_readout_agree(visit, server):
    page = visit(server)
    page.fill("#codebooks", "4")
    page.goto(page.url + "healthz")
    page.go_back()
    count = page.input_value("#codebooks")
    expect(page.locator("#bitrate")).to_contain_text(re.compile(rf"bit/s \({count} codebooks"))


def test_a_listener_conceals_no_more_than_the_clock_allows(visit, server):
    """The frames are put in behind the server, which holds a publisher to the clock too."""
    page = visit(server, path="healthz")
    sockets = []
    page.route_web_socket(
        "**/v1/rooms/*", lambda way: sockets.append(way) or way.connect_to_server()
    )
    page.goto(http_url(server))
    page.evaluate("""async () => {
        const { Session } = await import("./client/tonewire.js");
        const session = await new Session({ url: ".", room: "gaps", coding: "browser" }).start();
        Object.assign(window, { seconds: 0, began: performance.now(), hasEnded: false });
        session.on("audio", ({ decoded }) => {
            seconds += decoded.length / 16000;
            hasEnded ||= decoded.length === 7 * 1280;
        });
    }""")
    for number in range(6):
        codes = np.zeros((7 if number == 5 else 1, 16), int)
        sockets[0].send(Packet(126 * number, codes).to_bytes())
    page.wait_for_function("() => hasEnded", timeout=60_000)
    assert page.evaluate("seconds - (performance.now() - began) / 1000") < 2


@long
def test_a_listener_whose_tab_has_stalled_catches_up(visit, server):
    speaker, listener = visit(server, before=NO_WEBASSEMBLY), visit(server, path="#room=stall")
    listener.click("#listen")
    speaker.fill("#room", "stall")
    speaker.click("#microphone")
    frames_pass(listener, 5)
    most_buffered_ms = listener.evaluate("""async () => {
        for (const until = performance.now() + 4000; performance.now() < until; );
        const readings = [];
        while (readings.length < 20) {
            await new Promise((resolve) => setTimeout(resolve, 100));
            readings.push(parseInt(document.getElementById("buffered").textContent));
        }
        return Math.max(...readings);
    }""")
    assert most_buffered_ms < 2000
    listener.evaluate("peak = 0")
    listener.wait_for_function("() => peak > 0.02")
