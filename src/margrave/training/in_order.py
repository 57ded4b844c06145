"""Online training in the given order, finding classes and features as they come."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from margrave.data.chunks import Chunk
from margrave.data.ingest import Intake
from margrave.data.labels import Classes, classes_of_spellings, lane_count
from margrave.data.loading import FindClasses, Loader, Stream
from margrave.data.numbering import Numbering
from margrave.data.sources import stored_size
from margrave.data.survey import Columns
from margrave.data.weighting import Weighting, check_heaviest, named_classes
from margrave.errors import DataError, OptionError, StreamError
from margrave.kernels.random import subkey
from margrave.kernels.rows import Rows
from margrave.model import Model
from margrave.solvers.online import Learner
from margrave.training import online
from margrave.training.run import Run

_COPIES = 3  # of the state, while it grows or becomes a model


class _NoRoom(OptionError):
    """The learner would outgrow the budget. It is still whole."""


def train(run: Run, data: Any, y: Any, weights: Any) -> Model:
    passes, loader = online.pass_count(run), run.loader()
    stream = loader.stream(data, y, weights, prompt=passes == 1)
    follower = Follower(run, loader)
    if passes == 1 and stream.reader and weights is None:
        run.stop_reading = stream.reader.stop
    figures: dict[str, float] = {}
    try:
        if run.validation is None:
            for _ in follower.passes(stream, passes):
                pass
            model = follower.model()
        else:
            models = (follower.model() for _ in follower.passes(stream, passes))
            model, passes, figures = online.best_pass(run, models)
    except (DataError, _NoRoom) as error:
        if not follower.has_model or _is_rereadable(stream):
            raise
        raise StreamError(str(error), follower.certified(follower.model(), 1, {})) from None
    model, named = follower.certified(model, passes, figures), run.options.class_weight
    try:
        named_classes(model.classes, list(named) if isinstance(named, Mapping) else [])
    except OptionError as error:
        if _is_rereadable(stream):
            raise
        raise StreamError(str(error), model) from None
    return model


def _is_rereadable(stream: Stream) -> bool:
    return not stream.reader or None not in map(stored_size, stream.reader.sources)


def _awaited(run: Run, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The chunks, with the run marked as waiting while each is read."""
    run.awaiting_rows = True
    try:
        for chunk in chunks:
            run.awaiting_rows = False
            yield chunk
            run.awaiting_rows = True
    finally:
        run.awaiting_rows = False


class Follower:
    """A learner that grows with its stream."""

    _fitting = 0  # the features that are known to fit the budget

    def __init__(self, run: Run, loader: Loader) -> None:
        self._run, self._loader = run, loader
        self._numbering = Numbering(run.budget.reading_room // 2)
        self._classes, _ = classes_of_spellings([])
        self._learner: Learner | None = None
        self._weighting: Weighting | None = None
        self._find_classes: FindClasses | None = None  # of the labels that the weighting is for
        self.width, self._rows, self._rows_done, self._first_loss = 0, 0, 0, 0.0
        if run.resumed:
            self._classes, ids = run.resumed.classes, run.resumed.ids.copy()
            self._numbering.number(ids, run.resumed.width)
            self._check_room(self._classes)
            self.width = run.resumed.width
            self._learner = online.start_learner(run, len(ids), self._classes, ids)

    @property
    def has_model(self) -> bool:
        return bool(self._rows and self._learner and self._learner.rows) and len(self._classes) > 1

    def passes(self, stream: Stream, count: int) -> Iterator[None]:
        """Make each pass. More than one need a store."""
        budget = self._run.budget
        if count > 1:
            store = self._loader.spool(Intake(stream.chunks, budget), [], stream.find_classes)
        for number in range(1, count + 1):
            if self._learner and number > 1:
                self._learner.next_pass()
            chunks = store.chunks(budget.piece_bytes) if count > 1 else stream.chunks
            self.follow(chunks, stream.find_classes, number)
            yield

    def model(self, state: bool = True) -> Model:
        if not self._learner or len(self._classes) < 2:
            found = f"only one class, {self._classes.names[0]}," if self._learner else "no rows,"
            raise DataError(
                f"{self._loader.name} has {found} and training needs at least two classes"
            )
        if not self._learner.rows:
            raise DataError("no row has a weight above zero")
        ids = self._numbering.ids[: self._learner.features]  # without those of a refused chunk
        columns, resumed = Columns.of_numbered(ids), self._run.resumed
        harvest = online.Harvest(self._run, columns, self._classes, self._run.budget.spare)
        harvest.add(self._learner, state=state)
        text_format = resumed.text_format if resumed else self._loader.format
        return harvest.model(self.width, text_format)

    def certified(self, model: Model, passes: int, figures: dict[str, float]) -> Model:
        figures = {"progressive_loss": self._first_loss, **figures}
        found = {"solver": "online", "rows": self._rows, "passes": passes, "figures": figures}
        return replace(model, certificate=self._run.certificate(out_of_core=True, **found))

    def follow(self, chunks: Iterable[Chunk], find_classes: FindClasses, number: int) -> None:
        """Learn some chunks, as part of the pass of that number."""
        options = self._run.options
        for chunk in _awaited(self._run, chunks):
            rows, weighting = self._numbered(chunk), self._weighting_for(chunk, find_classes)
            if chunk.weights is not None:
                check_heaviest(weighting.heaviest * float(chunk.weights.max()))
            learner = self._grow_to(weighting.classes)
            key = None if options.in_order else subkey(options.seed, learner.rows, len(chunk))
            learner.learn(weighting.block(rows, chunk.labels, chunk.weights), key)
            self._rows_done, loss = self._rows_done + len(chunk), learner.loss
            if number == 1:
                self._rows, self._first_loss = self._rows_done, loss
            self._run.progress.learning(number, self._rows_done, loss)

    def _numbered(self, chunk: Chunk) -> Rows:
        self._numbering.number(chunk.rows.ids, chunk.width)
        return chunk.rows

    def _grow_to(self, classes: Classes) -> Learner:
        learner, features = self._learner, len(self._numbering)
        if not learner or classes is not self._classes or features > self._fitting:
            self._check_room(classes)
        if not learner:
            learner = self._learner = online.start_learner(self._run, 0, classes, np.empty(0))
        elif classes is not self._classes:
            learner.grow_classes(len(classes), classes.places_of(self._classes).tolist())
        learner.grow_features(features)
        self._classes, self.width = classes, self._numbering.width
        return learner

    def _weighting_for(self, chunk: Chunk, find_classes: FindClasses) -> Weighting:
        """One that knows the classes that have come so far."""
        known = self._weighting if find_classes == self._find_classes else None
        if known and chunk.labels.max() < len(known.class_of_label):
            return known
        found, class_of_label = find_classes()
        classes = self._joined(found)
        numbers = classes.places_of(found)[class_of_label]
        factors = _factors(classes, self._run.options.class_weight)
        by_label = numbers.astype(np.float32), factors[numbers]
        self._weighting = Weighting(classes, np.empty(0), *by_label, float(factors.max()))
        self._find_classes = find_classes
        return self._weighting

    def _joined(self, found: Classes) -> Classes:
        """The classes so far and those found, in their own type if they share one."""
        both, kind = self._classes.joined(found), found.values.dtype
        if both is self._classes or kind != self._classes.values.dtype or kind.kind not in "biuf":
            return both
        return replace(both, values=both.values.astype(kind))

    def _check_room(self, classes: Classes) -> None:
        """Check for a few more features than there are, which spares most batches the check."""
        run, lanes = self._run, lane_count(len(classes)) + 1
        features = len(self._numbering) * 65 // 64 + 16
        copies = (
            _COPIES + (run.resumed is not None) + 2 * (run.validation is not None or run.then_test)
        )
        needed = copies * online.learner_bytes(run, features, lanes)
        needed += self._numbering.peak_bytes
        if needed > run.budget.reading_room:
            what = f"the {len(self._numbering):,} features and {len(classes):,} classes so far"
            raise _NoRoom(str(run.budget.refusal(2 * needed, what)))
        self._fitting = features


def _factors(classes: Classes, class_weight: Any) -> np.ndarray:
    """Each class's weight. The classes that are named need not have come yet."""
    factors = np.ones(len(classes), np.float32)
    for label, weight in (class_weight or {}).items():
        if (place := classes.match_array([label])[0]) >= 0:
            factors[place] = weight
    return factors
