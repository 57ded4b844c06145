"""The online learner: one class against all, a block at a time.

Classes are numbered from 0 in sorted order. Each has a lane, but two classes share one, which is
positive for class 1. A spare lane comes last and takes every row as negative. It is exactly what
the lane of a class not yet seen would be, so a new class starts from a copy of it. Likewise the
lanes of the only two classes are each other's negatives. Finding classes late therefore gives the
same result as knowing them from the start.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, cast

import numpy as np

from margrave.data.block import Block
from margrave.data.labels import lane_count, positive_classes
from margrave.errors import ModelError, OptionError
from margrave.kernels.losses import ONLINE_LOSSES
from margrave.kernels.memory import aligned_zeros
from margrave.kernels.random import permutation
from margrave.kernels.rows import DenseRows, Rows
from margrave.kernels.simd import vectors
from margrave.solvers.online.rules import CLOCK, NORMS, ROWS, WEIGHT, Adaptive
from margrave.solvers.online.settings import Settings
from margrave.solvers.online.sweeps import learn_rows, settle, shrink
from margrave.solvers.online.tile import BY_LANE, BY_SLOT, Tile, tile_bytes, tile_widths
from margrave.threads import even_ranges, parallel_map, useful_threads

_NO_CLASS = -2  # the spare lane's; rows without weight may have the class -1
_ENTRIES_PER_CALL = 1 << 23  # over all tiles: about a tenth of a second
_ROW_ENTRIES = 16  # the fixed cost of a row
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
        self._build(classes, lanes)

    def _build(self, classes: int, lanes: range | None) -> None:
        self.classes = int(classes)
        self.lanes = range(lane_count(classes) + 1) if lanes is None else lanes
        positives = np.array([*positive_classes(classes), _NO_CLASS])[self.lanes]
        self._model_lanes = int(np.count_nonzero(positives != _NO_CLASS))
        widths = tile_widths(len(positives))
        self._tiles = [
            Tile(first, positives[first : first + width], width, self._names, self.features + 1)
            for first, width in zip(accumulate(widths, initial=0), widths, strict=False)
        ]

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
            start[1:, : len(columns)] = weights[:, columns]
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
                yield name, np.array(self.lanes[tile.lanes]), tile.arrays[name]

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
        self.features = max(self.features, int(features))
        self.reserve(self.features)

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
        longest, count = _longest(block.rows), block.length
        order = np.arange(count, dtype=np.uint32) if key is None else permutation(count, key)
        work = (block.rows.values.size + _ROW_ENTRIES * block.length) * len(self._tiles)
        loss = ONLINE_LOSSES[self.settings.loss]

        def learn_part(job: tuple[Tile, np.ndarray]) -> None:
            tile, part = job
            memory = tile.targets, tile.state(self.features + 1), tile.scratch(longest, key is None)
            learn_rows(block, part, loss, self._rule, self._truncation, *memory)

        for start, end in even_ranges(block.length, 1 + work // _ENTRIES_PER_CALL):
            jobs = [(tile, order[start:end]) for tile in self._tiles]
            parallel_map(learn_part, jobs, useful_threads(self.threads, work))
            if not self.settings.adaptive and not self.loss < _DIVERGED:
                raise self._divergence()

    def next_pass(self) -> None:
        """Call before the same rows come again. Restarts `loss`, and regularises if averaging."""
        if self.settings.averaged:
            clock, rule = self._tiles[0].clock, cast(Adaptive, self._rule)
            penalty = self.settings.penalty(max(clock[NORMS], 1) / max(clock[ROWS], 1))
            states = [tile.state(self.features + 1) for tile in self._tiles]
            threads = self._threads_for_weights()
            parallel_map(lambda state: shrink(rule, state, penalty), states, threads)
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

    def _losses(self) -> np.ndarray:
        return np.concatenate([tile.losses[0, : tile.count] for tile in self._tiles])

    def settled(self) -> np.ndarray:
        """The model so far: float32 weights [slots, lanes], without the spare lane."""
        slots = self.features + 1
        out = aligned_zeros((slots, self._model_lanes), np.float32)

        def settle_tile(tile: Tile) -> int:
            spill = aligned_zeros((1, tile.width), np.float32)
            place = vectors(spill), spill[0], tile.lanes.start, out
            return settle(self._rule, self._truncation, tile.state(slots), *place)

        if not all(parallel_map(settle_tile, self._tiles, self._threads_for_weights())):
            raise self._divergence()
        return out

    def _threads_for_weights(self) -> int:
        return useful_threads(self.threads, self.features * len(self.lanes))

    def _divergence(self) -> OptionError:
        other = "" if self.settings.adaptive else ", or use the update 'adaptive'"
        return OptionError(
            f"training diverged within {self.rows:,} rows; "
            f"lower the learning rate from {self._rule.learning_rate:g}{other}"
        )


def _longest(rows: Rows) -> int:
    """The entries of the longest row."""
    if isinstance(rows, DenseRows):
        return rows.values.shape[1]
    return int(np.diff(rows.offsets).max(initial=0))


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
