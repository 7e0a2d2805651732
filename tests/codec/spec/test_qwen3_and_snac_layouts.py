"""The forms in which these two checkpoints come, and those that are refused."""

import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

from helpers import edited_checkpoint
from makers import published_config
from tonewire import codec
from tonewire.codec.spec.readers import parse_config
from tonewire.codec.spec.torch_zip import read_torch_zip


def test_a_qwen3_tts_folder_holds_its_tokenizer(seeded, tmp_path):
    shutil.copytree(seeded("qwen3"), tmp_path / "speech_tokenizer")
    (tmp_path / "config.json").write_text('{"model_type": "qwen3_tts"}')
    assert codec.load(tmp_path).weights_digest == codec.load(seeded("qwen3")).weights_digest


def test_qwen3_refuses_a_tensor_that_it_has_no_place_for(seeded, tmp_path):
    extra = {"decoder.decoder.7.conv.weight": np.zeros(3, np.float32)}
    folder = edited_checkpoint(seeded("qwen3"), tmp_path / "m", tensors=lambda t: t.update(extra))
    with pytest.raises(codec.ModelError, match=r"decoder\.decoder\.7\.conv\.weight has no place"):
        codec.load(folder)


def test_snac_with_torchs_older_names_for_weight_norm(seeded, tmp_path):
    shutil.copy(seeded("snac") / "config.json", tmp_path)
    prefix = "parametrizations.weight.original"
    renamed = {
        name.replace(f"{prefix}0", "weight_g").replace(f"{prefix}1", "weight_v"): tensor
        for name, tensor in torch.load(seeded("snac") / "pytorch_model.bin").items()
    }
    torch.save(renamed, tmp_path / "pytorch_model.bin")
    assert codec.load(tmp_path).weights_digest == codec.load(seeded("snac")).weights_digest


def test_snac_loads_and_runs_without_torch(seeded):
    program = (
        "import sys; sys.modules['torch'] = None; from tonewire import codec; "
        "print(len(codec.load(sys.argv[1]).decode([[1, 2, 3]])))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, seeded("snac")]).split() == [
        b"2048"
    ]


@pytest.mark.parametrize(
    ("family", "change", "cause"),
    [
        ("snac", {"attn_window_size": 32}, "local attention of SNAC's 32 and 44 kHz"),
        ("snac", {"decoder_rates": [8, 8, 2, 4]}, "decoder_rates"),
        ("snac", {"vq_strides": [4, 3]}, "vq_strides must divide"),
        ("snac", {"decoder_dim": 100}, "decoder_dim must halve 4 times"),
        ("qwen3", {"output_sample_rate": 48_000}, "output_sample_rate = 48000 is not implemented"),
        ("qwen3", {"encoder_valid_num_quantizers": 8}, "num_quantizers = 16"),
    ],
)
def test_a_variant_is_refused_by_name(family, change, cause):
    with pytest.raises(codec.ModelError, match=cause):
        parse_config(published_config(family) | change)


def test_a_torch_zip_gives_views_and_narrow_floats_as_torch_does(tmp_path):
    whole = torch.arange(24.0).reshape(4, 6)
    tensors = {"view": whole.T[1:, ::2], "half": whole.half(), "brain": whole.bfloat16()}
    torch.save(tensors, tmp_path / "a.bin")
    for name, values in read_torch_zip(tmp_path / "a.bin").items():
        np.testing.assert_array_equal(values, tensors.pop(name).float())
    assert not tensors


def test_no_code_in_a_torch_zip_is_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesFolder()}, tmp_path / "a.bin")
    with pytest.raises(codec.ModelError, match=r"asks for \w+\.mkdir, and no code"):
        read_torch_zip(tmp_path / "a.bin")
    assert not (tmp_path / "ran").exists()


def test_a_damaged_torch_zip_is_refused(tmp_path):
    torch.save({"weight": torch.ones(100)}, whole := tmp_path / "whole.bin")
    (tmp_path / "cut.bin").write_bytes(whole.read_bytes()[:700])
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "short.bin", "w") as short:
        for name in source.namelist():
            short.writestr(name, source.read(name)[: 40 if "/data/" in name else None])
    for name in ("cut.bin", "short.bin"):
        with pytest.raises(codec.ModelError, match="cannot read the weights as torch's zip"):
            read_torch_zip(tmp_path / name)
