"""The online learner: one class against all, a block at a time.

Classes are numbered from 0 in sorted order. Each has a lane, but two classes share one, which is
positive for class 1. A spare lane comes last and takes every row as negative. It is exactly what
the lane of a class not yet seen would be, so a new class starts from a copy of it. Likewise the
lanes of the only two classes are each other's negatives. Finding classes late therefore gives the
same result as knowing them from the start.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from threading import Lock, local
from typing import Any, cast

import numpy as np

from margrave.data.block import Block
from margrave.data.labels import lane_count, positive_classes
from margrave.errors import ModelError, OptionError
from margrave.kernels.losses import ONLINE_LOSSES
from margrave.kernels.memory import aligned_zeros
from margrave.kernels.random import permutation
from margrave.kernels.rows import DenseRows, longest_row
from margrave.kernels.simd import vectors
from margrave.solvers.online.rules import Adaptive
from margrave.solvers.online.settings import Settings
from margrave.solvers.online.state import CLOCK, NORMS, PACK_SLOTS, ROWS, WEIGHT, State
from margrave.solvers.online.sweeps import learn_rows, settle, shrink
from margrave.solvers.online.tile import BY_LANE, BY_SLOT, Tile, tile_bytes, tile_widths
from margrave.solvers.online.walks import DenseWalk, Scratch, SparseWalk, new_scratch
from margrave.threads import even_ranges, parallel_map, useful_threads

_NO_CLASS = -2  # the spare lane's; rows without weight may have the class -1
_ENTRIES_PER_CALL = 1 << 22  # about a tenth of a second
_ROW_ENTRIES = 16  # the fixed cost of a row
_FEW_TILES = 4  # for each thread
_SIGNED = {"weights", "lags", "inherited"}  # the arrays that change sign with the labels
_DIVERGED = 1e12  # a mean loss that only runaway weights reach


def slots_of(features: np.ndarray) -> np.ndarray:
    """The slots of the bias and of some features."""
    return np.append(np.uint32(0), features + np.uint32(1))


def state_bytes(settings: Settings, features: int, lanes: int, inherits: bool = False) -> int:
    """The memory of so many lanes, of which the spare is one. Growing can add half again."""
    names = settings.arrays(inherits)
    return sum(tile_bytes(width, names, features + 1) for width in tile_widths(lanes))


class Learner:
    """Learns the given `lanes`, or all of them and the spare. `inherits` serves `from_weights`."""

    def __init__(
        self, settings: Settings, features: int, classes: int, threads: int = 1,
        lanes: range | None = None, inherits: bool = False,
    ) -> None:  # fmt: skip
        self.settings, self.features, self.threads = settings, int(features), threads
        self._names = settings.arrays(inherits)
        self._rule, self._truncation = settings.rule(), settings.truncation()
        self._by_thread = local()
        self._build(classes, lanes)

    def _build(self, classes: int, lanes: range | None) -> None:
        self.classes = int(classes)
        self.lanes = range(lane_count(classes) + 1) if lanes is None else lanes
        positives = np.array([*positive_classes(classes), _NO_CLASS])[self.lanes]
        self._model_lanes = int(np.count_nonzero(positives != _NO_CLASS))
        widths, slots = tile_widths(len(positives)), self.features + 1
        self._tiles = [
            Tile(first, positives[first : first + width], width, self._names, slots)
            for first, width in zip(accumulate(widths, initial=0), widths, strict=False)
        ]
        for tile in self._tiles:
            tile.use(slots, self.threads)

    @classmethod
    def from_weights(
        cls, settings: Settings, weights: np.ndarray, biases: np.ndarray, classes: int,
        threads: int = 1, lanes: range | None = None,
    ) -> "Learner":  # fmt: skip
        """Start from a model's weights [features, all its lanes]. The spare lane starts at zero."""
        learner = cls(settings, len(weights), classes, threads, lanes, inherits=True)
        for tile in learner._tiles:
            columns = [lane for lane in learner.lanes[tile.lanes] if lane < len(biases)]
            start = tile.arrays["inherited" if settings.adaptive else "weights"]
            start[1 : len(weights) + 1, : len(columns)] = weights[:, columns]
            tile.arrays["weights"][0, : len(columns)] = biases[columns] * settings.bias
        return learner

    @classmethod
    def from_state(
        cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], threads: int = 1,
        lanes: range | None = None, places: np.ndarray | None = None,
    ) -> "Learner":  # fmt: skip
        """Continue from what `state` gave, in all lanes or some. `places` renumbers features."""
        settings, saved = Settings(**header["settings"]), range(*header["lanes"])
        features, inherits = header["features"], "inherited" in arrays
        _check_state(arrays, settings.arrays(inherits), features + 1, len(saved))
        lanes = saved if lanes is None else lanes
        slots = slots_of(np.arange(features) if places is None else places)
        learner = cls(settings, int(slots.max()), header["classes"], threads, lanes, inherits)
        learner._load(arrays, np.array([saved.index(lane) for lane in lanes]), slots)
        return learner

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A header for JSON, and copies of the arrays."""
        arrays = self.shared_state()
        for name in set(BY_LANE).intersection(self._names):
            parts = [tile.used(name, self.features + 1) for tile in self._tiles]
            arrays[name] = np.hstack(parts)
        return self.header(), arrays

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled tiles would lose their alignment, and the memory that their views share."""
        return Learner.from_state, (*self.state(), self.threads)

    def header(self) -> dict[str, Any]:
        return {
            "settings": self.settings.to_json(),
            "features": self.features,
            "classes": self.classes,
            "lanes": [self.lanes.start, self.lanes.stop],
        }

    def shared_state(self) -> dict[str, np.ndarray]:
        """The state without its large arrays, which `lane_states` gives."""
        arrays = {"clock": self._tiles[0].clock.copy(), "losses": self._losses()}
        for name in set(BY_SLOT).intersection(self._names):
            arrays[name] = self._tiles[0].used(name, self.features + 1).copy()
        return arrays

    def lane_states(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """The name, the lanes and the memory of each array [slots, lanes or more] of each tile."""
        for name in (name for name in BY_LANE if name in self._names):
            for tile in self._tiles:
                yield name, np.array(self.lanes[tile.lanes]), tile.table(name)

    def _load(
        self, arrays: Mapping[str, np.ndarray], sources: np.ndarray, slots: Any = slice(None)
    ) -> None:
        """Fill each lane from the column that `sources` names."""
        for tile in self._tiles:
            columns = sources[tile.lanes]
            tile.clock[:], tile.losses[0, : tile.count] = arrays["clock"], arrays["losses"][columns]
            for name in self._names:
                given = arrays[name].take(columns, axis=1) if name in BY_LANE else arrays[name]
                tile.used(name, self.features + 1)[slots] = given

    def grow_features(self, features: int) -> None:
        """Have at least so many features."""
        if features > self.features:
            self.features = int(features)
            for tile in self._tiles:
                tile.use(self.features + 1, self.threads)

    def reserve(self, features: int) -> None:
        """Make room for so many features."""
        for tile in self._tiles:
            tile.reserve(features + 1)

    def grow_classes(self, classes: int, places: Sequence[int] | None = None) -> None:
        """Have so many classes. Class i gets the number `places[i]`, or else keeps its own."""
        known = list(range(self.classes))
        places = known if places is None else list(places)
        if classes == self.classes and places == known:
            return
        if len(self.lanes) <= lane_count(self.classes):
            raise ValueError("only a learner with every lane can take new classes")
        # The old lane of each class, and then of the spare.
        sources, mirrored = np.full(classes + 1, len(self.lanes) - 1), np.zeros(classes + 1, bool)
        if self.classes == 2:
            sources[places], mirrored[places[0]] = 0, True
        else:
            sources[places] = known
        if classes == 2:
            sources, mirrored = sources[1:], mirrored[1:]
        _, arrays = self.state()
        self._build(classes, None)
        self._load(arrays, sources)
        for tile in self._tiles:
            for name in _SIGNED.intersection(self._names):
                tile.used(name, self.features + 1)[:, mirrored[tile.lanes]] *= -1

    def learn(self, block: Block, key: int | None = None) -> None:
        """Learn a block's rows, shuffled if there is a `key`. It must have no new feature."""
        count = block.length
        order = np.arange(count, dtype=np.uint32) if key is None else permutation(count, key)
        work = block.rows.values.size + _ROW_ENTRIES * count
        threads = useful_threads(self.threads, work * len(self._tiles))
        longest = longest_row(block.rows) * self.settings.adaptive
        method = ONLINE_LOSSES[self.settings.loss], self._rule, self._truncation

        def learn_part(tile: Tile, part: np.ndarray) -> None:
            in_packs = isinstance(block.rows, DenseRows) and isinstance(tile.storage, State)
            scratch = self._scratch(longest, tile.width)
            walk = (DenseWalk if in_packs else SparseWalk)(scratch, key is None)
            learn_rows(block, part, *method, tile.targets, tile.storage, walk)

        for start, stop in even_ranges(count, 1 + work // _ENTRIES_PER_CALL):
            _in_relays(learn_part, self._tiles, order[start:stop], threads)
            if not self.settings.adaptive and not self.loss < _DIVERGED:
                raise self._divergence()

    def _scratch(self, entries: int, width: int) -> Scratch:
        """This thread's. Making it would be much of a small batch's time."""
        kept = vars(self._by_thread)
        if (scratch := kept.get(str(width))) is None or len(scratch.values) < entries + PACK_SLOTS:
            scratch = kept[str(width)] = new_scratch(entries, width)
        return scratch

    def next_pass(self) -> None:
        """Call before the same rows come again. Restarts `loss`, and regularises if averaging."""
        if self.settings.averaged:
            clock, rule = self._tiles[0].clock, cast(Adaptive, self._rule)
            penalty = self.settings.penalty(max(clock[NORMS], 1) / max(clock[ROWS], 1))
            threads = useful_threads(self.threads, self.features * len(self.lanes))
            parallel_map(lambda tile: shrink(rule, tile.storage, penalty), self._tiles, threads)
        self.next_data()

    def next_data(self) -> None:
        """Call before other rows come, as on resuming. Restarts `loss` and changes no weight."""
        for tile in self._tiles:
            tile.restart_tallies()

    @property
    def rows(self) -> int:
        """The rows learned, in all passes, that had any weight."""
        return int(self._tiles[0].clock[ROWS])

    @property
    def loss(self) -> float:
        """The progressive validation loss of this pass: a mean over rows, by weight, and lanes."""
        count = self._tiles[0].clock[WEIGHT] * self._model_lanes
        return float(self._losses()[: self._model_lanes].sum() / count) if count else 0.0

    @property
    def model_lanes(self) -> range:
        """Its lanes without the spare."""
        return self.lanes[: self._model_lanes]

    def _losses(self) -> np.ndarray:
        return np.concatenate([tile.losses[0, : tile.count] for tile in self._tiles])

    def settled(self, slots: np.ndarray | None = None) -> np.ndarray:
        """The model so far: float32 weights [slots, lanes], without the spare lane."""
        slots = np.arange(self.features + 1, dtype=np.uint32) if slots is None else slots
        out = aligned_zeros((len(slots), self._model_lanes), np.float32)
        self.settle(slots, out, 0)
        return out

    def settle(self, slots: np.ndarray, out: np.ndarray, first_column: int) -> None:
        """Write what `settled` gives into the columns of `out`."""

        def settle_part(job: tuple[slice, Tile]) -> int:
            part, tile = job
            spill = aligned_zeros((1, tile.width), np.float32)
            lanes = tile.lanes.start, min(tile.lanes.stop, self._model_lanes)
            columns = first_column + lanes[0], first_column + lanes[1]
            places = slots[part], vectors(spill), spill[0], columns, out[part]
            return settle(self._rule, self._truncation, tile.storage, *places)

        # Threads split the slots, since tiles share the cache lines of `out`.
        threads = useful_threads(self.threads, len(slots) * len(self.lanes))
        parts = [slice(*span) for span in even_ranges(len(slots), threads)]
        jobs = [(part, tile) for tile in self._tiles for part in parts]
        if not all(parallel_map(settle_part, jobs, threads)):
            raise self._divergence()

    def _divergence(self) -> OptionError:
        other = "" if self.settings.adaptive else ", or use the update 'adaptive'"
        return OptionError(
            f"training diverged within {self.rows:,} rows; "
            f"lower the learning rate from {self._rule.learning_rate:g}{other}"
        )


def _in_relays(
    learn: Callable[[Tile, np.ndarray], None], tiles: list[Tile], rows: np.ndarray, threads: int
) -> None:
    """Show each tile the rows. A few tiles pass from thread to thread, which keeps all busy."""
    legs = threads if threads < len(tiles) < _FEW_TILES * threads else 1
    spans = even_ranges(len(rows), legs)

    def run_leg(relay: tuple[Tile, Lock, Iterator[tuple[int, int]]]) -> None:
        tile, baton, waiting = relay
        with baton:
            learn(tile, rows[slice(*next(waiting))])

    parallel_map(run_leg, [(tile, Lock(), iter(spans)) for tile in tiles] * legs, threads)


def _check_state(
    arrays: Mapping[str, np.ndarray], names: list[str], slots: int, lanes: int
) -> None:
    shapes = {name: (slots, lanes) if name in BY_LANE else (slots,) for name in names}
    for name, shape in (shapes | {"clock": (len(CLOCK),), "losses": (lanes,)}).items():
        if name not in arrays or arrays[name].shape != shape:
            raise ModelError(f"the state for resuming is damaged: its {name} do not fit the model")
        if arrays[name].dtype.kind != "f" or not _is_possible(name, arrays[name]):
            raise ModelError(f"the state for resuming is damaged: its {name} are impossible")


def _is_possible(name: str, array: np.ndarray) -> bool:
    least, most = array.min(), array.max()
    if name == "scales":
        return bool(np.isfinite([least, most]).all() and array.all())
    return bool(np.isfinite([least, most]).all() and (least >= 0 or name in _SIGNED))
