"""`margrave sofia`, also installed as `sofia-ml`"""

import click


@click.command(short_help="Run a sofia-ml command line.")
@click.pass_context
def sofia(context: click.Context) -> None:
    """Train and test with sofia-ml's flags and files."""
    click.echo(context.get_help(), err=True)
