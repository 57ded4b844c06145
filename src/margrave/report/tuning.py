"""The page of `margrave tune`."""

from collections.abc import Mapping, Sequence


def tuning_page(
    data: str, metric: str, grid: Sequence[float], means: Sequence[float],
    by_fold: Sequence[Sequence[float]], best: float, facts: Mapping[str, str],
) -> str:  # fmt: skip
    """`means` and `by_fold` have an item for each C of `grid`, of which `best` is one.

    A fold without a score has NaN. `facts` are shown as they are, such as {"Rows": "15,564"}.
    """
    raise NotImplementedError
