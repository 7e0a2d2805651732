"""A model as one `torch.nn.Module`, for padded batches and for training."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..arrays import DEFAULT_CODEBOOKS, OMITTED, check_range, outside_the_codebook
from ..dsp.features import shared_analysis
from ..dsp.griffin_lim import shared_griffin_lim
from ..errors import InputError
from ..spec import lookahead
from ..spec.checkpoint import read_checkpoint
from ..spec.description import ModelConfig, TowerConfig
from ..spec.registry import ModelSpec, default_model, locate
from .float32 import exact_products
from .network import Network, Past
from .phase import Vocoder
from .straight_through import Quantized, straight_through

Lengths = Tensor | Sequence[int] | None


class Codec(Network):
    """Padded batches of audio to codes and back, on any device and in any float dtype.

    Audio is [batch, channels, samples] at `sample_rate`, and codes are [batch, codebooks, frames].
    An item of a padded batch gives what it gives alone, whatever the padding holds.

    `mini` computes its input features in NumPy, so no gradient reaches its audio. Gradients pass
    through its vocoder, but not through Griffin-Lim, which a model without a phase network uses.

    Example:
        net = Codec.load("kyutai/mimi").to("cuda")
        codes, frames = net.encode(audio, lengths, codebooks=8)
        decoded = net.decode(codes, frames)
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.config = config
        self.sample_rate = config.sample_rate
        self.channels = config.channels
        self.frame_samples = config.frame_samples
        self.codebooks = config.quantizer.codebooks
        self.default_codebooks = min(self.codebooks, DEFAULT_CODEBOOKS)
        self.codebook_size = config.quantizer.codebook_size
        self.fingerprint: str | None = None
        """Of the weights as they were loaded: compare it with what a token file records."""
        self.vocoder: Vocoder | None = None

    @classmethod
    def load(
        cls,
        model: ModelSpec | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """Load a model by its name or folder, as `codec.load` does. It comes in `eval` mode.

        Raises:
            ModelError: It is missing, damaged or cannot be downloaded.
        """
        _, folder = locate(default_model() if model is None else model)
        checkpoint = read_checkpoint(folder)
        codec = cls.from_checkpoint(checkpoint)
        codec.fingerprint = checkpoint.fingerprint
        if checkpoint.phase is not None:
            codec.vocoder = Vocoder(checkpoint.phase)
        return codec.to(device=device, dtype=dtype).eval()

    @torch.no_grad()
    def encode(
        self, audio: Tensor, lengths: Lengths = None, codebooks: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Audio to codes. The last frame is completed with zeros, as `Model.encode` does.

        Args:
            audio: Float [batch, channels, samples] in [-1, 1].
            lengths: Each item's samples, [batch]. Default: all of them.
            codebooks: Codes a frame. Default: `default_codebooks`.

        Returns:
            Int64 codes, [batch, codebooks, frames], which are 0 past an item's end; and each
            item's number of frames, [batch].

        Raises:
            InputError: A shape, a dtype, a length or `codebooks` is wrong, or a sample is NaN.
        """
        count = self._count(codebooks)
        with exact_products():
            latent, frames = self.latent(audio, lengths)
            codes = self.quantizer.encode(latent, count).mT
        return codes * _within(frames, codes.shape[2]), frames

    def decode(self, codes: Tensor, frames: Lengths = None) -> Tensor:
        """Codes to audio.

        Args:
            codes: Integers [batch, codebooks, frames]. Any value may pad an item.
            frames: Each item's frames, [batch]. Default: all of them.

        Returns:
            [batch, channels, frames * frame_samples], aligned with the audio that was encoded,
            and 0 past an item's frames.

        Raises:
            InputError: A shape, a dtype, a length or a code is wrong.
        """
        return self.decode_latent(self.embed(codes, frames), frames)

    def embed(self, codes: Tensor, frames: Lengths = None) -> Tensor:
        """Codes, as for `decode`, to the vectors that they stand for: [batch, frames, width]."""
        if codes.ndim != 3 or not 1 <= codes.shape[1] <= self.codebooks:
            shape = f"[batch, 1 to {self.codebooks} codebooks, frames]"
            raise InputError(f"codes must have shape {shape}, not {list(codes.shape)}")
        if codes.is_floating_point() or codes.dtype == torch.bool:
            raise InputError(f"codes must be integers, not {codes.dtype}")
        is_real = _within(self._lengths("frames", frames, codes), codes.shape[2])
        codes = codes.to(self._weight.device, torch.int64) * is_real
        if (wrong := codes[(codes < 0) | (codes >= self.codebook_size)]).numel():
            raise outside_the_codebook(wrong.cpu().numpy(), self.codebook_size)
        rows = F.pad(codes.mT, (0, self.codebooks - codes.shape[1]), value=OMITTED)
        latent = self.quantizer.decode(rows, torch.ones_like(rows, dtype=self._weight.dtype))
        return latent * is_real.mT

    def forward(
        self, audio: Tensor, lengths: Lengths = None, codebooks: int | None = None
    ) -> Tensor:
        """`decode(*encode(...))`, with straight-through gradients for every part.

        It is `latent`, `quantize` and `decode_latent` in turn. Call those for a commitment loss.
        """
        latent, frames = self.latent(audio, lengths)
        return self.decode_latent(self.quantize(latent, codebooks).latent, frames)

    def latent(self, audio: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor]:
        """`encode` up to the quantizer, with gradients: [batch, frames, width], and [batch]."""
        if audio.ndim != 3 or audio.shape[1] != self.channels:
            shape = f"[batch, {self.channels}, samples]"
            raise InputError(f"audio must have shape {shape}, not {list(audio.shape)}")
        if not audio.is_floating_point():
            raise InputError(f"audio must be floating point in [-1, 1], not {audio.dtype}")
        lengths = self._lengths("lengths", lengths, audio)
        audio = audio.to(lengths.device).where(_within(lengths, audio.shape[2]), 0)
        if not audio.isfinite().all():
            raise InputError("audio holds NaN or infinite samples")

        delay = self.config.delay_samples
        frames = (lengths + delay + self.frame_samples - 1) // self.frame_samples * (lengths > 0)
        most = int(frames.max()) if len(frames) else 0
        if not most:
            return self._weight.new_zeros(len(audio), 0, self.config.quantizer.in_width), frames
        late = self.config.lookahead_frames
        after = most * self.frame_samples + self.config.lookahead_samples - audio.shape[2]
        padded = F.pad(audio, (delay + self.config.lead_samples, after)).mT
        if self.config.spectral:
            analysis = shared_analysis(self.config.spectral, self.sample_rate)
            steps = torch.from_numpy(analysis.steps(padded.detach().cpu().float().numpy()))
        else:
            steps = padded.reshape(len(audio), -1, 1)  # interleaves the channels
        past = self._start(self.config.encoder, frames, most + late)
        latent, _ = self.encoder(steps.to(self._weight), past)
        return latent[:, late:] * _within(frames, most).mT, frames

    def quantize(self, latent: Tensor, codebooks: int | Tensor | None = None) -> Quantized:
        """Round [batch, frames, width] to the codebooks, with straight-through gradients.

        `codebooks` may also be a count for each item, [batch], for quantizer dropout.
        """
        counts = codebooks if isinstance(codebooks, Tensor) else self._count(codebooks)
        counts = torch.as_tensor(counts, device=latent.device).expand(len(latent))
        kept = torch.arange(self.codebooks, device=latent.device) < counts[:, None]
        return straight_through(self.quantizer, latent, kept.to(self._weight.dtype))

    def decode_latent(self, latent: Tensor, frames: Lengths = None) -> Tensor:
        """`decode` from the quantizer's result on, which is [batch, frames, width]."""
        frames = self._lengths("frames", frames, latent.mT)
        samples = latent.shape[1] * self.frame_samples
        if not latent.numel():
            return latent.new_zeros(len(latent), self.channels, samples)
        padded = F.pad(latent, (0, 0, 0, self.config.lookahead_frames))
        hidden, _ = self.decoder(padded, self._start(self.config.decoder, frames, padded.shape[1]))
        steps: Tensor = self.head(hidden)
        if self.config.spectral is None:
            audio = steps.reshape(len(latent), -1, self.channels).mT
            audio = audio.narrow(2, self.config.lookahead_samples, samples)
            return audio * _within(frames * self.frame_samples, samples)

        # A synthesizer finishes a stream's last samples apart, so each length has its own run.
        audio = steps.new_zeros(len(latent), samples)
        for count in filter(None, frames.unique().tolist()):
            members = frames == count
            signal = self._synthesize(steps[members, : count * self.config.steps_per_frame])
            audio[members, : count * self.frame_samples] = signal[:, self.config.delay_samples :]
        return audio[:, None]

    def _start(self, tower: TowerConfig, ends: Tensor, frames: int) -> Past:
        """For one step of `frames`, through whole sequences that have `ends` frames of sound."""
        if not self.config.lookahead_frames:
            return Past()
        inside = lookahead.inside([0], ends.tolist(), frames, self.config.lookahead_frames)
        noises = {
            name: torch.from_numpy(lookahead.noise(timing, [0], frames)).to(self._weight)
            for name, timing in tower.noises.items()
        }
        return Past(inside=torch.from_numpy(inside).to(self._weight), noises=noises)

    def _synthesize(self, log_magnitude: Tensor) -> Tensor:
        """[batch, hops, bins] -> [batch, delay_samples + samples], computed in float32."""
        if self.vocoder is not None:  # torch has no complex bfloat16, and hardly a complex half
            tensors = (*self.vocoder.named_parameters(), *self.vocoder.named_buffers())
            in_float32 = {name: tensor.float() for name, tensor in tensors}
            with torch.autocast(log_magnitude.device.type, enabled=False):
                signal = torch.func.functional_call(self.vocoder, in_float32, log_magnitude.float())
            return torch.as_tensor(signal).to(log_magnitude)
        assert self.config.spectral is not None
        synthesis = shared_griffin_lim(self.config.spectral, self.frame_samples)
        states = [synthesis.new_state() for _ in log_magnitude]
        body = synthesis.step(states, log_magnitude.detach().cpu().float().numpy())
        tails = np.array([synthesis.tail(state) for state in states])
        return torch.from_numpy(np.concatenate([body, tails], 1)[..., 0]).to(log_magnitude)

    @property
    def _weight(self) -> Tensor:
        """Any parameter, for the module's device and dtype."""
        return next(self.parameters())

    def _count(self, codebooks: int | None) -> int:
        count = self.default_codebooks if codebooks is None else codebooks
        return check_range("codebooks", count, 1, self.codebooks)

    def _lengths(self, name: str, given: Lengths, padded: Tensor) -> Tensor:
        """Checked against `padded`, which is [batch, any, positions]."""
        batch, _, most = padded.shape
        lengths = torch.as_tensor([most] * batch if given is None else given)
        is_whole = not lengths.is_floating_point() or not batch
        if lengths.shape != (batch,) or not is_whole or ((lengths < 0) | (lengths > most)).any():
            raise InputError(f"{name} must be {batch} integers from 0 to {most}, not {given!r:.80}")
        return lengths.to(self._weight.device, torch.int64)


def _within(lengths: Tensor, positions: int) -> Tensor:
    """[batch, 1, positions], true before each item's length."""
    return torch.arange(positions, device=lengths.device) < lengths[:, None, None]
