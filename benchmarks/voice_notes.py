"""Ten seconds of speech in a number of bytes.

python benchmarks/voice_notes.py MODEL BYTES [RECORDING ...]

The recordings are joined, and cut into clips of ten seconds. Default: the bundled one, repeated.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from pystoi import stoi

from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.codec import files
from tonewire.codec.dsp.resample import resample

RATE = 16_000
SAMPLES = 10 * RATE


def read(path):
    return resample(*files.read_audio(path), RATE).mean(axis=1)


def main(name, max_bytes, *paths):
    model = codec.load(name)
    audio = np.concatenate([read(path) for path in paths or [SPEECH_CLIP] * 2])
    rows = []
    for at in range(0, len(audio) - SAMPLES + 1, SAMPLES):
        clip = audio[at : at + SAMPLES]
        with tempfile.TemporaryDirectory() as folder:
            source, note, heard = (Path(folder, name) for name in ("a.wav", "a.twr", "b.wav"))
            files.write_audio(source, clip, RATE)
            files.encode_file(model, source, note, max_bytes=int(max_bytes))
            files.decode_file(note, heard, model)
            info = files.file_info(note)
            rows.append((info.size_bytes, info.header.codebooks, stoi(clip, read(heard), RATE)))
        print("{} bytes, {} codebooks, STOI {:.3f}".format(*rows[-1]), flush=True)
    print("mean: {:.0f} bytes, {:.1f} codebooks, STOI {:.3f}".format(*np.mean(rows, axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
