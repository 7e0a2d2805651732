"""`encode`, `decode` and `info` as real processes."""

import io
import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from helpers import failure, intelligibility, run, started, wait_until
from tonewire.assets import SPEECH_CLIP
from tonewire.clients.cli import app
from tonewire.clients.live import devices
from tonewire.codec.bitstream.pcm import pack_pcm
from tonewire.codec.bitstream.wav_header import streaming_wav_header
from tonewire.codec.files import encode_file


@pytest.fixture(autouse=True)
def _beside_a_clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TONEWIRE_MODEL", "mini")
    shutil.copy(SPEECH_CLIP, "a.wav")


@pytest.mark.long
def test_there_and_back_with_default_names(speech):
    assert run("encode", "a.wav", "--bitrate", "1.5k").stdout == b""
    info = json.loads(run("info", "a.twr", "--json").stdout)
    assert (
        info.items()
        >= {"model": "mini", "codebooks": 12, "samples": len(speech), "intact": True}.items()
    )
    assert info["bitrate"] == 8 * os.path.getsize("a.twr") / 7.1
    run("decode", "a.twr", env={"TONEWIRE_MODEL": ""})
    assert intelligibility(speech, soundfile.read("a.decoded.wav")[0]) > 0.88

    Path("cut.twr").write_bytes(Path("a.twr").read_bytes()[:-1])
    assert b"is lost" in run("info", "cut.twr", ok=False).stdout
    assert "cut.twr: truncated" in failure("decode", "cut.twr")
    assert "is lost" in run("decode", "cut.twr", "--salvage").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("encode missing\x1b[2J.wav", "missing\\x1b[2J.wav: No such file"),
        ("encode a.wav --codebooks 17", "codebooks must be an integer from 1 to 16"),
        ("encode a.wav --codebooks 8 --bitrate 1k", "not both"),
        ("encode a.wav --codebooks many", "Invalid value for '--codebooks'"),
        ("encode a.wav --raw", "--rate and --channels"),
        ("encode a.wav -o a.wav --force", "a.wav: codes are written as"),
        ("encode a.wav -o a.wav/b.twr", "a.wav/b.twr: cannot write"),
        ("encode a.wav --model nowhere", "'nowhere' is not a model"),
        ("decode a.wav", "a.wav: is WAV audio, not codes; `tonewire encode` makes codes of it"),
        ("decode a.wav -o b.xyz", "b.xyz: audio is written as"),
        ("decode a.wav -o - --format flac", "the format flac needs a folder"),
        ("info .", "holds no .twr file"),
        ("encode a.wav --channel 2", "a.wav: the channel must be an integer from 1 to 1"),
        ("encode a.wav --audio-column x", "are for tables"),
        ("encode . -o t.parquet --entropy", ".parquet holds bare codes"),
        ("decode a.wav --start soon", "give seconds or a time such as 1:30"),
        *((f"{command} LONG", "File name too long") for command in ("encode", "decode", "info")),
        ("encode a.wav -o LONG.twr", "File name too long"),
        ("encode . -o LONG.jsonl", "File name too long"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(arguments, cause, capsys):
    assert app.run(arguments.replace("LONG", "x" * 300).split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert os.listdir() == ["a.wav"]


def test_many_files_say_each_loss_once_and_fail_in_the_exit_status(speech):
    os.mkdir("in")
    for name in ("in/a.wav", "in/c.wav"):
        soundfile.write(name, np.hstack([speech, speech])[:9000], 48000)
    Path("in/b.wav").write_text("oops")
    result = run("encode", "in", "-o", "out", "--format", "npy", "--jobs", "2", ok=False)
    for text in ("mixed down", "above 8 kHz", "in/b.wav", "2 encoded, 0 already done, 1 failed"):
        assert result.stderr.count(text) == 1
    assert np.load("out/c.npy").shape == (3, 16)


def test_accents_in_a_manifest_survive_an_ascii_locale(speech):
    soundfile.write("é.wav", speech[:100], 16000)
    Path("m.jsonl").write_text('{"audio": "\\u00e9.wav"}\n{"audio": "a.wav"}')
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run("encode", "m.jsonl", env=ascii_only)
    assert json.loads(Path("m.codes.jsonl").read_bytes().splitlines()[0])["audio"] == "é.wav"
    run("decode", "m.codes.jsonl", "-o", "out", env=ascii_only)
    assert Path("out/é.decoded.wav").exists()


def test_raw_pcm_on_standard_input_to_tokens_on_standard_output(mini, speech):
    arguments = ["encode", "-", "--raw", "--rate", "16000", "--channels", "1", "--format", "npy"]
    result = run(*arguments, stdin=pack_pcm(speech[:5000], "s16le"))
    np.testing.assert_array_equal(np.load(io.BytesIO(result.stdout)), mini.encode(speech[:5000]))


@pytest.mark.parametrize("reader_stays", [True, False])
def test_a_pipeline_sounds_while_its_input_is_open(speech, reader_stays):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        started("encode", "-", "-o", "-", **pipes) as encode,
        started("decode", "-", "-o", "-", stdin=encode.stdout, stdout=subprocess.PIPE) as decode,
    ):
        encode.stdout.close()
        half_second = pack_pcm(speech[:8000], "s16le")
        encode.stdin.write(streaming_wav_header(16000, 1) + half_second)
        heard = decode.stdout.read(44 + 8000)
        if reader_stays:
            encode.stdin.close()
            assert len(heard + decode.stdout.read()) == 44 + len(half_second)
        else:
            decode.stdout.close()
            with suppress(BrokenPipeError):
                while encode.poll() is None:
                    encode.stdin.write(half_second)
        for process in (encode, decode):
            assert (process.wait(), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_the_old_output_and_nothing_else(speech, how):
    Path("a.twr").write_text("old")
    with started("encode", "-", "-o", "a.twr", "--force", stdin=subprocess.PIPE) as process:
        process.stdin.write(streaming_wav_header(16000, 1) + pack_pcm(speech, "s16le") * 3)
        process.stdin.flush()  # more than a pipe holds, so the work has begun
        process.send_signal(how)
        assert process.wait() != 0
        assert process.stderr.read() == b""
    assert Path("a.twr").read_text() == "old"
    assert sorted(name for name in os.listdir() if hasattr(os, "O_TMPFILE") or name[0] != ".") == [
        "a.twr",
        "a.wav",
    ]


@pytest.mark.parametrize(
    "arguments",
    ["encode a.wav -o b.twr", *(f"decode a.twr -o b.{x}" for x in ("wav", "flac", "ogg"))],
)
@pytest.mark.long
def test_a_disk_that_fills_at_the_last_byte_leaves_no_output(mini, arguments):
    encode_file(mini, "a.wav", "a.twr")
    run(*arguments.split())
    limit = os.path.getsize(target := arguments.split()[-1]) - 1
    os.remove(target)

    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    assert f"{target}: cannot write (File too large)" in failure(
        *arguments.split(), preexec_fn=restrict
    )
    assert sorted(os.listdir()) == ["a.twr", "a.wav"]


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    with started("encode", "a.wav", stderr=terminal, env={"TERM": "xterm"}) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):
            while data := os.read(screen, 4096):
                drawn += data
        assert process.wait() == 0
    os.close(screen)
    assert b"100%" in drawn


def test_one_signal_stops_a_command_whose_reader_has_stalled(mini):
    encode_file(mini, "a.wav", "a.twr")
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    with (
        open("a.wav", "rb") as clip,
        started("encode", "-", "-o", "-", stdin=clip, stdout=writer) as process,
    ):
        wait_until(lambda: os.lseek(clip.fileno(), 0, os.SEEK_CUR))
        time.sleep(0.5)  # the next thing that it does is to write
        process.terminate()
        assert process.wait(30) == 130
    os.close(reader)
    os.close(writer)


def test_an_interrupt_that_lands_in_a_finalizer_still_stops_the_command():
    program = """
import os, sys
from tonewire.clients import cli
from tonewire.clients.cli import app

class Unlucky:
    def __del__(self):
        raise KeyboardInterrupt

app.run = lambda _: (Unlucky() and None) or os.read(os.pipe()[0], 1)
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (130, b"")


def test_what_is_left_out_is_a_note_in_any_command():
    Path("cut.wav").write_bytes(Path("a.wav").read_bytes()[:50_044])
    said = "note: cut.wav: the file is cut short: it ends at 1.56 s of the 7.10 s"
    assert said in run("encode", "cut.wav").stderr
    program = (
        "from tonewire.clients import cli; from tonewire.clients.cli import app;"
        "from tonewire.codec.files import read_audio;"
        "app.run = lambda _: read_audio('cut.wav') and 0; cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.startswith(said)


def test_an_unsearchable_folder(monkeypatch, capsys):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    os.mkdir("in")
    monkeypatch.setattr(os, "scandir", refuse)  # root may search any folder
    assert [app.run([command, "in"]) for command in ("encode", "decode", "info")] == [1, 1, 1]
    assert capsys.readouterr().err == "tonewire: in: Permission denied\n" * 3


def test_a_channel_an_excerpt_and_a_smaller_copy(mini, speech, monkeypatch):
    soundfile.write("b.wav", np.hstack([0 * speech, speech])[:32000], 16000)
    assert app.run(["encode", "b.wav", "--channel", "2"]) == 0
    assert (
        app.run(["decode", "b.twr", "--start", "0:01", "--duration", "0.5", "--rate", "8000"]) == 0
    )
    audio, rate = soundfile.read("b.decoded.wav")
    assert (audio.shape, rate) == ((4000,), 8000)
    monkeypatch.setenv("TONEWIRE_MODEL", "not to be loaded")
    assert app.run(["encode", "b.twr", "-o", "c.npy", "--bitrate", "500"]) == 0
    np.testing.assert_array_equal(np.load("c.npy"), mini.encode(speech[:32000], 4))


def test_info_on_many_files_fails_if_any_is_damaged(mini, capsys):
    encode_file(mini, "a.wav", "in/deep/good.twr")
    assert app.run(["info", "in"]) == 0
    Path("in/cut.twr").write_bytes(Path("in/deep/good.twr").read_bytes()[:-1])
    capsys.readouterr()
    assert app.run(["info", "in", "a.wav"]) == 1
    out, err = capsys.readouterr()
    assert [line.split()[-1] for line in out.splitlines()[1:]] == ["damaged", "ok", "unreadable"]
    assert err.endswith("3 files, 14.3 s, 2 damaged\n")
    assert app.run(["info", "in", "--json"]) == 1
    reports = json.loads(capsys.readouterr().out)
    assert [(r["path"], r["intact"]) for r in reports] == [
        ("in/cut.twr", False),
        ("in/deep/good.twr", True),
    ]


def test_play_hands_the_speaker_every_sample(mini, monkeypatch):
    heard = []

    def open_device(kind, name, callback, *_, **__):
        stream = SimpleNamespace(samplerate=16000, channels=1, stopped=True, latency=0)

        def drain():
            while not stream.stopped:
                callback(out := np.empty((320, 1), np.float32))
                heard.append(out)
                time.sleep(0.02)

        def start():
            stream.stopped = False
            threading.Thread(target=drain, daemon=True).start()

        stream.start = start
        stream.close = lambda: setattr(stream, "stopped", True)
        return stream

    monkeypatch.setattr(devices, "_open", open_device)
    encode_file(mini, "a.wav", "a.twr")
    for command in ("decode", "play"):
        assert app.run([command, "a.twr", "--start", "1", "--duration", "1.5"]) == 0
    played = np.concatenate(heard)[:, 0]
    expected, _ = soundfile.read("a.decoded.wav")
    np.testing.assert_allclose(played[played != 0], expected, atol=1e-4)


def test_the_commands_say_what_they_wrote_and_which_one_audio_is_for(speech):
    for name in ("a.wav", "in/b.wav", "in/deep/c.wav"):
        Path(name).parent.mkdir(exist_ok=True)
        soundfile.write(name, speech[:8000], 16000)
    said = run("encode", "a.wav", "--model", "mini").stderr
    assert said == f"wrote a.twr ({Path('a.twr').stat().st_size} bytes)\n"
    assert run("decode", "a.twr").stderr == "wrote a.decoded.wav (16,044 bytes)\n"
    assert "wrote 2 files in out (" in run("encode", "in", "-o", "out", "--model", "mini").stderr
    said = run("encode", "in", "-o", "t.jsonl", "--model", "mini").stderr
    assert f"wrote t.jsonl ({Path('t.jsonl').stat().st_size:,} bytes)" in said
    assert "tonewire encode" in failure("decode", "a.wav", "-o", "b.wav")
