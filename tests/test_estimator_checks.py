"""scikit-learn's own checks of the estimators."""

import pytest

import margrave

checks = pytest.importorskip("sklearn.utils.estimator_checks")

ESTIMATORS = [
    margrave.LinearClassifier(),
    margrave.LinearClassifierCV([1.0], cv=2),
    margrave.OnlineClassifier(),
    margrave.SampledClassifier(iterations=5000),
    margrave.LinearRanker(),
    margrave.LinearRegressor(),
]
INEXACT = "the check wants 7 digits of scores; training stops at tol, and weights are float32"
RANDOM = "repeating rows changes the order of the steps, so the models agree only on average"
WEIGHTS_DIFFER = {
    "LinearClassifier": INEXACT,
    "LinearClassifierCV": INEXACT,
    "LinearRegressor": INEXACT,
    "OnlineClassifier": RANDOM,
    "SampledClassifier": RANDOM,
}


def expected_failures(estimator):
    """test_estimators.py compares weights with repeated rows at the precision that is promised."""
    reason = WEIGHTS_DIFFER.get(type(estimator).__name__)
    layouts = ("dense", "sparse") if reason else ()
    return {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in layouts}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.filterwarnings("ignore::margrave.ConvergenceWarning")
def test_check_estimator(estimator):
    failures = expected_failures(estimator)
    checks.check_estimator(estimator, expected_failed_checks=failures, on_skip=None)
    pytest.importorskip("pandas")
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
