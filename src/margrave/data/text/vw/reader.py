"""Reading Vowpal Wabbit's text format as a stream of chunks of hashed features."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from margrave.data.chunks import Chunk
from margrave.data.sources import Paths, display_name
from margrave.data.tags import label_range
from margrave.data.text import parsed
from margrave.data.text.cutting import Piece
from margrave.data.text.faults import BadText
from margrave.data.text.label_scan import read_labels
from margrave.data.text.parsed import Column, ParsedPiece
from margrave.data.text.reader import TextReader
from margrave.data.text.scanning import FACT_COUNT, FAULT_AT, LINES, WIDTH
from margrave.data.text.sorting import sorting_space
from margrave.data.text.vw import faults as vw_faults
from margrave.data.text.vw.cross import Crossing, cross_rows, crossed_sizes, new_groups, pair_table
from margrave.data.text.vw.scan import Heads, scan_rows
from margrave.errors import OptionError

MAX_CROSSED_FEATURES = 1_000_000  # in one row; 8 MB, and twice that again while it is sorted
QUICKLY_SORTED = 1 << 14  # features of a row without interactions; longer ones need no scratch
ENTRY_BYTES = 8


class VwReader(TextReader):
    """A reader of lines like `label importance 'tag |namespace:scale name:value ...`.

    Ids are vw's hashes, masked to `bits`. `interactions` are pairs of namespaces' first letters,
    as a `TextFormat` has checked them. Its rows have no qids.

    The shortest features (`a`) take 4 x their text. Interactions add at most 2 x threads chunks,
    each of `chunk_bytes` or else of one row, so a piece may then give many chunks.
    """

    def __init__(
        self, paths: Paths, bits: int, interactions: Iterable[str] = (), **options: Any
    ) -> None:
        super().__init__(paths, **options)
        if self._wanted.qids is True:
            raise OptionError("Vowpal Wabbit's format has no qids; give queries as SVMlight text")
        if self._wanted.qids:
            self.has_qids = False
        self._bits, self._interactions = bits, tuple(interactions)
        self._pairs = pair_table(self._interactions)
        self._crosses = bool(self._interactions)
        self._met = np.zeros_like(self._pairs)

    def __iter__(self) -> Iterator[Chunk]:
        yield from super().__iter__()
        for pair in self._interactions if self._wanted.labels else ():  # new rows may lack any
            if not (pair_table([pair]) & self._met).any():
                _warn_once(pair, display_name(self.sources[0]) + " etc." * (len(self.sources) > 1))

    def _parse(self, piece: Piece) -> ParsedPiece:
        text, facts, rows = parsed.survey(piece, b" \t")
        lines, room = int(facts[LINES]), len(rows.ids)
        weights = np.empty(lines, dtype=np.float32)
        heads = Heads(parsed.empty_tokens(lines), weights, parsed.empty_tokens(lines))
        letters = np.empty(room if self._crosses else 0, dtype=np.uint8)
        sorting = sorting_space(0 if self._crosses else min(room, QUICKLY_SORTED))
        count = scan_rows(
            text, piece.size, self._wanted.classes, self._bits, rows, heads, letters, sorting, facts
        )
        if count < 0:
            at = int(facts[FAULT_AT])
            raise BadText(vw_faults.describe(piece.text, piece.size, count, at), at)
        chunk = parsed.unlabelled_chunk(rows, count, facts[WIDTH], piece.source)
        if (weights[:count] != 1).any():
            chunk.weights = weights[:count]
        if self._wanted.comments:
            chunk.comments = parsed.remarks(piece, heads.tags, count)
        if labels := read_labels(piece, heads.labels, chunk, self._wanted):
            _refuse_costs(labels)
        if not self._crosses:
            return ParsedPiece(chunk, labels, lines)
        source, starts = Crossing(chunk.rows, letters, self._pairs), heads.labels.starts
        growth = partial(self._crossing_jobs, source, _sizes(source, starts, self._met), starts)
        return ParsedPiece(chunk, labels, lines, growth=growth)

    def _crossing_jobs(
        self, source: Crossing, sizes: np.ndarray, starts: np.ndarray, plain: Chunk
    ) -> Iterator[Callable[[], Chunk]]:
        """A job for each run of rows whose features and products fill `chunk_bytes`."""
        offsets = np.append(0, sizes.cumsum())
        first = 0
        while first < len(sizes):
            full = offsets[first] + self._chunk_bytes // ENTRY_BYTES
            stop = max(int(offsets.searchsorted(full, side="right")) - 1, first + 1)
            yield partial(self._cross, source, sizes[first:stop], starts, plain, slice(first, stop))
            first = stop

    def _cross(
        self, source: Crossing, sizes: np.ndarray, starts: np.ndarray, plain: Chunk, part: slice
    ) -> Chunk:
        rows = parsed.empty_rows(len(sizes), sizes.sum())
        sorting, facts = sorting_space(sizes.max()), np.zeros(FACT_COUNT, dtype=np.int64)
        bad_row = cross_rows(source, part.start, self._bits, rows, new_groups(), sorting, facts)
        if bad_row >= 0:
            raise BadText(vw_faults.OVERFLOW, int(starts[bad_row]))
        chunk = parsed.unlabelled_chunk(rows, len(sizes), facts[WIDTH], plain.source)
        chunk = chunk.labelled(label_range(plain.given, part.start, part.stop))
        chunk.weights = None if plain.weights is None else plain.weights[part].copy()
        chunk.comments = None if plain.comments is None else plain.comments[part].copy()
        return chunk


@cache  # validation data is read in every pass
def _warn_once(pair: str, data: str) -> None:
    logging.getLogger("margrave").warning(
        f"Warning: --interactions {pair!r} adds nothing, as no row of {data} has both namespaces; "
        "each is named by its first character"
    )


def _refuse_costs(labels: Column) -> None:
    for token, start in zip(labels.tokens, labels.starts, strict=True):
        if cause := vw_faults.describe_label(token):
            raise BadText(cause, start)


def _sizes(source: Crossing, starts: np.ndarray, met: np.ndarray) -> np.ndarray:
    sizes = np.empty(source.rows.size(), dtype=np.int64)
    crossed_sizes(source, new_groups(), sizes, met)
    if len(too_large := np.flatnonzero(sizes > MAX_CROSSED_FEATURES)):
        raise BadText(
            f"the interactions give this row {sizes[too_large[0]]:,} features, beyond the limit "
            f"of {MAX_CROSSED_FEATURES:,}; name fewer or smaller namespaces in --interactions",
            int(starts[too_large[0]]),
        )
    return sizes
