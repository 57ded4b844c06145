"""From what users pass as data to a ranker's training set, in memory or on disk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from margrave.data.arrays import as_rows, conversion_bytes
from margrave.data.buffer import looks_dense, take_rows
from margrave.data.chunks import Chunk
from margrave.data.dataset import JobSize
from margrave.data.ingest import Intake, entry_bytes, in_best_layout
from margrave.data.inputs import all_weights, with_weights
from margrave.data.loading import COLUMN_BYTES, Loader
from margrave.data.matrix_chunks import checked_grades, column_of, matrix_slices
from margrave.data.queries.dataset import Queries, ResidentQueries, StoredQueries
from margrave.data.queries.index import Census, QueryBlock, index_queries, query_keys, records_of
from margrave.data.queries.partition import Partition
from margrave.data.survey import Columns, compact, measure
from margrave.data.text.formats import TextFormat
from margrave.data.weighting import check_heaviest
from margrave.errors import DataError, OptionError
from margrave.kernels.rows import Rows

_HELD_ROW_BYTES = 96  # a row's offset, label and record, and joining or dealing the records
_INDEXED_ROW_BYTES = 56  # a row's offset, grade, weight and index, twice out of core
_INDEXING_ROW_BYTES = 120  # its record, and making the index; a solver then takes their place
_USABLE_SHARE = 0.75  # of the spare memory; reading leaves some behind that is not given back
_SMALL_BLOCKS = 4  # to the room, of which the rest then keeps blocks


class RankingSet(NamedTuple):
    data: Queries
    columns: Columns
    width: int
    text_format: TextFormat
    census: Census


@dataclass
class QueryLoader:
    loader: Loader
    solver_size: Callable[[int], JobSize]  # for so many features
    sampled: bool = False  # blocks are then as large as can be, and rows without qids are spread
    use_qids: bool = True
    _census: Census = field(default_factory=Census)
    _spread: bool = False  # each block is one query: a random sample of the rows
    _has_qids: bool = False

    def load(self, data: Any, y: Any, weights: Any, qid: Any) -> RankingSet:
        sources, matrix, y = self.loader.identify(data, y)
        if matrix is not None:
            loaded = self._load_matrix(matrix, y, weights, qid)
        elif qid is not None:
            raise OptionError("files carry their own qids, so qid must not be given")
        else:
            stream = self.loader.stream_of(data, sources, None, None, weights)
            loaded = self._load_chunks(stream.chunks)
        if not self._census.pairs:
            within = " within a query" * self._has_qids
            raise DataError(
                f"{self.loader.name} has nothing to rank: no two rows{within} have different "
                "labels, and weights above zero"
            )
        self._census.tell_of_recurring()
        return loaded

    def _load_matrix(self, matrix: Any, y: Any, weights: Any, qid: Any) -> RankingSet:
        count, budget, threads = matrix.shape[0], self.loader.budget, self.loader.threads
        y = column_of(y, count, "labels")
        qid = None if qid is None else column_of(qid, count, "qids")
        if self.loader.can_hold(matrix, self._row_bytes):
            rows: Any
            rows, width = as_rows(matrix, threads)
            given = all_weights(weights, count)
            rows, columns = compact(rows, width, threads)
            if self._fits(conversion_bytes(matrix), rows, columns.features):
                whole = Chunk(rows, y, qid, width, given, grades=checked_grades(y))
                return self._resident(rows, self._records(whole, 0), columns, width)
            del rows, given, columns
        chunks: Iterable[Chunk] = (
            replace(
                chunk,
                qids=qid if qid is None else qid[part],
                grades=checked_grades(y[part], part.start),
            )
            for part, chunk in matrix_slices(matrix, budget)
        )
        return self._load_chunks(chunks if weights is None else with_weights(chunks, weights))

    def _load_chunks(self, chunks: Iterable[Chunk]) -> RankingSet:
        budget = self.loader.budget
        intake = Intake(self._with_records(chunks), budget, _HELD_ROW_BYTES)
        held: Any = intake.hold()
        features = len(intake.numbering)
        if intake.ended:
            rows = in_best_layout(held.rows, features, budget.spare * 7 // 8, _HELD_ROW_BYTES)
            if rows is not None and self._fits(entry_bytes(rows), rows, features):
                records, held = [held.qids], None
                columns = Columns.of_numbered(intake.numbering.ids)
                return self._resident(rows, records.pop(), columns, intake.numbering.width)
            del rows
        partition = Partition(self.loader.disk, min(budget.spare // 8, 1 << 26))
        partition.add(held.qids, held.rows)
        for held in intake.remaining:
            partition.add(held.qids, held.rows)
        columns, width = Columns.of_numbered(intake.numbering.ids), intake.numbering.width
        del held, intake
        data = self._stored(partition, columns.features)
        return RankingSet(data, columns, width, self.loader.format, self._census)

    def _with_records(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The chunks with records in place of their qids, which may be long."""
        first = 0
        for chunk in chunks:
            yield Chunk(chunk.rows, chunk.labels, self._records(chunk, first), chunk.width)
            first += len(chunk)

    def _records(self, chunk: Chunk, first: int) -> np.ndarray:
        assert chunk.grades is not None
        qids, per_file = chunk.qids if self.use_qids else None, self.loader.options.per_file_qids
        self._has_qids = qids is not None
        self._spread = self.sampled and not self._has_qids and not per_file
        records = records_of(chunk.grades, qids, chunk.weights, chunk.source, per_file)
        check_heaviest(float(records["weight"].max()))
        if not self._has_qids:
            records["source"] = 0
        if self._spread:
            records["key"] = query_keys(np.arange(first, first + len(records)))
        return records

    @property
    def _row_bytes(self) -> int:
        return _INDEXED_ROW_BYTES + max(_INDEXING_ROW_BYTES, self.solver_size(1).per_row)

    def _feature_bytes(self, features: int) -> int:
        return COLUMN_BYTES * features + self.solver_size(features).own

    def _fits(self, size: int, rows: Rows, features: int) -> bool:
        size += self._row_bytes * rows.size() + self._feature_bytes(features)
        size += entry_bytes(rows) * bool(self.loader.options.scale)
        return size <= self.loader.budget.spare and rows.size() < 2**31

    def _block(self, first: int, rows: Rows, records: np.ndarray) -> QueryBlock:
        if self._spread:
            records["key"] = 0
        index, weights = index_queries(records), records["weight"].copy()
        self._census.add(index, records["source"], weights)
        grades = records["grade"].astype(np.float32)
        return QueryBlock(first, len(records), grades, weights, index, rows)

    def _resident(
        self, rows: Rows, records: np.ndarray, columns: Columns, width: int
    ) -> RankingSet:
        block = self._block(0, rows, records)
        shape = measure(rows, columns.features, float(block.weights.max()), self.loader.threads)
        data = ResidentQueries(block, shape)
        return RankingSet(data, columns, width, self.loader.format, self._census)

    def _stored(self, partition: Partition, features: int) -> StoredQueries:
        count, entries = int(partition.rows.sum()), int(partition.entries.sum())
        dense = looks_dense(count, entries, features)
        # A block's entries are in memory twice: as it is made dense, and as the next is read.
        sizes = np.maximum(8 * partition.entries, 4 * features * dense * partition.rows)
        costs = (4 if self.loader.options.scale else 2) * sizes + self._row_bytes * partition.rows
        room = self._room_for_blocks(features, costs, partition.rows)
        most = min(room if self.sampled else room // _SMALL_BLOCKS, self._row_bytes * (2**31 - 1))
        data, first = StoredQueries(self.loader.disk), 0
        rows: Rows
        for records, rows in partition.blocks(costs, most):
            if dense:
                rows = take_rows(rows, np.arange(len(records), dtype=np.uint32), features)
            if not first:
                typical = measure(rows, features, float(records["weight"].max()), 1)
            data.add(self._block(first, rows, records))
            first += len(records)
            del records, rows
        data.shape = replace(typical, rows=count, entries=count * features if dense else entries)
        data.spare = room - max(most, int(costs.max()))
        if self._spread:
            self._census.queries = 1
        return data

    def _room_for_blocks(self, features: int, costs: np.ndarray, rows: np.ndarray) -> int:
        budget, fixed, largest = self.loader.budget, self._feature_bytes(features), costs.argmax()
        room = int(budget.spare * _USABLE_SHARE) - fixed
        if costs[largest] <= room:
            return room
        what = f"a query of about {rows[largest]:,} rows, which must be in memory whole"
        if fixed > costs[largest]:
            what = "the weights"
        elif not self._has_qids:
            what = f"ranking {rows[largest]:,} rows without qids exactly, as they are one query"
        raise budget.refusal(fixed + int(costs[largest]), what)
