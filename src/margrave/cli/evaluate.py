"""`margrave evaluate`"""

from typing import Any

import click

from margrave.cli import common
from margrave.cli.output import describe_evaluation, print_json, print_table


@click.command(short_help="Measure a model on labelled data.")
@common.model_argument
@common.data_argument
@common.reading_options
@common.json_option
@common.quiet_option
def evaluate(
    model_path: str, data: tuple[str, ...], as_json: bool, quiet: bool, **reading: Any
) -> None:
    """Print MODEL's accuracy, macro-F1, per-class table and, for two classes, AUC on DATA.

    Labels unseen in training count as errors.

    \b
    Examples:
      margrave evaluate news.model news.test
      margrave evaluate news.model 'test/*.svm.gz' --json
    """
    from margrave.cli.progress import showing_progress
    from margrave.model import load

    model = load(model_path, state=False)
    with showing_progress(quiet) as progress:
        result = model.evaluate(data, progress=progress, **reading)
    if as_json:
        print_json(result.summary())
        return
    click.echo(describe_evaluation(result))
    lines = (
        (name, f"{line.precision:.4f}", f"{line.recall:.4f}", f"{line.f1:.4f}", f"{line.support:,}")
        for name, line in result.per_class.items()
    )
    print_table(("Class", "Precision", "Recall", "F1", "Rows"), lines, numeric=True)
