"""The problem that solvers share, the lanes that they work on, and the answer that they fill in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import DTypeLike

from margrave.data.block import Block
from margrave.data.dataset import Dataset
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.losses import Loss
from margrave.kernels.memory import aligned_zeros
from margrave.kernels.simd import Vector, vectors
from margrave.progress import Progress
from margrave.solvers.answers import Answers
from margrave.solvers.labelling import Labelling, LaneBits, ManyClasses, OneClass
from margrave.threads import useful_threads

if TYPE_CHECKING:
    from margrave.solvers.checkpoint import Checkpoint


class Terms(NamedTuple):
    """How a row enters the problems of a tile's lanes."""

    loss: Loss
    C: float
    bias: float  # the constant feature, or 0 for none
    labelling: Labelling
    table: Any  # the lanes' parameters, for the labelling

    def label(self, block: Block, row: Any) -> Vector:
        return simd.like(self.table, block.classes[uint64(row)])

    def sign(self, block: Block, row: Any) -> Vector:
        """y in each lane."""
        return self.labelling.sign(self.label(block, row), self.table)

    def cost(self, block: Block, row: Any) -> Vector:
        """c in each lane."""
        cost = self.labelling.cost(self.label(block, row), self.table, self.C)
        return cost * block.weights[uint64(row)]


@dataclass
class Problem:
    """One binary problem for each lane, and the best that is known of each."""

    data: Dataset
    positives: np.ndarray  # each lane's positive class
    positive_share: np.ndarray  # and its share of the rows
    answers: Answers
    loss: Loss
    C: float
    bias: float  # the constant feature, or 0; answers hold its weight
    tol: float
    most_passes: int | None
    seed: int
    threads: int
    progress: Progress
    checkpoint: "Checkpoint | None"
    labelling: Labelling = field(default_factory=OneClass)
    parameters: tuple[np.ndarray, ...] = ()  # further ones for the labelling, each by lane
    unit: float = 1.0  # a typical |margin| at w = 0
    warm: bool = False  # the answers hold weights to start from
    newton_kit: Any = None  # a `plan.NewtonKit`, if the rows are on other machines
    prepare: Callable[[Any], None] | None = None  # may give a new tile of dual descent a start

    objectives: np.ndarray = field(init=False)  # of the answers
    bounds: np.ndarray = field(init=False)  # dual values: no weights do better
    passes: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        lanes = len(self.positives)
        self.objectives, self.bounds = np.full(lanes, np.inf), np.zeros(lanes)
        self.passes = np.zeros(lanes, np.int64)
        self._latest_gaps, self._rows_swept = np.ones(lanes), 0.0

    def gaps(self) -> np.ndarray:
        return relative_gaps(self.objectives, self.bounds)

    def passes_left(self, lanes: np.ndarray) -> float:
        return (self.most_passes or np.inf) - int(self.passes[lanes].max())

    def report(self, lanes: np.ndarray, gaps: np.ndarray, passes: int, rows: float) -> None:
        """Count passes of some lanes, and show their gaps, which may be estimates."""
        self.passes[lanes] += passes
        latest = self._latest_gaps
        latest[lanes] = gaps
        finished = int(np.count_nonzero(latest <= self.tol))
        self._rows_swept += rows * len(lanes) / len(latest)
        self.progress.training(
            int(self.passes.max()), float(latest.max()), finished, len(latest), self._rows_swept
        )


def relative_gaps(objectives: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """(primal − dual) / primal, from 0 to 1. An objective of 0 is the least there is."""
    return np.maximum((objectives != 0) - np.maximum(bounds, 0) / np.maximum(objectives, 1e-300), 0)


class Tile:
    """Lanes that are solved together, with weights [features + 1, width]; the last is the bias.

    The width is a power of two. Lanes past the real ones never learn, so their weights stay zero.
    """

    kind: str
    part_cost = 4  # in entries for each feature, since each part has its own sum
    remembered: tuple[str, ...]  # the attributes that a checkpoint holds, beside the row state

    def __init__(self, problem: Problem, lanes: np.ndarray, width: int, dtype: DTypeLike) -> None:
        self.problem, self.lanes, self.width, self.dtype = problem, lanes, width, dtype
        self.parts = self.useful_parts()
        self.real = np.arange(width) < len(lanes)
        self.view: Callable[[Block], Block] = lambda block: block  # as the kernels take it
        table = [self.padded(values[lanes]) for values in (problem.positives, *problem.parameters)]
        if isinstance(problem.labelling, ManyClasses):
            self.view = LaneBits(lanes, len(problem.positives), problem.data.shape.rows)
            table[0] = 0.5 ** np.arange(1, width + 1)
        known = problem.loss, problem.C, float(problem.bias), problem.labelling
        self.terms = Terms(*known, vectors(np.array(table, dtype)))
        self.weights = self.per_feature()

    def useful_parts(self) -> int:
        """Rows are split over threads where tiles are too few, or large enough to wait for."""
        problem, shape = self.problem, self.problem.data.shape
        work = shape.entries + 8 * shape.rows - self.part_cost * shape.features
        crowded = len(problem.positives) >= problem.threads * len(self.lanes)
        return useful_threads(problem.threads, work // 20 if crowded else work)

    def dual_width(self) -> int:
        """How many dual variables a row has."""
        return self.width

    def padded(self, values: np.ndarray) -> np.ndarray:
        padded = np.zeros(self.width, values.dtype)
        padded[: len(values)] = values
        return padded

    def vector(self, values: np.ndarray) -> Any:
        """One value for each lane, as a kernel takes them."""
        return vectors(values.astype(self.dtype)[None])

    def per_feature(self) -> np.ndarray:
        return aligned_zeros((self.problem.data.shape.features + 1, self.width), self.dtype)

    def inner(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each lane's inner product, in float64."""
        products = np.empty((1, self.width))
        _inner(vectors(first), vectors(second), vectors(products))
        return products[0]

    def load(self) -> None:
        """Start from the problem's answers."""
        for slot, lane in enumerate(self.lanes):
            self.problem.answers.get(lane, self.weights[:, slot])

    def row_state(self, changing: bool) -> Iterable[np.ndarray]:
        """The parts of the row state that cannot be computed from the weights."""
        raise NotImplementedError

    def show(self, going_on: bool = True) -> None:
        def weights() -> tuple[np.ndarray, np.ndarray]:
            return self.weights[:-1], self.weights[-1] * self.problem.bias

        passes = self.problem.passes[self.lanes]
        self.problem.progress.passed(self.lanes, passes, weights if going_on else None)

    def remember(self) -> None:
        self.show()
        if checkpoint := self.problem.checkpoint:
            checkpoint.save(self.kind, self.lanes, self._memories(), self.row_state(False))

    def resume(self) -> None:
        """Take up the state that `remember` left in an earlier run, if any."""
        self.show()
        if checkpoint := self.problem.checkpoint:
            found = checkpoint.restore(
                self.kind, self.lanes, self._memories(), self.row_state(True)
            )
            for name, value in found.items():
                if name == "passes":
                    self.problem.passes[self.lanes] = value
                elif not value.ndim:  # arrays were filled in place
                    setattr(self, name, value.item())

    def _memories(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in self.remembered}
        return named | {"passes": self.problem.passes[self.lanes]}

    def round_weights(self, lanes: np.ndarray) -> None:
        """Round the lanes of a mask to float32."""
        np.copyto(self.weights, self.weights.astype(np.float32), where=lanes)

    def save(self, objectives: np.ndarray, bounds: np.ndarray) -> None:
        """Record the weights where they beat the best known. They must be exact in float32."""
        problem, lanes, count = self.problem, self.lanes, len(self.lanes)
        problem.bounds[lanes] = np.fmax(problem.bounds[lanes], bounds[:count])
        better = np.flatnonzero(objectives[:count] < problem.objectives[lanes])
        problem.objectives[lanes[better]] = objectives[better]
        problem.answers.put(lanes[better], self.weights, better)
        self.show(going_on=False)


@kernel
def _inner(first: Any, second: Any, products: Any) -> None:
    firsts, seconds = simd.packed(first), simd.packed(second)
    totals = simd.double(simd.like(firsts, 0))
    for pack in range(uint64(len(firsts))):
        totals += simd.double(firsts[pack]) * seconds[pack]
    total = simd.fold(totals, products)
    for feature in range(len(firsts) * simd.width(firsts) // simd.width(first), len(first)):
        total += simd.double(first[uint64(feature)]) * second[uint64(feature)]
    products[0] = total
