"""A talker's frames against the clock."""

import json

import numpy as np
import pytest

from helpers import GOLDEN
from tonewire.codec.wire import Segment
from tonewire.codec.wire.timeline import Timeline

TRACES = json.loads((GOLDEN / "call-traces.json").read_text())["timelines"]


@pytest.mark.parametrize("seconds_apart", [0, 0.001, 0.08])
def test_skipped_numbers_cost_no_more_than_the_time_that_passes(seconds_apart):
    timeline = Timeline(0.08, 125)
    concealed = sum(timeline.place(126 * n % 65536, 1, n * seconds_apart) for n in range(1000))
    assert concealed * 0.08 < 1.1 + 0.06 * 1000 * seconds_apart


@pytest.mark.parametrize("lost", [1, 7, 125])
def test_frames_that_were_really_lost_are_all_concealed(lost):
    timeline = Timeline(0.08, 125)
    arrived = [n for n in range(65_000, 66_000) if not 65_535 <= n < 65_535 + lost]
    assert sum(timeline.place(n % 65536, 1, 0.08 * n) for n in arrived) == lost


@pytest.mark.parametrize("frame", [0, 9, 137])
def test_a_step_back_or_a_leap_is_a_new_origin(frame):
    timeline = Timeline(0.08, 125)
    timeline.place(10, 1, now=0)
    assert timeline.place(frame, 1, now=100) == 0
    assert timeline.place(frame + 3, 1, now=100.24) == 2


@pytest.mark.parametrize("name", TRACES)
def test_it_answers_the_traces_that_the_browsers_answers(name):
    timeline = Timeline(0.08, TRACES[name]["longestGap"])
    for ms, frame, count, gap in TRACES[name]["packets"]:
        assert timeline.place(frame, count, ms / 1000) == gap


def waits(arrivals, until):
    """How long each frame is held, of segments given as (time, frames). No frames are a pause."""
    timeline, came_at, held = Timeline(0.08), [], []
    for step in range(100 * until):
        now = step / 100
        while arrivals and arrivals[0][0] <= now:
            _, count = arrivals.pop(0)
            timeline.add(Segment(0, len(came_at), np.zeros((count, 1), int)), now)
            came_at += [now] * count
        for segment in timeline.take(now):
            for _ in segment.codes:
                held.append(now - came_at[len(held)])
    assert len(held) == len(came_at)
    return np.array(held)


def live(start, end, bundle=1, stalled_until=0):
    return [(max(at, stalled_until), bundle) for at in np.arange(start, end, 0.08 * bundle)]


@pytest.mark.parametrize("bundle", [1, 7])
def test_live_speech_is_never_held_even_after_a_stall(bundle):
    assert not waits(live(0, 2, bundle) + live(2.24, 40, bundle, stalled_until=30), 41).any()


def test_a_stall_that_began_in_a_pause_is_made_up_within_seconds():
    held = waits([*live(0, 2), (2, 0), *live(5, 20, stalled_until=10)], 21)
    assert held.max() > 1
    assert not held[-90:].any()


@pytest.mark.parametrize(
    "arrivals",
    [[(20, 100)], [(19, 0), *[(20 + n / 1000, 1) for n in range(100)]]],
    ids=["a recording, even with no pause before it", "frames as fast as they are made"],
)
def test_a_talker_who_is_ahead_is_held_to_the_clock(arrivals):
    held = waits([(0, 1), *arrivals], 30)
    assert 7.6 < held[-1] < 7.8


def test_live_speech_does_not_hurry_the_recording_before_it():
    assert waits([(0, 100), *live(0, 5)], 14)[99] > 7.6


def test_a_flood_of_markers_fills_it_too():
    timeline = Timeline(0.08)
    for _ in range(800):
        timeline.add_marker("flushed", now=0)
    assert (timeline.is_full(0), len([*timeline.take(0)]), timeline.is_full(5)) == (True, 3, False)
