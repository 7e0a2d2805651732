"""Headless Chromium with a recording as its microphone, and Node, for the tests of the web side."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.signal import correlate

from helpers import ROOT, free_port, intelligibility, need, serving
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import Client, StreamConfig
from tonewire.codec.dsp.resample import resample

TOKEN = "6f1d0c9be2a74853" * 4
# The server codes instead, which spares a test the model's download.
NO_WEBASSEMBLY = "delete window.WebAssembly;"
# The page then fetches no decoder unasked, which spares most tests that download.
_SAVES_DATA = "Object.defineProperty(navigator, 'connection', { value: { saveData: true } });"

_FLAGS = [
    "--use-fake-device-for-media-stream",
    f"--use-file-for-fake-audio-capture={SPEECH_CLIP}",
    "--host-resolver-rules=MAP remote.test 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
]
# Keeps all that a page plays in `heard`, its loudest sample in `peak`, and its microphones.
_TAPS = """{
    Object.assign(window, { heard: [], peak: 0, tracks: [] });
    const connect = AudioNode.prototype.connect;
    AudioNode.prototype.connect = function (target) {
        if (target instanceof AudioDestinationNode && this.numberOfInputs === 0) {
            const tap = (window.tap = this.context.createScriptProcessor(8192, 1, 1));
            window.heardRate = this.context.sampleRate;
            tap.onaudioprocess = ({ inputBuffer }) => {
                heard.push(inputBuffer.getChannelData(0).slice());
                peak = Math.max(peak, ...heard.at(-1));
            };
            connect.call(connect.call(this, tap), target);
        }
        return connect.call(this, target);
    };
    const ask = MediaDevices.prototype.getUserMedia;
    MediaDevices.prototype.getUserMedia = async function (constraints) {
        const media = await ask.call(this, constraints);
        tracks.push(...media.getTracks());
        return media;
    };
}"""


@contextmanager
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=_FLAGS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def context_options():
    return {}


@pytest.fixture
def visit(browser, context_options):
    """Opens a server's page. An exception that a page does not catch fails the test."""
    errors = []
    with browser.new_context(**context_options) as context:

        def open_page(server, path="", microphone=True, host="127.0.0.1", before=""):
            context.grant_permissions(["microphone"] if microphone else [])
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.add_init_script(f"{_SAVES_DATA} if (isSecureContext) {_TAPS}; {before}")
            page.goto(http_url(server).replace("127.0.0.1", host) + path)
            return page

        yield open_page
    assert errors == []


@contextmanager
def website(folder):
    """Serves a folder's files, and gives their origin."""
    files = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            yield f"http://localhost:{site.server_port}"
        finally:
            site.shutdown()


def install_package(folder):
    """Packs clients/web, and installs that in `folder` as a user would."""
    pack = [need("npm"), "pack", "--json", "--pack-destination", folder]
    packed = subprocess.run(pack, cwd=ROOT / "clients" / "web", capture_output=True, check=True)
    archive = folder / json.loads(packed.stdout)[0]["filename"]
    install = [need("npm"), "install", "--offline", "--silent", "--prefix", folder, archive]
    subprocess.run(install, check=True)


def says(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def frames_pass(page, count):
    page.wait_for_function("(n) => document.getElementById('frames').textContent >= n", arg=count)


def member(server, call, name, token=None):
    return Client(server.url, StreamConfig(mode="call", room=call, name=name, token=token))


def serving_through_proxies(model):
    """A server whose page may dial it by another port, which makes that page a foreign one."""
    port = free_port()
    return serving(model, port=port, origins=(f"http://127.0.0.1:{port}",))


def http_url(server):
    return server.url.replace("ws://", "http://").removesuffix("v1/stream")


def heard_by(page):
    """What the page has played so far, at 16 kHz."""
    text, rate = page.evaluate("[heard.map((block) => block.join()).join(), heardRate]")
    return resample(np.array(text.split(","), np.float32)[:, None], rate, 16_000)[:, 0]


def best_stoi(said, heard, piece_samples=24_000):
    """STOI of `said` within `heard`. Each piece is found anew, as a jitter buffer moves them."""
    said = said.ravel()
    heard = np.pad(heard.ravel(), piece_samples)
    pieces = np.array_split(said, max(len(said) // piece_samples, 1))
    starts = [where_is(piece, heard) for piece in pieces]
    found = [heard[at : at + len(piece)] for at, piece in zip(starts, pieces, strict=True)]
    return intelligibility(said, np.concatenate(found))


def where_is(piece, heard):
    """The sample at which `piece` begins, by loudness alone: a vocoder keeps no phase."""
    wanted = _envelope(piece)
    wanted -= wanted.mean()
    envelope = _envelope(heard)
    ones = np.ones(len(wanted))
    spread = correlate(envelope**2, ones, "valid") - correlate(envelope, ones, "valid") ** 2 / len(
        ones
    )
    return int(np.argmax(correlate(envelope, wanted, "valid") / np.sqrt(np.abs(spread) + 1e-2)))


def _envelope(audio):
    return np.abs(correlate(np.square(audio, dtype=float), np.hanning(240) / 120, "same")) ** 0.25


def node_command(*arguments):
    if not (ROOT / "node_modules").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `npm ci` first")
    return [need("node"), *map(str, arguments)]


def run_node_tests(path):
    done = subprocess.run(node_command("--test", path), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def run_in_node(body, **given):
    """The result of an async function's `body`, which sees `given` and the library's exports."""
    program = f"""
        import * as tonewire from "./clients/web/tonewire.js";
        import {{ readFileSync }} from "node:fs";
        import {{ WebSocket }} from "ws";
        globalThis.WebSocket ??= WebSocket;
        Object.assign(globalThis, tonewire, JSON.parse(readFileSync(0, "utf8")));
        globalThis.next = (emitter, name) => new Promise((resolve) => emitter.on(name, resolve));
        globalThis.sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        const plain = (_, value) => (ArrayBuffer.isView(value) ? [...value] : value);
        console.log(JSON.stringify(await (async () => {{ {body} }})(), plain));
    """
    done = subprocess.run(
        node_command("--input-type=module", "--eval", program),
        input=json.dumps(given, default=lambda array: array.ravel().tolist()),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
