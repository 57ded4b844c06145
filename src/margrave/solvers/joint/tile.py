"""All classes as the one lane of a tile, so that the binary solvers' drivers can steer them.

Drivers see the weights as one column. Kernels see [groups, features + 1] vectors: a group holds up
to 32 classes, and is laid out as the weights of a binary tile, which the rows' methods take.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from margrave.data.dataset import Shape
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.simd import vectors
from margrave.solvers.joint.losses import Slate
from margrave.solvers.problem import Tile
from margrave.threads import useful_threads

ONLY_LANE = np.zeros(1, np.int64)

_WIDEST = 32
_ROW_WORK = 30  # a row's loss costs as much as so many entries


class Layout(NamedTuple):
    classes: int
    groups: int
    width: int

    @classmethod
    def of(cls, classes: int) -> "Layout":
        width = min(_WIDEST, 1 << (classes - 1).bit_length())
        if -classes % width >= _WIDEST // 2:  # half-width groups leave fewer lanes empty
            width //= 2
        return cls(classes, -(-classes // width), width)

    @property
    def lanes(self) -> int:
        return self.groups * self.width

    def weight_bytes(self, shape: Shape, dtype: DTypeLike) -> int:
        return footprint((shape.features + 1) * self.lanes * np.dtype(dtype).itemsize)

    def parts(self, shape: Shape, threads: int) -> int:
        """The threads that are worth sharing rows over, when each has its own sum."""
        work = shape.entries + _ROW_WORK * shape.rows - 4 * shape.features
        return useful_threads(threads, self.groups * work)


class JointTile(Tile):
    """Its problem has one lane, but answers for all classes."""

    @property
    def layout(self) -> Layout:
        return Layout.of(len(self.problem.answers.biases))

    def useful_parts(self) -> int:
        return self.layout.parts(self.problem.data.shape, self.problem.threads)

    def dual_width(self) -> int:
        return self.layout.lanes

    def per_feature(self) -> np.ndarray:
        size = (self.problem.data.shape.features + 1) * self.layout.lanes
        return aligned_zeros((size, 1), self.dtype)

    def by_group(self, column: np.ndarray) -> Any:
        """[groups, features + 1] vectors."""
        return vectors(column.reshape(self.layout.groups, -1, self.layout.width))

    def by_row(self, state: np.ndarray) -> Any:
        """[rows, groups] vectors."""
        return vectors(state.reshape(len(state), *self.layout[1:]))

    def slate(self) -> Slate:
        classes, groups, width = self.layout
        arrays = aligned_zeros((len(Slate._fields), groups, width), self.dtype)
        numbers = np.arange(groups * width).reshape(groups, width)
        arrays[0] = np.where(numbers < classes, numbers, -1)
        return Slate(*map(vectors, arrays))

    def show(self, going_on: bool = True) -> None:
        """Watchers of passes follow one lane for each class, which this tile does not have."""

    def load(self) -> None:
        weights, width = self.by_group(self.weights), self.layout.width
        for number in range(self.layout.classes):
            self.problem.answers.get(number, weights[number // width, :, number % width])

    def save(self, objectives: np.ndarray, bounds: np.ndarray) -> None:
        problem, (classes, _, width) = self.problem, self.layout
        np.fmax(problem.bounds, bounds, out=problem.bounds)
        if objectives[0] < problem.objectives[0]:
            problem.objectives[:] = objectives
            for group, weights in enumerate(np.asarray(self.by_group(self.weights))):
                lanes = np.arange(group * width, min((group + 1) * width, classes))
                problem.answers.put(lanes, weights, lanes % width)
