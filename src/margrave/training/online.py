"""What the two kinds of online training share: starting a learner, and making its model."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from margrave.data.labels import Classes, lane_count
from margrave.data.sources import display_name, expand, is_paths, stored_size
from margrave.data.survey import Columns
from margrave.errors import ModelError, OptionError
from margrave.kernels.memory import footprint
from margrave.model import Model, State
from margrave.options import ONLINE_SETTINGS, Options
from margrave.solvers.answers import Answers, WeightTable
from margrave.solvers.online import BY_LANE, Learner, Settings, slots_of, state_bytes
from margrave.training.run import Run

_VALIDATED_PASSES = 100  # the most that validation is given, unless told
_SLOT_BYTES = 32  # for each feature: its slot, and copies of what all lanes share
_PATIENCE = 3  # passes without a better validation accuracy


def settings_of(options: Options) -> Settings:
    given = {name: getattr(options, name) for name in ONLINE_SETTINGS}
    given["threshold"] = math.inf if options.threshold is None else options.threshold
    return Settings(**given)


def learner_bytes(run: Run, features: int, lanes: int) -> int:
    """The memory of so many lanes, with their settled weights."""
    state = state_bytes(settings_of(run.options), features, lanes, run.resumed is not None)
    return state + footprint(4 * lanes * (features + 1)) + _SLOT_BYTES * features


def harvest_bytes(run: Run, features: int, lanes: int) -> int:
    """The memory of a model with so many lanes, with its state if that is kept."""
    names = settings_of(run.options).arrays(run.resumed is not None)
    tables = 1 + run.options.state * len(set(BY_LANE).intersection(names))
    return tables * footprint(4 * (lanes + 1) * (features + 1))


def start_learner(
    run: Run, features: int, classes: Classes, places: np.ndarray, lanes: range | None = None
) -> Learner:
    """A new learner, or the resumed model's, whose ids are the features at `places`."""
    settings, model = settings_of(run.options), run.resumed
    if not model:
        return Learner(settings, features, len(classes), run.threads, lanes)
    if model.state:
        header, arrays = model.state
        expected = {
            "settings": settings.to_json(),
            "features": len(model.ids),
            "classes": len(model.classes),
            "lanes": [0, model.lanes + 1],
        }
        if header != header | expected:
            raise ModelError("the state for resuming is damaged: it does not fit the model")
        learner = Learner.from_state(expected, arrays, run.threads, places=places)
    else:
        weights = np.zeros((features, model.lanes), np.float32)
        weights[places] = model.weights
        learner = Learner.from_weights(
            settings, weights, model.bias, len(model.classes), run.threads
        )
    learner.grow_features(features)
    learner.grow_classes(len(classes), classes.places_of(model.classes).tolist())
    learner.next_data()
    return learner


class Harvest:
    """Collects the weights and the state of learners that each have some of the lanes."""

    def __init__(self, run: Run, columns: Columns, classes: Classes, room: int) -> None:
        self._run, self._columns, self._classes, self._room = run, columns, classes, room
        self._lanes, self._slots = lane_count(len(classes)), slots_of(columns.positions)
        self._weights = self._table(self._slots[1:], self._lanes)
        self._header: dict[str, Any] = {}
        self._arrays = _StateArrays(self._slots, self._lanes + 1)

    def add(self, learner: Learner, finished: bool = False, state: bool = True) -> None:
        """A `finished` learner may be kept, in which case its state is copied only on use."""
        self._add_weights(learner)
        if not (state and self._run.options.state):
            return
        self._header = learner.header()
        size = harvest_bytes(self._run, len(self._slots) - 1, self._lanes)
        has_room = size <= self._room + self._weights.resident_bytes
        if finished and has_room and len(learner.lanes) > self._lanes:
            self._arrays.waiting = learner
        else:
            self._arrays.add(learner, self._table)

    def _add_weights(self, learner: Learner) -> None:
        table, lanes = self._weights, np.array(learner.model_lanes, np.int64)
        if isinstance(table, WeightTable):
            learner.settle(self._slots[1:], table.array(), learner.lanes.start)
            table.biases[lanes] = learner.settled(self._slots[:1])[0]
        else:
            table.put(lanes, learner.settled(), np.arange(len(lanes)))

    def model(self, width: int, text_format: Any) -> Model:
        """The model, as yet without a certificate."""
        known = self._classes, width, self._columns.ids
        found = self._weights.array(), self._weights.biases
        whole = {"features": len(self._columns.ids), "lanes": [0, self._lanes + 1]}
        state = State(self._header | whole, cast(Any, self._arrays)) if self._header else None
        return Model(*known, *found, self._run.options.recorded(), None, text_format, state)

    def _table(self, slots: np.ndarray, lanes: int) -> Answers:
        table = self._run.answers(slots, lanes, self._room, bias_at=0)
        self._room -= table.resident_bytes
        return table


class _StateArrays(Mapping[str, np.ndarray]):
    """The arrays of a model's state, put together from its learners'."""

    def __init__(self, slots: np.ndarray, lanes: int) -> None:
        self.waiting: Learner | None = None
        self._slots, self._losses = slots, np.zeros(lanes)
        self._shared: dict[str, np.ndarray] = {}
        self._tables: dict[str, Answers] = {}

    def add(self, learner: Learner, new_table: Callable[[np.ndarray, int], Answers]) -> None:
        shared = learner.shared_state()
        self._losses[learner.lanes] = shared.pop("losses")
        self._shared = {"clock": shared.pop("clock"), "losses": self._losses}
        self._shared |= {name: array[self._slots] for name, array in shared.items()}
        for name, lanes, source in learner.lane_states():
            if name not in self._tables:
                self._tables[name] = new_table(self._slots, len(self._losses))
            self._tables[name].put(lanes, source, np.arange(len(lanes)))

    @cached_property
    def _all(self) -> dict[str, np.ndarray]:
        if self.waiting:
            self.add(self.waiting, partial(WeightTable, bias_at=0))
            self.waiting = None
        return self._shared | {name: table.array() for name, table in self._tables.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._all,)


def pass_count(run: Run) -> int:
    """The most passes to make. Refuses validation data that could not be read in each."""
    if run.validation is None:
        return run.options.passes or 1
    for source in expand(run.validation) if is_paths(run.validation) else ():
        if "://" not in source and stored_size(source) is None:
            raise OptionError(f"{display_name(source)} is a pipe, and validation is read each pass")
    return run.options.passes or _VALIDATED_PASSES


def best_pass(run: Run, models: Iterable[Model]) -> tuple[Model, int, dict[str, float]]:
    """Draw each pass's model until validation stalls. Returns the best, the passes and figures."""
    best, best_number, best_accuracy, number = None, 0, -1.0, 0
    for number, model in enumerate(models, 1):
        accuracy = replace(model).evaluate(run.validation, **run.held_out_reading).accuracy
        if accuracy > best_accuracy:
            best, best_number, best_accuracy = model, number, accuracy
        elif number - best_number >= _PATIENCE:
            break
    assert best
    return best, number, {"best_pass": best_number, "validation_accuracy": best_accuracy}
