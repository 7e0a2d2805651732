"""What ships with the code: `mini`, a prior for Mimi, and a clip of speech. See README.md."""

from pathlib import Path

MINI_FOLDER = Path(__file__).with_name("mini")
MIMI_PRIOR_FOLDER = Path(__file__).with_name("mimi")
SPEECH_CLIP = Path(__file__).with_name("speech.wav")
