"""Keeps the module paths of earlier releases importable."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_EVALUATION = ("codecs", "concealment", "conditions", "picture", "report", "scores", "turns")

MOVED = {
    "codec.acoustics": "codec.dsp.acoustics",
    "codec.atomic": "codec.system.atomic",
    "codec.backends.modules": "codec.nn.network",
    "codec.backends.positions": "codec.spec.kv_cache",
    "codec.batching": "codec.backends.batching",
    "codec.bitstream.packets": "codec.wire.packets",
    "codec.checkpoint": "codec.spec.checkpoint",
    "codec.config": "codec.spec.description",
    "codec.cores": "codec.system.cores",
    "codec.export.coreml": "codec.backends.coreml_conversion",
    "codec.export.options": "codec.backends.coreml_options",
    "codec.export.signature": "codec.backends.signature",
    "codec.export.steps": "codec.backends.tracing",
    "codec.files.audio": "codec.audio.reading",
    "codec.files.audio_out": "codec.audio.writing",
    "codec.files.batch": "codec.corpus.tasks",
    "codec.files.cluster": "codec.corpus.cluster",
    "codec.files.decode_many": "codec.corpus.decode",
    "codec.files.encode_many": "codec.corpus.encode",
    "codec.files.ledger": "codec.corpus.ledger",
    "codec.files.table": "codec.corpus.table",
    "codec.files.streams": "codec.system.paths",
    "codec.files.wav_stream": "codec.audio.wav",
    "codec.hub": "codec.spec.hub",
    "codec.loss": "codec.wire.packet_loss",
    "codec.phase": "codec.dsp.griffin_lim",
    "codec.postfilter": "codec.dsp.postfilter",
    "codec.prior.config": "codec.spec.prior",
    "codec.prior.interface": "codec.spec.predictor",
    "codec.prior.modules": "codec.nn.prior",
    "codec.prior.store": "codec.spec.prior_file",
    "codec.prior.torch": "codec.backends.torch_prior",
    "codec.quality": "codec.evaluation",
    **{f"codec.quality.{name}": f"codec.evaluation.{name}" for name in _EVALUATION},
    "codec.resample": "codec.dsp.resample",
    "codec.spectral": "codec.dsp.features",
    "clients.events": "codec.wire",
    "codec.training.blueprint": "codec.training.initialization",
    "codec.training.distance": "codec.training.losses",
    "server.protocol": "codec.wire",
}
"""A released module's path under `tonewire`, and where it is now."""


class MovedModules(MetaPathFinder, Loader):
    """Answers an import of an old path with the module at the new one, and ignores all others."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        root, _, rest = name.partition(".")
        return ModuleSpec(name, self) if root == "tonewire" and rest in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        new_path = MOVED[module.__name__.removeprefix("tonewire.")]
        sys.modules[module.__name__] = import_module(f"tonewire.{new_path}")
