"""A training run: a time budget, validation, and state that survives a kill."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ..atomic import atomic_write
from ..backends.modules import Network
from ..backends.torch import find_device
from ..checkpoint import CONFIG_FILE, Checkpoint, write_checkpoint
from ..config import parse_config
from ..errors import FileError, InputError, ModelError
from .blueprint import mini_config, new_network
from .corpus import Corpus
from .learner import Learner, under
from .objective import Batch, Reconstruction, draw_batch

STATE_FILE = "training.safetensors"
_SAVE_SECONDS = 120
_WARM_UP_STEPS = 40
_DECAY_SHARE = 0.7


@dataclass(frozen=True)
class Settings:
    minutes: float = 60
    """The budget of the whole run, however often it is resumed."""
    batch_crops: int = 32
    decoder_only: bool = False
    """Leave the encoder and the quantizer alone, so that codes keep their meaning."""
    device: str = "cpu"
    compile: bool = False
    seed: int = 0
    learning_rate: float | None = None
    """None: 2e-3 for a new model, and 6e-4 to fine-tune."""


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0
    loss: float | None = None
    validation_loss: float | None = None


class Run:
    """Trains into `folder`, resuming what it finds there. `start` is a model to fine-tune."""

    def __init__(self, folder: Path, settings: Settings, start: Checkpoint | None) -> None:
        if not settings.minutes > 0 or settings.batch_crops < 1:
            raise InputError("the minutes and the batch size must be above 0")
        if settings.decoder_only and start is None:
            raise InputError("training only the decoder needs a model to start from")
        if start and start.config.spectral is None:
            raise ModelError("only spectral models such as mini can be fine-tuned")
        self._folder, self._settings = folder, settings
        self._device = find_device(settings.device)
        self._raw_config = start.raw_config if start else mini_config()
        self.config = parse_config(self._raw_config)
        self._identity = {
            "from": start and start.fingerprint,
            "decoder_only": settings.decoder_only,
        }
        self.progress = Progress()

        torch.manual_seed(settings.seed)
        network = Network.from_checkpoint(start) if start else new_network(self.config)
        network.to(self._device)
        for book in network.quantizer.books:
            book.codebook.requires_grad_(False)
        if settings.decoder_only:
            network.encoder.requires_grad_(False)
            network.quantizer.requires_grad_(False)
        self._learner = Learner(network, settings.learning_rate or (6e-4 if start else 2e-3))
        self._reconstruction = Reconstruction(network, self.config, self._device)
        if settings.compile:
            self._reconstruction.compile(dynamic=False)
        if (folder / STATE_FILE).exists():
            self._restore()
        elif (folder / CONFIG_FILE).exists():
            raise FileError(f"{folder}: holds a model but no run to resume; choose another folder")

    def train(self, corpus: Corpus, report: Callable[[Progress], None]) -> None:
        """Use up the budget. The folder holds a usable model from the first save on."""
        training, held_out = corpus.split()
        progress, budget = self.progress, self._settings.minutes * 60
        rng = np.random.default_rng([self._settings.seed, progress.steps + 1])
        saved_at = progress.seconds
        while progress.seconds < budget:
            began = time.monotonic()
            decay = (1 - progress.seconds / budget) / _DECAY_SHARE
            pace = min((progress.steps + 1) / _WARM_UP_STEPS, 1, decay)
            loss = self._learner.step(self._loss(self._draw(training, rng)), pace)
            progress.loss = loss if progress.loss is None else 0.98 * progress.loss + 0.02 * loss
            progress.steps += 1
            # Compiling, or a suspended process, must not eat the schedule.
            progress.seconds += min(time.monotonic() - began, 10)
            if progress.seconds >= min(saved_at + _SAVE_SECONDS, budget):
                progress.validation_loss, saved_at = self.validate(held_out), progress.seconds
                self.save()
            report(progress)

    def validate(self, corpus: Corpus) -> float:
        """The loss on the same four batches each time."""
        rng = np.random.default_rng(0)
        return float(np.mean([self._loss(self._draw(corpus, rng)).item() for _ in range(4)]))

    def _draw(self, corpus: Corpus, rng: np.random.Generator) -> Batch:
        return draw_batch(corpus, self.config, rng, self._settings.batch_crops, self._device)

    def _loss(self, batch: Batch) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, _has_bfloat16(self._device)):
            loss: torch.Tensor = self._reconstruction(batch)
        return loss

    def save(self) -> None:
        tensors = self._learner.state()
        notes = {"identity": self._identity, "progress": asdict(self.progress)}
        with atomic_write(self._folder / STATE_FILE) as file:
            file.write(save(tensors, {"run": json.dumps(notes)}))
        weights = {name: w.numpy() for name, w in under("weight", tensors).items()}
        write_checkpoint(self._folder, self._raw_config, weights)

    def _restore(self) -> None:
        path = self._folder / STATE_FILE
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads(file.metadata()["run"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise FileError(f"{path}: cannot resume from it ({error})") from error
        if notes["identity"] != self._identity:
            raise FileError(
                f"{self._folder}: holds a run with another starting model or mode; "
                "repeat its options or choose another folder"
            )
        self._learner.restore(tensors)
        self.progress = Progress(**notes["progress"])


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
