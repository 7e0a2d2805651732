"""The learned-phase vocoder in NumPy: the reference for its other forms.

For each frame, a network predicts how the phase steps from hop to hop and from bin to bin. One
tridiagonal solve a hop finds the phases that agree best with those steps. Noise fills the highs,
and one pass of Griffin-Lim reconciles the overlapping windows. docs/vocoder.md has the formulas.

Each hop builds on the last, so rounding errors grow into another waveform that sounds the same.
Compare two ports a frame at a time from one state, and whole clips by their spectra.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Floats
from ..spec import phase as sizes
from ..spec.checkpoint import Weights
from ..spec.phase import BINS, FRAME_HOPS, FRAME_SAMPLES, PAST_HOPS, PHASE_BINS
from .postfilter import LOG_RANGE
from .vocoder_tables import (
    CONFIDENCE_RANGE,
    LEVELLED_BINS,
    MIN_ANCHOR,
    NOISE_HOPS,
    TINY,
    Spectra,
    overlap_add,
    vocoder_postfilter,
    vocoder_tables,
)


@dataclass
class VocoderState:
    """What one stream carries from frame to frame."""

    log_magnitude: Floats = field(
        default_factory=lambda: np.full((PAST_HOPS, BINS), sizes.LOG_FLOOR, np.float32)
    )
    """The last hops, as the decoder gave them."""
    magnitude: Floats = field(default_factory=lambda: np.zeros(PHASE_BINS, np.float32))
    """The last hop, after the postfilter."""
    phasor: Spectra = field(default_factory=lambda: np.ones(PHASE_BINS, np.complex64))
    """The last hop's phase."""
    overlap: Floats = field(default_factory=lambda: np.zeros(sizes.OVERLAP_SAMPLES, np.float32))
    """The samples that the next frame's windows will add to."""
    noise_hop: int = 0


class LearnedPhase:
    """A `Synthesizer` for a model whose checkpoint has `phase` weights.

    Example:
        vocoder = LearnedPhase(checkpoint.phase)
        audio = vocoder.step([vocoder.new_state()], log_magnitude[None])[0]
    """

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._tables = vocoder_tables()
        self._postfilter = vocoder_postfilter()

    def new_state(self) -> VocoderState:
        return VocoderState()

    def step(self, states: Sequence[VocoderState], log_magnitude: Floats) -> Floats:
        """[streams, the hops of whole frames, BINS] -> [streams, samples, 1]"""
        frames = np.split(log_magnitude.clip(*LOG_RANGE), log_magnitude.shape[1] // FRAME_HOPS, 1)
        return np.concatenate([self._frame(states, frame) for frame in frames], axis=1)[..., None]

    def tail(self, state: VocoderState) -> Floats:
        """[OVERLAP_SAMPLES, 1]: a draft of the samples that no further frame will complete."""
        return (state.overlap * self._tables.completion[FRAME_SAMPLES:]).clip(-1, 1)[:, None]

    def predict(self, log_magnitude: Floats) -> tuple[Spectra, Spectra]:
        """Run the network on [streams, PAST_HOPS + FRAME_HOPS, BINS].

        Returns:
            The phase step from the last hop, less `advance`, and the step to the next bin. Each is
            [streams, FRAME_HOPS, PHASE_BINS], and its length is the network's confidence.
        """
        features = self._features(log_magnitude)
        context = _gelu(self._linear("context", features) + self._weights["hop_bias"])
        gain, shift = np.split(self._linear("modulation", context)[:, :, None], 2, axis=-1)

        padded = np.pad(features, ((0, 0), (0, 0), (sizes.STEM_MARGIN * sizes.FEATURES, 0)))
        windows = sliding_window_view(padded, sizes.STEM_BINS * sizes.FEATURES, axis=-1)
        groups = windows[:, :, :: sizes.GROUP_BINS * sizes.FEATURES][:, :, : sizes.GROUPS]
        x = _gelu(self._linear("stem", groups) + self._weights["group_bias"]) * (1 + gain) + shift
        for index, dilation in enumerate(sizes.DILATIONS):
            taps = np.zeros((*x.shape[:-1], 3, x.shape[-1]), np.float32)
            taps[:, :, dilation:, 0] = x[:, :, :-dilation]
            taps[:, :, :, 1] = x
            taps[:, :, :-dilation, 2] = x[:, :, dilation:]
            x += _gelu(self._linear(f"blocks.{index}", taps.reshape(*x.shape[:-1], -1)))
        steps = self._linear("output", x).reshape(-1, FRAME_HOPS, PHASE_BINS, 4).view(np.complex64)
        return steps[..., 0], steps[..., 1]

    def _features(self, log_magnitude: Floats) -> Floats:
        """[streams, FRAME_HOPS, SEEN_BINS * FEATURES]: each bin's shape, and how it changes."""
        floored = np.maximum(log_magnitude, np.float32(sizes.LOG_FLOOR))
        now = floored[:, PAST_HOPS:]
        seen = now[..., : sizes.SEEN_BINS]
        mean = now @ self._tables.local_mean
        level = np.log(np.exp(now).sum(axis=-1, keepdims=True))
        features = [1.5 * (seen - mean) + 0.15 * (mean - level + 5)]
        for offset in sizes.NEIGHBOUR_HOPS:
            hops = PAST_HOPS + np.minimum(np.arange(FRAME_HOPS) + offset, FRAME_HOPS - 1)
            features.append(0.5 * (floored[:, hops, : sizes.SEEN_BINS] - seen).clip(-3, 3))
        return np.stack(features, axis=-1).reshape(len(now), FRAME_HOPS, -1)

    def _linear(self, name: str, x: Floats) -> Floats:
        rows = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T
        return (rows + self._weights[f"{name}.bias"]).reshape(*x.shape[:-1], -1)

    def _frame(self, states: Sequence[VocoderState], log_magnitude: Floats) -> Floats:
        """[streams, FRAME_HOPS, BINS] -> [streams, FRAME_SAMPLES]"""
        past = np.array([state.log_magnitude for state in states])
        time_step, bin_step = self.predict(np.concatenate([past, log_magnitude], axis=1))
        magnitude = np.exp(self._postfilter(log_magnitude))
        phasors = self._phasors(states, magnitude[..., :PHASE_BINS], time_step, bin_step)

        noise_hops = np.add.outer([state.noise_hop for state in states], range(FRAME_HOPS))
        carrier = self._tables.noise[noise_hops % NOISE_HOPS]
        carrier[..., :PHASE_BINS] += self._tables.tonal * phasors
        carrier[..., :LEVELLED_BINS] /= np.sqrt(np.abs(carrier) ** 2 @ self._tables.levelling)
        spectra = carrier * magnitude

        overlap = np.array([state.overlap for state in states])
        draft = self._synthesise(spectra, overlap) * self._tables.completion
        windows = sliding_window_view(draft, sizes.FFT_SAMPLES, axis=-1)[:, :: sizes.HOP_SAMPLES]
        consistent = np.asarray(np.fft.rfft(windows * self._tables.window), np.complex64)
        signal = self._synthesise(np.abs(spectra) * _unit(consistent), overlap)

        for row, state in enumerate(states):
            state.log_magnitude[:] = log_magnitude[row, -PAST_HOPS:]
            state.magnitude[:] = magnitude[row, -1, :PHASE_BINS]
            state.phasor[:] = phasors[row, -1]
            state.overlap[:] = signal[row, FRAME_SAMPLES:]
            state.noise_hop = (state.noise_hop + FRAME_HOPS) % NOISE_HOPS
        return signal[:, :FRAME_SAMPLES].clip(-1, 1)

    def _phasors(
        self,
        states: Sequence[VocoderState],
        magnitude: Floats,
        time_step: Spectra,
        bin_step: Spectra,
    ) -> Spectra:
        """Solve hop after hop. A step counts by its confidence and the magnitudes at its ends."""
        last = np.array([state.magnitude for state in states])[:, None]
        before = np.concatenate([last, magnitude[:, :-1]], axis=1)
        loudest = magnitude.max(axis=-1, keepdims=True)
        now = magnitude / loudest
        anchor = _odds(time_step) * now * np.minimum(now, before / loudest) + MIN_ANCHOR
        coupling = (self._tables.coupling * _odds(bin_step) * now)[..., :-1] * now[..., 1:]
        system = PhaseSystem(anchor, coupling * _unit(bin_step)[..., :-1])
        pull = anchor * self._tables.advance * _unit(time_step)

        phasors = [np.array([state.phasor for state in states])]
        for hop in range(FRAME_HOPS):
            phasors.append(_unit(system.solve(hop, pull[:, hop] * phasors[-1])))
        return np.stack(phasors[1:], axis=1)

    def _synthesise(self, spectra: Spectra, overlap: Floats) -> Floats:
        pieces = np.asarray(np.fft.irfft(spectra) * self._tables.synthesis_window, np.float32)
        signal = overlap_add(pieces)
        signal[:, : sizes.OVERLAP_SAMPLES] += overlap
        return signal


class PhaseSystem:
    """For each hop, finds the `z` that minimises

        Σ anchor[k] |z[k] - target[k]|²  +  Σ |link[k]| |z[k + 1] - z[k] link[k] / |link[k]||²

    That is a Hermitian tridiagonal system. Cyclic reduction solves it in seven whole-array
    rounds, each of which links bins twice as far apart. Every diagonal is rebuilt as a sum of
    positive terms, so single precision cannot cancel it to zero.

    Args:
        anchor: Positive, [streams, hops, bins].
        link: [streams, hops, bins - 1].
    """

    def __init__(self, anchor: Floats, link: Spectra) -> None:
        self._rounds = []
        span = 1
        while span < anchor.shape[-1]:
            strength = np.abs(link)
            diagonal = anchor.copy()
            diagonal[..., span:] += strength
            diagonal[..., :-span] += strength
            upward = link / diagonal[..., :-span]
            downward = link.conj() / diagonal[..., span:]
            self._rounds.append((span, upward, downward))
            share = anchor / diagonal
            anchor = anchor.copy()
            anchor[..., span:] += strength * share[..., :-span]
            anchor[..., :-span] += strength * share[..., span:]
            link = link[..., :-span] * upward[..., span:]
            span *= 2
        self._diagonal = anchor

    def solve(self, hop: int, pull: Spectra) -> Spectra:
        """`pull` is `anchor * target` for that hop, [streams, bins]."""
        pull = pull.copy()
        for span, upward, downward in self._rounds:
            from_below = upward[:, hop] * pull[:, :-span]
            pull[:, :-span] += downward[:, hop] * pull[:, span:]
            pull[:, span:] += from_below
        return np.asarray(pull / self._diagonal[:, hop], np.complex64)


def _gelu(x: Floats) -> Floats:
    """NumPy has no erf, so this is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7."""
    size = np.abs(x)
    t = 1 / (1 + 0.231641883 * size)
    series = 0.127414796 + t * (
        -0.142248368 + t * (0.71070687 + t * (-0.72657601 + t * 0.53070271))
    )
    return np.asarray(np.maximum(x, 0) - size * t * series * np.exp(-0.5 * x * x), np.float32)


def _unit(z: Spectra) -> Spectra:
    z = z + np.float32(TINY)
    return np.asarray(z / np.maximum(np.abs(z), np.float32(TINY / 2)), np.complex64)


def _odds(step: Spectra) -> Floats:
    square = np.abs(step).clip(*CONFIDENCE_RANGE) ** 2
    return np.asarray(square / (1 - square), np.float32)
