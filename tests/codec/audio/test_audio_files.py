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


def test_video_needs_no_program(speech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "-v error -f lavfi -i color=s=16x16:d=1 -i - -c:v mpeg4 -f mp4 file:-odd:name"
    subprocess.run([need("ffmpeg"), *command.split()], input=encoded(speech), check=True)
    monkeypatch.setenv("PATH", "")
    assert intelligibility(speech, read_audio("-odd:name")[0]) > 0.98


def test_a_playlist_opens_nothing(stereo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(encoded(stereo))
    (tmp_path / "list.mp3").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(codec.FormatError, match="not audio"):
        read_audio("list.mp3")


@pytest.mark.parametrize("subtype", ["PCM_U8", "ULAW", "ALAW", "PCM_24", "PCM_32"])
def test_our_wav_reader_gives_libsndfiles_values(subtype):
    wav = encoded(np.linspace(-1, 1, 70001), subtype=subtype)
    expected, _ = soundfile.read(io.BytesIO(wav), dtype="float32", always_2d=True)
    np.testing.assert_array_equal(read_audio(wav)[0], expected)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF", "OGG", "MP3"])
def test_bytes_files_and_excerpts_give_the_samples_of_the_whole(speech, tmp_path, format):
    (path := tmp_path / "a").write_bytes(data := encoded(speech, format=format))
    whole, _ = read_audio(path)
    with path.open("rb") as file:
        for given in (data, bytearray(data), io.BytesIO(data), file):
            np.testing.assert_array_equal(read_audio(given)[0], whole)
    for given in (path, data):
        part, _ = read_audio(given, offset=4.321, duration=1.5)
        np.testing.assert_array_equal(part, whole[69136:93136])
    np.testing.assert_array_equal(read_audio(path, offset=7, duration=9)[0], whole[112000:])
    with pytest.raises(codec.InputError, match=r"starts at 8 s: the recording ends at 7\.10 s"):
        read_audio(path, offset=8)


@pytest.mark.parametrize("samples", [3000, 5000, 9000])
def test_an_excerpt_of_a_flac_file_too_short_to_seek_in(speech, samples):
    data = encoded(speech[8000 : 8000 + samples], format="FLAC")
    np.testing.assert_array_equal(read_audio(data, offset=0.01)[0], read_audio(data)[0][160:])


@pytest.mark.parametrize("options", [{"offset": -1}, {"duration": np.nan}, {"offset": "1"}])
def test_a_time_that_is_none(stereo, options):
    with pytest.raises(codec.InputError, match="must be from 0 to"):
        read_audio(encoded(stereo), **options)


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


def test_a_file_is_replaced_only_by_force(stereo, tmp_path):
    (path := tmp_path / "a.wav").write_text("mine")
    with pytest.raises(codec.FileError, match="already exists"):
        write_audio(path, stereo, 16000)
    assert path.read_text() == "mine"
    write_audio(path, stereo, 16000, force=True)
    np.testing.assert_array_equal(read_audio(path)[0], stereo)


def test_a_long_ogg_in_one_block(tmp_path):
    write_audio(tmp_path / "a.ogg", [np.zeros((3_000_000, 1), np.float32)], 48000, 1)
    assert soundfile.info(tmp_path / "a.ogg").frames == 3_000_000


def test_a_format_that_cannot_hold_the_audio(tmp_path):
    with pytest.raises(codec.FileError, match="cannot hold 3 x 44100 Hz"):
        write_audio(tmp_path / "a.mp3", [], 44100, 3)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "rate", "stored"),
    [
        ("opus", 44100, 48000),
        ("opus", 16000, 16000),
        ("mp3", 96000, 48000),
        ("ogg", 384000, 192000),
    ],
)
def test_a_rate_that_the_format_lacks_is_converted(tmp_path, name, rate, stored):
    write_audio(tmp_path / f"a.{name}", np.sin(np.arange(rate) * 2000 / rate) / 2, rate)
    audio, found = read_audio(tmp_path / f"a.{name}")
    assert (found, audio.shape) == (stored, (stored, 1))
    assert np.abs(audio[:, 0] - np.sin(np.arange(stored) * 2000 / stored) / 2).mean() < 0.02


def test_whole_arrays_are_written_and_checked(stereo, tmp_path):
    codec.files.write_audio(str(tmp_path / "a.flac"), stereo, 16000)
    np.testing.assert_array_equal(read_audio(tmp_path / "a.flac")[0], stereo)
    for audio, cause in [(stereo.T, "transposed"), (np.zeros(9, "i2"), "floating point")]:
        with pytest.raises(codec.InputError, match=cause):
            write_audio(tmp_path / "b.wav", audio, 16000)
