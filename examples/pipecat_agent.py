"""A Pipecat bot that says back what you said, and stops if you talk over it.

    pip install "tonewire[pipecat]"
    python examples/pipecat_agent.py [PORT]

Then open http://127.0.0.1:8765/#call=agent, or run `tonewire call agent`. For a real agent, put
speech recognition, a language model and a voice in `Parrot`'s place.
"""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI, WebSocket
from pipecat.frames.frames import InputAudioRawFrame, TTSAudioRawFrame, TTSStoppedFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams, FastAPIWebsocketTransport
from pipecat.workers.runner import WorkerRunner

from tonewire import codec, server
from tonewire.clients import ProtocolError
from tonewire.clients.integrations.pipecat import TonewireSerializer

PORT = int(sys.argv[1]) if len(sys.argv) > 1 else 8765
SPEECH_LEVEL = 300  # RMS of 16-bit samples
PAUSE_FRAMES = 8  # of 80 ms

model = codec.load("mini", threads=1)
page = server.asgi(model)
app = FastAPI(lifespan=page.lifespan)


class Parrot(FrameProcessor):
    def __init__(self):
        super().__init__()
        self.said = []
        self.quiet_frames = 0

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if not isinstance(frame, InputAudioRawFrame):
            await self.push_frame(frame, direction)
        elif np.frombuffer(frame.audio, np.int16).std() > SPEECH_LEVEL:
            if not self.said:
                await self.broadcast_interruption()
            self.said.append(frame.audio)
            self.quiet_frames = 0
        elif self.said:
            self.said.append(frame.audio)
            self.quiet_frames += 1
            if self.quiet_frames == PAUSE_FRAMES:
                await self.push_frame(TTSAudioRawFrame(b"".join(self.said), frame.sample_rate, 1))
                await self.push_frame(TTSStoppedFrame())
                self.said = []


@app.websocket("/v1/calls/agent")
async def answer(websocket: WebSocket):
    try:
        serializer = await TonewireSerializer.accept(websocket, model, name="Parrot")
    except ProtocolError:
        return
    params = FastAPIWebsocketParams(
        audio_in_enabled=True, audio_out_enabled=True, serializer=serializer
    )
    transport = FastAPIWebsocketTransport(websocket, params)
    worker = PipelineWorker(Pipeline([transport.input(), Parrot(), transport.output()]))

    @transport.event_handler("on_client_disconnected")
    async def hang_up(*_):
        await worker.cancel()

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


app.mount("/", page)  # the page, the JavaScript library and the model's program

if __name__ == "__main__":
    uvicorn.run(app, port=PORT)
