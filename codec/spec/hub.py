"""Fetches pinned files from the Hugging Face hub. Only data is fetched, never code."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..errors import DownloadError

_RETRY_SECONDS = (1, 4)
_BUSY = (429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Pin:
    repo: str
    revision: str
    sha256: Mapping[str, str]
    """By file name."""


NANO = Pin(
    "OpenMOSS-Team/MOSS-Audio-Tokenizer-Nano",
    "6aa02b01e445cc585582cf0ba480bc3ea6c8dd68",
    {
        "config.json": "b38892f8ba00efc18af2ad9eca999c7603f871548c2e7f99258cb1cefc70ee06",
        "model.safetensors.index.json": (
            "2bf639e2c37c8502b1d0d92bf616b8108cb9975d42f587487a103682575b1d6d"
        ),
        "model-00001-of-00001.safetensors": (
            "34d9880d805eecb21bde975202b1c256dbd0eb98c8680b9d3aeffd2bc6ac2f67"
        ),
    },
)


MIMI = Pin(
    "kyutai/mimi",
    "89091b3e466eb6a9d11e537bf26b144f194978f7",
    {
        "config.json": "aca6f44b04f7bc2e7466b71597d2d51e463ed1cf3cd7025d8848595580546c36",
        "model.safetensors": "bac7e85083dcded655d24eaadde7e6eea34c0da1b35fa2d284e641bd2b942a5e",
    },
)


QWEN3 = Pin(
    "Qwen/Qwen3-TTS-Tokenizer-12Hz",
    "7dd38ad4e9bad454aae9cd937d0cd577604fe229",
    {
        "config.json": "ee65bb901c876664ab8707c487157aa1a6ee57c65969b28fb5ec9dc211e68167",
        "model.safetensors": "836b7b357f5ea43e889936a3709af68dfe3751881acefe4ecf0dbd30ba571258",
    },
)


SNAC = Pin(
    "hubertsiuzdak/snac_24khz",
    "d73ad176a12188fcf4f360ba3bf2c2fbbe8f58ec",
    {
        "config.json": "e119b9366d4f5e73c6ca5f31137c4ff361578bbb132953a5203afe037c4012be",
        "pytorch_model.bin": "4b8164cc6606bfa627f1a784734c1e539891518f1191ed9194fe1e3b9b4bff40",
    },
)


def fetch(pin: Pin) -> Path:
    """Return the cache folder that holds `pin`, downloading what is missing or damaged."""
    # The cache's layout is documented. Asking the client for a path would import all of it.
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshot = Path(
        HF_HUB_CACHE, f"models--{pin.repo.replace('/', '--')}", "snapshots", pin.revision
    )
    for name, sha256 in pin.sha256.items():
        if (path := snapshot / name).is_file():
            if _sha256(path) == sha256:
                continue
            _discard(path)  # and not `force_download`, which turns off the client's retries
        path = _download(pin, name)
        if (found := _sha256(path)) != sha256:
            _discard(path)
            raise DownloadError(f"{pin.repo}: {name} has SHA-256 {found}, not the pinned {sha256}")
    return path.parent


def _discard(path: Path) -> None:
    try:
        path.resolve().unlink(missing_ok=True)
        path.unlink(missing_ok=True)
    except OSError as error:
        raise DownloadError(
            f"{path}: is damaged, and cannot be removed ({error.strerror})"
        ) from error


def _download(pin: Pin, name: str) -> Path:
    import huggingface_hub as hub

    try:
        download = partial(hub.hf_hub_download, pin.repo, name, revision=pin.revision)
        for seconds in _RETRY_SECONDS:  # the client retries all but a 5xx from the file's own host
            try:
                return Path(download())
            except hub.errors.HfHubHTTPError as error:
                if error.response.status_code not in _BUSY:
                    raise
                time.sleep(seconds)
        return Path(download())
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise DownloadError(f"cannot download {pin.repo}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """The client wraps most failures in one that says only that the file is not cached."""
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"the hub answered {status}"
    if error.__cause__:
        return _cause(error.__cause__)
    return str(error).partition("\n")[0].rstrip(".") or repr(error)


def _sha256(path: Path) -> str:
    """Hashed once. A stamp beside the file remembers the result until the file changes."""
    real = path.resolve()
    stamp = real.with_name(f".{real.name}.tonewire-sha256")
    status = real.stat()
    identity = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with suppress(OSError, ValueError):
        stamped, _, digest = stamp.read_text().rpartition(" ")
        if stamped == identity and len(digest) == 64:
            return digest
    with real.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # a read-only cache is hashed each time
        stamp.write_text(f"{identity} {digest}")
    return digest
