"""The metrics that tuning can go by."""

import re

from margrave.errors import OptionError
from margrave.options import Options

# The first of each task is the default.
METRICS = {
    "classify": ("accuracy", "balanced_accuracy", "macro_f1", "auc", "log_loss"),
    "rank": ("ndcg@10", "map", "mrr", "pair_accuracy"),
    "multilabel": ("micro_f1", "macro_f1", "precision@1"),
    "regress": ("rmse", "mse", "mae", "r2"),
}
LOWER_IS_BETTER = ("log_loss", "rmse", "mse", "mae")


def checked(metric: str | None, options: Options) -> str:
    """The metric's name, if the task has it."""
    task = options.task or "classify"
    known = [re.sub(r"@\d+", "@K", name) for name in METRICS[task]]
    pattern = "|".join(known).replace("@K", "@[1-9][0-9]{0,8}")
    metric = METRICS[task][0] if metric is None else metric
    if not isinstance(metric, str) or not re.fullmatch(pattern, metric):
        raise OptionError(f"the task {task} has the metrics {', '.join(known)}, not {metric!r}")
    if metric == "log_loss" and options.loss not in ("logistic", "softmax"):
        raise OptionError(f"the metric log_loss needs logistic or softmax, not {options.loss}")
    return metric


def cutoff(metric: str) -> int:
    """The K of a name such as ndcg@K, or 0."""
    return int(metric.partition("@")[2] or 0)
