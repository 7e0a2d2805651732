"""A stream's KV caches and convolution histories as tensors, and a step that moves them on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...nn.convolution import History
from ...nn.network import Past, Tower, Updates
from ...nn.transformer import Context
from ...spec import kv_cache, lookahead
from ...spec.blocks import ConvConfig, StageConfig
from ..interface import State, first_tokens

Tensors = dict[str, Tensor]
"""By the name of their block."""
States = Sequence[State[Tensors]]


def step(tower: Tower, states: States, x: Tensor, frames: int, lookahead_frames: int) -> Tensor:
    config = tower.config
    done = [state.frames for state in states]
    inside = lookahead.inside(done, [state.end for state in states], frames, lookahead_frames)
    past = Past(
        {stage.name: stage_context(states, stage, frames) for stage in config.stages},
        {conv.name: _history(states, conv) for conv in config.convolutions},
        x.new_tensor(inside) if lookahead_frames else None,
        {name: x.new_tensor(lookahead.noise(t, done, frames)) for name, t in config.noises.items()},
    )
    x, updates = tower.forward(x, past)
    remember(states, config.stages, updates, frames)
    return x


def new_cache(stage: StageConfig, device: torch.device) -> Tensor:
    """[layers, 2 (keys, values), 1, heads, slots, head_width]"""
    shape = (stage.layers, 2, 1, stage.heads, kv_cache.ring_slots(stage), stage.head_width)
    return torch.zeros(shape, device=device)


def stage_context(states: States, stage: StageConfig, frames: int) -> Context:
    starts = first_tokens(states, stage)
    tokens = frames * stage.tokens_per_frame
    filled = min(int(starts.max()), kv_cache.ring_slots(stage))
    caches = [state.memory[stage.name][..., :filled, :] for state in states]
    from_host = (
        *kv_cache.rotation(stage, starts, tokens),
        kv_cache.attention_mask(stage, starts, tokens, filled),
    )
    cos, sin, mask = (torch.from_numpy(x).to(caches[0].device) for x in from_host)
    joined = torch.cat(caches, 2) if len(caches) > 1 else caches[0]
    return Context(cos, sin, mask, [(keys, values) for keys, values in joined])


def _history(states: States, conv: ConvConfig) -> History:
    inputs = torch.stack([state.memory[conv.name] for state in states])
    if not conv.repeats_first:
        return History(inputs, None)
    return History(inputs, inputs.new_tensor([[[state.frames == 0]] for state in states]))


def remember(states: States, stages: Sequence[StageConfig], updates: Updates, frames: int) -> None:
    """Store a step's keys, values and histories, and move the streams on."""
    for stage in stages:
        new = torch.stack([torch.stack(pair) for pair in updates.new_kv[stage.name]])
        for row, state in enumerate(states):
            start = state.frames * stage.tokens_per_frame
            for slots, tokens in kv_cache.ring_writes(stage, start, new.shape[-2]):
                state.memory[stage.name][:, :, 0, :, slots] = new[:, :, row, :, tokens]
    for row, state in enumerate(states):
        for name in updates.histories.keys() & state.memory.keys():
            state.memory[name].copy_(updates.histories[name][row])
        state.frames += frames
