"""GET /v1/rooms/NAME/audio.opus and audio.wav: a room, live, for any media player."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...codec.audio.live import LIVE_FORMATS, live_writer
from ...codec.wire import StreamConfig, check_room
from ..access.tickets import Grant
from ..groups.broadcast import Broadcast, BroadcastError, Player
from ..groups.rooms import Listener, PcmFeed
from ..service import Service
from ..streams.handshake import default_settings, make_ready
from ..transport.link import peer_of
from .answers import UNBUFFERED
from .static import not_found

_FORMATS = ("opus", "wav")
_RATE = 48_000  # Opus's own. It suits WAV too, of which FFmpeg's players read 200 kB to start
_OPUS_BITRATE = 128_000  # Chromium reads 32 kB at a time, so a lower rate is a longer delay
_BOUNDED_RANGE = re.compile(r"bytes=0-(\d{1,12})")
_STATED_BYTES = 10**12  # a range's answer must give the file a length, and this one lasts months


class RoomAudio:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._broadcasts: dict[tuple[str | None, str], tuple[Broadcast, ExitStack]] = {}

    async def play(self, request: Request) -> ASGIApp:
        service = self._service
        format = request.path_params["format"]
        if format not in _FORMATS:
            return not_found()
        room = check_room(request.path_params["name"])
        settings = replace(
            default_settings(service.model),
            mode="listen",
            room=room,
            sample_rate=_RATE,
            format="f32le",
        )
        service.gate.check_origin(request)
        grant = service.gate.authorize_player(request)
        grant.check(settings)
        service.check_accepting()
        return partial(self._serve, grant, settings, format)

    async def _serve(
        self,
        grant: Grant,
        settings: StreamConfig,
        format: str,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(self._service.config.lag_seconds):
                await send(message)

        peer = peer_of(scope)
        cut_off = (TimeoutError, BroadcastError)
        with self._service.admission.lease(peer, grant, talks=False), suppress(*cut_off):
            with self._playing(settings, format) as player:
                response = _response(Request(scope), self._until_behind(player), format)
                await response(scope, receive, send_in_time)
            return
        if peer:  # a plain close would wait for a stalled player, and pass for a proper end
            peer.abort()
            await receive()

    async def _until_behind(self, player: Player) -> AsyncIterator[bytes]:
        most = self._service.config.lag_seconds / self._service.model.frame_seconds
        while player.qsize() < most:
            if (data := await player.get()) is None:
                raise BroadcastError
            yield data
        raise TimeoutError

    @contextmanager
    def _playing(self, settings: StreamConfig, format: str) -> Iterator[Player]:
        """A broadcast lasts from its first player's coming to its last one's going."""
        key = (settings.room, format)
        if key not in self._broadcasts or self._broadcasts[key][0].has_failed:
            self._broadcasts[key] = self._begin(settings, format)
        broadcast, stack = self._broadcasts[key]
        player = broadcast.add_player()
        try:
            yield player
        finally:
            broadcast.players.remove(player)
            if not broadcast.players:
                stack.close()
                if self._broadcasts.get(key) == (broadcast, stack):
                    del self._broadcasts[key]

    def _begin(self, settings: StreamConfig, format: str) -> tuple[Broadcast, ExitStack]:
        ready = make_ready(self._service.model, settings)
        broadcast = Broadcast(ready)
        with ExitStack() as stack:
            room = stack.enter_context(self._service.rooms.entering(settings))
            stack.enter_context(room.listening(Listener(broadcast, PcmFeed(ready), False)))
            make_writer = partial(live_writer, format, _RATE, constant_bitrate=_OPUS_BITRATE)
            stack.callback(asyncio.create_task(broadcast.run(make_writer)).cancel)
            return broadcast, stack.pop_all()


def _response(request: Request, sound: AsyncIterator[bytes], format: str) -> StreamingResponse:
    """Safari first asks for two bytes and then for all, and wants a 206 both times."""
    status = HTTPStatus.OK
    headers = UNBUFFERED
    if wanted := _BOUNDED_RANGE.fullmatch(request.headers.get("range", "")):
        size = int(wanted[1]) + 1
        status = HTTPStatus.PARTIAL_CONTENT
        headers = headers | {
            "Accept-Ranges": "bytes",
            "Content-Range": f"bytes 0-{size - 1}/{_STATED_BYTES}",
            "Content-Length": str(size),
        }
        sound = _first_bytes(sound, size)
    body = sound if request.method == "GET" else ()
    return StreamingResponse(body, status, headers, LIVE_FORMATS[format].media_type)


async def _first_bytes(sound: AsyncIterator[bytes], size: int) -> AsyncIterator[bytes]:
    while size:
        data = (await anext(sound))[:size]
        size -= len(data)
        yield data
