"""An agent with ears and a voice: it writes down what each talker says, and answers aloud.

    pip install torch transformers piper-tts
    tonewire serve --model mini
    python examples/talking_agent.py [URL] [CALL]

Then open http://127.0.0.1:8765/#call=agent. Put your own logic in `reply`. The first run fetches
OpenAI's Whisper (MIT) and a Piper voice that was trained on LJ Speech (public domain).
"""

import asyncio
import sys

from huggingface_hub import hf_hub_download
from piper import PiperVoice
from transformers import pipeline

from tonewire.clients import join_call
from tonewire.codec.dsp.resample import resample

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

whisper = pipeline("automatic-speech-recognition", "openai/whisper-tiny")
voice = PiperVoice.load(
    *(hf_hub_download("rhasspy/piper-voices", VOICE + x) for x in ("", ".json"))
)


def words_in(utterance):
    audio = resample(utterance.audio, utterance.sample_rate, 16_000).mean(axis=1)
    return whisper(audio, return_timestamps=True)["text"].strip()


def reply(name, words):
    return f"{name or 'Someone'} said: {words}"


async def main(url="ws://127.0.0.1:8765", name="agent"):
    async with join_call(url, name, name="Agent") as call:
        async for utterance in call:
            answer = reply(utterance.name, await asyncio.to_thread(words_in, utterance))
            print(repr(answer), flush=True)
            sentences = (piece.audio_float_array for piece in voice.synthesize(answer))
            call.say(sentences, sample_rate=voice.config.sample_rate)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
