"""The options that the commands which talk to a server share, and what they open."""

import importlib.util
import signal
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ...codec import FileError, Model, load_prior
from ...codec.engine import library
from ...codec.errors import require_extra
from ...codec.files import ModelFinder
from ...codec.system.paths import PIPE, check_target
from ...codec.wire import Mode, Ready, StreamConfig
from ...codec.wire.packet_loss import lost_frames
from ..protocol.address import DEFAULT_URL
from . import options

if TYPE_CHECKING:
    from ..live.devices import Microphone, Speaker
    from ..live.local_codec import LocalCodec
    from ..protocol.client import Client


@dataclass(frozen=True)
class ServerOptions:
    url: options.Url = DEFAULT_URL
    token: options.Token = None
    ca_file: options.CaFile = None

    def client(self, prior: str | None = None, reconnect: float = 0, **settings: Any) -> "Client":
        """A client that is not yet open. `settings` are `StreamConfig`'s."""
        from ..protocol.client import Client

        return Client(
            self.url,
            StreamConfig(token=self.token, **settings),
            ca_file=self.ca_file,
            prior=load_prior(prior) if prior else None,
            reconnect_seconds=reconnect,
        )


@dataclass(frozen=True)
class LocalModelOptions:
    """How to run the server's model here."""

    model: options.LocalModel = None
    backend: options.Backend = None
    threads: options.Threads = None
    precision: options.Precision = options.LiveModelOptions.precision
    prior: options.Prior = None

    def load(self, ready: Ready) -> Model:
        """The server's model, warm. As with a file, the name that it gives is never a path."""
        finder = ModelFinder(
            self.model,
            backend=self.backend,
            threads=self.threads or live_threads(self.backend),
            precision=self.precision,
            prior=self.prior,
        )
        model = finder.for_header(ready.header())
        model.decode(model.encode([[0.0] * model.channels]))
        return model


@dataclass(frozen=True)
class SendingOptions:
    """Where audio goes, and how it is coded."""

    room: options.Room = None
    local_codec: options.LocalCodec = False
    codebooks: options.Codebooks = None
    entropy: options.Entropy = False
    speech_end: options.SpeechEnd = False
    loss: options.Loss = 0
    burst: options.Burst = 1

    def settings(self, wants_audio: bool) -> dict[str, Any]:
        """For `ServerOptions.client`."""
        mode: Mode = "roundtrip" if wants_audio or self.local_codec else "encode"
        loses_here = self.local_codec and self.room is None
        return {
            "mode": mode if self.room is None else "publish",
            "room": self.room,
            "media": "codes" if self.local_codec else "pcm",
            "codebooks": self.codebooks,
            "entropy": self.entropy,
            "speech_end": self.speech_end,
            "loss": 0 if loses_here else self.loss,
            "burst": self.burst,
        }

    def codec(self, client: "Client", local: LocalModelOptions) -> "LocalCodec | None":
        """What to put in front of an open client, if the codec is to run here."""
        from ..live.local_codec import LocalCodec

        if not self.local_codec:
            return None
        return LocalCodec(client, local.load(client.ready), lost_frames(self.loss, self.burst))


@dataclass(frozen=True)
class EchoOptions:
    """What is taken out of a microphone's sound. None: it is, if the extra is installed."""

    echo_cancel: Annotated[
        bool | None,
        Option(
            "--echo-cancel/--no-echo-cancel",
            help="Take the loudspeaker's echo out of the microphone. Default: with the echo extra.",
        ),
    ] = None
    denoise: Annotated[
        bool | None,
        Option(
            "--denoise/--no-denoise",
            help="Take steady noise out of the microphone. Default: with the echo extra.",
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.echo_cancel or self.denoise:
            require_extra("echo", "--echo-cancel" if self.echo_cancel else "--denoise", "livekit")

    def apply(
        self, microphone: "Microphone", speaker: "Speaker | None", is_monitor: bool = False
    ) -> str:
        """Set the microphone up. Returns what to tell its user, which may be nothing."""
        if importlib.util.find_spec("livekit") is None:
            return 'Wear headphones, or pip install "tonewire[echo]". ' if speaker else ""
        echo_of = None if self.echo_cancel is False else speaker
        denoise = self.denoise is not False
        if echo_of or denoise:
            microphone.clean(echo_of, denoise, is_monitor)
        if echo_of and is_monitor:
            return "Any echo is cancelled, but headphones are much clearer. "
        if echo_of:
            return "Echo is cancelled; with headphones, --no-echo-cancel is clearer. "
        return "Wear headphones. " if speaker else ""


def live_threads(backend: str | None, device: str = "cpu") -> int | None:
    """The default for live frames. The engine takes only idle cores; other runtimes would spin."""
    is_native = backend in (None, "native") and device == "cpu" and library.find()
    return None if is_native else 1


def check_recording(target: Path, force: bool, source: Path | None = None) -> None:
    """Refuse an unusable `target` now, and not after the talking. `source` is what is said."""
    check_target(target, source or PIPE, force)
    if not target.parent.is_dir():
        raise FileError(f"{target}: there is no folder {target.parent}")


def stop_on_signal(stop: threading.Event) -> None:
    """The first Ctrl-C ends the stream properly, so that files are saved. A second aborts."""

    def handle(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def end_on_stop(client: "Client", stop: threading.Event, seconds: float | None) -> None:
    """Have a thread end the client's stream once `stop` is set, or after `seconds`."""

    def wait() -> None:
        stop.wait(seconds)
        stop.set()
        client.end()

    threading.Thread(target=wait, daemon=True).start()
