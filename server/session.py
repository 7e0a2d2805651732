"""One stream's side of the protocol, with no sockets: messages in, messages out.

`receive` only checks and queues, so it is cheap enough for an event loop. While a session is
`due`, pass it to `advance`, which does a frame of work. Never call the two at once.
"""

import hmac
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ..codec import FormatError, InputError, Model, drain_decoders, drain_encoders
from ..codec.arrays import Codes, Floats, as_audio, as_codes
from ..codec.bitstream.packets import CODES_TAG, FRAME_NUMBERS, PCM_TAG, Packet
from ..codec.bitstream.pcm import SAMPLE_BYTES, pack_pcm, unpack_pcm
from ..codec.resample import Resampler
from .protocol import (
    MAX_GAP_FRAMES,
    VERSION,
    ProtocolError,
    Settings,
    check_fields,
    integer_field,
    parse_start,
    parse_text,
    text_message,
)

Message = str | bytes


def read_start(message: Message, model: Model, token: str | None) -> Settings:
    """Check a client's first message. Nothing about the model is told before the token is right."""
    if isinstance(message, bytes):
        raise ProtocolError("unexpected_message", "the first message must be start, not binary")
    start = parse_text(message)
    if start["type"] != "start":
        raise ProtocolError(
            "unexpected_message", f"the first message must be start, not {start['type']!r:.40}"
        )
    if token is not None:
        offered = start.get("token")
        offered = offered.encode(errors="surrogatepass") if isinstance(offered, str) else b""
        if not hmac.compare_digest(offered, token.encode(errors="surrogatepass")):
            raise ProtocolError("unauthorized", "the token is missing or wrong")
    defaults = Settings(
        "roundtrip", model.sample_rate, model.channels, "s16le", model.codebooks, False
    )
    settings = parse_start(start, defaults)
    if (wanted := start.get("fingerprint", model.fingerprint)) != model.fingerprint:
        raise ProtocolError(
            "wrong_model",
            f"this server runs {model.name} ({model.fingerprint}), not {wanted!r:.40}",
        )
    return settings


class Session:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.settings, self._model = settings, model
        rate, channels = settings.sample_rate, settings.channels
        self._encoder = self._decoder = None
        if settings.mode != "decode":
            self._encoder = model.encoder(settings.codebooks, sample_rate=rate, channels=channels)
        if settings.mode != "encode":
            self._decoder = model.decoder(sample_rate=rate, channels=channels)

        self._stride = SAMPLE_BYTES[settings.format] * channels
        self._pcm = bytearray()  # not yet fed; it may end inside a sample
        self._codes: Codes = np.empty((0, 1), np.int64)  # not yet fed
        self._gap_frames = 0  # to conceal before `_codes`
        self._next_number: int | None = None
        self._ending = False
        self.finished = False
        self.frames = self.concealed_frames = self.samples_in = self.samples_out = 0

    def ready_message(self) -> str:
        model = self._model
        return text_message(
            "ready",
            protocol=VERSION,
            model=model.name,
            fingerprint=model.fingerprint,
            **asdict(self.settings),
            max_codebooks=model.codebooks,
            model_sample_rate=model.sample_rate,
            model_channels=model.channels,
            frame_samples=model.frame_samples,
            delay_samples=model.delay_samples,
            lookahead_samples=Resampler(
                self.settings.sample_rate, model.sample_rate, 1
            ).delay_samples,
        )

    @property
    def due(self) -> bool:
        if self._ending:
            return not self.finished
        if self._encoder:
            return len(self._pcm) >= self._encoder.samples_wanted * self._stride
        return len(self._codes) > 0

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

    def _receive_text(self, message: dict[str, Any]) -> None:
        match message["type"]:
            case "end":
                check_fields(message)
                if len(self._pcm) % self._stride:
                    raise ProtocolError("bad_audio", "the audio ends in the middle of a sample")
                self._ending = True
            case "set" if self._encoder:
                check_fields(message, "codebooks")
                self._encoder.codebooks = integer_field(
                    message, "codebooks", 1, self._model.codebooks
                )
            case "set":
                raise ProtocolError(
                    "unexpected_message", "in decode mode the codes give their count"
                )
            case "start":
                raise ProtocolError("unexpected_message", "a second start; this stream has begun")
            case other:
                raise ProtocolError("unknown_message", f"unknown message type {other!r:.40}")

    def _receive_pcm(self, data: bytes) -> None:
        if self._encoder is None:
            raise ProtocolError("unexpected_message", "decode mode takes codes, not PCM")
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
            raise ProtocolError(
                "unexpected_message", f"{self.settings.mode} mode takes PCM, not codes"
            )
        try:
            packet = Packet.from_bytes(message)
            as_codes(packet.codes, self._model.codebooks)
        except (FormatError, InputError) as error:
            raise ProtocolError("bad_codes", str(error)) from error
        expected = packet.frame if self._next_number is None else self._next_number
        if (gap := (packet.frame - expected) % FRAME_NUMBERS) > MAX_GAP_FRAMES:
            raise ProtocolError(
                "frame_gap",
                f"frame {packet.frame} came where {expected} was next; "
                f"frames must come in order, with at most {MAX_GAP_FRAMES} missing",
            )
        self._codes, self._gap_frames = packet.codes, gap
        self._next_number = (packet.frame + len(packet.codes)) % FRAME_NUMBERS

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

    def _emit_codes(self, codes: Codes) -> list[Message]:
        first, self.frames = self.frames, self.frames + len(codes)
        self._codes = codes
        return [Packet(first + i, frame[None]).to_bytes() for i, frame in enumerate(codes)]

    def _feed_decoder(self) -> None:
        assert self._decoder
        if self._encoder:
            self._decoder.feed(self._codes)
        elif self._gap_frames:
            self._decoder.feed_gap(1)
            self._gap_frames -= 1
            self.frames, self.concealed_frames = self.frames + 1, self.concealed_frames + 1
        elif len(self._codes):
            self._decoder.feed(self._codes[:1])
            self._codes, self.frames = self._codes[1:], self.frames + 1
        if self._ending:
            self._decoder.feed_end()

    def _emit_audio(self, audio: Floats) -> list[Message]:
        if self._encoder:
            audio = audio[: self.samples_in - self.samples_out]  # the rest is padding
        self.samples_out += len(audio)
        return [PCM_TAG + pack_pcm(audio, self.settings.format)] if len(audio) else []

    def done_message(self) -> str:
        totals = ("frames", "concealed_frames", "samples_in", "samples_out")
        return text_message("done", **{name: getattr(self, name) for name in totals})


def advance(sessions: Sequence[Session]) -> list[list[Message]]:
    """Do the next frame of each due session, as one batch. Return what to send to each."""
    replies: dict[Session, list[Message]] = {session: [] for session in sessions}
    encoders = {session: session._encoder for session in sessions if session._encoder}
    for session in encoders:
        session._feed_encoder()
    for session, codes in zip(encoders, drain_encoders([*encoders.values()]), strict=True):
        replies[session] += session._emit_codes(codes)

    decoders = {session: session._decoder for session in sessions if session._decoder}
    for session in decoders:
        session._feed_decoder()
    for session, audio in zip(decoders, drain_decoders([*decoders.values()]), strict=True):
        replies[session] += session._emit_audio(audio)

    for session in sessions:
        session.finished = session._ending
    return list(replies.values())
