"""What a slip of the user's, a bad ticket or a failing server does to the page, in Chromium."""

import threading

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
    says,
    visit,
)
from helpers import get, serving, wait_until
from proxy import Proxy
from tonewire.clients import Client, StreamConfig
from tonewire.server import make_ticket

pytestmark = pytest.mark.xdist_group("chromium")

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
# Runs the page's timeouts ten times as fast, once `isHasty` is set.
HASTY = """{
    const timeout = AbortSignal.timeout;
    AbortSignal.timeout = (ms) => timeout(window.isHasty ? ms / 10 : ms);
}"""


@pytest.fixture(scope="module")
def guarded(mini):
    with serving(mini, token=TOKEN, max_streams=16) as server:
        yield server


def in_call(visit, server, call, name="Ann", **rights):
    ticket = make_ticket(TOKEN, room=call, **rights)
    page = visit(server, path=f"#call={call}&token={ticket}", before=NO_WEBASSEMBLY)
    page.keyboard.type(f"{name}\n")
    says(page, f"In the call {call}.")
    return page


def names(page):
    return expect(page.locator("#members bdi"))


def goes_on(page):
    frames_pass(page, 1)
    frames_pass(page, int(page.inner_text("#frames")) + 3)


@pytest.mark.long
def test_a_failed_join_leaves_the_call_running_and_its_error_passes(visit, guarded):
    page = in_call(visit, guarded, "failed")
    for field, text, complaint in [
        ("#name", "n" * 65, "name must be up to 64"),
        ("#token", make_ticket(TOKEN, room="another"), "refused the token"),
    ]:
        page.fill("#name", "Ann")
        page.fill(field, text)
        page.click("#join")
        says(page, complaint)
        expect(page.locator("#stop")).to_be_enabled(timeout=1000)
        goes_on(page)
    says(page, "In the call failed.")
    assert page.evaluate("tracks.map((track) => track.readyState)") == ["live"]


def test_join_while_reconnecting_leaves_the_call_to_come_back(visit, server):
    page = visit(server, path="healthz", before=NO_WEBASSEMBLY)
    sockets, is_down = [], False

    def connect(way):
        if is_down:
            way.close()
        else:
            way.connect_to_server()
            sockets.append(way)

    page.route_web_socket("**/v1/calls/*", connect)
    page.goto(http_url(server) + "#call=blip")
    page.click("#join")
    says(page, "In the call blip.")
    is_down = True
    sockets[0].close()
    says(page, "Reconnecting")
    page.click("#join")
    page.wait_for_timeout(1000)
    is_down = False
    says(page, "In the call blip.")


def test_a_refused_new_source_leaves_the_broadcast_running(visit, guarded):
    page = visit(guarded, path=f"#room=hall&token={TOKEN}", before=NO_WEBASSEMBLY)
    page.click("#microphone")
    says(page, "Publishing the microphone to hall.")
    page.fill("#token", "expired")
    page.click("#clip")
    says(page, "refused the token")
    assert page.evaluate("tracks[0].readyState") == "live"
    page.fill("#token", TOKEN)
    page.press("#token", "Enter")
    says(page, "Publishing the sample to hall.")


def test_a_link_with_a_new_ticket_is_taken_in_mid_call(visit, guarded):
    page = in_call(visit, guarded, "renewed", listen_only=True)
    link = f"{http_url(guarded)}#call=renewed"
    page.goto(f"{link}&token={make_ticket(TOKEN, room='renewed')}")
    expect(page.locator("#members li")).to_have_text(["Ann (you) muted"])
    assert page.url == link
    page.click("#mute")
    goes_on(page)


def test_enter_in_token_takes_the_fields_as_they_are_now(visit, guarded):
    page = visit(guarded, path="#call=mistyped", before=NO_WEBASSEMBLY)
    page.click("#join")
    says(page, "This server needs a token.")
    page.fill("#call", "meant")
    page.fill("#token", TOKEN)
    page.press("#token", "Enter")
    expect(page.locator("#members li")).to_have_count(1)
    assert page.inner_text("#status") == "In the call meant."


def test_a_rename_is_shown_at_both_ends(visit, guarded):
    ann, bo = in_call(visit, guarded, "names"), in_call(visit, guarded, "names", "Bo")
    with member(guarded, "names", "", make_ticket(TOKEN, name="Ann")):
        says(bo, "“Ann” is now “Ann (2)”.")
        says(ann, "The others now see you as “Ann (2)”.")
        names(ann).to_have_text(["Ann (2) (you)", "Bo", "Ann"])


def test_a_recording_is_shown_while_it_lasts(visit, guarded):
    page = in_call(visit, guarded, "kept")
    config = StreamConfig(mode="call", room="kept", name="Bo", token=TOKEN, recording=True)
    with Client(guarded.url, config):
        says(page, "This call is being recorded.")
        names(page).to_have_text(["Ann (you)", "Bo (recording)"])
    says(page, "In the call kept.")


@pytest.mark.parametrize("context_options", [PHONE], ids=["phone"])
def test_a_double_tap_on_leave_presses_nothing_else(visit, server):
    page = visit(server, path="#call=taps", before=NO_WEBASSEMBLY)
    page.tap("#mute")
    page.tap("#join")
    says(page, "In the call taps.")
    touches = page.context.new_cdp_session(page)
    box = page.locator("#stop").bounding_box()
    centre = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    # Wherever the layout puts things, Mute is under the finger for the second tap.
    page.evaluate("""document.getElementById("stop").addEventListener("click", () => {
        const everywhere = "position: fixed; inset: 0; width: 100%; height: 100%";
        document.getElementById("mute").style = everywhere;
    })""")
    began = page.evaluate("Date.now() / 1000")
    for seconds in (0, 0.2):  # the taps bear their own times, so a busy machine cannot part them
        for kind, points in [("touchStart", [centre]), ("touchEnd", [])]:
            touch = {"type": kind, "touchPoints": points, "timestamp": began + seconds}
            touches.send("Input.dispatchTouchEvent", touch)
        says(page, "You left the call.")
    page.wait_for_timeout(600)
    assert page.get_attribute("#mute", "aria-pressed") == "true"
    page.tap("#mute")
    expect(page.locator("#mute")).to_have_attribute("aria-pressed", "false")


def test_a_server_that_is_shutting_down_is_called_that(visit, mini):
    running = serving(mini, max_streams=4, drain_seconds=60)
    server = running.__enter__()
    stopping = threading.Thread(target=running.__exit__, args=(None, None, None))
    with member(server, "drain", "Ann"):  # for whom it waits
        stopping.start()
        wait_until(lambda: get(server, "/healthz")[0] == 503)
        page = visit(server, before=NO_WEBASSEMBLY)
        says(page, "The server is shutting down.")
        page.fill("#name", "Bo")
        page.click("#join")
        says(page, "The server is shutting down.")
        expect(page.locator("#stop")).to_be_disabled()
    stopping.join()


@pytest.mark.parametrize("button", ["#microphone", pytest.param("#clip", marks=pytest.mark.long)])
def test_a_hung_server_is_given_up_and_blamed(visit, server, button):
    with Proxy(server) as proxy:
        page = visit(proxy, before=NO_WEBASSEMBLY + HASTY)
        expect(page.locator("#bitrate")).to_contain_text("bit/s")
        page.evaluate("window.isHasty = true")
        proxy.stall(600)
        with page.expect_request("**/healthz"):
            page.click(button)
        assert "microphone" not in page.inner_text("#status")
        says(page, "The server does not answer.")
        assert page.evaluate("tracks.every((track) => track.readyState === 'ended')")


def test_the_library_gives_up_on_a_hung_server_too(visit, server):
    with Proxy(server) as proxy:
        hurry = "const timeout = AbortSignal.timeout; AbortSignal.timeout = () => timeout(100)"
        page = visit(proxy, path="healthz", before=hurry)
        page.evaluate("async () => (window.tonewire = await import('./client/tonewire.js'))")
        proxy.stall(600)
        page.evaluate("""() => {
            tonewire.joinCall({ url: ".", name: "c" }).catch((error) => (window.error = error));
        }""")
        page.wait_for_function("() => window.error?.code === 'unreachable'")
