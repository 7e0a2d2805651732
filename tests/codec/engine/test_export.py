"""`export engine`, used as its README says."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from helpers import RELEASED, failure, intelligibility, need, relative_error, run
from tonewire import codec


@pytest.mark.long
def test_the_example_compiles_and_takes_speech_from_pcm_to_pcm(tmp_path, speech):
    need("cc")
    run("export", "engine", "--model", "mini", "-o", tmp_path)
    assert load_file(tmp_path / "vectors.safetensors")["codes"].shape == (12, 16)
    (commands,) = re.findall(r"```sh\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)
    speech.tofile(tmp_path / "input.f32")
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, check=True)
    heard = np.fromfile(tmp_path / "output.f32", np.float32)
    assert len(heard) == len(speech)
    assert intelligibility(speech, heard) > 0.91


@pytest.mark.long
def test_the_example_streams_a_model_that_looks_ahead(tmp_path, seeded, speech):
    need("cc")
    run("export", "engine", "--model", seeded("snac"), "-o", tmp_path)
    (commands,) = re.findall(r"```sh\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)
    (clip := speech[8000:17000]).tofile(tmp_path / "input.f32")
    subprocess.run(["sh", "-ec", commands.replace("-O3", "-O0")], cwd=tmp_path, check=True)
    model = codec.load(seeded("snac"))
    expected = model.decode(model.encode(clip))[: len(clip), 0]
    assert relative_error(np.fromfile(tmp_path / "output.f32", np.float32), expected) < 1e-5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-m", "mini", "--precision", "int4"], "one of fp32, compact"),
        (["-m", "old"], "no learned phase"),
    ],
)
def test_what_it_cannot_export(tmp_path, options, cause):
    shutil.copytree(RELEASED / "training" / "start", tmp_path / "old")
    assert cause in failure("export", "engine", "-o", "out", *options, cwd=tmp_path)
    assert not (tmp_path / "out").exists()
