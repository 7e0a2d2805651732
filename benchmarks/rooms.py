"""Prints how a call does in simulated rooms: PYTHONPATH=tests/support python benchmarks/rooms.py

Arguments name clips of speech. The default is the bundled one. It needs the extras `echo` and
`eval`. Nothing is timed, so a busy machine gives the same figures.
"""

import sys

import numpy as np
from simulated_call import SimulatedCall
from simulated_room import (
    RATE,
    SLOPES,
    aligned_stoi,
    at_level,
    cleaned,
    echo_of,
    noise,
    sent_frames,
)

from tonewire import codec
from tonewire.assets import SPEECH_CLIP
from tonewire.codec.dsp.resample import resample
from tonewire.codec.files import read_audio

SPEECH_DB = -23
QUIET_DB = -70
NOISY_DB = -34
SETTLING_SECONDS = 3
ROOMS = {  # the echo's gain in dB, its delay, and the reverberation time
    "Laptop": (-15, 0.06, 0.3),
    "Loud speaker": (0, 0.06, 0.3),
    "Bare room": (-15, 0.06, 0.8),
    "Bluetooth": (-15, 0.25, 0.3),
}


def read_speech(path):
    audio, rate = read_audio(path)
    return at_level(resample(audio, rate, RATE).mean(axis=1), SPEECH_DB)


def drop_db(before, after):
    settled = SETTLING_SECONDS * RATE
    return 10 * np.log10(before[settled:].var() / after[settled:].var())


def talking_over(near, far, echo, hiss):
    """The STOI of a talker who joins in once the far end is under way: without it, and with it."""
    near = np.pad(near[: len(far) - SETTLING_SECONDS * RATE], (SETTLING_SECONDS * RATE, 0))
    captured = near + echo + hiss
    return aligned_stoi(near, captured), aligned_stoi(near, cleaned(captured, far))


def print_echo(near, far):
    hiss = noise(len(far), QUIET_DB)
    print("| Room | Echo taken out | STOI of a talker over it, untreated | Treated |")
    for name, room in ROOMS.items():
        echo = echo_of(far, *room)
        drop = drop_db(echo + hiss, cleaned(echo + hiss, far))
        before, after = talking_over(near, far, echo, hiss)
        print(f"| {name} | {drop:.0f} dB | {before:.2f} | {after:.2f} |")
    before, after = talking_over(near, far, 0, hiss)
    print(f"| Headphones | | {before:.2f} | {after:.2f} |")

    silence = np.zeros_like(near)
    for denoise in (True, False):
        score = aligned_stoi(near, cleaned(near, silence, denoise))
        print(f"STOI of clean speech, with denoise={denoise}: {score:.3f}")
    steady = noise(len(near), NOISY_DB, "pink")
    drop = drop_db(steady, cleaned(steady, silence))
    heard = (near + steady, cleaned(near + steady, silence))
    before, after = (aligned_stoi(near, audio) for audio in heard)
    print(f"Pink noise falls by {drop:.0f} dB; STOI in it goes from {before:.2f} to {after:.2f}")


def print_monitor(model, near):
    """`mic` plays the talker's own voice, 0.2 s later. What comes round twice is not simulated."""
    played = np.pad(model.decode(model.encode(near))[:, 0], (RATE // 5, 0))[: len(near)]
    for name, echo in (("headphones", 0), ("a laptop", echo_of(played))):
        captured = near + echo + noise(len(near), QUIET_DB)
        heard = (captured, cleaned(captured, played, is_monitor=True))
        before, after = (aligned_stoi(near, audio) for audio in heard)
        print(f"`mic` with {name}: STOI goes from {before:.2f} to {after:.2f}")


def call_kbit(model, audio):
    """A talker's IP kbit/s over UDP, through the real client and server."""
    is_sent = sent_frames(audio, model.frame_samples)
    frames = [
        row if sent else None for row, sent in zip(model.encode(audio), is_sent, strict=False)
    ]
    call = SimulatedCall()
    talker, _ = call.join(), call.join(seed=1)
    call.run(len(audio) / RATE, {talker: frames})
    return talker.up.kbit(0, call.now)


def print_silence(model, clips):
    """Each clip is a turn, and the talker then listens for twice as long."""
    said = np.concatenate([np.pad(clip, (len(clip), len(clip))) for clip in clips])
    size = model.frame_samples
    powers = said[: len(said) // size * size].reshape(-1, size).var(axis=1)
    is_speech = powers > 10 ** ((SPEECH_DB - 20) / 10)
    quiet = call_kbit(model, said + noise(len(said), QUIET_DB))
    print(f"A quiet room: {quiet:.2f} kbit/s")
    print(
        "| Noise | kbit/s | With denoising | Speech left out | Of a talker at the noise's level |"
    )
    for colour in SLOPES:
        steady = noise(len(said), NOISY_DB, colour)
        rates = (call_kbit(model, audio) for audio in (said + steady, cleaned(said + steady)))
        soft = said * 10 ** ((NOISY_DB - SPEECH_DB) / 20)
        lost = (1 - sent_frames(voice + steady, size)[is_speech].mean() for voice in (said, soft))
        cells = [f"{rate:.2f} ({rate / quiet:.2f}x)" for rate in rates] + [f"{x:.1%}" for x in lost]
        print(f"| {colour} | {' | '.join(cells)} |")


def main(paths):
    clips = [read_speech(path) for path in paths or [SPEECH_CLIP]]
    near = np.concatenate(clips)
    other = read_speech(SPEECH_CLIP)
    print_echo(
        near, np.resize(np.roll(other, len(other) // 2), len(near) + SETTLING_SECONDS * RATE)
    )
    model = codec.load("mini", threads=1)
    print_monitor(model, near)
    print_silence(model, clips)


if __name__ == "__main__":
    main(sys.argv[1:])
