"""What a client hears from a server."""

from dataclasses import dataclass

from ..codec import TonewireError
from ..codec.arrays import Floats
from ..codec.bitstream.pcm import PcmFormat
from ..codec.bitstream.twr import Header
from ..codec.wire.packets import Packet
from ..codec.wire.protocol import Media, Mode


class ConnectError(TonewireError):
    """A server that cannot be reached, or that went away without a word."""


@dataclass(frozen=True)
class Ready:
    """The server's answer to `start`: every setting in force."""

    model: str
    fingerprint: str
    prior: str | None
    """The fingerprint of the server's prior, if it has one."""
    mode: Mode
    media: Media
    sample_rate: int
    channels: int
    format: PcmFormat
    codebooks: int
    entropy: bool
    max_codebooks: int
    model_sample_rate: int
    model_channels: int
    frame_samples: int
    delay_samples: int
    lookahead_samples: int

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.model_sample_rate

    def samples_needed(self, frame: int) -> int:
        """How many samples must have been sent, in all, for `frame` to be coded."""
        last = (frame + 1) * self.frame_samples - 1
        return self.lookahead_samples + last * self.sample_rate // self.model_sample_rate + 1

    def header(self) -> Header:
        """For a plain `.twr` file of this stream."""
        return Header(
            *(self.model, self.fingerprint, self.codebooks, self.sample_rate, self.channels),
            *(self.model_sample_rate, self.frame_samples, self.delay_samples),
        )


@dataclass(frozen=True)
class Audio:
    samples: Floats
    """[samples, channels]"""


@dataclass(frozen=True)
class Timing:
    frame: int
    queue_ms: float
    compute_ms: float


@dataclass(frozen=True)
class SpeechEnd:
    frame: int
    """At which the talker was heard to have stopped."""


@dataclass(frozen=True)
class Publisher:
    """To a listener, at once and on every change. Each publisher's codes are a new stream."""

    present: bool


@dataclass(frozen=True)
class Reconnected:
    """The connection broke, and a new stream has begun, with frames numbered from 0."""

    lost_seconds: float
    """Of audio that was sent and never answered, or for a listener the time away."""


@dataclass(frozen=True)
class Done:
    """The totals of the last connection."""

    frames: int
    concealed_frames: int
    samples_in: int
    samples_out: int


Event = Audio | Packet | Timing | SpeechEnd | Publisher | Reconnected | Done
