"""The table of commands, and the one place where errors become a line and an exit status."""

from collections.abc import Callable
from typing import Annotated

import typer

from ...codec import TonewireError
from . import (
    bench,
    call,
    check,
    evaluate,
    export,
    files,
    info,
    listen,
    live,
    mic,
    play,
    serve,
    train,
)
from .console import say
from .options import expand_option_groups

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": live.demo,
    "encode": files.encode,
    "decode": files.decode,
    "play": play.play,
    "info": info.info,
    "serve": serve.serve,
    "token": serve.token,
    "stream": live.stream,
    "mic": mic.mic,
    "listen": listen.listen,
    "call": call.call,
    "bench": bench.bench,
    "check": check.check,
    "eval": evaluate.evaluate,
}
for name, function in COMMANDS.items():
    settings = serve.FROM_ENVIRONMENT if name == "serve" else None
    app.command(name, context_settings=settings)(expand_option_groups(function))
app.add_typer(export.app, name="export")
app.add_typer(train.app, name="train")


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A streaming neural audio codec at 2 kbit/s. Start with: tonewire demo"""
    if version:
        from importlib import metadata

        print(f"tonewire {metadata.version('tonewire')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def run(arguments: list[str]) -> int:
    """Typer's own `main` would turn Ctrl-C and a closed pipe into failures of its own."""
    command = typer.main.get_command(app)
    try:
        with command.make_context("tonewire", arguments) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except TonewireError as error:
        say(f"tonewire: {error}")
        return 1
    except BrokenPipeError:
        raise
    except OSError as error:
        say(f"tonewire: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
        return 1
    except Exception as error:
        # Typer's usage errors have moved between packages, so they are known by their shape.
        if not hasattr(error, "format_message"):
            raise
        say(f"tonewire: {' '.join(error.format_message().split())} (see --help)")
        return 2
    return 0
