"""Choosing the task, where it was not given: data with qids is ranked."""

import warnings
from dataclasses import replace
from typing import Any

from margrave.data.sources import is_paths
from margrave.errors import OptionError
from margrave.model import Model
from margrave.options import RANKING_SOLVERS
from margrave.training.run import Run


def settle(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> Any:
    """Make the run's task rank if its data has qids. Returns what now stands for the data.

    For a solver that cannot rank, the loader refuses qids when it meets them.
    """
    options, has_qids = run.options, qid is not None
    if has_qids and options.task not in (None, "rank"):
        raise OptionError("qid is an option of the task rank")
    if (
        options.task is None
        and not has_qids
        and options.solver in RANKING_SOLVERS
        and is_paths(data)
    ):
        has_qids, data = run.loader().look_for_qids(data, y, weights)
    if options.task is None and has_qids:
        try:
            run.options = replace(options, task="rank")
        except OptionError as error:
            remedy = "leave out qid" if qid is not None else "pass --task classify"
            raise OptionError(
                f"data with qids is ranked, but {error}; to classify it, {remedy}"
            ) from None
    return data


def question(run: Run, model: Model) -> None:
    """Warn if the classes look like whole amounts, such as prices, and no task was given."""
    count, rows = len(model.classes), model.certificate.rows if model.certificate else 0
    numeric = model.classes.values.dtype.kind != "U"
    if run.options.task is None and numeric and count > 100 and rows < 4 * count:
        warnings.warn(
            f"the {rows:,} rows were taken for {count:,} classes. If their labels are amounts, "
            "use the task regress; otherwise name the task classify",
            stacklevel=4,
        )
