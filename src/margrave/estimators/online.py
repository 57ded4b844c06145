"""The estimator of the online solver."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.exceptions import NotFittedError

from margrave.data.frames import names_of
from margrave.data.sources import is_paths
from margrave.errors import DataError
from margrave.estimators.classifier import Classifier
from margrave.model import Model
from margrave.training import train
from margrave.training.incremental import Incremental


class OnlineClassifier(Classifier):
    """A classifier that learns one row at a time, in place of `SGDClassifier`.

    Steps adapt to each feature, so features need no scaling. docs/online.md has the options.
    """

    _learning: Incremental | None = None  # the live learner of `partial_fit`
    _learning_with: dict[str, Any]  # the parameters that it was given

    def __init__(
        self,
        loss: str = "logistic",
        *,
        update: str = "adaptive",
        learning_rate: float | None = None,
        gravity: float = 0.0,
        fit_intercept: bool = True,
        class_weight: str | Mapping[Any, float] | None = None,
        max_iter: int | None = None,
        shuffle: bool = True,
        warm_start: bool = False,
        memory: int | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.loss = loss
        self.update = update
        self.learning_rate = learning_rate
        self.gravity = gravity
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.warm_start = warm_start
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make `max_iter` passes, by default one, over paths or a matrix with labels."""
        return self._fit(X, y, sample_weight)

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Go on with one pass over more rows. New classes may come at any time."""
        X, y = self._checked_data(X, y)
        fitted = self.__sklearn_is_fitted__()
        if fitted and not is_paths(X):
            self._check_columns(X)
        learning = self._current_learning()
        if not fitted:
            learning.columns = names_of(X)
        learning.learn(X, y, sample_weight, classes)
        if not fitted or is_paths(X):
            self._note_columns(learning.width, learning.columns)
        return self

    def _current_learning(self) -> Incremental:
        """The live learner, made anew from the model after `fit` or a change of parameters."""
        learning, known = self._learning, vars(self)
        if learning and all(known[name] is value for name, value in self._learning_with.items()):
            return learning
        options = self._keywords()
        if learning:
            learning.change_options(options)
        else:
            learning = self._learning = Incremental(options, known.get("model_"))
        self._learning_with = self.get_params(deep=False)
        if "model_" in known:
            del self.model_
        return learning

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        options["in_order"] = not options.pop("shuffle")
        return options | {"solver": "online"}

    def _train(self, X: Any, y: Any, **keywords: Any) -> Model:
        model = train(X, y, resume=self._warm_model(X), **keywords)
        self._learning = None
        return model

    def _fitted(self) -> Model:
        return self._model_so_far(self._learning, False) if self._learning else super()._fitted()

    def _model_so_far(self, learning: Incremental, state: bool) -> Model:
        try:
            return learning.current(state)
        except DataError as error:  # such as only one class so far
            raise NotFittedError(str(error)) from None

    def __getattr__(self, name: str) -> Any:
        """After `partial_fit`, the model is made only when it is asked for."""
        if name == "model_" and self._learning:
            return self._model_so_far(self._learning, True)
        return super().__getattribute__(name)
