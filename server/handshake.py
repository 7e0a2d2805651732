"""A client's `start`, and the server's `ready`."""

import hmac

from ..codec import Model, ModelError
from ..codec.dsp.resample import Resampler
from ..codec.wire import (
    ROOM_MODES,
    ROOM_PATH,
    SETTING_NAMES,
    VERSION,
    Message,
    ProtocolError,
    Settings,
    check_room,
    parse_start,
    parse_text,
    text_message,
)


def read_start(message: Message, room: str | None, model: Model, token: str | None) -> Settings:
    """Check a client's first message. Nothing about the model is told before the token is right."""
    if isinstance(message, bytes):
        raise ProtocolError("unexpected_message", "the first message must be start, not binary")
    start = parse_text(message)
    if start["type"] != "start":
        raise ProtocolError(
            "unexpected_message", f"the first message must be start, not {start['type']!r:.40}"
        )
    if token is not None:
        offered = start.get("token")
        offered = offered.encode(errors="surrogatepass") if isinstance(offered, str) else b""
        if not hmac.compare_digest(offered, token.encode(errors="surrogatepass")):
            raise ProtocolError("unauthorized", "the token is missing or wrong")
    settings = parse_start(start, default_settings(model))
    if (room is not None) != (settings.mode in ROOM_MODES):
        raise ProtocolError(
            "bad_setting", f"the modes publish and listen, and only they, go to {ROOM_PATH}NAME"
        )
    if room is not None:
        check_room(room)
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


def default_settings(model: Model) -> Settings:
    return Settings("roundtrip", model.sample_rate, model.channels, "s16le", model.codebooks)


def ready_message(model: Model, settings: Settings) -> str:
    return text_message(
        "ready",
        protocol=VERSION,
        model=model.name,
        fingerprint=model.fingerprint,
        prior=model.prior and model.prior.fingerprint,
        **{name: getattr(settings, name) for name in SETTING_NAMES},
        max_codebooks=model.codebooks,
        model_sample_rate=model.sample_rate,
        model_channels=model.channels,
        frame_samples=model.frame_samples,
        delay_samples=model.delay_samples,
        lookahead_samples=Resampler(settings.sample_rate, model.sample_rate, 1).delay_samples,
    )
