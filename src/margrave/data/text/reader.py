"""Reading text files of any format as a stream of chunks.

The calling thread reads pieces of text, and a pool parses them. Labels are numbered and errors
are raised in file order, so no result depends on the number of threads.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from margrave.data.ahead import results_of
from margrave.data.chunks import Chunk
from margrave.data.sources import Excerpt, Paths, display_name, expand, stored_size
from margrave.data.tags import Tags, translated
from margrave.data.text.cutting import PADDING, Cutter, LineTooLong, Piece
from margrave.data.text.faults import BadText, line_number, not_text
from margrave.data.text.parsed import Column, ParsedPiece
from margrave.data.text.spellings import BadLabel, Spellings
from margrave.errors import DataError, OptionError
from margrave.threads import available_cores

Result = TypeVar("Result")

CHUNK_BYTES = 1 << 20
JOBS_PER_THREAD = 2  # one running and one waiting, so that no thread runs dry


class Wanted(NamedTuple):
    """What a parser must take from each row besides its features."""

    labels: bool
    classes: bool  # every row must have a label
    qids: bool | Literal["auto"]
    comments: bool
    loose_qids: bool
    grades: bool | Literal["auto"]
    multilabel: bool


class TextReader(ABC):
    """The rows of one or more files, as chunks in file order. Iterating reads the sources once.

    By default every row must have a label, and labels must be fit to be classes. With
    `any_labels=True` they may be missing or real-valued. With `need_labels=False` they are skipped
    altogether, and all come as -1. With `query_id=True` every row must have a qid; with "auto",
    every row or none. With `loose_qids`, any word may stand for `qid`, and a row without one has
    the qid "". `comments=True` keeps each row's comment or tag. With `grades=True`, or with "auto"
    if the rows have qids, labels must be numbers, and come as the chunks' grades. With
    `multilabel=True` a row has a list of labels, maybe empty, and these come as the chunks' tags.
    `on_progress` gets the stored bytes done and their total, if that is known.

    With `prompt=True` a pipe's whole lines are handed over as they arrive, and nothing is read
    ahead of them. Where its chunks end then depends on timing; the rows never do.

    At most 2 x threads pieces of `chunk_bytes` are held, each with its rows: about 4 x threads x
    chunk_bytes for usual files, and 6 x for the shortest pairs (`7:1`). Each line adds 40 bytes
    while it is held, and a line longer than `chunk_bytes` enlarges its piece.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        threads: int | None = None,
        chunk_bytes: int = CHUNK_BYTES,
        need_labels: bool = True,
        any_labels: bool = False,
        query_id: bool | Literal["auto"] = False,
        loose_qids: bool = False,
        grades: bool | Literal["auto"] = False,
        multilabel: bool = False,
        comments: bool = False,
        prompt: bool = False,
        on_progress: Callable[[int, int | None], None] | None = None,
    ) -> None:
        if chunk_bytes < 1:
            raise OptionError(f"chunk_bytes must be positive, not {chunk_bytes}")
        if query_id not in (False, True, "auto"):
            raise OptionError(f"query_id must be True, False or 'auto', not {query_id!r}")
        self.sources = expand(paths)
        sizes = [size for size in map(stored_size, self.sources) if size is not None]
        self.total_bytes = sum(sizes) if len(sizes) == len(self.sources) else None
        self.first_unlabelled: str | None = None  # file and line of the first row with no label
        self.has_qids: bool | None = None  # known from the first row on, if qids were asked for
        self._threads = threads or available_cores()
        self._chunk_bytes = chunk_bytes
        self._on_progress = on_progress
        self._prompt = prompt and self.total_bytes is None  # files never keep us waiting
        self._stopped = False
        as_classes = need_labels and not any_labels
        qids = query_id if query_id == "auto" else bool(query_id)
        labelled = as_classes and not multilabel
        self._wanted = Wanted(need_labels, labelled, qids, comments, loose_qids, grades, multilabel)
        self._spellings = Spellings(as_classes)
        self._last_fraction_place = ""
        self._lines_done: Counter[int] = Counter()  # by source

    @property
    def spellings(self) -> list[str]:
        """The labels met so far, as written and in file order. Chunks' labels index this list."""
        return self._spellings.names

    def stop(self) -> None:
        """Read no more: iteration ends after the whole lines that have been read.

        A signal handler or another thread may call this. With `prompt` it ends the wait on a pipe.
        """
        self._stopped = True

    def __iter__(self) -> Iterator[Chunk]:
        self._lines_done.clear()
        cutter = Cutter(self.sources, self._chunk_bytes, self._prompt, lambda: self._stopped)
        rows: Counter[int] = Counter()  # by source
        try:
            with (
                ThreadPoolExecutor(self._threads, thread_name_prefix="margrave-parse") as pool,
                closing(cutter.pieces()) as pieces,
            ):
                jobs = (partial(self._try_parse, piece) for piece in pieces)
                small = self.total_bytes is not None and self.total_bytes < self._chunk_bytes
                for piece, result in self._run(jobs, None if self._prompt or small else pool):
                    if self._on_progress:
                        self._on_progress(piece.progress, self.total_bytes)
                    for chunk in self._chunks(piece, result, pool):
                        rows[piece.source] += len(chunk)
                        yield chunk
                    cutter.recycle(piece)
                    if piece.last and not rows[piece.source]:
                        _refuse_empty(self.sources[piece.source])
            self._spellings.refuse_real_values(rows.total())
        except LineTooLong as error:
            raise DataError(f"{self._place(cutter.source, 1)}: {error}") from None
        except BadLabel as error:
            raise DataError(f"{self._last_fraction_place}: {error}") from None

    @abstractmethod
    def _parse(self, piece: Piece) -> ParsedPiece:
        """The rows of a piece, or BadText. Any thread may call this."""

    def _try_parse(self, piece: Piece) -> tuple[Piece, ParsedPiece | BadText]:
        try:
            return piece, self._parse(piece)
        except BadText as fault:
            return piece, fault

    def _run(self, jobs: Iterable[Callable[[], Result]], pool: Executor | None) -> Iterator[Result]:
        return results_of(
            jobs, pool if self._threads > 1 else None, JOBS_PER_THREAD * self._threads
        )

    def _chunks(
        self, piece: Piece, parsed: ParsedPiece | BadText, pool: Executor
    ) -> Iterator[Chunk]:
        try:
            if isinstance(parsed, BadText):
                raise parsed
            if parsed.qid_starts:
                self._check_qids(parsed.qid_starts)
            if self._wanted.multilabel and not self._lines_done[piece.source]:
                _refuse_table(piece)
            if parsed.labels and parsed.labels.offsets is not None:
                tags = Tags(parsed.labels.offsets, parsed.labels.numbers)
                parsed.chunk.tags = translated(tags, self._number_labels(piece, parsed.labels))
            elif parsed.labels:
                numbers = self._number_labels(piece, parsed.labels)
                parsed.chunk.labels = numbers.take(parsed.labels.numbers)
            if parsed.growth:
                yield from self._run(parsed.growth(parsed.chunk), pool)
            elif len(parsed.chunk):
                yield parsed.chunk
        except BadText as fault:
            head = b"" if self._lines_done[piece.source] else piece.text[: min(piece.size, 256)]
            if cause := not_text(bytes(head)):
                raise DataError(f"{self._place(piece.source, 1)}: {cause}") from None
            error = DataError(f"{self._place_in(piece, fault.at)}: {fault}")
            # A pipe cannot be read again, so hand over the lines before the bad one.
            size = max(piece.text.rfind(end, 0, fault.at) for end in (b"\n", b"\r")) + 1
            if self._prompt and 0 < size < piece.size:
                before = replace(piece, text=piece.text[:size] + PADDING, size=size)
                yield from self._chunks(*self._try_parse(before), pool)
            raise error from None
        self._lines_done[piece.source] += parsed.lines

    def _check_qids(self, starts: dict[bool, int]) -> None:
        for present, start in starts.items():
            if self.has_qids is None:
                self.has_qids = present
                self._spellings.may_be_real |= present
            elif present and not self.has_qids:
                raise BadText("the row has a qid, though earlier rows have none", start)
            elif self.has_qids and not present:
                raise BadText("the row has no qid, though earlier rows have one", start)

    def _number_labels(self, piece: Piece, column: Column) -> np.ndarray:
        """The number of each of the column's distinct tokens."""
        spellings = self._spellings
        if column.measurements:  # which seldom recur, so they are not looked up
            spellings.names += map(bytes.decode, column.tokens)
            return np.arange(-len(column.tokens), 0, dtype=np.int32) + len(spellings.names)
        numbers, fraction_start = [], None
        for token, start in zip(column.tokens, column.starts, strict=True):
            number = spellings.index.get(token)
            if number is None:
                try:
                    number = spellings.add(token)
                except BadLabel as error:
                    raise BadText(str(error), start) from None
                if spellings.names[number] == spellings.last_fraction:
                    fraction_start = start
            elif number < 0 and not self.first_unlabelled:
                self.first_unlabelled = self._place_in(piece, start)
            numbers.append(number)
        if fraction_start is not None:
            self._last_fraction_place = self._place_in(piece, fraction_start)
        return np.array(numbers, dtype=np.int32)

    def _place_in(self, piece: Piece, at: int) -> str:
        return self._place(piece.source, line_number(piece.text, at))

    def _place(self, source: int, line_in_piece: int) -> str:
        line = self._lines_done[source] + line_in_piece
        return f"{display_name(self.sources[source])}, line {line}"


def _refuse_empty(source: str) -> None:
    if not isinstance(source, Excerpt):
        raise DataError(f"{display_name(source)}: the file is empty; it holds no rows")


def _refuse_table(first: Piece) -> None:
    """A CSV file would pass for lists of labels without any features."""
    colon, bar, comma, semicolon = (first.text.find(mark, 0, first.size) for mark in b":|,;")
    if max(colon, bar) < 0 <= max(comma, semicolon):
        raise BadText("no row has a feature; this looks like a CSV file or another table", 0)
