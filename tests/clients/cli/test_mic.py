"""`mic` through real PortAudio, on a private PulseAudio whose devices are null sinks."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from helpers import (
    chunks,
    failure,
    intelligibility,
    level_db,
    metric,
    need,
    run,
    server_process,
    started,
    wait_until,
)
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import Client, MemberCodes, StreamConfig
from tonewire.clients.live import devices
from tonewire.codec import files
from tonewire.codec.dsp.resample import resample


@pytest.fixture(scope="module")
def pulse():
    """What is played into the sink `mouth` reaches the microphone; the speaker is `ears`."""
    with tempfile.TemporaryDirectory() as home:  # short enough for a socket's path
        Path(home, "alsa.conf").write_text(
            "pcm.default { type pulse }\nctl.default { type pulse }\n"
        )
        env = {
            "HOME": home,
            "XDG_RUNTIME_DIR": home,
            "ALSA_CONFIG_PATH": f"{home}/alsa.conf",
            "PULSE_SERVER": f"unix:{home}/socket",
            "PULSE_SOURCE": "mouth.monitor",
            "PULSE_SINK": "ears",
        }
        command = [
            need("pulseaudio"),
            "-n",
            "--exit-idle-time=-1",
            "--disable-shm",
            "--realtime=no",
        ]
        command += [f"-Lmodule-native-protocol-unix socket={home}/socket auth-anonymous=1"]
        command += [
            f"-Lmodule-null-sink sink_name={name} norewinds=1" for name in ("mouth", "ears")
        ]
        with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL) as daemon:
            try:
                wait_until(Path(home, "socket").exists)
                yield env
            finally:
                daemon.terminate()


@pytest.mark.long
def test_speech_goes_in_comes_out_and_is_saved_on_ctrl_c(pulse, server, speech, tmp_path):
    saved, codes, played = tmp_path / "a.wav", tmp_path / "a.twr", tmp_path / "played.raw"
    arguments = ["mic", "--url", server.url, "--save-audio", saved, "--save-codes", codes]
    record = ["parec", "-d", "ears.monitor", "--rate=16000", "--channels=1", "--latency-msec=50"]
    with started(*arguments, env=pulse, text=True) as mic, played.open("wb") as file:
        assert any("headphones" in line for line in mic.stderr)
        with subprocess.Popen(record, env=os.environ | pulse, stdout=file) as recorder:
            subprocess.run(
                ["paplay", "-d", "mouth", SPEECH_CLIP], env=os.environ | pulse, check=True
            )
            recorder.terminate()
        mic.send_signal(signal.SIGINT)
        assert mic.wait(30) == 0
        assert "underruns" in mic.stderr.read()

    audio, rate = files.read_audio(saved)
    assert files.file_info(codes).samples == len(audio)
    heard, part = resample(audio, rate, 16000)[:, 0], speech[16000:64000, 0]
    smooth = [np.convolve(np.abs(x), np.hanning(160), "same") for x in (heard, part)]
    lag = correlate(smooth[0], smooth[1] - smooth[1].mean(), "valid").argmax()
    assert intelligibility(part, heard[lag:]) > 0.8
    assert level_db(np.fromfile(played, "<i2") / 32768) > level_db(speech) - 6


@pytest.mark.long
def test_a_lost_server_fails_but_keeps_the_recording(pulse, tmp_path):
    saved, codes = tmp_path / "a.wav", tmp_path / "a.twr"
    with server_process() as server:
        arguments = [
            "--url",
            server.url,
            "--no-playback",
            "--reconnect=0.5",
            "--save-audio",
            saved,
            "--save-codes",
            codes,
        ]
        with started("mic", *arguments, env=pulse) as mic:
            wait_until(lambda: metric(server, 'tonewire_frames_total{mode="roundtrip"}') > 5)
            server.kill()
            assert mic.wait(30) == 1
            assert b"connection lost" in mic.stderr.read()
    assert soundfile.info(saved).duration > 0.3
    assert files.file_info(codes).losses == []


@pytest.mark.long
@pytest.mark.parametrize(("switch", "is_heard"), [([], False), (["--no-echo-cancel"], True)])
def test_a_caller_whose_loudspeaker_leaks_sends_no_echo(
    pulse, server, mini, speech, switch, is_heard
):
    said = mini.encode(np.tile(speech, (2, 1)))
    leaky = pulse | {"PULSE_SOURCE": "ears.monitor"}
    config = StreamConfig(mode="call", room=f"leaky {is_heard}")
    with (
        started("call", config.room, "--url", server.url, *switch, env=leaky, text=True) as caller,
        Client(server.url, config) as far,
    ):
        assert any("In the call" in line for line in caller.stderr)
        far.send_codes(said)
        far.end()
        echo = [event.packet.codes for event in far if isinstance(event, MemberCodes)]
    frames = mini.decode(np.concatenate(echo))[: -mini.frame_samples]
    loud_seconds = sum(level_db(part) > -40 for part in chunks(frames, 1600)) / 10
    assert loud_seconds > 6 if is_heard else loud_seconds < 2


def test_devices(pulse, server):
    assert b"default" in run("mic", "--list-devices", env=pulse).stdout
    assert "'tuba'" in failure("mic", "--url", server.url, "--input-device", "tuba", env=pulse)
    assert "0.50 s" in run("mic", "--url", server.url, "--seconds", "0.5", env=pulse).stderr


def test_without_portaudio(tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    assert "libportaudio2" in failure("mic", env={"PYTHONPATH": str(tmp_path)})


@pytest.mark.long
def test_mic_publishes_with_a_local_codec_and_listen_plays_it(pulse, server, tmp_path):
    common, codes = ["--url", server.url, "--room", "desk"], tmp_path / "a.twr"
    with started("listen", *common, "--once", env=pulse, text=True) as listener:
        assert any("nobody is publishing" in line for line in listener.stderr)
        run("mic", *common, "--local-codec", "--seconds", "1", "--save-codes", codes, env=pulse)
        assert listener.wait(30) == 0
        assert "heard 1.04 s" in listener.stderr.read()
    assert files.file_info(codes).seconds == 1


@pytest.mark.long
def test_mic_with_a_local_codec_and_no_room_sends_and_gets_only_codes(pulse, server, tmp_path):
    arguments = ["--url", server.url, "--local-codec", "--seconds", "2"]
    report = run("mic", *arguments, "--save-audio", tmp_path / "a.wav", env=pulse).stderr
    headers = 70 * 52  # of TCP and IP, for the handshake, each frame and each acknowledgement
    sent, received = re.search(r"\(([\d,]+) and ([\d,]+) IP bytes", report).groups()
    assert max(int(sent.replace(",", "")), int(received.replace(",", ""))) < 2000 + headers
    assert soundfile.info(tmp_path / "a.wav").duration == 2


def test_devices_are_opened_at_low_latency(monkeypatch):
    opened = []
    info = {"default_samplerate": 48000, "max_input_channels": 1, "max_output_channels": 2}

    def stream(samplerate, **options):
        opened.append(options["latency"])
        return SimpleNamespace(samplerate=samplerate, **options)

    fake = SimpleNamespace(query_devices=lambda *_: info, InputStream=stream, OutputStream=stream)
    monkeypatch.setitem(sys.modules, "sounddevice", fake)
    devices.Microphone(None)
    devices.Speaker(None, 16000, 60)
    assert opened == ["low", "low"]
