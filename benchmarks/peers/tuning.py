"""scikit-learn's side of the tuning benchmark: `tuning search|calibrate TRAIN [TEST]`.

It prints a line when its clock starts, and then its results as JSON.
"""

import json
import sys
import time
import warnings
from pathlib import Path

from joblib import Parallel, delayed
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import LinearSVC

from ..arrays import read_arrays
from ..workspace import CORES

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)  # Margrave's, with its default seed


def _warm_up() -> None:
    LinearSVC()
    time.sleep(1)  # so that every worker gets a turn


def main(job: str, train: str, test: str = "") -> None:
    warnings.simplefilter("ignore")
    X, y = read_arrays(Path(train))
    X = X.astype(float)
    Parallel(CORES)(delayed(_warm_up)() for _ in range(CORES))
    if job == "search":
        grid = {"C": [2.0**power for power in range(-6, 4)]}
        model = GridSearchCV(LinearSVC(), grid, cv=FOLDS, n_jobs=CORES)
    else:
        model = CalibratedClassifierCV(LinearSVC(), cv=FOLDS, n_jobs=CORES)
    print(flush=True)
    start = time.perf_counter()
    model.fit(X, y)
    found = {"seconds": time.perf_counter() - start}
    if job == "search":
        found["scores"] = model.cv_results_["mean_test_score"].tolist()
    else:
        rows, labels = load_svmlight_file(test, zero_based=False)
        rows.resize(len(labels), X.shape[1])
        found["log_loss"] = log_loss(labels, model.predict_proba(rows))
    print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
