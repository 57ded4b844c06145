"""What `train` and `tune` share: the checks before the work, its warnings, and `--test`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from margrave.cli import common
from margrave.errors import ConvergenceWarning, DataError

if TYPE_CHECKING:
    from margrave.model import Model
    from margrave.training.run import Run

STOPPED_SHORT = 3  # the exit status of a run that did not reach its tolerance

file_options = common.all_of(
    common.data_argument,
    click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write."),
    click.option("--test", metavar="FILE", help="Evaluate on this data after training."),
    click.option("--weights", metavar="FILE", help="Row weights, one a line."),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that stand on the command line."""
    source_of = click.get_current_context().get_parameter_source
    return {name: x for name, x in options.items() if source_of(name) != ParameterSource.DEFAULT}


def check_files(first: tuple[str | None, ...], later: tuple[str | None, ...], output: str) -> None:
    """Refuse now what would otherwise fail only after the work is done."""
    from margrave.data.sources import Stream, expand
    from margrave.files import check_output

    inputs = [source for path in (*first, *later) if path is not None for source in expand(path)]
    if inputs.count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    check_output(output, inputs)
    for source in (source for path in later if path is not None for source in expand(path)):
        if source != "-" and not Path(source).is_fifo():  # a pipe can be opened only once
            with Stream(source):
                pass


@contextmanager
def reporting_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Collect a job's warnings, and print them once it is done."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", ConvergenceWarning)
        yield raised
    for warning in raised:
        click.echo(f"Warning: {warning.message}", err=True)


def evaluate_saved(model: Model, output: str, test: str, run: Run, quiet: bool) -> Any:
    """The evaluation on `test` of a model that has been written to `output`."""
    from margrave.cli.progress import showing_progress

    try:
        with showing_progress(quiet) as progress:
            return model.evaluate(test, progress=progress, **_test_options(run))
    except DataError as error:
        raise DataError(f"{error} (the model was written to {output})") from None


def _test_options(run: Run) -> dict[str, Any]:
    """Grouping the test rows by query, or by score, gets half of the room that training had."""
    from margrave.data.budget import LEAST_SPARE, LIBRARIES

    options = run.options
    if options.task in ("multilabel", "regress") or run.cluster is not None:
        return run.held_out_reading
    queries = {"per_file_qids": options.per_file_qids} if options.task == "rank" else {}
    memory = LIBRARIES + max(run.budget.spare // 2, LEAST_SPARE)
    return run.held_out_reading | queries | {"memory": memory, "work_dir": options.work_dir}
