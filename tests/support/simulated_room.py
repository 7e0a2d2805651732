"""A simulated room: its noise, and its loudspeaker's echo. Tests and the benchmark share this."""

import numpy as np
from pystoi import stoi
from scipy.signal import correlate, fftconvolve

from tonewire.clients.live.silence import SilenceGate

RATE = 16_000
SLOPES = {"white": 0, "pink": 0.5, "brown": 1}


def at_level(audio, level_db):
    return (audio * 10 ** (level_db / 20) / np.sqrt(np.mean(np.square(audio)))).astype(np.float32)


def noise(samples, level_db, colour="white", seed=0):
    """Its spectrum is flat below 50 Hz, so that its level is not all in what nobody hears."""
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=samples))
    spectrum /= np.maximum(np.fft.rfftfreq(samples, 1 / RATE), 50) ** SLOPES[colour]
    return at_level(np.fft.irfft(spectrum, samples), level_db)


def echo_of(played, gain_db=-15, delay=0.06, reverberation=0.3, seed=0):
    """A direct path, and a tail of half its energy that falls by 60 dB in `reverberation` s."""
    times = np.arange(round(reverberation * RATE)) / RATE
    tail = np.random.default_rng(seed).normal(size=len(times)) * 1e-3 ** (times / reverberation)
    response = np.r_[np.zeros(round(delay * RATE)), 1, tail / np.linalg.norm(tail) / 2**0.5]
    echo = fftconvolve(played, response)[: len(played)]
    return (echo * 10 ** (gain_db / 20) * played.std() / echo.std()).astype(np.float32)


def cleaned(captured, played=None, denoise=True, is_monitor=False):
    """Mono through the echo canceller, 20 ms at a time as the devices give it."""
    from tonewire.clients.live.echo import EchoCanceller

    canceller = EchoCanceller((RATE, 1), None if played is None else (RATE, 1), denoise, is_monitor)
    pieces = []
    for at in range(0, len(captured), RATE // 50):
        chunk = slice(at, at + RATE // 50)
        if played is not None:
            canceller.hear(played[chunk, None])
        pieces.append(canceller.clean(captured[chunk, None]))
    return np.concatenate(pieces)[:, 0]


def aligned_stoi(said, heard):
    """Of `heard`, which may be up to 50 ms late."""
    heard = np.pad(heard, (0, len(said) + RATE // 20 - len(heard)))
    lag = np.abs(correlate(heard, said, "valid")).argmax()
    return stoi(said, heard[lag : lag + len(said)], RATE)


def gate_counts(audio, frame=1280, rate=RATE):
    gate = SilenceGate(frame / rate, rate)
    frames = audio[: len(audio) // frame * frame].reshape(len(audio) // frame, frame, -1)
    return [gate.push(samples) for samples in frames.astype(np.float32)]


def sent_frames(audio, frame=1280, rate=RATE):
    """For each frame, whether a caller sends it, at once or as pre-roll."""
    counts = gate_counts(audio, frame, rate)
    is_sent = np.zeros(len(counts), bool)
    for index, count in enumerate(counts):
        is_sent[index + 1 - count : index + 1] = True
    return is_sent
