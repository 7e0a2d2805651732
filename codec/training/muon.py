"""Muon (Jordan et al., 2024): momentum whose update is pushed towards an orthogonal matrix.

`torch.optim.Muon` always does that in bfloat16, which a CPU without it emulates at a crawl.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.05
_QUINTIC = (3.4445, -4.775, 2.0315)
_ROUNDS = 3  # the usual five learn no faster, and on a CPU cost as much as the batch itself


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def in_bfloat16(device: torch.device) -> torch.autocast:
    """A context in which layers compute in bfloat16, if the hardware has it."""
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device))


def orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz rounds, which lift every singular value towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    x: Tensor = matrix / matrix.norm().clamp(min=1e-7)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Its steps are scaled to the size of AdamW's, so that one learning rate serves both."""

    def __init__(self, matrices: Iterable[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate = self.param_groups[0]["lr"]
        for matrix in self.param_groups[0]["params"]:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
            update = orthogonalise(matrix.grad.lerp(momentum, _MOMENTUM))
            matrix.mul_(1 - rate * _WEIGHT_DECAY)
            matrix.sub_(update, alpha=rate * 0.2 * max(matrix.shape) ** 0.5)
