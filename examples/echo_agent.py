"""An agent that joins a call, says back what it hears, and stops if someone talks over it.

    tonewire serve --model mini
    python examples/echo_agent.py [URL] [CALL]

Then open http://127.0.0.1:8765/#call=echo, or run `tonewire call echo`. The client sends
keepalives by itself, so the agent can wait for ever.
"""

import asyncio
import sys

import numpy as np

from tonewire import codec
from tonewire.clients import AsyncClient, Member, MemberCodes, StreamConfig

SPEECH_LEVEL = 0.01  # RMS
PAUSE_FRAMES = 8  # of 80 ms


async def say(client, model, audio):
    """Speak at the pace of speech, since a call's players drop what is seconds late."""
    codes = await asyncio.to_thread(model.encode, audio)
    clock = asyncio.get_running_loop().time
    began = clock()
    for index, frame in enumerate(codes):
        await asyncio.sleep(began + index * client.ready.frame_seconds - clock())
        await client.send_codes(frame[None])
    await client.flush()  # the others play to the end, and conceal nothing


async def main(url="ws://127.0.0.1:8765", call="echo"):
    async with AsyncClient(url, StreamConfig(mode="call", room=call, name="Echo")) as client:
        model = codec.load(client.ready.model, threads=1)
        decoders = {}
        said = []
        talker = None
        quiet_frames = 0
        answer = None
        async for event in client:
            if isinstance(event, Member) and not event.present:
                decoders.pop(event.id, None)
            if isinstance(event, Member) and event.id == talker:  # muted, or left
                said = []
            if not isinstance(event, MemberCodes):
                continue
            if event.member not in decoders:
                decoders[event.member] = model.decoder()
            audio = decoders[event.member].push(event.packet.codes)
            is_speech = audio.std() > SPEECH_LEVEL
            if is_speech and not said:
                talker = event.member
                if answer and answer.cancel():
                    await client.clear()  # barge-in: the others drop what they have not played
            if event.member == talker and (is_speech or said):
                said.append(audio)
                quiet_frames = 0 if is_speech else quiet_frames + 1
            if said and quiet_frames == PAUSE_FRAMES:
                answer = asyncio.create_task(say(client, model, np.concatenate(said)))
                said = []


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
