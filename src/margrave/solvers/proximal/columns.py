"""The model for many features: descent (see `coordinates`) on a copy of the entries that matter.

Each lane copies its *working set* of features (those with weight, and those nearest to gaining
some) from the rows that have curvature, scaled so that ∇²L = ZᵀZ. A curvature below a floor is
rounded at random to zero or to the floor, which leaves some rows for each feature.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.dataset import Shape, Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.memory import mapped
from margrave.kernels.random import draw, subkey
from margrave.kernels.simd import packed, repeat, vectors
from margrave.solvers.derivatives import BATCH, Part, add_folded
from margrave.solvers.proximal import coordinates, products
from margrave.solvers.proximal.objective import ProximalTile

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


@inline
def _put(columns: np.ndarray, values: np.ndarray, free: Any, column: Any, value: Any) -> uint64:
    columns[free], values[free] = column, value
    return free + uint64(column != 0)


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
                # Four are read before any is written, as in `SparseRows.update`.
                while begin + uint64(3) < stop:
                    a, b = rows.entry(start + at, begin), rows.entry(start + at, begin + uint64(1))
                    begin += uint64(2)
                    c, d = rows.entry(start + at, begin), rows.entry(start + at, begin + uint64(1))
                    begin += uint64(2)
                    pa, pb, pc, pd = places[a[0]], places[b[0]], places[c[0]], places[d[0]]
                    free = _put(columns, values, free, pa, root * a[1])
                    free = _put(columns, values, free, pb, root * b[1])
                    free = _put(columns, values, free, pc, root * c[1])
                    free = _put(columns, values, free, pd, root * d[1])
                for position in range(begin, stop):
                    feature, value = rows.entry(start + at, position)
                    free = _put(columns, values, free, places[feature], root * value)
                count += int(free - first_free)
            copies.entries[lane] = count
            copies.rows[lane] += listed


class Columns:
    def __init__(self, tile: ProximalTile, room: int) -> None:
        """`room` is the entries that each lane may copy, of which a row's worth must stay free."""
        self._tile, self._room, self._shape = tile, room, tile.problem.data.shape
        self._unit = tile.problem.C * self._shape.heaviest  # of curvature; keeps Z within float32
        self._places = np.zeros((len(tile.lanes), len(tile.weights)), np.uint32)
        self._counts = np.zeros((2, len(tile.lanes)), np.int64)

    @cached_property
    def _storage(self) -> tuple[_Copies, Any]:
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
        model = coordinates.ColumnModel(
            tile.l1 / unit, tile.shift[lane] / unit, weights[0], weights.copy(), slopes,
            weights.copy(), slopes.copy(), np.zeros(1), np.empty(size), np.empty(size),
            np.zeros(size + 1, np.uint32), np.arange(1, size, dtype=np.uint32), *scratch,
        )  # fmt: skip
        mean_square = self._shape.mean_square_norm * self._shape.rows / max(self._shape.entries, 1)
        copy = copies.columns[lane, :count], copies.values[lane, :count]
        coordinates.fill(model, copy, tile.terms.bias, floor / unit * mean_square)
        enough = _FORCING * coordinates.descend(model, key, 1, 0.0)
        sweeps = min(_ENTRIES_AT_ONCE // (count + size) + 1, _MOST_SWEEPS)
        for done in range(0, _MOST_SWEEPS, sweeps):
            yield None
            if not coordinates.descend(model, subkey(key, done), sweeps, enough) > enough:
                break
        tile.direction[features, lane] = model.point - weights
