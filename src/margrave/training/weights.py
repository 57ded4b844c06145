"""Moving weights between a model's terms and a solver's."""

import numpy as np

from margrave.data.labels import Classes
from margrave.data.scaling import Scaling
from margrave.data.survey import Columns
from margrave.errors import OptionError
from margrave.model import Model
from margrave.solvers.problem import Problem

_FIRST = np.zeros(1, np.int64)


def check_start(model: Model, classes: Classes | None, task: str | None) -> None:
    differ = classes and model.classes.places_of(classes).tolist() != [*range(len(model.classes))]
    if model.task != (task or "classify") or differ:
        raise OptionError("the model to start from has other classes than the data")


def start_from(model: Model, columns: Columns, problem: Problem, scaling: Scaling | None) -> None:
    """Make the model's weights the answers, for the ids that both know."""
    answers = problem.answers
    _, ours, theirs = np.intersect1d(columns.ids, model.ids, True, return_indices=True)
    places = columns.positions[ours]
    for lane in range(model.lanes):
        column = np.zeros(problem.data.shape.features + 1)
        column[places], column[-1] = model.weights[:, lane].take(theirs), model.bias[lane]
        if scaling:
            scaling.unfold(column)
        column[-1] *= 1 / problem.bias if problem.bias else 0
        answers.put(_FIRST + lane, column[:, None], _FIRST)
    problem.warm = True


def model_weights(problem: Problem, scaling: Scaling | None) -> tuple[np.ndarray, np.ndarray]:
    """The answers as weights and biases for the rows as they were given."""
    answers = problem.answers
    answers.biases *= problem.bias
    if scaling:
        for lane in range(len(answers.biases)):
            answers.get(lane, column := np.zeros(problem.data.shape.features + 1))
            scaling.fold(column)
            answers.put(_FIRST + lane, column[:, None], _FIRST)
    return answers.array(), answers.biases
