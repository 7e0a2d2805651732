"""`tonewire call`, and its guide."""

import os
import pty
import re
import select
import signal
import socket
import time
from contextlib import contextmanager

import pytest
import soundfile
from lines import score_pieces

from guides import blocks, follow, terminal
from helpers import failure, free_port, need, run, serving, started, wait_until
from proxy import Proxy
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import Client, MemberCodes, StreamConfig
from tonewire.clients.cli.console import printable
from tonewire.server import make_ticket

TOKEN = "6f1d0c9be2a74853" * 4


@contextmanager
def on_a_terminal(*arguments):
    """The process, with `shows(text)`, which waits for that to come next, and `press(keys)`."""
    ours, theirs = pty.openpty()
    unread = b""

    def has_come(text):
        nonlocal unread
        while select.select([ours], [], [], 0)[0]:
            unread += os.read(ours, 1 << 16)
        _, found, rest = unread.partition(text.encode())
        unread = rest if found else unread
        return found

    try:
        with started(*arguments, "--no-playback", stdin=theirs, stderr=theirs) as process:
            process.shows = lambda text: wait_until(lambda: has_come(text))
            process.press = lambda keys: os.write(ours, keys)
            yield process
    finally:
        print(unread.decode(errors="replace"))  # for a failure's report
        os.close(ours)
        os.close(theirs)


def member(server, name="", token=TOKEN):
    return Client(server.url, StreamConfig(mode="call", room="c", name=name, token=token))


@pytest.mark.long
def test_two_callers_who_follow_the_guide_hear_each_other_over_tls(tmp_path):
    need("openssl")
    port = str(free_port())
    steps = [block.replace("8765", port) for block in blocks("guides/call.md")]
    _, _, prepare, serve, make_tickets, join, check = steps
    follow(prepare, tmp_path)
    with terminal(serve, tmp_path, {"TONEWIRE_PORT": port, "TONEWIRE_MAX_STREAMS": "1"}) as server:
        assert any(line.startswith("serving") for line in server.stdout)
        follow(make_tickets, tmp_path)
        no_devices = f" --input {SPEECH_CLIP} --no-playback --seconds 0.1"
        assert "In the call standup" in follow(join.strip() + no_devices, tmp_path)
        printed = follow(check, tmp_path)
    assert "Ann is here" in printed
    assert "Bo is here" in printed
    assert len(re.findall("line +udp", printed)) == 2
    said = soundfile.read(tmp_path / "tonewire-demo.wav")[0]
    for name in ("ann", "bo"):  # whoever joins second misses the start, and hears the rest early
        heard = soundfile.read(tmp_path / f"heard-by-{name}.wav")[0]
        _, scores = score_pieces(said, [*[0] * len(said), *heard], longest_delay=15)
        assert scores.max() > 0.85


@pytest.mark.parametrize(("transport", "codebooks"), [("auto", 10), ("websocket", 4)])
def test_a_told_line_is_kept_to(server, transport, codebooks):
    room = f"told-{transport}"
    with Client(server.url, StreamConfig(mode="call", room=room)) as hearer:
        options = ["--input", SPEECH_CLIP, "--no-playback", "--seconds", 1.5, "--line", 3]
        said = run("call", room, "--url", server.url, "--transport", transport, *options).stderr
        first = next(event for event in hearer if isinstance(event, MemberCodes))
    assert first.packet.codes.shape[1] == codebooks
    assert re.search(r"IP bytes\)\nline +(udp|websocket), 0% lost up and 0% down", said)


def test_what_is_heard_never_replaces_what_is_said(server, tmp_path):
    soundfile.write(said := tmp_path / "said.wav", [0.5] * 16000, 16000)
    options = ["--input", said, "-o", said, "--force", "--no-playback", "--seconds", 0.2]
    assert "would replace the input" in failure("call", "alone", "--url", server.url, *options)


def test_a_line_too_thin_to_use_is_refused():
    assert "--line" in failure("call", "c", "--line", "1")


@pytest.mark.parametrize(
    "name",
    ["👩\u200d👩\u200d👧", "🏴\U000e0067\U000e0062\U000e007f", "\U0001fae9", "گل\u200cرخ"],
    ids=["family", "flag", "newer than Python", "Persian"],
)
def test_a_name_is_printed_as_it_is_spelt(name):
    assert printable(f"{name}\x1b[2J\u202e\u2028") == name + r"\x1b[2J\u202e\u2028"


def test_the_terminal_shows_mutes_and_renames(mini):
    with serving(mini, token=TOKEN, max_streams=1) as server, member(server, "Ann") as ann:
        ann.set_muted(True)
        options = ["--url", server.url, "--token", TOKEN, "--as", "Bo", "--input", SPEECH_CLIP]
        with on_a_terminal("call", "c", *options) as process:
            process.shows("Ann is here (muted)\r\n")
            process.shows("Ann (muted)  up ")
            ann.set_muted(False)
            process.shows("Ann unmuted\r\n")
            process.press(b"\n")
            process.shows("you are muted; Ann  up ")
            with member(server, token=make_ticket(TOKEN, name="Ann", listen_only=True)):
                process.shows("Ann is now Ann (2)\r\n")
                process.shows("Ann (2), Ann (listening)  up ")
            with member(server, token=make_ticket(TOKEN, name="Bo")):
                process.shows("the others now see you as Bo (2)\r\n")


@pytest.mark.parametrize(
    "command",
    [
        ["call", "lost", "--input", SPEECH_CLIP, "--transport", "websocket"],
        ["listen", "--room", "r"],
    ],
    ids=["call", "listen"],
)
def test_the_terminal_says_that_the_connection_is_lost_and_ctrl_c_still_leaves(server, command):
    with Proxy(server) as proxy, on_a_terminal(*command, "--url", proxy.url) as process:
        process.shows("Ctrl-C")
        proxy.stall(60, down=False)
        proxy.cut()
        process.shows("the connection was lost; reconnecting\r\n")
        process.send_signal(signal.SIGINT)
        process.shows("the client was closed")


def test_the_terminal_says_why_a_call_is_on_its_websocket(mini):
    port = free_port()
    with serving(mini, max_streams=1, udp_advertise=f":{port}") as server:
        options = ["--url", server.url, "--input", SPEECH_CLIP]
        with socket.socket(type=socket.SOCK_DGRAM) as deaf:
            deaf.bind(("127.0.0.1", port))
            with on_a_terminal("call", "c", *options) as process:
                process.shows(f"using the websocket: nothing comes back from UDP port {port}")


def test_speech_that_a_stalled_caller_drops_is_reported(server):
    options = ["--url", server.url, "--input", SPEECH_CLIP]
    with on_a_terminal("call", "c", *options) as process, member(server, "Ann", None) as ann:
        process.shows("Ann is here")
        process.send_signal(signal.SIGSTOP)
        for _ in range(50):
            ann.send_codes([[0] * 16])
            time.sleep(0.08)
        process.send_signal(signal.SIGCONT)
        ann.end()
        process.shows("Ann left")
        process.send_signal(signal.SIGINT)
        process.shows(" s of speech that was too late")
