"""One stream's side of the protocol, with no sockets: messages in, messages out.

`receive` only checks and queues, so it is cheap enough for an event loop. While a session is
`due`, pass it to `advance`, which does a frame of work. Never call the two at once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..codec import FormatError, InputError, Model, drain_decoders, drain_encoders
from ..codec.arrays import Codes, Floats, as_audio, check_range
from ..codec.bitstream.pcm import SAMPLE_BYTES, pack_pcm, unpack_pcm
from ..codec.prior.entropy import prepare_together
from ..codec.wire import (
    MAX_GAP_FRAMES,
    Message,
    ProtocolError,
    Settings,
    check_fields,
    parse_text,
    text_message,
)
from ..codec.wire.packet_loss import lost_frames
from ..codec.wire.packets import (
    CODES_TAG,
    FRAME_NUMBERS,
    PCM_TAG,
    CodedPacket,
    Packet,
    parse_packet,
)
from ..codec.wire.settings import read_setting
from .handshake import ready_message


class Session:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.settings, self._model = settings, model
        self.ready_message = ready_message(model, settings)
        layout = {"sample_rate": settings.sample_rate, "channels": settings.channels}
        self._encoder = model.encoder(settings.codebooks, **layout) if settings.takes_pcm else None
        self._decoder = None
        if settings.mode != "encode":  # a room converts for each of its listeners' formats
            self._decoder = model.decoder(**({} if settings.mode == "publish" else layout))
        self._coder = model.entropy_coder() if settings.entropy else None
        self._detector = model.speech_end_detector() if settings.speech_end else None
        self._losses = lost_frames(settings.loss, settings.burst)

        self._stride = SAMPLE_BYTES[settings.format] * settings.channels
        self._pcm = bytearray()  # not yet fed; it may end inside a sample
        self._codes: Codes = np.empty((0, 1), np.int64)  # not yet fed
        self._coded: CodedPacket | None = None  # in their place, if entropy-coded
        self._gap_frames = 0  # to conceal before those
        self._next_number = 0 if settings.entropy else None
        self._ending = False
        self._replies: list[Message] = []
        self.for_room: list[Packet | Floats] = []
        """What a publisher's steps have made, until the caller takes it away."""
        self.finished = False
        self.frames = self.concealed_frames = self.samples_in = self.samples_out = 0

    @property
    def due(self) -> bool:
        if self._ending:
            return not self.finished
        if self._encoder:
            return len(self._pcm) >= self._encoder.samples_wanted * self._stride
        return len(self._codes) > 0 or self._coded is not None

    def receive(self, message: Message) -> None:
        """Take the client's next message. Call this only while the session is not `due`."""
        if isinstance(message, str):
            self._receive_text(parse_text(message))
        elif message.startswith(PCM_TAG):
            self._receive_pcm(message[1:])
        elif message.startswith(CODES_TAG):
            self._receive_codes(message)
        else:
            found = f"starts with byte {message[0]}" if message else "is empty"
            raise ProtocolError(
                "unknown_message", f"a binary message starts with 1 or 2, but this one {found}"
            )

    def done_message(self) -> str:
        totals = ("frames", "concealed_frames", "samples_in", "samples_out")
        return text_message("done", **{name: getattr(self, name) for name in totals})

    def _receive_text(self, message: dict[str, Any]) -> None:
        match message["type"]:
            case "end":
                check_fields(message)
                if len(self._pcm) % self._stride:
                    raise ProtocolError("bad_audio", "the audio ends in the middle of a sample")
                self._ending = True
            case "set":
                self._receive_set(message)
            case "start":
                raise ProtocolError("unexpected_message", "a second start; this stream has begun")
            case other:
                raise ProtocolError("unknown_message", f"unknown message type {other!r:.40}")

    def _receive_set(self, message: dict[str, Any]) -> None:
        check_fields(message, "codebooks", *["loss"] * self.settings.may_lose)
        if "loss" in message:
            self._losses = lost_frames(read_setting(message, "loss", 0), self.settings.burst)
        if "codebooks" in message or "loss" not in message:
            if self._encoder is None:
                raise ProtocolError("unexpected_message", "code messages give their own count")
            self._encoder.codebooks = read_setting(message, "codebooks", self._model.codebooks)

    def _receive_pcm(self, data: bytes) -> None:
        if self._encoder is None:
            raise ProtocolError("unexpected_message", "this stream takes codes, not PCM")
        checked = len(self._pcm) - len(self._pcm) % self._stride
        self._pcm += data
        if self.settings.format == "f32le":
            new = self._pcm[checked : len(self._pcm) - len(self._pcm) % self._stride]
            try:
                as_audio(unpack_pcm(new, "f32le", 1), 1)
            except InputError as error:
                raise ProtocolError("bad_audio", str(error)) from error

    def _receive_codes(self, message: bytes) -> None:
        if self._encoder:
            raise ProtocolError("unexpected_message", "this stream takes PCM, not codes")
        try:
            packet = parse_packet(message) if self._coder else Packet.from_bytes(message)
            frames, codebooks = packet.shape
            check_range("codebooks", codebooks, 1, self._model.codebooks)
        except (FormatError, InputError) as error:
            raise ProtocolError("bad_codes", str(error)) from error
        expected = packet.frame if self._next_number is None else self._next_number
        self._gap_frames = (packet.frame - expected) % FRAME_NUMBERS
        if self._gap_frames > (0 if self._coder else MAX_GAP_FRAMES):
            rule = f"frames must come in order, with at most {MAX_GAP_FRAMES} missing"
            raise ProtocolError(
                "frame_gap",
                f"frame {packet.frame} came where {expected} was next; "
                + ("entropy coding needs every frame, from 0" if self._coder else rule),
            )
        if isinstance(packet, CodedPacket):
            self._coded = packet
        else:
            self._codes = packet.codes
        self._next_number = (packet.frame + frames) % FRAME_NUMBERS

    def _feed_encoder(self) -> None:
        assert self._encoder
        size = min(self._encoder.samples_wanted * self._stride, len(self._pcm))
        self._encoder.feed(
            unpack_pcm(self._pcm[:size], self.settings.format, self.settings.channels)
        )
        self.samples_in += size // self._stride
        del self._pcm[:size]
        if self._ending:
            self._encoder.feed_end()

    def _take_encoded(self, codes: Codes) -> None:
        for frame in codes:
            packet = self._coder.pack(self.frames, frame) if self._coder else None
            self._replies.append((packet or Packet(self.frames, frame[None])).to_bytes())
            self._pass_on(frame[None])

    def _take_received(self) -> None:
        if self._gap_frames:
            self._gap_frames -= 1
            self._pass_on(None)
        elif self._coder and self._coded:
            packet, self._coded = self._coded, None
            self._pass_on(self._coder.unpack(packet))
        elif len(self._codes):
            frame, self._codes = self._codes[:1], self._codes[1:]
            if self._coder:
                self._coder.skip(frame)
            self._pass_on(frame)

    def _pass_on(self, frame: Codes | None) -> None:
        """Give [1, codebooks], or None for a frame that is missing, to all that wants it."""
        if frame is not None and self._detector and self._detector.push(frame):
            self._replies.append(text_message("speech_end", frame=self.frames))
        if frame is not None and self.settings.mode == "publish":
            self.for_room.append(Packet(self.frames, frame))
        if self._decoder and (frame is None or next(self._losses)):
            self._decoder.feed_gap(1)
            self.concealed_frames += 1
        elif self._decoder and frame is not None:
            self._decoder.feed(frame)
        self.frames += 1

    def _take_decoded(self, audio: Floats) -> None:
        if self.settings.mode == "publish":
            self.for_room.append(audio)
            return
        if self._encoder:
            audio = audio[: self.samples_in - self.samples_out]  # the rest is padding
        self.samples_out += len(audio)
        if len(audio):
            self._replies.append(PCM_TAG + pack_pcm(audio, self.settings.format))


def advance(sessions: Sequence[Session]) -> list[list[Message]]:
    """Do the next frame of each due session, as one batch. Return what to send to each."""
    for session in sessions:
        session._replies = []
    prepare_together([session._coder for session in sessions if session._coder])

    encoders = {session: session._encoder for session in sessions if session._encoder}
    for session in sessions:
        (session._feed_encoder if session in encoders else session._take_received)()
    for session, codes in zip(encoders, drain_encoders([*encoders.values()]), strict=True):
        session._take_encoded(codes)

    decoders = {session: session._decoder for session in sessions if session._decoder}
    for session, decoder in decoders.items():
        if session._ending:
            decoder.feed_end()
    for session, audio in zip(decoders, drain_decoders([*decoders.values()]), strict=True):
        session._take_decoded(audio)

    for session in sessions:
        session.finished = session._ending
    return [session._replies for session in sessions]
