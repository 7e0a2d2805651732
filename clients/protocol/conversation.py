"""The client's side of the protocol for one connection, with no sockets."""

from collections.abc import Iterator
from dataclasses import replace

from numpy.typing import ArrayLike

from ...codec import EntropyCoder, InputError, ModelError, Prior
from ...codec.arrays import as_audio, as_codes, check_range
from ...codec.bitstream.pcm import pack_pcm, unpack_pcm
from ...codec.prior.loading import find_bundled
from ...codec.wire import (
    FRAME_NUMBERS,
    MAX_CALL_MESSAGE_FRAMES,
    MEMBER_TAG,
    PCM_TAG,
    Audio,
    Cleared,
    Done,
    Event,
    MemberCodes,
    Message,
    Packet,
    Publisher,
    Renamed,
    parse_event,
    parse_packet,
    parse_ready,
)
from ...codec.wire.protocol import CLEAR, text_message

_MESSAGE_SAMPLES = 1 << 14


class Conversation:
    """Turns what a program sends into messages, and the server's messages into events.

    Args:
        first: The server's first message.
        prior: For entropy coding. None: the server's, if that is a bundled one.
    """

    def __init__(self, first: Message, prior: Prior | None = None) -> None:
        self.ready = parse_ready(first)
        self.done: Done | None = None
        self.code_bytes = 0
        self.sent_seconds = 0.0
        self.answered_seconds = 0.0
        self._next_frame_out = 0
        self._next_frame_in = 0
        self._prior = self._check_prior(prior) if self.ready.entropy else None
        self._coder = EntropyCoder(self._prior) if self._prior else None
        self._reader = EntropyCoder(self._prior) if self._prior else None

    def audio_messages(self, audio: ArrayLike) -> Iterator[bytes]:
        samples = as_audio(audio, self.ready.channels)
        self.sent_seconds += len(samples) / self.ready.sample_rate
        for at in range(0, len(samples), _MESSAGE_SAMPLES):
            yield PCM_TAG + pack_pcm(samples[at : at + _MESSAGE_SAMPLES], self.ready.format)

    def code_messages(self, codes: ArrayLike, frame: int | None) -> Iterator[bytes]:
        ready = self.ready
        checked = as_codes(codes, ready.max_codebooks, ready.codebook_size)
        first = self._next_frame_out if frame is None else frame
        if self._coder and first != self._next_frame_out:
            raise InputError(f"entropy coding needs every frame: {self._next_frame_out} is next")
        self._next_frame_out = first + len(checked)
        self.sent_seconds += len(checked) * ready.frame_seconds
        step = 1 if self._coder else MAX_CALL_MESSAGE_FRAMES
        for at in range(0, len(checked), step):
            if self._coder:
                message = self._coder.pack(first + at, checked[at]).to_bytes()
            else:
                message = Packet(first + at, checked[at : at + step], ready.code_bits).to_bytes()
            self.code_bytes += len(message)
            yield message
        if ready.mode == "publish":  # published codes get no reply, so sent counts as answered
            self.answered_seconds += len(checked) * ready.frame_seconds

    def set_message(self, codebooks: int) -> str:
        count = check_range("codebooks", codebooks, 1, self.ready.max_codebooks)
        return text_message("set", codebooks=count)

    def clear_message(self) -> str:
        self.answered_seconds = self.sent_seconds  # dropped on purpose, so not lost
        sends_codes = self.ready.mode == "decode" or self.ready.media == "codes"
        if self._prior and sends_codes:  # the server will not see every frame
            self._coder = EntropyCoder(self._prior)
            self._next_frame_out = 0
        return CLEAR

    def receive(self, message: Message) -> Event | None:
        """The event for a server's message, or None if it has none."""
        if isinstance(message, str):
            return self._receive_text(message)
        if message.startswith(PCM_TAG):
            samples = unpack_pcm(message[1:], self.ready.format, self.ready.channels)
            self.answered_seconds += len(samples) / self.ready.sample_rate
            return Audio(samples)
        if message.startswith(MEMBER_TAG):
            return MemberCodes.from_bytes(message)
        return self._receive_codes(message)

    def _receive_codes(self, message: bytes) -> Packet:
        if self._reader:
            packet = parse_packet(message)
            codes = self._reader.unpack(packet)
        else:
            packet = Packet.from_bytes(message)
            codes = packet.codes
        skipped = (packet.frame - self._next_frame_in) % FRAME_NUMBERS
        frame = self._next_frame_in + skipped  # numbers wrap on the wire, but not here
        self._next_frame_in = frame + len(codes)
        self.code_bytes += len(message)
        if self.ready.mode != "roundtrip" or self.ready.media == "codes":
            self.answered_seconds += len(codes) * self.ready.frame_seconds
        return Packet(frame, codes, packet.code_bits)

    def _receive_text(self, message: str) -> Event | None:
        event = parse_event(message)
        if isinstance(event, Done):
            self.done = event
        elif isinstance(event, Renamed):
            self.ready = replace(self.ready, name=event.name)
        elif isinstance(event, Publisher):
            self._next_frame_in = 0
        elif isinstance(event, Cleared) and self._prior and self.ready.media == "codes":
            self._reader = EntropyCoder(self._prior)
            self._next_frame_in = 0
        return event

    def _check_prior(self, given: Prior | None) -> Prior:
        prior = given or find_bundled(self.ready.fingerprint, self.ready.prior)
        if prior is None or prior.fingerprint != self.ready.prior:
            raise ModelError(f"the server codes with the prior {self.ready.prior}; pass that one")
        return prior
