"""The estimator of sofia-ml's learners."""

from collections.abc import Mapping
from typing import Any, Self

from margrave.estimators.classifier import Classifier


class SampledClassifier(Classifier):
    """Pegasos and its relatives, which take a fixed number of steps on sampled rows or pairs.

    `alpha` is sofia-ml's lambda. docs/ranking.md describes the learners and the loops.
    """

    def __init__(
        self,
        learner: str = "pegasos",
        *,
        loop: str = "stochastic",
        iterations: int = 1_000_000,
        alpha: float = 1e-4,
        schedule: str = "pegasos",
        cross_bits: int = 0,
        fit_intercept: bool = True,
        class_weight: str | Mapping[Any, float] | None = None,
        warm_start: bool = False,
        memory: int | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.learner = learner
        self.loop = loop
        self.iterations = iterations
        self.alpha = alpha
        self.schedule = schedule
        self.cross_bits = cross_bits
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from paths, or from a matrix with labels."""
        return self._fit(X, y, sample_weight)

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        options["solver"], options["lambda_"] = options.pop("learner"), options.pop("alpha")
        return options
