"""`join_call`."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from ...codec import Model
from ...codec.files import ModelFinder
from ...codec.wire import Cleared, Event, Flushed, Member, MemberCodes, Reconnected, StreamConfig
from ..protocol.async_client import AsyncClient
from .utterances import Talker, Utterance
from .voice import Speech, Voice

MAX_UNREAD = 100
"""Of utterances that the program has not taken, only the latest so many are kept."""

_RECONNECT_SECONDS = 30
_TICK_SECONDS = 0.25
_SILENT_TICKS = 6  # for which a talker may send nothing before that counts as a pause


@asynccontextmanager
async def join_call(
    url: str,
    call: str,
    *,
    name: str = "",
    token: str | None = None,
    model: Model | None = None,
    pause_seconds: float = 0.7,
    barge_in: bool = True,
    ca_file: Path | None = None,
) -> AsyncIterator["Call"]:
    """Join a call, to hear whole utterances and to answer them.

    The codec runs here. A broken connection is dialled again for 30 s. Leaving the block waits
    for what is still being said.

    Args:
        url: The server, as for `AsyncClient`.
        call: The call's name.
        name: What the others see.
        token: The server's token, or a ticket.
        model: The server's. Only one of your own need be given.
        pause_seconds: The silence that ends an utterance.
        barge_in: Whether someone else's speech interrupts `say`.
        ca_file: A certificate to trust for `wss://`.

    Raises:
        ProtocolError: The server refused.
        ConnectError: It cannot be reached.
        ModelError: Its model is not to be had here.

    Example:
        async with join_call("127.0.0.1:8765", "standup", name="Echo") as call:
            async for utterance in call:
                call.say(utterance.audio, sample_rate=utterance.sample_rate)
    """
    config = StreamConfig(mode="call", room=call, name=name, token=token)
    client = AsyncClient(url, config, ca_file=ca_file, reconnect_seconds=_RECONNECT_SECONDS)
    async with client:
        finder = ModelFinder(model, precision="compact", threads=1)
        model = await asyncio.to_thread(finder.for_header, client.ready.header())
        joined = Call(client, model, pause_seconds, barge_in)
        try:
            yield joined
            await joined._voice.finish()
        finally:
            await joined._close()


class Call:
    """Made by `join_call`. Iterate for each `Utterance` of the others, as it ends.

    Iterating raises `ConnectError` or `ProtocolError` if the call is lost.
    """

    def __init__(self, client: AsyncClient, model: Model, pause: float, barge_in: bool) -> None:
        self._client = client
        self._model = model
        self._pause_seconds = pause
        self._barge_in = barge_in
        self._voice = Voice(client, model)
        self._talkers: dict[int, Talker] = {}
        self._silent_ticks = Counter[int]()
        self._utterances = asyncio.Queue[Utterance | None]()
        self._hearing = asyncio.Lock()
        self._listening = asyncio.create_task(self._listen())
        self._listening.add_done_callback(lambda _: self._utterances.put_nowait(None))
        self._ticking = asyncio.create_task(self._tick())

    @property
    def members(self) -> list[Member]:
        """The others who are in the call now."""
        return [talker.member for talker in self._talkers.values()]

    def say(self, audio: Speech, sample_rate: int | None = None) -> "asyncio.Future[bool]":
        """Start to speak, after whatever is being said already.

        Args:
            audio: [samples] or [samples, channels], as floats in [-1, 1] or as int16. Or an
                iterator of such pieces, which may be slow or asynchronous.
            sample_rate: Default: the model's.

        Returns:
            A future that need not be awaited: True once all has been said, or False if it was
            interrupted.

        Raises:
            InputError: The array is not audio. An iterator's errors are the future's.
        """
        return self._voice.say(audio, sample_rate or self._model.sample_rate)

    async def interrupt(self) -> None:
        """Stop speaking, and drop all that was waiting to be said."""
        await self._voice.interrupt()

    def __aiter__(self) -> "Call":
        return self

    async def __anext__(self) -> Utterance:
        if utterance := await self._utterances.get():
            return utterance
        self._utterances.put_nowait(None)
        if not self._listening.cancelled():
            self._listening.result()
        raise StopAsyncIteration

    async def _close(self) -> None:
        await self._voice.interrupt()
        self._listening.cancel()
        self._ticking.cancel()
        await asyncio.gather(self._listening, self._ticking, return_exceptions=True)

    async def _listen(self) -> None:
        async for event in self._client:
            async with self._hearing:
                await self._take(event)

    async def _take(self, event: Event) -> None:
        match event:
            case MemberCodes(member, packet) if talker := self._talkers.get(member):
                self._silent_ticks[member] = 0
                self._hand_out(await asyncio.to_thread(talker.push, packet))
                if self._barge_in and talker.is_speaking:
                    await self._voice.interrupt()
            case Flushed(int(id)) | Cleared(int(id)) if id in self._talkers:
                self._hand_out(self._talkers[id].stop())
            case Member(id, present=False) if id in self._talkers:
                self._hand_out(self._talkers.pop(id).stop())
            case Member(id, present=True) if id in self._talkers:
                self._talkers[id].member = event
                if event.muted:
                    self._hand_out(self._talkers[id].stop())
            case Member(id, present=True):
                self._talkers[id] = Talker(event, self._model, self._pause_seconds)
            case Reconnected():  # everyone is introduced again
                while self._talkers:
                    self._hand_out(self._talkers.popitem()[1].stop())

    async def _tick(self) -> None:
        """Ticks, and not the time: a program that blocks the loop makes no talker fall silent."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            async with self._hearing:
                for id, talker in self._talkers.items():
                    self._silent_ticks[id] += 1
                    if self._silent_ticks[id] == _SILENT_TICKS:
                        self._hand_out(talker.stop())

    def _hand_out(self, utterances: list[Utterance]) -> None:
        for utterance in utterances:
            if self._utterances.qsize() >= MAX_UNREAD:
                self._utterances.get_nowait()
            self._utterances.put_nowait(utterance)
