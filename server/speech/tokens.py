"""From a speech model's text to frames of codes."""

import re

from .dialect import Dialect

_MAX_DIGITS = 9


class TokenReader:
    """Reads one completion. A token out of place costs the frame that it is in."""

    def __init__(self, dialect: Dialect, codebook_size: int) -> None:
        before, _, after = map(re.escape, dialect.token.partition("{id}"))
        self._token = re.compile(f"{before}([0-9]{{1,{_MAX_DIGITS}}}){after}")
        self._longest = len(dialect.token) + _MAX_DIGITS
        self._ids = [range(offset, offset + codebook_size) for offset in dialect.offsets]
        self._columns = dialect.columns
        self._unread = ""
        self._codes: list[int] = []  # of the frame so far, in the order of its tokens

    def push(self, text: str) -> list[list[int]]:
        """The frames that `text` completes. It may end inside a token."""
        text = self._unread + text
        frames = []
        end = 0
        for token in self._token.finditer(text):
            end = token.end()
            self._add(int(token[1]))
            if len(self._codes) == len(self._ids):
                frames.append(
                    [code for _, code in sorted(zip(self._columns, self._codes, strict=True))]
                )
                self._codes = []
        self._unread = text[end:][-self._longest :]
        return frames

    def _add(self, token_id: int) -> None:
        if not any(token_id in ids for ids in self._ids):  # a control token
            return
        if token_id not in self._ids[len(self._codes)]:
            self._codes = []
        if token_id in (ids := self._ids[len(self._codes)]):
            self._codes.append(token_id - ids.start)
