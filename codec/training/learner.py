"""A module with its optimizers, as something that can step, be saved and be restored."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from .muon import Muon

_MAX_GRADIENT_NORM = 2.0


class Learner:
    """Muon on the layers' matrices, which learn several times faster for it; AdamW on the rest."""

    def __init__(self, module: nn.Module, rate: float, muon_prefixes: tuple[str, ...]) -> None:
        self.module = module
        self.rate = rate
        self._parameters = {n: p for n, p in module.named_parameters() if p.requires_grad}
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self._parameters.items():
            is_matrix = name.startswith(muon_prefixes) and parameter.ndim == 2
            (matrices if is_matrix else others).append(parameter)
        self._optimizers = (
            torch.optim.AdamW(others, betas=(0.8, 0.99), weight_decay=0.01, fused=True),
            Muon(matrices),
        )

    def step(self, loss: Tensor, rate_scale: float) -> float:
        """Take one step at `rate_scale` times the full learning rate, and return the loss."""
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters.values(), _MAX_GRADIENT_NORM)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = self.rate * rate_scale
            if norm.isfinite():
                optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    def state(self) -> dict[str, Tensor]:
        """Weights and optimizer moments, flat enough for safetensors."""
        state = {f"weight/{name}": value for name, value in self.module.state_dict().items()}
        for index, optimizer in enumerate(self._optimizers):
            for slot, moments in optimizer.state_dict()["state"].items():
                state |= {f"{index}/{slot}/{name}": value for name, value in moments.items()}
        return {name: value.cpu().contiguous() for name, value in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.module.load_state_dict(with_prefix("weight", state))
        for index, optimizer in enumerate(self._optimizers):
            saved = optimizer.state_dict()
            for key, value in with_prefix(str(index), state).items():
                slot, name = key.split("/")
                saved["state"].setdefault(int(slot), {})[name] = value
            optimizer.load_state_dict(saved)


def with_prefix(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The entries named `prefix/...`, without that prefix."""
    start = prefix + "/"
    return {key.removeprefix(start): x for key, x in state.items() if key.startswith(start)}
