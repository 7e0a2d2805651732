"""What ships with the code: `mini`'s weights and a clip of speech. See README.md beside this."""

from pathlib import Path

MINI_FOLDER = Path(__file__).with_name("mini")
SPEECH_CLIP = Path(__file__).with_name("speech.wav")
