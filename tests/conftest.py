import os

# Before NumPy and the hub client load. No test reaches a hub unless it says so.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
ASKED_FOR_OFFLINE = os.environ.setdefault(
    "TESTS_HUB_OFFLINE", os.environ.get("HF_HUB_OFFLINE", "0")
)
os.environ["HF_HUB_OFFLINE"] = "1"
# The tests start hundreds of Python processes, and each would compile the source again.
for variable in ("TONEWIRE_MODEL", "TONEWIRE_TOKEN", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(variable, None)

import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import make_weights
import makers
from helpers import edited_checkpoint
from tonewire import codec
from tonewire.assets import MINI_FOLDER, SPEECH_CLIP
from tonewire.codec.files import read_audio
from tonewire.server import ServerConfig, serve_in_background

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Packed weights go to a folder of this run's, which its workers share."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["TONEWIRE_CACHE"] = str(shared / "cache")


@pytest.fixture(scope="session")
def speech():
    """7.1 s at 16 kHz, [samples, 1]."""
    audio, _ = read_audio(SPEECH_CLIP)
    audio.flags.writeable = False
    return audio


@pytest.fixture(scope="session")
def mini():
    return codec.load("mini", threads=1)


@pytest.fixture(scope="session")
def nano_folder(tmp_path_factory):
    """The published layout, with formula weights."""
    folder = tmp_path_factory.mktemp("models") / "formula"
    make_weights.write_nano(folder)
    return folder


@pytest.fixture(scope="session")
def nano(nano_folder):
    return codec.load(nano_folder, threads=1)


@pytest.fixture(scope="session")
def other_folder(tmp_path_factory):
    """A model like mini whose codes mean something else."""

    def change(tensors):
        tensors["quantizer.output_proj.bias"] += 0.25

    return edited_checkpoint(
        MINI_FOLDER, tmp_path_factory.mktemp("models") / "other", tensors=change
    )


@pytest.fixture(scope="session")
def small_nano(nano_folder):
    """Nano's layout with one layer a stage, and windows that wrap within five frames."""

    def shrink(config):
        for module in config["encoder_kwargs"] + config["decoder_kwargs"]:
            if module["module_type"] == "Transformer":
                module.update(num_layers=1, context_duration=0.38)

    def drop(tensors):
        for name in [name for name in tensors if re.search(r"layers\.[1-9]", name)]:
            del tensors[name]

    return edited_checkpoint(nano_folder, nano_folder.with_name("small"), shrink, drop)


@pytest.fixture(scope="session")
def small_mimi(tmp_path_factory):
    """A folder in Mimi's layout with random weights: narrow, with windows that wrap in 5 frames."""
    import mimi_oracle

    return mimi_oracle.write_small(tmp_path_factory.mktemp("models") / "small-mimi")


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """`seeded("qwen3")` or `seeded("snac")`: a folder in that layout, with the makers' results."""
    if not makers.ORACLES.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make build/oracles` has not run")
    root = tmp_path_factory.mktemp("models")
    return cache(lambda family, size="small": makers.write(family, size, root / f"{size}-{family}"))


@pytest.fixture(scope="session")
def mimi_folder():
    """Mimi's trained weights. Only a new process can leave offline mode to fetch them."""
    program = "from tonewire.codec.spec import hub; print(hub.fetch(hub.MIMI))"
    env = os.environ | {"HF_HUB_OFFLINE": ASKED_FOR_OFFLINE}
    fetch = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    if fetch.returncode:
        cause = fetch.stderr.splitlines()[-1]
        (pytest.skip if "cannot download" in cause else pytest.fail)(cause)
    return Path(fetch.stdout.strip())


@pytest.fixture(scope="session")
def recognise():
    """For each audio file, the words that OpenAI's Whisper (tiny) hears in it."""
    program = """
import sys
from transformers import pipeline
from tonewire.codec.dsp.resample import resample
from tonewire.codec.files import read_audio

whisper = pipeline("automatic-speech-recognition", "openai/whisper-tiny")
for path in sys.argv[1:]:
    print(whisper(resample(*read_audio(path), 16000)[:, 0])["text"])
"""

    def words(*paths):
        env = os.environ | {"HF_HUB_OFFLINE": ASKED_FOR_OFFLINE}
        printed = subprocess.check_output(
            [sys.executable, "-c", program, *paths], env=env, text=True
        )
        return [re.findall(r"\w+", line.lower()) for line in printed.splitlines()]

    return words


@pytest.fixture(scope="session")
def coreml_runtime(tmp_path_factory):
    """Apple's on macOS, and elsewhere the evaluator in mil.py; either with a cache of its own."""
    import mil

    cache = tmp_path_factory.mktemp("coreml-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mil.coreml, "apple_runtime", mil.runtime)
        patch.setattr(mil.coreml, "cache_folder", lambda: cache)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker converts for Core ML, and Nano's full size there is left to `-m slow`."""
    for item in items:
        if "[coreml" in item.name and "load_on_backend" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("coreml"))
            item.add_marker(pytest.mark.long)
            if item.path.name == "test_conformance.py":
                item.add_marker(pytest.mark.slow)


@pytest.fixture(
    scope="session", params=["native", "onnx", "torch", "torch-cuda", "torch-mps", "coreml"]
)
def load_on_backend(request):
    """Loads a model on each backend and device that this machine has."""
    backend, _, device = request.param.partition("-")
    if backend == "coreml":
        request.getfixturevalue("coreml_runtime")

    def load(model, **options):
        try:
            return codec.load(model, backend, threads=1, device=device or "cpu", **options)
        except codec.BackendError as error:
            if not device and (backend != "native" or os.environ.get("CI")):
                raise
            pytest.skip(str(error))

    return load


@pytest.fixture(scope="session")
def server(mini):
    with serve_in_background(
        mini, ServerConfig(port=0, max_streams=64, drain_seconds=0)
    ) as running:
        yield running


@pytest.fixture
def no_hub(tmp_path):
    """An environment in which Nano is neither cached nor to be had."""
    return {"HF_HUB_CACHE": str(tmp_path / "empty-cache")}
