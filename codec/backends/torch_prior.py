"""The float prior, run eagerly beside the `torch` backend."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..arrays import OMITTED, Codes, Floats
from ..nn.prior import PriorNetwork
from ..spec.prior_file import PriorCheckpoint
from .interface import State
from .torch import new_cache, stage_context, store

_CHUNK_FRAMES = 32  # bounds the scratch memory


@dataclass
class TorchState:
    rings: State[Tensor]
    hidden: Tensor
    last: Tensor


class TorchPredictor:
    def __init__(self, checkpoint: PriorCheckpoint, device: torch.device) -> None:
        network = PriorNetwork(checkpoint.config, checkpoint.float_weights())
        self._network, self._device = network.to(device).requires_grad_(False), device
        self._config = checkpoint.config

    def new_state(self) -> TorchState:
        rings = State([new_cache(self._config.backbone, self._device)])
        state = TorchState(rings, torch.empty(0), torch.empty(0))
        self.hear(state, np.full((1, self._config.codebooks), OMITTED))
        return state

    @torch.inference_mode()
    def hear(self, state: TorchState, codes: Codes) -> Floats:
        stage, logits = self._config.backbone, []
        for chunk in torch.tensor(codes, device=self._device).split(_CHUNK_FRAMES):
            context = stage_context([state.rings], 0, stage, len(chunk))
            hidden, eos, new = self._network(chunk[None], context)
            store([state.rings], [stage], [new])
            state.hidden, state.last = hidden[:, -1], chunk[-1:]
            logits.append(eos[0])
        return torch.cat(logits).cpu().numpy()

    @torch.inference_mode()
    def guess(self, state: TorchState) -> tuple[Codes, Floats]:
        codes, trust = self._network.guess(state.hidden, state.last)
        return codes[0].cpu().numpy(), trust[0].cpu().numpy()
