"""`margrave evaluate`"""

from typing import Any

import click

from margrave.cli import common
from margrave.cli.output import describe_evaluation, print_json, print_table
from margrave.options import EMPTY_QUERIES, GAINS


@click.command(short_help="Measure a model on labelled data.")
@common.model_argument
@common.data_argument
@click.option(
    "-k",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="K",
    help="The cut-off of NDCG or precision (repeatable).  [default: 10; multilabel: 1, 3, 5]",
)
@click.option(
    "--gain", type=click.Choice(GAINS), help="rank: 2^grade - 1, or grade.  [default: exponential]"
)
@click.option(
    "--empty-queries",
    type=click.Choice(EMPTY_QUERIES),
    help="rank: how a query without a relevant row counts.  [default: zero]",
)
@click.option("--report", metavar="FILE", help="classify: write an HTML page with charts.")
@common.per_file_qids_option
@common.label_options
@common.reading_options
@click.option("--work-dir", metavar="DIR", help="Holds the scores that do not fit in memory.")
@common.cluster_options
@common.json_option
@common.quiet_option
def evaluate(
    model_path: str,
    data: tuple[str, ...],
    report: str | None,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Print MODEL's accuracy, macro-F1, per-class table and, for two classes, AUC on DATA.

    A model with probabilities adds log loss.
    Labels unseen in training count as errors. For a ranker, print NDCG, MAP, MRR and pair accuracy;
    for a multi-label model, micro- and macro-F1 and precision at k; for a regressor, RMSE, MAE, R².

    \b
    Examples:
      margrave evaluate news.model news.test
      margrave evaluate news.model 'test/*.svm.gz' --json
      margrave evaluate vehicles.model readings.csv
      margrave evaluate search.model queries.svm -k 5 -k 10 --empty-queries skip
    """
    from margrave.cli.progress import showing_progress
    from margrave.model import load

    model = load(model_path, state=False)
    if report is not None:
        _check_report(report, model.task, model_path, common.visible(data, options))
    tables = common.reads_tables(model, data, options)
    options["budget"] = common.scoring_budget(model, tables, options["memory"])
    with common.client_of(options) as client, showing_progress(quiet) as progress:
        given = {name: value for name, value in options.items() if value}
        result: Any = model.evaluate(data, progress=progress, cluster=client, **given)
    if report is not None:
        _write_report(report, result, model_path, data)
    if as_json:
        print_json(result.summary())
        return
    click.echo(describe_evaluation(result))
    if not model.classes:
        return
    lines = (
        (name, f"{line.precision:.4f}", f"{line.recall:.4f}", f"{line.f1:.4f}", f"{line.support:,}")
        for name, line in result.per_class.items()
    )
    kind = "Label" if model.task == "multilabel" else "Class"
    print_table((kind, "Precision", "Recall", "F1", "Rows"), lines, numeric=True)


def _check_report(path: str, task: str, model_path: str, data: tuple[str, ...]) -> None:
    from margrave import report
    from margrave.data.sources import expand
    from margrave.files import is_standard_output

    if task != "classify":
        raise click.UsageError(f"--report is for the task classify, and this model's is {task}")
    if is_standard_output(path):
        raise click.UsageError("the report and the results cannot share standard output")
    report.check(path, [model_path, *(source for name in data for source in expand(name))])


def _write_report(path: str, result: Any, model_path: str, data: tuple[str, ...]) -> None:
    from margrave import report
    from margrave.report.evaluation import evaluation_page

    names = click.format_filename(model_path), " ".join(map(click.format_filename, data))
    report.write(path, evaluation_page(*names, result))
