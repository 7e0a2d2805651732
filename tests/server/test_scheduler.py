import asyncio
import threading

from tonewire.server import scheduler


def test_waiting_frames_are_batched_with_the_earliest_deadlines_first(monkeypatch):
    batches, busy, gate = [], threading.Event(), threading.Event()

    def advance(sessions):
        batches.append(sessions)
        busy.set()
        gate.wait()
        return [[name] for name in sessions]

    async def run():
        workers = scheduler.Scheduler(workers=1, batch_streams=2)
        steps = [workers.step("first", deadline=0)]
        await asyncio.to_thread(busy.wait)
        steps += [workers.step(*job) for job in [("file", 9), ("gone", 3), ("b", 2), ("a", 1)]]
        steps.pop(2).cancel()
        gate.set()
        results = await asyncio.gather(*steps)
        workers.close()
        return [step.messages for step in results]

    monkeypatch.setattr(scheduler, "advance", advance)
    assert asyncio.run(run()) == [["first"], ["file"], ["b"], ["a"]]
    assert batches == [["first"], ["a", "b"], ["gone", "file"]]
