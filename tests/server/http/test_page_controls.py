"""The page's controls, links and layout in headless Chromium. state.test.js has the transitions."""

import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from browser import (
    NO_WEBASSEMBLY,
    TOKEN,
    browser,
    context_options,
    frames_pass,
    http_url,
    member,
    run_node_tests,
    says,
    visit,
)
from helpers import free_port, get, need, serving, wait_until
from tonewire.server import make_ticket, service

pytestmark = pytest.mark.xdist_group("chromium")

NOTHING = "\N{EN DASH}"
# The browser's question about the microphone stays open until `allow()`.
SLOW_MICROPHONE = """{
    const ask = MediaDevices.prototype.getUserMedia;
    MediaDevices.prototype.getUserMedia = async function (constraints) {
        await new Promise((resolve) => (window.allow = resolve));
        return ask.call(this, constraints);
    };
}"""
# Counts the messages of sound or codes that leave the page, and those of them that are not silence.
COUNT_SENT = """{
    Object.assign(window, { sent: 0, sentSound: 0 });
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (message) {
        if (typeof message !== "string") sent++, (sentSound += message.subarray(1).some(Boolean));
        send.call(this, message);
    };
}"""
# As Safari on an iPhone: a session that forbids microphones, and a context that can be interrupted.
IPHONE = """{
    navigator.audioSession = { type: "auto" };
    const ask = MediaDevices.prototype.getUserMedia;
    MediaDevices.prototype.getUserMedia = function (constraints) {
        if (navigator.audioSession.type !== "playback") return ask.call(this, constraints);
        return Promise.reject(new DOMException("not in this session", "InvalidStateError"));
    };
    window.AudioContext = class extends AudioContext {
        constructor(options) { super(options); window.context = this; }
        get state() {
            return super.state === "suspended" && this.wasTaken ? "interrupted" : super.state;
        }
        interrupt() { this.wasTaken = this.isTaken = true; return this.suspend(); }
        resume() { return this.isTaken ? Promise.reject(new Error("taken")) : super.resume(); }
    };
}"""
WIDEST = (
    "Math.max(...[...document.querySelectorAll('*')].map((e) => e.getBoundingClientRect().right))"
)
# The focused control's id, and whether the whole of its height can be seen.
FOCUSED = """async () => {
    await new Promise(requestAnimationFrame);
    const control = document.activeElement, box = control.getBoundingClientRect();
    const shows = (y) => control.contains(document.elementFromPoint(box.x + box.width / 2, y));
    return [control.id, shows(box.top + 2) && shows(box.bottom - 2)];
}"""


@pytest.fixture
def page(visit, server):
    return visit(server, before=NO_WEBASSEMBLY + SLOW_MICROPHONE + COUNT_SENT)


def allow_the_microphone(page):
    page.wait_for_function("() => window.allow")
    page.evaluate("allow(); delete window.allow")


def let_a_second_of_sound_pass(page):
    page.wait_for_function("() => tracks.at(-1)?.readyState === 'live'")
    page.wait_for_timeout(1000)


def test_the_transitions():
    run_node_tests(Path(__file__).with_name("state.test.js"))


def test_a_call_stays_muted_until_the_user_unmutes(page):
    page.evaluate(
        "document.getElementById('join').click(); document.getElementById('mute').click()"
    )
    allow_the_microphone(page)

    def assert_muted():
        expect(page.locator("#members li").first).to_contain_text("muted")
        let_a_second_of_sound_pass(page)
        expect(page.locator("#mute")).to_have_text("Unmute mic")
        assert page.evaluate("sent") == 0

    assert_muted()
    page.press("#call", "Enter")
    page.click("#join")
    assert_muted()
    page.fill("#name", "Ann")
    page.press("#name", "Enter")  # which joins again, under the new name
    allow_the_microphone(page)
    assert_muted()
    page.reload()
    page.click("#join")
    allow_the_microphone(page)
    assert_muted()
    page.click("#mute")
    page.wait_for_function("() => sentSound > 0")


def test_a_broadcast_can_be_muted_and_outlives_enter(page):
    page.fill("#room", "muted")
    page.click("#mute")
    page.click("#microphone")
    allow_the_microphone(page)
    says(page, "Publishing the microphone to muted. It is muted.")
    for field in ("#room", "#token", "#call", "#name"):
        page.press(field, "Enter")
    page.wait_for_function("() => sent > 75")
    says(page, "Publishing the microphone")
    assert page.evaluate("sentSound") == 0
    page.click("#mute")
    page.wait_for_function("() => sentSound > 0")


def test_stop_cancels_a_microphone_that_is_still_opening(page):
    page.click("#microphone")
    page.click("#stop", timeout=5000)
    allow_the_microphone(page)
    page.wait_for_function("() => tracks[0]?.readyState === 'ended'")
    says(page, "Stopped.")
    assert page.evaluate("sent") == 0


def test_the_next_action_clears_an_error_and_the_figures(page, tmp_path):
    page.press("#token", "Enter")
    expect(page.locator("#stop")).to_be_disabled()
    video = "-v error -f lavfi -i testsrc=duration=1:size=64x64 silent.webm"
    subprocess.run([need("ffmpeg"), *video.split()], cwd=tmp_path, check=True)
    page.set_input_files("#file", tmp_path / "silent.webm")
    says(page, "silent.webm has no sound track")
    page.click("#microphone")
    says(page, "Waiting for the microphone")
    allow_the_microphone(page)
    frames_pass(page, 2)
    page.click("#stop")
    assert set(page.locator("dd").all_inner_texts()) == {NOTHING}


def test_a_rooms_link_is_offered_and_a_refused_publisher_listens_on(page, visit, server):
    expect(page.locator("#copy")).to_be_hidden()
    page.fill("#room", "a&b é")
    page.click("#microphone")
    allow_the_microphone(page)
    link = f"{http_url(server)}#room=a%26b+%C3%A9"
    expect(page.locator("#link")).to_have_value(link)
    expect(page.locator("#ticket-hint")).to_be_hidden()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == link

    guest = visit(server, path=link.removeprefix(http_url(server)), before=NO_WEBASSEMBLY)
    says(guest, "Press Listen to hear the room a&b é.")
    expect(guest.locator("#mute")).to_be_hidden()  # it would not silence the room
    guest.keyboard.press("Enter")
    says(guest, "Listening to a&b é.")
    guest.click("#clip")
    says(guest, "Someone else is publishing to that room. What was running goes on.")
    guest.evaluate("peak = 0")
    guest.wait_for_function("() => peak > 0.02")


@pytest.mark.long
def test_a_guest_keeps_each_ticket_across_reloads_and_links(visit, mini):
    first, second = (f"#call={name}&token={make_ticket(TOKEN, room=name)}" for name in "ab")
    with serving(mini, token=TOKEN) as server:
        page = visit(server, path=first, before=NO_WEBASSEMBLY)
        page.keyboard.type("Ann\n")
        says(page, "In the call a.")
        assert page.url == page.input_value("#link") == f"{http_url(server)}#call=a"
        expect(page.locator("#ticket-hint")).to_contain_text("needs a ticket")
        page.reload()
        page.click("#join")
        expect(page.locator("#members bdi")).to_have_text(["Ann (you)"])

        page.goto(http_url(server) + second)
        says(page, "Press Join to enter the call b.")
        assert page.evaluate("tracks[0].readyState") == "ended"
        page.click("#join")
        says(page, "In the call b.")
        page.go_back()
        says(page, "Press Join to enter the call a.")
        page.click("#join")
        says(page, "In the call a.")


@pytest.mark.long
def test_a_listener_and_a_false_you_are_shown_for_what_they_are(visit, mini):
    ticket = make_ticket(TOKEN, room="a", listen_only=True, name="Lee")
    with serving(mini, token=TOKEN) as server, member(server, "a", "You", TOKEN):
        listener = visit(server, path=f"#call=a&token={ticket}", before=NO_WEBASSEMBLY)
        listener.keyboard.type("Not Lee\n")
        expect(listener.locator("#members li")).to_have_text(
            ["Lee (you) listening", "Guest 1: “You”"]
        )
        expect(listener.locator("#mute")).to_be_hidden()
        assert listener.evaluate("tracks") == []
        talker = visit(server, path=f"#call=a&token={TOKEN}&line=4", before=NO_WEBASSEMBLY)
        talker.keyboard.type("Tam\n")
        expect(talker.locator("#members li").filter(has_text="Lee")).to_have_text("Lee listening")
        expect(listener.locator("#members li").last).to_have_text("Tam speaking")
        expect(talker.locator("#transport")).to_have_text("WebSocket, 7 frames a message")
        expect(talker.locator("#latency")).to_contain_text("ms")


def test_the_page_waits_for_a_server_that_is_warming_up(visit, mini, monkeypatch):
    warm, finished = threading.Event(), threading.Event()
    monkeypatch.setattr(service, "warm_up", lambda *_: warm.wait(60))
    port = free_port()
    server = SimpleNamespace(url=f"ws://127.0.0.1:{port}/v1/stream")

    def serve():
        with serving(mini, port=port, max_streams=4):
            finished.wait(60)

    def is_listening():
        try:
            return get(server, "/healthz")[0] == 503
        except OSError:
            return False

    (thread := threading.Thread(target=serve)).start()
    try:
        wait_until(is_listening)
        page = visit(server, before=NO_WEBASSEMBLY)
        says(page, "The server is warming up.")
        page.click("#clip")
        expect(page.locator("#stop")).to_be_enabled()
        says(page, "The server is warming up.")
        warm.set()
        says(page, "Streaming the sample.")
    finally:
        warm.set()
        finished.set()
        thread.join()


@pytest.mark.long
def test_an_iphones_session_follows_the_microphone_and_an_interruption_passes(visit, server):
    page = visit(server, before=NO_WEBASSEMBLY + IPHONE)
    for button, doing, session in [
        ("#clip", "Streaming the sample", "playback"),
        ("#microphone", "Streaming the microphone", "play-and-record"),
        ("#stop", "Stopped", "auto"),
        ("#join", "In the call", "play-and-record"),
    ]:
        page.click(button)
        says(page, doing)
        assert page.evaluate("navigator.audioSession.type") == session
    comes_back = "document.dispatchEvent(new Event('visibilitychange'))"
    for wake in (lambda: page.evaluate(comes_back), lambda: page.click("h1")):
        page.evaluate("context.interrupt()")
        says(page, "The system has paused the sound.")
        page.evaluate("context.isTaken = false")
        wake()
        says(page, "In the call")


def test_the_slider_keeps_its_place_as_it_is_dragged(page):
    expect(page.locator("#bitrate")).to_contain_text("bit/s")
    for width in (320, 384, 400, 414, 440, 1280):
        page.set_viewport_size({"width": width, "height": 2000})
        boxes = []
        for count in (1, 7, 9, 16):
            page.fill("#codebooks", str(count))
            boxes.append(page.locator("#codebooks").bounding_box())
        assert boxes == boxes[:1] * 4, width


@pytest.mark.long
@pytest.mark.parametrize(("width", "height"), [(320, 568), (360, 640)])
def test_a_full_call_fits_a_phone_and_works_by_keyboard(visit, server, width, height):
    call = "W" * 61 + str(width)
    page = visit(server, before=NO_WEBASSEMBLY)
    page.set_viewport_size({"width": width, "height": height})
    page.goto(f"{http_url(server)}#call={call}")
    says(page, "Press Join")
    join, bar = (page.locator(part).bounding_box() for part in ("#join", "#bar"))
    assert join["y"] + join["height"] <= bar["y"]
    assert page.evaluate(WIDEST) <= width
    with ExitStack() as others:
        for name in ["Ann", "Bartholomew", "Chiara", "Dmitri", "Eun-ji", "Farid", "W" * 30]:
            others.enter_context(member(server, call, name))
        page.keyboard.type("Zoë")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#members li")).to_have_count(8)
        for part in (page.locator("#link"), *page.locator("#members li").all()):
            expect(part).to_be_in_viewport(ratio=1, timeout=5000)
        assert page.evaluate(WIDEST) <= width
        assert page.evaluate(FOCUSED) == ["copy", True]
        order = ["clip", "microphone", "choose", "room", "listen", "call", "name", "join"]
        order += ["echo", "record", "open", "mute", "stop", "link"]
        back = [("Shift+Tab", to) for to in reversed(order)]
        for key, control in [*back, *(("Tab", to) for to in [*order[1:], "copy", "codebooks"])]:
            page.keyboard.press(key)
            assert page.evaluate(FOCUSED) == [control, True]
    page.press("#stop", "Enter")
    says(page, "You left the call.")
    assert page.evaluate(FOCUSED) == ["join", True]
