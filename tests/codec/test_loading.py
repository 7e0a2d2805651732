import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from helpers import edited_checkpoint
from tonewire import codec
from tonewire.assets import MINI_FOLDER

NAME = "decoder.0.transformer.layers.1.ffn.0.weight"


def test_what_the_models_say_of_themselves(mini, nano):
    def facts(m):
        return m.sample_rate, m.channels, m.frame_samples, m.codebooks, m.delay_samples, m.bitrate()

    assert facts(nano) == (48000, 2, 3840, 16, 0, 2000)
    assert facts(mini) == (16000, 1, 1280, 16, 352, 2000)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda t: t.pop(NAME), f"{NAME} is missing"),
        (
            lambda t: t.update({NAME: t[NAME][:5]}),
            rf"{NAME} has shape \[5, 256\], not \[768, 256\]",
        ),
        (lambda t: t.update({NAME: t[NAME] * np.float16("nan")}), "NaN"),
        (lambda t: t.update({NAME: t[NAME].astype(np.int8)}), "int8"),
        (lambda t: t.update(extra=t[NAME]), "extra has no place"),
    ],
)
def test_bad_tensors(tmp_path, edit, cause):
    with pytest.raises(codec.ModelError, match=cause):
        codec.load(edited_checkpoint(MINI_FOLDER, tmp_path / "m", tensors=edit))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (
            lambda c: c["encoder_kwargs"][1].update(gating="silu"),
            "gating = 'silu' is not implemented",
        ),
        (lambda c: c["encoder_kwargs"][1].update(causal=False), "causal = False"),
        (lambda c: c["encoder_kwargs"][1].update(weights_per_step=4), "'weights_per_step' is not"),
        (lambda c: c["encoder_kwargs"][1].update(num_heads=0), "num_heads must be a positive"),
        (lambda c: c["encoder_kwargs"][1].update(context_duration=float("nan")), "wrong type"),
        (lambda c: c["encoder_kwargs"][1].update(num_layers=1e9), "num_layers .* up to 256"),
        (lambda c: c["encoder_kwargs"][1].update(context_duration=1e15), "2 to 16,384 tokens"),
        (lambda c: c["spectral"].update(pitches=10**7), "pitches .* up to 4,096"),
        (lambda c: c["encoder_kwargs"][0].update(patch_size=3), "does not fit"),
        (lambda c: c["decoder_kwargs"].pop(), "the decoder turns a frame into"),
        (lambda c: c.update(quantizer_type="rvq"), "quantizer_type"),
        (lambda c: c.update(spectral=None), "wrong type"),
        (lambda c: c.pop("sample_rate"), "'sample_rate' is missing"),
    ],
)
def test_bad_configs(tmp_path, edit, cause):
    with pytest.raises(codec.ModelError, match=f"config.json: .*{cause}"):
        codec.load(edited_checkpoint(MINI_FOLDER, tmp_path / "m", config=edit))


def test_bad_folders(tmp_path):
    with pytest.raises(codec.ModelError, match="not a model"):
        codec.load("mimic")
    with pytest.raises(codec.ModelError, match=r"config\.json: No such file"):
        codec.load(tmp_path)
    folder = edited_checkpoint(MINI_FOLDER, tmp_path / "m")
    (folder / "model.safetensors").write_bytes(b"\x80\x04 a pickle")
    with pytest.raises(codec.ModelError, match="cannot read the weights"):
        codec.load(folder)


def test_deeply_nested_json_and_an_overlong_name_are_named(tmp_path):
    (tmp_path / "config.json").write_text("[" * 100_000)
    with pytest.raises(codec.ModelError, match=r"config\.json: not valid JSON"):
        codec.load(tmp_path)
    save_file({"a": np.zeros(1)}, tmp_path / "p", {"tonewire-prior": "[" * 100_000})
    with pytest.raises(codec.ModelError, match="not a Tonewire prior"):
        codec.load_prior(tmp_path / "p")
    with pytest.raises(codec.ModelError, match="not a model"):
        codec.load("x" * 300)
    with pytest.raises(codec.ModelError, match="prior"):
        codec.load_prior("x" * 300)


def test_a_model_pickles_by_reference_and_only_to_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(edited_checkpoint(MINI_FOLDER, tmp_path / "m").parent)
    pickled = pickle.dumps(codec.load("m", "onnx", precision="int8"))
    monkeypatch.chdir("/")
    model = pickle.loads(pickled)
    assert len(pickled) < 1000
    assert (model.name, model.backend.name, model.backend.precision) == ("m", "onnx", "int8")
    retrained = edited_checkpoint(MINI_FOLDER, tmp_path / "new", tensors=lambda t: t[NAME].fill(0))
    shutil.copy(retrained / "model.safetensors", tmp_path / "m")
    with pytest.raises(codec.ModelError, match="no longer the model that was pickled"):
        pickle.loads(pickled)


def test_a_bare_name_is_the_model_and_a_path_is_a_folder(tmp_path, monkeypatch, mini, other_folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mini").symlink_to(other_folder)
    assert codec.load("mini").fingerprint == mini.fingerprint
    assert codec.load("./mini").fingerprint != mini.fingerprint
    monkeypatch.setenv("TONEWIRE_MODEL", "./mini")
    assert codec.load().name == "other"


def test_the_fingerprint_survives_a_new_decoder(tmp_path, mini):
    folder = edited_checkpoint(MINI_FOLDER, tmp_path / "m", tensors=lambda t: t[NAME].fill(0))
    assert codec.load(folder).fingerprint == mini.fingerprint


@pytest.mark.parametrize(
    ("part", "changes"),
    [
        ("encoder.", [True, False]),
        ("quantizer.", [True, True]),
        ("decoder.", [False, True]),
        ("head.", [False, True]),
    ],
)
def test_each_direction_has_a_digest_of_the_weights_that_it_uses(tmp_path, mini, part, changes):
    def retrain(tensors):
        tensors[min(name for name in tensors if name.startswith(part))] += 0.25

    other = codec.load(edited_checkpoint(MINI_FOLDER, tmp_path / "m", tensors=retrain))
    digests = ("encoder_digest", "decoder_digest")
    assert [getattr(other, name) != getattr(mini, name) for name in digests] == changes


def test_only_the_very_weights_that_were_published_count_as_published(tmp_path, mini, nano):
    def named_mini(parent, **edits):
        return edited_checkpoint(MINI_FOLDER, tmp_path / parent / "mini", **edits)

    assert mini.is_published
    assert codec.load(named_mini("copy")).is_published
    assert not nano.is_published  # its layout, with other weights

    own_phase = named_mini("phase")
    tensors = load_file(own_phase / "phase.safetensors")
    tensors["hop_bias"] += 1
    save_file(tensors, own_phase / "phase.safetensors")
    encoder_weight = "encoder.1.input_proj.weight"
    for folder in (
        own_phase,
        named_mini("decoder", tensors=lambda t: t[NAME].fill(0)),
        named_mini("encoder", tensors=lambda t: t[encoder_weight].fill(0)),
        named_mini("config", config=lambda c: c["decoder_kwargs"][0].update(max_period=99)),
    ):
        private = codec.load(folder)
        assert (private.name, private.fingerprint) == (mini.name, mini.fingerprint)
        assert not private.is_published


@pytest.mark.long
def test_mimi_is_published_by_name_and_as_a_folder(mimi_folder):
    assert codec.load("mimi").is_published
    assert codec.load(mimi_folder).is_published


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "jax"}, "unknown backend 'jax'"),
        ({"backend": "onnx", "device": "cuda"}, "use torch"),
        ({"device": "tpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"threads": 0}, "threads"),
        ({"backend": "torch", "precision": "int8"}, "must be fp32, not .int8."),
    ],
)
def test_bad_backends(options, cause):
    with pytest.raises(codec.TonewireError, match=cause):
        codec.load("mini", **options)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(codec.TonewireError, match=r"pip install .*\[torch\]"):
        codec.load("mini", backend="torch")


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        (
            "import tonewire.server.streams.session, tonewire.codec.bitstream.twr",
            "torch asyncio websockets",
        ),
        ("from tonewire import codec; codec.load('mini').encode([0.0])", "torch huggingface_hub"),
        ("import tonewire.clients.cli.app", "torch onnxruntime websockets sounddevice matplotlib"),
    ],
)
def test_only_what_is_used_is_imported(program, unwanted):
    check = f"{program}; import sys; print(sorted(set({unwanted.split()}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"
