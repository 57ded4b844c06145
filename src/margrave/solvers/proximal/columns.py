"""The model for many features: coordinate descent on a copy of the entries that matter.

Each lane copies its *working set* of features (those with weight, and those nearest to gaining
some) from the rows that have curvature, scaled so that ∇²L = ZᵀZ. A curvature below a floor is
rounded at random to zero or to the floor, which leaves some rows for each feature.

The bias meets every row, which would slow descent down. It therefore moves along with each
weight, to where it is best again; that is descent on centred columns, and they stay sparse.

The certificate needs slopes far more exact than the objective does, and plain descent crawls to
them. So each sweep starts ahead by a momentum, which is dropped when a sweep turns against it
(O'Donoghue and Candès, 2015).
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.dataset import Shape, Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.memory import mapped
from margrave.kernels.random import draw, shuffle, subkey
from margrave.kernels.simd import packed, repeat, vectors
from margrave.solvers.derivatives import BATCH, Part, add_folded
from margrave.solvers.proximal import products
from margrave.solvers.proximal.objective import ProximalTile, coordinate_minimum

_NEAR = 0.9  # a feature is a candidate when its slope is this share of r
_LEAST_FEATURES, _GROWTH = 64, 3  # a working set has up to the first + the second × support
_ROWS_PER_FEATURE, _LEAST_ROWS_PER_FEATURE = 20, 3
_LEAST_ROWS = 1000
_ROUGH_STEPS = 3  # after these the samples grow
_THINNED_STEPS = 12  # and after these, one that is thinned to fit gives way to `products`
_MOST_COPIES = 3
_FILLING = 0.8  # a copy that overflows is made anew, to fill this share of the room
_FORCING = 2e-2  # the share of the first sweep's gain at which descent stops
_MOST_SWEEPS = 200
_ENTRIES_AT_ONCE = 50_000_000  # swept between chances to stop
_LEAST_CENTRED = 1e-4  # of a column's curvature; a column with less is nearly the bias's


def entry_bytes(lanes: int) -> int:
    """For each entry of room: a copy by rows in each lane, one by columns, and a row's sums."""
    return 8 * lanes + 24


def set_bytes(shape: Shape, lanes: int) -> int:
    """The most that working sets take: two lists in each lane, and the model of one."""
    return (8 * lanes + 88) * (shape.features + 1)


def most_entries(shape: Shape) -> int:
    """What a copy of everything takes, with room to try one more row."""
    return min(shape.entries + shape.rows, 1 << 31) + shape.features + 2


@kernel
def _list_candidates(
    weights: Any, gradient: Any, floors: Any, flags: np.ndarray, marks: Any, listed: np.ndarray,
    counts: np.ndarray,
) -> None:  # fmt: skip
    """List each lane's features that have weight or a slope above its floor. `marks` is `flags`."""
    for feature in range(uint64(len(weights) - 1)):
        slope = simd.where(weights[feature] != 0, 1e300, abs(gradient[feature]))
        if simd.any_of(slope > floors[0]):
            marks[0] = slope - floors[0]
            for lane in range(uint64(len(counts))):
                listed[lane, uint64(counts[lane])] = feature
                counts[lane] += flags[0, lane] > 0


@kernel
def _add_curvatures(part: Part, sums: Any) -> None:
    mass = simd.like(packed(sums), 0)
    first, end = part.packs(part.start, part.stop)
    for pack in range(first, end):
        mass += part.curvatures(pack)
    add_folded(sums, 0, mass)


class _Copies(NamedTuple):
    """Each lane's Z, by rows. A row starts with an entry in column 0, which is the bias's."""

    places: np.ndarray  # [lanes, features]: each feature's column, or 0
    columns: np.ndarray  # [lanes, room]
    values: np.ndarray
    entries: np.ndarray  # how many, with those that found no room
    rows: np.ndarray


@kernel
def _copy_rows(
    part: Part, floors: Any, unit: float, key: int, roots: np.ndarray, copies: _Copies
) -> None:
    """Add a part's sampled rows, in units of curvature. `roots` is part.scales."""
    rows, floor, room = part.block.rows, repeat(floors[0]), copies.columns.shape[1]
    for start in range(part.start, part.stop, BATCH):
        first, end = part.packs(start, start + BATCH)
        for pack in range(first, end):
            curvature, chance = part.curvatures(pack), (draw(key, pack) + 0.5) * 2.0**-32
            kept = simd.where(curvature > chance * floor, simd.maximum(curvature, floor), 0)
            packed(part.scales)[pack - first] = simd.sqrt(kept * (1 / unit))
        for lane in range(uint64(len(copies.entries))):
            places, columns, values = copies.places[lane], copies.columns[lane], copies.values[lane]
            count, listed = copies.entries[lane], 0
            for at in range(uint64(min(BATCH, part.stop - start))):
                part.listed[uint64(listed)] = at
                listed += roots[at, lane] > 0
            for at in part.listed[:listed]:
                root = np.float32(roots[at, lane])
                begin, stop = rows.span(start + at)
                first_free = free = uint64(min(count, room - 1 - int(stop - begin)))
                columns[free], values[free] = 0, root
                free += uint64(1)
                for position in range(begin, stop):
                    feature, value = rows.entry(start + at, position)
                    column = places[feature]
                    columns[free], values[free] = column, root * value
                    free += uint64(column != 0)
                count += int(free - first_free)
            copies.entries[lane] = count
            copies.rows[lane] += listed


@inline
def _extrapolate(values: np.ndarray, last: np.ndarray, momentum: float) -> None:
    for at in range(uint64(len(values))):
        values[at], last[at] = values[at] + momentum * (values[at] - last[at]), values[at]


class _Columns(NamedTuple):
    """One lane's model, at a point that moves towards its minimum. Column 0 is the bias's."""

    l1: float
    shift: float
    first_bias: float
    point: np.ndarray  # w + d
    slopes: np.ndarray  # of the smooth part, but for what `sums` and the bias's move add
    squares: np.ndarray  # the diagonal of ZᵀZ
    crosses: np.ndarray  # its row for the bias
    ends: np.ndarray
    order: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    sums: np.ndarray  # Z·d, without the bias
    last_sums: np.ndarray  # these three are as the sweep before left them
    last_point: np.ndarray
    last_slopes: np.ndarray
    streak: np.ndarray  # the count of sweeps since the momentum was dropped

    def fill(self, columns: np.ndarray, values: np.ndarray, bias: float, missed: float) -> None:
        """Turn a copy by rows into columns. `missed` is the square of one that sampling emptied."""
        ends, row = self.ends, -1
        for column in columns:
            ends[column + 1] += 1
        for column in range(1, len(ends)):
            ends[column] += ends[column - 1]
        for at in range(uint64(len(columns))):
            column = columns[at]
            row += column == 0
            self.rows[ends[column]], self.values[ends[column]] = row, values[at]
            ends[column] += 1
        for column in range(len(self.point)):
            square = cross = 0.0
            for at in range(uint64(ends[column - 1] if column else 0), uint64(ends[column])):
                value = np.float64(self.values[at])
                square += value * value
                cross += value * self.values[self.rows[at]]
            self.squares[column] = missed if square == 0 and self.slopes[column] != 0 else square
            self.crosses[column] = bias * cross
        self.squares[0] *= bias * bias
        for row in range(ends[0]):
            self.sums[row] = self.last_sums[row] = 0

    def run_ahead(self) -> None:
        """The slopes and sums are linear in the point, so they move along with it."""
        momentum, rows = self.streak[0] / (self.streak[0] + 3), self.ends[0]
        _extrapolate(self.point, self.last_point, momentum)
        _extrapolate(self.slopes, self.last_slopes, momentum)
        _extrapolate(self.sums[:rows], self.last_sums, momentum)

    def product(self, column: Any) -> float:
        at, stop = uint64(self.ends[column - 1]), uint64(self.ends[column])
        even = odd = 0.0
        while at + uint64(1) < stop:
            even += self.values[at] * self.sums[self.rows[at]]
            odd += self.values[at + uint64(1)] * self.sums[self.rows[at + uint64(1)]]
            at += uint64(2)
        return even + odd + (self.values[at] * self.sums[self.rows[at]] if at < stop else 0.0)

    def sweep(self, key: int) -> float:
        """Minimise along each weight in turn. Returns about twice the gain."""
        point, slopes, l1 = self.point, self.slopes, self.l1
        stiffness = self.squares[0] + self.shift
        gain = stiffness * self.move_bias(stiffness) ** 2
        onward = 0.0
        shuffle(self.order, key)
        for column in self.order:
            weight, cross = point[column], self.crosses[column]
            slope = slopes[column] + self.product(column) + cross * (point[0] - self.first_bias)
            if weight == 0 and abs(slope) <= l1:
                continue
            plain = self.squares[column] + self.shift
            curvature = max(plain - cross * cross / stiffness, _LEAST_CENTRED * plain)
            best = coordinate_minimum(weight, slope, curvature, l1)
            if not (point[0] - (best - weight) * cross / stiffness) * point[0] > 0:
                best, curvature = coordinate_minimum(weight, slope, plain, l1), plain
            point[column], move = best, best - weight
            for at in range(uint64(self.ends[column - 1]), uint64(self.ends[column])):
                self.sums[self.rows[at]] += move * self.values[at]
            slopes[column] += self.shift * move
            slopes[0] += cross * move
            self.move_bias(stiffness)
            gain += curvature * move * move
            onward += curvature * move * (best - self.last_point[column])
        self.streak[0] = self.streak[0] + 1 if onward > 0 else 0
        return gain

    def move_bias(self, stiffness: float) -> float:
        bias = self.point[0]
        self.point[0] = coordinate_minimum(bias, self.slopes[0], stiffness, self.l1)
        self.slopes[0] += stiffness * (self.point[0] - bias)
        return self.point[0] - bias


@kernel
def _fill(model: _Columns, copy: Any, bias: float, missed: float) -> None:
    model.fill(copy[0], copy[1], bias, missed)


@kernel
def _go_on(model: _Columns, key: int, sweeps: int, enough: float) -> float:
    """Sweep until the gain, which is returned, is small enough."""
    gain = 0.0
    for sweep in range(sweeps):
        model.run_ahead()
        gain = model.sweep(key + sweep)
        if not gain > enough:
            break
    return gain


class Columns:
    def __init__(self, tile: ProximalTile, room: int) -> None:
        """`room` is the entries that each lane may copy, of which a row's worth must stay free."""
        self._tile, self._room, self._shape = tile, room, tile.problem.data.shape
        self._unit = tile.problem.C * self._shape.heaviest  # of curvature; keeps Z within float32
        self._places = np.zeros((len(tile.lanes), len(tile.weights)), np.uint32)
        self._counts = np.zeros((2, len(tile.lanes)), np.int64)

    @cached_property
    def _storage(self) -> tuple[_Copies, tuple[np.ndarray, ...]]:
        """The copies by rows, and the arrays for one by columns."""
        size = len(self._places) + 1, self._room
        numbers, values = mapped(size, np.uint32), mapped(size, np.float32)
        sums = mapped((2, min(self._room, self._shape.rows)), np.float64)
        copies = _Copies(self._places, numbers[1:], values[1:], *self._counts)
        return copies, (numbers[0], values[0], *sums)

    def minimise(self) -> Sweeps[None]:
        tile, (entries, copied) = self._tile, self._counts
        key = subkey(tile.problem.seed, tile.steps())
        sets, usable = self._working_sets(), self._room - len(tile.weights)
        sizes = tile.padded(np.array([len(features) for features in sets]))
        (mass,) = yield from tile.summed(_add_curvatures, 1, reads_rows=False)
        rows = (_ROWS_PER_FEATURE * sizes + _LEAST_ROWS) * tile.sample_growth(_ROUGH_STEPS)
        fewest = _LEAST_ROWS_PER_FEATURE * sizes * tile.sample_growth(_THINNED_STEPS)
        waiting = tile.live.copy()
        for _ in range(_MOST_COPIES):
            if not (trying := waiting & (rows >= fewest)).any():
                break
            floors = np.divide(mass, rows, np.full(tile.width, np.inf), where=trying)
            yield from self._copy(floors, key)
            for lane in np.flatnonzero(trying).tolist():
                if entries[lane] <= usable:
                    yield from self._descend(lane, sets[lane], floors[lane], key)
                    waiting[lane] = False
                else:
                    rows[lane] = _FILLING * copied[lane] * usable / entries[lane]
        if waiting.any():
            vars(self).pop("_storage", None)
            yield from products.minimise(tile, waiting)

    def _working_sets(self) -> list[np.ndarray]:
        """Each lane's features, after the bias. Their columns go into `places`."""
        tile, places = self._tile, self._places
        floors = tile.vector(np.where(tile.live, _NEAR * tile.l1, 1e301))
        flags, counts = np.empty((1, tile.width)), np.zeros(len(places), np.int64)
        known = vectors(tile.weights), vectors(tile.gradient), floors, flags, vectors(flags)
        _list_candidates(*known, places, counts)
        sets, bias = [], np.array([self._shape.features], np.uint32)
        for lane, count in enumerate(counts):
            chosen = places[lane, :count]
            if (excess := count - _GROWTH * int(tile.support[lane]) - _LEAST_FEATURES) > 0:
                slopes = abs(tile.gradient[chosen, lane])
                slopes[tile.weights[chosen, lane] != 0] = np.inf
                chosen = chosen[np.sort(np.argpartition(slopes, excess)[excess:])]
            sets.append(np.concatenate((bias, chosen)))
            if tile.live[lane]:
                places[lane] = 0
                places[lane, sets[-1]] = np.arange(len(sets[-1]))
        return sets

    def _copy(self, floors: np.ndarray, key: int) -> Sweeps[None]:
        def copy(parts: list[Part]) -> None:
            whole = parts[0]._replace(stop=parts[-1].stop)
            block_key = subkey(key, int(self._counts.sum()))
            sampling = self._tile.vector(floors), self._unit, block_key
            _copy_rows(whole, *sampling, np.asarray(whole.scales), self._storage[0])

        self._counts.fill(0)
        yield self._tile.sweep(copy)

    def _descend(self, lane: int, features: np.ndarray, floor: float, key: int) -> Sweeps[None]:
        tile, unit, size, (copies, scratch) = self._tile, self._unit, len(features), self._storage
        weights, count = tile.weights[features, lane], int(copies.entries[lane])
        slopes = (tile.gradient[features, lane] + tile.l2 * weights) / unit
        model = _Columns(
            tile.l1 / unit, tile.shift[lane] / unit, weights[0], weights.copy(), slopes,
            np.empty(size), np.empty(size), np.zeros(size + 1, np.uint32),
            np.arange(1, size, dtype=np.uint32), *scratch, weights.copy(), slopes.copy(), np.zeros(1),
        )  # fmt: skip
        mean_square = self._shape.mean_square_norm * self._shape.rows / max(self._shape.entries, 1)
        copy = copies.columns[lane, :count], copies.values[lane, :count]
        _fill(model, copy, tile.terms.bias, floor / unit * mean_square)
        enough = _FORCING * _go_on(model, key, 1, 0.0)
        sweeps = min(_ENTRIES_AT_ONCE // (count + size) + 1, _MOST_SWEEPS)
        for done in range(0, _MOST_SWEEPS, sweeps):
            yield None
            if not _go_on(model, subkey(key, done), sweeps, enough) > enough:
                break
        tile.direction[features, lane] = model.point - weights
