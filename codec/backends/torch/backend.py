"""The reference backend: the modules of `nn`, run eagerly on a CPU, CUDA or MPS device."""

import torch
from torch import Tensor

from ...arrays import Codes, Floats
from ...nn.network import Network
from ...spec.checkpoint import Checkpoint
from ...spec.description import TowerConfig
from ...spec.predictor import Predictor
from ...spec.prior_file import PriorCheckpoint
from ..interface import Backend, cpu_batch_streams, frames_in
from .caches import States, Tensors, new_cache, step
from .devices import find_device, running_on
from .prior import TorchPredictor

_GPU_BATCH_STREAMS = 32


class TorchBackend(Backend[Tensors]):
    name = "torch"
    precision = "fp32"

    def __init__(self, checkpoint: Checkpoint, threads: int | None, device: str) -> None:
        super().__init__(checkpoint)
        self._device = find_device(device)
        if threads is not None:
            torch.set_num_threads(threads)  # torch has only this process-wide setting
        with running_on(self._device):
            self._network = Network.from_checkpoint(checkpoint).to(self._device)
        self._lookahead = checkpoint.config.lookahead_frames
        on_cpu = device == "cpu"
        self.batch_streams = cpu_batch_streams(checkpoint.config) if on_cpu else _GPU_BATCH_STREAMS
        self.step_frames = frames_in(128, checkpoint.config)

    def decode_steps(self, states: States, codes: Codes, trust: Floats) -> Floats:
        with running_on(self._device):
            latent = self._network.quantizer.decode(self._tensor(codes), self._tensor(trust))
            return self._decoder_steps(states, latent)

    def latent_steps(self, states: States, latent: Floats) -> Floats:
        with running_on(self._device):
            return self._decoder_steps(states, self._tensor(latent))

    def _decoder_steps(self, states: States, latent: Tensor) -> Floats:
        hidden = step(self._network.decoder, states, latent, latent.shape[1], self._lookahead)
        steps: Floats = self._network.head(hidden).cpu().numpy()
        return steps

    def predictor(self, prior: PriorCheckpoint) -> Predictor:
        return TorchPredictor(prior, self._device)

    def encode(self, states: States, audio: Floats, codebooks: int) -> tuple[Floats, Codes]:
        steps = self._front_end.steps(audio)
        frames = steps.shape[1] // self._config.steps_per_frame
        with running_on(self._device):
            latent = step(
                self._network.encoder, states, self._tensor(steps), frames, self._lookahead
            )
            codes = self._network.quantizer.encode(latent, codebooks)
            return latent.cpu().numpy(), codes.cpu().numpy()

    def _new_memory(self, tower: TowerConfig) -> Tensors:
        with running_on(self._device):
            caches = {stage.name: new_cache(stage, self._device) for stage in tower.stages}
            return caches | {
                conv.name: torch.zeros(conv.history_tokens, conv.in_width, device=self._device)
                for conv in tower.convolutions
            }

    def _tensor(self, array: Codes | Floats) -> Tensor:
        return torch.tensor(array, device=self._device)
