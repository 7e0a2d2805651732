"""The fastest backend on x86-64: the stages run in kernel.c, and the small parts in NumPy."""

import threading
from collections.abc import Sequence
from ctypes import addressof
from functools import cached_property, partial

import numpy as np

from ..arrays import Codes, Floats
from ..errors import BackendError
from ..spec import kv_cache
from ..spec.blocks import Patch, StageConfig, Unpatch
from ..spec.checkpoint import Checkpoint
from ..spec.description import TowerConfig
from ..spec.prior_file import PriorCheckpoint
from ..system.cores import usable_cores
from . import folding, kernel
from .crew import Crew
from .interface import Backend, State, cpu_batch_streams, first_tokens, frames_in

States = Sequence[State[list[Floats]]]

_SHARED_ROWS = 32  # with fewer, waking a thread takes longer than its share
_PIECE_ROWS = 96  # enough to repay a pass over the weights


class _Stage:
    def __init__(self, checkpoint: Checkpoint, config: StageConfig, int8: bool, crew: Crew) -> None:
        library, weights = kernel.library(), checkpoint.weights
        assert library
        self.config, self._kernel, self._crew = config, library, crew
        slots = library.tw_slots(config.window_tokens)
        self.cache_shape = (config.layers, config.heads, 2, slots * config.head_width)
        self._input, self._output = (
            kernel.Matrix(folding.Scaled.by_one(weights[f"{config.name}.{end}_proj.weight"]))
            for end in ("input", "output")
        )
        self._layers = [
            kernel.Layer(config, slots, folding.fold_layer(weights, config, index), int8)
            for index in range(config.layers)
        ]
        self._addresses = [*map(addressof, self._layers)]
        self._scratch_floats = library.tw_scratch(self._addresses[0])

    def __call__(self, x: Floats, states: States, caches: list[Floats]) -> Floats:
        """[streams, tokens, in_width] -> [streams, tokens, out_width]"""
        config, run, crew, layers = self.config, self._kernel, self._crew, self._addresses
        streams, tokens, width = x.shape
        assert width == config.in_width  # the kernel would read past the end
        starts, rows = first_tokens(states, config), streams * tokens
        turns = kv_cache.turns(config, starts, tokens)
        given = np.ascontiguousarray(x, np.float32)
        out = np.empty((rows, self._output.outputs), np.float32)

        # From here on, arrays are addresses, and `row` is the bytes of one token.
        row, floats = 4 * config.width, self._scratch_floats
        source, target, turn = given.ctypes.data, out.ctypes.data, turns.ctypes.data
        hidden = crew.memory("rows", 5 * rows * config.width)
        mixed, qkv = hidden + rows * row, hidden + 2 * rows * row
        places = [*enumerate(zip(starts.tolist(), (c.ctypes.data for c in caches), strict=True))]

        def between(index: int, first: int, count: int) -> None:
            """All that lies between one attention and the next, which goes row by row."""
            at, scratch = hidden + first * row, crew.memory("scratch", floats)
            if index == 0:
                run.tw_linear(
                    addressof(self._input), source + 4 * first * config.in_width, count, at
                )
            else:
                run.tw_finish(layers[index - 1], at, count, mixed + first * row, scratch)
            if index == config.layers:
                run.tw_linear(addressof(self._output), at, count, target + first * out.strides[0])
            else:
                run.tw_project(layers[index], at, count, qkv + 3 * first * row, scratch)

        def attend(index: int, head: int, heads: int) -> None:
            scratch, offset = crew.memory("scratch", floats), index * caches[0].strides[0]
            for n, (start, cache) in places:
                at = n * tokens * row
                chunk = (qkv + 3 * at, tokens, start, turn + n * turns.strides[0], cache + offset)
                run.tw_attend(layers[index], *chunk, head, heads, mixed + at, scratch)

        rows_a_piece, heads_a_piece = (_PIECE_ROWS, 1) if rows >= _SHARED_ROWS else (None, None)
        for index in range(config.layers + 1):
            crew.share(partial(between, index), rows, rows_a_piece)
            if index < config.layers:
                crew.share(partial(attend, index), config.heads, heads_a_piece)
        return out[:, : config.out_width].reshape(streams, tokens, -1)


class NativeBackend(Backend[list[Floats]]):
    name = "native"

    def __init__(self, checkpoint: Checkpoint, threads: int | None, precision: str) -> None:
        if kernel.library() is None:
            raise BackendError(
                "the native backend needs an x86-64 CPU with AVX2, and a C compiler at install time"
            )
        if not kernel.fits(checkpoint.config):
            raise BackendError("the native backend runs only stages of widths in 16s")
        super().__init__(checkpoint)
        self.precision = precision
        self.step_frames = frames_in(512, checkpoint.config)
        self._crew = Crew(threads or min(usable_cores(), 4))
        self._towers: dict[str, list[_Stage]] = {}
        self._packing = threading.Lock()
        self.batch_streams = cpu_batch_streams(checkpoint.config)

    def _new_memory(self, tower: TowerConfig) -> list[Floats]:
        caches = [kernel.aligned(stage.cache_shape) for stage in self._stages(tower)]
        for cache in caches:
            cache.fill(0)
        return caches

    def _encode_steps(self, states: States, steps: Floats, codebooks: int) -> tuple[Floats, Codes]:
        latent, search = self._run(self._config.encoder, states, steps), self._search
        views = self._search_matrix.times(latent.reshape(-1, latent.shape[2])) + search.bias
        codes, width = [], self._config.quantizer.code_width
        for directions, images in zip(search.directions, search.images, strict=True):
            codes.append((views[:, :width] @ directions).argmax(1))
            views = views[:, width:] - images[codes[-1]]
        return latent, np.array(codes).T.reshape(*latent.shape[:2], -1)

    def decode_steps(self, states: States, codes: Codes, trust: Floats) -> Floats:
        lookup = self._lookup
        rows = lookup.table[codes + lookup.offsets]
        rows[..., :-1] *= trust[..., None]
        latent = self._lookup_matrix.times(rows.reshape(-1, lookup.weight.shape[1])) + lookup.bias
        steps = self._run(self._config.decoder, states, latent.reshape(*codes.shape[:2], -1))
        return self._head(steps) if self._config.spectral else steps

    def predictor(self, prior: PriorCheckpoint) -> None:
        return None

    @cached_property
    def _search(self) -> folding.Search:
        return folding.fold_search(self._checkpoint)

    @cached_property
    def _lookup(self) -> folding.Lookup:
        return folding.fold_lookup(self._checkpoint)

    # NumPy would give these two products to BLAS, whose threads then spin on the crew's cores.
    @cached_property
    def _search_matrix(self) -> kernel.Matrix:
        return kernel.Matrix(folding.Scaled.by_one(self._search.weight))

    @cached_property
    def _lookup_matrix(self) -> kernel.Matrix:
        return kernel.Matrix(folding.Scaled.by_one(self._lookup.weight))

    def _stages(self, tower: TowerConfig) -> list[_Stage]:
        """Packed on first use, since many programs need only one direction."""
        key, int8 = tower.stages[0].name, self.precision == "int8"
        with self._packing:
            if key not in self._towers:
                self._towers[key] = [
                    _Stage(self._checkpoint, s, int8, self._crew) for s in tower.stages
                ]
            return self._towers[key]

    def _run(
        self,
        tower: TowerConfig,
        states: States,
        x: Floats,
    ) -> Floats:
        stages = enumerate(self._stages(tower))
        for block in tower.blocks:
            if isinstance(block, Patch | Unpatch):
                x = (_patch if isinstance(block, Patch) else _unpatch)(x, block.size)
                continue
            index, stage = next(stages)
            frames = x.shape[1] // stage.config.tokens_per_frame
            x = stage(x, states, [state.memory[index] for state in states])
        for state in states:
            state.frames += frames
        return x

    def _head(self, steps: Floats) -> Floats:
        """`HarmonicHead`."""
        spectral, weights = self._config.spectral, self._checkpoint.weights
        assert spectral
        rows, (bins, pitch_width, _) = steps.reshape(-1, steps.shape[2]), spectral.head_widths
        match = rows[:, bins : bins + pitch_width] @ weights["head.pitch"]
        # Floored, because denormal numbers would slow the next product tenfold.
        belief = np.exp(np.maximum(match - match.max(axis=1, keepdims=True), -40))
        comb = belief @ weights["head.combs"] / belief.sum(axis=1, keepdims=True)
        voicing = 0.5 + 0.5 * np.tanh(rows[:, bins + pitch_width :] / 2)
        out = weights["head.bias"] + rows[:, :bins] + comb * (voicing @ weights["head.voicing"])
        return np.asarray(out.reshape(len(steps), -1, bins))


def _patch(x: Floats, size: int) -> Floats:
    streams, tokens, width = x.shape
    return x.reshape(streams, -1, size, width).swapaxes(2, 3).reshape(streams, tokens // size, -1)


def _unpatch(x: Floats, size: int) -> Floats:
    streams, tokens, _ = x.shape
    return x.reshape(streams, tokens, -1, size).swapaxes(2, 3).reshape(streams, tokens * size, -1)
