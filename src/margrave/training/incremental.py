"""Online training in batches that the caller brings, with a learner that lives between them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from margrave.data.arrays import as_matrix, as_rows
from margrave.data.buffer import nonzeros
from margrave.data.chunks import Chunk
from margrave.data.inputs import all_weights, check_count
from margrave.data.labels import Classes, classes_of_array
from margrave.data.numbering import Numbering
from margrave.data.sources import is_paths
from margrave.data.survey import without_repeats
from margrave.errors import OptionError
from margrave.kernels.rows import DenseRows, Rows, SparseRows
from margrave.model import Model
from margrave.options.sources import COLUMN_OPTIONS
from margrave.progress import Progress
from margrave.solvers.online import Learner
from margrave.training import online
from margrave.training.in_order import Follower
from margrave.training.run import Run

_ROW_BYTES = 48  # a row's offset, label, class, weights and place in the order
_MOST_RESERVED = 1 << 24  # weights
_SPARE_PER_WEIGHT = 256  # bytes, so that what is reserved is a small share of the budget


class Incremental(Follower):
    """Each batch is shuffled, unless the options say `in_order`. A model is made only on request.

    In order, any split into batches gives the model of one pass over all the rows.
    """

    def __init__(self, options: Mapping[str, Any], resume: Model | None = None) -> None:
        run = _run_of(options, resume)
        super().__init__(run, run.loader())
        self.columns = resume.columns if resume else None
        self._given, self._models = dict(options), dict[bool, Model]()
        run.resumed = resume and replace(resume, state=None)  # the learner has it now

    def change_options(self, options: Mapping[str, Any]) -> None:
        """Take other class weights or resources. How the learner learns cannot change."""
        run = _run_of(options, None)
        if self._learner and online.settings_of(run.options) != self._learner.settings:
            raise OptionError("the learner's state suits no other loss, bias or steps; fit anew")
        run.resumed, text_format = self._run.resumed, self._loader.text_format
        self._given, self._run, self._loader = dict(options), run, run.loader()
        self._loader.text_format, self._weighting, self._fitting = text_format, None, 0
        if self._learner:
            self._learner.threads = run.threads

    def learn(self, data: Any, y: Any, weights: Any = None, classes: Any = None) -> None:
        """Make one pass over paths or a matrix. `classes` are added even if no row has them."""
        self._models.clear()
        if not is_paths(data) and (given := self._run.options.given(*COLUMN_OPTIONS)):
            raise OptionError(f"in batches, {next(iter(given))} applies only to files")
        if is_paths(data) or not self._loader.can_hold(data := as_matrix(data), _ROW_BYTES):
            chunks, find_classes, _ = self._loader.stream(data, y, weights, prompt=False)
        else:
            found, labels = None, self._places(y)
            if labels is None:
                found, labels = classes_of_array(y)
            chunks = [self._chunk(data, labels, weights)]
            find_classes = (lambda: (found, np.arange(len(found)))) if found else self._own_classes
        self.follow(chunks, find_classes, 1)
        if classes is not None and self._places(classes) is None:
            self._grow_to(self._joined(classes_of_array(classes)[0]))
            self._weighting = None

    def current(self, state: bool) -> Model:
        """The model so far. One that only predicts is quicker to make without its `state`."""
        if state not in self._models:
            self._models[state] = self.certified(self.model(state), 1, {}).named(self.columns)
        return self._models[state]

    def _chunk(self, matrix: Any, labels: np.ndarray, weights: Any) -> Chunk:
        rows: Any
        rows, width = as_rows(matrix, self._run.threads)
        check_count(rows.size(), len(labels), "labels")
        if isinstance(rows, SparseRows):
            rows = rows._replace(ids=rows.ids.copy())  # they are numbered in place
        return Chunk(rows, labels, None, width, all_weights(weights, rows.size()))

    def _numbered(self, chunk: Chunk) -> Rows:
        rows: Rows = chunk.rows
        if isinstance(rows, DenseRows):
            columns = np.arange(chunk.width, dtype=np.uint32)
            if not len(self._numbering):
                self._numbering.number(columns, chunk.width)
            if np.array_equal(self._numbering.ids, columns):
                return rows
            return super()._numbered(replace(chunk, rows=nonzeros(rows)))
        return without_repeats(super()._numbered(chunk), len(self._numbering))

    def _grow_to(self, classes: Classes) -> Learner:
        """A matrix's width tells how many features may come, which saves moving the state."""
        learner = super()._grow_to(classes)
        weights = min(_MOST_RESERVED, self._run.budget.spare // _SPARE_PER_WEIGHT)
        learner.reserve(min(self.width, weights // (len(classes) + 1)))
        return learner

    def _places(self, y: Any) -> np.ndarray | None:
        """Each label's class, if all are plainly known."""
        y, known = np.asarray(y), self._classes.values
        if y.ndim != 1 or y.dtype.kind != known.dtype.kind or y.dtype == object or not len(known):
            return None
        places = known.searchsorted(y)
        return places if (known.take(places, mode="clip") == y).all() else None

    def _own_classes(self) -> tuple[Classes, np.ndarray]:
        return self._classes, np.arange(len(self._classes))

    def __getstate__(self) -> dict[str, Any]:
        remade = dict.fromkeys(("_run", "_loader", "_numbering", "_weighting", "_find_classes"))
        kept = self._run.resumed, self._loader.text_format, self._numbering.ids.copy()
        return vars(self) | remade | {"_models": {}, "_fitting": 0, "kept": kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        resumed, text_format, ids = state.pop("kept")
        vars(self).update(state)
        self._run = run = replace(_run_of(self._given, None), resumed=resumed)
        self._loader = replace(run.loader(), text_format=text_format)
        self._numbering = Numbering(run.budget.reading_room // 2)
        self._numbering.number(
            np.array(ids[: self._learner.features if self._learner else 0]), self.width
        )
        if self._learner:
            self._learner.threads = run.threads


def _run_of(options: Mapping[str, Any], resume: Model | None) -> Run:
    if isinstance(options.get("class_weight"), str):
        raise OptionError("a batch cannot know the sizes of classes; give each class a weight")
    return Run.of(options, Progress(), resume=resume)
