"""`margrave train`"""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from margrave.cli import common
from margrave.cli.output import counted, describe_certificate, describe_evaluation, print_json
from margrave.errors import ConvergenceWarning
from margrave.options import LOSSES, SOLVERS, TASKS, Options

if TYPE_CHECKING:
    from margrave.model import Model

STOPPED_SHORT = 3  # the exit status of a run that did not reach its tolerance


def _parse_class_weight(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> str | dict[str, float] | None:
    if given == ("balanced",):
        return "balanced"
    weights = {}
    for pair in (pair for value in given for pair in value.split(",")):
        label, _, weight = os.fsencode(pair).decode(errors="replace").rpartition("=")
        if not label:
            raise click.BadParameter(f"expected LABEL=W, or 'balanced' alone, not {pair!r}")
        if label in weights:
            raise click.BadParameter(f"the label {label!r} is given twice")
        try:
            weights[label] = float(weight)
        except ValueError:
            raise click.BadParameter(f"the weight {weight!r} is not a number") from None
    return weights or None


@click.command(short_help="Train a model.", context_settings={"show_default": True})
@common.data_argument
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--test", metavar="FILE", help="Evaluate on this data after training.")
@click.option("--task", type=click.Choice(TASKS), default=Options.task, help="What to learn.")
@click.option("--loss", type=click.Choice(LOSSES), default=Options.loss, help="The loss.")
@click.option("-C", "C", default=Options.C, help="The weight of the loss; less regularises more.")
@click.option("--bias/--no-bias", default=Options.bias, help="Add a constant feature of value 1.")
@click.option(
    "--class-weight",
    multiple=True,
    callback=_parse_class_weight,
    metavar="balanced|LABEL=W",
    help="Weigh classes inversely to their size, or weigh one by W (repeatable).",
)
@click.option("--weights", metavar="FILE", help="Row weights, one a line.")
@click.option("--solver", type=click.Choice(SOLVERS), default=Options.solver, help="The method.")
@click.option("--tol", default=Options.tol, help="Stop at this relative duality gap.")
@click.option("--passes", type=int, metavar="N", help="Stop after N passes, converged or not.")
@common.threads_option
@click.option("--seed", default=Options.seed, metavar="N", help="Seeds the order of the rows.")
@common.memory_option
@click.option("--work-dir", metavar="DIR", help="Holds the data that does not fit in memory.")
@click.option("--checkpoint", metavar="DIR", help="Save each pass here, and go on from the last.")
@click.option("--blocks", type=int, metavar="M", help="The blocks of --solver block.")
@click.option("--inner-passes", type=int, metavar="N", help="Its sweeps of each.  [default: 3]")
@common.ignore_id_zero_option
@common.json_option
@common.quiet_option
def train(
    data: tuple[str, ...],
    output: str,
    test: str | None,
    weights: str | None,
    ignore_id_zero: bool,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Train a linear classifier on DATA and write it to MODEL.

    DATA is SVMlight text (files, globs or URLs, plain or compressed, or - for standard input) or a
    store. What does not fit in --memory streams from disk, to the same optimum.
    A run that cannot reach --tol still writes its model, and exits with status 3.

    \b
    Examples:
      margrave train news.train -o news.model --test news.test
      margrave train big.svm -o big.model --memory 512M --checkpoint big.state
      margrave train 'parts/*.svm.gz' -o spam.model --loss logistic -C 10
      margrave train rare.svm -o rare.model --class-weight balanced --json
    """
    from margrave import training
    from margrave.cli.progress import showing_progress
    from margrave.data.budget import peak_memory
    from margrave.files import is_standard_output

    _check_files(data, test, weights, output)
    model_on_stdout = is_standard_output(output)
    if as_json and model_on_stdout:
        raise click.UsageError("the model and --json cannot share standard output")

    with showing_progress(quiet) as progress, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", ConvergenceWarning)
        run = training.Run(Options(**options), progress, True, then_test=test is not None)
        model = run.train(data, None, weights)
    model.save(output)
    for warning in raised:
        click.echo(f"Warning: {warning.message}", err=True)

    assert model.certificate is not None
    report = model.certificate.summary()
    if not as_json:
        click.echo(_describe_training(model, output), err=model_on_stdout)
    if test is not None:
        with showing_progress(quiet) as progress:
            result = model.predictor.evaluate(
                test, None, options["threads"], ignore_id_zero, progress
            )
        report["test"] = result.summary()
        if not as_json:
            click.echo(describe_evaluation(result), err=model_on_stdout)
    if as_json:
        print_json(report | {"peak_memory": peak_memory()})
    if any(issubclass(warning.category, ConvergenceWarning) for warning in raised):
        raise click.exceptions.Exit(STOPPED_SHORT)


def _check_files(data: tuple[str, ...], test: str | None, weights: str | None, output: str) -> None:
    """Refuse now what would otherwise fail only after the work is done."""
    from margrave.data.sources import Stream, expand
    from margrave.files import check_output

    inputs = expand([path for path in (*data, test, weights) if path is not None])
    if inputs.count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    check_output(output, inputs)
    for source in expand(test) if test is not None else ():
        if source != "-" and not Path(source).is_fifo():  # a pipe can be opened only once
            with Stream(source):
                pass


def _describe_training(model: Model, output: str) -> str:
    certificate = model.certificate
    assert certificate is not None
    return (
        f"Trained on {certificate.rows:,} rows, {len(model.classes.names):,} classes and "
        f"{counted(len(model.ids), 'feature', 'features')} in {certificate.seconds:.2f} s\n"
        f"{describe_certificate(certificate)}\n"
        f"Wrote {click.format_filename(output)}"
    )
