"""From what users pass as data to a training set: in memory if it fits, otherwise streamed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from margrave.data.arrays import as_matrix, as_rows, conversion_bytes, is_memory_map
from margrave.data.budget import Budget
from margrave.data.chunks import Chunk
from margrave.data.dataset import Dataset, ResidentDataset, Shape
from margrave.data.disk import Disk
from margrave.data.ingest import TAG_BYTES, Intake, entry_bytes, in_best_layout
from margrave.data.input_formats import format_of, new_ids, open_store
from margrave.data.inputs import (
    Reader,
    all_weights,
    check_count,
    label_options,
    open_paths,
    with_weights,
)
from margrave.data.label_sets import LabelSets
from margrave.data.labels import (
    NO_CLASSES,
    REAL_VALUED,
    Classes,
    classes_of_array,
    classes_of_spellings,
    looks_real_valued,
)
from margrave.data.matrix_chunks import MatrixChunks, checked_grades, column_of
from margrave.data.sources import display_name, expand, is_paths
from margrave.data.store.reader import Store, is_store
from margrave.data.store.streamed import StreamedDataset
from margrave.data.store.writer import StoreWriter
from margrave.data.survey import Columns, compact, measure
from margrave.data.tags import Labels, tag_count
from margrave.data.text.formats import TextFormat
from margrave.data.text.spellings import grades_of
from margrave.data.weighting import Tally, Weighting, weigh, weigh_tags, weigh_targets
from margrave.errors import DataError, OptionError
from margrave.options import Options
from margrave.progress import Progress

_ROW_BYTES = 40  # a resident row's offset, label, class and weights, and finding them
COLUMN_BYTES = 12  # a feature's id, twice, and its position

# The classes, and the class of each label. A stream knows those that have come so far.
# Regression has no classes, and gives each label's number.
FindClasses = Callable[[], tuple[Classes, np.ndarray]]


class TrainingSet(NamedTuple):
    data: Dataset
    weighting: Weighting
    columns: Columns
    width: int
    text_format: TextFormat


class Stream(NamedTuple):
    """Rows that have not been read yet, with their weights."""

    chunks: Iterable[Chunk]
    find_classes: FindClasses
    reader: Reader | None  # None for a matrix


@dataclass
class Opened:
    """Text that has been looked into. It stands for its paths, since a pipe opens only once."""

    sources: list[str]
    text_format: TextFormat
    stream: Stream


@dataclass
class Loader:
    options: Options
    budget: Budget
    disk: Disk
    threads: int
    progress: Progress
    solver_bytes: Callable[[Shape, int], int]  # what solving in memory takes, for so many classes
    known: Classes | None = None  # the classes and format of a model that is resumed
    text_format: TextFormat | None = None
    name: str = "y"

    def load(self, data: Any, y: Any, weights: Any) -> TrainingSet:
        sources, matrix, y = self.identify(data, y)
        if matrix is not None:
            loaded = self._load_matrix(matrix, y, weights)
        else:
            direct = len(sources) == 1 and weights is None and is_store(sources[0])
            loaded = self._open_store(sources[0]) if direct else None
        return loaded or self._load_stream(self.stream_of(data, sources, matrix, y, weights))

    def look_for_qids(self, paths: Any, y: Any, weights: Any) -> tuple[bool, Any]:
        """Whether the first row has a qid, and what now stands for the paths."""
        sources, _, _ = self.identify(paths, y)
        if is_store(sources[0]):
            return open_store(sources[0], self.format, self.disk).has_qids, paths
        stream = self._open(sources, None, None, weights, False)
        rest = iter(stream.chunks)
        first = [next(rest)]

        def chunks() -> Iterator[Chunk]:
            yield first.pop()
            yield from rest

        opened = Opened(sources, self.format, stream._replace(chunks=chunks()))
        return first[0].qids is not None, opened

    def stream(self, data: Any, y: Any, weights: Any, prompt: bool) -> Stream:
        """The rows in their order. With `prompt`, those of a pipe come as they arrive."""
        return self.stream_of(data, *self.identify(data, y), weights, prompt)

    def stream_of(
        self, data: Any, sources: list[str], matrix: Any, y: Any, weights: Any, prompt: bool = False
    ) -> Stream:
        """The `stream` of data that has been identified."""
        if isinstance(data, Opened):
            return data.stream
        stream = self._open(sources, matrix, y, weights, prompt)
        return stream._replace(chunks=map(self._checked, stream.chunks))

    def spool(self, intake: Intake, held: list[Chunk], find: FindClasses) -> Store:
        """Write what was held, and the rest of a stream, to a temporary store."""
        file = self.disk.temporary()
        options = self.options
        writer = StoreWriter(file.append, self.budget.piece_bytes, options.blocks, options.task)
        intake.store(writer, held, lambda: {"spellings": [""] * len(find()[1])})
        return Store(file)

    def can_hold(self, matrix: Any, row_bytes: int) -> bool:
        """Whether there is room to use a matrix where it is, with so many bytes for each row."""
        mapped = matrix.nbytes if is_memory_map(matrix) else 0  # solvers would read it at random
        size = conversion_bytes(matrix) + row_bytes * matrix.shape[0]
        return bool(size + mapped <= self.budget.reading_room)

    @property
    def format(self) -> TextFormat:
        return self.text_format or TextFormat()

    def identify(self, data: Any, y: Any) -> tuple[list[str], Any, Any]:
        """The sources, or else the matrix and its labels."""
        if isinstance(data, Opened):
            self.name, self.text_format = _name_of(data.sources), data.text_format
            return data.sources, None, None
        if is_paths(data):
            if y is not None:
                raise OptionError(
                    "strings are read as the names of files, which carry their own labels, so y "
                    "must not be given; raw text needs a vectoriser first"
                )
            sources = expand(data)
            self.name = _name_of(sources)
            self.text_format = format_of(
                sources, self.options, self.text_format, self.progress.reading
            )
            return sources, None, None
        if self.options.given("format", "bits", "interactions"):
            raise OptionError("format, bits and interactions apply to text files, not to a matrix")
        if y is None:
            if not isinstance(data, tuple | list) or len(data) != 2:
                raise OptionError("a matrix needs labels: pass X and y")
            data, y = data
        if not (matrix := as_matrix(data)).shape[0]:
            raise DataError("the matrix has no rows")
        return [], matrix, y

    def _checked(self, chunk: Chunk) -> Chunk:
        self._refuse_qids(chunk.qids is not None)
        return chunk

    def _refuse_qids(self, present: bool) -> None:
        if present and self.options.task is None:
            raise OptionError(
                f"{self.name} has qids, and the solver {self.options.solver} cannot rank; use the "
                "solver auto or a sampled one such as pegasos, or ignore them with --task classify"
            )

    def _open(self, sources: list[str], matrix: Any, y: Any, weights: Any, prompt: bool) -> Stream:
        task = self.options.task
        if matrix is not None:
            slices = MatrixChunks(matrix, y, self.budget, task)
            stream = Stream(slices, lambda: (slices.classes, np.arange(len(slices.classes))), None)
        else:
            reader = open_paths(
                sources,
                self.format,
                self.disk,
                threads=self.budget.reading_threads(self.threads),
                chunk_bytes=self.budget.piece_bytes,
                query_id=task in (None, "rank") and "auto",
                prompt=prompt,
                on_progress=self.progress.reading,
                **(label_options(task) if task else {"grades": "auto"}),
            )
            stream = Stream(reader, lambda: self._classes_of(reader.spellings), reader)
        if weights is None:
            return stream
        return stream._replace(chunks=with_weights(stream.chunks, weights))

    def _open_store(self, source: str) -> TrainingSet | None:
        """A store as it is, unless its rows are better off in memory, or in more pieces."""
        store = open_store(source, self.format, self.disk)
        if new_ids(store, self.format) is not None:
            return None
        self._refuse_qids(store.has_qids)
        store.check_task(self.options.task)
        if (self.options.blocks or 0) > len(store.directory):
            return None
        streamed = self._streamed(store, lambda: self._classes_of(store.spellings))
        shape = streamed.data.shape
        size = 8 * shape.entries + self._label_bytes(shape.rows, int(store.tag_counts.sum()))
        fits = size <= self.budget.reading_room and self._fits(size, shape, streamed.weighting)
        return None if fits and self.options.solver != "online" else streamed

    def _load_matrix(self, matrix: Any, y: Any, weights: Any) -> TrainingSet | None:
        """A matrix in its own memory, if there is room to solve there."""
        count = matrix.shape[0]
        sets = LabelSets(y, count) if self.options.task == "multilabel" else None
        label_bytes = self._label_bytes(count, sets.count if sets else 0)
        if not self.can_hold(matrix, label_bytes // count):
            return None
        size = conversion_bytes(matrix) + label_bytes
        rows: Any
        rows, width = as_rows(matrix, self.threads)
        classes, labels = (sets.classes, sets.tags()) if sets else self._one_each(y, count)
        given = all_weights(weights, count)
        weighting = self._weigh(classes, np.arange(len(classes)), Tally.of(labels, given, 0), count)
        rows, columns = compact(rows, width, self.threads)
        chunk = Chunk(rows, np.broadcast_to(-1, count), None, width, given).labelled(labels)
        return self._resident(chunk, weighting, columns, size)

    def _one_each(self, y: Any, rows: int) -> tuple[Classes, Labels]:
        if self.options.task == "regress":
            return NO_CLASSES, checked_grades(column_of(y, rows, "labels"))
        classes, labels = classes_of_array(y)
        check_count(rows, len(labels), "labels")
        return classes, labels

    def _label_bytes(self, rows: int, tags: int) -> int:
        """What resident rows take beside their entries. Targets and tags need 16 bytes more."""
        more = 16 * (self.options.task in ("multilabel", "regress"))
        return (_ROW_BYTES + more) * rows + TAG_BYTES * tags

    def _load_stream(self, stream: Stream) -> TrainingSet:
        intake, find = Intake(stream.chunks, self.budget), stream.find_classes
        held = [intake.hold()]
        if intake.ended and (loaded := self._keep(held[0], intake.numbering.ids, find)):
            return loaded
        store = self.spool(intake, held, find)
        del intake
        return self._streamed(store, find)

    def _keep(self, chunk: Chunk, ids: np.ndarray, find: FindClasses) -> TrainingSet | None:
        """Rows that are all in memory as a training set, if there is room to solve there."""
        weighting = self._weigh(*find(), Tally.of(chunk.given, chunk.weights, 0), len(chunk))
        label_bytes = self._label_bytes(len(chunk), tag_count(chunk.given))
        room = self.budget.spare * 7 // 8 - label_bytes
        rows: Any = in_best_layout(chunk.rows, len(ids), room, 0)
        if rows is None:
            return None
        size = entry_bytes(rows) + label_bytes
        return self._resident(replace(chunk, rows=rows), weighting, Columns.of_numbered(ids), size)

    def _resident(
        self, chunk: Chunk, weighting: Weighting, columns: Columns, size: int
    ) -> TrainingSet | None:
        shape = measure(chunk.rows, columns.features, weighting.heaviest, self.threads)
        if not self._fits(size, shape, weighting):
            return None
        room = self.budget.spare - size - COLUMN_BYTES * shape.features
        data = ResidentDataset(weighting.block(chunk.rows, chunk.given, chunk.weights), shape, room)
        return TrainingSet(data, weighting, columns, chunk.width, self.format)

    def _fits(self, size: int, shape: Shape, weighting: Weighting) -> bool:
        size += COLUMN_BYTES * shape.features + self.solver_bytes(shape, len(weighting.classes))
        return size <= self.budget.spare and shape.rows < 2**31 and self.options.solver != "block"

    def _streamed(self, store: Store, find: FindClasses) -> TrainingSet:
        weighting = self._weigh(*find(), store.tally, int(store.directory["rows"].sum()))
        columns = Columns.of_numbered(store.ids)
        room = self.budget.spare - COLUMN_BYTES * columns.features
        data = StreamedDataset.of(
            store, weighting, self.disk, room, self.budget.piece_bytes, self.options.seed
        )
        return TrainingSet(data, weighting, columns, store.width, self.format)

    def _classes_of(self, spellings: list[str]) -> tuple[Classes, np.ndarray]:
        if self.options.task == "regress":
            return NO_CLASSES, grades_of(spellings, self.name)
        classes, class_of_label = classes_of_spellings(spellings)
        values = classes.values  # readers refuse these too, except from a store of queries
        if values.dtype.kind == "f" and looks_real_valued(int(np.count_nonzero(values % 1))):
            raise DataError(f"{self.name} holds grades; {REAL_VALUED}")
        return classes, class_of_label

    def _weigh(
        self, classes: Classes, class_of_label: np.ndarray, tally: Tally, rows: int
    ) -> Weighting:
        if self.options.task == "regress":
            return weigh_targets(class_of_label, tally, self.name)
        if self.options.task == "multilabel":
            return weigh_tags(classes, class_of_label, tally, rows, self.name)
        return weigh(
            classes, class_of_label, tally, self.options.class_weight, self.name, self.known
        )


def _name_of(sources: list[str]) -> str:
    return display_name(sources[0]) if len(sources) == 1 else "the data"
