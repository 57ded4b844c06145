"""What every kind of training shares: its options, its resources, and the model's records."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from margrave.data.budget import Budget
from margrave.data.dataset import Shape
from margrave.data.disk import Disk
from margrave.data.labels import lane_count
from margrave.data.loading import Loader, TrainingSet
from margrave.errors import OptionError
from margrave.kernels.memory import footprint
from margrave.model import Certificate, Model, load
from margrave.options import ONLINE_SETTINGS, Options
from margrave.progress import Progress
from margrave.solvers.answers import Answers, WeightFile, WeightTable
from margrave.threads import available_cores

if TYPE_CHECKING:
    from margrave.solvers.checkpoint import Checkpoint


@dataclass
class Run:
    options: Options
    progress: Progress
    budget: Budget
    threads: int
    disk: Disk
    validation: Any = None
    start: Model | None = None  # whose weights an exact solver begins with
    resumed: Model | None = None
    then_test: bool = False  # the budget must also hold the scoring that follows
    ignore_id_zero: bool = False  # in the rows that are validated or tested
    stop_reading: Callable[[], None] | None = None  # set while that would end a run with a model
    awaiting_rows: bool = False  # a DataError raised now would leave the learner whole
    warns: bool = True  # if it stops short of the tolerance
    checkpoint: "Checkpoint | None" = None
    cluster: Any = None  # an address, local:N or a Client
    started: float = field(default_factory=time.perf_counter)

    @classmethod
    def of(
        cls, given: Mapping[str, Any], progress: Progress, validation: Any = None,
        resume: Any = None, whole_process: bool = False, cluster: Any = None,
    ) -> "Run":  # fmt: skip
        """A command's budget bounds its `whole_process`; otherwise, what training adds."""
        resumed = resume if resume is None or isinstance(resume, Model) else load(resume)
        options = Options.named(resumed_options(given, resumed) if resumed else given)
        if validation is not None and options.solver != "online":
            raise OptionError("validation is an option of the solver online")
        tables = bool(options.label or (resumed and resumed.schema and resumed.schema.label))
        budget = Budget.of(options.memory, whole_process, tables)
        disk = Disk(options.work_dir if cluster is None else None)  # else it is the workers'
        threads = options.threads or available_cores()
        parts = options, progress, budget, threads, disk, validation
        return cls(*parts, resumed=resumed, cluster=cluster)

    def at(self, C: float) -> "Run":
        return replace(self, options=replace(self.options, C=C))

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        """Hold the checkpoint's folder, if there is one."""
        if not self.options.checkpoint:
            yield
            return
        from margrave.solvers.checkpoint import Checkpoint

        self.checkpoint = Checkpoint(self.options.checkpoint, self.options.recorded())
        with closing(self.checkpoint):
            if earlier := self.checkpoint.earlier:  # their defaults change, and shape the state
                self.budget = self.budget.with_spare(earlier["memory"])
                self.threads = earlier["threads"]
            yield

    def loader(self, solver_bytes: Callable[[Shape, int], int] = lambda *_: 0) -> Loader:
        """`solver_bytes` gives the room that solving in memory takes, for so many classes."""
        loader = Loader(
            self.options, self.budget, self.disk, self.threads, self.progress, solver_bytes
        )
        if self.resumed:
            loader.known, loader.text_format = self.resumed.classes, self.resumed.text_format
        return loader

    def load(
        self, data: Any, y: Any, weights: Any, solver_bytes: Callable[[Shape, int], int]
    ) -> TrainingSet:
        loaded = self.loader(solver_bytes).load(data, y, weights)
        if self.then_test:
            self.check_room_to_test(self.scoring_bytes(loaded))
        self.progress.loaded(loaded.columns.positions)
        return loaded

    @property
    def held_out_reading(self) -> dict[str, Any]:
        """How `Model.evaluate` reads the rows that are validated or tested, within the budget."""
        return {
            "threads": self.budget.reading_threads(self.threads),
            "chunk_bytes": self.budget.piece_bytes,
            "ignore_id_zero": self.ignore_id_zero,
            **self.options.for_held_out,
            "cluster": self.cluster,
        }

    def check_room_to_test(self, needed: int) -> None:
        if self.then_test and needed > self.budget.spare * 3 // 4:
            raise self.budget.refusal(needed, "--test, which holds all the weights at once")

    def scoring_bytes(self, loaded: TrainingSet) -> int:
        from margrave.prediction import scoring_bytes

        lanes = lane_count(len(loaded.weighting.classes), self.options.task)
        return scoring_bytes(loaded.data.shape, loaded.width, lanes, self.budget.piece_bytes)

    def answers(self, positions: np.ndarray, lanes: int, room: int, bias_at: int = -1) -> Answers:
        """A place for all lanes' weights: in memory if they take no more than `room`."""
        if footprint(4 * lanes * len(positions)) > max(room, 0):
            return WeightFile(positions, lanes, bias_at, self.disk.temporary())
        return WeightTable(positions, lanes, bias_at)

    def certificate(self, out_of_core: bool, **found: Any) -> Certificate:
        return Certificate(
            seconds=time.perf_counter() - self.started,
            out_of_core=out_of_core,
            bytes_read=self.disk.bytes_read,
            bytes_written=self.disk.bytes_written,
            **found,
        )


def resumed_options(given: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The options of a run that goes on from a model. Its settings hold where none is given."""
    if model.task == "rank" or model.crosses:
        raise OptionError("a ranker, or a model with cross products, cannot be resumed")
    if model.task != "classify":
        raise OptionError(
            f"a model for the task {model.task} cannot be resumed, since the solver online "
            "only classifies; train it again on all the rows"
        )
    if given.get("solver", "online") != "online":
        raise OptionError("resume is an option of the solver online")
    kept = {name: model.options[name] for name in ONLINE_SETTINGS if name in model.options}
    options = {**kept, **given, "solver": "online"}
    for name, value in kept.items() if model.state else ():
        if getattr(Options.named(options), name) != value:
            raise OptionError(
                f"the model was learned with {name} {value}, and its state suits no other; "
                "only a model without state can be resumed with new settings"
            )
    return options
