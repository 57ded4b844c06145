"""From what users pass as data to a training set: in memory if it fits, otherwise streamed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from margrave.data.arrays import as_matrix, as_rows, conversion_bytes
from margrave.data.budget import Budget
from margrave.data.buffer import looks_dense, take_rows
from margrave.data.chunks import Chunk
from margrave.data.dataset import Dataset, ResidentDataset, Shape
from margrave.data.disk import Disk
from margrave.data.ingest import Intake
from margrave.data.inputs import MatrixChunks, check_count, open_paths, weight_parts, with_weights
from margrave.data.labels import Classes, classes_of_array, classes_of_spellings
from margrave.data.sources import display_name, expand, is_paths
from margrave.data.store import Store, is_store
from margrave.data.store_writer import StoreWriter
from margrave.data.streamed import StreamedDataset
from margrave.data.survey import Columns, compact, measure
from margrave.data.weighting import Tally, Weighting, weigh
from margrave.errors import DataError, OptionError
from margrave.kernels.rows import Rows
from margrave.options import Options
from margrave.progress import Progress

_ROW_BYTES = 40  # a resident row's offset, label, class and weights, and finding them
_COLUMN_BYTES = 12  # a feature's id, twice, and its position

# The classes, and the class of each label. A stream knows them only when it has ended.
FindClasses = Callable[[], tuple[Classes, np.ndarray]]


class TrainingSet(NamedTuple):
    data: Dataset
    weighting: Weighting
    columns: Columns
    width: int


@dataclass
class Loader:
    options: Options
    budget: Budget
    disk: Disk
    threads: int
    progress: Progress
    solver_bytes: Callable[[Shape, int], int]  # what solving in memory takes, for so many classes
    _name: str = "y"

    def load(self, data: Any, y: Any, weights: Any) -> TrainingSet:
        if is_paths(data):
            if y is not None:
                raise OptionError("files carry their own labels, so y must not be given")
            return self._load_paths(expand(data), weights)
        if y is None:
            if not isinstance(data, tuple | list) or len(data) != 2:
                raise OptionError("a matrix needs labels: pass X and y")
            data, y = data
        return self._load_matrix(as_matrix(data), y, weights)

    def _load_paths(self, sources: list[str], weights: Any) -> TrainingSet:
        self._name = display_name(sources[0]) if len(sources) == 1 else "the data"
        if len(sources) == 1 and weights is None and is_store(sources[0]):
            store = Store.open(sources[0], self.disk)
            streamed = self._streamed(store, lambda: classes_of_spellings(store.spellings))
            shape = streamed.data.shape
            size = 8 * shape.entries + _ROW_BYTES * shape.rows
            if size > self.budget.reading_room or not self._fits(size, shape, streamed.weighting):
                return streamed
        reader = open_paths(
            sources,
            self.disk,
            threads=self.budget.reading_threads(self.threads),
            chunk_bytes=self.budget.piece_bytes,
            on_progress=self.progress.reading,
        )
        return self._load_chunks(reader, weights, lambda: classes_of_spellings(reader.spellings))

    def _load_matrix(self, matrix: Any, y: Any, weights: Any) -> TrainingSet:
        if not matrix.shape[0]:
            raise DataError("the matrix has no rows")
        size = conversion_bytes(matrix) + _ROW_BYTES * matrix.shape[0]
        if size <= self.budget.reading_room:
            rows, width = as_rows(matrix, self.threads)
            classes, labels = classes_of_array(y)
            check_count(rows.size(), len(labels), "labels")
            given = None if weights is None else np.concatenate(list(weight_parts(weights)))
            check_count(rows.size(), len(labels if given is None else given), "weights")
            weighting = self._weigh(classes, np.arange(len(classes)), Tally.of(labels, given, 0))
            rows, columns = compact(rows, width, self.threads)
            if resident := self._resident(rows, labels, given, weighting, columns, size):
                return TrainingSet(resident, weighting, columns, width)
            del rows, labels, given, columns
        chunks = MatrixChunks(matrix, y, self.budget.piece_bytes)
        numbers = np.arange(len(chunks.classes))
        return self._load_chunks(chunks, weights, lambda: (chunks.classes, numbers))

    def _load_chunks(self, chunks: Iterable[Chunk], weights: Any, find: FindClasses) -> TrainingSet:
        intake = Intake(chunks if weights is None else with_weights(chunks, weights), self.budget)
        held = [intake.hold()]
        if intake.ended and (loaded := self._keep(held[0], intake.numbering.ids, find)):
            return loaded
        file = self.disk.temporary()
        writer = StoreWriter(file.append, self.budget.piece_bytes, self.options.blocks)
        intake.store(writer, held, lambda: {"spellings": [""] * len(find()[1])})
        del intake, writer
        return self._streamed(Store(file), find)

    def _keep(self, chunk: Chunk, ids: np.ndarray, find: FindClasses) -> TrainingSet | None:
        """Rows that are all in memory as a training set, if there is room to solve there."""
        weighting = self._weigh(*find(), Tally.of(chunk.labels, chunk.weights, 0))
        rows: Rows = chunk.rows
        size = 8 * rows.values.size + _ROW_BYTES * len(chunk)
        if looks_dense(len(chunk), rows.values.size, len(ids)):
            dense_size = 4 * len(ids) * len(chunk)
            if size + dense_size > self.budget.spare * 7 // 8:
                return None
            size += dense_size - 8 * rows.values.size
            rows = take_rows(rows, np.arange(len(chunk), dtype=np.uint32), len(ids))
        columns = Columns.of_numbered(ids)
        resident = self._resident(rows, chunk.labels, chunk.weights, weighting, columns, size)
        return TrainingSet(resident, weighting, columns, chunk.width) if resident else None

    def _resident(
        self, rows: Rows, labels: np.ndarray, weights: np.ndarray | None, weighting: Weighting,
        columns: Columns, size: int,
    ) -> Dataset | None:  # fmt: skip
        shape = measure(rows, columns.features, weighting.heaviest, self.threads)
        if not self._fits(size, shape, weighting):
            return None
        room = self.budget.spare - size - _COLUMN_BYTES * shape.features
        return ResidentDataset(weighting.block(rows, labels, weights), shape, room)

    def _fits(self, size: int, shape: Shape, weighting: Weighting) -> bool:
        size += _COLUMN_BYTES * shape.features + self.solver_bytes(shape, len(weighting.classes))
        return size <= self.budget.spare and shape.rows < 2**32 and self.options.solver != "block"

    def _streamed(self, store: Store, find: FindClasses) -> TrainingSet:
        weighting, columns = self._weigh(*find(), store.tally), Columns.of_numbered(store.ids)
        room = self.budget.spare - _COLUMN_BYTES * columns.features
        data = StreamedDataset.of(
            store, weighting, self.disk, room, self.budget.piece_bytes, self.options.seed
        )
        return TrainingSet(data, weighting, columns, store.width)

    def _weigh(self, classes: Classes, class_of_label: np.ndarray, tally: Tally) -> Weighting:
        return weigh(classes, class_of_label, tally, self.options.class_weight, self._name)
