"""Batches: what goes into one, and whom its failure ends."""

import asyncio
import threading
import time
from dataclasses import replace

import pytest

from raw import codes_message, pcm
from tonewire.server.streams import scheduler, session
from tonewire.server.streams.handshake import default_settings


def batches_of(jobs, monkeypatch, batch_streams, spare_turn=1000):
    """What one worker makes of (name, seconds until due, options), all queued while it is busy."""
    batches, busy, gate = [], threading.Event(), threading.Event()

    def advance(sessions):
        batches.append(sessions)
        busy.set()
        gate.wait()
        time.sleep(0.01 * len(sessions))
        return [[name] for name in sessions]

    async def run():
        workers = scheduler.Scheduler(workers=1, batch_streams=batch_streams, period_seconds=0.08)
        first = workers.step("first", deadline=0)
        await asyncio.to_thread(busy.wait)
        first.cancel()
        steps = [
            workers.step(name, time.monotonic() + due, **dict(*how)) for name, due, *how in jobs
        ]
        await asyncio.sleep(0)
        gate.set()
        results = await asyncio.gather(*steps)
        workers.close()
        assert [step.messages for step in results] == [[name] for name, *_ in jobs]

    monkeypatch.setattr(scheduler, "advance", advance)
    monkeypatch.setattr(scheduler, "_SPARE_TURN_SECONDS", spare_turn)
    asyncio.run(run())
    return batches[1:]


def test_due_frames_are_batched_with_the_earliest_deadlines_first(monkeypatch):
    jobs = [("d", -1), ("c", -2), ("b", -3), ("a", -4)]
    assert batches_of(jobs, monkeypatch, batch_streams=2) == [["a", "b"], ["c", "d"]]


def test_frames_that_are_early_join_no_live_batch_and_hold_a_worker_only_briefly(monkeypatch):
    jobs = [("file 1", 900), ("file 2", 901), ("live 1", -1), ("live 2", 0)]
    expected = [["live 1", "live 2"], ["file 1"], ["file 2"]]
    assert batches_of(jobs, monkeypatch, batch_streams=16) == expected


def test_a_client_that_sends_ahead_waits_for_live_ones_though_it_is_overdue(monkeypatch):
    jobs = [("greedy", -5, {"is_ahead": True}), ("live", 0)]
    assert batches_of(jobs, monkeypatch, batch_streams=16) == [["live"], ["greedy"]]


def test_such_a_client_still_gets_a_turn_when_live_ones_fill_the_workers(monkeypatch):
    jobs = [("agent", 0, {"is_ahead": True}), *((f"live {n}", -1) for n in range(9))]
    assert ["agent"] in batches_of(jobs, monkeypatch, batch_streams=1, spare_turn=0.02)[:4]


def test_frames_that_can_wait_are_batched_by_what_each_costs(monkeypatch):
    costs = {"a": 0.001, "b": 0.001, "c": 0.001, "odd rate": 0.01, "new": None, "d": 0.001}
    jobs = [(name, 900, {"cost_seconds": seconds}) for name, seconds in costs.items()]
    expected = [["a", "b", "c"], ["odd rate"], ["new"], ["d"]]
    assert batches_of(jobs, monkeypatch, batch_streams=16) == expected


def test_frames_that_come_together_are_shared_among_the_workers(monkeypatch):
    batches, both_busy, gate = [], threading.Barrier(3), threading.Event()

    def advance(sessions):
        if not gate.is_set():
            both_busy.wait(10)
            gate.wait()
        elif len(sessions) > 1:
            batches.append(len(sessions))
        return [[] for _ in sessions]

    async def run():
        workers = scheduler.Scheduler(workers=2, batch_streams=16, period_seconds=0.08)
        steps = [workers.step("first", deadline=0) for _ in range(2)]
        await asyncio.to_thread(both_busy.wait, 10)
        steps += [workers.step("convoy", deadline=0) for _ in range(12)]
        gate.set()
        await asyncio.gather(*steps)
        workers.close()

    monkeypatch.setattr(scheduler, "advance", advance)
    asyncio.run(run())
    assert max(batches) in (6, 7)  # 7 if the other worker still had its first frame


def test_an_idle_worker_takes_all_the_frames_of_one_turn_of_the_loop(monkeypatch):
    batches = []

    def step(workers, name):
        time.sleep(0.01)  # lets the worker run, as a write to a socket does
        return workers.step(name, deadline=0)

    async def run():
        workers = scheduler.Scheduler(workers=1, batch_streams=16, period_seconds=0.08)
        await asyncio.gather(*[step(workers, name) for name in "abc"])
        workers.close()

    monkeypatch.setattr(scheduler, "advance", lambda names: batches.append(names) or names)
    asyncio.run(run())
    assert batches == [["a", "b", "c"]]


@pytest.mark.parametrize(("seconds_late", "expected"), [(1, ["other", "late"]), (0, ["other"])])
def test_a_heavy_models_worker_waits_only_for_streams_that_are_behind(
    monkeypatch, seconds_late, expected
):
    batches, busy, gate = [], threading.Event(), threading.Event()

    def advance(names):
        batches.append(names)
        busy.set()
        gate.wait()
        return names

    async def run():
        workers = scheduler.Scheduler(workers=1, batch_streams=16, period_seconds=0.9)
        first = workers.step("late", deadline=time.monotonic() - seconds_late)
        await asyncio.to_thread(busy.wait)
        other = workers.step("other", deadline=0)
        asyncio.get_running_loop().call_soon(gate.set)
        await first
        await asyncio.wait([other], timeout=0.5)
        await workers.step("late", deadline=1)
        workers.close()

    monkeypatch.setattr(scheduler, "advance", advance)
    monkeypatch.setattr(scheduler, "_RETURN_SECONDS", 10)
    asyncio.run(run())
    assert batches[1] == expected


@pytest.mark.parametrize("stage", ["drain_encoders", "drain_decoders"])
def test_a_failure_ends_only_the_stream_in_the_batch_that_caused_it(
    mini, speech, monkeypatch, stage
):
    def started(mode="roundtrip"):
        made = session.Session(mini, replace(default_settings(mini), mode=mode))
        made.receive(codes_message(0) if mode == "decode" else pcm(speech[:1280]))
        return made

    expected = session.advance([started(), started("decode")])
    culprit, *bystanders = batch = [started(), started(), started("decode")]
    real = getattr(session, stage)

    def failing(coders):
        if culprit._encoder in coders or culprit._decoder in coders:
            raise ZeroDivisionError
        return real(coders)

    monkeypatch.setattr(session, stage, failing)
    _, *replies = session.advance(batch)
    assert isinstance(culprit.failure, ZeroDivisionError)
    assert [each.failure for each in bystanders] == [None, None]
    assert [[*map(len, each)] for each in replies] == [[*map(len, each)] for each in expected]
    assert replies[0][0] == expected[0][0]
