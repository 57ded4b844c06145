"""The learners. Each step is w ← P(keep·w + add·x), and a learner chooses keep, add and P.

With the score s = w·x, the margin m = y·s, the step size η and r = max(1 − ηλ, 10⁻⁷):

    learner             keep  add                               P: the ball ‖w‖² ≤
    sgd-svm             r     ηy if m < 1
    pegasos             r     ηy if m < 1                       1/λ   (Shalev-Shwartz et al., 2007)
    logreg              r     ηy / (1 + eᵐ)
    logreg-pegasos      r     ηy / (1 + eᵐ)                     1/λ
    least-mean-squares  r     η(y − s)                          1/λ
    margin-perceptron   1     ηy if m ≤ M
    passive-aggressive  1     y·min(C, (1 − m)/‖x‖²) if m < 1   1/λp  (Crammer et al., 2006)
    romma               see `_romma`                                  (Li and Long, 2002)
"""

from typing import Any, NamedTuple

from margrave.kernels import simd
from margrave.kernels.elementary import sigmoid
from margrave.kernels.jit import inline
from margrave.kernels.simd import Vector
from margrave.options import LEARNERS
from margrave.solvers.sampled.settings import Settings

(
    _PEGASOS, _SGD_SVM, _PASSIVE_AGGRESSIVE, _PERCEPTRON, _ROMMA,
    _LOGREG_PEGASOS, _LOGREG, _LEAST_SQUARES,
) = range(len(LEARNERS))  # fmt: skip

_LEAST_KEEP = 1e-7
_PARALLEL = 1e-5  # a squared sine below this is lost in float32's rounding
# Where no hyperplane separates the rows, ROMMA's ‖w‖ grows exponentially. Far out, its steps no
# longer depend on ‖w‖, so holding that at 10¹² keeps their direction and prevents overflow.
_ROMMA_BALL = 1e-24


class Rule(NamedTuple):
    """A learner and its schedule, for kernels."""

    learner: int
    lambda_: float
    ball: float  # P keeps ball·‖w‖² ≤ 1; zero where there is no P, and so no need of ‖w‖
    largest_add: float  # C
    margin: float  # M
    eta_terms: tuple[float, float, float]

    def eta(self, iteration: int) -> float:
        numerator, slope, offset = self.eta_terms
        return numerator / (slope * iteration + offset)

    def label_of_row(self, label: Vector) -> Vector:
        """To a classifier, 0 is a negative label."""
        return label if self.learner == _LEAST_SQUARES else simd.where(label == 0, -1, label)

    def label_of_pair(self, first: Vector, second: Vector) -> Vector:
        if self.learner == _LEAST_SQUARES:
            return first - second
        return simd.where(first > second, simd.like(first, 1), -1)

    def step(
        self, rows: Any, row: Any, weights: Any, y: Vector, score: Vector, norm: Vector, eta: float
    ) -> tuple[Vector, Vector]:
        """`keep` and `add` in each lane, given w·x and ‖w‖²."""
        margin, one = y * score, simd.like(score, 1)
        shrunk = one * max(1 - eta * self.lambda_, _LEAST_KEEP)
        if self.learner in (_PEGASOS, _SGD_SVM):
            return shrunk, simd.where(margin < 1, eta * y, 0)
        if self.learner in (_LOGREG_PEGASOS, _LOGREG):
            return shrunk, eta * y * simd.double(sigmoid(simd.like(weights, -margin))[0])
        if self.learner == _LEAST_SQUARES:
            return shrunk, eta * (y - score)
        if self.learner == _PERCEPTRON:
            return one, simd.where(margin <= self.margin, eta * y, 0)
        row_norm = rows.squared_norm(row, weights) if simd.any_of(margin < 1) else 0.0
        if row_norm == 0:
            return one, simd.like(score, 0)
        if self.learner == _ROMMA:
            return _romma(y, score, norm, row_norm)
        return one, y * simd.minimum(simd.maximum(1 - margin, 0) / row_norm, self.largest_add)


@inline
def _romma(y: Vector, score: Vector, norm: Vector, row_norm: float) -> tuple[Vector, Vector]:
    """If m < 1, move to the shortest w′ with w′·x = y and w′·w = ‖w‖², unless keep is negative.

    With Q = ‖x‖²‖w‖² and D = Q − s², that is keep = (Q − m)/D and add = ‖w‖²(y − s)/D.
    From w = 0 the step is to sign(y)·x. If w is parallel to x, only w′·x = y can be met.
    """
    product = row_norm * norm
    determinant = product - score * score
    parallel = determinant <= _PARALLEL * product
    keep = simd.where(parallel, 0, (product - y * score) / determinant)
    add = simd.where(parallel, y / row_norm, norm * (y - score) / determinant)
    add = simd.where(norm == 0, y / abs(y), add)
    moves = (y * score < 1) & (keep >= 0)
    return simd.where(moves, simd.where(norm == 0, 1, keep), 1), simd.where(moves, add, 0)


def rule_of(settings: Settings) -> Rule:
    learner = LEARNERS.index(settings.learner)
    balls = dict.fromkeys((_PEGASOS, _LOGREG_PEGASOS, _LEAST_SQUARES), settings.lambda_)
    balls |= {_PASSIVE_AGGRESSIVE: settings.passive_aggressive_lambda, _ROMMA: _ROMMA_BALL}
    return Rule(
        learner,
        float(settings.lambda_),
        float(balls.get(learner, 0)),
        float(settings.passive_aggressive_c),
        float(settings.perceptron_margin_size),
        settings.eta_terms,
    )
