"""Programs written against a release keep working, so public.txt may only grow.

To pin what you have added: python tests/test_public.py >> tests/public.txt
"""

import inspect
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import get_args

from typer.main import get_command

from tonewire.clients.cli.app import app
from tonewire.server import protocol

PINNED = set(Path(__file__).with_name("public.txt").read_text().splitlines())
MODULES = ("codec", "codec.files", "codec.export", "server", "clients")
# Users get these from a function or a model, and never call the class.
MADE_FOR_YOU = ("Model", "Encoder", "Decoder", "Prior", "SpeechEndDetector", "Batch")


def parameters(name, function):
    """One line for each: its place, if it may be given by place, and whether it is required."""
    yield name
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        if p.name != "self" and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            at = f" at {place}" * (p.kind is p.POSITIONAL_OR_KEYWORD)
            yield f"{name}({p.name}{at}{'' if p.default is p.empty else ', optional'})"


def python_names():
    for path in MODULES:
        module = import_module(f"tonewire.{path}")
        for name in module.__all__:
            value, label = getattr(module, name), f"{path}.{name}"
            is_class = inspect.isclass(value) and not issubclass(value, Exception)
            called = inspect.isfunction(value) or (is_class and name not in MADE_FOR_YOU)
            yield from parameters(label, value) if called else [label]
            for member, thing in inspect.getmembers(value) if is_class and name != "Prior" else ():
                if not member.startswith("_") and inspect.isfunction(thing):
                    yield from parameters(f"{label}.{member}", thing)
                elif not member.startswith("_") and isinstance(thing, property):
                    yield f"{label}.{member}"


def flags(name, command):
    yield name
    for parameter in command.params:
        yield from (f"{name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {child}", subcommand)


def wire():
    yield from (f"route {path}" for path in (protocol.STREAM_PATH, protocol.ROOM_PATH))
    yield from (f"mode {mode}" for mode in get_args(protocol.Mode))
    yield from (f"start {field.name}" for field in fields(protocol.Settings))
    yield from (f"error {code} closes {close}" for code, close in protocol.CLOSE_CODES.items())


def public():
    return {*python_names(), *flags("tonewire", get_command(app)), *wire()}


def test_nothing_that_was_released_is_gone():
    assert sorted(PINNED - public()) == []


def test_all_that_is_new_is_pinned():
    assert sorted(public() - PINNED) == []


if __name__ == "__main__":
    print(*sorted(public() - PINNED), sep="\n")
