"""The websocket frames that carry nearly all traffic: a short message, whole in one frame.

A live stream sends 50 a second, and websockets' general parser takes five times as long over each.
All else is left to it: control frames, fragments, frames that come in pieces, and every error.
"""

from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State

from ...codec.wire import Message

try:
    from websockets.speedups import apply_mask
except ImportError:  # it was installed without its C extension
    from websockets.utils import apply_mask

_FINAL = 0x80
_MASKED = 0x80
_TEXT = _FINAL | Opcode.TEXT
_BINARY = _FINAL | Opcode.BINARY
_OPEN = State.OPEN
_SHORT = 126  # a length from here on takes two more bytes
_LONG = 1 << 16  # and from here on eight


def server_frame(message: Message) -> bytes:
    """A server's message as its bytes on the connection."""
    first, data = (_BINARY, message) if isinstance(message, bytes) else (_TEXT, message.encode())
    if len(data) < _SHORT:
        return bytes((first, len(data))) + data
    if len(data) < _LONG:
        return bytes((first, _SHORT)) + len(data).to_bytes(2) + data
    return Frame(Opcode(first - _FINAL), data).serialize(mask=False)


class FrameReader:
    """Stands before a parser whose connection is open, and reads short, whole messages itself."""

    def __init__(self, parser: Protocol) -> None:
        self._parser = parser
        self._mask_bit, self._mask_bytes = (_MASKED, 4) if parser.side is Side.SERVER else (0, 0)
        self._held = 0  # the bytes of a frame that the parser has begun
        self._is_in_message = False

    def take_whole(self, data: bytes, most: int) -> tuple[list[Message], bytes]:
        """Up to `most` messages from the start of `data`, and what is left for `parse`."""
        if self._held or self._is_in_message or self._parser.state is not _OPEN:
            return [], data
        messages: list[Message] = []
        at, length = 0, len(data)
        while at + 2 <= length and data[at] in (_BINARY, _TEXT) and len(messages) < most:
            size, start = data[at + 1] ^ self._mask_bit, at + 2 + self._mask_bytes
            if size > _SHORT:  # it is long, or its mask bit is wrong
                break
            if size == _SHORT:
                size, start = int.from_bytes(data[at + 2 : at + 4]), start + 2
            if start + size > length:
                break
            payload = data[start : start + size]
            if self._mask_bit:
                payload = apply_mask(payload, data[start - 4 : start])
            if data[at] == _TEXT and not payload.isascii():
                break
            messages.append(payload if data[at] == _BINARY else payload.decode())
            at = start + size
        return messages, data[at:]

    def parse(self, data: bytes) -> list[Frame]:
        """The frames that `data` completes, by the parser."""
        self._parser.receive_data(data)
        frames = [event for event in self._parser.events_received() if isinstance(event, Frame)]
        # A length that was not written in the fewest bytes leaves this above 0, which is safe.
        self._held += len(data)
        for frame in frames:
            size = len(frame.data)
            self._held -= 2 + 2 * (size >= _SHORT) + 6 * (size >= _LONG) + self._mask_bytes + size
            if frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                self._is_in_message = not frame.fin
        return frames
