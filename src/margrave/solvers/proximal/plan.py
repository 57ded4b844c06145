"""Choosing how to model the losses, and how many lanes to solve together."""

from collections.abc import Callable
from functools import partial

import numpy as np

from margrave.data.dataset import Job, JobSize, Shape
from margrave.data.store.streamed import StreamedDataset
from margrave.kernels.memory import footprint
from margrave.options import Options
from margrave.solvers import hessian
from margrave.solvers.plan import no_room
from margrave.solvers.problem import Problem
from margrave.solvers.proximal import columns, gram, newton, products
from margrave.solvers.proximal.objective import ProximalTile
from margrave.solvers.tiling import NEWTON_LANES, Tiling, deal, fit

_GRAM_FEATURES = 256, 1500  # up to the first a Gram matrix is always better; past the second never
_VECTORS = 3  # weights, gradient and direction; beside them, a partial sum or a copy for a thread
_ROW_BYTES = 20  # in each lane: a margin, its slope and a label
_WANTED_ENTRIES = 1 << 19  # in a lane's copy; tiles are narrowed to make room for so many

ModelOf = Callable[[ProximalTile], newton.Model]


def resident_bytes(shape: Shape, lanes: int, options: Options, threads: int, spare: int) -> int:
    """The room that solving wants if the rows are in memory, as in `solvers.plan`."""
    groups, width = deal(np.arange(lanes), NEWTON_LANES, NEWTON_LANES, threads)
    tiles, size = min(threads, len(groups)), _sizer(shape, threads)(width)
    weights = tiles * size.own + 4 * lanes * shape.features
    return tiles * size.per_row * shape.rows + min(max(weights, spare // 8), spare * 2 // 3)


def solve(problem: Problem, options: Options) -> str:
    """Fill in the problem's answers. Returns the solver's name."""
    tiling, model_of = _choose(problem)
    evenly_costed = not (options.class_weight or options.positive_weight)

    def job(group: np.ndarray) -> Job:
        tile = ProximalTile(problem, group, tiling.width, options.l1_share)
        if problem.warm:
            tile.load()
        elif problem.bias and evenly_costed and model_of is not gram.Gram:
            tile.weights[-1] = tile.padded(_first_biases(problem, options.loss)[group])
        yield from newton.solve(tile, model_of(tile))

    problem.data.run(list(map(job, tiling.groups)), tiling.size, problem.threads)
    return "newton"


def _first_biases(problem: Problem, loss: str) -> np.ndarray:
    """The best weight for a bias that stands alone, where the penalty hardly holds it back.

    Without it, the first working set would be the most frequent features.
    """
    rows = problem.data.shape.rows
    share = np.clip(problem.positive_share, 0.5 / rows, 1 - 0.5 / rows)
    score = np.log(share / (1 - share)) if loss == "logistic" else 2 * share - 1
    return score / problem.bias * (problem.C * rows * problem.bias > 100)


def _choose(problem: Problem) -> tuple[Tiling, ModelOf]:
    shape, threads = problem.data.shape, problem.threads
    tiled = partial(fit, problem, np.arange(len(problem.positives)), NEWTON_LANES, NEWTON_LANES)
    if _has_few_features(shape) and (tiling := tiled(_sizer(shape, threads))):
        return tiling, gram.Gram
    for entries in [_wanted_entries(shape) >> halvings for halvings in range(4)] + [0]:
        if tiling := tiled(partial(_columns_size, shape, threads, entries)):
            return _with_most_entries(problem, tiling, entries)
    raise no_room(problem, _columns_size(shape, threads, 0, 1))


def _with_most_entries(problem: Problem, tiling: Tiling, entries: int) -> tuple[Tiling, ModelOf]:
    """Give the copies more room, so long as no fewer tiles run at once."""
    data, (groups, width, size) = problem.data, tiling
    busy, most = min(problem.threads, len(groups)), columns.most_entries(data.shape)
    wanted = 2 * len(groups) if isinstance(data, StreamedDataset) else busy  # a half is for caching
    entries = max(entries, _product_bytes(data.shape, width) // columns.entry_bytes(width))
    while entries < most:
        larger = _columns_size(data.shape, problem.threads, min(2 * entries, most), width)
        if data.at_once(larger, busy) < wanted:
            break
        entries, size = 2 * entries, larger
    return Tiling(groups, width, size), partial(columns.Columns, room=min(entries, most))


def _has_few_features(shape: Shape) -> bool:
    """Whether a sweep over a Gram matrix costs less than one over the entries."""
    return shape.features <= np.clip(shape.entries**0.5, *_GRAM_FEATURES)


def _wanted_entries(shape: Shape) -> int:
    return min(columns.most_entries(shape), _WANTED_ENTRIES + 2 * shape.features)


def _sizer(shape: Shape, threads: int) -> Callable[[int], JobSize]:
    """The size of a tile by its width, with the model that suits the data."""
    if _has_few_features(shape):
        return partial(_gram_size, shape, threads)
    return partial(_columns_size, shape, threads, _wanted_entries(shape))


def _gram_size(shape: Shape, threads: int, width: int) -> JobSize:
    own = (_VECTORS + threads) * _vector_bytes(shape, width) + gram.gram_bytes(
        shape, width, threads
    )
    return JobSize(own, width * (_ROW_BYTES + hessian.ROW_BYTES))


def _columns_size(shape: Shape, threads: int, entries: int, width: int) -> JobSize:
    """The copies make way for the vectors of `products`."""
    own = (_VECTORS + threads) * _vector_bytes(shape, width) + columns.set_bytes(shape, width)
    own += max(entries * columns.entry_bytes(width), _product_bytes(shape, width))
    return JobSize(own, width * _ROW_BYTES)


def _product_bytes(shape: Shape, width: int) -> int:
    return products.VECTORS * _vector_bytes(shape, width)


def _vector_bytes(shape: Shape, width: int) -> int:
    return footprint((shape.features + 1) * width * 8)
