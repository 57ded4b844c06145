"""What the two kinds of online training share: starting a learner, and making its model."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from margrave.data.labels import Classes
from margrave.data.sources import display_name, expand, is_paths, stored_size
from margrave.data.survey import Columns
from margrave.errors import ModelError, OptionError
from margrave.model import Model, State
from margrave.options import ONLINE_SETTINGS, Options
from margrave.solvers.answers import Answers
from margrave.solvers.online import Learner, Settings, bytes_per_feature, lane_count, slots_of
from margrave.training.run import Run

_VALIDATED_PASSES = 100  # the most that validation is given, unless told
_PATIENCE = 3  # passes without a better validation accuracy


def resumed_options(given: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The options of a run that goes on from a model. Its settings hold where none is given."""
    if given.get("solver", "online") != "online":
        raise OptionError("resume is an option of the solver online")
    kept = {name: model.options[name] for name in ONLINE_SETTINGS if name in model.options}
    options = {**kept, **given, "solver": "online"}
    for name, value in kept.items() if model.state else ():
        if getattr(Options.named(options), name) != value:
            raise OptionError(
                f"the model was learned with {name} {value}, and its state suits no other; "
                "only a model without state can be resumed with new settings"
            )
    return options


def settings_of(options: Options) -> Settings:
    given = {name: getattr(options, name) for name in ONLINE_SETTINGS}
    given["threshold"] = math.inf if options.threshold is None else options.threshold
    return Settings(**given)


def learner_bytes(run: Run, features: int, lanes: int) -> int:
    """The memory of so many lanes, with their settled weights."""
    inherits = run.resumed is not None
    state = bytes_per_feature(settings_of(run.options), lanes, inherits)
    return (features + 1) * (state + 4 * lanes + 32)


def start_learner(
    run: Run, features: int, classes: Classes, places: np.ndarray, lanes: range | None = None
) -> Learner:
    """A new learner, or the resumed model's, whose ids are the features at `places`."""
    settings, model = settings_of(run.options), run.resumed
    if not model:
        return Learner(settings, features, len(classes), run.threads, lanes)
    if model.state:
        header, arrays = model.state
        expected = {"features": len(model.ids), "classes": len(model.classes)}
        if (
            header != header | expected | {"lanes": [0, model.lanes + 1]}
            or "settings" not in header
        ):
            raise ModelError("the state for resuming is damaged: it does not fit the model")
        learner = Learner.from_state(header, arrays, run.threads, places=places)
    else:
        weights = np.zeros((features, model.lanes), np.float32)
        weights[places] = model.weights
        learner = Learner.from_weights(
            settings, weights, model.bias, len(model.classes), run.threads
        )
    learner.grow_features(features)
    learner.grow_classes(len(classes), classes.match_spellings(model.classes.names).tolist())
    learner.next_data()
    return learner


class Harvest:
    """Collects the weights and the state of learners that each have some of the lanes."""

    def __init__(self, run: Run, columns: Columns, classes: Classes, room: int) -> None:
        self._run, self._columns, self._classes, self._room = run, columns, classes, room
        self._lanes, self._slots = lane_count(len(classes)), slots_of(columns.positions)
        self._weights = self._table(self._slots[1:], self._lanes)
        self._tables: dict[str, Answers] = {}
        self._shared = State({}, {})
        self._losses = np.zeros(self._lanes + 1)

    def add(self, learner: Learner) -> None:
        settled = learner.settled()
        lanes = np.array(learner.lanes[: settled.shape[1]], np.int64)
        self._weights.put(lanes, settled, np.arange(len(lanes)))
        if self._run.options.state:
            self._shared = State(*learner.shared_state())
            self._losses[learner.lanes] = self._shared.arrays["losses"]
            for name, lanes, source in learner.lane_states():
                if name not in self._tables:
                    self._tables[name] = self._table(self._slots, self._lanes + 1)
                self._tables[name].put(lanes, source, np.arange(len(lanes)))

    def model(self, width: int, text_format: Any) -> Model:
        """The model, as yet without a certificate."""
        known = self._classes, width, self._columns.ids
        found = self._weights.array(), self._weights.biases
        return Model(*known, *found, self._run.options.recorded(), None, text_format, self._state())

    def _state(self) -> State | None:
        if not self._run.options.state:
            return None
        header, shared = self._shared
        header = header | {"features": len(self._columns.ids), "lanes": [0, self._lanes + 1]}
        arrays = {"clock": shared.pop("clock"), "losses": self._losses}
        arrays |= {name: shared[name][self._slots] for name in shared.keys() - arrays.keys()}
        return State(header, arrays | {name: table.array() for name, table in self._tables.items()})

    def _table(self, slots: np.ndarray, lanes: int) -> Answers:
        table = self._run.answers(slots, lanes, self._room, bias_at=0)
        self._room -= table.resident_bytes
        return table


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
        accuracy = replace(model).evaluate(run.validation, threads=run.threads).accuracy
        if accuracy > best_accuracy:
            best, best_number, best_accuracy = model, number, accuracy
        elif number - best_number >= _PATIENCE:
            break
    assert best
    return best, number, {"best_pass": best_number, "validation_accuracy": best_accuracy}
