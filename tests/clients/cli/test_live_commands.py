"""`demo`, `stream` and `serve`, against real servers."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from helpers import (
    failure,
    intelligibility,
    need,
    run,
    server_process,
)
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import (
    Client,
    StreamConfig,
)
from tonewire.clients.cli import app
from tonewire.clients.protocol import address
from tonewire.codec import files
from tonewire.codec import load as load_model


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_stream_with_loss_and_the_end_of_speech(server, speech):
    soundfile.write("a.wav", np.pad(speech, ((0, 32000), (0, 0))), 16000)
    report = run("stream", "a.wav", "--url", server.url, "--loss", "10%", "--speech-end").stderr
    assert "speech ended at frame" in report
    assert "concealed " in report
    assert "0 to 50%" in failure("stream", "a.wav", "--loss", "0.7")


def test_stream_refuses_the_current_folder_in_one_line(server):
    assert failure("stream", ".", "--url", server.url).startswith("tonewire: .: ")


def test_a_socks_proxy_gives_one_line(monkeypatch, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("ws_proxy", f"socks5h://127.0.0.1:{port}")
        monkeypatch.setitem(sys.modules, "python_socks", None)
        monkeypatch.setattr(address, "is_loopback", lambda _: False)
        assert (
            app.run(["stream", str(SPEECH_CLIP), "--url", f"127.0.0.1:{port}", "-o", "a.wav"]) == 1
        )
    (line,) = capsys.readouterr().err.splitlines()
    assert "SOCKS" in line


@pytest.mark.parametrize("options", [["--entropy"], ["--loss", "20%"]])
def test_stream_with_a_local_codec_and_no_room(server, speech, capsys, options):
    arguments = [str(SPEECH_CLIP), "--url", server.url, "--local-codec", "-o", "a.wav"]
    assert app.run(["stream", *arguments, *options]) == 0
    assert ("% saved" if "--entropy" in options else "concealed ") in capsys.readouterr().err
    heard = soundfile.read("a.wav")[0]
    assert len(heard) == len(speech)
    assert intelligibility(speech, heard) > (0.9 if "--entropy" in options else 0.7)


@pytest.mark.long
def test_the_demo_uses_mini_and_needs_no_hub(speech, no_hub):
    result = run("demo", env=no_hub)
    assert "note:" not in result.stderr
    assert b"mini (" in result.stdout
    assert b"2000 bit/s" in result.stdout
    assert b"% saved" in result.stdout
    assert b"ms to the server and back" in result.stdout
    audio, rate = soundfile.read("tonewire-demo.wav")
    assert (len(audio), rate) == (len(speech), 16000)
    assert intelligibility(speech, audio) > 0.9
    assert "raw audio" in result.stdout.decode()
    assert "Then try" in run("demo", env=no_hub).stdout.decode()
    soundfile.write("tonewire-demo.wav", audio[:999], rate)
    assert "--force" in failure("demo")
    assert "Default: mini" in " ".join(run("demo", "--help").stdout.decode().split())


def test_stream_to_codes_that_decode(server, speech):
    run("stream", SPEECH_CLIP, "--url", server.url, "-o", "a.twr")
    files.decode_file("a.twr", "a.wav")
    assert soundfile.info("a.wav").frames == len(speech)
    soundfile.write("nan.wav", [0, np.nan], 16000, "FLOAT")
    assert "nan.wav: audio holds NaN" in failure("stream", "nan.wav", "--url", server.url)


def test_stream_sends_a_twr_files_codes_as_they_are(server, mini, other_folder, speech, capsys):
    soundfile.write("a.wav", speech[:20011], 22050)
    files.encode_file(mini, "a.wav", "a.twr", entropy=True)
    files.decode_file("a.twr", "local.wav", model=mini)
    assert app.run(["stream", "a.twr", "--url", server.url]) == 0
    heard, local = (soundfile.read(name)[0] for name in ("a.streamed.wav", "local.wav"))
    assert len(heard) == 20011
    assert intelligibility(local, heard, 22050) > 0.97
    assert app.run(["stream", "a.twr", "--url", server.url, "--room", "twr"]) == 0
    assert "--channel" in failure(
        "stream", "a.twr", "--url", server.url, "--channel", "2", "--force"
    )
    assert "codebooks must be" in failure(
        "stream", "a.twr", "--url", server.url, "--codebooks", "0", "--force"
    )
    files.encode_file(load_model(other_folder), "a.wav", "other.twr")
    assert app.run(["stream", "other.twr", "--url", server.url]) == 1
    assert "this server runs mini" in capsys.readouterr().err


def test_serve_with_tls_and_a_token_drains_on_sigterm(speech, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    command = [need("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    with server_process(
        "--tls-cert", "cert.pem", "--tls-key", "key.pem", "--token", "sesame"
    ) as server:
        stream = ["stream", SPEECH_CLIP, "--url", server.url, "-o", "a.flac"]
        assert "certificate" in failure(*stream)
        assert "token" in failure(*stream, "--ca-file", "cert.pem")
        run(*stream, "--ca-file", "cert.pem", env={"TONEWIRE_TOKEN": "sesame"})
        assert intelligibility(speech, soundfile.read("a.flac")[0]) > 0.9

        with Client(
            server.url, StreamConfig(token="sesame"), ca_file=tmp_path / "cert.pem"
        ) as client:
            server.send_signal(signal.SIGTERM)
            assert any("draining 1" in line for line in server.stderr)
            client.send_audio(speech[:3000])
            client.end()
            assert list(client)[-1].samples_out == 3000
        assert server.wait(30) == 0
