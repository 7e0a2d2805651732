"""What is particular to the C kernel. The shared backend tests hold it to the vectors."""

import multiprocessing
import os
import threading

import numpy as np
import pytest

import make_weights
from helpers import chunks, edited_checkpoint
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.codec.backends import kernel
from tonewire.codec.backends.crew import Crew

pytestmark = pytest.mark.skipif(kernel.library() is None, reason="the kernel does not run here")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_neither_threads_nor_chunks_change_a_rows_sums_by_more_than_rounding(small_nano, precision):
    signal = make_weights.nano_signal().T[: 23 * 3840]
    one, three = (codec.load(small_nano, "native", n, precision=precision) for n in (1, 3))
    np.testing.assert_array_equal(one.latent(signal), three.latent(signal))
    decoder, codes = three.decoder(), one.encode(signal)
    streamed = np.concatenate([decoder.push(piece) for piece in chunks(codes, 5)])
    np.testing.assert_allclose(
        streamed, one.decode(codes), atol=1e-5 if precision == "fp32" else 1e-3
    )


@pytest.mark.parametrize(("count", "most"), [(1, 1), (4, 1), (33, 96), (1000, 96), (7, None)])
def test_a_crew_covers_a_range_once(count, most):
    done = []
    Crew(3).share(lambda first, n: done.extend(range(first, first + n)), count, most)
    assert sorted(done) == [*range(count)]


def test_a_stalled_thread_leaves_the_other_pieces_to_the_rest():
    done, rest_done = [], threading.Event()

    def job(first, _):
        assert first or rest_done.wait(30)
        done.append(first)
        if len(done) == 9:
            rest_done.set()

    Crew(2).share(job, 10, 1)
    assert done == [*range(1, 10), 0]


def test_without_the_kernel_onnx_is_the_default(monkeypatch):
    assert codec.load("mini").backend.name == "native"
    monkeypatch.setattr(kernel, "library", lambda: None)
    assert codec.load("mini").backend.name == "onnx"
    with pytest.raises(codec.BackendError, match="AVX2, and a C compiler"):
        codec.load("mini", "native")


@pytest.mark.parametrize(("heads", "backend"), [(1, "native"), (16, "native"), (32, "onnx")])
def test_other_shapes_run_on_it_or_fall_back(tmp_path, speech, heads, backend):
    def change(config):
        config["encoder_kwargs"][1].update(num_heads=heads, context_duration=0.04 * heads)

    folder = edited_checkpoint(MINI_FOLDER, tmp_path / "m", change)
    model = codec.load(folder)
    assert model.backend.name == backend
    expected = codec.load(folder, "torch").latent(speech)
    np.testing.assert_allclose(model.latent(speech), expected, atol=2e-3)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_use_its_parents_model(speech):
    model = codec.load("mini", "native", threads=2)
    codes = model.encode(speech)
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int((model.encode(speech) != codes).any())), daemon=True
    )
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
