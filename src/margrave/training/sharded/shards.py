"""The client's view of the shards: loading them, and making them agree on classes and features."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from margrave.cluster import arrays, files
from margrave.cluster.crew import Attempts, Crew, WorkerLost
from margrave.data.dataset import Shape
from margrave.data.labels import classes_of_array
from margrave.data.sources import is_paths
from margrave.data.survey import Columns
from margrave.data.text.formats import TextFormat
from margrave.data.weighting import Tally, Weighting
from margrave.errors import DataError, OptionError
from margrave.training.run import Run
from margrave.training.sharded import shard
from margrave.training.sharded.shard import Survey

Result = TypeVar("Result")


class Shards(Attempts):
    """The whole's features are its ids in sorted order, whichever workers hold the rows."""

    holders: list[int]  # the workers that have rows
    surveys: list[Survey]  # of those
    spare: int  # the least memory, and the fewest threads, of any worker
    threads: int
    shape: Shape
    weighting: Weighting
    columns: Columns
    width: int

    def __init__(self, run: Run, client: Any, data: Any, y: Any, weights: Any) -> None:
        super().__init__(client, self._load)
        self._run, self.text_format = run, TextFormat()
        self._paths, self._blocks = list[str](), list[tuple]()
        self._known: tuple | None = None
        if not is_paths(data):
            if y is None and isinstance(data, tuple | list) and len(data) == 2:
                data, y = data
            self._blocks = arrays.row_blocks(data, y, weights)
            if y is None:
                raise OptionError("a matrix needs labels: pass X and y")
        elif y is not None:
            raise OptionError("files carry their own labels, so y must not be given")
        elif weights is not None:
            raise OptionError("a cluster takes row weights only with Dask arrays, or in VW text")
        else:
            self._paths = files.absolute(data)

    def load(self) -> None:
        self.make(lambda _: None)

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of a function over the shards. Only for work that `make` was given."""
        assert self._crew is not None
        return self._crew.total(self.holders, function, *arguments)

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        assert self._crew is not None
        return self._crew.each(self.holders, function, *arguments)

    def disk_traffic(self) -> tuple[int, int]:
        """The bytes that the workers read and wrote. Those are not worth another attempt."""
        try:
            return self.total(shard.disk_traffic)
        except WorkerLost:
            return 0, 0

    def _load(self, crew: Crew) -> None:
        options, hosts, crowds = self._run.options, crew.hosts, Counter(crew.hosts)
        started = [crew.submit(at, shard.start, options, crowds[h]) for at, h in enumerate(hosts)]
        self.spare, self.threads = map(min, zip(*crew.results(started), strict=True))
        surveys = self._read(crew)
        self.holders = [at for at, survey in enumerate(surveys) if survey]
        self.surveys = [survey for survey in surveys if survey]
        if not self.surveys:
            raise DataError(f"{self._name} holds no rows")
        self._combine()
        ends = np.cumsum([len(survey.labels) for survey in self.surveys])
        agreed = []
        for at, survey, end in zip(self.holders, self.surveys, ends, strict=True):
            weighting = _of_labels(self.weighting, slice(end - len(survey.labels), end))
            places = np.searchsorted(self.columns.ids, survey.ids).astype(np.uint32)
            agreed.append(crew.submit(at, shard.agree, weighting, places, self.shape.features))
        list(crew.results(agreed))

    def _read(self, crew: Crew) -> list[Survey | None]:
        if self._blocks:
            ends = enumerate(arrays.hand_out(crew, self._blocks))
            return list(
                crew.results([crew.submit(a, shard.load, [], None, after=e) for a, e in ends])
            )
        options, surveys = self._run.options, []
        ((listed, self.text_format),) = crew.each([0], files.listing, self._paths, options)
        parts, size = files.deal(listed, len(crew)), sum(file.size for file in listed)
        self._run.progress.reading(0, size)
        for survey in crew.results(
            [crew.submit(at, shard.load, part, self.text_format) for at, part in enumerate(parts)]
        ):
            surveys.append(survey)
            self._run.progress.reading(size * len(surveys) // len(crew), size)
        return surveys

    @property
    def _name(self) -> str:
        return "y" if self._blocks else self._paths[0] if len(self._paths) == 1 else "the data"

    def _combine(self) -> None:
        surveys, loader = self.surveys, self._run.loader()
        loader.name = self._name
        labels: Any = [survey.labels for survey in surveys if len(survey.labels)]
        if self._blocks and labels:
            found = classes_of_array(np.concatenate(labels))
        else:
            found = loader._classes_of([name for names in labels for name in names])
        rows, weights, heaviest, squares = zip(*(survey.tally for survey in surveys), strict=True)
        tally = Tally(np.concatenate(rows), np.concatenate(weights), max(heaviest), sum(squares))
        self.weighting = loader._weigh(*found, tally, sum(s.shape.rows for s in surveys))
        ids = surveys[0].ids
        for survey in surveys[1:]:
            ids = np.union1d(ids, survey.ids)
        self.columns = Columns(ids, np.arange(len(ids), dtype=np.uint32), len(ids))
        self.width = max(survey.width for survey in surveys)
        self.shape = _whole_shape([s.shape for s in surveys], len(ids), self.weighting.heaviest)
        known = self.shape.rows, self.weighting.classes, ids.tobytes()
        if self._known not in (None, known):
            raise DataError(f"{self._name} changed during training")
        self._known = known


def _of_labels(weighting: Weighting, labels: slice) -> Weighting:
    """The weighting for a shard, whose labels are some of the whole's."""
    return weighting._replace(
        class_of_label=weighting.class_of_label[labels],
        weight_of_label=weighting.weight_of_label[labels],
    )


def _whole_shape(shapes: list[Shape], features: int, heaviest: float) -> Shape:
    rows = [shape.rows for shape in shapes]
    return Shape(
        rows=sum(rows),
        features=features,
        entries=sum(shape.entries for shape in shapes),
        dense=all(shape.dense for shape in shapes),
        largest=max(shape.largest for shape in shapes),
        heaviest=heaviest,
        mean_square_norm=np.average([shape.mean_square_norm for shape in shapes], weights=rows),
        mean_square_length=np.average([s.mean_square_length for s in shapes], weights=rows),
    )
