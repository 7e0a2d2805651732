"""One frame of the learned-phase vocoder, over `Ops`: for NumPy, and for every exported graph.

A network predicts how the phase steps from hop to hop and from bin to bin. One tridiagonal solve a
hop finds the phases that agree best with those steps. Noise fills the highs, and one pass of
Griffin-Lim reconciles the overlapping windows. docs/vocoder.md has the formulas.
"""

from collections.abc import Callable, Mapping
from functools import cache
from operator import itemgetter

import numpy as np

from ..arrays import Floats
from ..spec import phase as sizes
from ..spec.checkpoint import Weights
from ..spec.phase import (
    BINS,
    FFT_SAMPLES,
    FRAME_HOPS,
    FRAME_SAMPLES,
    HOP_SAMPLES,
    OVERLAP_SAMPLES,
    PAST_HOPS,
    PHASE_BINS,
)
from .ops import Complex, Ops, Value
from .postfilter import LOG_RANGE
from .vocoder_tables import (
    CONFIDENCE_RANGE,
    FIRST_NOISE_BIN,
    LEVELLED_BINS,
    MIN_ANCHOR,
    NOISE_HOPS,
    TINY,
    vocoder_postfilter,
    vocoder_tables,
)

STATE_SHAPES = {
    "past_steps": (PAST_HOPS, BINS),  # less `LOG_FLOOR`, so that zeros are silence
    "magnitude": (1, PHASE_BINS),
    "phasor": (2, PHASE_BINS),  # real parts, then imaginary parts
    "overlap": (OVERLAP_SAMPLES,),
    "noise_hop": (1,),
}
"""What a stream carries from frame to frame. Each starts as zeros."""


class VocoderGraph:
    def __init__(self, ops: Ops, weights: Weights) -> None:
        self._ops = ops
        self._weights = weights
        self._tables = vocoder_tables()
        self._postfilter = vocoder_postfilter()

    def __call__(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """From `steps` and the state, to `audio`, `tail` and the state's `new_` values."""
        ops = self._ops
        log_magnitude = ops.clip(inputs["steps"], *LOG_RANGE)
        with_past = ops.concat([inputs["past_steps"] + sizes.LOG_FLOOR, log_magnitude], 1)
        time_step, bin_step = self._network(self._features(with_past))
        magnitude = ops.exp(self._postfilter(ops, log_magnitude, FRAME_HOPS))
        lows = ops.slice(magnitude, 2, 0, PHASE_BINS)
        phasors = self._phasors(inputs, lows, time_step, bin_step)
        signal = self._synthesise(self._spectra(magnitude, phasors, inputs["noise_hop"]), inputs)

        overlap = ops.slice(signal, 1, FRAME_SAMPLES, FRAME_SAMPLES + OVERLAP_SAMPLES)
        next_hop = inputs["noise_hop"] + FRAME_HOPS
        past_steps = ops.slice(log_magnitude, 1, FRAME_HOPS - PAST_HOPS, FRAME_HOPS)
        return {
            "audio": ops.clip(ops.slice(signal, 1, 0, FRAME_SAMPLES), -1, 1),
            "tail": ops.clip(
                overlap * ops.constant(self._tables.completion[FRAME_SAMPLES:]), -1, 1
            ),
            "new_past_steps": past_steps - sizes.LOG_FLOOR,
            "new_magnitude": self._hop(lows, FRAME_HOPS - 1),
            "new_phasor": ops.concat([self._hop(part, FRAME_HOPS - 1) for part in phasors], 1),
            "new_overlap": overlap,
            "new_noise_hop": next_hop - ops.clip(next_hop - (NOISE_HOPS - 1), 0, 1) * NOISE_HOPS,
        }

    def _features(self, with_past: Value) -> Value:
        ops = self._ops
        floored = ops.clip(with_past, sizes.LOG_FLOOR, LOG_RANGE[1])
        now = ops.slice(floored, 1, PAST_HOPS, PAST_HOPS + FRAME_HOPS)
        seen = ops.slice(now, 2, 0, sizes.SEEN_BINS)
        mean = now @ ops.constant(self._tables.local_mean)
        level = ops.log(ops.exp(now) @ ops.constant(np.ones((BINS, 1))))
        features = [(seen - mean) * 1.5 + (mean - level + 5) * 0.15]
        future = [self._hop(seen, FRAME_HOPS - 1)] * max(sizes.NEIGHBOUR_HOPS)
        extended = ops.concat([ops.slice(floored, 2, 0, sizes.SEEN_BINS), *future], 1)
        for offset in sizes.NEIGHBOUR_HOPS:
            others = ops.slice(extended, 1, PAST_HOPS + offset, PAST_HOPS + offset + FRAME_HOPS)
            features.append(ops.clip(others - seen, -3, 3) * 0.5)
        columns = [ops.reshape(feature, FRAME_HOPS, sizes.SEEN_BINS, 1) for feature in features]
        return ops.reshape(ops.concat(columns, 3), FRAME_HOPS, sizes.SEEN_BINS * sizes.FEATURES)

    def _network(self, features: Value) -> tuple[Complex, Complex]:
        ops = self._ops
        channels = sizes.widths_of(self._weights).channels

        def linear(name: str, x: Value) -> Value:
            weight = ops.constant(self._weights[f"{name}.weight"].T)
            return x @ weight + ops.constant(self._weights[f"{name}.bias"])

        def taps(x: Value, starts: range) -> Value:
            return ops.concat([ops.slice(x, 2, n, n + sizes.GROUPS) for n in starts], 3)

        context = ops.gelu(linear("context", features) + ops.constant(self._weights["hop_bias"]))
        modulation = ops.reshape(linear("modulation", context), FRAME_HOPS, 1, 2 * channels)
        gain = ops.slice(modulation, 3, 0, channels)
        shift = ops.slice(modulation, 3, channels, 2 * channels)

        reach = sizes.STEM_BINS // sizes.GROUP_BINS
        groups = sizes.GROUPS + reach - 1
        width = sizes.GROUP_BINS * sizes.FEATURES
        padded = ops.pad(features, -1, sizes.STEM_MARGIN * sizes.FEATURES, 0)
        grouped = ops.reshape(ops.slice(padded, 2, 0, groups * width), FRAME_HOPS, groups, width)
        x = linear("stem", taps(grouped, range(reach))) + ops.constant(self._weights["group_bias"])
        x = ops.gelu(x) * (gain + 1) + shift
        for index, dilation in enumerate(sizes.DILATIONS):
            padded = ops.pad(x, -2, dilation, dilation)
            x = x + ops.gelu(
                linear(f"blocks.{index}", taps(padded, range(0, 3 * dilation, dilation)))
            )
        steps = ops.reshape(linear("output", x), FRAME_HOPS, PHASE_BINS, 4)
        parts = [
            ops.reshape(ops.slice(steps, 3, n, n + 1), FRAME_HOPS, PHASE_BINS) for n in range(4)
        ]
        return Complex(*parts[:2]), Complex(*parts[2:])

    def _phasors(
        self, state: Mapping[str, Value], magnitude: Value, time_step: Complex, bin_step: Complex
    ) -> Complex:
        """Turning each bin back by the sum of the steps below it makes the system real."""
        ops = self._ops
        loudest = ops.max(magnitude)
        now = magnitude / loudest
        before = ops.concat([state["magnitude"], ops.slice(magnitude, 1, 0, FRAME_HOPS - 1)], 1)
        anchor = self._odds(time_step) * now * ops.minimum(now, before / loudest) + MIN_ANCHOR
        coupling = self._odds(bin_step) * ops.constant(self._tables.coupling)
        system = PhaseSystem(ops, anchor, coupling * now * ops.shift(now, -1, PHASE_BINS))
        turn = ops.running_product(self._unit(bin_step), PHASE_BINS)
        advance = Complex(
            *map(ops.constant, (self._tables.advance.real, self._tables.advance.imag))
        )
        pull = self._unit(time_step).times(advance).scaled(anchor)

        def split(pair: Value) -> Complex:
            return Complex(self._hop(pair, 0), self._hop(pair, 1))

        # The solutions stay turned back until the end, so each pull turns the last one forward.
        first = self._unit(split(state["phasor"]))
        last_turn = [
            ops.concat([start, ops.slice(rest, 1, 0, FRAME_HOPS - 1)], 1)
            for start, rest in zip(first, turn, strict=True)
        ]
        pull = pull.times(Complex(*last_turn)).times(Complex(turn.real, turn.imag * -1))
        solved: list[Complex] = []
        for hop in range(FRAME_HOPS):
            target = Complex(self._hop(pull.real, hop), self._hop(pull.imag, hop))
            target = target.times(solved[-1]) if solved else target
            solved.append(self._unit(split(system.solve(hop, ops.concat(target, 1)))))
        return Complex(*(ops.concat(parts, 1) for parts in zip(*solved, strict=True))).times(turn)

    def _spectra(self, magnitude: Value, phasors: Complex, noise_hop: Value) -> Complex:
        ops = self._ops
        hops = noise_hop + ops.constant(np.arange(FRAME_HOPS))
        tonal = phasors.scaled(ops.constant(self._tables.tonal))
        parts = [
            ops.pad(part, -1, 0, BINS - PHASE_BINS)
            + ops.pad(ops.rows(ops.constant(noise), hops), -1, FIRST_NOISE_BIN, 0)
            for part, noise in zip(tonal, _noise_loop(), strict=True)
        ]
        carrier = Complex(*parts)
        excess = carrier.power() @ ops.constant(self._tables.levelling)
        gain = ops.slice(magnitude, 2, 0, LEVELLED_BINS) / ops.sqrt(excess)
        return carrier.scaled(ops.concat([gain, ops.slice(magnitude, 2, LEVELLED_BINS, BINS)], 2))

    def _synthesise(self, spectra: Complex, state: Mapping[str, Value]) -> Value:
        """Overlap-add, after one pass of Griffin-Lim."""
        ops = self._ops
        last_start = FRAME_SAMPLES - HOP_SAMPLES
        starts = range(0, FRAME_SAMPLES, HOP_SAMPLES)

        def overlap_add(frame: Complex) -> Value:
            pieces = ops.irfft(frame, FFT_SAMPLES) * ops.constant(self._tables.synthesis_window)
            signal = ops.pad(state["overlap"], -1, 0, FRAME_SAMPLES)
            for hop, start in enumerate(starts):
                piece = ops.reshape(self._hop(pieces, hop), FFT_SAMPLES)
                signal = signal + ops.pad(piece, -1, start, last_start - start)
            return signal

        draft = overlap_add(spectra) * ops.constant(self._tables.completion)
        windows = ops.concat([ops.slice(draft, 1, n, n + FFT_SAMPLES) for n in starts], 1)
        windows = ops.reshape(windows, FRAME_HOPS, FFT_SAMPLES)
        consistent = ops.rfft(windows * ops.constant(self._tables.window), FFT_SAMPLES)
        return overlap_add(self._unit(consistent).scaled(ops.sqrt(spectra.power())))

    def _hop(self, x: Value, hop: int) -> Value:
        return self._ops.slice(x, 1, hop, hop + 1)

    def _unit(self, z: Complex) -> Complex:
        z = Complex(z.real + TINY, z.imag)
        length = self._ops.sqrt(z.power() + 1e-30)
        return Complex(z.real / length, z.imag / length)

    def _odds(self, step: Complex) -> Value:
        square = self._ops.clip(step.power(), *(limit**2 for limit in CONFIDENCE_RANGE))
        return square / (square * -1 + 1)


class PhaseSystem:
    """For each hop, finds the `z` that minimises

        Σ anchor[k] (z[k] - target[k])²  +  Σ coupling[k] (z[k + 1] - z[k])²

    That is a symmetric tridiagonal system. Cyclic reduction solves it in seven whole-array rounds,
    each of which links bins twice as far apart. Every diagonal is rebuilt as a sum of positive
    terms, so single precision cannot cancel it to zero.

    Args:
        anchor: Positive, [streams, FRAME_HOPS, PHASE_BINS].
        coupling: The same shape, with zero for the last bin.
    """

    def __init__(self, ops: Ops, anchor: Value, coupling: Value) -> None:
        self._ops = ops
        self._rounds = []
        for span in (1 << power for power in range(PHASE_BINS.bit_length() - 1)):
            from_below = ops.shift(coupling, span, PHASE_BINS)
            diagonal = anchor + coupling + from_below
            upward, downward = coupling / diagonal, from_below / diagonal
            self._rounds.append((span, upward, downward))
            anchor = self._spread(anchor, span, upward, downward)
            coupling = coupling * ops.shift(upward, -span, PHASE_BINS)
        self._diagonal = anchor
        if ops.is_traced:  # all hops' inverses at once, so that a hop's solve is one product
            identity = ops.constant(np.eye(PHASE_BINS)[None, None])
            self._inverse = self._reduce(
                identity, lambda x: ops.reshape(x, FRAME_HOPS, 1, PHASE_BINS)
            )

    def solve(self, hop: int, pull: Value) -> Value:
        """Each row of `pull`, [streams, rows, PHASE_BINS], is an `anchor * target` for that hop."""
        ops = self._ops
        if ops.is_traced:
            inverse = ops.slice(self._inverse, 1, hop, hop + 1)
            return pull @ ops.reshape(inverse, PHASE_BINS, PHASE_BINS)
        return self._reduce(pull, itemgetter(np.s_[:, hop : hop + 1]))

    def _reduce(self, rows: Value, align: Callable[[Value], Value]) -> Value:
        """`align` makes the system's [streams, hops, bins] broadcast against `rows`."""
        for span, upward, downward in self._rounds:
            rows = self._spread(rows, span, align(upward), align(downward))
        return rows / align(self._diagonal)

    def _spread(self, x: Value, span: int, upward: Value, downward: Value) -> Value:
        """Each bin adds a share of itself to the bins `span` above and below it."""
        shift = self._ops.shift
        return x + shift(x * upward, span, PHASE_BINS) + shift(x * downward, -span, PHASE_BINS)


@cache
def _noise_loop() -> tuple[Floats, Floats]:
    """Its real and imaginary parts. The loop's start follows its end, so no frame has to wrap."""
    loop = np.resize(vocoder_tables().noise, (NOISE_HOPS + FRAME_HOPS, BINS))[:, FIRST_NOISE_BIN:]
    return loop.real.copy(), loop.imag.copy()
