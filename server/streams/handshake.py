"""A client's `start`, and the server's `ready`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ...codec import Model, ModelError
from ...codec.dsp.resample import Resampler
from ...codec.wire import (
    CALL_PATH,
    ROOM_MODES,
    ROOM_PATH,
    SETTING_NAMES,
    STREAM_PATH,
    VERSION,
    Message,
    ProtocolError,
    Ready,
    StreamConfig,
    check_room,
    parse_start,
    parse_text,
    text_message,
)
from ...codec.wire.packets import wire_code_bits

if TYPE_CHECKING:  # a session needs no Starlette
    from ..access.tickets import Grant
    from ..transport.link import Link

# A caller that cannot run the codec has its coding done by streams at its call's path.
_MODES_BY_ROUTE = {
    STREAM_PATH: ("encode", "decode", "roundtrip"),
    ROOM_PATH: ROOM_MODES,
    CALL_PATH: ("call", "encode", "decode"),
}


class Destination(NamedTuple):
    """Where a websocket's path leads."""

    route: str
    name: str | None = None
    """Of the room or call. It is yet to be checked."""


@dataclass
class Visit:
    """A websocket whose `start` has been checked."""

    link: "Link"
    settings: StreamConfig
    grant: "Grant"
    keepalive_seconds: float
    is_greeted: bool = False
    frames: int = 0

    def greet(self, ready: Ready) -> None:
        ready = replace(ready, keepalive_seconds=self.keepalive_seconds)
        self.link.send([ready_message(ready, self.settings)])
        self.is_greeted = True

    def __str__(self) -> str:
        """For the log."""
        settings = self.settings
        where = "" if settings.room is None else f" room={settings.room!a}"
        audio = f"{settings.sample_rate}x{settings.channels}"
        return f" mode={settings.mode}{where} audio={audio} frames={self.frames}"


def read_start(
    message: Message,
    destination: Destination,
    model: Model,
    authorize: Callable[[Mapping[str, Any]], "Grant"],
) -> tuple[StreamConfig, "Grant"]:
    """Check a client's first message. Nothing about the model is told before the token is right."""
    if isinstance(message, bytes):
        raise ProtocolError("unexpected_message", "the first message must be start, not binary")
    start = parse_text(message)
    if start["type"] != "start":
        raise ProtocolError(
            "unexpected_message", f"the first message must be start, not {start['type']!r:.40}"
        )
    grant = authorize(start)
    settings = read_settings(start, model)
    if settings.mode not in _MODES_BY_ROUTE[destination.route]:
        raise ProtocolError(
            "bad_setting",
            f"the mode {settings.mode} does not go to this address: publish and listen go to "
            f"{ROOM_PATH}NAME, call goes to {CALL_PATH}NAME, and the others to {STREAM_PATH}",
        )
    if destination.name is not None:
        settings = replace(settings, room=check_room(destination.name))
    grant.check(settings)
    if grant.name is not None and settings.mode == "call":
        settings = replace(settings, name=grant.name)
    return replace(settings, token=start.get("token")), grant


def read_settings(start: Mapping[str, Any], model: Model) -> StreamConfig:
    """The settings that a `start` message asks of `model`, with no choice left open."""
    settings = parse_start(start, default_settings(model), model.codebooks)
    if (wanted := start.get("fingerprint", model.fingerprint)) != model.fingerprint:
        raise ProtocolError(
            "wrong_model",
            f"this server runs {model.name} ({model.fingerprint}), not {wanted!r:.40}",
        )
    try:
        for feature in ("entropy", "speech_end"):
            if getattr(settings, feature):
                model.require_prior(feature)
    except ModelError as error:
        raise ProtocolError("no_prior", str(error)) from error
    return settings


def default_settings(model: Model) -> StreamConfig:
    return StreamConfig(
        sample_rate=model.sample_rate, channels=model.channels, codebooks=model.default_codebooks
    )


def features_of(model: Model) -> tuple[str, ...]:
    always = ("flush", "clear", "keepalive", "calls", "bundle", "bursts", "echo", "json")
    return (*always, "speech_end") if model.prior else always


def make_ready(model: Model, settings: StreamConfig) -> Ready:
    """This may build a resampling filter, so keep it off the event loop."""
    repeated = {f.name: getattr(settings, f.name) for f in fields(Ready) if f.name in SETTING_NAMES}
    return Ready(
        model=model.name,
        fingerprint=model.fingerprint,
        prior=model.prior.fingerprint if model.prior else None,
        max_codebooks=model.codebooks,
        model_sample_rate=model.sample_rate,
        model_channels=model.channels,
        frame_samples=model.frame_samples,
        delay_samples=model.delay_samples,
        model_lookahead_samples=model.lookahead_samples,
        lookahead_samples=Resampler(repeated["sample_rate"], model.sample_rate, 1).delay_samples,
        codebook_size=model.codebook_size,
        code_bits=wire_code_bits(model.codebook_size),
        features=features_of(model),
        **repeated,
    )


def ready_message(ready: Ready, settings: StreamConfig) -> str:
    in_force = {name: getattr(settings, name) for name in SETTING_NAMES}
    told = msgspec.to_builtins(ready)
    for name in ("name", "transport", "datagrams", "resume", "plans"):
        if told[name] is None:
            del told[name]
    return text_message("ready", protocol=VERSION, **in_force | told)
