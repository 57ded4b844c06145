"""`margrave tune`"""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

import click

from margrave.cli import common, fitting, train_options
from margrave.cli.output import describe_certificate, describe_evaluation, print_json, print_table

if TYPE_CHECKING:
    from margrave.tuning import Tuning

_NOT_FOR_TUNING = ("C", "checkpoint")


def _parse_grid(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[float] | None:
    values = (value for text in given for value in text.split(","))
    return [click.FLOAT(value, option, context) for value in values] or None


@click.command(
    short_help="Choose C by cross-validation, and train with it.",
    context_settings={"show_default": True},
)
@fitting.file_options
@click.option(
    "--grid",
    multiple=True,
    callback=_parse_grid,
    metavar="C,C,...",
    help="The values to try.  [default: 2^-6 to 2^3, extended while the best is at the edge]",
)
@click.option("--folds", type=click.IntRange(min=2), default=5, metavar="K", help="The folds.")
@click.option("--shuffle/--no-shuffle", default=True, help="Shuffle before dealing folds.")
@click.option("--metric", metavar="NAME", help="What to choose by; see above.")
@click.option("--report", metavar="FILE", help="Write the curve as an HTML page.")
@train_options.problem
@train_options.solving
@common.text_options
@common.ignore_id_zero_option
@common.json_option
@common.quiet_option
def tune(
    data: tuple[str, ...],
    output: str,
    test: str | None,
    weights: str | None,
    grid: list[float] | None,
    folds: int,
    shuffle: bool,
    metric: str | None,
    report: str | None,
    ignore_id_zero: bool,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Cross-validate each value of C on DATA, then train on all of it with the best.

    Folds are stratified by class, or hold whole queries. DATA is read once, and is as for train.

    \b
    Metrics, the default first:
      classify    accuracy, balanced_accuracy, macro_f1, auc, log_loss
      rank        ndcg@10 (or any cut-off), map, mrr, pair_accuracy
      multilabel  micro_f1, macro_f1, precision@K
      regress     rmse, mse, mae, r2

    \b
    Examples:
      margrave tune news.train -o news.model --test news.test --report curve.html
      margrave tune spam.svm -o spam.model --metric auc --grid 0.1,1,10 --calibrate
      margrave tune queries.svm -o search.model --metric ndcg@5 --json
    """
    from margrave import report as pages
    from margrave.cli.progress import showing_progress
    from margrave.data.budget import peak_memory
    from margrave.data.sources import expand
    from margrave.files import check_apart, is_standard_output
    from margrave.training.folds.trials import stopped_short
    from margrave.tuning import search, tuning_run

    fitting.check_files((*data, weights), (test,), output)
    if report is not None:
        pages.check(report, expand([*data, *filter(None, [weights, test])]))
    check_apart({"-o": output, "--report": report, "--json": "-" if as_json else None})
    stdout_taken = any(map(is_standard_output, filter(None, (output, report))))

    with fitting.reporting_warnings(), showing_progress(quiet) as progress:
        with train_options.naming_flags():
            run = tuning_run(fitting.given(options), progress, whole_process=True)
        run.then_test, run.ignore_id_zero = test is not None, ignore_id_zero
        found = search(run, data, None, weights, None, grid, folds, shuffle, metric, refit=True)
        found.model.save(output)

    proof, seconds = found.model.certificate, time.perf_counter() - run.started
    assert proof is not None
    result = {"task": found.model.task, **found.summary(), **proof.summary(), "seconds": seconds}
    if not as_json:
        _print(found, seconds, output, stdout_taken)
    if report is not None:
        pages.write(report, _page(found, " ".join(map(click.format_filename, data)), seconds))
    if test is not None:
        tested = fitting.evaluate_saved(found.model, output, test, run, quiet)
        result["test"] = tested.summary()
        if not as_json:
            click.echo(f"\n{describe_evaluation(tested)}", err=stdout_taken)
    if as_json:
        print_json(result | {"peak_memory": peak_memory()})
    if stopped_short(found.model):
        raise click.exceptions.Exit(fitting.STOPPED_SHORT)


tune.params = [each for each in tune.params if each.name not in _NOT_FOR_TUNING]


def _print(found: Tuning, seconds: float, output: str, stdout_taken: bool) -> None:
    lines = []
    for point in found.curve:
        scores = [score for score in point.folds if score is not None]
        figures = map(_figure, (point.score, min(scores), max(scores)))
        lines.append((f"{point.C:g}", *figures, "best" * (point.C == found.C)))
    proof: Any = found.model.certificate
    click.echo(
        f"Task: {found.model.task}\n"
        f"Tuned on {proof.rows:,} rows in {len(found.curve[0].folds)} folds in {seconds:.2f} s: "
        f"the best C is {found.C:g}, with {found.metric} {_figure(found.score)}\n"
        f"{describe_certificate(proof)}\n"
        f"Wrote {click.format_filename(output)}",
        err=stdout_taken,
    )
    if not stdout_taken:
        print_table(("C", found.metric, "Lowest fold", "Highest fold", ""), lines, numeric=True)


def _figure(score: float) -> str:
    return f"{score:#.5g}".removesuffix(".")


def _page(found: Tuning, data: str, seconds: float) -> str:
    from margrave.report.tuning import tuning_page

    model: Any = found.model
    facts = {
        "Task": model.task,
        "Loss": model.options["loss"],
        "Rows": f"{model.certificate.rows:,}",
        "Features": f"{len(model.ids):,}",
        "Time": f"{seconds:.2f} s",
    }
    by_fold = [[math.nan if x is None else x for x in point.folds] for point in found.curve]
    grid, means = zip(*((point.C, point.score) for point in found.curve), strict=True)
    return tuning_page(data, found.metric, grid, means, by_fold, found.C, facts)
