"""Encoding on a Ray cluster whose machines all see the same files.

Only the encoding moves. Planning, resumption and writing stay with `encode_files`, whose threads
each lend one group of clips at a time to an actor, which bounds the work in flight.
"""

import math
import os
import queue
import site
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from ...errors import BackendError, TonewireError, require_extra
from ...loading import load
from ...model import Model
from ...prior.loading import absolute_prior
from ...spec.registry import ModelSpec, by_name
from ..observer import Observer

Result = TypeVar("Result")

NO_PIPES = "a cluster cannot reach a pipe; name files on shared storage"

_RETRIES = 3
_POLL_SECONDS = 0.2
_LOCAL_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "warning",
}


class _Notes(Observer):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def note(self, text: str) -> None:
        self.texts.append(text)


class TonewireWorker:
    """An actor. It loads its model once, with its first work, so that a failure can be told."""

    def __init__(self, model: ModelSpec, options: dict[str, Any], home: str | None) -> None:
        self._spec = model
        self._options = options
        self._model: Model | None = None
        if home:
            os.environ["HOME"] = home  # it inherited the one that `_start_locally` gives Ray

    def encode(self, function: Callable[..., object], arguments: Any) -> tuple[object, list[str]]:
        """The result or the error, since Ray would wrap a raised one; and the notes."""
        notes = _Notes()
        try:
            self._model = self._model or load(self._spec, **self._options)
            return function(self._model, *arguments, notes), notes.texts
        except TonewireError as error:
            return error, notes.texts


class RayCluster:
    """Actors that encode for `encode_files`. Enter it to start them.

    Args:
        address: Any that Ray takes. `local` starts a cluster on this machine.
        model: The name or folder that each actor loads.
        actors: The most to start. Default: as many as fit the cluster's nodes.
        options: Those of `load`, for the actors. Each has one thread unless `threads` says more.

    Raises:
        BackendError: On entering, if Ray cannot be reached or no node has room for an actor.

    Example:
        with RayCluster("auto", "kyutai/mimi") as cluster:
            outcomes = list(encode_files(model, ["corpus"], "tokens.parquet", cluster=cluster))
    """

    def __init__(
        self, address: str, model: ModelSpec, actors: int | None = None, **options: Any
    ) -> None:
        require_extra("ray", "--ray", "ray")
        self.actors = actors or 0
        self._address = address
        self._model = model if by_name(model) else Path(model).expanduser().absolute()
        self._options = options | {"threads": options.get("threads") or 1}
        if prior := options.get("prior"):
            self._options["prior"] = absolute_prior(prior)
        if str(options.get("device")).startswith("cuda"):
            self._options["device"] = "cuda"  # an actor sees only the GPU that Ray gives it
        self._idle = queue.SimpleQueue[Any]()
        self._starting: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        is_local = self._address == "local"
        with ExitStack() as stack:
            stack.enter_context(_environment(_LOCAL_SETTINGS if is_local else {}))
            import ray

            quiet: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
            try:
                if is_local:
                    _start_locally(stack.enter_context(tempfile.TemporaryDirectory()), quiet)
                else:
                    ray.init(self._address, **quiet)
            except (OSError, ValueError, RuntimeError) as error:
                cause = " ".join(str(error).split())[:200]
                raise BackendError(f"cannot reach Ray at {self._address!r}: {cause}") from error
            stack.callback(ray.shutdown)

            cpus = self._options["threads"]
            gpus = int(self._options.get("device") == "cuda")
            fits = actors_that_fit(ray.nodes(), cpus, gpus)  # type: ignore[no-untyped-call]
            self.actors = min(self.actors or fits, fits)
            if not self.actors:
                raise BackendError(f"the Ray cluster has no room for {cpus} CPUs and {gpus} GPUs")
            needs: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus}
            worker = ray.remote(max_restarts=-1, max_task_retries=_RETRIES, **needs)(TonewireWorker)
            home = str(Path.home()) if is_local else None
            for _ in range(self.actors):
                actor: Any = worker.remote(self._model, self._options, home)
                self._starting[actor.__ray_ready__.remote()] = actor
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, function: Callable[..., Result], arguments: Any, observer: Observer) -> Result:
        """`function(its model, *arguments, observer)` on an actor. If that dies, Ray retries."""
        import ray

        actor = self._next_idle(observer)
        try:
            job = actor.encode.remote(function, arguments)
            while not ray.wait([job], timeout=_POLL_SECONDS)[0]:
                observer.progress(Path(), 0, None)  # its chance to stop us
            result: Result
            result, notes = ray.get(job)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise BackendError(f"its worker failed ({cause})") from error
        finally:
            self._idle.put(actor)
        for text in notes:
            observer.note(text)
        if isinstance(result, TonewireError):
            raise result
        return result

    def _next_idle(self, observer: Observer) -> Any:
        """An actor gets work only once it runs: one that others keep off a node would hold it."""
        import ray

        while True:
            with self._lock:
                waiting = list(self._starting)
                ready = waiting and ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]
                for each in ready:
                    self._idle.put(self._starting.pop(each))
            with suppress(queue.Empty):
                return self._idle.get(timeout=_POLL_SECONDS)
            observer.progress(Path(), 0, None)


def actors_that_fit(nodes: Sequence[Mapping[str, Any]], cpus: int, gpus: int) -> int:
    """Counted node by node, since an actor cannot span two."""
    resources = (node["Resources"] for node in nodes if node["Alive"])
    return sum(
        int(min(has.get("CPU", 0) // cpus, has.get("GPU", 0) // gpus if gpus else math.inf))
        for has in resources
    )


def _start_locally(home: str, options: dict[str, Any]) -> None:
    """Left alone, a local Ray asks for cloud metadata.

    Only a launcher's config in the home folder stops that. So the processes that `init` starts
    inherit a home with an empty one, and this process has its own back as soon as they run.
    """
    import ray

    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "HOME": home,
        "USERPROFILE": home,
    }
    with _environment(inherited):
        ray.init("local", include_dashboard=False, **options)


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
