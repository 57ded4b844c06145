"""Probabilities from scores s, with a slope a and an offset b for each class:

    p = (1 − share)·softmax(a·s + b) + share·normalised(σ(a′·s + b′))

The fit first finds one slope and no offsets, so that the likeliest class has the best score. It
frees the rest only if the likelihood gains more than their number (Akaike's criterion). With two
classes, that is Platt's sigmoid. With more, each class's own sigmoid then gets a share: its
thicker tails pay for the rows on which the softmax is sure and wrong.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from margrave.options import PAIR_LOOPS

SCORE_BYTES = 80  # what fitting takes for each score
_MOST_FREE_CLASSES = 256  # the Hessian has four times their square
_MOST_STEPS = 50
_MOST_HALVINGS = 30
_CLOSE = 1e-4  # of the loss
_DAMPING = 1e-2
_USUAL_SLOPE = 1.5
_SHARES = tuple(step / 20 for step in range(21))
_LEAST_SLOPE = 1e-3  # in units of the scores' spread; a score never counts against its class
_SLOPE_PRIOR, _OFFSET_PRIOR = 0.5, 2.0  # their standard deviations; the first is a share


class Calibration(NamedTuple):
    slopes: np.ndarray  # float64 [2, classes]: the softmax's and the sigmoids'
    offsets: np.ndarray
    share: float = 0.0

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Of scores [rows, classes]."""
        chances = softmax(scores * self.slopes[0] + self.offsets[0])[0]
        if self.share:
            others = normalised_sigmoids(scores * self.slopes[1] + self.offsets[1])
            chances = (1 - self.share) * chances + self.share * others
        return chances.astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(values).tolist() for name, values in self._asdict().items()}

    @classmethod
    def from_json(cls, saved: Any, classes: int) -> "Calibration | None":
        if saved is None:
            return None
        lines, share = np.array([saved["slopes"], saved["offsets"]], float), float(saved["share"])
        if lines.shape != (2, 2, classes) or not np.isfinite(lines).all() or not 0 <= share <= 1:
            raise ValueError("the calibration does not suit the classes")
        return cls(lines[0], lines[1], share)


def has_probabilities(options: Mapping[str, Any]) -> bool:
    """Whether a model that is trained with these options gives probabilities."""
    if options.get("task") in ("rank", "regress"):
        return False
    if options.get("solver") in ("logreg", "logreg-pegasos"):
        return options.get("loop") not in PAIR_LOOPS
    return options.get("loss") in ("logistic", "softmax") or bool(options.get("calibrate"))


def normalised_sigmoids(scores: np.ndarray) -> np.ndarray:
    """Each class's sigmoid, scaled to sum to one, as in LIBLINEAR.

    1/(eᵐ + eᵐ⁻ˢ) is the sigmoid of s times e⁻ᵐ. Taking m = min(best score, 0) keeps a row's sum
    from underflowing when every score is far below zero.
    """
    shift = np.minimum(scores.max(axis=1, keepdims=True), 0)
    with np.errstate(over="ignore", under="ignore"):
        sigmoids = 1 / (np.exp(shift) + np.exp(shift - scores))
        return sigmoids / sigmoids.sum(axis=1, keepdims=True)


def softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities, in place of the logits, and each row's log Σ exp."""
    logits -= (top := logits.max(axis=1, keepdims=True))
    with np.errstate(under="ignore"):
        np.exp(logits, out=logits)
        logits /= (totals := logits.sum(axis=1, keepdims=True))
    return logits, (top + np.log(totals))[:, 0]


def fit(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Calibration:
    """The likeliest calibration of held-out scores [rows, classes]."""
    classes = scores.shape[1]
    if not len(scores):
        return Calibration(np.ones((2, classes)), np.zeros((2, classes)))
    unit = float(scores.std(dtype=np.float64)) or 1.0
    scores = np.asfortranarray(scores, np.float64) / unit  # sums over classes are quicker so
    weights = weights / min(weights.mean(), 1)
    found, freed = _fit_softmax(_Likelihood(scores, truth, weights), classes)
    sigmoids, share = np.zeros_like(found), 0.0
    if classes > _MOST_FREE_CLASSES or (freed and classes > 2):
        sigmoids = _fit_sigmoids(scores, truth, weights, found[0].mean())
        both = (
            softmax(scores * found[0] + found[1])[0],
            normalised_sigmoids(scores * sigmoids[0] + sigmoids[1]),
        )
        first, second = (each[np.arange(len(truth)), truth] + 1e-300 for each in both)
        share = max(_SHARES, key=lambda x: (weights * np.log((1 - x) * first + x * second)).sum())
    return Calibration(
        np.stack([found[0], sigmoids[0]]) / unit, np.stack([found[1], sigmoids[1]]), share
    )


def _fit_softmax(likelihood: "_Likelihood", classes: int) -> tuple[np.ndarray, bool]:
    """The slopes and offsets, and whether each class has its own."""
    one_slope, freed = np.repeat([[1.0], [0.0]], classes, axis=0), False
    found, loss = likelihood.minimise(_USUAL_SLOPE * one_slope[:, 0], one_slope, np.full(1, 1e-3))
    if classes <= _MOST_FREE_CLASSES:
        spreads = np.repeat([_SLOPE_PRIOR * max(found[0], 1), _OFFSET_PRIOR], classes)
        free, free_loss = likelihood.minimise(found, np.eye(2 * classes), spreads**-2)
        if freed := loss - free_loss > (2 * classes - 2 if classes > 2 else 1):
            found = free
    found[:classes] = np.maximum(found[:classes], _LEAST_SLOPE)
    return found.reshape(2, -1), freed


def _fit_sigmoids(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, slope: float
) -> np.ndarray:
    """Platt's method for every class at once, by Newton steps of bounded length."""
    classes, total = scores.shape[1], weights.sum()
    sizes = np.bincount(truth, weights, classes)
    own = np.bincount(truth, weights * scores[np.arange(len(truth)), truth], classes)
    low, high = 1 / (total - sizes + 2), (sizes + 1) / (sizes + 2)  # the targets
    wanted = low * [weights @ scores, np.full(classes, total)] + (high - low) * [own, sizes]
    found = np.repeat([[slope], [0.0]], classes, axis=1)
    for _ in range(_MOST_STEPS):
        with np.errstate(over="ignore", under="ignore"):
            chances = 1 / (1 + np.exp(scores * -found[0] - found[1]))
            gradient = np.array([weights @ (chances * scores), weights @ chances]) - wanted
            chances *= 1 - chances
            moments = [weights @ np.multiply(chances, x, out=chances) for x in (1, scores, scores)]
        hessians = np.array([moments[:0:-1], moments[1::-1]]).T + _DAMPING * np.eye(2)
        step = (np.linalg.pinv(hessians) @ gradient.T[:, :, None])[:, :, 0].T
        typical = moments[1] / (moments[0] + 1e-300)  # of the scores that have curvature
        lengths = np.maximum(abs(step[0]), abs(step[0] * typical + step[1]) / 2)
        found -= step / np.maximum(lengths, 1)
        if (gradient * step).sum(axis=0).max() < 1:
            break
    found[0] = np.maximum(found[0], _LEAST_SLOPE)
    return found


class _Likelihood:
    """Minus the log likelihood of the slopes and offsets, as one vector.

    As in Platt's method, targets stop short of 0 and 1, so that separable rows give finite slopes.
    """

    def __init__(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> None:
        classes = scores.shape[1]
        self._scores, self._weights = scores, weights
        doubt = 1 / (self._weights.sum() + 2)
        targets = np.full(scores.shape, doubt / (classes - 1), order="F")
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
            if -gradient @ step < _CLOSE * loss:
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
        moments = slopes.T @ (squares * slopes) + offsets.T @ (
            weighted.sum(axis=0)[:, None] * offsets
        )
        means = ((chances * scores) @ slopes + chances @ offsets) * np.sqrt(self._weights)[:, None]
        return moments + mixed + mixed.T - means.T @ means
