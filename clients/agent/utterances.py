"""Divides what one member of a call says into utterances."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ...codec import Model
from ...codec.arrays import Floats
from ...codec.wire import Member, Packet
from ...codec.wire.timeline import LONGEST_CALL_GAP
from ..live.local_codec import PacketDecoder
from ..live.silence import NoiseFloor

MAX_SECONDS = 60
"""A longer utterance is given in parts."""

_QUIETEST_SPEECH_DB = -55
_LEAST_SPEECH_SECONDS = 0.2  # less is a click or a cough
_MARGIN_SECONDS = 0.5  # kept before the first loud frame, since words begin softly


@dataclass(frozen=True)
class Utterance:
    """What one member said between two pauses."""

    name: str
    audio: Floats
    """[samples, channels]"""
    sample_rate: int
    member: int
    """The talker's id in the call."""


class Talker:
    """One other member's decoder, and what they have said since their last pause."""

    def __init__(self, member: Member, model: Model, pause_seconds: float) -> None:
        self.member = member
        self._model = model
        self._pause_frames = max(round(pause_seconds / model.frame_seconds), 1)
        self._decoder = PacketDecoder(
            model, model.sample_rate, model.channels, longest_gap=LONGEST_CALL_GAP
        )
        self._floor = NoiseFloor(model.frame_seconds, _QUIETEST_SPEECH_DB)
        self._margin = deque[Floats](maxlen=round(_MARGIN_SECONDS / model.frame_seconds))
        self._heard: list[Floats] = []
        self._loud_powers: list[float] = []
        self._quiet_frames = 0

    @property
    def is_speaking(self) -> bool:
        return bool(self._heard) and not self._quiet_frames and self._has_spoken

    @property
    def _has_spoken(self) -> bool:
        """Noise that has just begun is loud at first, but only until the floor has risen to it."""
        frames = sum(map(self._floor.is_over, self._loud_powers))
        return frames * self._model.frame_seconds >= _LEAST_SPEECH_SECONDS

    def push(self, packet: Packet) -> list[Utterance]:
        """Decode it, and return the utterances that it ends."""
        return self._hear_all(self._decoder.push(packet))

    def stop(self) -> list[Utterance]:
        """They have paused, muted or left. Return what they had said, if it was speech."""
        return self._hear_all(self._decoder.flush(end=False)) + self._end_utterance()

    def _hear_all(self, audio: Floats) -> list[Utterance]:
        frames = max(round(len(audio) / self._model.frame_samples), 1)
        pieces = filter(len, np.array_split(audio, frames))
        return [utterance for frame in pieces for utterance in self._hear(frame)]

    def _end_utterance(self) -> list[Utterance]:
        utterances = []
        if self._has_spoken:
            audio = np.concatenate(self._heard)
            name = self.member.name
            utterances.append(Utterance(name, audio, self._model.sample_rate, self.member.id))
        self._heard = []
        self._loud_powers = []
        self._quiet_frames = 0
        return utterances

    def _hear(self, frame: Floats) -> list[Utterance]:
        power = float(frame.var())
        self._floor.push(power)
        if self._floor.is_over(power):
            self._heard += [*self._margin, frame]
            self._margin.clear()
            self._loud_powers.append(power)
            self._quiet_frames = 0
        elif self._heard:
            self._heard.append(frame)
            self._quiet_frames += 1
        else:
            self._margin.append(frame)
        is_too_long = len(self._heard) * self._model.frame_seconds >= MAX_SECONDS
        has_ended = self._quiet_frames >= self._pause_frames or is_too_long
        return self._end_utterance() if has_ended else []
