"""Frames as JSON, for clients that would rather not pack bits."""

import json
from itertools import groupby

import msgspec
import numpy as np

from ..arrays import outside_the_codebook
from ..errors import InputError
from .errors import ProtocolError
from .packets import CODE_TAGS, MEMBER_TAG, MemberCodes, Packet, wire_code_bits
from .protocol import Message, check_fields, text_message

MAX_JSON_BYTES = 1 << 16
"""A longer message would hold up the other streams while it is parsed."""


class JsonCodes:
    """Turns one client's JSON frames into code messages, which it numbers."""

    def __init__(self, max_codebooks: int, codebook_size: int) -> None:
        self._max_codebooks = max_codebooks
        self._codebook_size = codebook_size
        self._next_frame = 0

    def check(self, frame: list[int]) -> None:
        """Raise `InputError` unless these can be one frame's codes."""
        if not 1 <= len(frame) <= self._max_codebooks:
            raise InputError(f"a frame has 1 to {self._max_codebooks} codes, not {len(frame)}")
        if wrong := [code for code in frame if not 0 <= code < self._codebook_size]:
            raise outside_the_codebook(wrong, self._codebook_size)

    def packed(self, frames: list[list[int]]) -> list[bytes]:
        """Checked frames as messages: one for each run with the same count of codes."""
        messages = []
        for _, run in groupby(frames, len):
            codes = np.array(list(run), np.int64)
            packet = Packet(self._next_frame, codes, wire_code_bits(self._codebook_size))
            messages.append(packet.to_bytes())
            self._next_frame += len(codes)
        return messages

    def from_client(self, message: Message) -> Message:
        """A `codes` message as a binary one. Any other is returned as it is."""
        if isinstance(message, bytes) or '"codes"' not in message:
            return message
        if len(message) > MAX_JSON_BYTES:
            raise ProtocolError("too_large", f"a codes message may hold {MAX_JSON_BYTES} bytes")
        try:
            fields = json.loads(message)
        except (ValueError, RecursionError):
            return message  # whoever takes it will say what is wrong
        if not isinstance(fields, dict) or fields.get("type") != "codes":
            return message
        check_fields(fields, "codes", "frame")
        try:
            self._next_frame = msgspec.convert(fields.get("frame", self._next_frame), int)
            frames = msgspec.convert(fields.get("codes"), list[list[int]])
            for frame in frames:
                self.check(frame)
        except msgspec.ValidationError as error:
            raise ProtocolError(
                "bad_codes", f"codes must be [frames][codebooks]: {error}"
            ) from None
        except InputError as error:
            raise ProtocolError("bad_codes", str(error)) from error
        if len(packed := self.packed(frames)) != 1:
            raise ProtocolError("bad_codes", "codes must hold one or more frames of the same size")
        return packed[0]


def as_json(message: Message) -> Message:
    """A server's code message as a `codes` message. Any other is returned as it is."""
    if isinstance(message, str) or message[:1] not in (*CODE_TAGS, MEMBER_TAG):
        return message
    if message[:1] == MEMBER_TAG:
        heard = MemberCodes.from_bytes(message)
        packet = heard.packet
        who = {"member": heard.member}
    else:
        packet = Packet.from_bytes(message)
        who = {}
    return text_message("codes", **who, frame=packet.frame, codes=packet.codes.tolist())
