"""Says audio in a call, at the pace of speech, until it is interrupted."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ...codec import Encoder, Model
from ...codec.arrays import MAX_RATE, MIN_RATE, Codes, Floats, as_array, as_audio, check_range
from ...codec.wire.timeline import LEAD_SECONDS
from ..protocol.async_client import AsyncClient

Speech = ArrayLike | Iterable[ArrayLike] | AsyncIterable[ArrayLike]

_PIECE_SECONDS = 0.25  # of a long array, encoded at a time so that it starts at once


class Voice:
    def __init__(self, client: AsyncClient, model: Model) -> None:
        self._client = client
        self._model = model
        self._turn = asyncio.Lock()
        self._speeches: set[asyncio.Task[bool]] = set()
        self._plays_until = 0.0

    def say(self, speech: Speech, sample_rate: int) -> "asyncio.Future[bool]":
        check_range("the sample rate", sample_rate, MIN_RATE, MAX_RATE)
        if not isinstance(speech, Iterator | AsyncIterable | list | tuple):
            speech = [_samples(speech)]  # now, so that a wrong array raises here
        task = asyncio.create_task(self._say(speech, sample_rate))
        self._speeches.add(task)
        said = asyncio.get_running_loop().create_future()
        said.add_done_callback(lambda _: task.cancel())
        task.add_done_callback(partial(self._settle, said))
        return said

    async def interrupt(self) -> None:
        speeches = set(self._speeches)
        for task in speeches:
            task.cancel()
        await asyncio.gather(*speeches, return_exceptions=True)

    async def finish(self) -> None:
        while self._speeches:
            await asyncio.wait(self._speeches)

    def _settle(self, said: "asyncio.Future[bool]", task: "asyncio.Task[bool]") -> None:
        self._speeches.discard(task)
        if said.done():
            return
        if not task.cancelled() and (error := task.exception()):
            said.set_exception(error)
        else:
            said.set_result(not task.cancelled() and task.result())

    async def _say(self, pieces: Iterable[ArrayLike] | AsyncIterable[ArrayLike], rate: int) -> bool:
        clock = asyncio.get_running_loop().time
        async with self._turn:
            try:
                async for codes in self._encoded(pieces, rate):
                    for frame in codes:
                        await asyncio.sleep(self._plays_until - LEAD_SECONDS - clock())
                        if not await self._client.send_codes(frame[None]):
                            return False
                        begins = max(self._plays_until, clock())
                        self._plays_until = begins + self._model.frame_seconds
                await self._client.flush()
                await asyncio.sleep(self._plays_until - clock())
            except BaseException:
                self._plays_until = 0
                await self._client.clear()  # the others drop what they have not yet played
                raise
        return True

    async def _encoded(
        self, pieces: Iterable[ArrayLike] | AsyncIterable[ArrayLike], rate: int
    ) -> AsyncIterator[Codes]:
        encoder: Encoder | None = None
        step = round(_PIECE_SECONDS * rate)
        async for piece in pieces if isinstance(pieces, AsyncIterable) else _in_a_thread(pieces):
            audio = _samples(piece)
            encoder = encoder or self._model.encoder(
                self._client.ready.codebooks, sample_rate=rate, channels=audio.shape[1]
            )
            for at in range(0, len(audio), step):
                yield await asyncio.to_thread(encoder.push, audio[at : at + step])
        if encoder:
            yield await asyncio.to_thread(encoder.flush)


async def _in_a_thread(pieces: Iterable[ArrayLike]) -> AsyncIterator[ArrayLike]:
    """A generator may run a model for each piece, and the call must be heard meanwhile."""
    rest = iter(pieces)
    while (piece := await asyncio.to_thread(lambda: next(rest, None))) is not None:
        yield piece


def _samples(piece: object) -> Floats:
    """[samples, 1 or 2], from floats or from the 16-bit integers that many voices make."""
    audio = as_array(piece, "audio")
    if audio.dtype == np.int16:
        audio = audio / np.float32(32768)
    return as_audio(audio, 2 if audio.shape[1:] == (2,) else 1)
