"""Every error that Tonewire raises on purpose."""

import importlib.util


class TonewireError(Exception):
    """Base class. The message is one line that names the cause.

    Args:
        advice: The way on, if that is a command's option. It ends the message, but a server
            leaves it out of its answers, since a client has no such option.
    """

    def __init__(self, cause: str = "", *, advice: str = "") -> None:
        super().__init__(f"{cause}; {advice}" if advice else cause)
        self.cause = cause


class InputError(TonewireError, ValueError):
    """Samples, codes or a setting that cannot be used."""


class ModelError(TonewireError):
    """A checkpoint that is missing, damaged or of a kind that is not implemented."""


class DownloadError(ModelError):
    """A model that is not cached and cannot be fetched."""


class BackendError(TonewireError):
    """A runtime or device that is unavailable or has failed."""


class FormatError(TonewireError):
    """A file or packet that is not what it should be."""


class FileError(TonewireError):
    """A file that cannot be read or written."""


class MissingExtraError(TonewireError):
    """A feature whose optional dependencies are not installed."""


class ScaleWarning(InputError, UserWarning):
    """Float samples that look like 16-bit integers. It is raised, as they would be loud noise."""


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise, saying what to install, unless all of `modules` can be imported."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise MissingExtraError(
            f'{feature} needs {", ".join(missing)}: pip install "tonewire[{extra}]"'
        )
