import shutil
import signal

import numpy as np
import pytest
import soundfile
import torch

from helpers import edited_checkpoint, failure, intelligibility, run, started
from tonewire import codec
from tonewire.assets import MINI_FOLDER, SPEECH_CLIP
from tonewire.clients.cli import train as cli
from tonewire.codec.spec.checkpoint import read_checkpoint
from tonewire.codec.training import budget, learner, phase_data, phase_run, prior_run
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


@pytest.fixture(autouse=True)
def ordinary_floats_afterwards():
    """The commands flush denormals to zero for their whole process."""
    yield
    torch.set_flush_denormal(False)


class Killed(Exception):
    pass


@pytest.mark.long
def test_a_new_model_learns_and_a_killed_run_resumes_where_it_saved(
    recordings, tmp_path, monkeypatch
):
    monkeypatch.setattr(budget, "_WARM_UP_STEPS", 4)
    corpus, settings = read_corpus(recordings, 16000, print), training.Settings(batch_crops=2)
    first, losses = training.CodecRun(tmp_path / "m", settings, None), []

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
    second = training.CodecRun(tmp_path / "m", settings, None)
    second.save()
    assert second.progress == first.progress
    assert (tmp_path / "m" / training.STATE_FILE).read_bytes() == saved

    def save_and_stop(_):
        second.save()
        raise Killed

    before = codec.load(tmp_path / "m")
    with pytest.raises(Killed):
        second.train(corpus, save_and_stop)
    assert codec.load(tmp_path / "m").fingerprint != before.fingerprint
    kept = codec.load(tmp_path / "m" / "earlier" / before.fingerprint)
    assert kept.weights_digest == before.weights_digest


@pytest.mark.long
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
    assert (out / phase_run.STATE_FILE).exists()
    assert (tuned.checkpoint.phase["hop_bias"] != mini.checkpoint.phase["hop_bias"]).any()
    assert (read_checkpoint(out).weights[name] != read_checkpoint(MINI_FOLDER).weights[name]).any()
    assert intelligibility(speech, tuned.decode(mini.encode(speech))) > 0.9


def test_a_phase_network_is_added_to_a_released_folder_once_it_has_learnt(
    recordings, tmp_path, mini, monkeypatch, capsys
):
    monkeypatch.setattr(budget, "_WARM_UP_STEPS", 2)
    monkeypatch.setattr(phase_data, "_NEW_CROPS", 4)
    monkeypatch.setattr(phase_run, "MIN_STEPS", 20)
    folder = shutil.copytree(MINI_FOLDER, tmp_path / "m", ignore=shutil.ignore_patterns("phase*"))
    cli.codec(recordings, folder, minutes=1e-6, phase_only=True)
    assert "keeps Griffin-Lim" in capsys.readouterr().err
    assert codec.load(folder).checkpoint.phase is None

    resumed = phase_run.PhaseRun(folder, minutes=60)
    corpus = read_corpus(recordings, 16000, print)
    pool = phase_data.DecodedPool(corpus, mini.checkpoint, torch.device("cpu"))
    pool.refresh(np.random.default_rng(0))
    untrained = resumed.validate(pool)

    def until_step_24(progress):
        if progress.steps == 22:  # on to the losses on the sound
            monkeypatch.setattr(phase_run, "_STEPS_ONLY_SHARE", 0)
        if progress.steps == 24:
            resumed.save()
            raise Killed

    assert resumed.progress.steps == 1
    with pytest.raises(Killed):
        resumed.train(corpus, until_step_24)
    assert resumed.validate(pool) < 0.8 * untrained
    trained = codec.load(folder)
    assert trained.checkpoint.phase is not None
    assert trained.fingerprint == mini.fingerprint
    weights = "model.safetensors"
    assert (folder / weights).read_bytes() == (MINI_FOLDER / weights).read_bytes()

    saved = (folder / phase_run.STATE_FILE).read_bytes()
    phase_run.PhaseRun(folder, minutes=60).save()
    assert (folder / phase_run.STATE_FILE).read_bytes() == saved


def test_the_losses_on_the_sound_reach_the_phase_network(recordings, tmp_path, mini):
    phase_run.copy_model(mini.checkpoint, tmp_path / "m")
    fit = phase_run.PhaseRun(tmp_path / "m", minutes=1)
    pool = phase_data.DecodedPool(
        read_corpus(recordings, 16000, print), mini.checkpoint, fit._device
    )
    pool.refresh(rng := np.random.default_rng(0))
    batch = pool.draw(rng, 4, 4)
    objective = fit._objective
    steps = objective.vocoder.predict(batch.log_magnitude)
    audio = objective.vocoder.synthesise(batch.log_magnitude[:, 2:], *steps)
    loss = objective._sound_loss(audio, batch)
    assert objective._sound_loss(batch.audio, batch) < loss - 0.5
    loss.backward()
    assert all(0 < parameter.grad.norm() < 1e3 for parameter in fit._learner.module.parameters())


def test_a_step_works_on_a_device_with_no_foreach_kernels(monkeypatch):
    """As on MPS, where asking for them is an error."""
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    layer = torch.nn.Linear(4, 4)
    steps = learner.Learner(layer, 0.1, ("weight",))
    first, second = (steps.step(layer(torch.ones(4)).square().sum(), 0.1) for _ in range(2))
    assert second < first


def test_training_refuses_what_cannot_work(recordings, tmp_path, other_folder, nano_folder):
    with pytest.raises(codec.InputError, match=r"found 5\.\d s of audio"):
        read_corpus(recordings / "fast", 16000, print)
    with pytest.raises(codec.FileError, match="holds a model"):
        training.CodecRun(other_folder, training.Settings(), None)
    with pytest.raises(codec.ModelError, match="only spectral"):
        training.CodecRun(tmp_path / "m", training.Settings(), read_checkpoint(nano_folder))
    with pytest.raises(codec.InputError, match="needs a model to start from"):
        training.CodecRun(tmp_path / "m", training.Settings(decoder_only=True), None)
    with pytest.raises(codec.ModelError, match="only a spectral model"):
        phase_run.PhaseRun(nano_folder, 1)
    with pytest.raises(codec.FileError, match="holds another model"):
        phase_run.copy_model(read_checkpoint(MINI_FOLDER), other_folder)


def test_a_folder_with_the_same_codes_and_another_decoder_is_another_model(tmp_path, mini):
    name = "decoder.0.input_proj.weight"
    retrained = edited_checkpoint(MINI_FOLDER, tmp_path / "m", tensors=lambda t: t[name].fill(0))
    with pytest.raises(codec.FileError, match="holds another model"):
        phase_run.copy_model(mini.checkpoint, retrained)
    for _ in range(2):
        phase_run.copy_model(mini.checkpoint, tmp_path / "copy")


@pytest.mark.long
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


def test_ctrl_c_while_a_priors_audio_is_encoded_loses_none_of_it(
    recordings, mini, tmp_path, monkeypatch, capsys
):
    drawn = []

    def two_scenes_then_ctrl_c(*arguments):
        drawn.append(draw_scene(*arguments))
        if len(drawn) % 3 == 0:
            raise KeyboardInterrupt
        return drawn[-1]

    draw_scene = prior_run.draw_scene
    monkeypatch.setattr(prior_run, "draw_scene", two_scenes_then_ctrl_c)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            cli.prior(recordings, tmp_path / "p", model="mini")
    assert "s of encoding; the same command resumes" in capsys.readouterr().err
    kept = prior_run.PriorRun(tmp_path / "p", mini, 20)._kept
    scenes = np.concatenate([kept["held_out"], kept["training"]])
    np.testing.assert_array_equal(scenes, [drawn[n] for n in (0, 1, 3, 4)])
    assert (scenes[1] != scenes[2]).any()
    assert not (tmp_path / "p" / "prior.safetensors").exists()


@pytest.mark.parametrize(
    ("kind", "version"), [("mini", 1), ("small_mimi", 2), ("mini", 3), ("small_mimi", 3)]
)
@pytest.mark.long
def test_a_prior_learns_and_its_run_resumes(
    recordings, small_mimi, tmp_path, monkeypatch, kind, version
):
    name = small_mimi if kind == "small_mimi" else kind
    model = codec.load(name)
    monkeypatch.setattr(budget, "_WARM_UP_STEPS", 2)
    monkeypatch.setattr(prior_run, "_ENCODING_SHARE", 0)
    monkeypatch.setattr(prior_run, "_WIDE_ENCODING_SHARE", 0)
    monkeypatch.setattr(prior_run, "_BATCH_SCENES", 1)
    monkeypatch.setattr(prior_run, "_LONG_SCENES", 1)
    options = {"minutes": 60, "backbone": "rwkv" if version == 3 else None}
    fit = prior_run.PriorRun(tmp_path, model, **options)

    def until_step_12(progress):
        if progress.steps == 12:
            fit.save()
            raise Killed

    with pytest.raises(Killed):
        fit.train(read_corpus(recordings, model.sample_rate, print), until_step_12)
    fitted = codec.load(name, prior=tmp_path)
    assert (fitted.prior.config.version, fitted.prior.config.codebooks) == (version, 16)
    scene = fit._kept["training"][0]
    plain_bytes = 2 * model.code_bits * len(scene)
    assert len(fitted.entropy_coder().encode(scene[:, :16])) < 0.97 * plain_bytes

    resumed, first = prior_run.PriorRun(tmp_path, model, **options), fitted.prior.fingerprint
    resumed.save()
    assert codec.load_prior(tmp_path).fingerprint == first

    def save_and_stop(_):
        resumed.save()
        raise Killed

    with pytest.raises(Killed):
        resumed.train(None, save_and_stop)  # its scenes are encoded already
    assert codec.load_prior(tmp_path).fingerprint != first
    assert codec.load_prior(tmp_path / "earlier" / first).fingerprint == first


def test_a_new_backbone_keeps_the_rest_of_the_prior_that_it_starts_from(recordings, mini, tmp_path):
    options = {"start": "mini", "minutes": 0.001, "model": "mini"}
    cli.prior(recordings, tmp_path, backbone="rwkv", **options)
    trained = codec.load_prior(tmp_path).checkpoint
    assert trained.config.backbone == "rwkv"
    for name in ("input_linear_weight", "depth_linear0_2_weight", "out_eos_weight"):
        ours, released = (x.float_weights()[name] for x in (trained, mini.prior.checkpoint))
        assert np.abs(ours - released).max() < 0.02 * np.abs(released).max()
    with pytest.raises(codec.FileError, match="repeat its options"):
        cli.prior(recordings, tmp_path, **options)
    with pytest.raises(codec.ModelError, match="must be transformer or rwkv"):
        cli.prior(recordings, tmp_path, backbone="lstm", **options)
