"""Reading the audio that people really have, and writing it back."""

import io
import os
import struct
import subprocess
import threading

import numpy as np
import pytest
import soundfile

from helpers import intelligibility, need
from tonewire import codec
from tonewire.codec.audio.writing import AUDIO_FORMATS, write_audio
from tonewire.codec.files import RawFormat, read_audio


@pytest.fixture
def stereo(speech):
    return np.hstack([speech[:24001], speech[50000:74001]])


def encoded(audio, **options):
    soundfile.write(buffer := io.BytesIO(), audio, 16000, **{"format": "WAV"} | options)
    return buffer.getvalue()


@pytest.fixture(params=["file", "pipe"])
def read(request, tmp_path):
    def read_bytes(data, raw=None):
        path = tmp_path / "é ü.WAV"
        if request.param == "file":
            path.write_bytes(data)
        else:
            os.mkfifo(path)
            threading.Thread(target=path.write_bytes, args=(data,), daemon=True).start()
        return read_audio(path, raw)

    return read_bytes


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        *(({"subtype": name}, 0) for name in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *(({"subtype": name}, 0.02) for name in ("PCM_U8", "ULAW", "ALAW")),
        *(({"format": name}, 0) for name in ("WAVEX", "RF64", "FLAC", "AIFF", "W64")),
        ({"endian": "BIG"}, 0),
        ({"format": "OGG"}, 0.1),
        ({"format": "MP3"}, 0.1),
    ],
    ids=str,
)
def test_formats_are_known_by_content(read, stereo, options, tolerance):
    audio, rate = read(encoded(stereo, **options))
    assert rate == 16000
    np.testing.assert_allclose(audio, stereo, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("riff", "data"), [(0, 0), (36, 0), (0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000)]
)
def test_a_wav_written_to_a_pipe(read, stereo, riff, data):
    wav = encoded(stereo)
    wav = wav[:4] + struct.pack("<I", riff) + wav[8:40] + struct.pack("<I", data) + wav[44:]
    np.testing.assert_array_equal(read(wav)[0], stereo)


@pytest.mark.parametrize("samples", [0, 1000])
def test_extra_chunks_are_not_audio(read, stereo, samples):
    wav, odd = encoded(stereo[:samples]), b"LIST\x05\0\0\0INFOx\0"
    body = wav[8:36] + odd + wav[36:] + odd
    np.testing.assert_array_equal(
        read(b"RIFF" + struct.pack("<I", len(body)) + body)[0], stereo[:samples]
    )


def test_a_flac_that_is_cut_short_is_an_error(read, speech):
    flac = encoded(speech, format="FLAC")
    with pytest.raises(codec.FormatError, match="damaged audio"):
        read(flac[: len(flac) // 2])


def test_raw_pcm(read, stereo):
    audio, rate = read(stereo.astype("<f4").tobytes(), RawFormat(22050, 2, "f32le"))
    np.testing.assert_array_equal(audio, stereo)
    assert rate == 22050


@pytest.mark.parametrize("arguments", ["-f flac", "-f matroska -c:a flac", "-f wav -rf64 always"])
def test_what_ffmpeg_pipes_out(read, stereo, arguments):
    command = [need("ffmpeg"), "-v", "error", "-i", "-", *arguments.split(), "-"]
    np.testing.assert_array_equal(
        read(subprocess.check_output(command, input=encoded(stereo)))[0], stereo
    )


def test_video_needs_ffmpeg_and_says_so(speech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "-v error -f lavfi -i color=s=16x16:d=1 -i - -c:v mpeg4 -f mp4 file:-odd:name"
    subprocess.run([need("ffmpeg"), *command.split()], input=encoded(speech), check=True)
    assert intelligibility(speech, read_audio("-odd:name")[0]) > 0.98
    monkeypatch.setenv("PATH", "")
    with pytest.raises(codec.FormatError, match=r"-odd:name: .*install ffmpeg"):
        read_audio("-odd:name")


@pytest.mark.parametrize(
    ("data", "raw", "cause"),
    [
        (b"", None, "empty"),
        (b"Dear diary,\n" * 50, None, "not audio"),
        (b"\1\2\3", RawFormat(8000), "ends inside a sample"),
    ],
    ids=["empty", "text", "odd"],
)
def test_bad_audio_names_the_file_and_the_cause(read, data, raw, cause):
    with pytest.raises(codec.FormatError, match=f"é ü.WAV: .*{cause}"):
        read(data, raw)


@pytest.mark.parametrize("name", AUDIO_FORMATS)
def test_every_output_format_keeps_the_length_and_clips_overshoot(tmp_path, name):
    loud = 3 * np.sin(np.arange(30001, dtype=np.float32) / 20)[:, None]
    write_audio(tmp_path / f"a.{name}", [loud[:7], loud[7:]], 48000, 1)
    audio, _ = read_audio(tmp_path / f"a.{name}")
    assert audio.shape == loud.shape
    assert np.abs(audio - loud.clip(-1, 1)).mean() < 0.05


def test_a_long_ogg_in_one_block(tmp_path):
    write_audio(tmp_path / "a.ogg", [np.zeros((3_000_000, 1), np.float32)], 48000, 1)
    assert soundfile.info(tmp_path / "a.ogg").frames == 3_000_000


def test_a_format_that_cannot_hold_the_audio(tmp_path):
    with pytest.raises(codec.FileError, match="cannot hold 1 x 44100 Hz"):
        write_audio(tmp_path / "a.opus", [], 44100, 1)
    assert list(tmp_path.iterdir()) == []
