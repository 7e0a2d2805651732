"""Every build of the engine against the vectors: this CPU's instruction sets, ARM's under qemu,
WebAssembly under Node, and some with ASan and UBSan. The Makefile builds them around run.c."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest

import make_weights
import mimi_oracle
from helpers import (
    CONFORMANCE,
    GOLDEN,
    RELEASED,
    ROOT,
    assert_codes_equal_but_for_ties,
    backend_decode,
    intelligibility,
    level_db,
    need,
)
from tonewire import codec
from tonewire.codec.arrays import with_omitted
from tonewire.codec.backends import create_backend
from tonewire.codec.engine import blocks, library, precisions
from tonewire.codec.engine.precisions import Towers
from tonewire.codec.engine.prior import prior_program
from tonewire.codec.engine.program import PRECISIONS, model_program
from tonewire.codec.engine.storage import Pairs, Storage
from tonewire.codec.engine.writer import ProgramWriter
from tonewire.codec.spec.readers import parse_config

pytestmark = [
    pytest.mark.xdist_group("engine-builds"),
    pytest.mark.skipif(library.find() is None, reason="the engine was not built"),
    pytest.mark.timeout(900),
]

HOST_ISAS = ["generic", "avx2", "avx512f", "avx512vnni"]
ARM_CORES = {"neon": "cortex-a72", "neondot": "neoverse-n1"}
SLOW_ISAS = {"generic": 4, "neon": 2, "neondot": 2, "avx512f": 4, "avx512vnni": 4}
"""With the frames of Nano that each runs. In floats, the AVX-512 builds are the same code."""


@cache
def built(name, *tools):
    for tool in tools:
        need(tool)
    make = ["make", "-s", f"build/engine/{name}", f"LIBRARY={library.find()._name}"]
    subprocess.run(make, cwd=ROOT, check=True)
    return ROOT / "build" / "engine" / name


@dataclass(frozen=True)
class Build:
    command: list
    isa: str

    def run(self, program, mode, number, data=b""):
        env = os.environ | {"ASAN_OPTIONS": "allocator_may_return_null=1"}
        with tempfile.NamedTemporaryFile() as stored, tempfile.TemporaryFile() as given:
            stored.write(program), stored.flush(), given.write(data), given.seek(0)
            with tempfile.TemporaryFile() as out:  # Node's WASI cannot wait for a full pipe
                command = [*self.command, stored.name, self.isa, mode, str(number)]
                subprocess.run(command, stdin=given, stdout=out, env=env, check=True)
                out.seek(0)
                return out.read()

    def encode(self, checkpoint, audio, precision="fp32"):
        """The latent and the codes."""
        quantizer, program = checkpoint.config.quantizer, model_program(checkpoint, precision)
        out = self.run(program, "encode", 3, audio.astype("<f4").tobytes())
        rows = np.frombuffer(out, "<i4").reshape(-1, quantizer.codebooks + quantizer.in_width)
        return rows[:, quantizer.codebooks :].view("<f4"), rows[:, : quantizer.codebooks]

    def decode(self, checkpoint, codes, precision="fp32", mode="steps", frames=3):
        rows = with_omitted(codes, checkpoint.config.quantizer.codebooks).astype("<i4")
        out = self.run(model_program(checkpoint, precision), mode, frames, rows.tobytes())
        return np.frombuffer(out, "<f4")


def on_arm(core, isa):
    runner = built("run-neon", "aarch64-linux-gnu-gcc")
    return Build([need("qemu-aarch64"), "-cpu", core, runner], isa)


@pytest.fixture(
    scope="module",
    params=[
        *HOST_ISAS,
        *(pytest.param(isa, marks=pytest.mark.long) for isa in (*ARM_CORES, "wasm")),
    ],
)
def build(request):
    isa = request.param
    if isa in ARM_CORES:
        return on_arm(ARM_CORES[isa], isa)
    if isa == "wasm":
        # Node 20's fast calls into WASI crash if they start a garbage collection.
        node = [
            need("node"),
            "--no-warnings",
            "--no-turbo-fast-api-calls",
            ROOT / "tests" / "codec" / "engine" / "wasi.mjs",
        ]
        return Build([*node, built("run.wasm", "clang", "wasm-ld")], isa)
    if not library.find().tw_isa(isa.encode()):
        pytest.skip(f"this CPU lacks {isa}")
    return Build([built("run", "cc")], isa)


@pytest.fixture(scope="module", params=["generic", "avx2", "avx512"])
def sanitized(request):
    if library.find().tw_isa(request.param.encode()):
        return Build([built("run-sanitized", "clang")], request.param)
    if request.param != "avx512":
        pytest.skip(f"this CPU lacks {request.param}")
    return Build([built("run-wide", "clang")], "generic")  # AVX-512's sizes, in plain C


def assert_close(ours, expected, tolerance):
    np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance)


def test_nanos_conformance_vectors(build, nano):
    vectors, frames = np.load(CONFORMANCE / "nano-vectors.npz"), SLOW_ISAS.get(build.isa, 1000)
    expected, margin = vectors["codes"].T[:frames], vectors["margin"].T[:frames]
    latent, codes = build.encode(nano.checkpoint, make_weights.nano_signal().T[: frames * 3840])
    assert_close(latent.T[::7], vectors["latent"][:, :frames], 2e-4)
    assert_codes_equal_but_for_ties(codes, expected, margin)
    audio = build.decode(nano.checkpoint, expected, mode="decode").reshape(-1, 2).T[:, ::37]
    assert_close(audio, vectors["audio_16"][:, : audio.shape[1]], 1.5e-5)


def test_minis_released_values_and_its_voice(build, mini, speech):
    released = np.load(RELEASED / "mini.npz")
    latent, codes = build.encode(mini.checkpoint, speech[: 22 * 1280])
    assert_close(latent[:, ::5], released["latent"][:22], 2e-3)
    assert_codes_equal_but_for_ties(codes, released["codes"][:22], released["margin"][:22])
    magnitudes = build.decode(mini.checkpoint, released["codes"][:22]).reshape(-1, 257)[::11]
    assert_close(magnitudes, released["log_magnitudes_16"][:16], 2e-3)
    heard = build.decode(mini.checkpoint, codes, mode="decode")[352:]
    assert intelligibility(speech[: len(heard)], heard) > 0.9


def test_mimis_layout_against_the_oracle(build, small_mimi):
    checkpoint, expected = codec.load(small_mimi).checkpoint, mimi_oracle.expected(small_mimi, 24)
    codes = build.encode(checkpoint, expected.signal)[1]
    assert_codes_equal_but_for_ties(codes, expected.codes, expected.margin)
    assert_close(build.decode(checkpoint, expected.codes), expected.audio[:, 0], 1e-4)


@pytest.fixture(scope="module", params=["qwen3", "snac"])
def model_with_units(request, seeded):
    return codec.load(seeded(request.param) / ("noisy" if request.param == "snac" else ""), "onnx")


def check_units(build, model, speech):
    config, backend = model.config, model.backend
    audio = speech[8000:][: 5 * config.frame_samples]
    latent, codes = backend.encode(
        [backend.new_state(config.encoder)], audio[None], model.codebooks
    )
    steps = backend_decode(model, backend.new_state(config.decoder), codes[0]).ravel()
    for precision, error_db in (("fp32", -100), ("compact", -55)):
        ours = build.encode(model.checkpoint, audio, precision)[0]
        assert level_db(ours - latent[0]) - level_db(latent) < error_db
        ours = build.decode(model.checkpoint, codes[0], precision)
        assert level_db(ours - steps) - level_db(steps) < error_db


def test_qwen3s_and_snacs_blocks_give_what_onnx_does(build, model_with_units, speech):
    check_units(build, model_with_units, speech)


@pytest.mark.long
def test_qwen3s_and_snacs_blocks_under_the_sanitizers(sanitized, model_with_units, speech):
    check_units(sanitized, model_with_units, speech)


@pytest.mark.parametrize(
    ("precision", "error_db"), [("fp16", -55), ("int8", -25), ("compact", -60)]
)
def test_every_precision_runs_everywhere(build, small_mimi, precision, error_db):
    model, signal = codec.load(small_mimi), mimi_oracle.speech_frames(7)
    exact, rounded = model.latent(signal), build.encode(model.checkpoint, signal, precision)[0]
    assert error_db - 30 < level_db(rounded - exact) - level_db(exact) < error_db


@pytest.fixture
def grouped_model(small_mimi, monkeypatch):
    """Small, and yet `compact` gives it weights of 4 bits and of 8."""
    encoder, _, decoder = PRECISIONS["compact"]
    monkeypatch.setitem(PRECISIONS, "compact", Towers(encoder, replace(decoder, min_weights=0)))
    monkeypatch.setattr(precisions, "_WIDE_STAGE", 0)
    monkeypatch.setattr(precisions, "_COARSE_CODEBOOKS", 2)
    sizes = {"hidden_size": 64, "upsample_groups": 64, "num_attention_heads": 2, "head_dim": 32}
    sizes |= {
        "num_key_value_heads": 2,
        "codebook_dim": 64,
        "vector_quantization_hidden_dimension": 64,
    }
    return odd_mimi(
        small_mimi, upsampling_ratios=[3, 2], num_filters=8, intermediate_size=576, **sizes
    )


def check_grouped_weights(build, checkpoint):
    """`generic` widens them in plain C, so its own error is that of rounding the weights."""
    codes = np.random.default_rng(0).integers(1024, size=(11, 3))
    plain = Build([built("run", "cc")], "generic")
    exact, rounded = (plain.decode(checkpoint, codes, name) for name in ("fp32", "compact"))
    assert -30 < level_db(rounded - exact) - level_db(exact) < -15
    live, file = (build.decode(checkpoint, codes, "compact", frames=n) for n in (1, 11))
    np.testing.assert_array_equal(live, file)
    assert level_db(live - rounded) - level_db(rounded) < -45


def test_grouped_weights_give_what_plain_c_does_in_any_chunks(build, grouped_model):
    check_grouped_weights(build, grouped_model)


@pytest.mark.long
def test_grouped_weights_under_the_sanitizers(sanitized, grouped_model):
    check_grouped_weights(sanitized, grouped_model)


@pytest.mark.long
def test_arms_extensions_are_used_only_on_a_core_that_has_them(grouped_model):
    codes = np.ones((2, 3), int)
    for isa, core in ARM_CORES.items():
        chosen, forced = (
            on_arm(core, name).decode(grouped_model, codes, "compact") for name in ("", isa)
        )
        np.testing.assert_array_equal(chosen, forced)
    with pytest.raises(subprocess.CalledProcessError, match="exit status 1"):
        on_arm(ARM_CORES["neon"], "neondot").decode(grouped_model, codes)


def convolved(build, tokens, weight, group, frames):
    """By a program that looks each of `tokens` up, and then has one convolution in 16-bit pairs."""
    count, width = tokens.shape
    out = ProgramWriter(b"TWEM")
    out.words(8000, 1, 1, 0, 1, count, 1)
    out.words(0, 2, blocks.Kind.LOOKUP, width, 0)
    out.table(tokens, Storage.FLOAT32)
    out.words(width)
    blocks.Convolution(weight, Pairs(group), taps=weight.shape[1] // width).write(out)
    out.words(0, 0)
    steps = build.run(out.finish(), "steps", frames, np.arange(count, dtype="<i4").tobytes())
    return np.frombuffer(steps, "<f4").reshape(count, -1)


def check_pairs(build, width, taps, group):
    """Tokens of any loudness: silent ones, lone peaks, and ones that match a row of weights, which
    make the largest sums there can be."""
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(37, taps * width)).astype(np.float32)
    weight[:2] = [[1], [-1]]
    weight[2, 1:] = 0
    tokens = np.concatenate([weight[:7].reshape(-1, width), rng.normal(size=(9, width))])
    tokens = np.concatenate([tokens * 1e-9, 0 * tokens[:taps], tokens * 1e9]).astype(np.float32)
    padded = np.pad(tokens.astype(float), ((taps - 1, 0), (0, 0)))
    rows = np.hstack([padded[tap:][: len(tokens)] for tap in range(taps)])
    live, file = (convolved(build, tokens, weight, group, frames) for frames in (1, 100))
    np.testing.assert_array_equal(live, file)
    largest = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weight, axis=1))
    assert (np.abs(file - rows @ weight.T) <= 4e-4 * largest).all()


PAIR_SHAPES = [(2, 1, 16), (38, 3, 64), (64, 3, 64), (96, 7, 32), (600, 1, 256), (512, 2, 512)]


@pytest.mark.parametrize(("width", "taps", "group"), PAIR_SHAPES)
def test_no_signal_overflows_a_product_of_pairs(build, width, taps, group):
    check_pairs(build, width, taps, group)


@pytest.mark.long
def test_pairs_under_the_sanitizers(sanitized):
    for shape in PAIR_SHAPES:
        check_pairs(sanitized, *shape)


def test_a_released_program_with_every_storage_gives_what_it_did(build):
    """Release b02d80c wrote it, with its float storages in the encoder and its integer ones in the
    decoder, and computed these results on AVX2."""
    program, then = (GOLDEN / "v2-program.twe").read_bytes(), np.load(GOLDEN / "v2-program.npz")
    encoded = np.frombuffer(build.run(program, "encode", 3, then["audio"].tobytes()), "<f4")
    latent = encoded.reshape(len(then["latent"]), -1)[:, 2:]
    assert level_db(latent - then["latent"]) - level_db(latent) < -70
    heard = np.frombuffer(build.run(program, "decode", 3, then["codes"].tobytes()), "<f4")
    assert level_db(heard - then["heard"]) - level_db(heard) < -45


def test_the_prior_to_the_bit(build, mini, speech):
    tiny = codec.load_prior(GOLDEN / "v1-prior.safetensors")
    past_the_wrap = np.arange(530)[:, None] // [3, 7, 20] * 337 % 1024
    for prior, codes in (
        (tiny, past_the_wrap),
        (codec.load_prior(GOLDEN / "v3-prior.safetensors"), past_the_wrap),
        (codec.load_prior(GOLDEN / "v2-prior.safetensors"), 2 * past_the_wrap[:60] + 1),
        (mini.prior, mini.encode(speech[:9000])),
        (codec.load_prior("recurrent"), mini.encode(speech[:30000])),
    ):
        program, data = prior_program(prior.checkpoint), codes.astype("<i4").tobytes()
        out = build.run(program, "intervals", codes.shape[1], data)
        assert out == prior.intervals(prior.new_state(), codes).astype("<i8").tobytes()


def with_random_weights(checkpoint, raw):
    config, rng = parse_config(raw), np.random.default_rng(0)
    weights = {
        name: rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        for name, shape in config.tensor_shapes().items()
    }
    return replace(checkpoint, raw_config=raw, config=config, weights=weights)


def odd_mimi(small_mimi, **sizes):
    raw = json.loads((small_mimi / "config.json").read_text())
    raw.update(intermediate_size=37, sliding_window=3, num_hidden_layers=1, codebook_size=1024)
    raw.update(num_quantizers=3, codebook_dim=5, vector_quantization_hidden_dimension=5)
    return with_random_weights(codec.load(small_mimi).checkpoint, raw | sizes)


def odd_mini(mini, fft_samples):
    raw = json.loads(json.dumps(mini.checkpoint.raw_config))
    raw["spectral"].update(mel_bands=7, fine_bins=13, pitches=19, pitch_width=3)
    raw["spectral"].update(voicing_bands=2, formant_bands=11, fft_samples=fft_samples)
    stages = [m for m in raw["encoder_kwargs"] + raw["decoder_kwargs"] if "d_model" in m]
    widths = [(82, 3), (12, 7), (9, 20), (5, fft_samples + 12)]
    for stage, (inputs, outputs) in zip(stages, widths, strict=True):
        stage.update(input_dimension=inputs, output_dimension=outputs, num_layers=1)
        stage.update(d_model=48, num_heads=1, dim_feedforward=70, context_duration=0.24)
    raw["quantizer_kwargs"].update(input_dim=7, output_dim=9, rvq_dim=6)
    raw["quantizer_kwargs"].update(num_quantizers=3, codebook_dim=3)
    checkpoint = with_random_weights(mini.checkpoint, raw)
    return checkpoint if fft_samples == 512 else replace(checkpoint, phase=None)


@pytest.fixture(scope="module")
def winograd_model(small_mimi):
    """Just wide and long enough for Winograd's method, with two taps and with three."""
    return odd_mimi(small_mimi, upsampling_ratios=[17, 2, 2], num_filters=32)


@pytest.fixture(scope="module", params=["spectral", "another STFT", "convolutional"])
def odd_model(request, mini, small_mimi):
    """Small, with as few round sizes as the engine allows."""
    if request.param == "convolutional":
        sizes = {"num_filters": 3, "compress": 3, "kernel_size": 5}
        return odd_mimi(small_mimi, upsampling_ratios=[7, 5, 3], **sizes)
    return odd_mini(mini, 512 if request.param == "spectral" else 384)


def test_winograds_method_gives_what_the_plain_product_does(
    build, winograd_model, speech, monkeypatch
):
    def both_ways(codes=None):
        latent, own = build.encode(winograd_model, speech[8000:][: 5 * 136])
        return latent, build.decode(winograd_model, own if codes is None else codes), own

    *fast, codes = both_ways()
    monkeypatch.setattr(blocks, "_MIN_FAST_ROWS", 10_000)
    for ours, plain in zip(fast, both_ways(codes), strict=False):
        assert -150 < level_db(ours - plain) - level_db(plain) < -105


def check_winograd_in_pairs(build, checkpoint):
    codes = np.random.default_rng(0).integers(1024, size=(3, 3))
    exact, rounded = (build.decode(checkpoint, codes, name) for name in ("fp32", "int16"))
    assert -90 < level_db(rounded - exact) - level_db(exact) < -55


def test_winograds_method_in_16_bits_stays_close(build, winograd_model):
    check_winograd_in_pairs(build, winograd_model)


@pytest.mark.long
def test_winograds_method_in_16_bits_under_the_sanitizers(sanitized, winograd_model):
    check_winograd_in_pairs(sanitized, winograd_model)


@pytest.mark.long
def test_odd_shapes_under_the_sanitizers(sanitized, odd_model, speech):
    config, reference = odd_model.config, create_backend(odd_model, "torch", 1, "cpu", "fp32", None)
    audio = speech[8000:][: 14 * config.frame_samples]
    padded = np.pad(audio, ((config.delay_samples, 0), (0, 0)))[None]
    latent, codes = reference.encode([reference.new_state(config.encoder)], padded, 3)
    trust = np.ones(codes.shape, np.float32)
    steps = reference.decode_steps([reference.new_state(config.decoder)], codes, trust).ravel()
    for precision, error_db in zip(PRECISIONS, (-80, -40, -40, -15, -40), strict=True):
        ours = sanitized.encode(odd_model, audio, precision)[0]
        assert level_db(ours - latent[0]) - level_db(latent) < error_db
        ours = sanitized.decode(odd_model, codes[0], precision)
        assert level_db(ours - steps) - level_db(steps) < error_db


def load_damaged(program, count):
    """How many of the damaged copies loaded. One instruction set will do: they share the loader."""
    build = Build([built("run-sanitized", "clang")], library.instruction_set())
    return int(build.run(program, "damage", count))


@pytest.mark.long
def test_damaged_programs_are_refused_or_harmless(odd_model):
    assert 1 < load_damaged(model_program(odd_model, "int8"), 100) < 85


@pytest.mark.long
@pytest.mark.parametrize("precision", ["fp32", "int16"])
def test_damaged_winograd_convolutions_are_refused_or_harmless(winograd_model, precision):
    assert 1 < load_damaged(model_program(winograd_model, precision), 40) < 35


@pytest.mark.long
def test_damaged_units_are_refused_or_harmless(model_with_units):
    assert 1 < load_damaged(model_program(model_with_units.checkpoint, "compact"), 30) < 27


@pytest.mark.long
def test_damaged_grouped_weights_are_refused_or_harmless(grouped_model):
    assert 1 < load_damaged(model_program(grouped_model, "compact"), 60) < 55


@pytest.mark.long
@pytest.mark.parametrize("version", [1, 2, 3])
def test_damaged_priors_are_refused_or_harmless(version):
    program = prior_program(codec.load_prior(GOLDEN / f"v{version}-prior.safetensors").checkpoint)
    assert 1 < load_damaged(program, 200) < 180


@pytest.mark.parametrize("name", ["engine.wasm", "prior.wasm"])
def test_the_committed_webassembly_is_built_from_these_sources(name):
    fresh = built(name, "clang-14", "wasm-ld").read_bytes()
    assert fresh == (ROOT / "clients" / "web" / name).read_bytes(), "run: make wasm"
