import importlib.util
import json
import re

import numpy as np
import pytest
import soundfile

from helpers import failure, need, run
from tonewire import codec
from tonewire.codec.evaluation import codecs, judges, report, scores


@pytest.mark.long
def test_eval_beside_the_rivals(tmp_path, speech):
    need("opusenc"), need("c2enc")
    soundfile.write(clip := tmp_path / "a.wav", speech[: 37 * 1280 - 352], 16000)
    options = ["--model", "mini", "--codebooks", "4,16", "--conditions", "--json"]
    found = json.loads(run("eval", clip, *options, "--plot", tmp_path / "a.png").stdout)
    rows = {(r["codec"], r["setting"].split()[0], r["condition"]): r for r in found["results"]}
    assert len(rows) == 2 + 6 + 1 + 4
    assert rows["mini", "16", "clean"]["bitrate"] == round(37 * 160 / (37 * 0.08 - 0.022))
    assert rows["mini", "16", "clean"]["pesq"] > rows["mini", "4", "clean"]["pesq"]
    assert rows["Opus", "6", "clean"]["bitrate"] == pytest.approx(6000, rel=0.2)
    assert all(0.7 < row["stoi"] <= 1 and 2 < row["dnsmos"] < 4.5 for row in rows.values())
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
def test_the_other_model_is_scored_at_the_same_codebooks(tmp_path, speech, other_folder):
    soundfile.write(clip := tmp_path / "a.wav", speech[:32000], 16000)
    options = ["--model", "mini", "--against", other_folder, "--codebooks", "5", "--no-rivals"]
    rows = json.loads(run("eval", clip, *options, "--json").stdout)["results"]
    assert [row["setting"].split()[0] for row in rows if row["codec"] == "other"] == ["5"]


def test_eval_follows_the_models_codebooks(small_mimi, mini, speech):
    mimi = codec.load(small_mimi)
    assert codecs.usual_codebooks(mini) == [4, 8, 12, 16]
    assert codecs.usual_codebooks(mimi) == [8, 16, 32]
    decoded, bits = codecs.ours(mimi, 32).run(speech[: 5 * 1280, 0])
    assert (decoded.shape, bits) == ((5 * 1280,), 5 * 32 * 11)


@pytest.mark.parametrize(
    ("first", "second", "errors"),
    [("a b c", "a b c", 0), ("a b c", "a c", 1), ("a b c", "x a b y", 2), ("", "a b", 2)],
)
def test_word_errors_are_counted(first, second, errors):
    assert judges.edit_distance(first.split(), second.split()) == errors


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "package", "of_itself", "of_noise"),
    [
        ("naturalness", "distillmos", (3.7, 5), (1, 2.5)),
        ("voice", "resemblyzer", (0.999, 1.001), (0, 0.8)),
        ("words", "transformers", (0, 0), (0.5, 2)),
    ],
)
def test_each_judge_tells_speech_from_its_ruin(speech, name, package, of_itself, of_noise):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    try:
        judge = judges.load_judges([name])[name]
    except codec.DownloadError as error:
        pytest.skip(str(error))
    clip = speech[:48000, 0]
    ruined = clip * np.random.default_rng(0).choice([-1, 1], len(clip)).astype(np.float32)
    assert of_itself[0] <= np.divide(*judge(clip, clip)) <= of_itself[1]
    assert of_noise[0] <= np.divide(*judge(clip, ruined)) <= of_noise[1]


def test_a_judge_that_is_unknown_or_missing_is_named(monkeypatch):
    with pytest.raises(codec.InputError, match="naturalness, voice, words and all, not 'mos'"):
        judges.load_judges(["mos"])
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "torch" or None)
    with pytest.raises(codec.TonewireError, match="pip install --no-deps distillmos xls-r-sqa"):
        judges.load_judges(["naturalness"])


@pytest.mark.long
def test_eval_names_a_clip_that_cannot_be_scored(tmp_path, speech):
    soundfile.write(clip := tmp_path / "short.wav", speech[:1000], 16000)
    assert "short.wav: cannot be scored" in failure("eval", clip, "--model", "mini")


@pytest.mark.long
def test_eval_of_loss_and_the_end_of_speech(tmp_path, speech):
    soundfile.write(clip := tmp_path / "a.wav", speech[-32000:], 16000)
    found = json.loads(run("eval", clip, "-m", "mini", "--loss", "--speech-end", "--json").stdout)
    assert [row["method"] for row in found["loss"]] == ["conceal", "repeat", "silence"] * 4
    prior, *timers = found["speech_end"]
    assert (prior["turns"], prior["recall"] > 0.5) == (20, True)
    assert timers[0]["delay_ms"] < timers[-1]["delay_ms"]


@pytest.mark.long
def test_eval_shows_the_original_the_spread_each_clip_and_what_mini_was_trained_on(
    tmp_path, speech
):
    for name, clip in ("a", speech[:40_000]), ("b", speech[60_000:]):
        soundfile.write(tmp_path / f"{name}.wav", clip, 16000)
    command = ["eval", tmp_path, "-m", "mini", "--codebooks", "8", "--beam", "4", "--no-rivals"]
    found = json.loads(run(*command, "--per-clip", "--json").stdout)
    ours, original = found["results"]
    assert (ours["setting"], original["codec"]) == ("8 codebooks, beam 4", "Original")
    assert (original["stoi"], original["spread"]["stoi"]) == (1, 0)
    a, b = (clip["pesq"] for clip in ours["per_clip"])
    assert ours["pesq"] == pytest.approx((a + b) / 2, abs=1e-3)
    assert 0 < ours["spread"]["pesq"] == pytest.approx(abs(a - b) / 2**0.5, abs=1e-3)

    text = run(*command, "--per-clip").stdout.decode()
    assert re.search(rf"b\.wav +mini, 8 codebooks, beam 4 +clean +{b:.2f} ", text)
    assert f"{ours['pesq']:.2f} ± {ours['spread']['pesq']:.2f}" in text
    assert "PESQ and STOI flatter mini: its training loss" in found["notes"][0] in text


@pytest.mark.long
def test_a_clip_over_a_minute_is_scored_to_its_end(tmp_path, speech):
    long = np.concatenate(
        [np.tile(speech, (4, 1)), np.zeros((21 * 16000, 1)), np.tile(speech, (3, 1))]
    )
    soundfile.write(path := tmp_path / "long.wav", long, 16000)

    def ruin_the_end(clip):
        signs = np.random.default_rng(0).choice(np.float32([-1, 1]), len(clip))
        return np.where(np.arange(len(clip)) < 62 * 16000, clip, signs * clip), 0

    trials = [(codecs.UNCODED, "clean"), (codecs.CodecSetting("", "", ruin_the_end), "clean")]
    whole, ruined = (result.scores for result in report.evaluate(report.read_clips([path]), trials))
    assert whole["pesq"] > 4.6
    assert 2 < ruined["pesq"] < 4.2


@pytest.mark.parametrize(("seconds", "count"), [(20, 1), (20.01, 2), (29, 2), (95, 6)])
def test_a_long_clip_is_cut_in_its_pauses_and_none_of_it_is_lost(seconds, count):
    clip = np.random.default_rng(0).normal(size=round(seconds * 16000)).astype("f4")
    clip[np.arange(len(clip)) / 16000 % 17 > 16.7] *= 0.01
    before, after = zip(*scores.pieces(clip, -clip), strict=True)
    assert len(before) == count
    assert all(9.9 < len(piece) / 16000 <= 20 for piece in before)
    np.testing.assert_array_equal(np.concatenate(after), -clip)
    if seconds > 30:  # a shorter one has no pause where a cut may fall
        assert all(piece[-400:].std() < 0.1 for piece in before[:-1])
