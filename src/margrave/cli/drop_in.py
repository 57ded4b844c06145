"""What the commands that stand in for other programs share."""

from typing import Any

import click

from margrave.errors import OptionError


class DropIn(click.Command):
    """Exits as those programs do: a bad flag gives 1, and no arguments give the help."""

    status_of_help = 0

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:
            click.echo(ctx.get_help(), err=True)
            ctx.exit(self.status_of_help)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.ClickException(error.format_message()) from error

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            raise click.ClickException(str(error)) from error
