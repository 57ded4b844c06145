"""Cutting streams of text into pieces of whole lines, which can then be parsed side by side."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from margrave.data.sources import Stream

MAX_LINE_BYTES = 64 << 20  # some four million features in one row
PADDING = b" " * 128  # follows every piece, so that kernels may load vectors past its end


class LineTooLong(Exception):
    """The line after the last piece exceeds MAX_LINE_BYTES."""


@dataclass(frozen=True)
class Piece:
    """Whole lines in `text[:size]`, the last with its line break, followed by PADDING."""

    text: bytearray
    size: int
    source: int  # index among the sources
    last: bool  # of its source
    progress: int  # stored bytes read so far, over all sources


class Cutter:
    """Reads sources in turn, until `stopped()`.

    Where it cuts depends on their bytes and `piece_bytes` alone, unless it is `prompt`: then it
    also cuts a pipe after the last line that has arrived.
    """

    def __init__(
        self,
        sources: Sequence[str],
        piece_bytes: int,
        prompt: bool = False,
        stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        self.source = 0  # the one being read
        self._sources = sources
        self._piece_bytes = min(piece_bytes, MAX_LINE_BYTES)
        self._prompt = prompt
        self._stopped = stopped
        self._spare: list[bytearray] = []

    def pieces(self) -> Generator[Piece, None, None]:
        """The pieces of all sources. Even an empty source has one."""
        progress = 0
        for source, name in enumerate(self._sources):
            if self._stopped():
                return
            self.source = source
            with Stream(name, self._prompt) as stream:
                for text, size, last in self._cut(stream):
                    yield Piece(text, size, source, last, progress + stream.position)
                progress += stream.position

    def recycle(self, piece: Piece) -> None:
        """Take back a piece's buffer, which saves the page faults of a new one."""
        if len(piece.text) == self._piece_bytes + 1 + len(PADDING):
            self._spare.append(piece.text)

    def _cut(self, stream: Stream) -> Generator[tuple[bytearray, int, bool], None, None]:
        unfinished = bytearray()  # the start of a line whose end has not been read yet
        while not self._stopped():
            if len(unfinished) > MAX_LINE_BYTES:
                raise LineTooLong(f"the line is longer than the limit, {MAX_LINE_BYTES >> 20} MiB")
            room = min(max(self._piece_bytes, 2 * len(unfinished)), MAX_LINE_BYTES + 2)
            if unread := stream.unread:  # a small file is read sooner than a piece is cleared
                room = min(room, len(unfinished) + unread + 1)
            filled, text = len(unfinished), self._buffer(unfinished, room)
            filled += stream.fill(memoryview(text)[filled:room], self._stopped)
            mid_line = filled > 0 and text[filled - 1] not in b"\r\n"
            if stream.ended and not (mid_line and stream.was_cut_off(self._stopped)):
                text[filled : filled + 1 + len(PADDING)] = b"\n" + PADDING
                yield text, filled + 1, True
                return
            # A carriage return in the last place may be the first half of CRLF.
            size = text.rfind(b"\n", 0, filled) + 1 or text.rfind(b"\r", 0, max(filled - 1, 0)) + 1
            if size:
                unfinished = text[size:filled]
                text[size : size + len(PADDING)] = PADDING
                yield text, size, False
            else:
                del text[filled:]
                unfinished = text
        if size := unfinished.rfind(b"\r") + 1:  # whole lines, held back in case of CRLF
            yield unfinished[:size] + PADDING, size, False

    def _buffer(self, start: bytearray, room: int) -> bytearray:
        """Room that opens with `start`. A long line grows in place, so it is never held twice."""
        if room == self._piece_bytes and self._spare:
            self._spare[-1][: len(start)] = start
            return self._spare.pop()
        start += bytes(room + 1 + len(PADDING) - len(start))
        return start
