"""Finds a line's rate and loss from the packets that come over it.

A packet's transit is its arrival by our clock, less its timestamp by the sender's. The clocks'
offset is unknown, but it does not change: when transits keep rising, a queue is filling, and what
comes out of a filling queue comes at the line's rate. A single step up is only a longer route.
"""

import math
from collections import deque
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from .rtp import SEQUENCE_NUMBERS

_HISTORY_PACKETS = 400
_GROUP_PACKETS = (1, 2, 4, 12, 36, 100)  # small groups see a fast rise soon, large ones a slow one
_GROUPS = 4  # a single step can show as two rises, if a small packet follows it
_RISE_SECONDS = 0.035  # from each group to the next
_QUEUE_SECONDS = 0.25  # less than this may be jitter
_RATE_PACKETS = 8
_RATE_SECONDS = 0.7  # packets that come closer together than this may be one burst

_STEADY_SHARE = 0.85  # of the line's rate
_DRAINING_SHARE = 0.72
_DRAIN_ABOVE_SECONDS = 0.5
_DRAIN_SECONDS = 6
_LEAST_RATE = 200  # bytes a second, as are all rates here
_AMPLE_RATE = 16_000

_HOLD_SECONDS = (20, 160)  # before more is tried. It doubles each time that more was too much
_RAISE_SECONDS = 2
_RAISE = 1.2
_TRY_SECONDS = 0.07  # a try ends as soon as it has queued so much

_LOSS_PACKETS = (25, 128)  # the least and the most that loss is a share of
_BURST_PACKETS = 250
_OUTAGE_SECONDS = 2  # what is missing after such a silence says nothing of the line
_OVERFLOW_PACKETS = 100
_LONGEST_BURST = 12  # any more lost in a row are an outage
_OVERFLOW_LOSS = 0.4  # a line with no queue shows its limit only by losing this much
_OVERFLOW_SPELL = 2.5
_LEAST_OVERFLOW_RATE = 400  # in case that loss was not our doing

_LATE_SECONDS = 1


class _Arrival(NamedTuple):
    at: float
    size: int
    lost_before: int


class BandwidthEstimator:
    def __init__(self) -> None:
        self.is_late = False
        """Whether the newest packet is part of a backlog, with fresher ones close behind."""
        self._sequence: int | None = None
        self._transits = deque[float](maxlen=_HISTORY_PACKETS)
        self._arrivals = deque[_Arrival](maxlen=_RATE_PACKETS)
        self._losses = deque[bool](maxlen=_LOSS_PACKETS[1])
        self._bursts = deque[int](maxlen=_BURST_PACKETS)  # what was lost before each arrival
        self._since_limit = 0  # packets. A rise before them has had its answer
        self._queue_seconds = 0.0
        self._capacity = math.inf
        self._congested_at = -math.inf
        self._hold_seconds: float = _HOLD_SECONDS[0]
        self._raise_at = math.inf
        self._is_trying_more = False
        self._transit_before = 0.0

    @property
    def loss(self) -> float:
        """The share of recent packets that never came, or came after a later one."""
        return sum(self._losses) / max(len(self._losses), _LOSS_PACKETS[0])

    @property
    def longest_burst(self) -> int:
        return max(self._bursts, default=0)

    def rate(self, now: float) -> float:
        """What the sender should keep within, in IP bytes a second. It may be infinite."""
        is_draining = (
            self._queue_seconds > _DRAIN_ABOVE_SECONDS and now < self._congested_at + _DRAIN_SECONDS
        )
        return max(
            self._capacity * (_DRAINING_SHARE if is_draining else _STEADY_SHARE), _LEAST_RATE
        )

    def observe(self, sequence: int, sent_at: float, size: int, now: float, is_audio: bool) -> bool:
        """Take a packet of `size` IP bytes. False if a later one has come already."""
        lost = 0 if self._sequence is None else (sequence - self._sequence - 1) % SEQUENCE_NUMBERS
        if lost >= SEQUENCE_NUMBERS // 2:
            return False
        self._sequence = sequence
        since_last = now - self._arrivals[-1].at if self._arrivals else 0
        if since_last > _OUTAGE_SECONDS:
            lost = 0
            self._arrivals.clear()
        # What a long queue drops calls for a lower rate, and not for copies.
        if self._queue_seconds < _LATE_SECONDS or now > self._congested_at + _DRAIN_SECONDS:
            self._losses.extend([True] * min(lost, _LONGEST_BURST) + [False])
            self._bursts.append(min(lost, _LONGEST_BURST))
        self._arrivals.append(_Arrival(now, size, lost))

        transit = now - sent_at
        is_catching_up = bool(self._transits) and self._transits[-1] - transit > since_last
        self._transits.append(transit)
        self._since_limit += 1
        self._queue_seconds = transit - min(self._transits)
        self.is_late = is_catching_up and self._queue_seconds > _LATE_SECONDS
        if is_audio:
            self._adapt(now)
        return True

    def _adapt(self, now: float) -> None:
        if self._queue_seconds > _QUEUE_SECONDS and (queued := self._filling_packets()):
            # A packet that a lossy line drops would have taken its turn in the queue too.
            self._limit(self._delivered_rate(with_lost=True, packets=queued), now)
        elif self._is_trying_more and self._recent_transit() > self._transit_before + _TRY_SECONDS:
            self._limit(self._delivered_rate(with_lost=True, packets=_GROUPS), now)
        elif self._arrivals[-1].lost_before and self._is_overflowing():
            self._limit(max(self._delivered_rate(with_lost=False), _LEAST_OVERFLOW_RATE), now)
            self._losses.clear()
        elif self._is_draining_fast():
            # What came out of the queue before may have shared the line with something else.
            self._capacity = max(self._capacity, self._delivered_rate(with_lost=False))
        elif now >= self._raise_at:
            self._capacity *= _RAISE
            self._is_trying_more = True
            self._transit_before = self._recent_transit()
            self._raise_at = now + _RAISE_SECONDS
            if self._capacity > _AMPLE_RATE:
                self._capacity = self._raise_at = math.inf
                self._is_trying_more = False
                self._hold_seconds = _HOLD_SECONDS[0]

    def _recent_transit(self) -> float:
        return min(islice(reversed(self._transits), 2))

    def _filling_packets(self) -> int:
        """How many packets show that a queue is filling, or 0.

        The least transit of a group is what is left of it without jitter.
        """
        newest_first = list(islice(reversed(self._transits), self._since_limit))
        for size in _GROUP_PACKETS:
            if len(newest_first) < _GROUPS * size:
                break
            least = (min(newest_first[n * size : (n + 1) * size]) for n in range(_GROUPS))
            if all(later - earlier > _RISE_SECONDS for later, earlier in pairwise(least)):
                return _GROUPS * size
        return 0

    def _is_draining_fast(self) -> bool:
        count = len(self._arrivals)
        is_long_enough = self._arrivals[-1].at - self._arrivals[0].at > _RATE_SECONDS
        return is_long_enough and self._transits[-count] - self._transits[-1] > _QUEUE_SECONDS

    def _is_overflowing(self) -> bool:
        """A full line lets packets through one or two at a time. A bursty one has good spells."""
        recent = list(self._losses)[-_OVERFLOW_PACKETS:]
        spells = sum(not is_lost for is_lost, _ in groupby(recent))
        is_even = recent.count(False) < _OVERFLOW_SPELL * spells
        return is_even and sum(recent) > _OVERFLOW_LOSS * _OVERFLOW_PACKETS

    def _delivered_rate(self, with_lost: bool, packets: int = _RATE_PACKETS) -> float:
        first, *rest = list(self._arrivals)[-packets:]
        size = sum(each.size * (1 + with_lost * each.lost_before) for each in rest)
        return size / seconds if (seconds := self._arrivals[-1].at - first.at) > 0 else math.inf

    def _limit(self, capacity: float, now: float) -> None:
        if self._is_trying_more:
            self._hold_seconds = min(2 * self._hold_seconds, _HOLD_SECONDS[1])
        self._is_trying_more = False
        self._capacity = min(capacity, self._capacity)
        self._congested_at = now
        self._since_limit = 0
        self._raise_at = now + self._hold_seconds
