"""The `tonewire` command. Each command imports what it needs when it runs, to start quickly."""

import os
import signal
import sys
from typing import NoReturn

_INTERRUPTED = 128 + signal.SIGINT
_READER_GONE = 0


def main() -> NoReturn:
    # NumPy's products here are small, and its pool would spin on the cores that --threads leaves.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    try:
        from .app import run

        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting would flush
        status = _READER_GONE
    sys.exit(status)
