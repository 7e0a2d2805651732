"""The base install, in a new environment, beside `moshi` and under that package's own pins."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from helpers import ROOT

# Their Linux wheels bring gigabytes of CUDA. Tonewire needs neither, so no pin of ours can clash.
BORROWED = ("torch", "bitsandbytes")
PROGRAM = """
import importlib.util, sys
import huggingface_hub
from tonewire import codec

assert huggingface_hub.__version__ == "0.28.1"
assert not any(map(importlib.util.find_spec, ("onnx", "onnxruntime", "torch")))
sys.path.append(sys.argv[1])
import torch
from tonewire.clients.integrations.moshi import get_mimi

print(*get_mimi("kyutai/mimi", "cpu").encode(torch.zeros(1, 1, 3840)).shape)
"""


def pins_in(report):
    (package,) = json.loads(report.read_bytes())["install"]
    lines = package["metadata"]["requires_dist"]
    return [line for line in lines if Requirement(line).name not in BORROWED]


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("mimi_folder")
def test_one_import_changes_under_the_pins_of_moshi_and_csm(tmp_path):
    for name in ("assets", "clients", "codec", "server"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    python = tmp_path / "venv" / "bin" / "python"

    def pip(*arguments):
        quick_build = os.environ | {"CFLAGS": "-O0"}
        command = [python, "-m", "pip", "--quiet", *arguments]
        subprocess.run(command, cwd=tmp_path, env=quick_build, check=True)

    pins = []
    for version in ("0.2.2", "0.2.13"):  # the one that CSM pins, and the one that we test against
        pip("install", "--dry-run", "--no-deps", "--report", "report.json", f"moshi=={version}")
        pins.append(pins_in(tmp_path / "report.json"))
    pip("install", "--no-compile", ".", "huggingface_hub==0.28.1", *pins[0])
    pip("install", "--dry-run", "tonewire", *pins[1])

    (tmp_path / "empty").mkdir()
    packages = Path(torch.__file__).parents[1]
    printed = subprocess.check_output([python, "-c", PROGRAM, packages], cwd=tmp_path / "empty")
    assert printed.split() == [b"1", b"8", b"2"]
