"""What several test files share, beside the fixtures in conftest.py."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from copy import deepcopy
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from pystoi import stoi
from safetensors.numpy import load_file, save_file

from tonewire.codec.dsp.resample import resample
from tonewire.server import ServerConfig, serve_in_background

ROOT = Path(__file__).parents[2]
CONFORMANCE = ROOT / "tests" / "conformance"
GOLDEN = ROOT / "tests" / "golden"
RELEASED = GOLDEN / "0.1.0"
TONEWIRE = [sys.executable, "-m", "tonewire.clients.cli"]


def run(*arguments, ok=True, stdin=b"", env=None, **options):
    """Run the real command. A failure must be one line with no traceback."""
    result = subprocess.run(
        [*TONEWIRE, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        **options,
    )
    result.stderr = result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stderr
    return result


def failure(*arguments, **options):
    (line,) = run(*arguments, ok=False, **options).stderr.splitlines()
    return line


@contextmanager
def started(*arguments, env=None, **options):
    """The real command as a process, which is killed if it outlives the block."""
    # A shell's background job ignores SIGINT. Children inherit that, but not a handler.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)
    command = [*TONEWIRE, *map(str, arguments)]
    options = {"stderr": subprocess.PIPE, "env": os.environ | (env or {})} | options
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server_process(*arguments):
    with started("serve", "--model", "mini", "--port", "0", *arguments, text=True) as process:
        process.url = process.stderr.readline().split()[-1]
        yield process


def serving(model, **settings):
    return serve_in_background(model, ServerConfig(**{"port": 0, "drain_seconds": 0} | settings))


def get(server, path, headers=None):
    with closing(HTTPConnection(server.url.split("/")[2], timeout=30)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def metric(server, name):
    lines = get(server, "/metrics")[1].decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


def need(program):
    if (path := shutil.which(program) or shutil.which(program, path="/usr/sbin")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def intelligibility(reference, decoded, rate=16_000):
    pair = (np.asarray(x, np.float32).reshape(len(x), -1) for x in (reference, decoded))
    a, b = (resample(x[: len(reference)], rate, 16_000).mean(axis=1) for x in pair)
    return stoi(a, b, 16_000)


def backend_decode(model, state, codes, trust=1):
    """[frames, codebooks] -> what the back end is given."""
    return model.backend.decode_steps(
        [state], codes[None], np.full((1, *codes.shape), trust, "f4")
    )[0]


def level_db(audio):
    return 10 * np.log10(np.mean(np.square(audio, dtype=float)) + 1e-20)


def chunks(array, sizes):
    """`sizes` is one size, or a generator to draw them from."""
    at = 0
    while at < len(array):
        size = sizes if isinstance(sizes, int) else int(sizes.integers(0, 9000))
        yield array[at : at + size]
        at += size


def assert_same_codes(ours, theirs):
    """Rounding differs with the batch and the chunk, which may flip a rare near-tie."""
    assert ours.shape == theirs.shape
    assert (ours != theirs).any(axis=1).sum() <= len(ours) // 50 + 1
    assert (ours == theirs).mean() > 0.9


def assert_codes_equal_but_for_ties(ours, expected, margin, tie=1e-4):
    """A frame may differ only from a codebook onwards whose two best rows were within `tie`."""
    assert ours.shape == expected.shape
    for frame in np.flatnonzero((ours != expected).any(axis=1)):
        assert margin[frame, np.argmax(ours[frame] != expected[frame])] < tie


def edited_checkpoint(source, target, config=None, tensors=None):
    """Copy a checkpoint, passing its config and its tensors through functions that edit them."""
    shutil.copytree(source, target)
    if config:
        raw = json.loads((target / "config.json").read_text())
        config(raw)
        (target / "config.json").write_text(json.dumps(raw))
    if tensors:
        (path,) = target.glob("model*.safetensors")
        stored = load_file(path)
        tensors(stored)
        save_file(stored, path)
    return target


def relative_error(ours, true):
    return np.linalg.norm(ours - true) / np.linalg.norm(true)


def settled(vocoder, excerpts, states=None, phasors=False):
    """Which excerpts have one right waveform: those that rounding's worth of noise leaves alone.

    Where a bin's solution passes near zero, the last bit of the input turns its phase. That
    happens most in faint bins, which the sound hides and only the `phasors` show.
    """
    rng = np.random.default_rng(0)

    def results(noise):
        copies = deepcopy(states) or [vocoder.new_state() for _ in excerpts]
        audio = vocoder.step(copies, excerpts + rng.normal(0, noise, excerpts.shape).astype("f4"))
        sound = np.concatenate([audio, [*map(vocoder.tail, copies)]], axis=1)
        return [sound, [state["phasor"] for state in copies]] if phasors else [sound]

    exact = results(0)
    pairs = [pair for _ in range(4) for pair in zip(results(2e-6), exact, strict=True)]
    is_settled = np.max([[*map(relative_error, *pair)] for pair in pairs], axis=0) < 1e-3
    assert is_settled.sum() >= 8
    return is_settled
