"""The calls' UDP port on a host with several addresses, and on Windows's event loop."""

import asyncio
import errno
import select
import socket
import subprocess
import sys
from asyncio.proactor_events import BaseProactorEventLoop
from contextlib import contextmanager, suppress

import pytest

from helpers import need
from tonewire.codec.wire.line.rtp import RtpPacket
from tonewire.server import ServerConfig
from tonewire.server.background import run_event_loop
from tonewire.server.transport.datagrams import DatagramPort


async def who_answers(udp_host, caller, dialled):
    """Sends a datagram to each of `dialled`, and gives the addresses that the echoes come from."""
    port = DatagramPort(admits=lambda _: True, count=lambda _: None)
    await port.open(ServerConfig(udp_host=udp_host, udp_port=0, token="0123456789abcdef" * 4), None)
    family = socket.AF_INET6 if ":" in caller else socket.AF_INET
    ssrc = port.add(lambda datagram, source: source.send(datagram))
    with socket.socket(family, socket.SOCK_DGRAM) as far:
        far.bind((caller, 0))
        far.settimeout(10)
        answered = []
        for host in dialled:
            datagram = b"\x80" + bytes(7) + ssrc.to_bytes(4) + bytes(30)
            far.sendto(datagram, (host, port.advertised[1]))
            answered.append((await asyncio.to_thread(far.recvfrom, 100))[1][0])
    port.close()
    await asyncio.sleep(0)
    return answered


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all of 127.0.0.0/8")
@pytest.mark.parametrize("run", [asyncio.run, run_event_loop])
def test_an_answer_comes_from_the_address_that_was_dialled(run):
    dialled = ["127.0.0.2", "127.0.0.1", "127.0.0.3"]
    assert run(who_answers("0.0.0.0", "127.0.0.1", dialled)) == dialled


def test_also_over_ipv6():
    alone = [need("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"]).returncode:
        pytest.skip("network namespaces are forbidden here")
    ip = need("ip")
    add_addresses = f"{ip} link set lo up && {ip} address add fd00::2 dev lo nodad"
    script = [*alone, "sh", "-c", f'{add_addresses} && exec "$@"', "-", sys.executable, "-c"]
    program = f"""if True:
        import asyncio, runpy, sys
        sys.path = {sys.path}
        who_answers = runpy.run_path({__file__!r})["who_answers"]
        print(*asyncio.run(who_answers("::", "::1", ["fd00::2", "::1"])))
    """
    assert subprocess.check_output([*script, program], text=True) == "fd00::2 ::1\n"


class Proactor:
    """Stands in for Windows under CPython's own loop. Its first read is a "port unreachable"."""

    def __init__(self):
        self._reads = {}
        self._errors = [ConnectionResetError(errno.ECONNRESET, "port unreachable")]

    def set_loop(self, loop):
        self._loop = loop

    def recv(self, sock, size):
        return self._when_readable(sock, lambda: sock.recv(size))

    def recvfrom(self, sock, size):
        if not self._errors:
            return self._when_readable(sock, lambda: sock.recvfrom(size))
        failed = self._loop.create_future()
        failed.set_exception(self._errors.pop())
        return failed

    def select(self, timeout):
        self._reads = {sock: read for sock, read in self._reads.items() if not read[0].done()}
        for sock in select.select(self._reads, [], [], timeout)[0]:
            future, read = self._reads.pop(sock)
            future.set_result(read())
        return []

    def close(self):
        pass

    def _when_readable(self, sock, read):
        self._reads[sock] = (self._loop.create_future(), read)
        return self._reads[sock][0]


class WindowsSocket(socket.socket):
    @property
    def recvmsg(self):
        raise AttributeError("recvmsg")


def test_a_port_unreachable_does_not_stop_it_on_windows(monkeypatch):
    monkeypatch.setattr(socket, "socket", WindowsSocket)
    with asyncio.Runner(loop_factory=lambda: BaseProactorEventLoop(Proactor())) as runner:
        runner.get_loop().call_soon(runner.get_loop()._loop_self_reading)
        assert runner.run(who_answers("127.0.0.1", "127.0.0.1", ["127.0.0.1"])) == ["127.0.0.1"]
