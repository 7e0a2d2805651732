"""Each export, driven from its manifest and docs/backends.md alone, as another program would."""

import json
import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.numpy import load_file

import make_weights
import mil
from helpers import (
    GOLDEN,
    assert_same_codes,
    backend_decode,
    edited_checkpoint,
    failure,
    relative_error,
    run,
    settled,
)
from tonewire import codec
from tonewire.codec.dsp.learned_phase import LearnedPhase
from tonewire.codec.export import CoreMLOptions, export_coreml, export_onnx, export_pt2, guide
from tonewire.codec.export import folder as export_folder
from tonewire.codec.spec.prior_file import PRIOR_FILE, write_prior

PT2, SLOW_PT2 = (pytest.param("pt2", marks=mark) for mark in (pytest.mark.long, pytest.mark.slow))
COREML = pytest.param("coreml", marks=pytest.mark.long)


def open_graph(runtime, path):
    if runtime == "onnx":
        onnx.checker.check_model(path)
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda feed: dict(zip(names, session.run(None, feed), strict=True))
    if runtime == "pt2":
        module = torch.export.load(path).run_decompositions().module()
        return lambda feed: {
            name: out.numpy()
            for name, out in module({k: torch.tensor(v) for k, v in feed.items()}).items()
        }
    return mil.runtime()(path, "cpu_only").predict


class Driver:
    def __init__(self, folder, part):
        self.manifest = json.loads((folder / "manifest.json").read_text())
        self.graph = self.manifest["graphs"][part]
        self.predict = open_graph(self.manifest["runtime"], folder / self.graph["file"])

    def __call__(self, frames, end=np.inf):
        """[frames, streams, ...] -> each output over those frames. The streams have `end`."""
        graph, streams, outputs = self.graph, frames.shape[1], []
        feed = {
            p["name"]: np.zeros([streams, *p["shape"][1:]], p["dtype"]) for p in graph["inputs"]
        }
        if "trust" in feed:
            feed["trust"] += 1
        for number, frame in enumerate(frames):
            feed[graph["inputs"][0]["name"]][:] = frame
            for stage in graph["stages"]:
                self.place(feed, stage, number)
            for flag in graph["start_flags"]:
                feed[flag][:] = number == 0
            if "inside" in feed:
                numbers = np.arange(number - self.manifest["lookahead_frames"], number + 1)
                feed["inside"][:] = (numbers >= 0) & (numbers < end)
            for noise in graph["noises"]:
                rate = noise["tokens_per_frame"]
                first = number * rate - noise["late_tokens"]
                feed[noise["input"]][:] = [[normal(first + i, rate)] for i in range(rate)]
            outputs.append(self.predict(feed))
            for history in graph["histories"]:
                feed[history["input"]][:] = outputs[-1][history["new"]]
            for stage in graph["stages"]:
                count = stage["tokens_per_frame"]
                slots = (number * count + np.arange(count)) % stage["slots"]
                for ring in stage["rings"]:
                    where = (*[slice(None)] * ring["slot_axis"], slots)
                    feed[ring["input"]][where] = outputs[-1][ring["new"]]
        for port in graph["outputs"]:
            out = outputs[0][port["name"]]
            assert ([1, *out.shape[1:]], out.dtype) == (port["shape"], port["dtype"])
        return {name: np.concatenate([o[name] for o in outputs], 1) for name in outputs[0]}

    def place(self, feed, stage, frame):
        slots, width = stage["slots"], stage["head_width"]
        new = frame * stage["tokens_per_frame"] + np.arange(stage["tokens_per_frame"])
        angles = new[:, None] * stage["rope_base"] ** (-np.arange(0, width, 2) / width)
        feed[stage["cos"]][:], feed[stage["sin"]][:] = np.cos(angles), np.sin(angles)
        held = np.concatenate([new[0] - 1 - (new[0] - 1 - np.arange(slots)) % slots, new])
        seen = (held >= 0) & (held <= new[:, None]) & (held >= new[:, None] - slots)
        feed[stage["mask"]][:] = np.where(seen, 0, self.graph["hidden_score"])


def normal(token, rate):
    z = (token + rate * 2**44) * 0x9E3779B97F4A7C15 % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    z ^= z >> 31
    return np.sqrt(-2 * np.log(((z >> 40) + 1) / 2**24)) * np.cos(2 * np.pi * (z % 2**24) / 2**24)


def features(folder, audio):
    manifest = json.loads((folder / "manifest.json").read_text())
    spectral, table = manifest["spectral"], load_file(folder / manifest["spectral"]["file"])
    padded = np.pad(audio, (manifest["delay_samples"], 0))
    windows = np.lib.stride_tricks.sliding_window_view(padded, spectral["fft_samples"])
    x = np.fft.rfft(windows[:: spectral["hop_samples"]] * table["window"])
    x[:, 1], x[:, 0] = x[:, 1] + x[:, 0] / 2, 0
    power = np.abs(x) ** 2 + 1e-8
    mel = power @ table["mel"]
    fine = 3 * ((power[:, : spectral["fine_bins"]] / (power @ table["local"])) ** 0.3 - 0.85)
    pitch = 2 * torch.tensor(2 * fine @ table["combs"]).softmax(1).numpy() @ table["basis"]
    formants = 1.5 * np.log(power @ table["even"]) @ table["contrast"]
    return np.hstack([(np.log(mel) + 6) / 4, 2 * mel**0.15 - 1, fine, pitch, formants])


@pytest.fixture(scope="module")
def tiny(small_nano):
    """`small_nano` with three codebooks and a prior, since tracing takes time by the op."""

    def drop(tensors):
        for name in [name for name in tensors if re.search(r"quantizers\.([3-9]|1\d)", name)]:
            del tensors[name]

    def shrink(config):
        config["quantizer_kwargs"]["num_quantizers"] = 3

    folder = edited_checkpoint(small_nano, small_nano.with_name("tiny"), shrink, drop)
    prior = codec.load_prior(GOLDEN / "v1-prior.safetensors").checkpoint
    write_prior(
        folder / PRIOR_FILE, replace(prior, model_fingerprint=codec.load(folder).fingerprint)
    )
    return folder


@pytest.mark.parametrize("runtime", ["onnx", PT2, COREML])
def test_nanos_layout_from_samples_to_samples(tiny, tmp_path, runtime):
    if runtime == "coreml":
        export_coreml(tiny, tmp_path, CoreMLOptions("fp32"))
    else:
        (export_onnx if runtime == "onnx" else export_pt2)(tiny, tmp_path)
    model, encoder, decoder = (
        codec.load(tiny),
        Driver(tmp_path, "encoder"),
        Driver(tmp_path, "decoder"),
    )
    for streams in (1, 3) if "streams" in encoder.manifest["dynamic"] else (1,):
        clips = make_weights.nano_signal().T[: streams * 8 * 3840].reshape(streams, -1, 2)
        encoded = encoder(clips.reshape(streams, 8, -1, 1).swapaxes(0, 1))
        audio = decoder(encoded["codes"].swapaxes(0, 1)[:, :, None])["steps"]
        for n, clip in enumerate(clips):
            np.testing.assert_allclose(encoded["latent"][n], model.latent(clip), rtol=0, atol=5e-5)
            np.testing.assert_array_equal(encoded["codes"][n], codes := model.encode(clip))
            np.testing.assert_allclose(
                audio[n].reshape(-1, 2), model.decode(codes), rtol=0, atol=1.5e-5
            )
    if runtime != "onnx":
        codes = encoded["codes"].swapaxes(0, 1)[:, :, None]
        heard = Driver(tmp_path, "prior")(np.concatenate([np.full_like(codes[:1], -1), codes]))
        for n, own in enumerate(encoded["codes"]):
            state = model.prior.new_state()
            np.testing.assert_allclose(
                heard["eos"][n, 1:], model.prior.observe(state, own), atol=0.05
            )
            np.testing.assert_allclose(
                heard["trust"][n, -1], model.prior.guess(state)[1], atol=0.05
            )


@pytest.mark.parametrize("runtime", ["onnx", SLOW_PT2, COREML])
@pytest.mark.parametrize("family", ["qwen3", "snac"])
def test_qwen3_and_snac_from_pcm_to_pcm(seeded, family, tmp_path, runtime):
    folder = seeded(family) / ("noisy" if family == "snac" else "")
    if runtime == "coreml":
        export_coreml(folder, tmp_path, CoreMLOptions("fp32"))
    else:
        (export_onnx if runtime == "onnx" else export_pt2)(folder, tmp_path)
    model, encoder = codec.load(folder), Driver(tmp_path, "encoder")
    late, lag = (encoder.manifest[f"lookahead_{unit}"] for unit in ("frames", "samples"))
    clip = load_file(tmp_path / "vectors.safetensors")["audio"][-5 * model.frame_samples :]
    padded = np.pad(clip, ((encoder.manifest["lead_samples"], lag), (0, 0)))
    codes = encoder(padded.reshape(5 + late, 1, -1, 1), end=5)["codes"][0, late:]
    np.testing.assert_array_equal(codes, model.encode(clip))
    steps = Driver(tmp_path, "decoder")(np.pad(codes, ((0, late), (0, 0)))[:, None, None], end=5)
    assert relative_error(steps["steps"][0, lag:][: len(clip)], model.decode(codes)) < 1e-4


@pytest.mark.parametrize("runtime", ["onnx", SLOW_PT2, COREML])
def test_mimis_layout_from_pcm_to_pcm_meets_the_exports_own_vectors(small_mimi, tmp_path, runtime):
    if runtime == "coreml":
        export_coreml(small_mimi, tmp_path, CoreMLOptions("fp32"))
    else:
        (export_onnx if runtime == "onnx" else export_pt2)(small_mimi, tmp_path)
    vectors = load_file(tmp_path / "vectors.safetensors")
    encoded = Driver(tmp_path, "encoder")(vectors["audio"].reshape(12, 1, 1920, 1))
    np.testing.assert_allclose(encoded["latent"][0], vectors["latent"], rtol=0, atol=1e-4)
    assert_same_codes(encoded["codes"][0], vectors["codes"])
    audio = Driver(tmp_path, "decoder")(vectors["codes"][:, None, None])["steps"][0]
    np.testing.assert_allclose(audio, vectors["steps_out"], rtol=0, atol=1e-4)
    assert "up to 32 codes below 2048" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("runtime", ["onnx", SLOW_PT2])
def test_mini_from_the_command(mini, speech, tmp_path, runtime):
    run("export", runtime, "--model", "mini", "-o", tmp_path)
    clips = speech[: 3 * 10 * 1280, 0].reshape(3, -1)
    steps = np.array([features(tmp_path, clip).reshape(10, 8, -1) for clip in clips])
    encoded = Driver(tmp_path, "encoder")(steps.swapaxes(0, 1))
    magnitudes = Driver(tmp_path, "decoder")(encoded["codes"].swapaxes(0, 1)[:, :, None])["steps"]
    for n, clip in enumerate(clips):
        np.testing.assert_allclose(encoded["latent"][n], mini.latent(clip)[:10], atol=2e-3)
        own, state = encoded["codes"][n], mini.backend.new_state(mini.config.decoder)
        np.testing.assert_allclose(magnitudes[n], backend_decode(mini, state, own), atol=2e-3)


@pytest.mark.parametrize("runtime", ["onnx", SLOW_PT2, COREML])
def test_the_vocoders_graph_meets_the_vectors_frame_by_frame(mini, tmp_path, runtime, monkeypatch):
    monkeypatch.setattr(export_folder._Export, "signatures", lambda *_: [])  # slow to trace
    monkeypatch.setattr(guide, "_FRAMES", 64)  # until the noise loop has wrapped
    {"onnx": export_onnx, "pt2": export_pt2, "coreml": export_coreml}[runtime]("mini", tmp_path)
    vocoder = Driver(tmp_path, "vocoder")
    vectors = load_file(tmp_path / "vectors.safetensors")
    inputs = {"steps": vectors["steps_out"].reshape(64, 8, 257)}
    for history in vocoder.graph["histories"]:
        after = vectors[f"vocoder.{history['new']}"]
        inputs[history["input"]] = np.concatenate([0 * after[:1], after[:-1]])
    assert vocoder(inputs["steps"][:2, None])["audio"].shape == (1, 2 * 1280)
    assert vectors["vocoder.audio"][60:].std() > 0.005  # speech, whatever its phase
    assert "`vocoder` graph" in (tmp_path / "README.md").read_text()

    reference = LearnedPhase(mini.checkpoint.phase)
    states = [reference.new_state()]
    for steps in inputs["steps"][:-1]:
        states.append(deepcopy(states[-1]))
        reference.step(states[-1:], steps[None])
    has_one_sound = settled(reference, inputs["steps"], states)
    has_one_phasor = settled(reference, inputs["steps"], states, phasors=True)
    assert has_one_sound.sum() >= 48
    comparable = dict.fromkeys(["audio", "tail", "new_overlap"], has_one_sound)
    comparable["new_phasor"] = has_one_phasor
    streams = 2 if "streams" in vocoder.manifest["dynamic"] else 1
    for frames in np.arange(64).reshape(-1, streams):
        outputs = vocoder.predict({name: values[frames] for name, values in inputs.items()})
        for name, rows in outputs.items():
            for frame, ours in zip(frames, rows, strict=True):
                if name not in comparable or comparable[name][frame]:
                    expected = vectors[f"vocoder.{name}"][frame]
                    assert relative_error(ours, expected) <= 2e-3, (name, frame)

    def highs(audio):
        """Above 5 kHz, where all is noise, and so settled in every frame."""
        return np.fft.rfft(audio.ravel() * np.hanning(1280))[400:]

    for frame in (0, 62, 63):  # the noise loop wraps in frame 62
        outputs = vocoder.predict({name: values[[frame]] for name, values in inputs.items()})
        assert outputs["new_noise_hop"].item() == vectors["vocoder.new_noise_hop"][frame].item()
        expected = highs(vectors["vocoder.audio"][frame])
        assert relative_error(highs(outputs["audio"]), expected) <= 2e-3


@pytest.mark.long
def test_an_export_replaces_only_an_export_and_only_by_force(tmp_path):
    command = ["export", "onnx", "--model", "mini", "-o"]
    run(*command, tmp_path / "x")
    (tmp_path / "x" / "notes.txt").write_text("mine")
    assert "--force" in failure(*command, tmp_path / "x")
    assert "is not an export" in failure(*command, tmp_path, "--force")
    run(*command, tmp_path / "x", "--force")
    assert (tmp_path / "x" / "notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["x"]
