"""A worker's share of the rows. It keeps its own numbers for features, and translates vectors."""

import threading
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from margrave.cluster import worker
from margrave.cluster.arrays import Pile
from margrave.cluster.crew import Desk
from margrave.cluster.files import naming_lines
from margrave.data.block import tags_of
from margrave.data.dataset import ResidentDataset, Shape
from margrave.data.labels import Classes, lane_count
from margrave.data.loading import Loader, Stream, TrainingSet
from margrave.data.text.formats import TextFormat
from margrave.data.weighting import Tally, Weighting
from margrave.errors import OptionError
from margrave.options import Options
from margrave.solvers import plan
from margrave.training import online
from margrave.training.run import Run

AVERAGING_COPIES = 8  # of an online learner's state: with the sums that it sends and receives


class Survey(NamedTuple):
    """What a shard holds. Its labels are spellings, or the values of an array."""

    shape: Shape
    resident: bool
    ids: np.ndarray
    width: int
    labels: list[str] | np.ndarray
    tally: Tally


class _NoRows(Exception):
    pass


class _ShardLoader(Loader):
    """Leaves each label as its own class, since only all shards together know the classes."""

    spellings: list[str] | None = None
    found: tuple[list[str] | np.ndarray, Tally]

    def _load_stream(self, stream: Stream) -> TrainingSet:
        chunks = iter(stream.chunks)
        if (first := next(chunks, None)) is None:
            raise _NoRows
        return super()._load_stream(stream._replace(chunks=chain([first], chunks)))

    def _refuse_qids(self, present: bool) -> None:
        if present and self.options.task is None:
            raise OptionError(
                f"{self.name} has qids, and a cluster cannot rank; ignore them with --task classify"
            )

    def _classes_of(self, spellings: list[str]) -> tuple[Classes, np.ndarray]:
        self.spellings = spellings
        return super()._classes_of(spellings)

    def _weigh(
        self, classes: Classes, class_of_label: np.ndarray, tally: Tally, rows: int
    ) -> Weighting:
        if self.options.task == "regress":  # needs no agreement, but this shard may lack weight
            some = tally if tally.weights.any() else tally._replace(weights=tally.rows)
            weighting = super()._weigh(classes, class_of_label, some, rows)
            self.found = [], tally._replace(squares=weighting.unit**2 * tally.weights.sum())
            return weighting
        own = np.arange(len(class_of_label), dtype=np.float32)
        tally = tally.plus(Tally(0 * own, 0 * own, 0.0))  # with an entry for every label
        self.found = classes.values if self.spellings is None else self.spellings, tally
        multilabel = self.options.task == "multilabel"
        return Weighting(classes, tally.rows, own, 1 + 0 * own, tally.heaviest, 1.0, multilabel)


class Shard:
    loaded: TrainingSet

    def __init__(self, desk: Desk, options: Options, neighbours: int) -> None:
        budget, disk = (
            worker.budget(options.memory, neighbours, bool(options.label)),
            worker.disk(options.work_dir),
        )
        self.run = Run(options, desk, budget, options.threads or worker.threads(), disk)
        self.pile = Pile(disk)
        self.solving: Any = None  # the state of whichever scheme is at work
        self.turn = threading.Lock()

    def load(self, sources: list[str], text_format: TextFormat | None) -> Survey | None:
        """Read some sources, or else the pile."""
        run = self.run
        loader = _ShardLoader(
            run.options, run.budget, run.disk, run.threads, run.progress, self._solver_bytes
        )
        loader.text_format = text_format
        if not (sources or self.pile.rows):
            return None
        try:
            with naming_lines(sources):
                given = (sources, None, None) if sources else self.pile.joined()
                self.loaded = loaded = loader.load(*given)
        except _NoRows:
            return None
        self.pile = Pile(run.disk)
        resident = isinstance(loaded.data, ResidentDataset)
        return Survey(loaded.data.shape, resident, loaded.columns.ids, loaded.width, *loader.found)

    def _solver_bytes(self, shape: Shape, classes: int) -> int:
        """Other shards may have more classes, so this leaves room for a whole tile."""
        run = self.run
        lanes = max(lane_count(classes, run.options.task), plan.NEWTON_LANES)
        if run.options.solver == "online":
            state = AVERAGING_COPIES * online.learner_bytes(run, shape.features, lanes)
            return 16 * shape.rows + min(state, run.budget.spare * 2 // 3)
        options = replace(run.options, solver="newton")
        return plan.resident_bytes(shape, lanes, options, run.threads, run.budget.spare)

    def agree(self, weighting: Weighting, places: np.ndarray, features: int) -> None:
        """Take up the whole's classes, and the place of each own id among its `features`."""
        data, columns = self.loaded.data, self.loaded.columns
        self.features = features
        self.own = np.append(columns.positions, columns.features).astype(np.intp)  # bias last
        self.shared = np.append(places, features).astype(np.intp)
        if self.run.options.task == "regress":
            return
        if isinstance(data, ResidentDataset):
            block = data.block
            labels = tags_of(block) or block.classes[: block.length].astype(np.int32)
            data.block = weighting.block(block.rows, labels, block.weights[: block.length])
        else:
            data.weighting = weighting  # type: ignore[attr-defined]
        self.loaded = self.loaded._replace(weighting=weighting)

    def taken(self, whole: np.ndarray) -> np.ndarray:
        """An array by the whole's features, as one by this shard's."""
        places = np.zeros(self.loaded.columns.features + 1, np.intp)
        places[self.own] = self.shared  # other features are all zero here, so any value serves
        return whole.take(places, axis=0)

    def given(self, own: np.ndarray) -> np.ndarray:
        """The reverse of `taken`, with zeros for the features that this shard lacks."""
        whole = np.zeros((self.features + 1, *own.shape[1:]), own.dtype)
        whole[self.shared] = own.take(self.own, axis=0)
        return whole

    def by_feature(self, ids: np.ndarray) -> np.ndarray:
        """A number for each of the sorted ids here, as one for each feature here."""
        table = np.zeros(self.loaded.columns.features, np.uint32)
        table[self.loaded.columns.positions] = ids
        return table


def start(desk: Desk, options: Options, neighbours: int) -> tuple[int, int]:
    """Returns the spare memory and the threads."""
    desk.held = shard = Shard(desk, options, neighbours)
    return shard.run.budget.spare, shard.run.threads


def load(desk: Desk, sources: list[str], text_format: TextFormat | None, *_: Any) -> Survey | None:
    return desk.held.load(sources, text_format)


def agree(desk: Desk, weighting: Weighting, places: np.ndarray, features: int) -> None:
    desk.held.agree(weighting, places, features)


def disk_traffic(desk: Desk) -> tuple[int, int]:
    return desk.held.run.disk.bytes_read, desk.held.run.disk.bytes_written
