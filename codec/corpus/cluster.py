"""Encoding on a Ray cluster whose machines all see the same files.

Only the encoding moves. Planning, resumption and reporting stay with `encode_files`, whose
threads each lend one file at a time to an actor, which bounds the work in flight.
"""

import logging
import math
import os
import queue
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..errors import BackendError, FileError, ModelError, TonewireError, require_extra
from ..files.encode import encode_file
from ..files.observer import Observer
from ..loading import load
from ..model import Model
from ..spec.registry import ModelSpec, by_name
from ..system.paths import is_stream

_RETRIES = 3


class _Notes(Observer):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def note(self, text: str) -> None:
        self.texts.append(text)


class TonewireWorker:
    """An actor. It loads its model once, with its first file, so that a failure can be told."""

    def __init__(self, model: ModelSpec, options: dict[str, Any]) -> None:
        self._spec, self._options = model, options
        self._model: Model | None = None

    def encode(
        self, fingerprint: str, source: Path, target: Path, settings: dict[str, Any]
    ) -> list[str] | TonewireError:
        """The notes, or the error: Ray would wrap a raised one in a traceback."""
        try:
            self._model = self._model or load(self._spec, **self._options)
            if self._model.fingerprint != fingerprint:
                raise ModelError(f"{source}: a worker has other weights for {self._model.name!r}")
            encode_file(self._model, source, target, observer=(notes := _Notes()), **settings)
        except TonewireError as error:
            return error
        return notes.texts


class RayCluster:
    """`with RayCluster(address, model) as cluster:`, to pass to `encode_files`.

    The address `local` starts a cluster on this machine. `model` and `options` are those of `load`,
    for the actors. By default there is one for each of the cluster's CPUs.
    """

    def __init__(
        self, address: str, model: ModelSpec, actors: int | None = None, **options: Any
    ) -> None:
        require_extra("ray", "--ray", "ray")
        self._address, self.actors = address, actors or 0
        self._model = model if by_name(model) else Path(model).expanduser().absolute()
        self._options = options | {"threads": options.get("threads") or 1}
        if prior := options.get("prior"):
            self._options["prior"] = Path(prior).expanduser().absolute()
        self._idle = queue.SimpleQueue[Any]()

    def __enter__(self) -> "RayCluster":
        with ExitStack() as stack:
            if self._address == "local":
                stack.enter_context(_kept_to_this_machine())
            import ray

            quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
            local: dict[str, Any] = {"include_dashboard": False} if self._address == "local" else {}
            try:
                ray.init(self._address, **quiet, **local)
            except (OSError, ValueError, RuntimeError) as error:
                cause = " ".join(str(error).split())[:200]
                raise BackendError(f"cannot reach Ray at {self._address!r}: {cause}") from error
            stack.callback(ray.shutdown)

            cpus = self._options["threads"]
            gpus = int(str(self._options.get("device")).startswith("cuda"))
            have = ray.cluster_resources()
            fits = min(have.get("CPU", 0) // cpus, have.get("GPU", 0) if gpus else math.inf)
            # An actor that cannot be placed would hold its file for ever.
            self.actors = int(min(self.actors or fits, fits))
            if not self.actors:
                raise BackendError(f"the Ray cluster has no room for {cpus} CPUs and {gpus} GPUs")
            needs: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus}
            actor = ray.remote(max_restarts=-1, max_task_retries=_RETRIES, **needs)(TonewireWorker)
            for _ in range(self.actors):
                self._idle.put(actor.remote(self._model, self._options))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def encode_file(
        self, model: Model, source: Path, target: Path, *, observer: Observer, **settings: Any
    ) -> None:
        """As `encode_file`, on the next idle actor. If that dies, Ray restarts it and retries."""
        import ray

        if is_stream(source) or is_stream(target):
            raise FileError("a cluster cannot reach a pipe; name files on shared storage")
        actor = self._idle.get()
        try:
            job = actor.encode.remote(
                model.fingerprint, source.absolute(), target.absolute(), settings
            )
            while not ray.wait([job], timeout=0.2)[0]:
                observer.progress(source, 0, None)  # its chance to stop us
            result = ray.get(job)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise BackendError(f"{source}: its worker failed ({cause})") from error
        finally:
            self._idle.put(actor)
        if isinstance(result, TonewireError):
            raise result
        for text in result:
            observer.note(text)


@contextmanager
def _kept_to_this_machine() -> Iterator[None]:
    """Left alone, a local Ray listens on the network, reports its use, and asks for cloud metadata.

    Only a launcher's config in the home folder stops the last, so it gets a home with an empty one.
    """
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        settings = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback only
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_BACKEND_LOG_LEVEL": "warning",
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": cache,
            "HOME": home,
        }
        before = {name: os.environ[name] for name in settings if name in os.environ}
        os.environ.update(settings)
        try:
            yield
        finally:
            for name in settings:
                del os.environ[name]
            os.environ.update(before)
