"""What every training run has: a time budget, validation, and state that survives a kill."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import FileError, InputError
from ..system.atomic import atomic_write
from .learner import Learner, under

_SAVE_SECONDS = 120
_WARM_UP_STEPS = 40
_DECAY_SHARE = 0.7

Data = TypeVar("Data")


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0
    loss: float | None = None
    validation_loss: float | None = None


class BudgetedRun(ABC, Generic[Data]):
    """Resumes from `state_file`, unless that was made with another `identity`."""

    def __init__(
        self, learner: Learner, state_file: Path, identity: object, minutes: float, seed: int
    ) -> None:
        if not minutes > 0:
            raise InputError("the minutes must be above 0")
        self._learner, self._state_file, self._identity = learner, state_file, identity
        self._budget_seconds, self._seed = 60 * minutes, seed
        self.progress = Progress()
        self._kept: dict[str, Tensor] = {}
        """More tensors to save and restore with the learner's."""
        if state_file.exists():
            self._restore()

    @abstractmethod
    def _loss(self, data: Data, rng: np.random.Generator) -> Tensor:
        """Of one batch, drawn from `data`."""

    @abstractmethod
    def _publish(self) -> None:
        """Write the weights in the form in which they are used."""

    def _descend(self, training: Data, held_out: Data, report: Callable[[Progress], None]) -> None:
        """Use up the budget."""
        progress, budget = self.progress, self._budget_seconds
        rng = np.random.default_rng([self._seed, progress.steps + 1])
        saved_at = progress.seconds
        while progress.seconds < budget or not progress.steps:
            began = time.monotonic()
            decay = max(1 - progress.seconds / budget, 0) / _DECAY_SHARE
            pace = min((progress.steps + 1) / _WARM_UP_STEPS, 1, decay)
            loss = self._learner.step(self._loss(training, rng), pace)
            progress.loss = loss if progress.loss is None else 0.98 * progress.loss + 0.02 * loss
            progress.steps += 1
            self._spend(began)
            if progress.seconds >= min(saved_at + _SAVE_SECONDS, budget):
                progress.validation_loss, saved_at = self.validate(held_out), progress.seconds
                self.save()
            report(progress)

    def _spend(self, began: float) -> None:
        # Compiling, or a suspended process, must not eat the schedule.
        self.progress.seconds += min(time.monotonic() - began, 10)

    def validate(self, data: Data) -> float:
        """The loss on the same four batches each time."""
        rng = np.random.default_rng(0)
        return float(np.mean([self._loss(data, rng).item() for _ in range(4)]))

    def save(self) -> None:
        kept = {f"kept/{name}": tensor for name, tensor in self._kept.items()}
        notes = {"identity": self._identity, "progress": asdict(self.progress)}
        with atomic_write(self._state_file) as file:
            file.write(save(self._learner.state() | kept, {"run": json.dumps(notes)}))
        if self.progress.steps:  # untrained weights are never offered for use
            self._publish()

    def _restore(self) -> None:
        path = self._state_file
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads(file.metadata()["run"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise FileError(f"{path}: cannot resume from it ({error})") from error
        if notes["identity"] != self._identity:
            raise FileError(
                f"{path.parent}: holds a run with another starting model or mode; "
                "repeat its options or choose another folder"
            )
        self._learner.restore(tensors)
        self._kept, self.progress = under("kept", tensors), Progress(**notes["progress"])
