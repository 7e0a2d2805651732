"""An adaptive jitter buffer: audio arrives a frame at a time, unevenly, and must leave evenly.

It watches how much is left each time that more arrives. The least of that over the last 1.5 s is
delay that was not needed. Whatever of it exceeds the cushion is won back, by shortening pauses and
by leaving out single pitch periods, which keeps both the words and the pitch. Too little is made
up in the same way, so a clock that drifts either way is absorbed.

On a lossy line, long waits come back every few seconds. So it also keeps a reserve for the second
longest wait of the last 20 s. The longest may have been a single stall. If a wait outlasts the
reserve, what comes late is dropped, and playback stays in time.

clients/web/audio/jitter.js does the same, and tests/clients/live/test_jitter_traces.py holds both
to one answer.
"""

import threading
from collections import deque
from typing import Literal, NamedTuple

import numpy as np

from ...codec.arrays import Floats
from ...codec.wire import ROOM_LEAD_SECONDS

Source = Literal["live", "room", "file"]
"""`live` keeps its delay least. `room` may be a file that is sent ahead, so it wins back only what
stalls cost it, and skips only after a long one. `file` is played exactly as it is."""

_WINDOW_SECONDS = 1.5
_TOLERANCE_SECONDS = 0.015
_CATCH_UP_SECONDS = 2.5  # the time in which an excess should be gone
_SPEED_UP = (0.1, 1.0)  # the least and most audio that is left out, for each second played
_SKIP_SECONDS = {"live": 1, "room": 5}  # what is later than this is dropped
_FILE_LEAD_SECONDS = ROOM_LEAD_SECONDS + 0.1  # a room sends it a frame at a time
_WAIT_MEMORY_SECONDS = 20  # of talk
_LONGEST_WAIT_SECONDS = 0.74  # that a reserve covers. On a good line a longer one is a stall
_MOST_SLACK_SECONDS = 0.17  # or half the reserve
_LOSSY_SLACK_SECONDS = 0.06  # with more slack than this, long waits are the rule
_SHORTFALL_SECONDS = 0.09  # how far under the reserve that dropping may leave it
_PERIOD_SECONDS = (0.005, 0.015)
_OVERLAP_SECONDS = 0.005
_PAUSE_POWER = 1e-3  # against the recent peak
_CONCEAL_SECONDS = 0.12


class _Arrival(NamedTuple):
    at: int
    before: int
    """The samples that were left when it came."""
    after: int


class JitterBuffer:
    """One thread may `put` while another calls `fill`.

    Args:
        cushion_seconds: How much should be left when more arrives. Playback starts that late.

    Example:
        buffer = JitterBuffer(48_000, 1, 0.06, "live")
        buffer.put(decoded)  # as it comes
        buffer.fill(out)  # in the device's callback
    """

    def __init__(
        self, sample_rate: int, channels: int, cushion_seconds: float, source: Source
    ) -> None:
        self.underruns = 0
        self._rate = sample_rate
        self._cushion = self._samples(cushion_seconds)
        # How far under and over it the level may be. Ordinary jitter is the cushion's to take.
        least = self._samples(_TOLERANCE_SECONDS)
        self._tolerance = (max(self._cushion // 2, least), max(self._cushion // 4, least))
        self._source = source
        self._lock = threading.Lock()
        self._audio = np.zeros((0, channels), np.float32)
        self._history = np.zeros((2 * self._samples(_PERIOD_SECONDS[1]), channels), np.float32)
        self._concealment = self._audio
        self._peak_power = 1e-6
        self._clock = 0  # samples played
        self._arrivals = deque[_Arrival]()
        self._arrived_at = 0
        self._waits = deque[int]()  # from one arrival to the next
        self._reserve = 0  # what an arrival that is on time should leave here
        self._slack = 0  # an excess that is kept, since the next long wait would bring it back
        self._starts_at: int | None = None  # set from an arrival until the audio runs out
        self._starts_with = 0  # with this much it may start sooner,
        self._earliest_start = 0  # though not before this
        self._is_expected = False  # whether running out is a stall, and not the end of the talk
        self._is_stalled = False
        self._ran_out_at: int | None = None  # from a stall until playback starts again
        self._stalled = 0  # samples, not yet won back
        self._to_remove = 0  # negative: to add
        self._speed_up = 0.0
        self._allowance = 0.0  # samples that may be removed or added outside a pause

    def __len__(self) -> int:
        return len(self._audio)

    def put(self, audio: Floats) -> None:
        """Queue [samples, channels]."""
        if not len(audio):
            return
        with self._lock:
            if self._is_expected and self._source == "live":
                self._note_wait(self._clock - self._arrived_at)
            wanted = max(self._cushion + len(audio), self._reserve)
            if self._starts_at is None:
                self._starts_at = self._clock + wanted - len(audio)
                self._starts_with = wanted
                self._earliest_start = self._clock + self._cushion * self._is_stalled
                self._arrivals.clear()
                self._to_remove = 0
            elif self._source == "live" and not self._is_expected:  # keep a short pause's length
                missing = max(wanted - len(audio) - len(self._audio), 0)
                self._audio = np.pad(self._audio, ((0, missing), (0, 0)))
            elif self._source != "file" and self._clock >= self._starts_at:
                self._plan(len(audio))
            if self._is_stalled:
                audio = self._cross_faded(np.zeros_like(audio), audio)
                self._stalled += self._cushion  # which playback waits for again
            self._audio = np.concatenate([self._audio, audio])
            self._arrived_at = self._clock
            self._is_expected = True
            self._is_stalled = False

    def pause(self) -> None:
        """The talker has stopped: play what is here, and then expect nothing."""
        with self._lock:
            self._expect_nothing()

    def clear(self) -> None:
        """Drop what is not yet played, fading out within 5 ms."""
        with self._lock:
            last = self._audio[: self._samples(_OVERLAP_SECONDS)]
            self._audio = self._cross_faded(last, np.zeros_like(last))
            self._concealment = self._concealment[:0]
            self._expect_nothing()

    def fill(self, out: Floats) -> None:
        """Fill [samples, channels]: with concealment and then silence, if nothing has come."""
        with self._lock:
            count = 0
            if self._starts_at is not None and len(self._audio) >= self._starts_with:
                self._starts_at = min(self._starts_at, self._earliest_start)
            if self._starts_at is not None and self._clock >= self._starts_at:
                self._drop_late()
                self._adjust(len(out))
                count = self._play(out)
            out[count:] = 0
            concealed = self._concealment[: len(out) - count]
            out[count : count + len(concealed)] = concealed
            self._concealment = self._concealment[len(concealed) :]
            if self._is_stalled:
                self._stalled += len(out) - count
            self._clock += len(out)

    @property
    def _is_lossy(self) -> bool:
        return self._slack > self._samples(_LOSSY_SLACK_SECONDS)

    def _samples(self, seconds: float) -> int:
        return round(seconds * self._rate)

    def _expect_nothing(self) -> None:
        self._is_expected = False
        self._is_stalled = False
        self._ran_out_at = None
        self._stalled = 0

    def _note_wait(self, wait: int) -> None:
        longest = self._samples(_LONGEST_WAIT_SECONDS)
        if wait <= 0 or wait > longest * (2 if self._is_lossy else 1):
            return
        self._waits.append(min(wait, longest))
        while sum(self._waits) > self._samples(_WAIT_MEMORY_SECONDS):
            self._waits.popleft()
        if len(waits := sorted(self._waits)) > 4:
            self._reserve = waits[-2] + self._samples(_TOLERANCE_SECONDS)
            spread = waits[-2] + waits[-3] - 2 * waits[len(waits) // 2]
            self._slack = min(spread, max(self._samples(_MOST_SLACK_SECONDS), self._reserve // 2))

    def _drop_late(self) -> None:
        if self._ran_out_at is None:
            return
        late = self._clock - self._ran_out_at
        self._ran_out_at = None
        if self._is_lossy:
            spare = len(self._audio) - self._reserve
            rest = self._audio[
                late if late <= spare + self._samples(_SHORTFALL_SECONDS) else max(spare, 0) :
            ]
            self._audio = self._cross_faded(np.zeros_like(rest), rest)

    def _play(self, out: Floats) -> int:
        ready = self._audio[: len(out)]
        self._audio = self._audio[len(out) :]
        out[: len(ready)] = ready
        self._history = np.concatenate([self._history, ready])[-len(self._history) :]
        self._concealment = self._concealment[:0]
        if len(ready):
            decay = 0.5 ** (len(ready) / self._rate)
            self._peak_power = max(self._peak_power * decay, _power(ready), 1e-6)
        if len(ready) < len(out):
            self._starts_at = None
            self.underruns += self._is_expected
            if self._is_expected and self._source != "file":
                self._is_stalled = True
                self._ran_out_at = self._clock + len(ready)
                self._concealment = self._continuation()
        return len(ready)

    def _continuation(self) -> Floats:
        """The last pitch period again and again, fading out."""
        period = self._period(self._history[::-1])
        count = self._samples(_CONCEAL_SECONDS)
        repeated = self._history[-period:][np.arange(count) % period]
        return np.asarray(repeated * (1 - _rise(count)) ** 2)

    def _plan(self, coming: int) -> None:
        """Decide, as that many samples arrive, how much delay to shed or to add."""
        arrivals = self._arrivals
        arrivals.append(_Arrival(self._clock, len(self._audio), len(self._audio) + coming))
        window_start = self._clock - self._samples(_WINDOW_SECONDS)
        if self._to_remove or arrivals[0].at > window_start:
            return
        while arrivals[0].at <= window_start:
            arrivals.popleft()
        excess = min(
            min(arrival.before for arrival in arrivals) - self._cushion,
            max(arrival.after for arrival in arrivals) - self._reserve,
        )
        if excess > 0 and self._source == "room":
            beyond_a_files_lead = excess - self._samples(_FILE_LEAD_SECONDS)
            excess = max(min(excess, self._stalled), beyond_a_files_lead)
        if excess > self._samples(_SKIP_SECONDS[self._source]):
            self._splice(excess)
        elif not -self._tolerance[0] <= excess <= max(self._tolerance[1], self._slack):
            self._to_remove = excess
            self._speed_up = float(np.clip(excess / self._samples(_CATCH_UP_SECONDS), *_SPEED_UP))

    def _adjust(self, playing: int) -> None:
        """Remove or repeat a few pitch periods at the front, ahead of playing that many samples."""
        if not self._to_remove:
            return
        shortest, longest = map(self._samples, _PERIOD_SECONDS)
        self._allowance = min(self._allowance + self._speed_up * playing, playing + longest)
        for _ in range(2 + playing // shortest if self._to_remove > 0 else 1):
            if len(self._audio) < 2 * longest + playing * (self._to_remove > 0):
                return
            is_pause = _power(self._audio[: 2 * longest]) < self._peak_power * _PAUSE_POWER
            if not is_pause and self._allowance < longest:
                return
            period = self._period(self._audio)
            self._allowance -= 0 if is_pause else period
            left = abs(self._to_remove) - period
            sign = 1 if self._to_remove > 0 else -1
            self._splice(sign * period)
            self._to_remove = sign * left if left >= shortest else 0
            if not self._to_remove:
                return

    def _period(self, audio: Floats) -> int:
        """The lag at which the start of `audio` is most like itself. In silence, the longest."""
        shortest, longest = map(self._samples, _PERIOD_SECONDS)
        mono = audio[: 2 * longest].mean(axis=1, dtype=np.float64)
        later = mono[shortest:]
        match = np.correlate(later, mono[:longest], "valid")
        energy = np.correlate(later * later, np.ones(longest), "valid")
        return longest - int(np.argmax((match / np.sqrt(energy + 1e-9))[::-1]))

    def _splice(self, samples: int) -> None:
        """Cross-fade from the front to `samples` further on. If negative, play that many twice."""
        audio = self._audio
        if samples > 0:
            head, fading, tail = audio[:0], audio, audio[samples:]
        else:
            head, fading, tail = audio[:-samples], audio[-samples:], audio
        self._audio = np.concatenate([head, self._cross_faded(fading, tail)])
        self._arrivals = deque(
            _Arrival(at, before - samples, after - samples) for at, before, after in self._arrivals
        )
        self._stalled = max(self._stalled - max(samples, 0), 0)

    def _cross_faded(self, fading: Floats, rising: Floats) -> Floats:
        """`rising`, which takes over from `fading` in its first 5 ms."""
        count = min(self._samples(_OVERLAP_SECONDS), len(fading), len(rising))
        joint = fading[:count] + (rising[:count] - fading[:count]) * _rise(count)
        return np.concatenate([joint, rising[count:]])


def _rise(count: int) -> Floats:
    """[count, 1], from 0 towards 1."""
    return np.linspace(0, 1, count, endpoint=False, dtype=np.float32)[:, None]


def _power(audio: Floats) -> float:
    return float(np.mean(np.square(audio, dtype=np.float64)))
