"""How one speech model is prompted, and how it spells its tokens."""

import os
import re
import textwrap
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ...codec import InputError, Model

_BUILT_IN = Path(__file__).with_name("dialects")
_SENTENCE_END = re.compile(r"(?<=[.!?…])\s+|(?<=[.!?…][\"'”’)])\s+|(?<=[。！？])")  # noqa: RUF001
_FIELD = re.compile(r"\{(voice|text)\}")

_Count = Annotated[int, msgspec.Meta(ge=1)]


class Dialect(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML file's keys. docs/http.md explains them."""

    prompt: str
    token: str
    offsets: list[Annotated[int, msgspec.Meta(ge=0)]]
    voices: dict[str, list[str]]
    order: list[int] = []
    model: str | None = None
    codebook_size: _Count | None = None
    tags: list[str] = []
    reserved: str = "<["
    max_characters: _Count = 250
    request: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if "{text}" not in self.prompt:
            raise ValueError("prompt must hold {text}")
        before, _, after = self.token.partition("{id}")
        if not before or not after:
            raise ValueError("token must hold {id}, with some text on both sides of it")
        if not self.offsets or sorted(self.columns) != list(range(len(self.offsets))):
            raise ValueError("order must give each offset's place in a frame, counting from 0")
        if not self.voices:
            raise ValueError("voices must name at least one")

    @property
    def columns(self) -> list[int]:
        """For each token of a frame, the place of its code."""
        return self.order or list(range(len(self.offsets)))

    def check(self, model: Model) -> None:
        """Raise `InputError` if these cannot be that model's tokens."""
        size = self.codebook_size or model.codebook_size
        if len(self.offsets) > model.codebooks or size != model.codebook_size:
            raise InputError(
                f"the dialect's frames have {len(self.offsets)} codes below {size}, "
                f"which are not those of {model.name}",
                advice=f"pass --model {self.model}" if self.model else "",
            )

    def voice(self, name: str) -> str:
        for voice, aliases in self.voices.items():
            if name.lower() in map(str.lower, (voice, *aliases)):
                return voice
        raise InputError(f"there is no voice {name!r:.40}, only {', '.join(self.voices)}")

    def prompts(self, voice: str, text: str) -> list[str]:
        """One for each piece of `text`."""
        return [self._prompt(voice, piece) for piece in self._pieces(text)]

    def _prompt(self, voice: str, text: str) -> str:
        fields = {"voice": voice, "text": self._as_plain_text(text)}
        return _FIELD.sub(lambda field: fields[field[1]], self.prompt)

    def _as_plain_text(self, text: str) -> str:
        """A space after its first character breaks a special token, and still reads the same."""
        starts = f"[{re.escape(self.reserved + self.token[0])}]"
        found = "|".join([*map(re.escape, self.tags), starts])
        return re.sub(found, lambda match: match[0] + " " * (match[0] not in self.tags), text)

    def _pieces(self, text: str) -> list[str]:
        """As many whole sentences as fit. One that is too long alone is split between words."""
        pieces: list[str] = []
        for sentence in _SENTENCE_END.split(" ".join(text.split())):
            for part in textwrap.wrap(sentence, self.max_characters, break_on_hyphens=False):
                if pieces and len(pieces[-1]) + 1 + len(part) <= self.max_characters:
                    pieces[-1] += f" {part}"
                else:
                    pieces.append(part)
        return pieces


def read_dialect(name: str | os.PathLike[str]) -> Dialect:
    """A built-in one by its name, or a TOML file. Raises `InputError`."""
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.toml")}
    path = built_in.get(name, Path(name)) if isinstance(name, str) else Path(name)
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Dialect)
    except OSError as error:
        known = ", ".join(built_in)
        raise InputError(
            f"{path}: {error.strerror}; a dialect is {known}, or a TOML file"
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: not a dialect in TOML ({error})") from error
