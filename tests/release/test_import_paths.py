"""Modules that have moved since a release still import from where they were."""

import subprocess
import sys
from importlib import import_module

import pytest

from tonewire.codec._moved import MOVED


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_the_old_path_gives_the_same_module(old, new):
    assert import_module(f"tonewire.{old}") is import_module(f"tonewire.{new}")


@pytest.mark.parametrize(
    "statement",
    [
        "from tonewire.server.protocol import ProtocolError, STREAM_PATH",
        "from tonewire.codec.resample import resample",
        "import tonewire.codec.bitstream.packets as packets; packets.Packet",
    ],
)
def test_as_a_programs_first_import(statement):
    assert subprocess.run([sys.executable, "-c", statement], check=False).returncode == 0
