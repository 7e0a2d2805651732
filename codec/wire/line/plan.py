"""How to spend a line's rate: on fewer packets first, then on fewer codebooks.

This is the one table of plans. A browser gets its own from it, in `ready`.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from ...arrays import MAX_CODEBOOKS
from .rtp import HEADER_BYTES, REPORT_BYTES, segment_bytes

UDP_OVERHEAD_BYTES = 20 + 8
"""IPv4 and UDP."""
WEBSOCKET_OVERHEAD_BYTES = 52 + 22 + 6 + 52
"""IPv4 and TCP, TLS, framing, and an acknowledgement."""
MOST_COPIES = 9

# For each bundle, the fewest bit/s of codes that sound better than waiting for one more frame.
_FEWEST_BITS = {1: 2000, 2: 1750, 3: 1500, 4: 1250, 5: 625, 6: 625, 7: 1}
_REPORTS_A_SECOND = 1.5
_SOME_LOSS = 0.01
_HEAVY_LOSS = 0.04
_LONG_BURST = 6  # packets lost in a row

BrowserPlans = tuple[tuple[float, int, int], ...]
"""From the widest to the thinnest: the kbit/s that it takes each way, its bundle and codebooks."""
_BROWSER_KBIT = (10, 7, 4.6, 3.4)
_BROWSER_OVERHEAD_BYTES = WEBSOCKET_OVERHEAD_BYTES - 10  # a plain header is shorter than RTP's
_BROWSER_ECHO_RATE = 50  # bytes a second


@dataclass(frozen=True)
class PacketPlan:
    bundle: int = 1
    """Frames of each talker in a packet."""
    codebooks: int = MAX_CODEBOOKS
    """The most for a new frame."""
    copies: tuple[int, ...] = ()
    """The codebooks with which a packet repeats the one before it, the one before that, ..."""


@dataclass(frozen=True)
class Load:
    """What is to be sent."""

    talkers: int
    codebooks: int
    code_bits: int
    frame_seconds: float
    overhead_bytes: int
    """What the transport adds to each RTP packet."""

    def rate(self, plan: PacketPlan) -> float:
        """IP bytes a second."""
        segments = segment_bytes(plan.bundle, plan.codebooks, self.code_bits) + sum(
            segment_bytes(plan.bundle * len(list(alike)), codebooks, self.code_bits)
            for codebooks, alike in groupby(plan.copies)
        )
        # Talkers are not in step, so several fill a packet sooner than one does.
        packets = plan.bundle / (plan.bundle - 1 + 1 / self.talkers)
        size = packets * (self.overhead_bytes + HEADER_BYTES) + self.talkers * segments
        return size / (plan.bundle * self.frame_seconds) + _REPORTS_A_SECOND * REPORT_BYTES


@lru_cache(maxsize=1024)
def choose_plan(load: Load, rate: float, loss: float = 0, burst: int = 0) -> PacketPlan:
    """The plan of least delay that sounds good within `rate` IP bytes a second.

    Args:
        burst: The most packets that have lately been lost in a row.
    """
    shares, reach_frames = _copies(loss, burst)
    for bundle, fewest_bits in _FEWEST_BITS.items():
        reached = shares[: max(reach_frames // bundle, 1)]
        if shares:  # a lost frame costs more than a few codebooks do
            fewest_bits = math.ceil(0.75 * fewest_bits)
        fewest = math.ceil(round(fewest_bits * load.frame_seconds / load.code_bits, 3))
        for codebooks in range(load.codebooks, min(fewest, load.codebooks) - 1, -1):
            plan = PacketPlan(bundle, codebooks, tuple(math.ceil(s * codebooks) for s in reached))
            if load.rate(plan) <= rate:
                return plan
    return PacketPlan(max(_FEWEST_BITS), 1)


def _copies(loss: float, burst: int) -> tuple[tuple[float, ...], int]:
    """Each copy's share of the codebooks, and how many frames old one may be and still play."""
    if loss < _SOME_LOSS:
        return (), 0
    if loss < _HEAVY_LOSS:
        return (0.5,), 4
    if burst < _LONG_BURST:
        return (0.75, 0.5, 0.25), 4
    return (0.5,) * 2 + (0.3,) * (MOST_COPIES - 2), MOST_COPIES


def browser_plans(codebooks: int, code_bits: int, frame_seconds: float) -> BrowserPlans:
    """For a member who sends plain messages."""
    load = Load(1, codebooks, code_bits, frame_seconds, _BROWSER_OVERHEAD_BYTES)
    whole_kbit = math.ceil((load.rate(PacketPlan(1, codebooks)) + _BROWSER_ECHO_RATE) / 125)
    plans = {
        kbit: choose_plan(load, 125 * kbit - _BROWSER_ECHO_RATE)
        for kbit in (whole_kbit, *_BROWSER_KBIT)
    }
    return tuple((kbit, plan.bundle, plan.codebooks) for kbit, plan in plans.items())
