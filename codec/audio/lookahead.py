"""Looking ahead in a file or a pipe, to learn its format before reading it."""

import io

from ..system.paths import can_seek

_SKIP_BYTES = 1 << 16


class Lookahead:
    """A file or a pipe whose next bytes can be looked at before they are taken."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.file = file
        self._ahead = b""

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        if len(self._ahead) < size:
            self._ahead += self.file.read(size - len(self._ahead))
        return self._ahead[:size]

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, as soon as there are any."""
        if not self._ahead:
            return self.file.read1(size)
        data = self._ahead[:size]
        self._ahead = self._ahead[size:]
        return data

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead

    def skip(self, size: int | None = None) -> int:
        """Pass `size` bytes, or all that are left, and return how many there were."""
        left = self.bytes_left()
        if left is not None:
            count = left if size is None else min(size, left)
            self.file.seek(count - len(self._ahead), io.SEEK_CUR)
            self._ahead = b""
            return count
        count = 0
        while wanted := _SKIP_BYTES if size is None else size - count:
            if not (data := self.read(min(wanted, _SKIP_BYTES))):
                break
            count += len(data)
        return count

    def bytes_left(self) -> int | None:
        """None for a pipe."""
        if not can_seek(self.file):
            return None
        here = self.file.tell()
        end = self.file.seek(0, io.SEEK_END)
        self.file.seek(here)
        return end - here + len(self._ahead)
