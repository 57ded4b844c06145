"""What the estimators share: parameters become options, and the fitted model does the rest."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from margrave.data.frames import is_frame, names_of
from margrave.data.sources import is_paths
from margrave.errors import ConvergenceWarning, DataError, OptionError
from margrave.files import PathLike
from margrave.model import Certificate, Model
from margrave.options.sources import CSV_OPTIONS
from margrave.threads import available_cores
from margrave.training import train

_OPTION_NAMES = {"fit_intercept": "bias", "intercept_scaling": "bias_scale", "max_iter": "passes"}
_NOT_OPTIONS = ("n_jobs", "random_state", "warm_start", "verbose", "options")
_LOSS_NAMES = {"log_loss": "logistic", "squared_error": "squared"}


class LinearModel(BaseEstimator):
    """A subclass declares its parameters in `__init__`, and a `fit` that calls `_fit`.

    Each parameter is passed on as the option of that name, unless `_options` is extended to take
    it out. Overriding `_train` changes how the model is found.
    """

    _task: ClassVar[str]
    model_: Model
    n_jobs: int | None
    random_state: Any
    options: dict[str, Any] | None

    def _options(self) -> dict[str, Any]:
        """The options of `margrave.train` that the parameters stand for."""
        options = {
            _OPTION_NAMES.get(name, name): value
            for name, value in self.get_params(deep=False).items()
            if name not in _NOT_OPTIONS
        }
        if isinstance(loss := options.get("loss"), str):
            options["loss"] = _LOSS_NAMES.get(loss, loss)
        if not options.get("bias", True):
            options.pop("bias_scale", None)
        return options | {"task": self._task}

    def _keywords(self) -> dict[str, Any]:
        """All the options of a run. This draws from any `RandomState`."""
        resources = {"threads": self._threads(), "seed": self._seed()}
        return self._options() | resources | dict(self.options or {})

    def _train(self, X: Any, y: Any, **keywords: Any) -> Model:
        """The model of checked data. The keywords are those of `margrave.train`."""
        return train(X, y, start=self._warm_model(X), **keywords)

    def _warm_model(self, X: Any) -> Model | None:
        """The model to go on from, if any."""
        if not (getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()):
            return None
        if not is_paths(X):
            self._check_columns(X)
        return self.model_

    def _fit(self, X: Any, y: Any, sample_weight: Any, **keywords: Any) -> Self:
        rows, y = self._checked_data(X, y)
        keywords = self._keywords() | keywords
        model = self._train(rows, y, weights=sample_weight, **keywords)
        self.model_ = model = model.named(names_of(rows))
        self._note_columns(model.width, model.columns)
        proof = self.certificate_
        if proof.converged is False and proof.passes >= (keywords.get("passes") or np.inf):
            message = f"training stopped at max_iter with a gap of {proof.gap:.3g}, short of tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        if getattr(self, "verbose", False):
            print(proof)
        return self

    def _note_columns(self, width: int, names: tuple[str, ...] | None) -> None:
        self.n_features_in_ = width
        if names:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _threads(self) -> int | None:
        if isinstance(self.n_jobs, Integral) and self.n_jobs < 0:
            return max(1, available_cores() + 1 + self.n_jobs)
        return self.n_jobs

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _checked_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        if is_paths(X):
            return X, y
        if y is None:
            raise OptionError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return self._checked_matrix(X), self._checked_targets(y)

    def _checked_matrix(self, X: Any) -> Any:
        """Usual matrices pass untouched, since Margrave checks their values as it converts them."""
        usual = (isinstance(X, np.ndarray) or issparse(X)) and X.dtype.kind in "biuf"
        if (usual or is_frame(X)) and len(X.shape) == 2 and 0 not in X.shape:
            return X
        return check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=self)

    def _checked_targets(self, y: Any) -> Any:
        return y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)

    def _check_columns(self, X: Any) -> None:
        """Refuse a matrix whose width or names are not those of training."""
        named = "feature_names_in_" in vars(self) or is_frame(X)
        if named or X.shape[1] != self.n_features_in_:
            validate_data(self, X, reset=False, skip_check_array=True)

    def _checked_rows(self, X: Any) -> Any:
        """Data to be scored."""
        schema = self._fitted().schema
        if is_paths(X) or (is_frame(X) and schema and (schema.encodes or schema.label)):
            return X
        self._check_columns(X := self._checked_matrix(X))
        return X

    def _fitted(self) -> Model:
        """The model that predicts."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.model_

    def _predict(self, X: Any) -> np.ndarray:
        model, X = self._fitted(), self._checked_rows(X)
        if _is_one_row(X):
            return model.server.predictions(X)
        return model.predict(X, **self._reading(X))

    def _scores(self, X: Any) -> np.ndarray:
        model, X = self._fitted(), self._checked_rows(X)
        return model.scores_one(X)[None] if _is_one_row(X) else model.scores(X, **self._reading(X))

    def _reading(self, X: Any) -> dict[str, Any]:
        """A matrix's first column is a feature like any other, as its width has been checked."""
        if is_paths(X):
            given = {k: v for k, v in (self.options or {}).items() if k in ("format", *CSV_OPTIONS)}
            return {"threads": self._threads(), **given}
        return {"threads": self._threads(), "ignore_id_zero": True}

    def _evaluate(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Any:
        if sample_weight is not None:
            raise DataError("this score takes no sample_weight")
        return self._fitted().evaluate(self._checked_rows(X), y, **self._reading(X), **options)

    def save(self, path: PathLike) -> None:
        """Write the model file, which `margrave.load` and the command line open."""
        self._fitted()
        self.model_.save(path)

    @property
    def coef_(self) -> np.ndarray:
        """A read-only copy of the weights: [lanes, features], or [features] without classes."""
        if (model := self._fitted()).crosses:
            raise AttributeError("a model of hashed cross products has no coef_")
        weights = model.coefficients()
        weights.flags.writeable = False
        return weights if len(model.classes) else weights[0]

    @property
    def intercept_(self) -> np.ndarray:
        """The bias of each lane, read-only."""
        return np.broadcast_to(bias := self._fitted().bias, bias.shape)

    @property
    def certificate_(self) -> Certificate:
        """What training proved, and how it went."""
        certificate = self._fitted().certificate
        assert certificate
        return certificate

    @property
    def n_iter_(self) -> int:
        """The passes that were made, at least one."""
        return max(1, self.certificate_.passes)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags


def _is_one_row(X: Any) -> bool:
    return hasattr(X, "shape") and X.shape[0] == 1
