"""The library's file operations."""

import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from file_helpers import in_own_folder, lines, noting, record, states, tree  # noqa: F401
from helpers import assert_same_codes, edited_checkpoint, intelligibility
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.codec import files
from tonewire.codec.bitstream import twr


@pytest.mark.parametrize(
    ("samples", "rate", "channels"),
    [
        *((n, 48000, 2) for n in (0, 1, 3839, 3840, 3841, 107_520)),
        *((n, 16000, 1) for n in (928, 929, 1280)),
        *[(12_345, 22050, 1), (10_001, 44100, 6), (333, 1000, 1), (40_001, 384_000, 1)],
    ],
)
@pytest.mark.parametrize("name", ["mini", "nano"])
def test_output_has_the_sources_rate_channels_and_length(request, name, samples, rate, channels):
    model = request.getfixturevalue(name)
    record("a.wav", np.random.default_rng(0).uniform(-0.2, 0.2, (samples, channels)), rate)
    files.encode_file(model, "a.wav", "a.twr")
    files.decode_file("a.twr", "b.wav", model)
    info = soundfile.info("b.wav")
    assert (info.frames, info.samplerate, info.channels) == (samples, rate, channels)


def test_a_file_holds_what_the_arrays_do(nano):
    """Nano's decoder is exact, which shows that files are aligned to the sample."""
    record("a.wav", np.random.default_rng(0).uniform(-0.2, 0.2, (9001, 2)), 44100)
    files.encode_file(nano, "a.wav", "a.twr", codebooks=7)
    files.decode_file("a.twr", "b.wav", nano)
    codes = nano.encode(files.read_audio("a.wav")[0], 7, sample_rate=44100)
    expected = nano.decode(codes, sample_rate=44100)[:9001]
    np.testing.assert_allclose(files.read_audio("b.wav")[0], expected, atol=1e-4)


def test_overhead_is_under_2_percent_and_memory_does_not_grow(mini, speech):
    peaks = []
    for seconds in (25, 60):
        record("a.wav", np.resize(speech, 16000 * seconds))
        tracemalloc.start()
        files.encode_file(mini, "a.wav", "a.twr", force=True)
        files.decode_file("a.twr", "b.wav", mini, force=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert files.file_info("a.twr").bitrate < 2040
    assert peaks[1] < 1.1 * peaks[0]


def test_salvage_conceals_the_damage_keeps_the_rest_and_says_so(mini, speech):
    record("a.wav", source := np.resize(speech, 16000 * 25))
    files.encode_file(mini, "a.wav", "a.twr")
    data = bytearray(Path("a.twr").read_bytes())
    data[3000] ^= 4
    Path("a.twr").write_bytes(data)
    with pytest.raises(codec.FormatError, match=r"a\.twr: damaged: the block at 10\.00 s"):
        files.decode_file("a.twr", "b.wav", mini)
    assert not Path("b.wav").exists()

    files.decode_file("a.twr", "b.wav", mini, salvage=True, observer=noting(notes := []))
    audio, _ = files.read_audio("b.wav")
    assert len(audio) == len(source)
    assert intelligibility(source[20 * 16000 :], audio[20 * 16000 :]) > 0.85
    assert [note[:34] for note in notes] == ["a.twr: 10.00 to 20.00 s is lost (d"]

    Path("a.twr").write_bytes(data[:2900])
    files.decode_file("a.twr", "c.wav", mini, salvage=True, observer=noting(notes))
    assert soundfile.info("c.wav").frames == 160_000 + 16 * 1280
    assert "anything after 11.28 s is lost" in notes[1]


@pytest.mark.parametrize("entropy", [False, True])
def test_salvage_keeps_exactly_the_frames_before_a_cut(mini, speech, entropy):
    record("a.wav", speech)
    files.encode_file(mini, "a.wav", "a.twr", entropy=entropy)
    files.decode_file("a.twr", "whole.npy")
    whole = np.load("whole.npy")
    data = Path("a.twr").read_bytes()
    for size in (300, 301, 777, len(data) - 25):
        Path("cut.twr").write_bytes(data[:size])
        files.decode_file("cut.twr", "cut.npy", salvage=True, force=True)
        kept = np.load("cut.npy")
        assert len(kept) >= 0.9 * len(whole) * (size - 60) / len(data)
        np.testing.assert_array_equal(kept, whole[: len(kept)])
    Path("cut.twr").write_bytes(data[:1000])
    files.decode_file("cut.twr", "b.wav", mini, salvage=True, observer=noting(notes := []))
    assert intelligibility(speech[:48000], files.read_audio("b.wav")[0]) > 0.85
    assert "unchecked" in notes[0]


@pytest.mark.parametrize("target", ["b.wav", "b.npy"])
def test_salvaging_nothing_is_a_failure(mini, speech, target):
    record("a.wav", np.resize(speech, 160_000))
    files.encode_file(mini, "a.wav", "a.twr")
    data = Path("a.twr").read_bytes()
    for damaged in (data[:65], data[:500] + bytes([data[500] ^ 1]) + data[501:]):
        Path("a.twr").write_bytes(damaged)
        with pytest.raises(codec.FormatError, match="nothing could be salvaged"):
            files.decode_file("a.twr", target, mini, salvage=True)
        assert not Path(target).exists()


@pytest.mark.parametrize("folder", ["myvoice", "mini"])
@pytest.mark.parametrize("name", ["a.twr", "a.npy"])
def test_a_retrained_models_file_is_not_given_to_the_stock_one(mini, speech, folder, name):
    def retrain(tensors):
        tensors["head.bias"] += 0.5

    own = codec.load(edited_checkpoint(MINI_FOLDER, Path(folder), tensors=retrain))
    record("a.wav", speech[:4000])
    files.encode_file(own, "a.wav", name)
    with pytest.raises(codec.ModelError, match=f"needs the model '.*{folder}'.*--model mini"):
        files.decode_file(name, "b.wav")
    files.decode_file(name, "own.wav", own, observer=noting(notes := []))
    files.decode_file(name, "stock.wav", mini, observer=noting(notes))
    assert notes == [f"{name}: made by {own.stored_name!r}, and decoded by mini"]


def test_a_copy_of_the_stock_model_writes_files_that_open_anywhere(speech):
    record("a.wav", speech[:4000])
    files.encode_file(codec.load(edited_checkpoint(MINI_FOLDER, Path("copy"))), "a.wav", "a.twr")
    files.decode_file("a.twr", "b.wav")
    assert files.file_info("a.twr").header.model == "mini"


def test_the_header_finds_the_model_but_never_a_path(mini, other_folder, speech):
    record("a.wav", speech[:4000])
    other = codec.load(other_folder)
    files.encode_file(mini, "a.wav", "mini.twr")
    files.encode_file(other, "a.wav", "other.twr")
    files.decode_file("mini.twr", "found.wav")
    with pytest.raises(
        codec.ModelError, match=f"'mini' .{mini.fingerprint}.*'other' .{other.fingerprint}"
    ):
        files.decode_file("mini.twr", "b.wav", other)
    Path("other").symlink_to(other_folder)
    with pytest.raises(codec.ModelError, match=r"'other'.*--model"):
        files.decode_file("other.twr", "b.wav")


def test_a_header_cannot_lie_about_its_models_framing(mini):
    with open("a.twr", "wb") as file:
        twr.Writer(file.write, twr.Header("mini", mini.fingerprint, 16, 8000, 1, 16000, 99, 0)).end(
            0
        )
    with pytest.raises(codec.FormatError, match="framing"):
        files.decode_file("a.twr", "a.wav")


def test_nothing_is_replaced_without_force_and_the_input_never(mini, speech):
    record("a.wav", speech[:2000])
    Path("a.twr").write_text("mine")
    os.link("a.wav", "same.twr")
    with pytest.raises(codec.FileError, match="--force"):
        files.encode_file(mini, "a.wav", "a.twr")
    with pytest.raises(codec.FileError, match="replace the input"):
        files.encode_file(mini, "a.wav", "same.twr", force=True)
    soundfile.write("nan.wav", [0, np.nan], 16000, "FLOAT")
    with pytest.raises(codec.InputError, match=r"nan\.wav: .*NaN"):
        files.encode_file(mini, "nan.wav", "a.twr", force=True)
    assert Path("a.twr").read_text() == "mine"


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_tree_is_mirrored_past_a_bad_file_and_a_rerun_skips_what_matches(mini, speech, jobs):
    for name in ("in/a.wav", "in/sub dir/é.FLAC", "in/v1.2.ogg"):
        record(name, speech[:8000])
    Path("in/notes.txt").write_text("not audio")
    Path("in/broken.wav").write_text("not audio")

    def encode(**options):
        return states(files.encode_files(mini, ["in"], "out", jobs=jobs, **options))

    assert encode() == ["done", "failed", "done", "done"]
    assert tree("out") == ["a.twr", "sub dir/é.twr", "v1.2.twr"]
    Path("in/broken.wav").unlink()
    assert encode() == ["skipped"] * 3
    assert encode(codebooks=8) == ["failed"] * 3
    record("in/a.wav", speech[1:8001])
    Path("out/v1.2.twr").unlink()
    assert encode() == ["failed", "done", "skipped"]
    assert encode(force=True) == ["done"] * 3

    assert states(files.decode_files(["out"], "back", jobs=jobs)) == ["done"] * 3
    assert states(files.decode_files(["out"], "back", jobs=jobs)) == ["skipped"] * 3
    assert tree("back") == ["a.decoded.wav", "sub dir/é.decoded.wav", "v1.2.decoded.wav"]
    Path("out/a.twr").write_text("edited")
    assert encode() == ["failed", "skipped", "skipped"]


def test_inputs_that_would_share_an_output_are_refused_at_the_start(mini, speech):
    for name in ("in/0.wav", "in/a.wav", "in/a.flac"):
        record(name, speech[:100])
    with pytest.raises(
        codec.FileError, match=r"a\.flac and in/a\.wav would both become out/a\.twr"
    ):
        files.encode_files(mini, ["in"], "out")
    assert not Path("out").exists()


def test_npy_tokens(mini, speech):
    record("a.wav", speech)
    files.encode_file(mini, "a.wav", "a.npy", codebooks=8)
    files.encode_file(mini, "a.wav", "a.twr", codebooks=8)
    files.decode_file("a.twr", "b.npy")
    tokens = np.load("a.npy")
    assert tokens.dtype == np.int16
    assert_same_codes(tokens, mini.encode(speech, 8))
    assert Path("a.npy").read_bytes() == Path("b.npy").read_bytes()
    np.save("c.npy", np.asfortranarray(tokens.astype(">i4")))
    files.decode_file("c.npy", "c.wav", mini)
    assert intelligibility(speech, files.read_audio("c.wav")[0]) > 0.8

    np.save("pickled.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-2])
    for name, cause in [
        ("pickled", "not a whole"),
        ("cut", "not a whole"),
    ]:
        with pytest.raises(codec.TonewireError, match=f"{name}.npy: .*{cause}"):
            files.decode_file(f"{name}.npy", "d.wav", mini)


def test_a_manifest_gains_codes_and_keeps_the_rest(mini, speech):
    record("data/wav/é.wav", speech[:9000])
    record("data/b.wav", speech[9000:12000])
    rows = [
        {"text": "héllo\u2028<b>", "audio": "wav\\é.wav", "ref_audio": "b.wav", "n": 10**20},
        {"audio": str(Path("data/b.wav").resolve()), "audio_codes": "stale"},
        {"audio": "wav/é.wav"},
    ]
    text = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    Path("data/m.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert "failed" not in states(files.encode_files(mini, ["data/m.jsonl"], "out/t.jsonl", jobs=2))
    first, second, third = map(json.loads, Path("out/t.jsonl").read_bytes().splitlines())
    moved = {"audio": "../data/wav/é.wav", "ref_audio": "../data/b.wav"}
    one, other = mini.encode(speech[:9000]).tolist(), mini.encode(speech[9000:12000]).tolist()
    made = {
        "codec_model": "mini",
        "codec_fingerprint": mini.fingerprint,
        "audio_sample_rate": 16000,
    }
    added = {"audio_samples": 9000, "audio_codes": one, "ref_audio_codes": other}
    assert first == rows[0] | moved | made | added
    assert second == rows[1] | made | {"audio_samples": 3000, "audio_codes": other}
    assert third["audio_codes"] == first["audio_codes"]
    assert states(files.encode_files(mini, ["data/m.jsonl"], "out/t.jsonl")) == ["skipped"] * 3
    assert tree("out") == ["t.jsonl"]

    assert states(files.decode_files(["out/t.jsonl"], "back", mini)) == ["done"] * 3
    assert tree("back") == ["b.decoded.wav", "wav/é.line1.decoded.wav", "wav/é.line3.decoded.wav"]


def test_a_table_resumes_after_an_interruption_and_after_a_failure(mini, speech):
    for n in range(3):
        record(f"in/{n}.wav", speech[n : 3000 + n])
    Path("in/3.wav").write_text("not audio")
    batch = files.encode_files(mini, ["in"], "t.jsonl")
    next(batch.outcomes)
    batch.outcomes.close()
    assert not Path("t.jsonl").exists()
    assert states(files.encode_files(mini, ["in"], "t.jsonl")) == [
        "skipped",
        "done",
        "done",
        "failed",
    ]
    assert [row["audio"] for row in lines("t.jsonl")] == ["in/0.wav", "in/1.wav", "in/2.wav"]
    record("in/3.wav", speech[:500])
    assert states(files.encode_files(mini, ["in"], "t.jsonl")) == ["skipped"] * 3 + ["done"]
    assert len(lines("t.jsonl")) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"audio": "a.wav"}\n\n{"audio": ', "line 3: not one whole JSON object"),
        (b'{"text": "a"}', "line 1: no column holds audio"),
        ('{"audio": "a.wav"}'.encode("utf-16"), "line 1: not UTF-8 text; if the file is UTF-16"),
        (b'["a.wav"]', "line 1: expected a JSON object"),
        (b'{"audio": "\xe9.wav"}', "line 1: not UTF-8"),
        (b"\n", "no lines"),
    ],
)
def test_a_bad_manifest_is_refused_before_any_work(mini, text, cause):
    Path("m.jsonl").write_bytes(text)
    with pytest.raises(codec.FormatError, match=f"^m.jsonl: .*{cause}"):
        files.encode_files(mini, ["m.jsonl"], "t.jsonl")


def test_lines_cannot_aim_outside_the_folder_and_a_bad_one_stops_only_itself(mini):
    rows = [
        {"audio": "../../x.wav", "audio_codes": [[1]]},
        {"audio_codes": [[2000]]},
        {"audio_codes": []},
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    outcomes = list(files.decode_files(["t.jsonl"], None, mini))
    assert str(outcomes[1].error).startswith("t.jsonl: line 2: codes must be in 0..1023")
    assert tree("t.decoded") == ["line3.decoded.wav", "x.decoded.wav"]


def test_a_broken_table_in_a_folder_stops_only_itself(mini):
    Path("in").mkdir()
    Path("in/a.jsonl").write_text('{"audio_codes": [[1]]}\n' * 2 + "{oops")
    np.save("in/b.npy", [[1]])
    broken, fine = files.decode_files(["in"], "out", mini)
    assert "a.jsonl: line 3" in str(broken.error)
    assert fine.target.exists()


def test_bitrates(mini):
    spelt = ["2000", "2k", "1.5kbps", "1 kbit/s", "125", 250]
    assert [files.codebooks_for_bitrate(mini, text) for text in spelt] == [16, 16, 12, 8, 1, 2]
    for text in ("1100", "2", "3k", "fast", "nan", ""):
        with pytest.raises(codec.InputError, match=r"choose from 125, 250, .* 2000 bit/s"):
            files.codebooks_for_bitrate(mini, text)
