import os

# Before NumPy and the hub client load. No test reaches a hub unless it says so.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"
for variable in ("TONEWIRE_MODEL", "TONEWIRE_TOKEN"):
    os.environ.pop(variable, None)

import pytest
from hypothesis import settings

import make_weights
from helpers import edited_checkpoint
from tonewire import codec
from tonewire.assets import MINI_FOLDER, SPEECH_CLIP
from tonewire.codec.files import read_audio
from tonewire.server import ServerConfig, serve_in_background

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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


@pytest.fixture(scope="session", params=["onnx", "torch", "torch-cuda", "torch-mps"])
def load_on_backend(request):
    """Loads a model on each backend and device that this machine has."""
    backend, _, device = request.param.partition("-")

    def load(model):
        try:
            return codec.load(model, backend, threads=1, device=device or "cpu")
        except codec.BackendError as error:
            if not device:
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
