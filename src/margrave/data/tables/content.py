"""The bytes of a table, which may have to be read again though they come from a pipe."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO

from margrave.data.disk import Disk
from margrave.data.sources import Stream

_COPIED_AT_ONCE = 1 << 20


class Content:
    """An open source. While `keeping`, what is read goes to a temporary file, and comes again."""

    def __init__(self, source: str, prompt: bool, work_dir: str | None) -> None:
        self.keeping = self.cut_off = False
        self.stopped: Callable[[], bool] = lambda: False
        self._opened, self._work_dir = ExitStack(), work_dir
        self._stream = self._opened.enter_context(Stream(source, prompt))
        self._kept: IO[bytes] | None = None

    @property
    def position(self) -> int:
        return self._stream.position

    def blocks(self, size: int) -> Iterator[bytes]:
        """The bytes from the start."""
        if self._kept:
            self._kept.seek(0)
            while block := self._kept.read(size):
                yield block
        buffer = memoryview(bytearray(size))
        while not (self._stream.ended or self.stopped()):
            block = bytes(buffer[: self._stream.fill(buffer, self.stopped)])
            if self.keeping:
                self._copy().write(block)
            yield block
        self.cut_off = self.stopped() or self._stream.was_cut_off(self.stopped)

    def whole(self) -> IO[bytes]:
        """All the bytes, in a file that can seek."""
        self.keeping = True
        for _ in self.blocks(_COPIED_AT_ONCE):
            pass
        return self._copy()

    def close(self) -> None:
        self._opened.close()

    def _copy(self) -> IO[bytes]:
        if not self._kept:
            file = tempfile.TemporaryFile(dir=Disk(self._work_dir).folder)  # noqa: SIM115
            self._kept = self._opened.enter_context(file)
        return self._kept
