import json
import shutil
import signal

import numpy as np
import pytest
import soundfile

from helpers import failure, intelligibility, need, run, started
from tonewire import codec
from tonewire.assets import MINI_FOLDER, SPEECH_CLIP
from tonewire.codec.spec.checkpoint import read_checkpoint
from tonewire.codec.training import budget, prior_run
from tonewire.codec.training import run as training
from tonewire.codec.training.corpus import read_corpus


@pytest.fixture
def recordings(tmp_path, speech):
    folder = tmp_path / "audio"
    (folder / "fast").mkdir(parents=True)
    shutil.copy(SPEECH_CLIP, folder)
    soundfile.write(folder / "fast" / "b.flac", np.hstack([speech, speech]), 22050)
    (folder / "broken.wav").write_text("oops")
    return folder


class Killed(Exception):
    pass


def test_a_new_model_learns_and_a_killed_run_resumes_where_it_saved(
    recordings, tmp_path, monkeypatch
):
    monkeypatch.setattr(budget, "_WARM_UP_STEPS", 4)
    corpus, settings = read_corpus(recordings, 16000, print), training.Settings(batch_crops=2)
    first, losses = training.Run(tmp_path / "m", settings, None), []

    def until_step_24(progress):
        if progress.steps in (1, 24):
            losses.append(first.validate(corpus.split()[1]))
            first.save()
        if progress.steps == 24:
            raise Killed

    with pytest.raises(Killed):
        first.train(corpus, until_step_24)
    assert losses[1] < 0.9 * losses[0]
    assert codec.load(tmp_path / "m").encode(np.zeros(100)).shape == (1, 16)

    saved = (tmp_path / "m" / training.STATE_FILE).read_bytes()
    second = training.Run(tmp_path / "m", settings, None)
    second.save()
    assert second.progress == first.progress
    assert (tmp_path / "m" / training.STATE_FILE).read_bytes() == saved


def test_tuning_the_decoder_keeps_the_meaning_of_codes_and_resumes_after_ctrl_c(
    recordings, tmp_path, mini, speech
):
    out = tmp_path / "tuned"
    command = [
        "train",
        "codec",
        recordings,
        "-o",
        out,
        "--from",
        "mini",
        "--batch",
        "2",
        "--threads",
        "1",
    ]
    assert "left out" in run(*command, "--decoder-only", "--minutes", "0.001").stderr
    with started(*command, "--decoder-only", text=True) as process:
        assert any("resuming at step 1" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert "another starting model or mode" in failure(*command)

    tuned, name = codec.load(out), "decoder.0.input_proj.weight"
    assert tuned.fingerprint == mini.fingerprint
    assert (read_checkpoint(out).weights[name] != read_checkpoint(MINI_FOLDER).weights[name]).any()
    assert intelligibility(speech, tuned.decode(mini.encode(speech))) > 0.9


def test_training_refuses_what_cannot_work(recordings, tmp_path, other_folder, nano_folder):
    with pytest.raises(codec.InputError, match=r"found 5\.\d s of audio"):
        read_corpus(recordings / "fast", 16000, print)
    with pytest.raises(codec.FileError, match="holds a model"):
        training.Run(other_folder, training.Settings(), None)
    with pytest.raises(codec.ModelError, match="only spectral"):
        training.Run(tmp_path / "m", training.Settings(), read_checkpoint(nano_folder))
    with pytest.raises(codec.InputError, match="needs a model to start from"):
        training.Run(tmp_path / "m", training.Settings(decoder_only=True), None)


def test_eval_beside_the_rivals(tmp_path, speech):
    need("opusenc"), need("c2enc")
    soundfile.write(clip := tmp_path / "a.wav", speech[: 37 * 1280 - 352], 16000)
    options = ["--model", "mini", "--codebooks", "4,16", "--conditions", "--json"]
    report = json.loads(run("eval", clip, *options, "--plot", tmp_path / "a.png").stdout)
    rows = {(r["codec"], r["setting"].split()[0], r["condition"]): r for r in report["results"]}
    assert len(rows) == 2 + 6 + 4
    assert rows["mini", "16", "clean"]["bitrate"] == round(37 * 160 / (37 * 0.08 - 0.022))
    assert rows["mini", "16", "clean"]["pesq"] > rows["mini", "4", "clean"]["pesq"]
    assert rows["Opus", "6", "clean"]["bitrate"] == pytest.approx(6000, rel=0.2)
    assert all(0.7 < row["stoi"] < 1 and 2 < row["dnsmos"] < 4.5 for row in rows.values())
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_eval_names_a_clip_that_cannot_be_scored(tmp_path, speech):
    soundfile.write(clip := tmp_path / "short.wav", speech[:1000], 16000)
    assert "short.wav: cannot be scored" in failure("eval", clip, "--model", "mini")


def test_a_prior_is_fitted_to_nanos_layout_resumed_and_used(
    recordings, small_nano, tmp_path, speech
):
    model, prior = ["--model", small_nano], ["--prior", tmp_path / "small-prior"]
    soundfile.write(source := tmp_path / "a.wav", speech[:16000], 16000)
    encode = ["encode", source, "--entropy", *model]
    assert "tonewire train prior" in failure(*encode)
    train = ["train", "prior", recordings, *model, "--from", "mini", "--threads", "1", "--minutes"]
    run(*train, "0.001", cwd=tmp_path)
    assert "resuming at step 1" in run(*train, "0.001", cwd=tmp_path).stderr
    run(*encode, *prior)
    run("decode", tmp_path / "a.twr", "-o", tmp_path / "a.npy", *prior)
    audio, rate = codec.files.read_audio(source)
    expected = codec.load(small_nano).encode(audio, sample_rate=rate, channels=1)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)


def test_a_prior_learns(recordings, mini, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_WARM_UP_STEPS", 2)
    monkeypatch.setattr(prior_run, "_ENCODING_SHARE", 0)
    monkeypatch.setattr(prior_run, "_BATCH_SCENES", 1)
    monkeypatch.setattr(prior_run, "_LONG_SCENES", 1)
    fit = prior_run.PriorRun(tmp_path, mini, minutes=60)

    def until_step_12(progress):
        if progress.steps == 12:
            fit.save()
            raise Killed

    with pytest.raises(Killed):
        fit.train(read_corpus(recordings, 16000, print), until_step_12)
    codes = fit._kept["training"][0, :, :16]
    assert len(codec.load("mini", prior=tmp_path).entropy_coder().encode(codes)) < 0.97 * 20 * len(
        codes
    )


def test_eval_of_loss_and_the_end_of_speech(tmp_path, speech):
    soundfile.write(clip := tmp_path / "a.wav", speech[-32000:], 16000)
    report = json.loads(run("eval", clip, "-m", "mini", "--loss", "--speech-end", "--json").stdout)
    assert [row["method"] for row in report["loss"]] == ["conceal", "repeat", "silence"] * 4
    prior, *timers = report["speech_end"]
    assert (prior["turns"], prior["recall"] > 0.5) == (5, True)
    assert timers[0]["delay_ms"] < timers[-1]["delay_ms"]
