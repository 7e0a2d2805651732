"""One frame of the encoder, the decoder or the prior, as a `torch.export` program."""

import torch
from torch import Tensor, nn

from ..nn.network import Context, KeysAndValues, Network
from ..nn.prior import PriorNetwork
from ..spec.checkpoint import Checkpoint
from ..spec.prior_file import PriorCheckpoint
from .signature import Signature

_Run = tuple[list[Tensor], list[list[KeysAndValues]]]


class _Encoder(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.tower, self.quantizer = network.encoder, network.quantizer

    def forward(self, steps: Tensor, contexts: list[Context]) -> _Run:
        latent, news = self.tower(steps, contexts)
        return [latent, self.quantizer.encode(latent)], news


class _Decoder(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.quantizer, self.tower, self.head = network.quantizer, network.decoder, network.head

    def forward(self, codes: Tensor, trust: Tensor, contexts: list[Context]) -> _Run:
        steps, news = self.tower(self.quantizer.decode(codes, trust), contexts)
        return [self.head(steps)], news


class _Prior(nn.Module):
    def __init__(self, prior: PriorCheckpoint) -> None:
        super().__init__()
        self.network = PriorNetwork(prior.config, prior.float_weights())

    def forward(self, codes: Tensor, contexts: list[Context]) -> _Run:
        hidden, eos, new = self.network(codes, contexts[0])
        guess, trust = self.network.guess(hidden[:, 0], codes[:, 0])
        return [hidden, eos, guess[:, None], trust[:, None]], [new]


class _Step(nn.Module):
    """Gives a part the flat, named tensors of its signature."""

    def __init__(self, part: nn.Module, signature: Signature) -> None:
        super().__init__()
        self.part, self.signature = part, signature
        for port in signature.states:
            self.register_buffer(port.name, torch.zeros(port.shape))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        signature, contexts = self.signature, []
        inputs = inputs | {port.name: getattr(self, port.name) for port in signature.states}
        for stage in signature.stages:
            cos, sin, mask = (inputs[port.name] for port in signature.positions(stage))
            caches = [inputs[port.name] for port in signature.caches(stage)]
            contexts.append(Context(cos, sin, mask, [*zip(caches[::2], caches[1::2], strict=True)]))
        results, news = self.part(*(inputs[port.name] for port in signature.data), contexts)
        added = [tensor for stage in news for layer in stage for tensor in layer]
        # Backwards: coremltools fails unless the last value computed is the first state's.
        for port, new in reversed([*zip(signature.states, added, strict=False)]):
            state = inputs[port.name]
            state.copy_(torch.cat([state, new], 2)[:, :, new.shape[2] :])
        outputs = zip(signature.outputs, [*results, *added], strict=False)
        return {port.name: tensor.to(getattr(torch, port.dtype)) for port, tensor in outputs}


def trace(
    source: Checkpoint | PriorCheckpoint, signature: Signature, *, any_batch: bool
) -> torch.export.ExportedProgram:
    part: nn.Module
    if isinstance(source, PriorCheckpoint):
        part = _Prior(source)
    else:
        kind = _Encoder if signature.part == "encoder" else _Decoder
        part = kind(Network.from_checkpoint(source))
    batch = 2 if any_batch else 1  # an example of 1 would be taken for a constant
    example = {
        port.name: torch.zeros(batch, *port.shape[1:], dtype=getattr(torch, port.dtype))
        for port in signature.inputs
    }
    streams = torch.export.Dim("streams", min=1)
    step = _Step(part, signature).eval().requires_grad_(False)
    dynamic = [{name: {0: streams} for name in example}] if any_batch else None
    return torch.export.export(step, (example,), dynamic_shapes=dynamic)
