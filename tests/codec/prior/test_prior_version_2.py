"""Priors for wide codebooks: their file, their arithmetic, and codebooks that they do not know."""

import io
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

import mimi_oracle
from helpers import GOLDEN, chunks, serving
from tonewire import codec
from tonewire.assets import MIMI_PRIOR_FOLDER
from tonewire.clients import Client, Packet, StreamConfig
from tonewire.codec.bitstream import twr
from tonewire.codec.bitstream.packing import pack_codes
from tonewire.codec.files.formats.twr_blocks import read_blocks, write_blocks
from tonewire.codec.prior.loading import bundled_prior
from tonewire.codec.spec.prior_file import write_prior

TINY = codec.load_prior(GOLDEN / "v2-prior.safetensors")
CODES = np.arange(540)[:, None] // [3, 7, 20, 2, 1] * 337 % 2048  # it knows the first three


def reference(prior):
    """The same prior, kept out of the engine."""
    plain = codec.Prior(prior.checkpoint)
    plain.fastest = plain
    return plain


@pytest.fixture(scope="module")
def small_mimis_prior(small_mimi, tmp_path_factory):
    path = tmp_path_factory.mktemp("prior") / "prior.safetensors"
    fingerprint = codec.load(small_mimi).fingerprint
    write_prior(path, replace(TINY.checkpoint, model_fingerprint=fingerprint))
    return path


@pytest.mark.parametrize("prior", [TINY, reference(TINY)], ids=["engine", "reference"])
def test_the_golden_file_is_read_and_written_to_the_byte(prior):
    data = (GOLDEN / "v2-prior-pipe.twr").read_bytes()
    reader = twr.Reader(io.BytesIO(data).read)
    assert reader.header.prior_fingerprint == prior.fingerprint == "966aa9481d2d2dec"
    np.testing.assert_array_equal(np.concatenate([*read_blocks(reader, lambda: prior)]), CODES)

    writer = twr.Writer((again := io.BytesIO()).write, reader.header)
    write_blocks(writer, [CODES], prior, live=True)
    writer.end(reader.samples)
    assert again.getvalue() == data


def test_codebooks_past_the_priors_own_come_first_and_plain():
    coded = codec.EntropyCoder(TINY).encode(CODES[:50, :3])
    assert len(coded) < 0.6 * len(pack_codes(CODES[:50, :3], 11))
    assert codec.EntropyCoder(TINY).encode(CODES[:50]) == pack_codes(CODES[:50, 3:], 11) + coded


@pytest.mark.parametrize("data", [b"", b"\xff" * 3, b"any bytes at all" * 9])
def test_any_bytes_give_valid_codes(data):
    codes = codec.EntropyCoder(TINY).decode(data, 2, 32)
    assert codes.shape == (2, 32)
    assert 0 <= codes.min() <= codes.max() < 2048


@pytest.mark.parametrize(("version", "size"), [(1, 1024), (2, 2048), (2, 4096)])
@pytest.mark.parametrize("largest", [300, 9000, 32767])
def test_the_engine_is_exact_however_many_passes_its_products_take(version, size, largest):
    checkpoint = codec.load_prior(GOLDEN / f"v{version}-prior.safetensors").checkpoint
    checkpoint = replace(checkpoint, config=replace(checkpoint.config, codebook_size=size))
    rng = np.random.default_rng(largest)
    wild = {
        name: rng.choice([-largest, largest - 1, largest], shape).astype(np.int16)
        for name, shape in checkpoint.config.weight_shapes().items()
    }
    prior = codec.Prior(replace(checkpoint, tensors=checkpoint.tensors | wild))
    results = []
    for each in (prior, prior.fastest):
        state = each.new_state()
        results.append([each.intervals(state, CODES[:40, :3] % 1024), *each.guess(state)])
    for expected, ours in zip(*results, strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_matrices_are_stored_in_bytes_only_where_that_loses_nothing(tmp_path):
    finer = TINY.checkpoint.tensors["traits"] + np.arange(2048, dtype=np.int16)[:, None]
    checkpoint = replace(TINY.checkpoint, tensors=TINY.checkpoint.tensors | {"traits": finer})
    write_prior(tmp_path / "p", checkpoint)
    assert codec.load_prior(tmp_path / "p").fingerprint == checkpoint.fingerprint
    with safe_open(tmp_path / "p", "np") as file:
        assert [file.get_tensor(n).itemsize == 1 for n in ("vectors", "traits")] == [True, False]


def test_each_backend_predicts_as_the_exact_prior_does(
    load_on_backend, small_mimi, small_mimis_prior
):
    results = []
    for predictor in (TINY, load_on_backend(small_mimi, prior=small_mimis_prior).predictor):
        state = predictor.new_state()
        pairs = chunks(CODES[:20, :3], 2)
        steps = [(predictor.observe(state, pair), *predictor.guess(state)) for pair in pairs]
        results.append([np.array(part) for part in zip(*steps, strict=True)])
    (eos, guesses, trust), (float_eos, float_guesses, float_trust) = results
    np.testing.assert_allclose(float_eos, eos, atol=0.02)
    same = guesses == float_guesses
    assert same.mean() > 0.7
    np.testing.assert_allclose(float_trust[same], trust[same], atol=0.03)


def test_a_gap_leaves_out_the_codebooks_that_the_prior_does_not_know(
    small_mimi, small_mimis_prior, monkeypatch
):
    model = codec.load(small_mimi, prior=small_mimis_prior)
    decoder = model.decoder()
    decoder.push(np.tile(CODES[0], (4, 1)))
    decode = model.backend.decode
    given = []
    monkeypatch.setattr(model.backend, "decode", lambda *x: given.append(x[1]) or decode(*x))
    decoder.conceal()
    assert (given[0][0, 0] >= 0).tolist() == [True] * 3 + [False] * 29


@pytest.mark.parametrize("codebooks", [3, 32])
def test_wide_codes_cross_the_wire_entropy_coded(small_mimi, small_mimis_prior, codebooks):
    model = codec.load(small_mimi, prior=small_mimis_prior)
    audio = np.concatenate([mimi_oracle.speech_frames(4), np.zeros((16 * 1920, 1), np.float32)])
    sizes = []
    with serving(model) as server:
        for entropy in (False, True):
            config = StreamConfig(
                mode="encode", format="f32le", codebooks=codebooks, entropy=entropy, speech_end=True
            )
            with Client(server.url, config, prior=model.prior) as client:
                client.send_audio(audio)
                client.end()
                codes = np.concatenate([e.codes for e in client if isinstance(e, Packet)])
                sizes.append(client.bytes_received)
            np.testing.assert_array_equal(codes, model.encode(audio, codebooks))
    assert sizes[1] < sizes[0]


def test_mimis_own_prior_reads_its_golden_file_without_the_model(tmp_path):
    prior = bundled_prior("d8f467282a30a757")
    assert prior.fingerprint == "26d7b0ef5b0bdb36"
    assert (MIMI_PRIOR_FOLDER / "prior.safetensors").stat().st_size < 6e6
    for name in ("v2-mimi", "v2-mimi-entropy"):
        codec.files.decode_file(GOLDEN / f"{name}.twr", tmp_path / f"{name}.npy")
    codes = np.load(tmp_path / "v2-mimi.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "v2-mimi-entropy.npy"), codes)
    coded = codec.EntropyCoder(reference(prior)).encode(codes)
    assert coded in (GOLDEN / "v2-mimi-entropy.twr").read_bytes()
