"""Rooms: one publisher's frames, coded once and handed to every listener. No sockets here."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..codec import Model
from ..codec.arrays import Floats, faded_in, remix
from ..codec.bitstream.pcm import PcmFormat, pack_pcm
from ..codec.dsp.resample import Resampler
from ..codec.wire import Message, ProtocolError, Settings, text_message
from ..codec.wire.packets import PCM_TAG, Packet

MAX_FORMATS = 8  # each is one conversion a frame, which runs on the event loop


@dataclass(eq=False)
class Listener:
    settings: Settings
    deliver: Callable[[Message], None]
    """Must not wait."""
    frames: int = 0
    samples: int = 0


@dataclass
class _Feed:
    """The listeners that share one PCM format."""

    resampler: Resampler
    listeners: set[Listener] = field(default_factory=set)


class Room:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._listeners: set[Listener] = set()
        self._feeds: dict[tuple[int, int, PcmFormat], _Feed] = {}
        self._has_publisher = False

    @property
    def is_empty(self) -> bool:
        return not self._listeners and not self._has_publisher

    @contextmanager
    def publishing(self) -> Iterator[None]:
        if self._has_publisher:
            raise ProtocolError("room_taken", "someone else is publishing to this room")
        self._announce(present=True)
        try:
            yield
        finally:
            self._announce(present=False)

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        settings = listener.settings
        key = (settings.sample_rate, settings.channels, settings.format)
        if settings.media == "pcm":
            if key not in self._feeds:
                if len(self._feeds) >= MAX_FORMATS:
                    raise ProtocolError("busy", f"a room serves {MAX_FORMATS} PCM formats at most")
                model = self._model
                self._feeds[key] = _Feed(Resampler(model.sample_rate, key[0], model.channels))
            self._feeds[key].listeners.add(listener)
        self._listeners.add(listener)
        listener.deliver(text_message("publisher", present=self._has_publisher))
        try:
            yield
        finally:
            self._listeners.remove(listener)
            if settings.media == "pcm":
                self._feeds[key].listeners.remove(listener)
                if not self._feeds[key].listeners:
                    del self._feeds[key]

    def broadcast(self, items: Iterable[Packet | Floats]) -> None:
        for item in items:
            if isinstance(item, Packet):
                self._send_codes(item.to_bytes())
            else:
                self._send_audio(item)

    def _announce(self, present: bool) -> None:
        self._has_publisher = present
        for listener in self._listeners:
            listener.deliver(text_message("publisher", present=present))

    def _send_codes(self, message: bytes) -> None:
        for listener in self._listeners:
            listener.frames += 1
            if listener.settings.media == "codes":
                listener.deliver(message)

    def _send_audio(self, decoded: Floats) -> None:
        for (rate, channels, format), feed in self._feeds.items():
            audio = remix(feed.resampler.push(decoded), channels)
            shared = PCM_TAG + pack_pcm(audio, format)
            for listener in feed.listeners if len(audio) else ():
                # One who joins in the middle of a word must not start with a click.
                first = None if listener.samples else pack_pcm(faded_in(audio, rate), format)
                listener.deliver(PCM_TAG + first if first else shared)
                listener.samples += len(audio)


class Rooms:
    """A room exists while someone is in it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._rooms: dict[str, Room] = {}

    def __len__(self) -> int:
        return len(self._rooms)

    @contextmanager
    def visit(self, name: str) -> Iterator[Room]:
        """Publish or listen before anything else can run, or an empty room could be dropped."""
        room = self._rooms.setdefault(name, Room(self._model))
        try:
            yield room
        finally:
            if room.is_empty:
                del self._rooms[name]
