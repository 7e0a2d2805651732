"""A Pipecat serializer that makes a bot the other member of a Tonewire call.

The caller is the page, `joinCall` or `tonewire call`, and only codes cross the network. This
module needs the `pipecat` extra. examples/pipecat_agent.py is a whole bot.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Self

from pipecat.frames.frames import (
    CancelFrame,
    EndFrame,
    Frame,
    InputAudioRawFrame,
    InterruptionFrame,
    OutputAudioRawFrame,
)
from pipecat.processors.frame_processor import FrameProcessorSetup
from pipecat.serializers.base_serializer import FrameSerializer
from starlette.websockets import WebSocket, WebSocketDisconnect

from ...codec import Encoder, Model
from ...codec.arrays import Codes
from ...codec.bitstream.pcm import pack_pcm, unpack_pcm
from ...codec.wire import (
    CALL_PATH,
    CLOSE_CODES,
    Done,
    MemberCodes,
    Message,
    ProtocolError,
    Segment,
    StreamConfig,
    event_message,
)
from ...codec.wire.timeline import LONGEST_CALL_GAP, MAX_BACKLOG_SECONDS
from ...server.access.gate import Gate
from ...server.access.tickets import Grant
from ...server.config import ServerConfig
from ...server.groups.calls import Call
from ...server.streams.handshake import Destination, make_ready, read_start, ready_message
from ..live.local_codec import PacketDecoder

_START_SECONDS = 10
# A transport does not tell its serializer that the bot has finished, so a pause must.
_UTTERANCE_END_SECONDS = 0.1


class TonewireSerializer(FrameSerializer):  # type: ignore[misc]
    """For Pipecat's `FastAPIWebsocketTransport`. Made by `accept`, one for each caller.

    An interruption reaches the caller as `cleared`, which drops what it has not yet played, and
    the end of the bot's speech as `flushed`, after its last samples.

    Attributes:
        caller: The name in the caller's ticket, or else the one that it gave, which may be empty.

    Example:
        @app.websocket("/v1/calls/agent")
        async def answer(websocket: WebSocket):
            serializer = await TonewireSerializer.accept(websocket, model)
            params = FastAPIWebsocketParams(
                audio_in_enabled=True, audio_out_enabled=True, serializer=serializer
            )
            transport = FastAPIWebsocketTransport(websocket, params)
    """

    def __init__(
        self, websocket: WebSocket, model: Model, settings: StreamConfig, grant: Grant, name: str
    ) -> None:
        super().__init__()
        features = ("flush", "clear", "keepalive", "calls")
        ready = make_ready(model, settings)
        ready = replace(ready, features=features, member=0, listen_only=grant.listen)
        self.caller = settings.name
        self._websocket = websocket
        self._model = model
        self._in_rate = model.sample_rate
        self._decoder: PacketDecoder | None = None
        self._encoder: Encoder | None = None
        self._encoding = ThreadPoolExecutor(1)  # keeps the steps in order, even a cancelled one
        self._pause_timer: asyncio.Task[None] | None = None
        self._is_cut_off = False

        # A pipeline paces its own speech and queues what it hears, so this call holds nothing.
        self._call = Call(ready, lead_seconds=math.inf)
        self._to_caller, self._to_bot = _Mailbox([ready_message(ready, settings)]), _Mailbox()
        self._caller = self._call.join(settings.name, grant)
        self._caller.connect(self._to_caller, ready)
        self._bot = self._call.join(name, Grant(name=name))
        self._bot.connect(self._to_bot, ready)

    @classmethod
    async def accept(
        cls,
        websocket: WebSocket,
        model: Model,
        config: ServerConfig | None = None,
        *,
        token: str | None = None,
        name: str = "Agent",
    ) -> Self:
        """Accept a websocket, and answer its `start`.

        Args:
            websocket: New, at a path that ends in `/v1/calls/NAME`.
            model: The one whose program the caller loads.
            config: Who may call, by its `token`, `allow_no_token` and `origins`. With no token
                and nothing else said, only this machine's own programs and pages may.
            token: Short for `ServerConfig(token=token)`.
            name: What the caller sees the bot as.

        Raises:
            ProtocolError: The caller was refused. It has been told why, and is hung up on.
        """
        config = config or ServerConfig()
        gate = Gate(config if token is None else replace(config, token=token))
        try:
            gate.check_reach(websocket)
            gate.check_origin(websocket)
        except ProtocolError:
            await websocket.close()  # before `accept`, this is HTTP 403
            raise
        await websocket.accept()
        destination = Destination(CALL_PATH, websocket.scope["path"].rpartition("/")[2])
        try:
            start = await _first_message(websocket)
            settings, grant = read_start(
                start, destination, model, lambda start: gate.authorize(start.get("token"))
            )
            if settings.mode != "call":
                raise ProtocolError("bad_setting", "this agent needs the codec to run at your end")
        except ProtocolError as error:
            await _refuse(websocket, error)
            raise
        serializer = await asyncio.to_thread(cls, websocket, model, settings, grant, name)
        await serializer._send_due()
        return serializer

    async def setup(self, setup: FrameProcessorSetup) -> None:
        """Learn the rate at which the pipeline wants the caller's speech."""
        await super().setup(setup)
        self._in_rate = setup.audio_in_sample_rate

    async def serialize(self, frame: Frame) -> None:
        """Send what `frame` means to the caller. That may be several messages, or come later."""
        if not isinstance(frame, OutputAudioRawFrame | InterruptionFrame | EndFrame | CancelFrame):
            return
        if self._pause_timer:
            self._pause_timer.cancel()
        if isinstance(frame, OutputAudioRawFrame):
            self._say(await self._in_turn(self._encode, frame))
            await self._send_due()
            seconds = frame.num_frames / frame.sample_rate + _UTTERANCE_END_SECONDS
            self._pause_timer = asyncio.create_task(self._finish_utterance(after=seconds))
        elif isinstance(frame, InterruptionFrame):
            await self._in_turn(self._flush)  # or what it holds would begin the next utterance
            self._call.clear(self._bot)
            await self._send_due()
        else:
            await self._finish_utterance()
            await self._hang_up()

    async def deserialize(self, data: Message) -> InputAudioRawFrame | None:
        """The caller's speech, if `data` is codes. A caller that breaks the protocol is cut off."""
        if self._is_cut_off:
            return None
        try:
            self._caller.receive(data)
            if self._caller.timeline.is_full(time.monotonic()):
                cause = f"codes are {MAX_BACKLOG_SECONDS} s ahead; send them at the pace of speech"
                raise ProtocolError("too_large", cause)
        except ProtocolError as error:
            self._is_cut_off = True
            await _refuse(self._websocket, error)
            return None
        await self._send_due()
        if self._caller.has_ended:
            await self._hang_up()
            await _close(self._websocket)
        heard = [message for message in self._to_bot if isinstance(message, bytes)]
        self._to_bot.clear()
        if not heard:
            return None
        return InputAudioRawFrame(await asyncio.to_thread(self._decode, heard), self._in_rate, 1)

    def _decode(self, messages: list[bytes]) -> bytes:
        self._decoder = self._decoder or PacketDecoder(
            self._model, self._in_rate, 1, longest_gap=LONGEST_CALL_GAP
        )
        packets = (MemberCodes.from_bytes(message).packet for message in messages)
        return b"".join(pack_pcm(self._decoder.push(packet), "s16le") for packet in packets)

    def _encode(self, frame: OutputAudioRawFrame) -> Codes:
        self._encoder = self._encoder or self._model.encoder(
            self._call.ready.codebooks, sample_rate=frame.sample_rate, channels=frame.num_channels
        )
        return self._encoder.push(unpack_pcm(frame.audio, "s16le", frame.num_channels))

    def _flush(self) -> Codes | None:
        return self._encoder.flush(end=False) if self._encoder else None

    def _in_turn(self, step: Callable[..., Codes | None], *args: object) -> Awaitable[Codes | None]:
        return asyncio.get_running_loop().run_in_executor(self._encoding, step, *args)

    def _say(self, codes: Codes | None) -> None:
        if codes is not None and len(codes):
            self._bot.say([Segment(0, self._bot.frames, codes)])

    async def _finish_utterance(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        self._pause_timer = None  # from here on it must not be cancelled
        if (rest := await self._in_turn(self._flush)) is not None:
            self._say(rest)
            self._bot.on_flush()
            await self._send_due()

    async def _send_due(self) -> None:
        self._bot.poll()
        self._caller.poll()
        while self._to_caller:
            await _send(self._websocket, self._to_caller.popleft())

    async def _hang_up(self) -> None:
        """`done` tells the caller not to dial again."""
        await _send(self._websocket, event_message(Done(self._caller.frames, 0, 0, 0)))


class _Mailbox(deque[Message]):
    """Where the call puts a member's messages."""

    def send(self, messages: Iterable[Message]) -> None:
        self.extend(messages)

    def wake(self) -> None:
        """Each frame and message of the pipeline's polls the call."""


async def _first_message(websocket: WebSocket) -> Message:
    try:
        message = await asyncio.wait_for(websocket.receive(), _START_SECONDS)
    except TimeoutError as error:
        raise ProtocolError("timeout", f"no start came within {_START_SECONDS} s") from error
    return message.get("text") or message.get("bytes") or b""


async def _refuse(websocket: WebSocket, error: ProtocolError) -> None:
    await _send(websocket, error.to_text())
    await _close(websocket, CLOSE_CODES[error.code], error.code)


# Starlette raises one of these once either side has closed. The transport reports the hang-up.
_CLOSED = (RuntimeError, WebSocketDisconnect)


async def _send(websocket: WebSocket, message: Message) -> None:
    with suppress(*_CLOSED):
        if isinstance(message, bytes):
            await websocket.send_bytes(message)
        else:
            await websocket.send_text(message)


async def _close(websocket: WebSocket, code: int = 1000, reason: str = "") -> None:
    with suppress(*_CLOSED):
        await websocket.close(code, reason)
