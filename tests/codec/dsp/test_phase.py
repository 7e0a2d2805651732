"""The learned-phase vocoder. Its graphs are tested with the exports, and its sound in test_mini."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from pesq import pesq
from safetensors.numpy import save_file

from helpers import ROOT, backend_decode, intelligibility, relative_error, settled
from tonewire import codec
from tonewire.assets import MINI_FOLDER
from tonewire.codec.dsp.griffin_lim import GriffinLim
from tonewire.codec.dsp.learned_phase import LearnedPhase
from tonewire.codec.dsp.ops import NumpyOps
from tonewire.codec.dsp.vocoder_graph import PhaseSystem
from tonewire.codec.engine import library
from tonewire.codec.nn import phase as torch_phase
from tonewire.codec.spec import phase
from tonewire.codec.spec.checkpoint import write_weights
from tonewire.codec.training.phase_losses import EnvelopeError, step_error


@pytest.fixture(scope="module")
def vocoder(mini):
    return LearnedPhase(mini.checkpoint.phase)


@pytest.fixture(scope="module")
def magnitudes(mini, speech):
    """[hops, bins], as the decoder gives them."""
    return backend_decode(mini, mini.backend.new_state(mini.config.decoder), mini.encode(speech))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(MINI_FOLDER, tmp_path / "model")


@pytest.mark.parametrize("by_inverse", [False, True])
@pytest.mark.parametrize("spread", [0, 3, 12])
def test_the_solve_is_exact_in_single_precision_however_uneven_its_weights(spread, by_inverse):
    rng = np.random.default_rng(spread)
    anchor = 10 ** -rng.uniform(0, spread, 128) * 1e-3 + 1e-9
    link = 10 ** (1 - rng.uniform(0, spread, 127))
    pull = anchor * np.exp(2j * np.pi * rng.random(128))
    coupling = np.pad(link, (0, 1))
    diagonal = anchor + np.pad(link, (1, 0)) + coupling
    matrix = np.diag(diagonal) - np.diag(link, -1) - np.diag(link, 1)
    ops = NumpyOps()
    ops.is_traced = by_inverse
    system = PhaseSystem(ops, *(np.tile(np.float32(x), (1, 8, 1)) for x in (anchor, coupling)))
    solved = [1, 1j] @ system.solve(0, np.float32([[pull.real, pull.imag]]))[0]
    assert relative_error(solved, np.linalg.solve(matrix, pull)) < 1e-4


def test_the_solves_gradient_is_right():
    def solve(anchor, link, pull):
        pad = torch.nn.functional.pad
        diagonal = anchor + pad(link.abs(), (1, 0)) + pad(link.abs(), (0, 1))
        system = torch_phase._PhaseSystem(anchor.detach()[:, None], link.detach()[:, None])
        return torch_phase._Solve.apply(system, 0, pull, diagonal, link)

    torch.manual_seed(0)
    inputs = [torch.rand(1, 8).double() + 0.1]
    inputs += [torch.randn(1, bins, dtype=torch.cdouble) for bins in (7, 8)]
    assert torch.autograd.gradcheck(solve, [x.requires_grad_() for x in inputs])


def test_torch_and_numpy_agree(mini, vocoder, magnitudes):
    excerpts = magnitudes.reshape(45, 16, -1)
    excerpts = excerpts[settled(vocoder, excerpts)]
    assert len(excerpts) >= 25
    states = [vocoder.new_state() for _ in excerpts]
    audio = vocoder.step(states, excerpts)
    expected = np.concatenate([audio, [vocoder.tail(state) for state in states]], axis=1)[..., 0]
    with torch.no_grad():
        ours = torch_phase.Vocoder(mini.checkpoint.phase)(torch.tensor(excerpts)).numpy()
    assert relative_error(ours, expected) < 2e-3


@pytest.mark.parametrize("isa", ["generic", "avx2", "avx512", "neon"])
def test_the_engine_and_numpy_agree(mini, vocoder, speech, isa, monkeypatch):
    if library.find() is None or not library.require().tw_isa(isa.encode()):
        pytest.skip(f"no engine for {isa} here")
    monkeypatch.setenv(library.ISA_VARIABLE, isa)
    backend = codec.load("mini", backend="native", threads=2).backend
    codes = mini.encode(speech).reshape(-1, 2, 16)
    trust = np.ones(codes.shape, np.float32)

    def new_states():
        states = [backend.new_state(mini.config.decoder) for _ in codes]
        for state in states:
            library.require().tw_stream_seek(state.memory.address, 61)  # where the noise wraps
        return states

    references = [vocoder.new_state() | {"noise_hop": np.float32([61 * 8])} for _ in codes]
    steps = backend.decode_steps(new_states(), codes, trust)
    rows = settled(vocoder, steps, references)
    assert rows.sum() >= 25
    expected = vocoder.step(references, steps)
    states = new_states()
    monkeypatch.delattr(LearnedPhase, "step")
    assert relative_error(backend.decode(states, codes, trust)[rows], expected[rows]) < 2e-3
    tails = np.array([backend.tail(state) for state in states])
    assert relative_error(tails[rows], np.array([*map(vocoder.tail, references)])[rows]) < 2e-3


@pytest.mark.parametrize("widths", [phase.NARROW, phase.WIDE])
def test_every_form_runs_a_network_of_either_width(mini, folder, speech, widths):
    rng = np.random.default_rng(0)
    shapes = phase.tensor_shapes(widths)
    write_weights(folder / phase.PHASE_FILE, {n: rng.normal(0, 0.05, s) for n, s in shapes.items()})
    model = codec.load(folder)
    weights = model.checkpoint.phase
    codes = mini.encode(speech)[20:21]
    steps = backend_decode(model, model.backend.new_state(model.config.decoder), codes)[None]
    vocoder = LearnedPhase(weights)
    expected = vocoder.step([vocoder.new_state()], steps)[0, :, 0]
    assert relative_error(model.decoder().push(codes)[:, 0], expected[352:]) < 2e-3
    with torch.no_grad():
        audio = torch_phase.Vocoder(weights)(torch.tensor(steps))[0, :1280].numpy()
    assert relative_error(audio, expected) < 2e-3


def test_the_network_predicts_the_phase_steps_of_real_speech(mini, speech, magnitudes):
    network = torch_phase.Vocoder(mini.checkpoint.phase).requires_grad_(False)
    true = network.analyse(torch.tensor(np.pad(speech[: 80 * 1280, 0], (352, 0))[None]))[:, 8:]
    seen = torch.tensor(magnitudes[None, 6 : 80 * 8])
    time_step, bin_step = network.predict(seen)
    assert step_error(time_step, bin_step, true, seen[:, 2:]) < 1.3
    assert step_error(0 * time_step, 0 * bin_step, true, seen[:, 2:]) == pytest.approx(2, abs=0.01)


def test_the_envelope_loss_ignores_a_gain_and_grows_with_noise(speech):
    true = torch.tensor(speech[16000:][:48000]).reshape(8, -1)
    noise = true.std() * torch.randn(true.shape, generator=torch.Generator().manual_seed(0))
    envelopes = EnvelopeError(16000, torch.device("cpu"))
    clean, some, much = (
        envelopes(2 * (true + gain * noise), true, true.var().expand(8)).mean()
        for gain in (0, 0.2, 1)
    )
    assert clean < 0.01
    assert 5 * clean < some < much / 2


def test_the_noise_does_not_ruffle_a_steady_bands_envelope(vocoder):
    audio = vocoder.step([vocoder.new_state()], np.full((1, 400, 257), -3, np.float32))[0, 1280:, 0]
    windows = np.lib.stride_tricks.sliding_window_view(audio, 512)[::160] * np.hanning(512)
    power = np.abs(np.fft.rfft(windows)) ** 2
    levelled, left = (power[:, first : first + 24].sum(axis=1) for first in (112, 180))
    assert levelled.std() / levelled.mean() < 0.5 * left.std() / left.mean()


def test_a_frame_depends_on_no_later_one_and_on_no_other_stream(vocoder, magnitudes):
    excerpts = magnitudes[80:400].reshape(20, 16, -1)
    first, *_, second = excerpts[settled(vocoder, excerpts)]
    state = vocoder.new_state()
    alone = np.concatenate([vocoder.step([state], hops[None])[0] for hops in np.split(first, 2)])
    states = [vocoder.new_state(), vocoder.new_state()]
    assert relative_error(vocoder.step(states, np.array([second, first]))[1], alone) < 2e-3


@pytest.mark.parametrize("scale", [0, 10, 1e6])
def test_any_magnitudes_give_bounded_sound_and_leave_no_lasting_harm(
    vocoder, magnitudes, speech, scale
):
    wild = np.random.default_rng(0).normal(-scale / 2, scale, (32, 257)).astype(np.float32)
    audio = vocoder.step([vocoder.new_state()], np.concatenate([wild, magnitudes[:320]])[None])[0]
    assert np.abs(audio).max() <= 1
    assert intelligibility(speech[1280:48000], audio[5 * 1280 + 352 :]) > 0.88


def test_minis_network_takes_the_multiply_adds_that_the_manual_states(mini):
    once_a_hop = ("context.weight", "modulation.weight")
    network = sum(
        weight.size * phase.FRAME_HOPS * (1 if name in once_a_hop else phase.GROUPS)
        for name, weight in mini.checkpoint.phase.items()
        if name.endswith(".weight")
    )
    assert f"the network has {network / 1e6:.1f}." in (ROOT / "docs" / "vocoder.md").read_text()


def test_a_folder_without_the_weights_keeps_griffin_lim_and_its_fingerprint(mini, folder, speech):
    (folder / phase.PHASE_FILE).unlink()
    released = codec.load(folder)
    assert (released.fingerprint, released.delay_samples) == (mini.fingerprint, mini.delay_samples)
    assert released.checkpoint.weights_digest != mini.checkpoint.weights_digest
    codes = mini.encode(speech)
    steps = backend_decode(released, released.backend.new_state(released.config.decoder), codes[:1])
    griffin_lim = GriffinLim(mini.config.spectral, 1280)
    expected = griffin_lim.step([griffin_lim.new_state()], steps[None])[0, 352:]
    assert relative_error(released.decoder().push(codes[:1]), expected) < 1e-2
    assert pesq(16000, speech[:, 0], released.decode(codes)[: len(speech), 0], "wb") > 2.15


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: weights.pop("stem.bias"), "tensor stem.bias is missing"),
        (lambda weights: weights.update(hop_bias=np.zeros(3)), r"hop_bias has shape \[3\]"),
        (lambda weights: weights.update(extra=np.zeros(3)), "extra has no place"),
        (lambda weights: weights["output.bias"].fill(np.nan), "output.bias holds NaN"),
    ],
)
def test_damaged_weights_are_refused_by_name(mini, folder, damage, message):
    weights = {name: values.copy() for name, values in mini.checkpoint.phase.items()}
    damage(weights)
    save_file(weights, folder / phase.PHASE_FILE)
    with pytest.raises(codec.ModelError, match=f"phase.safetensors: .*{message}"):
        codec.load(folder)


def test_a_file_that_is_cut_short_or_beside_another_kind_of_model_is_refused(
    mini, folder, small_nano, tmp_path
):
    other = shutil.copytree(small_nano, tmp_path / "nano")
    shutil.copy(folder / phase.PHASE_FILE, other)
    with pytest.raises(codec.ModelError, match="only a spectral model"):
        codec.load(other)
    assert not phase.fits(replace(mini.config, frame_samples=640))
    (folder / phase.PHASE_FILE).write_bytes((folder / phase.PHASE_FILE).read_bytes()[:5000])
    with pytest.raises(codec.ModelError, match=r"phase\.safetensors: cannot read"):
        codec.load(folder)
