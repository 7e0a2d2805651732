"""The Windows wheel in a Windows Python under Wine, against this machine's build."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from helpers import ROOT, assert_same_codes, get, intelligibility, need, run, wait_until
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import Client, MemberCodes, StreamConfig
from tonewire.codec.dsp.resample import resample
from tonewire.codec.files import read_audio

pytestmark = [pytest.mark.platforms, pytest.mark.xdist_group("wine")]

PYTHON = ROOT / "build" / "platforms" / "python"


@pytest.fixture(autouse=True)
def _in_a_folder_with_an_awkward_name(tmp_path, monkeypatch):
    assert PYTHON.exists(), "run tests/platforms/setup.sh windows"
    (folder := tmp_path / "Zoë's 録音").mkdir()
    monkeypatch.chdir(folder)


@contextmanager
def started_on_windows(*arguments):
    """Wine turns SIGINT into Ctrl-C. Its Python starts only if all three streams are pipes."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # which a child would inherit
        signal.signal(signal.SIGINT, lambda *_: None)
    command = [PYTHON, "-m", "tonewire.clients.cli", *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | {"LC_ALL": "C.UTF-8"}, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0, stdin=None):
    """What it wrote to stdout, and the text on stderr."""
    output, log = process.communicate(stdin, timeout=120)
    log = log.decode(errors="replace")
    assert "Traceback" not in log, log
    assert process.returncode == status, log
    return output, log


def on_windows(*arguments, stdin=None):
    with started_on_windows(*arguments) as process:
        return finish(process, stdin=stdin)


def at_16_khz(path):
    return resample(*read_audio(path), 16000)


def codes_in(archive):
    run("decode", archive, "-o", "codes.npy", "--force")
    return np.load("codes.npy")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_engine_is_in_the_wheel_and_agrees_with_onnx_runtime(precision):
    options = ["--model", "mini", "--precision", precision, "--threads", 2]
    assert b"agrees" in on_windows("check", "--backend", "native", *options)[0]


def test_the_engine_needs_no_library_that_windows_lacks():
    (engine,) = (PYTHON.parent / "windows").glob("Lib/site-packages/tonewire/codec/engine/*.pyd")
    headers = subprocess.check_output([need("x86_64-w64-mingw32-objdump"), "-p", engine], text=True)
    assert set(re.findall(r"DLL Name: (\S+)", headers)) == {"KERNEL32.dll", "msvcrt.dll"}


def test_the_demo_gives_back_speech(speech):
    on_windows("demo")
    audio, rate = read_audio("tonewire-demo.wav")
    assert rate == 16000
    assert intelligibility(speech, audio) > 0.9


def test_every_common_format_is_read_and_written(speech):
    os.mkdir("in")
    for suffix in ("wav", "flac", "opus", "m4a", "mp3"):
        convert = [need("ffmpeg"), "-v", "error", "-i", SPEECH_CLIP, f"in/é {suffix}.{suffix}"]
        subprocess.run(convert, check=True)
    on_windows("encode", "in", "-o", "codes", "--model", "mini")
    assert len([name for name in os.listdir("codes") if name.endswith(".twr")]) == 5
    for read, written in [("wav", "mp3"), ("flac", "opus"), ("opus", "flac"), ("m4a", "wav")]:
        on_windows("decode", f"codes/é {read}.twr", "-o", f"é.{written}")
        assert intelligibility(speech, at_16_khz(f"é.{written}")) > 0.85, (read, written)
    run("decode", "codes/é mp3.twr", "-o", "from-mp3.wav")
    assert intelligibility(speech, at_16_khz("from-mp3.wav")) > 0.85


@pytest.mark.parametrize("options", [[], ["--entropy"]], ids=["plain", "entropy"])
def test_archives_pass_both_ways_with_the_same_codes(options, mini, speech):
    run("encode", SPEECH_CLIP, "-o", "linux.twr", "--model", "mini", *options)
    on_windows("encode", SPEECH_CLIP, "-o", "windows.twr", "--model", "mini", *options)
    for maker in ("linux", "windows"):
        on_windows("decode", f"{maker}.twr", "-o", f"{maker}.npy")
        np.testing.assert_array_equal(np.load(f"{maker}.npy"), codes_in(f"{maker}.twr"))
        assert_same_codes(np.load(f"{maker}.npy"), mini.encode(speech))


def test_pipes_carry_bytes_unchanged(speech):
    soundfile.write("speech.flac", speech, 16000)
    with open("speech.flac", "rb") as flac:
        archive, _ = on_windows("encode", "-", "-o", "-", "--model", "mini", stdin=flac.read())
    with open("back.wav", "wb") as wav:
        wav.write(on_windows("decode", "-", "-o", "-", stdin=archive)[0])
    assert intelligibility(speech, read_audio("back.wav")[0]) > 0.9


@pytest.mark.parametrize("output", ["tokens", "tokens.jsonl"])
def test_a_corpus_stops_at_ctrl_c_and_resumes(output, speech):
    os.makedirs("in/a")
    for number in range(60):
        soundfile.write(f"in/a/{number}.wav", np.tile(speech[number:], (4, 1)), 16000)
    command = ["encode", "in", "-o", output, "--model", "mini", "--jobs", 2]

    def bytes_kept():  # of about 400,000 in the end
        with suppress(FileNotFoundError):
            return sum(
                file.stat().st_size
                for file in Path().rglob("*")
                if file.parts[0] != "in" and file.is_file()
            )
        return 0

    with started_on_windows(*command) as process:
        wait_until(lambda: bytes_kept() > 50_000 or process.poll() is not None, 120)
        process.send_signal(signal.SIGINT)
        finish(process, 130)
    _, log = on_windows(*command)
    assert 0 < int(re.search(r"(\d+) already done", log)[1]) < 60


def test_serve_streams_and_stops_at_ctrl_c(mini, speech):
    with started_on_windows("serve", "--model", "mini", "--port", 0) as process:
        greeting = process.stderr.readline().decode()
        assert "ws://" in greeting, greeting + finish(process)[1]
        server = SimpleNamespace(url=greeting.split()[-1])
        for path in ("/", "/app.js", "/client/audio/worklets.js", "/client/model.json", "/metrics"):
            assert get(server, path)[0] == 200, path
        with Client(
            server.url, StreamConfig(mode="encode", sample_rate=16000, channels=1)
        ) as client:
            client.send_audio(speech)
            client.end()
            codes = np.concatenate([event.codes for event in client if hasattr(event, "codes")])
        assert_same_codes(codes, mini.encode(speech))
        process.send_signal(signal.SIGINT)
        finish(process)


def test_a_call_goes_by_udp_even_after_a_caller_has_left():
    with started_on_windows("serve", "--model", "mini", "--port", 0) as process:
        url = process.stderr.readline().decode().split()[-1]
        config = StreamConfig(mode="call", room="wine", transport="udp")
        with Client(url, config) as listener:
            with Client(url, config):
                pass  # its port is now unreachable, and the server may still send there
            talk = ["--input", SPEECH_CLIP, "--no-playback", "--seconds", 3, "--transport", "udp"]
            assert "line      udp" in on_windows("call", "wine", "--url", url, *talk)[1]
            listener.end()
            heard = [event.packet for event in listener if isinstance(event, MemberCodes)]
    assert sum(len(packet.codes) for packet in heard) > 20
