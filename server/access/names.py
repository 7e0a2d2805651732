"""Keeps one member of a call from passing for another."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

from ...codec.wire.names import MAX_NAME_CHARACTERS

# Cyrillic and Greek letters that are drawn like Latin ones, and the Latin ones like each other.
_LOOKALIKES = str.maketrans(
    "\u0430\u0432\u0441\u0435\u043d\u0456\u0458\u043a\u043c\u043e\u0440\u0455\u0442\u0445\u0443"
    "\u03b1\u03b2\u03b5\u03b7\u03b9\u03ba\u03bc\u03bd\u03bf\u03c1\u03c4\u03c7\u03c5\u03b6"
    "i",
    "abcehljkmopstxyabehlkmnoptxyzl",
)
_GUEST = re.compile(r"guest\d+")  # what clients call a member who has no name


def look_alike(one: str, other: str) -> bool:
    """Whether a reader could take one name for the other. Members with no name are numbered."""
    return bool(one and other) and _skeleton(one) == _skeleton(other)


def told_apart(name: str, others: Iterable[str]) -> str:
    """`name`, with a number after it if it looks like one of the `others`, or like a guest's."""
    others = [*others, name if _GUEST.fullmatch(_skeleton(name)) else ""]
    numbered = (f"{name[: MAX_NAME_CHARACTERS - 6]} ({number})" for number in itertools.count(2))
    return next(
        candidate
        for candidate in itertools.chain([name], numbered)
        if not any(look_alike(candidate, other) for other in others)
    )


def _skeleton(name: str) -> str:
    """What is left without case, width, spaces, joiners and variation selectors."""
    folded = unicodedata.normalize("NFKC", name).casefold().translate(_LOOKALIKES)
    return "".join(
        character
        for character in folded
        if unicodedata.category(character) not in ("Zs", "Cf")
        and "VARIATION SELECTOR" not in unicodedata.name(character, "")
    )
