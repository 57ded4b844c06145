"""Probabilities from scores: p = softmax(a·s + b), with a slope and an offset for each class.

With two classes this is Platt's sigmoid. The fit first finds one slope for all classes and no
offsets, which leaves the likeliest class the one with the best score. It frees the rest only if
the likelihood gains more than their number (Akaike's criterion).
"""

from typing import Any, NamedTuple

import numpy as np

SCORE_BYTES = 80  # what fitting takes for each score
_MOST_FREE_CLASSES = 256  # the Hessian has four times their square
_MOST_STEPS = 50
_MOST_HALVINGS = 30
_CLOSE = 1e-2  # in log likelihood, summed over the rows
_LEAST_SLOPE = 1e-3  # in units of the scores' spread; a score never counts against its class
_SLOPE_PRIOR, _OFFSET_PRIOR = 0.5, 2.0  # their standard deviations; the first is a share


class Calibration(NamedTuple):
    slopes: np.ndarray  # float64, by class
    offsets: np.ndarray

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Of scores [rows, classes]."""
        return softmax(scores * self.slopes + self.offsets)[0].astype(np.float32)

    def to_json(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in self._asdict().items()}

    @classmethod
    def from_json(cls, saved: Any, classes: int) -> "Calibration | None":
        if saved is None:
            return None
        values = np.array([saved[name] for name in cls._fields], np.float64)
        if values.shape != (2, classes) or not np.isfinite(values).all():
            raise ValueError("the calibration does not suit the classes")
        return cls(*values)


def softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities, in place of the logits, and the logarithms of what they were divided by."""
    logits -= (top := logits.max(axis=1, keepdims=True))
    with np.errstate(under="ignore"):
        np.exp(logits, out=logits)
        logits /= (totals := logits.sum(axis=1, keepdims=True))
    return logits, (top + np.log(totals))[:, 0]


def fit(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Calibration:
    """The likeliest calibration of held-out scores [rows, classes]."""
    classes = scores.shape[1]
    if not len(scores):
        return Calibration(np.ones(classes), np.zeros(classes))
    unit = float(scores.std(dtype=np.float64)) or 1.0
    likelihood = _Likelihood(scores.astype(np.float64) / unit, truth, weights)
    one_slope = np.repeat([[1.0], [0.0]], classes, axis=0)
    found, loss = likelihood.minimise(one_slope[:, 0], one_slope, np.full(1, 1e-3))
    found[:classes] = max(found[0], _LEAST_SLOPE)
    if classes <= _MOST_FREE_CLASSES:
        spreads = np.repeat([_SLOPE_PRIOR * max(found[0], 1), _OFFSET_PRIOR], classes)
        free, free_loss = likelihood.minimise(found, np.eye(2 * classes), spreads**-2)
        if loss - free_loss > (2 * classes - 2 if classes > 2 else 1):
            found = free
    return Calibration(np.maximum(found[:classes], _LEAST_SLOPE) / unit, found[classes:])


class _Likelihood:
    """Minus the log likelihood of the slopes and offsets, as one vector.

    As in Platt's method, targets stop short of 0 and 1, so that separable rows give finite slopes.
    """

    def __init__(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> None:
        classes = scores.shape[1]
        self._scores, self._weights = scores, weights / min(weights.mean(), 1)
        doubt = 1 / (self._weights.sum() + 2)
        targets = np.full(scores.shape, doubt / (classes - 1))
        targets[np.arange(len(truth)), truth] = 1 - doubt
        self._wanted = self._sums(targets * self._weights[:, None])

    def minimise(
        self, start: np.ndarray, basis: np.ndarray, precisions: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Newton's method over start + basis·x, with a normal prior on x."""
        x = np.zeros(basis.shape[1])
        loss, chances = self._at(start)
        for _ in range(_MOST_STEPS):
            weighted = chances * self._weights[:, None]
            gradient = (self._sums(weighted) - self._wanted) @ basis + precisions * x
            hessian = self._hessian(chances, weighted, basis) + np.diag(precisions)
            step = np.linalg.lstsq(hessian, -gradient)[0]
            if -gradient @ step < _CLOSE:
                break
            for _ in range(_MOST_HALVINGS):
                tried, chances = self._at(start + basis @ (x + step))
                if (tried := tried + precisions @ (x + step) ** 2 / 2) < loss:
                    break
                step /= 2
            else:
                break
            x, loss = x + step, tried
        return start + basis @ x, loss

    def _at(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, offsets = parameters.reshape(2, -1)
        chances, logarithms = softmax(self._scores * slopes + offsets)
        return float((self._weights * logarithms).sum() - self._wanted @ parameters), chances

    def _sums(self, weighted: np.ndarray) -> np.ndarray:
        return np.append(np.einsum("rc,rc->c", weighted, self._scores), weighted.sum(axis=0))

    def _hessian(self, chances: np.ndarray, weighted: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The covariance of the logits' derivatives under each row's probabilities, summed."""
        scores, (slopes, offsets) = self._scores, np.split(basis, 2)
        squares, firsts = self._sums(weighted * scores).reshape(2, -1, 1)
        mixed = slopes.T @ (firsts * offsets)
        moments = slopes.T @ (squares * slopes) + offsets.T @ (weighted.sum(axis=0)[:, None] * offsets)
        means = ((chances * scores) @ slopes + chances @ offsets) * np.sqrt(self._weights)[:, None]
        return moments + mixed + mixed.T - means.T @ means
