"""One transport between a member and the server, as either end sees it."""

import math
from collections import deque
from collections.abc import Iterable

from ..packets import Segment
from .estimator import BandwidthEstimator
from .rtp import SEQUENCE_NUMBERS, Report, RtpPacket

_NEWS_REPORT_SECONDS = 0.3
_NEWS_SECONDS = 1  # for so long, since the first report of a change may be lost
_REPORT_SECONDS = 1.0
_QUIET_REPORT_SECONDS = 1.6
_HEAVY_LOSS = 0.1
_TALKING_SECONDS = 0.7  # longer than the largest bundle
_DEAD_SECONDS = 3.5
_BURST_SECONDS = 0.25  # of its rate, a sender may use at once
_MAX_FIELD = 0xFFFF
_BURST_UNIT = 1024


class RtpSession:
    """Numbers, stamps and paces what is sent. Measures what comes, and reports on it.

    Args:
        overhead_bytes: What the transport adds to each RTP packet.
        limit: The most IP bytes a second to send, whatever the reports allow.
    """

    def __init__(self, overhead_bytes: int, limit: float, code_bits: int, ssrc: int = 0) -> None:
        self.overhead_bytes = overhead_bytes
        self.incoming = BandwidthEstimator()
        self.loss = 0.0
        """Of what is sent, as the other end reports it."""
        self.burst = 0
        """The most of it that was lately lost in a row. 0 if the other end does not say."""
        self.sends_burst = False
        """Whether the other end is known to read that in a report."""
        self.round_trip_seconds: float | None = None
        self.heard_at = -math.inf
        self._limit = limit
        self._code_bits = code_bits
        self._ssrc = ssrc
        self._sequence = 0
        self._origin: float | None = None
        self._free_at = -math.inf
        self._audio_sent_at = -math.inf
        self._is_sending = self._is_receiving = False  # a talker who has not paused
        self._unconfirmed = deque[float](maxlen=1000)  # when audio was sent that no report covers

        self._reported_rate = math.inf
        self._is_heard = False  # by the other end, as its last report said

        self._echo_ms = 0
        self._audio_heard_at = -math.inf
        self._reported_at = -math.inf
        self._news = (math.inf, 0.0)  # the rate and loss that were last news
        self._news_at = -math.inf

    @property
    def rate(self) -> float:
        """The IP bytes a second that may be sent."""
        return min(self._limit, self._reported_rate)

    @property
    def is_silent(self) -> bool:
        return not (self._is_sending or self._is_receiving)

    def hears(self, now: float) -> bool:
        return now - self.heard_at < _DEAD_SECONDS

    def is_alive(self, now: float) -> bool:
        """Whether packets get through both ways."""
        return self._is_heard and self.hears(now)

    def is_free(self, now: float) -> bool:
        """Whether the rate allows another packet."""
        return now >= self._free_at - _BURST_SECONDS

    def unconfirmed_seconds(self, now: float) -> float:
        """The age of the oldest audio that the other end is not known to have had."""
        return now - self._unconfirmed[0] if self._unconfirmed else 0

    @property
    def has_unreported_audio(self) -> bool:
        return self._audio_heard_at > self._reported_at

    def is_report_due(self, now: float) -> bool:
        """Whether one must go by itself, as no audio is going that it could go with."""
        is_talking = now - self._audio_sent_at < _TALKING_SECONDS
        return not is_talking and now - self._reported_at >= self._report_interval(now)

    def pack(
        self,
        now: float,
        segments: Iterable[Segment] = (),
        nonce: bytes | None = None,
        report: bool = True,
    ) -> bytes:
        """The next packet. Beside audio, a report goes only when one will soon be due."""
        segments = tuple(segments)
        if segments:
            self._audio_sent_at = now
            self._is_sending = not segments[-1].is_pause
            self._unconfirmed.append(now)
            report = now - self._reported_at >= self._report_interval(now) / 2
        sent_ms = self._clock_ms(now) % (1 << 32)
        told = self._report(now) if report else None
        packet = RtpPacket(self._sequence, sent_ms, self._ssrc, nonce, told, segments)
        data = packet.to_bytes(self._code_bits)
        self._sequence = (self._sequence + 1) % SEQUENCE_NUMBERS
        self._free_at = max(self._free_at, now) + (len(data) + self.overhead_bytes) / self.rate
        return data

    def receive(self, packet: RtpPacket, size: int, now: float) -> None:
        """Take the header and report of a packet that had `size` bytes."""
        arrival = (packet.sequence, packet.sent_ms / 1000, size + self.overhead_bytes, now)
        if not self.incoming.observe(*arrival, is_audio=bool(packet.segments)):
            return
        if not self.hears(now):
            self._reported_at = -math.inf  # the other end waits to learn that the path works
        self.heard_at = now
        self._echo_ms = packet.sent_ms & _MAX_FIELD
        if packet.segments:
            self._audio_heard_at = now
            self._is_receiving = not packet.segments[-1].is_pause
            self._note_news(now)
        if packet.report:
            self._take_report(packet.report, now)

    def _clock_ms(self, now: float) -> int:
        """From the first packet, so that a timestamp tells nothing of the machine."""
        self._origin = now if self._origin is None else self._origin
        return round(1000 * (now - self._origin))

    def _note_news(self, now: float) -> None:
        rate, loss = self.incoming.rate(now), self.incoming.loss
        old_rate, old_loss = self._news
        if not 0.9 * old_rate <= rate <= 1.3 * old_rate or loss > 2 * old_loss + 0.005:
            self._news_at = now
            self._news = (rate, loss)
        else:
            self._news = (old_rate, min(loss, old_loss))

    def _report_interval(self, now: float) -> float:
        if now - self._news_at < _NEWS_SECONDS:
            return _NEWS_REPORT_SECONDS
        if self.has_unreported_audio and self.incoming.loss > _HEAVY_LOSS:
            return _REPORT_SECONDS / 2  # or a few lost in a row would pass for a dead path
        is_busy = self.has_unreported_audio or self.loss > 0
        return _REPORT_SECONDS if is_busy else _QUIET_REPORT_SECONDS

    def _report(self, now: float) -> Report:
        self._reported_at = now
        rate = self.incoming.rate(now)
        burst = max(self.incoming.longest_burst, 1) * self.sends_burst
        return Report(
            rate=round(rate) if rate < _MAX_FIELD else 0,
            loss=round(1000 * self.incoming.loss) + _BURST_UNIT * burst,
            echo_ms=self._echo_ms,
            held_ms=round(min(1000 * (now - self.heard_at), _MAX_FIELD)),
        )

    def _take_report(self, report: Report, now: float) -> None:
        self._reported_rate = report.rate or math.inf
        self.burst, permille = divmod(report.loss, _BURST_UNIT)
        self.sends_burst |= self.burst > 0
        self.loss = min(permille / 1000, 1)
        self._is_heard = report.held_ms < 1000 * _DEAD_SECONDS
        if report.held_ms == _MAX_FIELD:
            return
        echo_age = ((self._clock_ms(now) - report.echo_ms) & _MAX_FIELD) / 1000
        self.round_trip_seconds = max(echo_age - report.held_ms / 1000, 0)
        while self._unconfirmed and self._unconfirmed[0] < now - echo_age + 0.002:
            self._unconfirmed.popleft()
