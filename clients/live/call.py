"""One end of a call: encodes what is said here, and decodes and mixes what the others say."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from ...codec import Model
from ...codec.arrays import Codes, Floats
from ...codec.wire import Cleared, Done, Event, Flushed, Member, MemberCodes, Packet, Reconnected
from ...codec.wire.timeline import LONGEST_CALL_GAP
from ..protocol.client import Client
from .local_codec import PacketDecoder
from .mixer import Player
from .recording import CallRecording
from .silence import SilenceGate

_SPEAKING_DB = -45
_OWN_ID = -1  # in a recording, since the real one may change with a reconnection
_LATE_SECONDS = 1  # a machine that decodes too slowly skips speech that has waited so long


class CallEnd:
    """Call `talk` from one thread, and iterate from another.

    Args:
        client: Open, in the mode `call`.
        model: The server's.
        player: Takes audio at the model's rate. Each member is one of its voices.
        recording: Gets everyone's codes, this end's too.
    """

    def __init__(
        self, client: Client, model: Model, player: Player, recording: CallRecording | None = None
    ) -> None:
        self.members: dict[int, Member] = {}
        self.speaking: set[int] = set()
        self.muted = threading.Event()
        self.frames_heard = 0
        self.dropped_frames = 0
        """For being late. Those that the client and the server dropped are added at `Done`."""
        self._client = client
        self._model = model
        self._player = player
        self._recording = recording
        self._frames_said = 0
        self._decoders: dict[int, PacketDecoder] = {}

    def talk(self, chunks: Iterable[Floats], sample_rate: int, channels: int) -> None:
        """Send live [samples, channels] until they end, or the call does."""
        client = self._client
        layout = {"sample_rate": sample_rate, "channels": channels}
        encoder = self._model.encoder(client.ready.codebooks, **layout)
        gate = SilenceGate(self._model.frame_seconds, sample_rate)
        unsent = deque[Codes](maxlen=gate.most_frames)
        frame: list[Floats] = []  # the chunks since the last codes
        was_muted = is_talking = False
        for chunk in chunks:
            is_muted = self.muted.is_set()
            if is_muted != was_muted:
                client.set_muted(is_muted)
                self._pause_recording(_OWN_ID)
                unsent.clear()
                was_muted = is_muted
            if is_muted or not len(chunk):
                continue
            frame.append(chunk)
            if not len(codes := encoder.push(chunk)):
                continue
            unsent.append(codes)
            # A server with no transports may be an agent, which listens for the silence.
            count = gate.push(np.concatenate(frame)) if client.ready.transport else 1
            frame.clear()
            if count:
                if not self._say(np.concatenate([*unsent][-count:])):
                    return
                unsent.clear()
            elif is_talking:
                client.flush()
                self._pause_recording(_OWN_ID)
            is_talking = count > 0
        if is_talking and not was_muted:
            self._say(encoder.flush())
            client.flush()

    def __iter__(self) -> Iterator[Event]:
        """Play the others, and yield the call's events."""
        for event in self._client:
            match event:
                case MemberCodes(member) if member in self._decoders:
                    self._play(event)
                case Member(id, present=False):
                    self._forget(id)
                case Member(id):
                    self._meet(event)
                case Flushed(int(id)):
                    self._pause(id)
                case Cleared(int(id)):
                    self._pause(id)
                    self._player.clear(id)
                case Reconnected():  # everyone is introduced again
                    for id in list(self.members):
                        self._forget(id)
                case Done(dropped_frames=dropped):
                    self.dropped_frames += dropped or 0
            yield event

    def _say(self, codes: Codes) -> bool:
        is_sent = self._client.send_codes(codes)
        if self._recording and is_sent:
            own = Member(_OWN_ID, self._client.ready.name or "the recorder", present=True)
            self._recording.add(own, Packet(self._frames_said, codes))
        self._frames_said += len(codes)
        return is_sent

    def _play(self, event: MemberCodes) -> None:
        if self._recording:
            talker = self.members[event.member]
            self._recording.add(talker, event.packet, self._client.waited_seconds)
        if self._client.waited_seconds > _LATE_SECONDS:
            self.dropped_frames += len(event.packet.codes)
            return
        audio = self._decoders[event.member].push(event.packet)
        self.frames_heard += len(event.packet.codes)
        if not len(audio):
            return
        self._player.play(audio, event.member)
        if np.mean(np.square(audio)) > 10 ** (_SPEAKING_DB / 10):
            self.speaking.add(event.member)
        else:
            self.speaking.discard(event.member)

    def _meet(self, member: Member) -> None:
        self.members[member.id] = member
        if member.id not in self._decoders:
            model = self._model
            self._decoders[member.id] = PacketDecoder(
                model, model.sample_rate, model.channels, longest_gap=LONGEST_CALL_GAP
            )
        if member.muted:
            self._pause(member.id)

    def _pause(self, id: int) -> None:
        """A decoder that looks ahead still holds the end of the utterance."""
        if id in self._decoders and len(rest := self._decoders[id].flush(end=False)):
            self._player.play(rest, id)
        self._player.pause(id)
        self.speaking.discard(id)
        self._pause_recording(id)

    def _pause_recording(self, id: int) -> None:
        if self._recording:
            self._recording.pause(id)

    def _forget(self, id: int) -> None:
        self.members.pop(id, None)
        self._decoders.pop(id, None)
        self.speaking.discard(id)
        self._player.remove(id)
        if self._recording:
            self._recording.leave(id)
