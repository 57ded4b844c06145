"""A sampled learner, which keeps its weights and its count of iterations from block to block."""

from collections.abc import Callable, Iterator
from threading import Event
from typing import Any

import numpy as np

from margrave.errors import DataError, OptionError
from margrave.kernels.crosses import crossed
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.pairs import Bias, BiasedRows, PairRows, biased
from margrave.kernels.random import subkey
from margrave.kernels.rows import Rows
from margrave.kernels.simd import vectors
from margrave.options import QUERY_LOOPS
from margrave.solvers.sampled.loops import Sampler, draw_pairs
from margrave.solvers.sampled.rules import rule_of
from margrave.solvers.sampled.settings import Settings
from margrave.solvers.sampled.steps import AHEAD, Lanes, take_steps
from margrave.threads import even_ranges, parallel_map

_WIDEST = 32  # lanes whose scores stay in registers
_BATCH_STEPS = 1 << 15  # drawn at a time; their 256 KiB stay in the cache
_BATCH_ENTRIES = 1 << 26  # fewer steps if rows are long, so that Ctrl-C is soon heard


class _Tile:
    """The lanes that one thread trains together. Padding repeats the last lane."""

    def __init__(self, start: np.ndarray, classes: np.ndarray, width: int, by_class: bool) -> None:
        self.count, self.positive_side = len(classes), float(classes[0])
        self.weights = aligned_zeros((len(start), width), np.float32)
        self.scale, norm = np.ones((1, width)), np.zeros((1, width))
        if start.any():
            self.weights[:, : self.count], self.weights[:, self.count :] = start, start[:, -1:]
            norm[0] = np.einsum("ij,ij->j", self.weights, self.weights, dtype=np.float64)
        padded = np.pad(classes.astype(np.float64), (0, width - self.count), "edge")[None]
        state = vectors(self.weights), vectors(self.scale), vectors(norm), vectors(padded)
        self.lanes = Lanes(*state, by_class)


def _tiling(settings: Settings, lanes: int, threads: int) -> tuple[int, int]:
    """How many tiles, and their width. Only the stochastic loop draws alike for every class."""
    tiles = lanes
    if settings.loop == "stochastic":
        tiles = min(tiles, threads * -(-tiles // (threads * _WIDEST)))
    return tiles, 1 << (-(-lanes // tiles) - 1).bit_length()


def learner_bytes(settings: Settings, features: int, lanes: int, threads: int) -> int:
    """The memory that a learner takes, with the result of `weights`."""
    features = 1 << settings.cross_bits if settings.cross_bits else features
    tiles, width = _tiling(settings, lanes, threads)
    spares = 0 if settings.uses_eta else min(tiles, threads) * footprint(4 * features)
    return tiles * footprint(4 * features * width) + spares + 5 * features * lanes


class Learner:
    """Weights [features, lanes], improved by `run` on one block of rows after another.

    Without `classes` there is one lane, and targets are labels or grades. With them, targets are
    class numbers and lane k learns classes[k] against the rest. `features` must exceed every id,
    the bias's too; with cross products it is 2^cross_bits instead, and `names` may give the id that
    each feature stands for. `start` is a warm start. `report` gets the iterations done so far.
    """

    def __init__(
        self,
        settings: Settings,
        features: int,
        bias: Bias,
        *,
        classes: np.ndarray | None = None,
        start: np.ndarray | None = None,
        threads: int = 1,
        names: np.ndarray | None = None,
        report: Callable[[int], None] = lambda done: None,
    ) -> None:
        if classes is not None and settings.loop in QUERY_LOOPS:
            raise OptionError(f"the loop {settings.loop} learns from grades, not from classes")
        self.settings, self.iterations = settings, 0
        self.features = 1 << settings.cross_bits if settings.cross_bits else features
        self.bias = Bias(int(bias.feature), float(bias.value))
        self._by_class, self._threads = classes is not None, threads
        self._names, self._report = names, report
        sides = np.ones(1) if classes is None else np.asarray(classes)
        start = np.broadcast_to(
            np.float32(0) if start is None else start, (self.features, len(sides))
        )
        tiles, width = _tiling(settings, len(sides), threads)
        self._tiles = [
            _Tile(start[:, first:stop], sides[first:stop], width, self._by_class)
            for first, stop in even_ranges(len(sides), tiles)
        ]

    def run(
        self,
        rows: Rows,
        targets: np.ndarray,
        weights: np.ndarray | None,
        groups: np.ndarray | None,
        iterations: int,
    ) -> None:
        """Take more iterations, on rows of this block alone.

        A row of weight 2 is drawn as if it stood twice. `groups` are any values that sort; None
        makes one group. An iteration that finds no partner for its row changes no weight.
        """
        targets = np.ascontiguousarray(targets[: rows.size()], np.float32)
        weights = None if weights is None else weights[: rows.size()]
        sides = targets if self._by_class else targets > 0
        sampler = Sampler(self.settings, targets, sides, weights, groups)
        plain, stop = biased(rows, self.bias), Event()

        done = [0] * len(self._tiles)

        def train(at: int) -> None:
            for count in self._train(self._tiles[at], plain, targets, sampler, iterations):
                done[at] = count
                self._report(self.iterations + sum(done) // len(done))
                if stop.is_set():
                    return

        if sampler.index.length:
            parallel_map(train, range(len(done)), self._threads, stop)
        self.iterations += iterations

    def weights(self) -> np.ndarray:
        """float32 [features, lanes]; the bias's weight is among them."""
        result = np.empty((self.features, sum(tile.count for tile in self._tiles)), np.float32)
        first = 0
        with np.errstate(over="ignore", invalid="ignore"):
            for tile in self._tiles:
                out = result[:, first : first + tile.count]
                np.multiply(tile.weights[:, : tile.count], tile.scale[:, : tile.count], out=out)
                first += tile.count
        if not np.isfinite(result).all():
            raise DataError("the weights overflowed; scale the features down, or raise lambda")
        return result

    def _train(
        self, tile: _Tile, plain: BiasedRows, targets: np.ndarray, sampler: Sampler,
        iterations: int,
    ) -> Iterator[int]:  # fmt: skip
        """Take the steps in batches, and yield the iterations done after each."""
        rows, settings, bits = plain.rows, self.settings, self.settings.cross_bits
        inner: Any = crossed(rows, self.bias, bits, self._names) if bits else plain
        # Only the learners without a step size ask for a row's norm.
        spare = aligned_zeros((0 if settings.uses_eta else self.features, 1), np.float32)
        view, rule = PairRows(inner, vectors(spare)), rule_of(settings)
        loop = sampler.loop(subkey(settings.seed), tile.positive_side)
        halving = int(settings.loop == "balanced-stochastic")
        entries = (rows.values.size // rows.size() + 1) ** (2 if bits else 1)
        batch = max(1, min(_BATCH_STEPS, _BATCH_ENTRIES // entries))
        pairs = np.empty((batch + AHEAD, 2), np.int32)
        end = (self.iterations + iterations) << halving
        for first in range(self.iterations << halving, end, batch):
            drawn = pairs[: min(batch, end - first) + AHEAD]
            draw_pairs(sampler.index, loop, first, drawn)
            take_steps(view, targets, drawn, rule, tile.lanes, first, halving)
            yield (min(first + batch, end) >> halving) - self.iterations
