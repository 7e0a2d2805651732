"""Takes the loudspeaker's echo and a room's noise out of a microphone's sound.

The work is WebRTC's audio processing module, as the package `livekit` ships it.
"""

import numpy as np
from livekit.rtc import AudioFrame, AudioProcessingModule

from ...codec.arrays import Floats
from ...codec.audio.downmix import Downmix
from ...codec.dsp.resample import Resampler

_RATE = 48_000  # whatever the devices have: at 16 kHz, noise suppression harms speech more
_BLOCK_SAMPLES = _RATE // 100
_FULL_SCALE = 32768
_PRIMING_BLOCKS = 20
_PRIMING_LEVEL = 3e-4


class EchoCanceller:
    """Give it what is played and what is captured, from one thread, in the order that they came.

    It finds the delay between the two by itself.

    Args:
        microphone: Its sample rate and channels.
        speaker: The same, or None to leave any echo in.
        denoise: Whether to suppress steady noise.
        is_monitor: The loudspeaker plays the talker's own voice. The canceller would harm every
            word of that, even with headphones. So it starts only once an echo has been found.
    """

    def __init__(
        self,
        microphone: tuple[int, int],
        speaker: tuple[int, int] | None,
        denoise: bool,
        is_monitor: bool = False,
    ) -> None:
        self._module = AudioProcessingModule(
            echo_cancellation=bool(speaker), noise_suppression=denoise
        )
        self._captured = _Blocks(*microphone)
        self._played = speaker and _Blocks(*speaker)
        self._resampler = Resampler(_RATE, microphone[0], 1)
        self._search = _EchoSearch() if is_monitor else None
        self._prime()

    def _prime(self) -> None:
        # The module starts afresh at the first block that is played, so get that over with.
        self._module.process_reverse_stream(_frame(np.zeros(_BLOCK_SAMPLES, np.float32)))
        # It takes its first sound for the room's noise, though that may be a word.
        faint = np.random.default_rng(0).normal(
            0, _PRIMING_LEVEL, (_PRIMING_BLOCKS, _BLOCK_SAMPLES)
        )
        for block in faint.astype(np.float32):
            self._module.process_stream(_frame(block))

    def hear(self, played: Floats) -> None:
        """Take the next [samples, channels] that went to the loudspeaker."""
        for block in self._played.push(played) if self._played else ():
            if self._search:
                self._search.hear(block)
            else:
                self._module.process_reverse_stream(_frame(block))

    def clean(self, captured: Floats) -> Floats:
        """[samples, channels] -> [samples, 1], of which up to 10 ms wait for the next call."""
        blocks = self._captured.push(captured)
        for block in blocks:
            if self._search and self._search.finds_echo(block):
                self._search = None
            self._module.process_stream(frame := _frame(block))
            block[:] = np.asarray(frame.data) / _FULL_SCALE
        return self._resampler.push(blocks.reshape(-1, 1))


def _frame(block: Floats) -> AudioFrame:
    samples = np.clip(np.rint(block * _FULL_SCALE), -_FULL_SCALE, _FULL_SCALE - 1)
    return AudioFrame(samples.astype(np.int16).tobytes(), _RATE, 1, _BLOCK_SAMPLES)


class _Blocks:
    """Cuts a device's sound as the module takes it. Of stereo it would keep only the left."""

    def __init__(self, sample_rate: int, channels: int) -> None:
        self._downmix = Downmix(sample_rate, channels)
        self._resampler = Resampler(sample_rate, _RATE, 1)
        self._rest = np.empty(0, np.float32)

    def push(self, audio: Floats) -> Floats:
        """[samples, channels] -> [blocks, 10 ms of mono]."""
        mono = np.concatenate([self._rest, self._resampler.push(self._downmix.push(audio))[:, 0]])
        whole, self._rest = np.split(mono, [len(mono) // _BLOCK_SAMPLES * _BLOCK_SAMPLES])
        return np.asarray(whole.reshape(-1, _BLOCK_SAMPLES))


class _EchoSearch:
    """Looks for a peak in the whitened cross-correlation (GCC-PHAT) of the last two seconds."""

    _STEP = 6  # down to 8 kHz
    _SAMPLES = 16_000
    _LONGEST_DELAY = 4000
    _EVERY_BLOCKS = 25
    _PEAK_DEVIATIONS = 9

    def __init__(self) -> None:
        self._history = np.zeros((2, self._SAMPLES), np.float32)  # played, and captured
        self._blocks = 0
        self._had_peak = False

    def hear(self, played: Floats) -> None:
        self._append(self._history[0], played)

    def finds_echo(self, captured: Floats) -> bool:
        self._append(self._history[1], captured)
        self._blocks += 1
        if self._blocks % self._EVERY_BLOCKS:
            return False
        source, echo = np.fft.rfft(self._history * np.hanning(self._SAMPLES))
        cross = echo * source.conj()
        correlation = np.fft.irfft(cross / (np.abs(cross) + 1e-12))
        peak = np.abs(correlation[: self._LONGEST_DELAY]).max()
        had_peak = self._had_peak  # a first word after utter silence gives a false one, once
        self._had_peak = bool(peak > self._PEAK_DEVIATIONS * correlation.std())
        return had_peak and self._had_peak

    def _append(self, history: Floats, block: Floats) -> None:
        slow = block.reshape(-1, self._STEP).mean(axis=1)
        history[:] = np.concatenate([history[len(slow) :], slow])
