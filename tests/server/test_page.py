"""The web page in headless Chromium, with a recording as its microphone."""

import json
import re
import shutil

import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from helpers import need, server_process, wait_until
from tonewire.assets import SPEECH_CLIP

FLAGS = [
    "--use-fake-device-for-media-stream",
    f"--use-file-for-fake-audio-capture={SPEECH_CLIP}",
    "--host-resolver-rules=MAP remote.test 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
]
# The share of a canvas, or of one row of its right-hand edge, that is brightly drawn on.
LIT = """([id, row]) => {
    const canvas = document.getElementById(id), { width, height } = canvas;
    const area = row === null ? [0, 0, width, height] : [width - 1, row, 1, 1];
    const { data } = canvas.getContext("2d").getImageData(...area);
    return data.filter((value, i) => i % 4 === 0 && value > 60).length / (data.length / 4);
}"""
# Taps whatever the page connects to the loudspeaker, and keeps its loudest sample.
LISTEN = """{
    window.peak = 0;
    const connect = AudioNode.prototype.connect;
    AudioNode.prototype.connect = function (target) {
        if (target instanceof AudioDestinationNode) {
            const tap = connect.call(this, new AnalyserNode(this.context));
            const data = new Float32Array(2048);
            setInterval(() => {
                tap.getFloatTimeDomainData(data);
                peak = Math.max(peak, ...data);
            }, 30);
        }
        return connect.call(this, target);
    };
}"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=FLAGS)


@pytest.fixture
def visit(browser):
    errors = []
    with browser.new_context() as context:

        def open_page(server, microphone=True, host="127.0.0.1"):
            context.grant_permissions(["microphone"] if microphone else [])
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.add_init_script(LISTEN)
            page.goto(
                server.url.replace("ws://127.0.0.1", f"http://{host}").removesuffix("v1/stream")
            )
            return page

        yield open_page
    assert errors == []


def test_the_microphone_comes_back_as_sound_and_pictures(visit, server):
    page = visit(server)
    page.click("#microphone")
    expect(page.locator("#frames")).to_have_text(re.compile(r"^([4-9]\d|\d{3})$"))
    expect(page.locator("#latency")).to_contain_text("ms")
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
    page.click("#stop")
    expect(page.locator("#status")).to_have_text("Stopped.")


def test_a_chosen_file_plays_to_its_end_and_its_name_stays_text(visit, server, speech, tmp_path):
    page = visit(server)
    soundfile.write(good := tmp_path / "a.wav", speech[:16000], 16000)
    page.set_input_files("#file", good)
    expect(page.locator("#status")).to_have_text("Finished.")
    assert int(page.inner_text("#frames")) >= 13
    page.set_input_files("#file", shutil.copy(__file__, tmp_path / "<img src=x>.wav"))
    expect(page.locator("#status")).to_have_text(
        "This browser cannot read <img src=x>.wav as audio."
    )


def test_a_refused_microphone(visit, server):
    page = visit(server, microphone=False)
    page.click("#microphone")
    expect(page.locator("#status")).to_contain_text("The microphone was refused")


def test_plain_http_from_elsewhere(visit, server):
    page = visit(server, host="remote.test")
    expect(page.locator("#status")).to_contain_text("only over HTTPS or on localhost")
    expect(page.locator("#microphone")).to_be_disabled()


def test_a_bad_token_a_good_one_and_a_lost_connection(visit):
    with server_process("--token", "sesame") as server:
        page = visit(server)
        page.click("#clip")
        expect(page.locator("#status")).to_contain_text("refused the token")
        page.fill("#token", "sesame")
        page.click("#clip")
        expect(page.locator("#model")).to_have_text("mini")
        server.kill()
        expect(page.locator("#status")).to_have_text("The connection to the server was lost.")


def test_one_page_publishes_to_a_room_and_another_listens(visit, server):
    speaker, listener, rival = pages = [visit(server) for _ in range(3)]
    for page in pages:
        page.fill("#room", "<b>é")
    listener.click("#listen")
    expect(listener.locator("#status")).to_have_text("Nobody is publishing to <b>é.")
    speaker.click("#microphone")
    expect(listener.locator("#status")).to_have_text("Listening to <b>é.")
    wait_until(lambda: listener.evaluate("peak") > 0.02)
    assert speaker.evaluate("peak") == 0
    rival.click("#clip")
    expect(rival.locator("#status")).to_contain_text("Someone else is publishing")
    speaker.click("#stop")
    expect(listener.locator("#status")).to_contain_text("Nobody is publishing")


def test_the_page_can_simulate_loss(visit, server, speech, tmp_path):
    page, received = visit(server), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda m: received.append(m)))
    page.select_option("#loss", "0.2")
    soundfile.write(clip := tmp_path / "a.wav", speech[:64000], 16000)
    page.set_input_files("#file", clip)
    expect(page.locator("#status")).to_have_text("Finished.")
    assert json.loads(received[-1])["concealed_frames"] > 0
