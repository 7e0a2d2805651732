"""Training a codec of `mini`'s kind."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ..backends.torch.devices import find_device
from ..errors import FileError, InputError, ModelError
from ..nn.codec import Codec
from ..nn.quantizers import CosineQuantizer
from ..spec.checkpoint import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    Checkpoint,
    read_checkpoint,
    write_checkpoint,
    write_weights,
)
from ..spec.phase import PHASE_FILE
from ..spec.prior_file import PRIOR_FILE
from ..spec.readers import parse_config
from .budget import BudgetedRun, Progress
from .corpus import Corpus
from .initialization import mini_config, new_network
from .learner import Learner
from .muon import in_bfloat16
from .objective import Reconstruction, draw_batch

STATE_FILE = "training.safetensors"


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


class CodecRun(BudgetedRun[Corpus]):
    """Trains into `folder`, resuming what it finds there. `start` is a model to fine-tune.

    This trains everything but the phase network, which `phase_run.PhaseRun` adds afterwards.

    Raises:
        InputError: A setting cannot work.
        ModelError: `start` is not a spectral model.
        FileError: The folder holds a model with no run, or a run with other options.

    Example:
        CodecRun(Path("my-model"), Settings(minutes=30), None).train(corpus, print)
    """

    def __init__(self, folder: Path, settings: Settings, start: Checkpoint | None) -> None:
        if settings.batch_crops < 1:
            raise InputError("the batch size must be above 0")
        if settings.decoder_only and start is None:
            raise InputError("training only the decoder needs a model to start from")
        if start and start.config.spectral is None:
            raise ModelError("only spectral models such as mini can be fine-tuned")
        if (folder / CONFIG_FILE).exists() and not (folder / STATE_FILE).exists():
            raise FileError(f"{folder}: holds a model but no run to resume; choose another folder")
        self._folder = folder
        self._decoder_only = settings.decoder_only
        self._batch_crops = settings.batch_crops
        self._start_phase = start.phase if start else None
        self._device = find_device(settings.device)
        self._raw_config = start.raw_config if start else mini_config()
        self.config = parse_config(self._raw_config)

        torch.manual_seed(settings.seed)
        network = Codec.from_checkpoint(start) if start else new_network(self.config)
        network.to(self._device)
        assert isinstance(network.quantizer, CosineQuantizer)
        for book in network.quantizer.books:
            book.codebook.requires_grad_(False)
        if settings.decoder_only:
            network.encoder.requires_grad_(False)
            network.quantizer.requires_grad_(False)
        self._reconstruction = Reconstruction(network, self.config, self._device)
        if settings.compile:
            self._reconstruction.compile(dynamic=False)
        rate = settings.learning_rate or (6e-4 if start else 2e-3)
        learner = Learner(self._reconstruction, rate, ("network.encoder.", "network.decoder."))
        identity = {"from": start and start.fingerprint, "decoder_only": settings.decoder_only}
        super().__init__(learner, folder / STATE_FILE, identity, settings.minutes, settings.seed)

    def train(self, corpus: Corpus, report: Callable[[Progress], None]) -> None:
        """Use up the budget. The folder holds a usable model from the first save on."""
        if (self._folder / CONFIG_FILE).exists() and not self._decoder_only:
            model_files = (WEIGHTS_FILE, PHASE_FILE, PRIOR_FILE, CONFIG_FILE)
            self._set_aside(read_checkpoint(self._folder).fingerprint, model_files)
        self._descend(*corpus.split(), report)

    def _loss(self, data: Corpus, rng: np.random.Generator) -> torch.Tensor:
        batch = draw_batch(data, self.config, rng, self._batch_crops, self._device)
        with in_bfloat16(self._device):
            loss: torch.Tensor = self._reconstruction(batch)
        return loss

    def _publish(self) -> None:
        weights = {
            name: w.cpu().numpy() for name, w in self._reconstruction.network.state_dict().items()
        }
        write_checkpoint(self._folder, self._raw_config, weights)
        # The phase network reads only magnitudes, so it suits the fine-tuned model too.
        if self._start_phase and not (self._folder / PHASE_FILE).exists():
            write_weights(self._folder / PHASE_FILE, self._start_phase)
