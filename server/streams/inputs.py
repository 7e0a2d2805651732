"""What a stream has been sent and has not yet coded: checked as it comes, given out by frames."""

import math
from collections import deque

import numpy as np

from ...codec import FormatError, InputError
from ...codec.arrays import MAX_PLAUSIBLE_SAMPLE, Codes, Floats, as_codes, check_range, joined
from ...codec.bitstream.pcm import SAMPLE_BYTES, FloatDetector, unpack_pcm
from ...codec.bitstream.signatures import FRAMES_BYTES
from ...codec.wire import (
    CODE_TAGS,
    FRAME_NUMBERS,
    MAX_MISSING_FRAMES,
    PCM_TAG,
    CodedPacket,
    Packet,
    ProtocolError,
    Ready,
    parse_packet,
)
from ...codec.wire.packets import count_frames
from ...codec.wire.wav_header import refuse_audio_file, wav_header_size

_RESAMPLER_SECONDS = 0.005  # at least what one holds back


def _wrong_kind(message: bytes, wanted: str) -> ProtocolError:
    if message[:1] in (PCM_TAG, *CODE_TAGS):
        return ProtocolError("unexpected_message", f"this stream takes {wanted}")
    found = f"starts with byte {message[0]}" if message else "is empty"
    return ProtocolError(
        "unknown_message", f"a binary message starts with 1, 2, 3 or 5, but this one {found}"
    )


def read_packet(message: bytes, ready: Ready) -> Packet | CodedPacket:
    """Parse a client's binary message, which must be codes that suit the model."""
    if message[:1] not in CODE_TAGS:
        raise _wrong_kind(message, "codes, not PCM")
    try:
        packet = parse_packet(message) if ready.entropy else Packet.from_bytes(message)
        check_range("codebooks", packet.shape[1], 1, ready.max_codebooks)
        if packet.code_bits != ready.code_bits:
            raise FormatError(
                f"these codes have {packet.code_bits} bits, and those of {ready.model} have "
                f"{ready.code_bits}: they are another model's"
            )
        if isinstance(packet, Packet) and ready.codebook_size < 1 << ready.code_bits:
            as_codes(packet.codes, ready.max_codebooks, ready.codebook_size)
    except (FormatError, InputError) as error:
        raise ProtocolError("bad_codes", str(error)) from error
    return packet


class PcmInput:
    """Samples on their way to the encoder. A flush pads them with silence."""

    def __init__(self, ready: Ready) -> None:
        self._ready = ready
        self._stride = SAMPLE_BYTES[ready.format] * ready.channels
        self._bytes = bytearray()  # it may end inside a sample
        self._partial_header = b""
        self._at_start = True
        self._opening = b""  # enough of the first bytes to know a compressed file by
        self._floats = FloatDetector()
        self._frames = 0
        self._fed = 0  # samples, padding included
        self._wanted = ready.samples_needed(0)
        self._sound_ends_at = 0  # in what was fed
        self._flush_to_frame = 0
        self._runs = deque[int]()  # of samples to come back: positive for sound, else padding
        self.samples = 0
        """How many of the client's own have been given out."""

    @property
    def has_frame(self) -> bool:
        is_flushing = self._frames < self._flush_to_frame
        return is_flushing or len(self._bytes) >= self._wanted * self._stride

    @property
    def seconds(self) -> float:
        return len(self._bytes) / self._stride / self._ready.sample_rate

    def seconds_in(self, message: bytes) -> float:
        return (len(message) - 1) / self._stride / self._ready.sample_rate

    def add(self, message: bytes) -> None:
        if message[:1] != PCM_TAG:
            raise _wrong_kind(message, "PCM, not codes")
        data = message[1:]
        if len(self._opening) < FRAMES_BYTES:
            self._opening += data[:FRAMES_BYTES]
            refuse_audio_file(self._opening, self._ready.format)
        if self._at_start or data.startswith(b"RIFF"):
            data = self._without_wav_header(data)
        checked = len(self._bytes) - len(self._bytes) % self._stride
        self._bytes += data
        if self._ready.format == "f32le":
            new = self._bytes[checked : len(self._bytes) - len(self._bytes) % self._stride]
            peak = np.abs(np.frombuffer(new, "<f4")).max(initial=0)
            if not peak <= MAX_PLAUSIBLE_SAMPLE:
                fault = "are not scaled to ±1" if np.isfinite(peak) else "hold NaN or infinity"
                raise ProtocolError("bad_audio", f"the f32le samples {fault}; one is {peak:.3g}")
        elif self._floats.push(data):
            cause = f"the samples are floats, but start said {self._ready.format}; say f32le"
            raise ProtocolError("bad_audio", cause)

    def finish(self) -> None:
        """No more is coming, for now or for good."""
        if len(self._partial_header) < 12:  # too short to be anything but samples
            self._bytes += self._partial_header
        self._partial_header = b""
        self._at_start = True
        self._opening = b""
        if len(self._bytes) % self._stride:
            raise ProtocolError("bad_audio", "the audio ends in the middle of a sample")

    def flush(self) -> None:
        """Give out frames until a decoder would have played the last sample."""
        self.finish()
        ready = self._ready
        last = self._fed + len(self._bytes) // self._stride if self._bytes else self._sound_ends_at
        if last:
            needed = -(-last * ready.model_sample_rate // ready.sample_rate) + ready.lag_samples
            if ready.mode == "publish" or ready.sample_rate != ready.model_sample_rate:
                needed += math.ceil(_RESAMPLER_SECONDS * ready.model_sample_rate)
            self._flush_to_frame = -(-needed // ready.frame_samples)

    def clear(self) -> None:
        """Drop what is here. The encoder holds a little more, which a flush then pushes out."""
        self._bytes.clear()
        self._partial_header = b""
        self._flush_to_frame = 0
        self.flush()

    def take(self) -> Floats:
        """[samples, channels] that complete the next frame, or else all that there are."""
        completes = self.has_frame
        count = min(self._wanted, len(self._bytes) // self._stride)
        size = count * self._stride
        audio = unpack_pcm(self._bytes[:size], self._ready.format, self._ready.channels)
        del self._bytes[:size]
        padding = self._wanted - count if completes else 0
        if count:
            self._sound_ends_at = self._fed + count
        if self._ready.mode == "roundtrip":
            self._runs += filter(None, (count, -padding))
        self.samples += count
        self._fed += count + padding
        self._frames += completes
        self._wanted = self._ready.samples_needed(self._frames) - self._fed
        return np.pad(audio, ((0, padding), (0, 0))) if padding else audio

    def without_padding(self, decoded: Floats) -> Floats:
        """Of a round trip's next output, the samples that stand for the client's own."""
        pieces = []
        while len(decoded) and self._runs:
            run = self._runs.popleft()
            count = min(abs(run), len(decoded))
            if run > 0:
                pieces.append(decoded[:count])
            if count < abs(run):
                self._runs.appendleft(run - count if run > 0 else run + count)
            decoded = decoded[count:]
        return joined(pieces) if pieces else decoded[:0]

    def _without_wav_header(self, data: bytes) -> bytes:
        """People send a whole .wav file, whose header would play as a click."""
        ready = self._ready
        data = self._partial_header + data
        size = wav_header_size(data, ready.sample_rate, ready.channels, ready.format)
        self._at_start = size is None
        self._partial_header = data if size is None else b""
        return b"" if size is None else data[size:]


class CodeInput:
    """Codes on their way to the decoder, and the gaps between them."""

    _codes: Codes
    _coded: CodedPacket | None
    _next_number: int | None

    def __init__(self, ready: Ready) -> None:
        self._ready = ready
        self.clear()

    @property
    def has_frame(self) -> bool:
        return len(self._codes) > 0 or self._coded is not None

    @property
    def seconds(self) -> float:
        return (self._gap_frames + len(self._codes)) * self._ready.frame_seconds

    def seconds_in(self, message: bytes) -> float:
        return count_frames(message) * self._ready.frame_seconds

    def add(self, message: bytes) -> None:
        """Call this only when there is no frame left."""
        packet = read_packet(message, self._ready)
        expected = packet.frame if self._next_number is None else self._next_number
        gap = (packet.frame - expected) % FRAME_NUMBERS
        if gap > (0 if self._ready.entropy else MAX_MISSING_FRAMES):
            rule = f"frames must come in order, with at most {MAX_MISSING_FRAMES} missing"
            if self._ready.entropy:
                rule = "entropy coding needs every frame, from 0"
            raise ProtocolError(
                "frame_gap", f"frame {packet.frame} came where {expected} was next; {rule}"
            )
        if isinstance(packet, CodedPacket):
            self._coded = packet
        else:
            self._codes = packet.codes
        self._gap_frames = gap
        self._next_number = (packet.frame + packet.shape[0]) % FRAME_NUMBERS

    def finish(self) -> None:
        """Codes come in whole frames, so nothing is held back."""

    flush = finish

    def clear(self) -> None:
        self._codes = np.empty((0, 1), np.int64)
        self._coded = None
        self._gap_frames = 0  # to conceal before those
        self._next_number = 0 if self._ready.entropy else None

    def take(self) -> Packet | CodedPacket | None:
        """The next frame, under the client's own number, or None if it is missing."""
        if self._gap_frames:
            self._gap_frames -= 1
            return None
        assert self._next_number is not None
        number = self._next_number - len(self._codes)
        frame = self._coded or Packet(number, self._codes[:1], self._ready.code_bits)
        self._coded = None
        self._codes = self._codes[1:]
        return frame
