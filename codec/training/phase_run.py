"""Training the phase network of a spectral model whose other weights stay as they are."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..backends.torch import find_device
from ..errors import FileError, ModelError
from ..nn.phase import Vocoder
from ..spec import phase
from ..spec.checkpoint import (
    CONFIG_FILE,
    Checkpoint,
    read_checkpoint,
    write_checkpoint,
    write_weights,
)
from ..spec.phase import FFT_SAMPLES, HOP_SAMPLES, PAST_HOPS, PHASE_FILE
from .budget import BudgetedRun, Progress
from .corpus import Corpus
from .learner import Learner
from .losses import SpectralLoss
from .muon import has_bfloat16
from .phase_data import DecodedPool, PhaseBatch
from .phase_losses import Discriminator, LoudnessError, power_spectrogram, step_error

STATE_FILE = "phase-training.safetensors"
MIN_STEPS = 300
"""Until then a new network sounds worse than Griffin-Lim, so it is not put in the folder."""

_NEW_RATE = 4e-3
_TUNING_RATE = 1e-3
_EXCERPTS = 12
_EXCERPT_FRAMES = 4
_STEPS_A_REFRESH = 12
_HELD_OUT_REFRESHES = 3
_STEPS_ONLY_SHARE = 0.6  # of the budget. These steps skip the synthesis, and are 3 times as fast
_SCORED_HOPS = slice(2, 30)  # an excerpt's first and last two hops lack their neighbours

_STEP_WEIGHT = 2.0
_LOUDNESS_WEIGHT = 0.5
_MODULATION_WEIGHT = 3.5
_ADVERSARIAL_WEIGHT = 1.0


def copy_model(start: Checkpoint, folder: Path) -> None:
    """Put `start` in `folder` for a `PhaseRun` there, unless an earlier call already has.

    Raises:
        FileError: The folder holds another model.
        ModelError: `start` is not a model of `mini`'s kind.
    """
    _require_fit(start)
    if (folder / CONFIG_FILE).exists():
        if read_checkpoint(folder).fingerprint != start.fingerprint:
            raise FileError(f"{folder}: holds another model; choose another folder")
        return
    if start.phase is not None:
        write_weights(folder / PHASE_FILE, start.phase)
    write_checkpoint(folder, start.raw_config, start.weights)


def _require_fit(checkpoint: Checkpoint) -> None:
    if not phase.fits(checkpoint.config):
        raise ModelError("only a spectral model with mini's STFT and frame has a phase network")


class PhaseRun(BudgetedRun[DecodedPool]):
    """Trains `phase.safetensors` for the model in `folder`, resuming what it finds there.

    Weights that the folder already has are the starting point.

    Raises:
        ModelError: The folder holds no model of `mini`'s kind.

    Example:
        PhaseRun(Path("my-model"), minutes=20).train(corpus, print)
    """

    def __init__(self, folder: Path, minutes: float, device: str = "cpu", seed: int = 0) -> None:
        self._checkpoint = read_checkpoint(folder)
        self.config = self._checkpoint.config
        _require_fit(self._checkpoint)
        assert self.config.spectral is not None
        self._folder = folder
        self._device = find_device(device)
        self._loudness = LoudnessError(self.config.sample_rate, self._device)
        self._spectral = SpectralLoss(self.config.spectral, self.config.sample_rate, self._device)

        torch.manual_seed(seed)
        self._vocoder = Vocoder(self._checkpoint.phase)
        self._discriminators = [Discriminator(512, 160, (2, 4)), Discriminator(128, 40, (4, 2))]
        modules = {"vocoder": self._vocoder, "discriminators": nn.ModuleList(self._discriminators)}
        matrices = tuple(f"vocoder.network.{name}" for name in ("context", "stem", "blocks"))
        learner = Learner(nn.ModuleDict(modules).to(self._device), _NEW_RATE, matrices)
        super().__init__(learner, folder / STATE_FILE, {"trains": "phase"}, minutes, seed)
        # Kept with the state, since a resumed run finds its own weights in the folder.
        self._kept.setdefault("is_tuning", torch.tensor(self._checkpoint.phase is not None))
        if self._kept["is_tuning"]:
            learner.rate = _TUNING_RATE

    @property
    def is_usable(self) -> bool:
        """Whether the network has been trained enough to be written to the folder."""
        return bool(self._kept["is_tuning"]) or self.progress.steps >= MIN_STEPS

    def train(self, corpus: Corpus, report: Callable[[Progress], None]) -> None:
        """Use up the budget, calling `report` after each step."""
        pools = [DecodedPool(part, self._checkpoint, self._device) for part in corpus.split()]
        training, held_out = pools
        for seed in range(_HELD_OUT_REFRESHES):
            held_out.refresh(np.random.default_rng(seed))
        rng = np.random.default_rng([self._seed, self.progress.steps, 1])
        training.refresh(rng)
        self._descend(training, held_out, report)

    def validate(self, data: DecodedPool) -> float:
        """The error of the phase steps alone, which means the same all through the run."""
        batch = data.draw(np.random.default_rng(0), 4 * _EXCERPTS, _EXCERPT_FRAMES)
        with torch.no_grad():
            return self._predict(batch)[0].item()

    def _loss(self, data: DecodedPool, rng: np.random.Generator) -> Tensor:
        if (self.progress.steps + 1) % _STEPS_A_REFRESH == 0:
            data.refresh(rng)
        batch = data.draw(rng, _EXCERPTS, _EXCERPT_FRAMES)
        error, time_step, bin_step = self._predict(batch)
        if self.progress.seconds < _STEPS_ONLY_SHARE * self.budget_seconds:
            return _STEP_WEIGHT * error
        log_magnitude = batch.log_magnitude[:, PAST_HOPS:]
        audio = self._vocoder.synthesise(log_magnitude, time_step, bin_step, int(rng.integers(999)))
        return _STEP_WEIGHT * error + self._sound_loss(audio, batch)

    def _predict(self, batch: PhaseBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The error of the steps, and the steps in time and between bins."""
        with self._autocast():
            time_step, bin_step = self._vocoder.predict(batch.log_magnitude)
        true = self._vocoder.analyse(batch.audio)
        error = step_error(time_step, bin_step, true, batch.log_magnitude[:, PAST_HOPS:])
        return error, time_step, bin_step

    def _sound_loss(self, audio: Tensor, batch: PhaseBatch) -> Tensor:
        last_window = (_SCORED_HOPS.stop - 1) * HOP_SAMPLES
        scored = slice(_SCORED_HOPS.start * HOP_SAMPLES, last_window + FFT_SAMPLES)
        ours = audio[:, scored]
        true = batch.audio[:, scored] - batch.audio[:, scored].mean(1, keepdim=True)
        our_power = power_spectrogram(ours, FFT_SAMPLES, HOP_SAMPLES)
        true_power = power_spectrogram(true, FFT_SAMPLES, HOP_SAMPLES)
        loss = _LOUDNESS_WEIGHT * self._loudness(our_power, true_power, batch.level)

        level = true_power.mean((1, 2), keepdim=True) + 1e-4
        modulation = self._spectral.modulation(our_power / level + 1e-8, true_power / level + 1e-8)
        loss = loss + _MODULATION_WEIGHT * modulation.mean()
        for discriminator in self._discriminators:
            pictures = [discriminator.picture(x * level[:, 0].rsqrt()) for x in (ours, true)]
            with self._autocast():
                adversarial, own_loss = discriminator.losses(*pictures)
            loss = loss + _ADVERSARIAL_WEIGHT * adversarial + own_loss
        return loss

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, has_bfloat16(self._device))

    def _publish(self) -> None:
        if self.is_usable:
            weights = self._vocoder.network.state_dict()
            arrays = {name: tensor.cpu().numpy() for name, tensor in weights.items()}
            write_weights(self._folder / PHASE_FILE, arrays)
