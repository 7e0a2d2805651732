"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """How many threads are worth running at once."""
    return math.ceil(cpu_allowance())


def cpu_allowance(root: Path = Path("/")) -> float:
    """CPU seconds a second: the cores that it may run on, or a container's quota if that is less.

    Args:
        root: Where `proc` and `sys` are.
    """
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min([cores, *_quotas(root)])


def _quotas(root: Path) -> Iterator[float]:
    for folder in _control_groups(root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, v1
            with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's CPU control group and of all above it, whose limits apply."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers == "" or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / controllers / folder
