"""No ticket can take all of anything that the server has."""

import json
from contextlib import ExitStack

import pytest

import helpers
from raw import dial, start
from tonewire.server import make_ticket

SECRET = "s" * 32


@pytest.mark.parametrize(
    ("mode", "path", "listen_only"),
    [
        ("listen", "rooms/r{}", True),
        ("call", "calls/c{}", True),
        ("call", "calls/c{}", False),
        ("encode", "stream", False),
    ],
)
def test_tickets_leave_room_for_the_next(mini, mode, path, listen_only):
    def admitted(token, tries):
        count = 0
        for number in range(tries):
            socket = stack.enter_context(dial(server, path.format(number), close_timeout=0))
            socket.send(start(mode, token=token))
            count += json.loads(socket.recv(30))["type"] == "ready"
        return count

    tickets = [make_ticket(SECRET, listen_only=listen_only, name=name) for name in ("Ann", "Bo")]
    limits = {"max_streams": 8, "max_listeners": 8}
    with helpers.serving(mini, token=SECRET, **limits) as server, ExitStack() as stack:
        assert [admitted(token, 8) for token in tickets] == [4, 2]
