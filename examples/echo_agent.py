"""An agent that joins a call, says back what it hears, and stops if someone talks over it.

    tonewire serve --model mini
    python examples/echo_agent.py [URL] [CALL]

Then open http://127.0.0.1:8765/#call=echo, or run `tonewire call echo`.
"""

import asyncio
import sys

from tonewire.clients import join_call


async def main(url="ws://127.0.0.1:8765", name="echo"):
    async with join_call(url, name, name="Echo") as call:
        async for utterance in call:
            call.say(utterance.audio, sample_rate=utterance.sample_rate)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
