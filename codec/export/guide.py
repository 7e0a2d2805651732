"""What an export carries beside its graphs: a README, and test vectors for a port to meet."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from ...assets import SPEECH_CLIP
from ..arrays import remix
from ..audio.reading import read_audio
from ..backends import create_backend
from ..dsp.resample import resample
from ..dsp.steps import front_end
from ..spec import registry
from ..spec.checkpoint import Checkpoint
from .phase import vocoder_vectors

VECTORS_FILE = "vectors.safetensors"

_FRAMES = 12

_README = """\
# {model} for {runtime}

Exported by Tonewire from the model with the fingerprint `{fingerprint}`.{credit}
A frame is {frame_samples} samples at {sample_rate} Hz in {channels} channel(s),
and up to {codebooks} codes below {codebook_size}.

`manifest.json` lists each graph's file, inputs and outputs. Run one call for each frame:

1. Give the encoder `steps`, or give the decoder `codes` (-1 for a codebook that was not sent)
   and a `trust` of ones. {steps}
2. For each of the graph's `stages`, give `cos`, `sin` and `mask` for the frame's tokens. Give
   each of its `start_flags` as 1 in a stream's first call and 0 after.
3. The `rings` and `histories` start as zeros. After the call, copy each `new` output to its
   ring's slots, or over its history. A graph with `states` keeps all of these itself.

"Driving an export" in Tonewire's docs/backends.md has the formulas.

`{vectors}` holds {frames} frames of speech from a stream's start: the `audio`, the encoder's
`steps_in`, `latent` and `codes`, and the decoder's `steps_out` for those codes, all from fp32.
A port in fp32 should meet them to about 1e-3, with codes that differ only at near-ties.
"""

_LOOKAHEAD_README = """
The model looks {lookahead_samples} samples ahead, so both graphs run late.
Put {lead_samples} zeros before the encoder's audio, and drop its first {lookahead_frames} frames.
Drop the decoder's first {lookahead_samples} samples.
To end a stream, give either graph {lookahead_frames} more frames.

`inside` has a number for each of the {lookahead_frames} frames before this call's, and one for its
own: 1 if that frame is part of the stream, and 0 if it lies before its start or past its end. Fill
each of the `noises` with standard normal numbers. The vectors are the graphs' own inputs and
outputs, with nothing dropped and with the noise of docs/backends.md.
"""

_VOCODER_README = """
The `vocoder` graph turns one frame of the decoder's `steps` into `audio`. Its `histories` work as
in step 3. The sound runs {delay_samples} samples late, so drop that many at a stream's start, and
add the last call's `tail` at its end. Run it in fp32.

The vectors named `vocoder.*` are its outputs for each frame of `steps_out`. Each hop's phase builds
on the last, so rounding errors grow into another waveform that sounds the same. To check a port,
give it each frame with the vectors' `new_` values of the frame before. Most frames then agree to
0.2%. In a few, a bin's solution passes near zero, and rounding turns its phase.
"""


def reference_vectors(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The start of the bundled speech, at each point of its way through the model."""
    config = checkpoint.config
    backend = create_backend(checkpoint, None, 1, "cpu", "fp32", None)
    clip, rate = read_audio(SPEECH_CLIP)
    audio = remix(resample(clip, rate, config.sample_rate), config.channels)
    audio = np.resize(audio, (_FRAMES * config.frame_samples, config.channels))
    padded = np.pad(audio, ((config.delay_samples, 0), (0, 0)))[None]
    encoding = [backend.new_state(config.encoder)]
    latent, codes = backend.encode(encoding, padded, config.quantizer.codebooks)
    decoding = [backend.new_state(config.decoder)]
    vectors = {
        "audio": audio,
        "steps_in": front_end(config).steps(padded)[0],
        "latent": latent[0],
        "codes": codes[0].astype(np.int32),
        "steps_out": backend.decode_steps(decoding, codes, np.ones(codes.shape, np.float32))[0],
    }
    if checkpoint.phase is not None:
        vectors |= vocoder_vectors(checkpoint.phase, vectors["steps_out"])
    return {name: np.ascontiguousarray(values) for name, values in vectors.items()}


def credit_for(name: str, fingerprint: str) -> str:
    known = registry.by_fingerprint(fingerprint) or registry.by_name(name)
    return f" {known.credit}" if known else ""


def write_guide(folder: Path, checkpoint: Checkpoint, manifest: dict[str, Any]) -> None:
    save_file(reference_vectors(checkpoint), folder / VECTORS_FILE)
    steps = (
        "Steps are hops of an STFT: features in, and log magnitudes out."
        if checkpoint.config.spectral
        else "Steps are PCM samples in [-1, 1], with any channels interleaved."
    )
    credit = credit_for(manifest["model"], manifest["fingerprint"])
    text = _README.format(
        **manifest, credit=credit, steps=steps, vectors=VECTORS_FILE, frames=_FRAMES
    )
    if checkpoint.config.lookahead_samples:
        text += _LOOKAHEAD_README.format(**manifest)
    if "vocoder" in manifest["graphs"]:
        text += _VOCODER_README.format(**manifest)
    (folder / "README.md").write_text(text, encoding="utf-8")
