"""A call on a simulated clock: the server's and the client's own code, real SRTP, no sockets."""

import json
import math
from dataclasses import replace
from typing import NamedTuple

from lines import CLEAN, Line, Shape

from tonewire.clients.protocol.caller import Caller
from tonewire.clients.protocol.conversation import Conversation
from tonewire.codec.wire import (
    Done,
    Flushed,
    MemberCodes,
    Segment,
    StreamConfig,
    parse_ready,
    text_message,
)
from tonewire.codec.wire.line.offer import DatagramOffer
from tonewire.codec.wire.line.plan import UDP_OVERHEAD_BYTES, WEBSOCKET_OVERHEAD_BYTES
from tonewire.codec.wire.line.rtp import RTP_TAG
from tonewire.codec.wire.line.srtp import BadDatagram
from tonewire.server.access.tickets import Grant
from tonewire.server.groups.calls import Call
from tonewire.server.streams.handshake import ready_message

STEP_SECONDS = 0.01

_NUMBERS = {"sample_rate": 16000, "model_sample_rate": 16000, "frame_samples": 1280}
_ONES = ("channels", "model_channels", "delay_samples", "lookahead_samples", "keepalive_seconds")
READY = parse_ready(
    json.dumps(
        {"model": "mini", "fingerprint": "", "prior": None, "mode": "call", "media": "codes"}
        | {"format": "s16le", "entropy": False, "codebooks": 16, "max_codebooks": 16}
        | {"codebook_size": 1024, "code_bits": 10, "features": ["bursts"], "listen_only": False}
        | _NUMBERS
        | dict.fromkeys(_ONES, 1)
    )
)


def conversation_of(ready):
    return Conversation(ready_message(ready, StreamConfig(mode="call")))


class Recorder(list):
    """An address, or a websocket, that keeps what it is sent."""

    send = list.append
    __eq__, __ne__ = object.__eq__, object.__ne__

    def __bool__(self):
        return True


class _ClientAddress(NamedTuple):
    connection: "_Connection"
    address: tuple

    def send(self, datagram):
        member = self.connection.member
        member.down.send((self, datagram), len(datagram) + UDP_OVERHEAD_BYTES, member.call.now)


class _ServerAddress(NamedTuple):
    connection: "_Connection"

    def send(self, datagram):
        member = self.connection.member
        source = _ClientAddress(self.connection, member.address)
        member.up.send((source, datagram), len(datagram) + UDP_OVERHEAD_BYTES, member.call.now)


class _Connection:
    """Both ends of one websocket, and of the datagrams that go with it."""

    def __init__(self, member, previous):
        call = member.call
        has_udp = member.transport == "auto"
        offer = DatagramOffer.with_new_keys(None, 8765, 7) if has_udp else None
        ready = replace(call.ready, transport=member.transport, datagrams=offer)
        self.member = member
        self.conversation = conversation_of(ready)
        self.caller = None
        if member.transport:
            self.caller = Caller(
                self.conversation,
                self.to_server,
                member.emit,
                member.line_kbit,
                [_ServerAddress(self)] * has_udp,
                call.now + 1,
                previous and previous.caller,
            )
        member.participant.connect(self, ready, member.line_kbit)
        self.endpoint = member.participant.endpoint
        if member.bundle:
            self.to_server(text_message("set", bundle=member.bundle, codebooks=ready.max_codebooks))

    def send(self, messages):
        for message in messages:
            self._carry(self.member.websocket_down, message)

    def wake(self):
        """Each step polls."""

    def to_server(self, message):
        self._carry(self.member.websocket_up, message)

    def _carry(self, line, message):
        if self.member.has_websocket:
            size = len(message) + WEBSOCKET_OVERHEAD_BYTES
            line.send((self, message), size, self.member.call.now)


class SimulatedMember:
    """A client, its participant, and the line between them.

    Its websocket has the line's rate and delay, and loses nothing.
    """

    def __init__(self, call, shapes, line_kbit, seed, transport, bundle):
        self.call = call
        self.line_kbit = line_kbit
        self.transport = transport
        self.bundle = bundle
        self.up, self.down = Line(shapes, 2 * seed), Line(shapes, 2 * seed + 1)
        reliable = {
            at: Shape(shape.kbit, shape.delay, queue=math.inf) for at, shape in shapes.items()
        }
        self.websocket_up, self.websocket_down = Line(reliable, 0), Line(reliable, 0)
        self.address = ("198.51.100.1", 1)
        self.has_websocket = True
        self.has_left = False
        self.events = []  # (time, event)
        self.participant = call.server.join("", Grant())
        self.id = self.participant.member.id
        self.connection = _Connection(self, None)

    @property
    def status(self):
        return self.connection.caller.status(self.call.now)

    @property
    def heard(self):
        """(time, segment) for the others' frames and pauses."""
        return [
            (
                at,
                Segment.pause(event.member)
                if isinstance(event, Flushed)
                else Segment(event.member, event.packet.frame, event.packet.codes),
            )
            for at, event in self.events
            if isinstance(event, MemberCodes | Flushed) and event.member is not None
        ]

    @property
    def has_unsent(self):
        caller = self.connection.caller
        is_held = self.participant.timeline.next_at < math.inf or (caller and caller.has_unsent)
        return is_held and not self.has_left

    def emit(self, event):
        self.events.append((self.call.now, event))

    def say(self, codes, frame=None):
        for message in self.connection.conversation.code_messages(codes, frame):
            self._send(message)

    def flush(self):
        self._send(text_message("flush"))

    def set_muted(self, muted):
        self._send(text_message("set", muted=muted))

    def clear(self):
        self._send(text_message("clear"))

    def end(self):
        self._send(text_message("end"))

    def resume(self):
        """A new websocket takes over. What is on its way by the old one still arrives."""
        self.connection = _Connection(self, self.connection)

    def step(self, now):
        participant = self.participant
        for source, datagram in self.up.arrivals(now):
            if not self.has_left:
                _unless_replayed(
                    participant.on_datagram, source.connection.endpoint, datagram, source
                )
        for connection, message in self.websocket_up.arrivals(now):
            if isinstance(message, bytes) and message.startswith(RTP_TAG):
                participant.say(connection.endpoint.receive_rtp(message, now))
            else:
                participant.receive(message)
        if not self.has_left:
            participant.poll()
            if participant.has_ended:
                self.has_left = True
                dropped = participant.packetizer.dropped_frames
                self.events.append((now, Done(participant.frames, 0, 0, 0, dropped)))
                self.call.server.leave(participant)
        self._step_client(now)

    def _step_client(self, now):
        for (connection, address), datagram in self.down.arrivals(now):
            if address == self.address:
                receive = connection.caller.receive_datagram
                _unless_replayed(receive, datagram, _ServerAddress(connection), now)
        for connection, message in self.websocket_down.arrivals(now):
            if connection.caller:
                connection.caller.receive_message(message, now)
            elif event := connection.conversation.receive(message):
                self.emit(event)
        if self.connection.caller and not self.has_left:
            self.connection.caller.poll(now)

    def _send(self, message):
        if caller := self.connection.caller:
            caller.send(message, self.call.now)
        else:
            self.connection.to_server(message)


def _unless_replayed(receive, *arguments):
    try:
        return receive(*arguments)
    except BadDatagram as error:
        if error.fault != "replayed":
            raise


class SimulatedCall:
    def __init__(self, ready=READY):
        self.ready = ready
        self.now = 0.0
        self.server = Call(ready, lambda: self.now)
        self.members = []
        self.made = {}
        """The time at which `run` made each (member's id, frame number)."""
        self._steps = 0

    def join(self, shapes=None, line_kbit=None, seed=0, transport="auto", bundle=None):
        """`transport` None is plain messages, which `bundle` then asks to have bundled."""
        member = SimulatedMember(self, shapes or {0: CLEAN}, line_kbit, seed, transport, bundle)
        self.members.append(member)
        return member

    def step(self):
        for member in self.members:
            member.step(self.now)
        self._steps += 1
        self.now = self._steps * STEP_SECONDS

    def run(self, seconds, voices=None, each_step=lambda now: None):
        """`voices` maps a member to its live frames: a row of codes, or None in silence."""
        counts = dict.fromkeys(voices or (), 0)
        steps = round(self.ready.frame_seconds / STEP_SECONDS)
        for step in range(round(seconds / STEP_SECONDS)):
            each_step(self.now)
            for member, frames in (voices or {}).items():
                index, phase = divmod(step - 3 * member.id - steps, steps)  # they are not in step
                if phase or not 0 <= index < len(frames):
                    continue
                if frames[index] is not None:
                    member.say(frames[index][None])
                    self.made[member.id, counts[member]] = self.now
                    counts[member] += 1
                elif index and frames[index - 1] is not None:
                    member.flush()
            self.step()
