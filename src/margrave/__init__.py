"""Margrave: fast, exact linear classifiers and rankers.

>>> model = margrave.train("news.train", C=1.0)  # doctest: +SKIP
>>> model.evaluate("news.test").accuracy  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from margrave.errors import (
    ClusterError,
    ConvergenceWarning,
    DataError,
    MargraveError,
    ModelError,
    OptionError,
    StreamError,
)

if TYPE_CHECKING:
    from margrave.data.dumping import dump_svmlight
    from margrave.data.matrices import load_svmlight
    from margrave.data.splitting import split
    from margrave.estimators.exact import LinearClassifier as LinearClassifier
    from margrave.estimators.exact import LinearRanker as LinearRanker
    from margrave.estimators.exact import LinearRegressor as LinearRegressor
    from margrave.estimators.online import OnlineClassifier as OnlineClassifier
    from margrave.estimators.sampled import SampledClassifier as SampledClassifier
    from margrave.estimators.tuned import LinearClassifierCV as LinearClassifierCV
    from margrave.metrics.classes import Evaluation
    from margrave.metrics.label_sets import MultilabelEvaluation
    from margrave.metrics.ranking import RankEvaluation
    from margrave.metrics.regression import RegressionEvaluation
    from margrave.model import Certificate, Model, load
    from margrave.progress import Progress
    from margrave.training import train
    from margrave.tuning import Tuning, tune

__version__ = "0.1.0"
# The estimators are left out, so that `import *` works without scikit-learn.
__all__ = [
    "Certificate",
    "ClusterError",
    "ConvergenceWarning",
    "DataError",
    "Evaluation",
    "MargraveError",
    "Model",
    "ModelError",
    "MultilabelEvaluation",
    "OptionError",
    "Progress",
    "RankEvaluation",
    "RegressionEvaluation",
    "StreamError",
    "Tuning",
    "dump_svmlight",
    "load",
    "load_svmlight",
    "split",
    "train",
    "tune",
]

# Imported on first use, so that `import margrave` does not pay for NumPy.
_HOME_MODULES = {
    "Certificate": "model",
    "Evaluation": "metrics.classes",
    "LinearClassifier": "estimators.exact",
    "LinearClassifierCV": "estimators.tuned",
    "LinearRanker": "estimators.exact",
    "LinearRegressor": "estimators.exact",
    "Model": "model",
    "MultilabelEvaluation": "metrics.label_sets",
    "OnlineClassifier": "estimators.online",
    "Progress": "progress",
    "RankEvaluation": "metrics.ranking",
    "RegressionEvaluation": "metrics.regression",
    "SampledClassifier": "estimators.sampled",
    "dump_svmlight": "data.dumping",
    "load": "model",
    "load_svmlight": "data.matrices",
    "split": "data.splitting",
    "train": "training",
    "tune": "tuning",
    "Tuning": "tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOME_MODULES:
        raise AttributeError(f"module 'margrave' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"margrave.{_HOME_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    from importlib.util import find_spec

    return [*{*__all__, *(_HOME_MODULES if find_spec("sklearn") else ()), "__version__"}]
