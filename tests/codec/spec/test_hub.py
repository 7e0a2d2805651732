"""The real hub client against a stand-in hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from helpers import CONFORMANCE, failure, intelligibility
from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.codec.spec.hub import NANO, _sha256

# Formula weights have another hash than the trained ones, and that alone is replaced.
LOAD = """
import sys
from tonewire import codec
from tonewire.codec.spec.hub import NANO
if sys.argv[1]:
    NANO.sha256["model-00001-of-00001.safetensors"] = sys.argv[1]
try:
    print(codec.load())
except codec.DownloadError as error:
    print(error)
"""


@pytest.fixture
def hub(nano_folder, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            stand_in.requests.append(self.path)
            if len(stand_in.requests) == 1:
                time.sleep(stand_in.first_delay_seconds)
            prefix, _, name = self.path.rpartition("/")
            if self.command == "GET" and stand_in.hiccups:
                return self.send_error(stand_in.hiccups.pop())
            if self.command == "HEAD" and stand_in.head_hiccups:
                return self.send_error(stand_in.head_hiccups.pop())
            if stand_in.status != 200 or prefix != f"/{NANO.repo}/resolve/{NANO.revision}":
                return self.send_error(404 if stand_in.status == 200 else stand_in.status)
            data = (nano_folder / name).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", NANO.revision)
            self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return self.wfile.write(data if self.command == "GET" else b"")

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        stand_in.requests, stand_in.status, stand_in.first_delay_seconds = [], 200, 0
        stand_in.hiccups, stand_in.head_hiccups = [], []
        stand_in.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{stand_in.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "TQDM_POSITION": "-1",  # draws the bar even with no terminal
        }
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        yield stand_in
        stand_in.shutdown()


def load(hub, sha256=""):
    command = [sys.executable, "-c", LOAD, sha256]
    return subprocess.run(
        command, env=os.environ | hub.env, capture_output=True, text=True, check=True
    )


def test_the_pin_is_the_published_one():
    published = json.loads((CONFORMANCE / "nano-tensors.json").read_text())
    assert (NANO.repo, NANO.revision) == (published["repo"], published["revision"])
    assert NANO.sha256 == {name: file["sha256"] for name, file in published["files"].items()}


@pytest.mark.long
def test_download_then_cache_then_repair(hub, nano_folder, nano, tmp_path):
    name = "model-00001-of-00001.safetensors"
    sha256 = hashlib.sha256((nano_folder / name).read_bytes()).hexdigest()
    first = load(hub, sha256)
    assert f"nano ({nano.fingerprint})" in first.stdout
    assert "100%" in first.stderr

    hub.requests.clear()
    assert load(hub, sha256).stdout == first.stdout
    assert hub.requests == []

    next((tmp_path / "cache").rglob(name)).write_bytes(b"damaged")
    assert load(hub, sha256).stdout == first.stdout


@pytest.mark.long
def test_a_busy_hub_is_asked_again(hub, nano_folder, nano):
    hub.hiccups, hub.head_hiccups = [503], [429, 503]
    sha256 = hashlib.sha256(next(nano_folder.glob("*.safetensors")).read_bytes()).hexdigest()
    assert f"nano ({nano.fingerprint})" in load(hub, sha256).stdout
    assert hub.hiccups == hub.head_hiccups == []


def test_a_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    (path := tmp_path / "weights").write_bytes(b"one")
    assert _sha256(path) == hashlib.sha256(b"one").hexdigest()
    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("it was hashed again"))
        assert _sha256(path) == hashlib.sha256(b"one").hexdigest()
    path.write_bytes(b"other")
    assert _sha256(path) == hashlib.sha256(b"other").hexdigest()


def test_a_socks_proxy_that_cannot_be_used_is_one_line(hub, tmp_path):
    proxy = {"ALL_PROXY": f"socks5://127.0.0.1:{hub.server_port}", "NO_PROXY": "", "no_proxy": ""}
    line = failure(
        "encode", SPEECH_CLIP, "-o", tmp_path / "a.twr", "-m", "nano", env=hub.env | proxy
    )
    assert "cannot download" in line


def test_weights_with_another_hash_are_refused_and_not_kept(hub, tmp_path):
    assert "not the pinned 34d9880d" in load(hub).stdout
    assert all(file.stat().st_size < 1e6 for file in (tmp_path / "cache").rglob("*"))


@pytest.mark.long
def test_a_slow_hub_is_waited_for(hub, nano_folder, nano):
    hub.first_delay_seconds = 4
    sha256 = hashlib.sha256(next(nano_folder.glob("*.safetensors")).read_bytes()).hexdigest()
    assert f"nano ({nano.fingerprint})" in load(hub, sha256).stdout


@pytest.mark.parametrize("target", ["a.twr", "a.npy"])
def test_a_command_that_stores_codes_never_changes_model(hub, tmp_path, target):
    hub.status = 403
    line = failure("encode", SPEECH_CLIP, "-o", tmp_path / target, env=hub.env)
    assert "the hub answered 403" in line
    assert "--model mini" in line
    assert not (tmp_path / target).exists()


@pytest.mark.long
def test_no_named_model_and_no_public_server_falls_back(tmp_path, no_hub):
    np.save(tmp_path / "codes.npy", np.zeros((2, 16), np.int16))
    for arguments, env in [
        (["encode", SPEECH_CLIP, "-o", "a.twr", "--model", "nano"], {}),
        (["encode", SPEECH_CLIP, "-o", "a.twr"], {"TONEWIRE_MODEL": "nano"}),
        (["decode", "codes.npy", "--model", "nano"], {}),
        (["serve", "--host", "0.0.0.0", "--token", "t" * 32], {}),
    ]:
        assert "cannot download" in failure(*arguments, env=no_hub | env, cwd=tmp_path)


def test_trained_nano_is_intelligible(speech):
    try:
        model = codec.load("nano")
    except codec.DownloadError:
        pytest.skip("Nano's trained weights are not cached; `tonewire demo -m nano` fetches them")
    layout = {"sample_rate": 16000, "channels": 1}
    assert intelligibility(speech, model.decode(model.encode(speech, **layout), **layout)) > 0.88
