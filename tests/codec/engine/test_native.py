"""The engine as the `native` backend. The shared backend tests hold it to the vectors too."""

import copy
import ctypes
import multiprocessing
import os
import threading

import numpy as np
import pytest
import torch

import make_weights
from helpers import assert_same_codes, chunks, edited_checkpoint, intelligibility, level_db
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.codec.backends import native
from tonewire.codec.dsp.resample import resample
from tonewire.codec.engine import library
from tonewire.codec.engine.program import build_program
from tonewire.codec.spec.checkpoint import write_checkpoint

pytestmark = pytest.mark.skipif(library.find() is None, reason="the engine was not built")

PRECISIONS = ["fp32", "compact", "int16", "int8", "fp16"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("folder", ["small_nano", "small_mimi"])
def test_neither_threads_nor_chunks_nor_batches_change_a_bit(
    request, monkeypatch, folder, precision
):
    path = request.getfixturevalue(folder)
    monkeypatch.setattr(native, "_HEAVY_WEIGHTS", 0)
    one, three = (codec.load(path, "native", n, precision=precision) for n in (1, 3))
    signal = make_weights.nano_signal().T[: 23 * one.frame_samples, : one.channels]
    np.testing.assert_array_equal(one.latent(signal), three.latent(signal))
    codes, decoders = one.encode(signal), [three.decoder(), three.decoder()]
    decoders[0].push(codes[:2])
    streamed = []
    for piece in chunks(codes, 5):
        for decoder in decoders:
            decoder.feed(piece)
        streamed.append(codec.drain_decoders(decoders)[1])
    np.testing.assert_allclose(np.concatenate(streamed), one.decode(codes), rtol=0, atol=1e-6)


@pytest.mark.parametrize(("precision", "error_db"), [("fp16", -60), ("int16", -60), ("int8", -30)])
def test_each_precision_is_close_to_fp32_but_not_the_same(mini, speech, precision, error_db):
    model = codec.load("mini", "native", precision=precision)
    error = level_db(model.latent(speech) - mini.latent(speech)) - level_db(mini.latent(speech))
    assert error_db - 35 < error < error_db
    assert intelligibility(speech, model.decode(model.encode(speech))) > 0.91


def test_bf16_is_a_name_for_int16(mini):
    assert codec.load("mini", precision="bf16").backend.precision == "int16"
    programs = (build_program(mini.checkpoint, name, ["decoder"]) for name in ("bf16", "int16"))
    np.testing.assert_array_equal(*programs)


def decoder_error_db(folder, precision):
    """Before any vocoder, whose phases would magnify it."""
    steps = []
    for name in ("fp32", precision):
        model = codec.load(folder, precision=name)
        codes = np.random.default_rng(0).integers(1024, size=(1, 6, model.codebooks))
        state = model.backend.new_state(model.config.decoder)
        steps.append(model.backend.decode_steps([state], codes, np.ones(codes.shape, np.float32)))
    return level_db(steps[1] - steps[0]) - level_db(steps[0])


def test_compact_goes_below_16_bits_only_where_the_loss_was_measured(small_nano, tmp_path):
    tuned, checkpoint = tmp_path / "tuned", codec.load("mini").checkpoint
    name = next(name for name in checkpoint.weights if name.startswith("decoder"))
    tuned.mkdir()
    weights = {**checkpoint.weights, name: checkpoint.weights[name] * 1.01}
    write_checkpoint(tuned, checkpoint.raw_config, weights)
    assert decoder_error_db(small_nano, "compact") < -58
    assert decoder_error_db(tuned, "compact") < decoder_error_db("mini", "compact") - 15


@pytest.mark.long
def test_compact_keeps_mimis_codes_and_its_sound(mimi_folder, speech):
    exact, compact = (codec.load(mimi_folder, precision=name) for name in ("fp32", "compact"))
    audio = resample(speech, 16000, exact.sample_rate)
    latent, codes = exact.latent(audio), exact.encode(audio)
    assert level_db(compact.latent(audio) - latent) - level_db(latent) < -74
    assert np.mean(compact.encode(audio) == codes) > 0.99
    heard = exact.decode(codes)
    assert level_db(compact.decode(codes) - heard) - level_db(heard) < -22
    assert len(build_program(exact.checkpoint, "compact", ["decoder"])) < 60e6
    in_16_bits = codec.load(mimi_folder, precision="int16").decode(codes)
    assert level_db(in_16_bits - heard) - level_db(heard) < -63


def test_a_rounded_search_picks_the_rows_that_an_exact_one_would(small_mimi, speech):
    model, reference = codec.load(small_mimi, precision="int8"), codec.load(small_mimi, "torch")
    with torch.inference_mode():
        latent = torch.tensor(model.latent(speech))
        exact = reference.backend._network.quantizer.encode(latent).numpy()
    assert_same_codes(model.encode(speech, 32), exact)


def test_a_copied_stream_goes_its_own_way_and_a_reset_one_starts_again(small_mimi, speech):
    model = codec.load(small_mimi)
    backend, codes = model.backend, model.encode(speech, model.codebooks)[None]

    def decode(state, frames):
        return backend.decode([state], codes[:, frames], np.ones_like(codes[:, frames], np.float32))

    state = backend.new_state(model.checkpoint.config.decoder)
    opening = decode(state, slice(0, 5))
    twin = copy.deepcopy(state)
    expected = decode(state, slice(5, 9))
    np.testing.assert_array_equal(decode(twin, slice(5, 9)), expected)
    library.require().tw_stream_reset(ctypes.c_void_p(state.memory.address))
    np.testing.assert_array_equal(decode(state, slice(0, 5)), opening)


def test_a_copy_of_the_priors_state_goes_its_own_way(mini, speech):
    prior, codes = mini.prior.fastest, mini.encode(speech[:16000])
    state = prior.new_state()
    prior.intervals(state, codes[:6])
    twin = copy.deepcopy(state)
    expected = prior.intervals(state, codes[6:])
    np.testing.assert_array_equal(prior.intervals(twin, codes[6:]), expected)


@pytest.mark.parametrize("folder", ["small_nano", "small_mimi", None])
def test_a_latent_decodes_as_the_codes_that_stand_for_it(request, folder):
    path = request.getfixturevalue(folder) if folder else "mini"
    model, reference = codec.load(path), codec.load(path, "torch").backend
    backend, tower = model.backend, model.checkpoint.config.decoder
    codes = np.random.default_rng(0).integers(model.codebook_size, size=(1, 4, model.codebooks))
    trust = np.ones(codes.shape, np.float32)
    quantizer = reference._network.quantizer
    with torch.inference_mode():
        latent = quantizer.decode(torch.tensor(codes), torch.tensor(trust)).numpy()
    expected = backend.decode([backend.new_state(tower)], codes, trust)
    error = backend.decode_latent([backend.new_state(tower)], latent) - expected
    assert level_db(error) < level_db(expected) - 50


def test_without_the_engine_onnx_is_the_default_and_the_prior_is_numpy(monkeypatch):
    assert codec.load("mini").backend.name == "native"
    monkeypatch.setattr(library, "find", lambda: None)
    assert codec.load("mini").backend.name == "onnx"
    prior = codec.load_prior(MINI_FOLDER)
    assert prior.fastest is prior
    with pytest.raises(codec.BackendError, match="needs a C compiler"):
        codec.load("mini", "native")


def test_the_instruction_set_can_be_forced_but_only_to_one_that_is_here(monkeypatch):
    monkeypatch.setenv("TONEWIRE_ISA", "generic")
    assert codec.load("mini").backend.isa == "generic"
    monkeypatch.setenv("TONEWIRE_ISA", "sse9")
    with pytest.raises(codec.BackendError, match="TONEWIRE_ISA='sse9': this CPU has only generic"):
        codec.load("mini")


@pytest.mark.parametrize(("heads", "backend"), [(1, "native"), (16, "native"), (32, "onnx")])
def test_other_shapes_run_on_it_or_fall_back(tmp_path, speech, heads, backend):
    def change(config):
        config["encoder_kwargs"][1].update(num_heads=heads, context_duration=0.04 * heads)

    folder = edited_checkpoint(MINI_FOLDER, tmp_path / "m", change)
    model = codec.load(folder)
    assert model.backend.name == backend
    expected = codec.load(folder, "torch").latent(speech)
    np.testing.assert_allclose(model.latent(speech), expected, atol=2e-3)


def in_a_forked_child(check):
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=lambda: os._exit(int(not check())), daemon=True)
    worker.start()
    worker.join(60)
    return worker.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_use_its_parents_model(speech):
    model = codec.load("mini", "native", threads=2)
    codes = model.encode(speech)
    assert in_a_forked_child(lambda: (model.encode(speech) == codes).all())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_another_threads_first_stream(mini, speech, monkeypatch):
    parent, build = os.getpid(), native.build_program
    packing, forked, codes = threading.Event(), threading.Event(), mini.encode(speech)

    def slow_in_the_parent(*arguments):
        if os.getpid() == parent:
            packing.set()
            forked.wait()
        return build(*arguments)

    monkeypatch.setattr(native, "build_program", slow_in_the_parent)
    model = codec.load("mini", threads=1)
    threading.Thread(target=model.encoder, daemon=True).start()
    packing.wait()
    try:
        assert in_a_forked_child(lambda: (model.encode(speech) == codes).all())
    finally:
        forked.set()
