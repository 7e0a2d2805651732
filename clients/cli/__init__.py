"""The `tonewire` command. Each command imports what it needs when it runs, to start quickly."""

import _thread
import gc
import os
import signal
import sys
import threading
import time
import warnings
from typing import Any, NoReturn

_INTERRUPTED = 128 + signal.SIGINT
_READER_GONE = 0
_RESEND_SECONDS = 0.01


def main() -> NoReturn:
    # NumPy's products here are small, and its pool would spin on the cores that --threads leaves.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    sys.unraisablehook = _resend_lost_interrupt
    try:
        gc.disable()  # modules make no garbage, and collecting among them is a tenth of a start
        from .app import run

        gc.freeze()
        gc.enable()
        _show_warnings_as_notes()
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        status = _READER_GONE
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting would flush
    sys.exit(status)


def _resend_lost_interrupt(failure: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a finalizer or a callback from C, Ctrl-C too."""

    def resend() -> None:
        time.sleep(_RESEND_SECONDS)  # until the main thread has left that code
        if hasattr(signal, "pthread_kill"):  # a real signal also breaks a read that is waiting
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        else:
            _thread.interrupt_main()

    if isinstance(failure.exc_value, KeyboardInterrupt):
        _thread.start_new_thread(resend, ())
    else:
        sys.__unraisablehook__(failure)


def _show_warnings_as_notes() -> None:
    """The library's own warnings, such as a gap in a recording, are one line like any note."""
    from .console import say

    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category.__module__.startswith("tonewire."):
            say(f"note: {message}")
        else:
            show_other(message, category, *place, **more)

    warnings.showwarning = show
