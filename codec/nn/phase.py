"""The learned-phase vocoder in PyTorch, for whole sequences. Gradients pass through all of it.

`dsp/vocoder_graph.py` is the reference, and explains the steps.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..dsp.postfilter import LOG_RANGE, MAX_BOOST
from ..dsp.vocoder_tables import (
    CONFIDENCE_RANGE,
    LEVELLED_BINS,
    MIN_ANCHOR,
    NOISE_HOPS,
    TINY,
    vocoder_postfilter,
    vocoder_tables,
)
from ..spec import phase as sizes
from ..spec.checkpoint import Weights
from ..spec.phase import BINS, FRAME_HOPS, FRAME_SAMPLES, PAST_HOPS, PHASE_BINS

_GRADIENT_DECAY = 0.9  # for each hop back, or the recursion would make gradients explode
_MIN_SOLVED_LENGTH = 0.3  # in gradients only: near zero, a solution's phase swings wildly
_MIN_CONSISTENT_SHARE = 0.1  # likewise, of a bin's magnitude


class PhaseNetwork(nn.Module):
    """Its parameters are those of `spec.phase.tensor_shapes`."""

    def __init__(self, widths: sizes.Widths) -> None:
        super().__init__()
        channels, context = widths
        self.context = nn.Linear(sizes.SEEN_BINS * sizes.FEATURES, context)
        self.hop_bias = nn.Parameter(torch.zeros(FRAME_HOPS, context))
        self.modulation = nn.Linear(context, 2 * channels)
        self.stem = nn.Linear(sizes.STEM_BINS * sizes.FEATURES, channels)
        self.group_bias = nn.Parameter(torch.zeros(sizes.GROUPS, channels))
        self.blocks = nn.ModuleList(nn.Linear(3 * channels, channels) for _ in sizes.DILATIONS)
        self.output = nn.Linear(channels, 4 * sizes.GROUP_BINS)

    def forward(self, features: Tensor) -> Tensor:
        """[batch, hops, SEEN_BINS * FEATURES] -> [batch, hops, GROUPS, 4 * GROUP_BINS]"""
        context = self.context(features)
        hop_bias = self.hop_bias.repeat(features.shape[1] // FRAME_HOPS, 1)
        gain, shift = self.modulation(F.gelu(context + hop_bias))[:, :, None].chunk(2, -1)

        padded = F.pad(features.to(context.dtype), (sizes.STEM_MARGIN * sizes.FEATURES, 0))
        groups = padded.unfold(2, self.stem.in_features, sizes.GROUP_BINS * sizes.FEATURES)
        x = self.stem(groups[:, :, : sizes.GROUPS])
        x = F.gelu(x + self.group_bias.to(x.dtype)) * (1 + gain) + shift
        for block, dilation in zip(self.blocks, sizes.DILATIONS, strict=True):
            padded = F.pad(x, (0, 0, dilation, dilation))
            taps = [padded[:, :, : sizes.GROUPS], x, padded[:, :, 2 * dilation :]]
            x = x + F.gelu(block(torch.cat(taps, -1)))
        steps: Tensor = self.output(x)
        return steps


class Vocoder(nn.Module):
    """From log magnitudes to samples. With no `weights`, the network is untrained.

    Example:
        audio = Vocoder(checkpoint.phase)(log_magnitude)[:, config.delay_samples :]
    """

    local_mean: Tensor
    levelling: Tensor
    advance: Tensor
    coupling: Tensor
    tonal: Tensor
    noise: Tensor
    window: Tensor
    synthesis_window: Tensor
    completion: Tensor
    narrow: Tensor
    wide: Tensor
    formant_gain: Tensor
    harmonic_gain: Tensor

    def __init__(self, weights: Weights | None = None) -> None:
        super().__init__()
        if weights is None:
            self.network = PhaseNetwork(sizes.NARROW)
        else:
            with torch.device("meta"):  # draws no random weights, so the caller's seed stays
                self.network = PhaseNetwork(sizes.widths_of(weights))
            tensors = {name: torch.tensor(values) for name, values in weights.items()}
            self.network.load_state_dict(tensors, assign=True)
        for name, table in (vars(vocoder_tables()) | vars(vocoder_postfilter())).items():
            tensor = torch.tensor(table)
            real = torch.view_as_real(tensor) if tensor.is_complex() else tensor  # as `.to` needs
            self.register_buffer(name, real, persistent=False)

    def forward(self, log_magnitude: Tensor) -> Tensor:
        """[batch, the hops of whole frames, BINS] -> [batch, samples + OVERLAP_SAMPLES].

        The result is what a new stream's steps give, followed by its tail.
        """
        with_past = F.pad(log_magnitude, (0, 0, PAST_HOPS, 0), value=sizes.LOG_FLOOR)
        return self.synthesise(log_magnitude, *self.predict(with_past)).clamp(-1, 1)

    def predict(self, log_magnitude: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, PAST_HOPS + hops, BINS] -> the steps in time and between bins.

        Each is complex, [batch, hops, PHASE_BINS]. Only the layers follow an enclosing autocast.
        """
        with torch.autocast(log_magnitude.device.type, enabled=False):
            features = self._features(log_magnitude)
        steps = self.network(features).float().reshape(*features.shape[:2], PHASE_BINS, 2, 2)
        time_step, bin_step = torch.view_as_complex(steps).unbind(-1)
        return time_step, bin_step

    def synthesise(
        self, log_magnitude: Tensor, time_step: Tensor, bin_step: Tensor, noise_hop: int = 0
    ) -> Tensor:
        """The rest of `forward`, unclipped. The noise loop starts at `noise_hop`."""
        magnitude = self._postfilter(log_magnitude.clamp(*LOG_RANGE)).exp()
        phasors = self._phasors(magnitude[..., :PHASE_BINS], time_step, bin_step)
        noise_hops = noise_hop + torch.arange(magnitude.shape[1], device=magnitude.device)
        noise = torch.view_as_complex(self.noise)[noise_hops % NOISE_HOPS]
        carrier = F.pad(self.tonal * phasors, (0, BINS - PHASE_BINS)) + noise
        power = F.pad(squared(carrier) @ self.levelling, (0, BINS - LEVELLED_BINS), value=1)
        spectra = carrier * (magnitude * power.rsqrt())

        overlap = magnitude.new_zeros(len(magnitude), sizes.OVERLAP_SAMPLES)
        pieces = []
        for frame in spectra.split(FRAME_HOPS, 1):
            consistent = self.analyse(self._overlap_add(frame, overlap) * self.completion)
            wanted = _length(frame)
            frame = wanted * unit(consistent, _MIN_CONSISTENT_SHARE * wanted.detach())
            signal = self._overlap_add(frame, overlap)
            pieces.append(signal[:, :FRAME_SAMPLES])
            overlap = signal[:, FRAME_SAMPLES:]
        return torch.cat([*pieces, overlap * self.completion[FRAME_SAMPLES:]], 1)

    def analyse(self, signal: Tensor) -> Tensor:
        """The STFT: [batch, OVERLAP_SAMPLES + samples] -> complex [batch, hops, BINS]."""
        windows = signal.unfold(-1, sizes.FFT_SAMPLES, sizes.HOP_SAMPLES)
        spectra: Tensor = torch.fft.rfft(windows * self.window)
        return spectra

    def _features(self, log_magnitude: Tensor) -> Tensor:
        floored = log_magnitude.clamp(sizes.LOG_FLOOR, LOG_RANGE[1])
        now = floored[:, PAST_HOPS:]
        seen = now[..., : sizes.SEEN_BINS]
        mean = now @ self.local_mean
        features = [1.5 * (seen - mean) + 0.15 * (mean - now.logsumexp(-1, keepdim=True) + 5)]
        hops = torch.arange(now.shape[1], device=now.device)
        frame_ends = hops // FRAME_HOPS * FRAME_HOPS + FRAME_HOPS - 1
        for offset in sizes.NEIGHBOUR_HOPS:
            others = PAST_HOPS + torch.minimum(hops + offset, frame_ends)
            features.append(0.5 * (floored[:, others, : sizes.SEEN_BINS] - seen).clamp(-3, 3))
        return torch.stack(features, -1).flatten(2)

    def _postfilter(self, log_magnitude: Tensor) -> Tensor:
        power = (2 * log_magnitude).exp()
        envelope = 0.5 * (power @ self.narrow).log()
        formants = self.formant_gain * (envelope - envelope @ self.wide)
        harmonics = self.harmonic_gain * (log_magnitude - log_magnitude @ self.narrow)
        sharp = log_magnitude + (formants + harmonics).clamp(-MAX_BOOST, MAX_BOOST)
        return sharp + 0.5 * ((power @ self.wide) / ((2 * sharp).exp() @ self.wide)).log()

    def _phasors(self, magnitude: Tensor, time_step: Tensor, bin_step: Tensor) -> Tensor:
        loudest = magnitude.amax(-1, keepdim=True)
        now = magnitude / loudest
        before = F.pad(magnitude[:, :-1], (0, 0, 1, 0)) / loudest
        anchor = _odds(time_step) * now * torch.minimum(now, before) + MIN_ANCHOR
        coupling = (self.coupling * _odds(bin_step) * now)[..., :-1] * now[..., 1:]
        link = coupling * unit(bin_step)[..., :-1]
        diagonal = anchor + F.pad(coupling, (1, 0)) + F.pad(coupling, (0, 1))
        pull = anchor * torch.view_as_complex(self.advance) * unit(time_step)

        system = _PhaseSystem(anchor.detach(), link.detach())
        last = torch.ones_like(pull[:, 0])
        phasors = []
        hops = zip(pull.unbind(1), diagonal.unbind(1), link.unbind(1), strict=True)
        for hop, (hop_pull, *matrix) in enumerate(hops):
            solved = _Solve.apply(system, hop, hop_pull * last, *matrix)  # type: ignore[no-untyped-call]
            phasors.append(unit(solved, _MIN_SOLVED_LENGTH))
            last = torch.lerp(phasors[-1].detach(), phasors[-1], _GRADIENT_DECAY)
        return torch.stack(phasors, 1)

    def _overlap_add(self, spectra: Tensor, overlap: Tensor) -> Tensor:
        """One frame's [batch, FRAME_HOPS, BINS] -> [batch, FRAME_SAMPLES + OVERLAP_SAMPLES]"""
        pieces = torch.fft.irfft(spectra) * self.synthesis_window
        samples = FRAME_SAMPLES + sizes.OVERLAP_SAMPLES
        # Rows that are a hop longer than the signal put each piece a hop later than the last.
        rows = F.pad(pieces, (0, samples + sizes.HOP_SAMPLES - sizes.FFT_SAMPLES)).flatten(1)
        signal: Tensor = rows[:, : FRAME_HOPS * samples].unflatten(1, (FRAME_HOPS, samples)).sum(1)
        return signal + F.pad(overlap, (0, FRAME_SAMPLES))


class _PhaseSystem:
    """`dsp.vocoder_graph.PhaseSystem` with complex links, outside autograd."""

    def __init__(self, anchor: Tensor, link: Tensor) -> None:
        self._rounds = []
        span = 1
        while span < anchor.shape[-1]:
            strength = squared(link).sqrt()
            inverse = 1 / (anchor + F.pad(strength, (span, 0)) + F.pad(strength, (0, span)))
            upward = link * inverse[..., :-span]
            downward = link.conj() * inverse[..., span:]
            self._rounds.append((span, upward, downward))
            share = anchor * inverse
            anchor = anchor + F.pad(strength * share[..., :-span], (span, 0))
            anchor[..., :-span] += strength * share[..., span:]
            link = link[..., :-span] * upward[..., span:]
            span *= 2
        self._inverse = 1 / anchor

    def solve(self, hop: int, pull: Tensor) -> Tensor:
        for span, upward, downward in self._rounds:
            mixed = pull.clone()
            mixed[:, span:].addcmul_(upward[:, hop], pull[:, :-span])
            mixed[:, :-span].addcmul_(downward[:, hop], pull[:, span:])
            pull = mixed
        return pull * self._inverse[:, hop]


class _Solve(torch.autograd.Function):
    """One hop's solve. The matrix is Hermitian, so the gradient is a second solve with it.

    `system` already holds `diagonal` and `link`. They are passed to be given their gradients.
    """

    @staticmethod
    def forward(
        ctx: Any, system: _PhaseSystem, hop: int, pull: Tensor, diagonal: Tensor, link: Tensor
    ) -> Tensor:
        solved = system.solve(hop, pull)
        ctx.system = system
        ctx.hop = hop
        ctx.save_for_backward(solved)
        return solved

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor, Tensor]:
        (solved,) = ctx.saved_tensors
        adjoint = ctx.system.solve(ctx.hop, gradient)
        of_link = adjoint[:, 1:] * solved[:, :-1].conj() + adjoint[:, :-1].conj() * solved[:, 1:]
        return None, None, adjoint, -(adjoint.conj() * solved).real, of_link


class _Unit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, min_length: Tensor | float) -> Tensor:
        z = z + TINY
        length = _length(z)
        phasor = z * (1 / length)
        ctx.save_for_backward(phasor, length.clamp(min=min_length))
        return phasor

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        phasor, length = ctx.saved_tensors
        return (gradient - phasor * (phasor.conj() * gradient).real) * (1 / length), None


def unit(z: Tensor, min_length: Tensor | float = 1e-3) -> Tensor:
    """`z / |z|`. Its gradient is that of a `z` no shorter than `min_length`."""
    phasor: Tensor = _Unit.apply(z, min_length)  # type: ignore[no-untyped-call]
    return phasor


def squared(z: Tensor) -> Tensor:
    """`|z|²`"""
    return z.real.square() + z.imag.square()


def _length(z: Tensor) -> Tensor:
    return (squared(z) + 1e-30).sqrt()  # faster than abs, and smooth at 0


def _odds(step: Tensor) -> Tensor:
    square = _length(step).clamp(*CONFIDENCE_RANGE).square()
    return square / (1 - square)
