"""The two messages that do not wait their turn: `keepalive` and `clear`."""

from ...codec.wire import Message, ProtocolError, Recipient
from ...codec.wire.protocol import KEEPALIVE
from ..transport.link import Arrival, Link


class ClearQueue(Recipient):
    """Stands between a link's inbox and its session."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._clears = 0
        self._cleared_up_to = 0  # of the messages that have entered the inbox
        self._must_wait = False

    @property
    def has_clear(self) -> bool:
        return self._clears > 0

    def intercept(self, message: Message) -> bool:
        """For `Link.admit`."""
        self._must_wait = False
        try:
            self.receive(message)
        except ProtocolError:
            return False  # it is refused in its turn
        return not self._must_wait

    def on_keepalive(self, echo: bool) -> None:
        if echo:
            self._link.send([KEEPALIVE])

    def on_clear(self) -> None:
        self._clears += 1
        self._cleared_up_to = self._link.delivered
        self._link.wake()

    def on_other(self, kind: str) -> None:
        self._must_wait = True

    def take_clear(self) -> bool:
        """Whether a `clear` is waiting to be carried out. Each is reported once."""
        if not self._clears:
            return False
        self._clears -= 1
        return True

    def take(self) -> Arrival | None:
        """The oldest message in the inbox, or None if that was audio which has been cleared."""
        is_cleared = self._link.delivered - len(self._link.inbox) < self._cleared_up_to
        arrival = self._link.take()
        return None if is_cleared and isinstance(arrival.message, bytes) else arrival
