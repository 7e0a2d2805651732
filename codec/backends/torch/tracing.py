"""One frame of the encoder, the decoder, the vocoder or the prior, as a `torch.export` program."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...dsp.ops import Ops
from ...dsp.vocoder_graph import VocoderGraph
from ...nn.codec import Codec
from ...nn.convolution import History
from ...nn.network import Past, Updates
from ...nn.prior import PriorNetwork
from ...nn.transformer import Context
from ...spec.checkpoint import Checkpoint, Weights
from ...spec.kv_cache import port_name
from ...spec.prior_file import PriorCheckpoint
from ..signature import INSIDE, Signature, noise_port

_Run = tuple[list[Tensor], Updates]


class _Encoder(nn.Module):
    def __init__(self, network: Codec) -> None:
        super().__init__()
        self.tower = network.encoder
        self.quantizer = network.quantizer

    def forward(self, steps: Tensor, past: Past) -> _Run:
        latent, updates = self.tower(steps, past)
        return [latent, self.quantizer.encode(latent)], updates


class _Decoder(nn.Module):
    def __init__(self, network: Codec) -> None:
        super().__init__()
        self.quantizer = network.quantizer
        self.tower = network.decoder
        self.head = network.head

    def forward(self, codes: Tensor, trust: Tensor, past: Past) -> _Run:
        steps, updates = self.tower(self.quantizer.decode(codes, trust), past)
        return [self.head(steps)], updates


class _LatentDecoder(nn.Module):
    def __init__(self, network: Codec) -> None:
        super().__init__()
        self.tower = network.decoder
        self.head = network.head

    def forward(self, latent: Tensor, past: Past) -> _Run:
        steps, updates = self.tower(latent, past)
        return [self.head(steps)], updates


class _Prior(nn.Module):
    def __init__(self, prior: PriorCheckpoint) -> None:
        super().__init__()
        self.network = PriorNetwork(prior.config, prior.float_weights())

    def forward(self, codes: Tensor, past: Past) -> _Run:
        if self.network.config.is_recurrent:
            hidden, eos, state = self.network(codes, past.histories["prior"].inputs)
            updates = Updates(histories={"prior": state})
        else:
            hidden, eos, new_kv = self.network(codes, past.contexts["prior"])
            updates = Updates({"prior": new_kv})
        guess, trust = self.network.guess(hidden[:, 0], codes[:, 0])
        return [hidden, eos, guess[:, None], trust[:, None]], updates


class _TorchOps(Ops):
    def constant(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.float32, order="C"))

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def log(self, x: Tensor) -> Tensor:
        return x.log()

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def gelu(self, x: Tensor) -> Tensor:
        return F.gelu(x)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        return x.clamp(float(low), float(high))

    def minimum(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.minimum(x, y)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def slice(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        return x.narrow(axis, start, stop - start)

    def max(self, x: Tensor) -> Tensor:
        return x.amax(-1, keepdim=True)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return x.reshape(x.shape[0], *shape)

    def pad(self, x: Tensor, axis: int, before: int, after: int) -> Tensor:
        return F.pad(x, (0, 0) * (-axis - 1) + (before, after))

    def rows(self, table: Tensor, indices: Tensor) -> Tensor:
        return F.embedding(indices.int(), table)


class _Vocoder(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.graph = VocoderGraph(_TorchOps(), weights)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.graph(inputs)


class _Step(nn.Module):
    """Gives a part the flat, named tensors of its signature."""

    def __init__(self, part: nn.Module, signature: Signature) -> None:
        super().__init__()
        self.part = part
        self.signature = signature
        for port in signature.states:
            self.register_buffer(port.name, torch.zeros(port.shape))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        signature = self.signature
        inputs = inputs | {port.name: getattr(self, port.name) for port in signature.states}
        data = (inputs[port.name] for port in signature.data)
        results, updates = self.part(*data, self._past(inputs))
        added = [x for stage in signature.stages for kv in updates.new_kv[stage.name] for x in kv]
        added += [updates.histories[conv.name] for conv in signature.convolutions]
        if signature.stateful:
            # Backwards: coremltools fails unless the last value computed is the first state's.
            for memory, new in reversed([*zip(signature.memories, added, strict=True)]):
                state = inputs[memory.held.name]
                joined = torch.cat([state, new], memory.slot_axis)
                slots = state.shape[memory.slot_axis]
                state.copy_(joined.narrow(memory.slot_axis, new.shape[memory.slot_axis], slots))
        outputs = zip(signature.outputs, [*results, *added], strict=False)
        return {port.name: tensor.to(getattr(torch, port.dtype)) for port, tensor in outputs}

    def _past(self, inputs: dict[str, Tensor]) -> Past:
        signature = self.signature
        contexts = {}
        for stage in signature.stages:
            cos, sin, mask = (inputs[port.name] for port in signature.positions(stage))
            caches = [inputs[cache.held.name] for cache in signature.caches(stage)]
            pairs = [*zip(caches[::2], caches[1::2], strict=True)]
            contexts[stage.name] = Context(cos, sin, mask, pairs)
        histories = {
            conv.name: History(
                inputs[port_name(conv, "history")], inputs.get(port_name(conv, "is_first"))
            )
            for conv in signature.convolutions
        }
        noises = {name: inputs[noise_port(name)] for name, _ in signature.noises}
        return Past(contexts, histories, inputs.get(INSIDE), noises)


def trace(
    source: Checkpoint | PriorCheckpoint, signature: Signature, *, any_batch: bool
) -> torch.export.ExportedProgram:
    step: nn.Module
    if isinstance(source, PriorCheckpoint):
        step = _Step(_Prior(source), signature)
    elif signature.part == "vocoder":
        assert source.phase is not None
        step = _Vocoder(source.phase)
    else:
        kinds = {"encoder": _Encoder, "decoder": _Decoder, "latent_decoder": _LatentDecoder}
        step = _Step(kinds[signature.part](Codec.from_checkpoint(source)), signature)
    batch = 2 if any_batch else 1  # an example of 1 would be taken for a constant
    example = {
        port.name: torch.zeros(batch, *port.shape[1:], dtype=getattr(torch, port.dtype))
        for port in signature.inputs
    }
    streams = torch.export.Dim("streams", min=1)
    step.eval().requires_grad_(False)
    dynamic = [{name: {0: streams} for name in example}] if any_batch else None
    return torch.export.export(step, (example,), dynamic_shapes=dynamic)
