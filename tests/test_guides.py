"""The README and the guides for files, apps and servers, as written but for their ports."""

import re
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
from playwright.sync_api import expect
from websockets.sync.client import connect

from browser import chromium
from completions_mock import completions_server, spelt, write_dialect
from guides import blocks, follow, terminal
from helpers import ROOT, free_port, get, intelligibility, need, wait_until
from tonewire.clients import Client, StreamConfig
from tonewire.codec.files import read_audio
from tonewire.server import make_ticket
from transports import mounted

pytestmark = pytest.mark.long

SECRET = "s" * 32
# Makes whatever only an extra installs fail to import.
NO_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "torch", "scipy", "pandas", "ray", "fastapi"]))
"""


@pytest.fixture
def folder(tmp_path, speech):
    soundfile.write(tmp_path / "talk.mp3", speech[8000:32000], 16000)
    return tmp_path


@contextmanager
def left_running(script, folder, port, env=None, path="/healthz"):
    server = SimpleNamespace(url=f"ws://127.0.0.1:{port}/v1/stream")

    def is_up():
        assert shell.poll() is None, shell.stdout.read()
        with suppress(OSError):
            return get(server, path)[0] == 200

    with terminal(script, folder, env) as shell:
        wait_until(is_up, 120)
        yield server


def test_the_readmes_file_commands_need_no_extra(folder, mimi_folder):
    (folder / "corpus").mkdir()
    shutil.copy(folder / "talk.mp3", folder / "corpus")
    (folder / "sitecustomize.py").write_text(NO_EXTRAS)
    lines = "".join(blocks("../README.md")).splitlines()
    commands = [line for line in lines if re.match("tonewire (en|de)code", line)]
    assert len(commands) == 3
    follow("\n".join(commands), folder, {"PYTHONPATH": str(folder)})


def test_the_files_guide(folder, speech):
    (folder / "recordings").mkdir()
    shutil.copy(folder / "talk.mp3", folder / "recordings")
    follow("".join(blocks("guides/files.md")), folder)
    for name in ("talk.decoded.wav", "piped.wav"):
        assert intelligibility(speech[8000:32000], read_audio(folder / name)[0]) > 0.85
    assert (folder / "small.twr").stat().st_size < (folder / "archive/talk.twr").stat().st_size


def test_the_deployment_guides_one_server(tmp_path):
    port = free_port()
    serve, check, _ = (text.replace("8765", str(port)) for text in blocks("guides/deploy.md"))
    serve = serve.replace("\n", "\necho $TONEWIRE_TOKEN > token\n", 1)
    with left_running(serve, tmp_path, port, {"TONEWIRE_PORT": str(port)}):
        token = (tmp_path / "token").read_text().strip()
        assert follow(check, tmp_path, {"TONEWIRE_TOKEN": token}).startswith("ok")


def test_the_app_guide_serves_a_page_on_which_two_meet(tmp_path):
    (tmp_path / "app.py").write_text(*blocks("guides/app.md", "python"))
    (tmp_path / "index.html").write_text(*blocks("guides/app.md", "html"))
    (command,) = blocks("guides/app.md")
    port = free_port()
    with (
        left_running(command, tmp_path, port, {"UVICORN_PORT": str(port)}, "/"),
        chromium() as browser,
    ):
        context = browser.new_context(permissions=["microphone"])
        pages = [context.new_page() for _ in range(2)]
        for page in pages:
            page.goto(f"http://127.0.0.1:{port}/")
            page.click("button")
        for page in pages:
            expect(page.get_by_role("status")).to_have_text("Others in the call: 1")


@contextmanager
def by_the_http_guide(folder, _):
    port = free_port()
    serve = blocks("guides/http.md")[0]
    with left_running(serve, folder, port, {"TONEWIRE_PORT": str(port)}) as server:
        yield server


@contextmanager
def by_the_deployment_guide(folder, _):
    """Its token is random, so it is kept where the other terminals can read it."""
    ports = {"8765": free_port(), "8801": free_port(), "8802": free_port()}

    def moved(text):
        return re.sub("|".join(ports), lambda match: str(ports[match[0]]), text)

    shutil.copytree(ROOT / "deploy", folder / "deploy")
    (folder / "deploy/nginx.conf").write_text(moved((ROOT / "deploy/nginx.conf").read_text()))
    export, rest = moved(blocks("guides/deploy.md")[-1]).split("\n", 1)
    script = f"PATH+=:{Path(need('nginx')).parent}\n{export}\necho $TONEWIRE_TOKEN > token\n{rest}"
    with left_running(script, folder, ports["8765"]) as server:
        server.token = (folder / "token").read_text().strip()
        yield server


@pytest.mark.parametrize(
    "serving", [by_the_http_guide, by_the_deployment_guide, lambda _, model: mounted(model)]
)
def test_the_http_guide(serving, folder, mini, speech):
    _, encode, decode, streams, _, play, publish = blocks("guides/http.md")
    (program,) = blocks("guides/http.md", "js")
    with serving(folder, mini) as server:
        base = "http" + server.url.removeprefix("ws").removesuffix("/v1/stream")
        files = (encode + decode + streams).replace("http://127.0.0.1:8765", base)
        program = program.replace("http://127.0.0.1:8765", base)
        play = play.replace("http://127.0.0.1:8765", base).strip()
        env = {"SDL_AUDIODRIVER": "disk", "SDL_DISKAUDIOFILE": "played.raw"}
        if token := getattr(server, "token", None):
            files = files.replace("curl", 'curl -H "Authorization: Bearer $TONEWIRE_TOKEN"')
            play += "?ticket=$(tonewire token --room studio --listen-only)"
            env["TONEWIRE_TOKEN"] = token
            program = program.replace(
                '"POST"', f'"POST", headers: {{Authorization: "Bearer {token}"}}'
            )
        (folder / "speak.mjs").write_text(program)
        follow(f"{files}node speak.mjs", folder, env)
        with terminal(play, folder, env):
            played = folder / "played.raw"
            wait_until(lambda: played.exists() and played.stat().st_size)
            follow(f"{publish.strip()} --url {server.url}", folder, env)
            wait_until(lambda: max(memoryview(played.read_bytes()).cast("h")) > 3000)
    for name in ("heard.wav", "heard.opus", "streamed.wav", "spoken.opus"):
        assert intelligibility(speech[8000:32000], read_audio(folder / name)[0]) > 0.8


def test_the_http_guides_speech_from_text(tmp_path, speech, mini):
    """With a dialect for mini in place of Orpheus's."""
    port = free_port()
    with completions_server(spelt(mini.encode(speech, 8), 1024)) as mock:
        serve = blocks("guides/http.md")[4].replace("http://127.0.0.1:8080/v1", mock.url)
        serve = serve.replace("orpheus", str(write_dialect(tmp_path / "own.toml", 1024)))
        (program,) = blocks("guides/http.md", "python")
        (tmp_path / "hello.py").write_text(program.replace("8765", str(port)))
        env = {"TONEWIRE_PORT": str(port), "TONEWIRE_MODEL": "mini"}
        with left_running(serve, tmp_path, port, env):
            follow("python hello.py", tmp_path)
    assert len(read_audio(tmp_path / "hello.mp3")[0]) > 24000 * 7


def test_the_twilio_example_puts_a_telephone_in_a_call(tmp_path):
    port = free_port()
    script = f"{sys.executable} {ROOT / 'examples' / 'twilio_bridge.py'} {port}"
    ticket = make_ticket(SECRET, "standup", name="Bo")
    with (
        left_running(script, tmp_path, port, {"TONEWIRE_TOKEN": SECRET}) as server,
        Client(server.url, StreamConfig(mode="call", room="standup", token=SECRET)) as ann,
        connect(f"ws://127.0.0.1:{port}/twilio", proxy=None) as twilio,
    ):
        start = f'{{"streamSid": "MZ0", "customParameters": {{"ticket": "{ticket}"}}}}'
        twilio.send(f'{{"event": "start", "start": {start}}}')
        assert next(iter(ann)).name == "Bo"
