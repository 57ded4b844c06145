"""The online solver over shards: each learns from its own rows, and all average after each pass.

A shard's weight counts by what it has seen of that feature in that lane: its sum of squared
gradients if steps are adaptive (Agarwal, Chapelle, Dudík and Langford, 2014), otherwise its rows.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from margrave.cluster.crew import Desk
from margrave.data.dataset import JobSize
from margrave.errors import DataError
from margrave.model import Model
from margrave.training import online, shuffled
from margrave.training.run import Run
from margrave.training.sharded.shard import AVERAGING_COPIES, Shard
from margrave.training.sharded.shards import Shards


def train(run: Run, shards: Shards) -> Model:
    most, figures = online.pass_count(run), dict[str, float]()

    def attempt(_: Any) -> tuple[Model, int, dict[str, float]]:
        models = _pass_by_pass(run, shards, most, figures)
        return (next(models), most, {}) if run.validation is None else online.best_pass(run, models)

    model, passes, validated = shards.make(attempt)
    found = {"rows": shards.shape.rows, "passes": passes, "figures": figures | validated}
    return replace(model, certificate=run.certificate(False, solver="online", **found))


def _pass_by_pass(run: Run, shards: Shards, passes: int, figures: dict) -> Iterator[Model]:
    """The model after each pass if it is to be validated, and otherwise after the last."""
    average = None
    for number in range(1, passes + 1):
        shares, current, settled, losses = shards.total(_learn, number, average)
        average, settled = (
            np.divide(sums, shares, np.zeros_like(sums), where=shares > 0).astype(np.float32)
            for sums in (current, settled)
        )
        loss = float(losses / shards.shape.rows)
        if number == 1:  # in later passes the rows are no longer unseen
            figures["progressive_loss"] = loss
        run.progress.learning(number, number * shards.shape.rows, loss)
        if run.validation is not None or number == passes:
            known = shards.weighting.classes, shards.width, shards.columns.ids
            recorded = run.options.recorded() | {"state": False}
            yield Model(*known, settled[:-1], settled[-1], recorded, None, shards.text_format)


def _learn(desk: Desk, number: int, average: np.ndarray | None) -> tuple:
    if number == 1:
        desk.held.solving = _ShardLearning(desk.held)
    return desk.held.solving.learn(number, average)


class _ShardLearning(shuffled.Training):
    """A learner's arrays have the bias first, and the whole's have it last."""

    def __init__(self, shard: Shard) -> None:
        super().__init__(shard.run, shard.loaded)
        self._shard = shard
        self._room = self._size(self._lanes)
        self._learner = self._start(range(self._lanes))

    def _job_size(self, lanes: int) -> JobSize:
        own = AVERAGING_COPIES * online.learner_bytes(self._run, self._shard.features, lanes)
        return super()._job_size(lanes)._replace(own=own)

    def learn(self, number: int, average: np.ndarray | None) -> tuple:
        """Returns the shares, the weights and the model's weights times those, and the losses."""
        learner, shard = self._learner, self._shard
        if average is not None:
            stored = np.roll(shard.taken(average), 1, axis=0) * self._units()
            for name, lanes, array in learner.lane_states():
                if name == "weights":
                    array[: len(stored), : len(lanes)] = stored[:, lanes]
        with suppress(DataError):  # this shard's rows may all lack weight
            self._learn_pass(learner, number, self._room)
        _, arrays = learner.state()
        current = arrays["weights"] / self._units()
        shares = arrays.get("squares", np.broadcast_to(learner.rows, current.shape)).astype(float)
        sums = shares, shares * current, shares * learner.settled()
        losses = learner.loss * self.data.shape.rows
        return *(shard.given(np.roll(each, -1, axis=0)) for each in sums), losses

    def _units(self) -> Any:
        """The stored weight that stands for 1, in each slot."""
        scales = self._learner.shared_state().get("scales")
        return 1 if scales is None else abs(scales)[:, None]
