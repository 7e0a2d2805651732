"""One stream's side of the protocol, with no sockets: messages in, messages out.

`receive` only checks and queues, so it is cheap enough for an event loop. While a session is
`due`, give it no message but pass it to `advance`, which does a frame of work.
"""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ...codec import Model, SpeechEndDetector, drain_decoders, drain_encoders
from ...codec.arrays import Codes, Floats
from ...codec.bitstream.pcm import pack_pcm
from ...codec.system.gil import taking_turns
from ...codec.wire import (
    PCM_TAG,
    Cleared,
    CodedPacket,
    Done,
    Flushed,
    Message,
    Packet,
    ProtocolError,
    Recipient,
    SpeechEnd,
    StreamConfig,
    check_fields,
    event_message,
)
from ...codec.wire.packet_loss import lost_frames
from ...codec.wire.settings import read_setting
from ..groups.rooms import Audience, RoomItem
from .handshake import make_ready
from .inputs import CodeInput, PcmInput

_Coder = TypeVar("_Coder")
_Output = TypeVar("_Output")

_PYTHON_TURN = threading.Lock()  # one for the process, as the GIL is


def is_odd_rate(sample_rate: int) -> bool:
    """Whether it has no small ratio to a model's, and so takes the resampler's slow path."""
    return math.gcd(sample_rate, 48_000) < 25


class Session(Recipient):
    def __init__(self, model: Model, settings: StreamConfig) -> None:
        self.settings = settings
        self.ready = make_ready(model, settings)
        self.input = PcmInput(self.ready) if settings.takes_pcm else CodeInput(self.ready)
        self.audience = Audience()
        """For a publisher: what its room's listeners want of the next step."""
        self.for_room: list[RoomItem] = []
        """What a publisher's steps have made, until the caller takes it away."""
        self.failure: Exception | None = None
        """Set by `advance` if the model failed on this stream, which is then of no more use."""
        self.finished = False
        self.frames = 0

        layout: dict[str, Any] = {
            "sample_rate": settings.sample_rate,
            "channels": settings.channels,
        }
        self._model = model
        self._has_odd_rate = is_odd_rate(self.ready.sample_rate)
        self._encoder = model.encoder(settings.codebooks, **layout) if settings.takes_pcm else None
        self._decoder = None
        if settings.mode == "publish":  # a room converts for each of its listeners' formats
            self._decoder = model.decoder()
        elif settings.mode != "encode" and settings.media == "pcm":
            self._decoder = model.decoder(**layout)
        self._coder = model.entropy_coder() if settings.entropy else None
        self._detector: SpeechEndDetector | None = None
        self._losses = lost_frames(settings.loss, settings.burst)
        self._markers: list[Flushed | Cleared] = []  # to send once the input has run out
        self._is_ending = False
        self._replies: list[Message] = []
        self._concealed_frames = 0
        self._samples_out = 0

    @property
    def due(self) -> bool:
        if self.finished:
            return False
        return self._is_ending or bool(self._markers) or self.input.has_frame

    @property
    def is_plain(self) -> bool:
        """Whether its step has no long work outside the model: no prior, room or odd rate."""
        uses_prior = self._coder or self._detector or self._concealed_frames
        return not (uses_prior or self._has_odd_rate or self.settings.mode == "publish")

    @property
    def is_clearing(self) -> bool:
        return Cleared() in self._markers

    def on_binary(self, message: bytes) -> None:
        self.input.add(message)

    def on_end(self) -> None:
        self.input.finish()
        self._is_ending = True

    def on_flush(self) -> None:
        self.input.flush()
        self._markers.append(Flushed())

    def on_clear(self) -> None:
        """Drop the input that is not yet coded. This alone is allowed while `due`."""
        self.input.clear()
        self._markers.append(Cleared())
        if self._coder and self._encoder is None:
            self._coder = self._model.entropy_coder()

    def on_set(self, message: Mapping[str, Any]) -> None:
        check_fields(message, "codebooks", *["loss"] * self.settings.may_lose)
        limit = self._model.codebooks
        if "loss" in message:
            self._losses = lost_frames(read_setting(message, "loss", limit), self.settings.burst)
        if "codebooks" in message or "loss" not in message:
            if self._encoder is None:
                cause = "only a stream that encodes can set codebooks; code messages give their own"
                raise ProtocolError("unexpected_message", cause)
            self._encoder.codebooks = read_setting(message, "codebooks", limit)

    def done(self) -> Done:
        samples_in = self.input.samples if isinstance(self.input, PcmInput) else 0
        return Done(self.frames, self._concealed_frames, samples_in, self._samples_out)

    @property
    def _is_last_step(self) -> bool:
        return self._is_ending and not self.input.has_frame

    def _begin_step(self) -> None:
        self._replies = []
        self.finished = self._is_last_step
        if isinstance(self.input, CodeInput):
            if self.input.has_frame:
                self._take_received(self.input.take())
        elif self._encoder and (self.input.has_frame or self.finished):
            self._encoder.feed(self.input.take())
            if self.finished:
                self._encoder.feed_end()

    def _take_received(self, packet: Packet | CodedPacket | None) -> None:
        if packet and self._decoder is None:  # a round trip of codes
            self._replies.append(packet.to_bytes())
        if packet and self._coder:
            self._pass_on(self._coder.unpack(packet))
        else:
            self._pass_on(packet.codes if isinstance(packet, Packet) else None)

    def _take_encoded(self, codes: Codes) -> None:
        for index in range(len(codes)):
            frame = codes[index : index + 1]
            if self._coder:
                packet = self._coder.pack(self.frames, frame[0])
            else:
                packet = Packet(self.frames, frame, self.ready.code_bits)
            self._replies.append(packet.to_bytes())
            self._pass_on(frame)

    def _pass_on(self, frame: Codes | None) -> None:
        """Give [1, codebooks], or None for a frame that is missing, to all that wants it."""
        if frame is not None:
            if self.settings.mode == "publish":
                self.for_room.append(Packet(self.frames, frame, self.ready.code_bits))
            self._listen_for_speech_end(frame)
        if self._decoder and (frame is None or next(self._losses)):
            self._decoder.feed_gap(1)
            self._concealed_frames += 1
        elif self._decoder and frame is not None:
            self._decoder.feed(frame)
        self.frames += 1

    def _listen_for_speech_end(self, frame: Codes) -> None:
        if not (self.settings.speech_end or self.audience.wants_speech_end):
            self._detector = None
            return
        self._detector = self._detector or self._model.speech_end_detector()
        if self._detector.push(frame):
            self._announce(SpeechEnd(self.frames), to_client=self.settings.speech_end)

    def _announce(self, event: SpeechEnd | Flushed | Cleared, to_client: bool = True) -> None:
        if to_client:
            self._replies.append(event_message(event))
        if self.settings.mode == "publish":
            self.for_room.append(event)

    def _take_decoded(self, audio: Floats) -> None:
        if self.settings.mode == "publish":
            self.for_room += self.audience.convert(audio)
            return
        if isinstance(self.input, PcmInput):
            audio = self.input.without_padding(audio)
        self._samples_out += len(audio)
        if len(audio):
            self._replies.append(PCM_TAG + pack_pcm(audio, self.settings.format))

    def _finish_utterance(self) -> None:
        """A decoder that looks ahead holds the end of a client's codes, which nothing pads."""
        if self._decoder and isinstance(self.input, CodeInput) and not self.input.has_frame:
            held = self._decoder.flush(end=False)
            if len(held) and not self.is_clearing:
                self._take_decoded(held)

    def _end_step(self) -> list[Message]:
        if self._markers and not self.input.has_frame:
            for marker in self._markers:
                self._announce(marker)
            self._markers = []
        return self._replies

    def _attempt(self, work: Callable[..., None], *arguments: object) -> None:
        """Do part of a step. A failure ends this session, and no other in its batch."""
        try:
            work(*arguments)
        except Exception as error:
            self.failure = error


def advance(sessions: Sequence[Session]) -> list[list[Message]]:
    """Do the next frame of each due session, as one batch. Return what to send to each."""
    with taking_turns(_PYTHON_TURN if all(s.is_plain for s in sessions) else None):
        return _advance(sessions)


def _advance(sessions: Sequence[Session]) -> list[list[Message]]:
    for session in sessions:
        session._attempt(session._begin_step)

    encoders = {s: s._encoder for s in sessions if s._encoder and not s.failure}
    for session, codes in _drain(drain_encoders, encoders).items():
        session._attempt(session._take_encoded, codes)

    decoders = {s: s._decoder for s in sessions if s._decoder and not s.failure}
    for session, decoder in decoders.items():
        if session.finished:
            decoder.feed_end()
    for session, audio in _drain(drain_decoders, decoders).items():
        session._attempt(session._take_decoded, audio)
        if session._markers:
            session._attempt(session._finish_utterance)

    return [session._end_step() for session in sessions]


def _drain(
    drain: Callable[[Sequence[_Coder]], list[_Output]], coders: Mapping[Session, _Coder]
) -> dict[Session, _Output]:
    """Run them as a batch. If that fails, run each alone, to find the one that is to blame."""
    try:
        return dict(zip(coders, drain([*coders.values()]), strict=True)) if coders else {}
    except Exception as error:
        if len(coders) == 1:
            next(iter(coders)).failure = error
            return {}
    outputs: dict[Session, _Output] = {}
    for session, coder in coders.items():
        outputs |= _drain(drain, {session: coder})
    return outputs
