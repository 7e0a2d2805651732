"""Recordings that are joined, cut, damaged or oddly made: all is read, or a note says what not."""

import io
import re
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import soundfile

from helpers import level_db, need
from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.codec.audio.reading import open_audio
from tonewire.codec.files import AudioWarning, RawFormat, read_audio

WAV = SPEECH_CLIP.read_bytes()
SECONDS = 7.1


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The bytes that ffmpeg makes of the clip."""
    folder = tmp_path_factory.mktemp("made")

    @cache
    def make(suffix, options="", before=""):
        command = [need("ffmpeg"), "-v", "error", "-y", *before.split(), "-i", SPEECH_CLIP]
        subprocess.run([*command, *options.split(), folder / f"a.{suffix}"], check=True)
        return (folder / f"a.{suffix}").read_bytes()

    return make


@pytest.fixture
def read(tmp_path, capfd):
    """(mono samples, their rate, the notes joined). No library may chatter on stderr."""

    def read_bytes(data, **options):
        (tmp_path / "a").write_bytes(data)
        notes = []
        with open_audio(tmp_path / "a", on_note=notes.append, keep_channels=1, **options) as source:
            audio = np.concatenate([np.zeros((0, 1), np.float32), *source.blocks])[:, 0]
        return audio, source.sample_rate, "\n".join(notes)

    yield read_bytes
    assert capfd.readouterr().err == ""


def with_data_size(size):
    return WAV[:40] + struct.pack("<I", size) + WAV[44:]


def with_hole(data):
    start, size = len(data) // 3, len(data) // 5
    return data[:start] + bytes(size) + data[start + size :]


@pytest.mark.parametrize(
    ("suffix", "options", "tail"),
    [
        ("mp3", "-ar 44100 -q:a 2 -write_xing 0", b""),
        ("mp3", "-write_xing 0 -b:a 64k", bytes(2000)),
        ("mp3", "-q:a 4", b"TAG" + b" " * 125),
        ("flac", "", b"TAG" + b" " * 125),
        ("flac", "", bytes(2000)),
        ("wav", "", bytes(2000)),
        ("wav", "", b"TAG" + b" " * 125),
        ("wav", "-c:a libmp3lame", b""),
        ("wav", "-c:a adpcm_ms", b""),
        *((suffix, "", b"") for suffix in ("m4a", "ogg", "opus", "webm", "aac", "caf", "wma")),
    ],
    ids=lambda value: str(value)[:24],
)
def test_whole_recordings_are_read_whole_without_a_word(made, read, suffix, options, tail):
    audio, rate, notes = read(made(suffix, options) + tail)
    assert len(audio) / rate == pytest.approx(SECONDS, abs=0.11)
    assert level_db(audio) == pytest.approx(-24.5, abs=0.6)
    assert notes == ""


def test_32_bit_flac(made, read, speech):
    wide = made("wav", "-c:a pcm_s32le")
    flac = subprocess.run([need("flac"), "-sc", "-"], input=wide, capture_output=True).stdout
    np.testing.assert_array_equal(read(flac)[0], speech[:, 0])


@pytest.mark.parametrize("suffix", ["wav", "ogg", "opus", "mp3", "flac", "aac", "webm"])
def test_joined_files_are_both_read(made, read, suffix):
    audio, rate, notes = read(made(suffix) * 2)
    assert len(audio) / rate == pytest.approx(2 * SECONDS, abs=0.15)
    assert level_db(audio[-7 * rate :]) == pytest.approx(-24.5, abs=0.6)
    assert ("joined on at 7.10 s" in notes) if suffix == "wav" else notes == ""


def test_joined_files_of_two_formats(made, read):
    audio, rate, notes = read(made("mp3") + made("mp3", "-ar 44100 -ac 2"))
    assert (rate, notes) == (16000, "")
    assert len(audio) / rate == pytest.approx(2 * SECONDS, abs=0.15)
    audio, rate, notes = read(made("ogg") + made("ogg", "-q:a 8"))
    assert (len(audio) / rate, notes) == (pytest.approx(2 * SECONDS, abs=0.05), "")


@pytest.mark.parametrize(
    ("suffix", "second"), [("m4a", ""), ("aiff", ""), ("wav", "-ar 8000"), ("ogg", "-ar 44100")]
)
def test_a_joined_file_that_cannot_be_read_is_refused(made, read, suffix, second):
    with pytest.raises(codec.FormatError, match=r"joined on at 7\.10 s"):
        read(made(suffix) + made(suffix, second))


@pytest.mark.parametrize("size", [32000, 32001, 2, 0])
def test_a_wav_whose_length_is_stale(read, speech, size):
    audio, _, notes = read(with_data_size(size))
    np.testing.assert_array_equal(audio, speech[:, 0])
    assert ("goes on past" in notes) == (size > 0)


def test_a_wav_that_ends_inside_a_sample(read, speech):
    audio, _, notes = read(with_data_size(0)[:-1])
    np.testing.assert_array_equal(audio, speech[:113_599, 0])
    assert "inside a sample" in notes


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((s, "") for s in ("wav", "aiff", "au", "w64", "caf", "flac", "mp3", "ogg", "webm")),
        ("m4a", "-movflags faststart"),
        ("wav", "-c:a adpcm_ima_wav"),
    ],
)
def test_a_file_that_is_cut_short_says_so(made, read, suffix, options):
    data = made(suffix, options)
    audio, rate, notes = read(data[: len(data) // 2])
    assert 2.9 < len(audio) / rate < 3.9
    assert re.search(f"cut short: it (ends|stops) at {len(audio) / rate:.2f} s", notes)


@pytest.mark.parametrize("suffix", ["m4a", "flac", "ogg", "opus", "webm", "mp3"])
def test_audio_after_damage_keeps_its_time(made, read, suffix):
    whole, rate, _ = read(made(suffix))
    audio, _, notes = read(with_hole(made(suffix)))
    start, end = map(float, re.search(r"from (\S+) to (\S+) s.*silence", notes).groups())
    assert 1 < start < end < 5.1
    assert level_db(audio[int((start + 0.02) * rate) : int((end - 0.02) * rate)]) < -150
    assert len(audio) == pytest.approx(len(whole), abs=0.015 * rate)
    assert level_db(audio[-rate:]) == pytest.approx(level_db(whole[-rate:]), abs=0.5)


@pytest.mark.parametrize("suffix", ["aac", "wv"])
def test_damage_in_other_formats_is_told(made, read, suffix):
    assert "damaged" in read(with_hole(made(suffix)))[2]


def test_one_wrong_bit_in_a_flac(made, read):
    data = bytearray(made("flac"))
    data[60_000] ^= 16
    audio, _, notes = read(data)
    assert len(audio) == 113_600
    assert "silence stands in" in notes


def test_a_gap_in_the_timestamps_is_silence(made, read):
    audio, rate, notes = read(made("webm", "-af aselect='not(between(t,2,4))' -c:a libopus"))
    assert len(audio) / rate == pytest.approx(SECONDS, abs=0.02)
    assert level_db(audio[int(2.2 * rate) : 4 * rate]) < -150
    assert "missing from 2.0" in notes


def test_the_default_track_is_read(made, read):
    tracks = "-map 0 -map 1 -disposition:a:0 0 -disposition:a:1 default"
    audio, _, notes = read(made("mkv", tracks, before="-f lavfi -i anullsrc=d=7"))
    assert level_db(audio) == pytest.approx(-24.4, abs=0.3)
    assert "2 audio tracks" in notes


@pytest.mark.parametrize("suffix", ["wav", "flac"])
@pytest.mark.parametrize("layout", ["5.1", "7.1"])
def test_a_centre_channel_is_mixed_by_the_layout(made, read, speech, suffix, layout):
    audio, _, notes = read(made(suffix, f"-af pan={layout}|FC=c0"))
    assert level_db(audio) - level_db(speech) == pytest.approx(-10.67, abs=0.05)
    assert notes == ""
    assert "channel 4 is left out" in read(made(suffix, f"-af pan={layout}|LFE=c0"))[2]


def test_channels_that_cancel_give_the_speech_and_one_can_be_chosen(made, read, speech):
    inverted = made("wav", "-af pan=stereo|c0=c0|c1=-0.9*c0")
    audio, _, notes = read(inverted)
    np.testing.assert_allclose(audio[640:], 0.95 * speech[640:, 0], atol=1e-4)
    assert re.fullmatch(r".*the channels cancel at 0.02 s.* turned over", notes)
    assert read(made("wav", "-af pan=stereo|c0=c0"))[2] == ""
    audio, _, notes = read(inverted, channel=1)
    np.testing.assert_array_equal(audio, speech[:, 0])
    assert notes == ""
    with pytest.raises(codec.InputError, match="channel must be an integer from 1 to 2"):
        read(inverted, channel=3)


def test_floats_at_int16_scale(read, speech):
    def floats(gain):
        soundfile.write(buffer := io.BytesIO(), speech * gain, 16000, "FLOAT", format="WAV")
        return buffer.getvalue()

    assert read(floats(10))[2] == ""
    with pytest.raises(codec.FormatError, match="int16 scale, divide them by 32768"):
        read(floats(32768))
    with pytest.warns(AudioWarning, match="int16 scale"):
        np.testing.assert_array_equal(read_audio(floats(32768))[0], speech * 32768)


def test_a_header_that_points_outside_the_file_makes_no_noise(made, read):
    data = made("caf", "-c:a alac")
    for at in range(8, 120, 4):
        with suppress(codec.TonewireError):
            read(data[:at] + b"\xff" * 8 + data[at + 8 :])
    assert len(read(data)[0]) == 113_600


def test_a_headerless_phone_codec_is_known_by_its_name(made, tmp_path):
    (tmp_path / "a.g722").write_bytes(made("g722"))
    assert len(read_audio(tmp_path / "a.g722")[0]) == 113_600


def test_refusals_name_the_cause(made, read):
    with pytest.raises(codec.FormatError, match="unfinished"):
        read(made("m4a")[:30_000])
    with pytest.raises(codec.FormatError, match="has no audio"):
        read(made("mp4", "-map 0", before="-f lavfi -i color=d=1:s=16x16"))


def test_a_later_piece_of_a_recording_says_that_its_start_is_missing(made, read):
    for suffix, options, mark in [
        ("webm", "-live 1 -cluster_time_limit 500", b"\x1f\x43\xb6\x75"),
        ("opus", "", b"OggS"),
    ]:
        with pytest.raises(codec.FormatError, match="the start of the file is missing"):
            read(mark + mark.join(made(suffix, options).split(mark)[3:7]))


@pytest.mark.parametrize(
    ("header", "spoken", "noise", "rate"),
    [(b"#!AMR\n", (0x3C, 31), 0x44, 8000), (b"#!AMR-WB\n", (0x14, 32), 0x4C, 16000)],
    ids=["narrow", "wide"],
)
def test_an_amr_files_pauses_keep_their_length(read, header, spoken, noise, rate):
    """A phone sends a comfort-noise frame now and then, and empty frames between."""
    rng = np.random.default_rng(0)
    second = b"".join(bytes(spoken[:1]) + rng.bytes(spoken[1]) for _ in range(50))
    pause = (bytes([noise]) + bytes(5) + b"\x7c" * 7) * 6 + b"\x7c" * 2
    audio, found, notes = read(header + pause + second + pause + second + pause)
    assert (len(audio), found, notes) == (5 * rate, rate, "")
    assert [part.any() for part in audio.reshape(5, -1)] == [False, True, False, True, False]


def test_without_a_listener_a_note_is_a_warning():
    with pytest.warns(AudioWarning, match=r"cut short: it ends at 1\.56 s of the 7\.10 s"):
        assert len(read_audio(WAV[:50_044])[0]) == 25_000


@pytest.mark.parametrize("tag", [0x64, 0x65])
def test_g722_in_wav_is_read_under_each_of_its_tags(made, read, tag):
    plain = made("wav", "-c:a g722")
    audio, rate, notes = read(plain[:20] + struct.pack("<H", tag) + plain[22:])
    assert (rate, notes) == (16000, "")
    np.testing.assert_array_equal(audio, read(plain)[0])
    assert len(audio) == SECONDS * rate


def test_raw_floats_are_not_read_as_integers(speech):
    with pytest.raises(codec.FormatError, match="floats"):
        read_audio(speech.tobytes(), RawFormat(16000))


FORK = """
import gc, os, signal, sys
from tonewire.codec.files import read_audio

gc.disable()
read_audio(sys.argv[1])
if not (child := os.fork()):
    signal.alarm(20)
    gc.collect()
    read_audio(sys.argv[1])
    os._exit(0)
sys.exit(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there do data loaders fork")
@pytest.mark.parametrize("suffix", ["flac", "mp3", "m4a"])
def test_a_forked_child_can_collect_its_parents_garbage(made, tmp_path, suffix):
    (tmp_path / "a").write_bytes(made(suffix))
    assert subprocess.run([sys.executable, "-c", FORK, tmp_path / "a"]).returncode == 0
