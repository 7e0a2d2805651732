"""A module with its optimizers, as something that can step, be saved and be restored."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Learner:
    """Muon on the stages' matrices, which learn several times faster for it; AdamW on the rest."""

    def __init__(self, module: nn.Module, rate: float) -> None:
        self.module, self._rate = module, rate
        self._parameters = {n: p for n, p in module.named_parameters() if p.requires_grad}
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self._parameters.items():
            in_stage = name.startswith(("encoder.", "decoder."))
            (matrices if in_stage and parameter.ndim == 2 else others).append(parameter)
        self._optimizers = (
            torch.optim.AdamW(others, betas=(0.8, 0.99), weight_decay=0.01, fused=True),
            torch.optim.Muon(
                matrices,
                momentum=0.9,
                weight_decay=0.05,
                ns_steps=3,  # on a CPU the usual five cost as much as the batch itself
                adjust_lr_fn="match_rms_adamw",
            ),
        )

    def step(self, loss: Tensor, pace: float) -> float:
        """Descend at `pace` times the full rate, and return the loss."""
        loss.backward()
        finite = nn.utils.clip_grad_norm_(self._parameters.values(), 2.0, foreach=True).isfinite()
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = self._rate * pace
            if finite:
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
        self.module.load_state_dict(under("weight", state))
        for index, optimizer in enumerate(self._optimizers):
            saved = optimizer.state_dict()
            for key, value in under(str(index), state).items():
                slot, name = key.split("/")
                saved["state"].setdefault(int(slot), {})[name] = value
            optimizer.load_state_dict(saved)


def under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The entries named `prefix/...`, without that prefix."""
    start = prefix + "/"
    return {key.removeprefix(start): x for key, x in state.items() if key.startswith(start)}
