"""A room's sound as one endless audio file, written once for all the players of that format."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from ...codec.arrays import Floats
from ...codec.audio.live import LiveWriter
from ...codec.bitstream.pcm import unpack_pcm
from ...codec.wire import Message, Ready

log = logging.getLogger("tonewire.server")

_PATIENCE_SECONDS = 0.5  # a talker's next frame may be this late before silence takes its place

Player = asyncio.Queue[bytes | None]
"""The file's next bytes, or None once the broadcast has failed."""


class BroadcastError(Exception):
    """No more sound will come."""


class Broadcast:
    """To the room it is one PCM listener. Pauses go out as silence, or players would give up."""

    def __init__(self, ready: Ready) -> None:
        self.players: set[Player] = set()
        self.has_failed = False
        self._ready = ready
        self._heard = asyncio.Queue[Floats]()
        self._header = b""

    def add_player(self) -> Player:
        """It gets the file's header, and then the sound from now on."""
        player = Player()
        player.put_nowait(self._header)
        self.players.add(player)
        return player

    def send(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if isinstance(message, bytes):
                audio = unpack_pcm(message[1:], self._ready.format, self._ready.channels)
                self._heard.put_nowait(audio)

    async def run(self, make_writer: Callable[[int], LiveWriter]) -> None:
        try:
            await self._write(make_writer)
        except Exception:
            log.exception("a room's audio could not be written")
            self.has_failed = True
            self._hand_out(None)

    async def _write(self, make_writer: Callable[[int], LiveWriter]) -> None:
        ready = self._ready
        silence = np.zeros(
            (round(ready.frame_seconds * ready.sample_rate), ready.channels), np.float32
        )
        writer = await asyncio.to_thread(make_writer, ready.channels)
        self._header = writer.header
        self._hand_out(self._header)
        sent_until = time.monotonic()
        audio = silence
        while True:
            patience = 0 if audio is silence else _PATIENCE_SECONDS
            audio = silence
            with suppress(TimeoutError):
                async with asyncio.timeout(sent_until + patience - time.monotonic()):
                    audio = await self._heard.get()
            sent_until += len(audio) / ready.sample_rate
            self._hand_out(await asyncio.to_thread(writer.push, audio))

    def _hand_out(self, data: bytes | None) -> None:
        for player in self.players:
            player.put_nowait(data)
