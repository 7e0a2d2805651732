"""What goes into one step of a graph and what comes out, in the form that the manifest gives."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from ..spec.description import ModelConfig, StageConfig
from ..spec.kv_cache import HIDDEN, port_name, ring_slots
from ..spec.prior import PriorConfig

Part = Literal["encoder", "decoder", "prior"]


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    """For one frame of one stream. Streams are the first axis."""
    dtype: str = "float32"


@dataclass(frozen=True)
class Signature:
    part: Part
    stages: tuple[StageConfig, ...]
    data: tuple[Port, ...]
    results: tuple[Port, ...]
    stateful: bool = False
    """The graph keeps its caches, oldest token first. Otherwise the host keeps them, as rings."""
    values_transposed: bool = False

    def positions(self, stage: StageConfig) -> list[Port]:
        tokens, pairs = stage.tokens_per_frame, stage.head_width // 2
        return [
            Port(port_name(stage, "cos"), (1, tokens, pairs)),
            Port(port_name(stage, "sin"), (1, tokens, pairs)),
            Port(port_name(stage, "mask"), (1, 1, tokens, ring_slots(stage) + tokens)),
        ]

    def caches(self, stage: StageConfig, *, new: bool = False) -> list[Port]:
        """Keys, then values, layer by layer: the rings, or with `new` what a step adds to them."""
        sizes = (stage.tokens_per_frame if new else ring_slots(stage), stage.head_width)
        return [
            Port(
                port_name(stage, layer, f"new_{kind}" if new else kind),
                (1, stage.heads, *(sizes[::-1] if self._slot_axis(kind) == 3 else sizes)),
                "float16" if self.stateful else "float32",
            )
            for layer in range(stage.layers)
            for kind in ("keys", "values")
        ]

    @property
    def states(self) -> list[Port]:
        return [port for stage in self.stages for port in self.caches(stage) if self.stateful]

    @property
    def inputs(self) -> list[Port]:
        rings = [] if self.stateful else [p for stage in self.stages for p in self.caches(stage)]
        return [*self.data, *(p for stage in self.stages for p in self.positions(stage)), *rings]

    @property
    def outputs(self) -> list[Port]:
        news = [port for stage in self.stages for port in self.caches(stage, new=True)]
        return [*self.results, *([] if self.stateful else news)]

    def describe(self) -> dict[str, Any]:
        ports = {"inputs": self.inputs, "outputs": self.outputs, "states": self.states}
        return {name: [*map(asdict, listed)] for name, listed in ports.items()} | {
            "slot_order": "oldest_first" if self.stateful else "ring",
            "hidden_score": HIDDEN,
            "stages": [self._describe_stage(stage) for stage in self.stages],
        }

    def _describe_stage(self, stage: StageConfig) -> dict[str, Any]:
        pairs = zip(self.caches(stage), self.caches(stage, new=True), strict=True)
        return {
            **{name: port_name(stage, name) for name in ("cos", "sin", "mask")},
            "tokens_per_frame": stage.tokens_per_frame,
            "slots": ring_slots(stage),
            "head_width": stage.head_width,
            "rope_base": stage.rope_base,
            "rings": [
                {"input": ring.name, "new": new.name, "slot_axis": self._slot_axis(ring.name)}
                for ring, new in pairs
                if not self.stateful
            ],
        }

    def _slot_axis(self, name: str) -> int:
        return 3 if self.values_transposed and name.endswith("values") else 2


def codec_signatures(config: ModelConfig, integer: str, **layout: bool) -> list[Signature]:
    codes = Port("codes", (1, 1, config.quantizer.codebooks), integer)
    latent = Port("latent", (1, 1, config.quantizer.in_width))
    out_width = config.spectral.bins if config.spectral else config.step_widths[1]
    steps_in, steps_out = (
        Port("steps", (1, config.steps_per_frame, width))
        for width in (config.step_widths[0], out_width)
    )
    return [
        Signature("encoder", config.encoder.stages, (steps_in,), (latent, codes), **layout),
        Signature(
            "decoder",
            config.decoder.stages,
            (codes, Port("trust", codes.shape)),
            (steps_out,),
            **layout,
        ),
    ]


def prior_signature(config: PriorConfig, integer: str, stateful: bool = False) -> Signature:
    shape = (1, 1, config.codebooks)
    results = (
        Port("hidden", (1, 1, config.width)),
        Port("eos", (1, 1)),
        Port("guess", shape, integer),
        Port("trust", shape),
    )
    return Signature(
        "prior", (config.backbone,), (Port("codes", shape, integer),), results, stateful
    )
