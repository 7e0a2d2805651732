"""Files that must fit a size, tags, and the bitrates of lossy outputs."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from file_helpers import in_own_folder, noting, record, states  # noqa: F401
from helpers import intelligibility, need, run
from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.codec import files
from tonewire.codec.audio.tags import chapters_in

TAGS = {"title": "Été <b>\x1b[31m 字", "artist": "Ann", "album": "Notes"}
CHAPTERS = [(0, "One"), (2500, "Two 字")]


@pytest.mark.parametrize("size", [150, 400, 1000])
def test_the_most_codebooks_that_fit_are_used(mini, speech, size):
    files.encode_file(mini, SPEECH_CLIP, "a.twr", max_bytes=size)
    info = files.file_info("a.twr")
    assert size - 100 < info.size_bytes <= size  # a codebook takes about 95
    files.decode_file("a.twr", "a.wav")
    audio, _ = files.read_audio("a.wav")
    assert len(audio) == len(speech)
    assert intelligibility(speech, audio) > {150: 0.6, 400: 0.8, 1000: 0.91}[size]


def test_if_nothing_fits_it_says_what_would(mini, speech):
    with pytest.raises(codec.InputError, match="does not fit in 60 bytes") as error:
        files.encode_file(mini, SPEECH_CLIP, "a.twr", max_bytes=60)
    assert not Path("a.twr").exists()
    least, seconds = re.search(r"at least (\d+), and about (.*) s", str(error.value)).groups()
    files.encode_file(mini, SPEECH_CLIP, "a.twr", max_bytes=int(least))
    record("short.wav", speech[: int(0.9 * float(seconds) * 16000)])
    files.encode_file(mini, "short.wav", "b.twr", max_bytes=60)
    with pytest.raises(codec.InputError, match=r"only a \.twr"):
        files.encode_file(mini, SPEECH_CLIP, "a.npy", max_bytes=999)


def test_codes_folders_long_and_empty_recordings_are_fitted_too(mini, speech):
    files.encode_file(mini, SPEECH_CLIP, "whole.twr")
    run("encode", "whole.twr", "-o", "small.twr", "--max-bytes", 500)
    for name in ("whole", "small"):
        files.decode_file(f"{name}.twr", f"{name}.npy")
    small = np.load("small.npy")
    np.testing.assert_array_equal(small, np.load("whole.npy")[:, : small.shape[1]])
    assert 400 < Path("small.twr").stat().st_size <= 500

    record("in/long.wav", np.resize(speech, 16000 * 83))
    record("in/empty.wav", speech[:0])
    assert (
        states(files.encode_files(mini, ["in"], "out", max_bytes=2000, codebooks=2)) == ["done"] * 2
    )
    infos = [files.file_info(f"out/{name}.twr") for name in ("long", "empty")]
    assert [(i.seconds, i.losses, i.size_bytes <= 2000) for i in infos] == [
        (83, [], True),
        (0, [], True),
    ]


def tagged(suffix, *options):
    chapters = "".join(
        f"[CHAPTER]\nTIMEBASE=1/1000\nSTART={start}\nEND={start + 2500}\ntitle={title}\n"
        for start, title in CHAPTERS
    )
    lines = "".join(f"{name}={text}\n" for name, text in TAGS.items())
    Path("tags.txt").write_text(f";FFMETADATA1\n{lines}{chapters}", encoding="utf-8")
    inputs = ("-i", SPEECH_CLIP, "-i", "tags.txt", *options)
    subprocess.run(
        [need("ffmpeg"), "-v", "error", *inputs, "-map_metadata", "1", f"a.{suffix}"], check=True
    )
    return f"a.{suffix}"


def probed(path):
    """The tags and chapters, as ffprobe reads them."""
    command = [need("ffprobe"), "-v", "error", "-of", "json", "-show_format", "-show_streams"]
    found = json.loads(subprocess.check_output([*command, "-show_chapters", path]))
    tags = found["format"].get("tags", {}) | found["streams"][0].get("tags", {})
    chapters = [
        (round(1000 * float(c["start_time"])), c["tags"]["title"]) for c in found["chapters"]
    ]
    return {name: text for name, text in tags.items() if name in TAGS}, chapters


@pytest.mark.parametrize("suffix", ["mp3", "m4a", "opus", "mka", "flac", "wav"])
def test_tags_go_into_the_file(mini, suffix):
    files.encode_file(mini, tagged(suffix), "a.twr", observer=noting(notes := []))
    tags = files.file_info("a.twr").header.tags
    assert dict(tags[:3]) == TAGS
    assert chapters_in(tags) == probed(f"a.{suffix}")[1]
    assert len(tags) == (3 if suffix in ("flac", "wav") else 7)
    assert not [note for note in notes if "tags" in note]


@pytest.mark.parametrize("suffix", ["mp3", "opus", "ogg", "flac", "wav"])
def test_they_come_back_where_the_format_holds_them(mini, suffix):
    files.encode_file(mini, tagged("m4a"), "a.twr")
    files.decode_file("a.twr", f"b.{suffix}", mini, observer=noting(notes := []))
    assert probed(f"b.{suffix}") == (TAGS, [] if suffix == "wav" else CHAPTERS)
    assert notes == ["this output has no place for the chapters"] * (suffix == "wav")
    assert len(files.read_audio(f"b.{suffix}")[0]) == files.file_info("a.twr").samples
    files.encode_file(mini, f"b.{suffix}", "b.twr")
    assert dict(files.file_info("b.twr").header.tags[:3]) == TAGS


def test_info_shows_them_and_an_excerpt_moves_its_chapters(mini):
    files.encode_file(mini, tagged("mp3"), "a.twr")
    shown = run("info", "a.twr").stdout.decode()
    assert "artist     Ann\n" in shown
    assert "chapter    00:00:02.500 Two 字\n" in shown
    assert "\x1b" not in shown
    files.decode_file("a.twr", "b.opus", mini, start=2, duration=2)
    assert probed("b.opus")[1] == [(0, "One"), (500, "Two 字")]


def test_what_is_left_out_is_said(mini):
    cover = ("-f", "lavfi", "-i", "color=s=16x16:d=0.04", "-map", "0", "-map", "2", "-c:v", "png")
    source = tagged("mp3", *cover, "-metadata", "genre=Speech")
    files.encode_file(mini, source, "a.twr", observer=noting(notes := []))
    files.encode_file(mini, source, "b.twr", max_bytes=300, observer=noting(notes))
    assert notes == [
        "a.mp3: these tags are left out: cover, genre",
        "a.mp3: these tags are left out: title, artist, album, chapters, cover, genre",
    ]
    assert files.file_info("b.twr").header.tags == ()


@pytest.mark.parametrize(
    ("suffix", "bitrate", "kbits"),
    [
        ("opus", None, 20),
        ("opus", "12k", 12),
        ("mp3", None, 40),
        ("mp3", 64000, 64),
    ],
)
def test_a_lossy_output_has_its_bitrate(mini, speech, suffix, bitrate, kbits):
    files.encode_file(mini, SPEECH_CLIP, "a.twr")
    files.decode_file("a.twr", f"a.{suffix}", mini, bitrate=bitrate)
    assert Path(f"a.{suffix}").stat().st_size * 8 / 7100 == pytest.approx(kbits, rel=0.2)
    assert intelligibility(speech, files.read_audio(f"a.{suffix}")[0]) > 0.9


def test_vorbis_gets_the_quality_that_usually_comes_to_the_bitrate(mini):
    files.encode_file(mini, SPEECH_CLIP, "a.twr")
    files.decode_file("a.twr", "a.ogg", mini, bitrate="48k")
    command = [need("ffprobe"), "-v", "error", "-of", "csv=p=0", "-show_entries", "stream=bit_rate"]
    assert int(subprocess.check_output([*command, "a.ogg"])) == pytest.approx(48_000, rel=0.05)


def test_the_default_goes_by_the_model_and_not_by_the_sources_format(mini, speech):
    soundfile.write("a.wav", np.tile(np.repeat(speech, 3, axis=0), 2), 48000)
    files.encode_file(mini, "a.wav", "a.twr")
    files.decode_file("a.twr", "a.opus", mini)
    assert Path("a.opus").stat().st_size < 22_000


@pytest.mark.parametrize(
    ("name", "bitrate", "cause"),
    [
        ("a.wav", "16k", "no bitrate"),
        ("a.opus", "16", "6k to 256k"),
        ("a.opus", "low", "looks like"),
    ],
)
def test_a_bitrate_that_cannot_be_had(mini, name, bitrate, cause):
    files.encode_file(mini, SPEECH_CLIP, "a.twr")
    with pytest.raises(codec.InputError, match=cause):
        files.decode_file("a.twr", name, mini, bitrate=bitrate)
    assert not Path(name).exists()


@pytest.mark.parametrize("suffix", ["opus", "mp3", "ogg"])
def test_a_rerun_keeps_lossy_outputs_that_were_written_at_another_default(mini, speech, suffix):
    for name, clip in (("a", speech[:48000]), ("b", speech[48000:96000])):
        record(f"{name}.wav", clip)
        files.encode_file(mini, f"{name}.wav", f"in/{name}.twr")
        files.write_audio(
            f"out/{name}.decoded.{suffix}", mini.decode(mini.encode(speech[:48000]))[:48000], 16000
        )
    assert states(files.decode_files(["in"], "out", mini, format=suffix)) == ["skipped", "failed"]
