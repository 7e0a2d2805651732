"""`join_call`, with real speech through a real server."""

import asyncio
import os
import re
import sys
import time

import numpy as np
import pytest
from scipy.signal import correlate, lfilter

import helpers
from helpers import ROOT, intelligibility
from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.clients import ConnectError, Member, Packet, ProtocolError, join_call
from tonewire.clients.agent.utterances import Talker
from tonewire.codec.dsp.resample import resample

RATE = 16000


@pytest.fixture(scope="module")
def words(speech):
    """Two seconds with no pause in them."""
    return speech[8000:40000] - speech.mean()


def noise(seconds, level_db, colour=0.0):
    values = lfilter([1], [1, -colour], np.random.default_rng(0).normal(size=seconds * RATE))
    return (values / values.std() * 10 ** (level_db / 20)).astype(np.float32)[:, None]


def utterances_in(model, audio):
    talker = Talker(Member(0, "Ann", True), model, 0.7)
    frames = enumerate(model.encode(audio))
    return [(n * 0.08, u) for n, frame in frames for u in talker.push(Packet(n, frame[None]))]


def aligned(reference, heard):
    lag = correlate(heard[:, 0] ** 2, reference[:, 0] ** 2).argmax() - len(reference) + 1
    assert lag >= 0, "its start is missing"
    return heard[lag:]


@pytest.mark.parametrize(("level_db", "colour"), [(-120, 0), (-60, 0), (-34, 0), (-34, 0.9)])
def test_each_utterance_is_found_whole_in_silence_and_in_noise(mini, words, level_db, colour):
    audio = noise(14, level_db, colour)
    for start in (2, 8):
        audio[start * RATE : (start + 2) * RATE] += words
    found = utterances_in(mini, audio)
    assert [round(seconds - 0.7) for seconds, _ in found] == [4, 10]
    for _, utterance in found:
        assert intelligibility(words, aligned(words, utterance.audio)) > 0.7


def test_noise_alone_is_no_utterance_though_it_starts_after_silence(mini):
    click = np.pad(noise(1, -10)[:80], ((RATE, RATE), (0, 0)))
    assert not utterances_in(mini, np.concatenate([click, noise(8, -34), noise(2, -120)]))


def test_two_agents_talk(server, words):
    async def pieces():
        for piece in np.split(resample(words, RATE, 22050), 3):
            yield (piece[:, 0] * 32767).astype(np.int16)

    async def talk():
        async with (
            join_call(server.url, "two", name="Ann") as ann,
            join_call(server.url, "two", name="Bo") as bo,
        ):
            began = time.monotonic()
            assert await ann.say(pieces(), sample_rate=22050)
            assert time.monotonic() - began >= 2  # it returns when the speech has been played
            first = await anext(bo)
            assert [member.name for member in bo.members] == ["Ann"]
            bo.say(first.audio)
            return first, await anext(ann)

    first, second = asyncio.run(talk())
    assert (first.name, second.name, first.sample_rate) == ("Ann", "Bo", RATE)
    assert intelligibility(words[3000:], aligned(words[3000:], first.audio)) > 0.85


@pytest.mark.parametrize("barge_in", [True, False])
def test_speech_interrupts_all_that_was_to_be_said(server, words, barge_in):
    async def talk():
        async with (
            join_call(server.url, f"in{barge_in}", barge_in=barge_in) as agent,
            join_call(server.url, f"in{barge_in}", barge_in=False) as caller,
        ):
            length = 10 if barge_in else 1
            speeches = [agent.say(iter([words] * length)), agent.say(words[:4000])]
            await caller.say(words)
            results = await asyncio.gather(*speeches)
            return results, await agent.say(words[:4000])

    assert asyncio.run(talk()) == ([not barge_in] * 2, True)


def test_leaving_waits_for_the_speech_and_errors_reach_the_program(server, words):
    def failing():
        yield words[:2000]
        raise RuntimeError("the voice broke")

    async def talk():
        async with join_call(server.url, "leave") as listener:
            async with join_call(server.url, "leave") as agent:
                with pytest.raises(codec.InputError, match="transposed"):
                    agent.say(words.T)
                with pytest.raises(RuntimeError, match="the voice broke"):
                    await agent.say(failing())
                agent.say(words)
            return await anext(listener)

    assert len(asyncio.run(talk()).audio) > 0.9 * len(words)


def test_a_lost_call_ends_the_loop_with_its_cause(mini, monkeypatch):
    async def wait(running):
        async with join_call(running.__enter__().url, "lost") as call:
            await asyncio.to_thread(running.__exit__, None, None, None)
            await anext(call)

    monkeypatch.setattr("tonewire.clients.agent.call._RECONNECT_SECONDS", 0)
    with pytest.raises((ConnectError, ProtocolError), match="shutting down"):
        asyncio.run(wait(helpers.serving(mini, max_streams=1)))


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_talking_agent_says_what_it_heard(server, speech, recognise, tmp_path, capfd):
    async def talk():
        env = os.environ | {"HF_HUB_OFFLINE": os.environ["TESTS_HUB_OFFLINE"]}
        example = ROOT / "examples" / "talking_agent.py"
        agent = await asyncio.create_subprocess_exec(sys.executable, example, server.url, env=env)
        try:
            async with join_call(server.url, "agent", name="Ann", pause_seconds=9) as call:
                while not call.members:
                    assert agent.returncode is None
                    await asyncio.sleep(0.1)
                await call.say(speech[:48000])
                return await anext(call)
        finally:
            agent.kill()
            await agent.wait()

    codec.files.write_audio(tmp_path / "answer.wav", asyncio.run(talk()).audio, RATE)
    said, answer = recognise(SPEECH_CLIP, tmp_path / "answer.wav")
    # Piper speaks differently each time, so no one word is sure to be recognised.
    assert re.search("Ann said: .*john", capfd.readouterr().out, re.IGNORECASE)
    assert len(set(said) & set(answer)) >= 4, (said, answer)
