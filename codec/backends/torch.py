"""The reference backend: the modules, run eagerly on a CPU, CUDA or MPS device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..arrays import Codes, Floats
from ..errors import BackendError
from ..nn.network import Context, KeysAndValues, Network, Tower
from ..spec import kv_cache
from ..spec.checkpoint import Checkpoint
from ..spec.description import StageConfig, TowerConfig
from ..spec.predictor import Predictor
from ..spec.prior_file import PriorCheckpoint
from .eager import make_eager
from .interface import State, cpu_batch_streams, first_tokens

States = Sequence[State[Tensor]]

_ROOM_FRAMES = 4  # a chunk that fits after the ring can use torch's fused attention


def find_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if kind not in counts or not (index or "0").isdecimal():
        raise BackendError(f"unknown device {name!r}; choose from cpu, cuda, cuda:N, mps")
    if int(index or 0) >= counts[kind]():
        raise BackendError(f"device {name!r} is not available to torch {torch.__version__}")
    return torch.device(name)


class TorchBackend:
    name = "torch"
    step_tokens = 128
    precision = "fp32"

    def __init__(self, checkpoint: Checkpoint, threads: int | None, device: str) -> None:
        self._device = find_device(device)
        if threads is not None:
            torch.set_num_threads(threads)  # torch has only this process-wide setting
        self._network = Network.from_checkpoint(checkpoint).to(self._device).requires_grad_(False)
        make_eager(self._network)
        self._steps_per_frame = checkpoint.config.steps_per_frame
        self.batch_streams = cpu_batch_streams(checkpoint.config) if device == "cpu" else 32

    def new_state(self, tower: TowerConfig) -> State[Tensor]:
        return State([new_cache(stage, self._device) for stage in tower.stages])

    @torch.inference_mode()
    def encode(self, states: States, steps: Floats) -> tuple[Floats, Codes]:
        tower, frames = self._network.encoder, steps.shape[1] // self._steps_per_frame
        latent = self._step(tower, states, torch.tensor(steps, device=self._device), frames)
        return latent.cpu().numpy(), self._network.quantizer.encode(latent).cpu().numpy()

    @torch.inference_mode()
    def decode(self, states: States, codes: Codes, trust: Floats) -> Floats:
        given = (torch.tensor(x, device=self._device) for x in (codes, trust))
        latent = self._network.quantizer.decode(*given)
        steps = self._step(self._network.decoder, states, latent, codes.shape[1])
        out: Floats = self._network.head(steps).cpu().numpy()
        return out

    def predictor(self, prior: PriorCheckpoint) -> Predictor:
        from .torch_prior import TorchPredictor

        return TorchPredictor(prior, self._device)

    def _step(self, tower: Tower, states: States, x: Tensor, frames: int) -> Tensor:
        stages, room = tower.config.stages, frames <= _ROOM_FRAMES
        contexts = [stage_context(states, i, s, frames, room) for i, s in enumerate(stages)]
        x, news = tower.forward(x, contexts)
        store(states, stages, news)
        return x


def new_cache(stage: StageConfig, device: torch.device) -> Tensor:
    """[layers, 2 (keys, values), 1, heads, the ring's slots and some room, head_width]"""
    slots = kv_cache.ring_slots(stage) + _ROOM_FRAMES * stage.tokens_per_frame
    shape = (stage.layers, 2, 1, stage.heads, slots, stage.head_width)
    return torch.zeros(shape, device=device)


def stage_context(
    states: States, index: int, stage: StageConfig, frames: int, room: bool = False
) -> Context:
    """With `room`, the caches end in as many spare slots as the chunk has tokens."""
    starts, tokens = first_tokens(states, stage), frames * stage.tokens_per_frame
    filled = min(int(starts.max()), kv_cache.ring_slots(stage))
    span = filled + tokens if room else filled
    caches = [state.caches[index][..., :span, :] for state in states]
    host = (
        *kv_cache.rotation(stage, starts, tokens),
        kv_cache.attention_mask(stage, starts, tokens, filled),
    )
    cos, sin, mask = (torch.from_numpy(x).to(caches[0].device) for x in host)
    joined = torch.cat(caches, 2) if len(caches) > 1 else caches[0]
    return Context(cos, sin, mask, [(keys, values) for keys, values in joined])


def store(
    states: States, stages: Sequence[StageConfig], layers: Sequence[list[KeysAndValues]]
) -> None:
    """Write a step's keys and values into the rings, and move the streams on."""
    news = [torch.stack([torch.stack(pair) for pair in pairs]) for pairs in layers]
    for row, state in enumerate(states):
        for stage, cache, new in zip(stages, state.caches, news, strict=True):
            start = state.frames * stage.tokens_per_frame
            for slots, tokens in kv_cache.ring_writes(stage, start, new.shape[-2]):
                cache[:, :, 0, :, slots] = new[:, :, row, :, tokens]
        state.frames += news[0].shape[-2] // stages[0].tokens_per_frame
