"""Reading SVMlight files, as a stream of chunks or as one matrix.

The calling thread reads pieces of text, and a pool parses them. Labels are numbered and errors
are raised in file order, so no result depends on the number of threads.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from margrave.data.chunks import Chunk, concatenate
from margrave.data.labels import EXACT_IN_FLOAT, array_of_numbers, number_of
from margrave.data.pieces import Cutter, LineTooLong, Piece
from margrave.data.sources import Paths, display_name, expand, stored_size
from margrave.data.spellings import BadLabel, Spellings
from margrave.data.svmlight_faults import line_number, not_text
from margrave.data.svmlight_piece import BadText, Column, ParsedPiece, parse_piece
from margrave.data.weights import read_weights
from margrave.errors import DataError, OptionError
from margrave.kernels.rows import SparseRows
from margrave.threads import available_cores

__all__ = ["CHUNK_BYTES", "Chunk", "SvmlightReader", "concatenate", "load_svmlight", "read_weights"]

CHUNK_BYTES = 1 << 20
PIECES_PER_THREAD = 2  # one being parsed and one waiting, so that no thread runs dry


class SvmlightReader:
    """The rows of one or more files, as chunks in file order. Iterating reads the sources once.

    By default every row must have a label, and labels must be fit to be classes. With
    `any_labels=True` they may be missing or real-valued. With `need_labels=False` they are skipped
    altogether, and all come as -1. With `query_id=True` every row must have a qid.
    `on_progress` gets the stored bytes done and their total, if that is known.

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
        query_id: bool = False,
        on_progress: Callable[[int, int | None], None] | None = None,
    ) -> None:
        if chunk_bytes < 1:
            raise OptionError(f"chunk_bytes must be positive, not {chunk_bytes}")
        self.sources = expand(paths)
        sizes = [size for size in map(stored_size, self.sources) if size is not None]
        self.total_bytes = sum(sizes) if len(sizes) == len(self.sources) else None
        self.first_unlabelled: str | None = None  # file and line of the first row with no label
        self._threads = threads or available_cores()
        self._chunk_bytes = chunk_bytes
        self._on_progress = on_progress
        as_classes = need_labels and not any_labels
        self._parse = partial(
            parse_piece, need_labels=as_classes, keep_labels=need_labels, query_id=query_id
        )
        self._spellings = Spellings(as_classes)
        self._last_fraction_place = ""
        self._lines_done: Counter[int] = Counter()  # by source

    @property
    def spellings(self) -> list[str]:
        """The labels met so far, as written and in file order. Chunks' labels index this list."""
        return self._spellings.names

    def __iter__(self) -> Iterator[Chunk]:
        self._lines_done.clear()
        cutter = Cutter(self.sources, self._chunk_bytes)
        rows: Counter[int] = Counter()  # by source
        try:
            with closing(self._parse_ahead(cutter)) as results:
                for piece, result in results:
                    chunk = self._finish(piece, result)
                    cutter.recycle(piece)
                    rows[piece.source] += len(chunk)
                    if piece.last and not rows[piece.source]:
                        name = display_name(self.sources[piece.source])
                        raise DataError(f"{name}: the file is empty; it holds no rows")
                    if self._on_progress:
                        self._on_progress(piece.progress, self.total_bytes)
                    if len(chunk):
                        yield chunk
            self._spellings.refuse_real_values(rows.total())
        except LineTooLong as error:
            raise DataError(f"{self._place(cutter.source, 1)}: {error}") from None
        except BadLabel as error:
            raise DataError(f"{self._last_fraction_place}: {error}") from None

    def _parse_ahead(
        self, cutter: Cutter
    ) -> Generator[tuple[Piece, Callable[[], ParsedPiece]], None, None]:
        """Each piece, with a function that waits for its rows."""
        with closing(cutter.pieces()) as pieces:
            if self._threads == 1:
                yield from ((piece, partial(self._parse, piece)) for piece in pieces)
                return
            pending: deque[tuple[Piece, Callable[[], ParsedPiece]]] = deque()
            with ThreadPoolExecutor(self._threads, thread_name_prefix="margrave-parse") as pool:
                try:
                    for piece in pieces:
                        pending.append((piece, pool.submit(self._parse, piece).result))
                        if len(pending) == PIECES_PER_THREAD * self._threads:
                            yield pending.popleft()
                except (DataError, LineTooLong):
                    yield from pending  # a fault in an earlier line goes first
                    raise
                yield from pending

    def _finish(self, piece: Piece, result: Callable[[], ParsedPiece]) -> Chunk:
        try:
            parsed = result()
            if parsed.labels:
                labels = self._number_labels(piece, parsed.labels)
            else:
                labels = np.full(len(parsed.rows.offsets) - 1, -1, dtype=np.int32)
        except BadText as fault:
            head = b"" if self._lines_done[piece.source] else piece.text[: min(piece.size, 256)]
            if cause := not_text(bytes(head)):
                raise DataError(f"{self._place(piece.source, 1)}: {cause}") from None
            raise DataError(f"{self._place_in(piece, fault.at)}: {fault}") from None
        self._lines_done[piece.source] += parsed.lines
        return Chunk(parsed.rows, labels, parsed.qids, parsed.width)

    def _number_labels(self, piece: Piece, column: Column) -> np.ndarray:
        spellings = self._spellings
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
        return np.array(numbers, dtype=np.int32).take(column.numbers)

    def _place_in(self, piece: Piece, at: int) -> str:
        return self._place(piece.source, line_number(piece.text, at))

    def _place(self, source: int, line_in_piece: int) -> str:
        line = self._lines_done[source] + line_in_piece
        return f"{display_name(self.sources[source])}, line {line}"


def load_svmlight(
    path: Paths, n_features: int | None = None, query_id: bool = False
) -> tuple[Any, ...]:
    """Read SVMlight data into `(X, y)`, or `(X, y, qid)` if `query_id` is set.

    X is a float32 SciPy CSR matrix in which a feature's id is its column, so a file whose ids
    start at 1 has an empty column 0. `n_features` sets the width: it pads, or drops columns.
    y is float64, or strings if any label is a word; integers too large for float64 stay exact. A
    file with no labels at all gives NaN. qid is int64, or strings if any qid is not an integer.
    """
    from scipy.sparse import csr_matrix

    if n_features is not None and (not isinstance(n_features, Integral) or n_features < 0):
        raise OptionError(f"n_features must be a whole number, at least 0, not {n_features!r}")
    reader = SvmlightReader(path, any_labels=True, query_id=bool(query_id))
    data = concatenate(reader)
    if reader.first_unlabelled and reader.spellings:
        raise DataError(f"{reader.first_unlabelled}: the row has no label, though others have")
    width = data.width if n_features is None else int(n_features)
    offsets, ids, values = data.rows if width >= data.width else _narrowed(data.rows, width)
    if max(width, len(ids), len(data)) < 2**31:
        arrays = values, ids.view(np.int32), offsets.astype(np.int32)
    else:
        arrays = values, ids.astype(np.int64), offsets
    matrix = csr_matrix(arrays, shape=(len(data), width))
    matrix.has_canonical_format = True
    y = _label_values(reader.spellings).take(data.labels)
    return (matrix, y) if data.qids is None else (matrix, y, _qid_values(data.qids))


def _narrowed(rows: SparseRows, width: int) -> SparseRows:
    kept = rows.ids < width
    offsets = rows.offsets - np.searchsorted(np.flatnonzero(~kept), rows.offsets)
    return SparseRows(offsets, rows.ids[kept], rows.values[kept])


def _label_values(spellings: list[str]) -> np.ndarray:
    if not spellings:
        return np.array([np.nan])
    numbers = [number for number in map(number_of, spellings) if number is not None]
    if len(numbers) < len(spellings):
        return np.array(spellings, dtype=str)
    if max(map(abs, numbers)) <= EXACT_IN_FLOAT:
        return np.array(numbers, dtype=np.float64)
    return array_of_numbers(numbers)


def _qid_values(qids: np.ndarray) -> np.ndarray:
    """Integers if all qids are, converted once for each run of equal ones."""
    starts = np.flatnonzero(np.append(True, qids[1:] != qids[:-1]))
    names = qids[starts].tolist()
    if not all(re.fullmatch(r"[-+]?[0-9]{1,19}", name) for name in names):
        return qids
    numbers = array_of_numbers([int(name) for name in names])
    return numbers.repeat(np.diff(starts, append=len(qids))) if numbers.dtype == np.int64 else qids
