"""`encode`, `decode` and `info` as real processes."""

import io
import json
import os
import pty
import resource
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from helpers import failure, intelligibility, run, started
from tonewire.assets import SPEECH_CLIP
from tonewire.codec.audio.wav import streaming_wav_header
from tonewire.codec.bitstream.pcm import pack_pcm
from tonewire.codec.files import encode_file


@pytest.fixture(autouse=True)
def _beside_a_clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TONEWIRE_MODEL", "mini")
    shutil.copy(SPEECH_CLIP, "a.wav")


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
        ("decode a.wav", "a.wav: not a Tonewire file"),
        ("decode a.wav -o b.xyz", "b.xyz: audio is written as"),
        ("decode a.wav -o - --format flac", "the format flac needs a folder"),
        ("info .", "Is a directory"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(arguments, cause):
    assert cause in failure(*arguments.split())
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


def test_accents_in_a_manifest_survive_an_ascii_locale_and_macos_spelling(speech):
    soundfile.write("é.wav", speech[:100], 16000)
    Path("m.jsonl").write_text('{"audio": "e\\u0301.wav"}\n{"audio": "a.wav"}')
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
