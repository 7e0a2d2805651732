"""A server's rooms: it admits their publishers, and carries their listeners."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

from ...codec import Model
from ...codec.wire import Done, ProtocolError, Recipient, StreamConfig, event_message
from ...codec.wire.protocol import KEEPALIVE
from ..access.admission import Admission
from ..config import ServerConfig
from ..streams.handshake import Visit, make_ready
from ..transport.link import Link
from ..transport.watchdog import Watchdog
from .rooms import Listener, PcmFeed, Room


class RoomHost:
    def __init__(self, model: Model, config: ServerConfig, admission: Admission) -> None:
        self.by_name: dict[str | None, Room] = {}
        """Those that someone is in."""
        self._model = model
        self._config = config
        self._admission = admission

    @contextmanager
    def entering(self, settings: StreamConfig) -> Iterator[Room]:
        """The room that `settings` names. Join it at once: it lasts only while someone is in it."""
        room = self.by_name.setdefault(settings.room, Room())
        try:
            yield room
        finally:
            if room.is_empty and self.by_name.get(settings.room) is room:
                del self.by_name[settings.room]

    @asynccontextmanager
    async def publishing(self, visit: Visit) -> AsyncIterator[Room]:
        """A link that has died in silence must not keep its owner out of the room."""
        room = self.by_name.get(visit.settings.room)
        if room and (publisher := room.publisher) and not await publisher.is_alive():
            cause = "this link fell silent, and another publisher has taken the room"
            publisher.fail(ProtocolError("room_taken", cause))
            while room.publisher is publisher:
                await visit.link.wait(0.01)
        with (
            self._admission.stream(visit.link, visit.grant, visit.settings),
            self.entering(visit.settings) as room,
            room.publishing(visit.link),
        ):
            yield room

    async def carry_listener(self, visit: Visit) -> None:
        """Returns after `done`. The room writes to the link, and never waits for it."""
        link, settings = visit.link, visit.settings
        with self._admission.lease(link, visit.grant, talks=False):
            ready = await asyncio.to_thread(make_ready, self._model, settings)
            feed = await asyncio.to_thread(PcmFeed, ready) if settings.media == "pcm" else None
            listener = Listener(link, feed, settings.speech_end)
            with self.entering(settings) as room, room.listening(listener):
                visit.greet(replace(ready, listen_only=visit.grant.listen))
                link.send([room.publisher_message()])
                messages = _ListenersMessages(link)
                try:
                    with Watchdog.for_listener(link, self._config.lag_seconds):
                        while not messages.has_ended:
                            messages.receive(await link.receive())
                finally:
                    visit.frames = listener.frames
                link.send([event_message(Done(listener.frames, 0, 0, listener.samples))])


class _ListenersMessages(Recipient):
    def __init__(self, link: Link) -> None:
        self.has_ended = False
        self._link = link

    def on_keepalive(self, echo: bool) -> None:
        if echo:
            self._link.send([KEEPALIVE])

    def on_end(self) -> None:
        self.has_ended = True

    def on_other(self, kind: str) -> None:
        raise ProtocolError("unexpected_message", "a listener sends nothing but end and keepalive")
