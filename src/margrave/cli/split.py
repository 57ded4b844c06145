"""`margrave split`"""

from typing import Any

import click

from margrave.cli import common
from margrave.cli.output import counted
from margrave.options import TASKS


@click.command(short_help="Parse data once into a binary store.")
@common.data_argument
@click.option("-o", "--output", required=True, metavar="STORE", help="The store file to write.")
@click.option(
    "--task", type=click.Choice(TASKS), help="Needed for lists of labels and real-valued targets."
)
@click.option("--blocks", type=int, metavar="M", help="The blocks for --solver block.")
@common.text_options
@common.memory_option
@common.threads_option
@common.quiet_option
def split(data: tuple[str, ...], output: str, quiet: bool, **options: Any) -> None:
    """Parse DATA once into STORE, which every command then accepts in its place.

    \b
    Examples:
      margrave split 'parts/*.svm.gz' -o parts.store
      margrave train parts.store -o parts.model -C 10
      margrave split readings.csv --label vehicle -o readings.store
    """
    from margrave.cli.progress import showing_progress
    from margrave.data.splitting import store_options, write_store
    from margrave.files import is_standard_output

    with showing_progress(quiet) as progress:
        rows = write_store(data, output, store_options(**options), progress, True)
    done = f"Wrote {counted(rows, 'row', 'rows')} to {click.format_filename(output)}"
    click.echo(done, err=is_standard_output(output))
