"""Arguments and options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from margrave.options import FORMATS

ECHO_SECONDS = 1  # a signal repeated within this time is an echo, such as `timeout` sends

model_argument = click.argument("model_path", metavar="MODEL")
data_argument = click.argument("data", nargs=-1, required=True)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="Threads.  [default: all cores]"
)
memory_option = click.option(
    "--memory",
    metavar="SIZE",
    help="The most memory to use, such as 512M or 4G.  [default: half of what is available]",
)
format_option = click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="The format of text.  [default: the model's, or vw for .vw files, or svmlight]",
)
per_file_qids_option = click.option(
    "--per-file-qids", is_flag=True, help="rank: a qid in two files names two queries."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
ignore_id_zero_option = click.option(
    "--ignore-id-zero",
    is_flag=True,
    help="Accept test rows that use id 0 though training did not; it usually means shifted ids.",
)


class Count(click.IntRange):
    """A whole number, which may be written as `1e6`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and not value.isdigit():
            number = click.FLOAT(value, param, ctx)
            if not number.is_integer():
                self.fail(f"{value!r} is not a whole number.", param, ctx)
            value = int(number)
        return super().convert(value, param, ctx)


def all_of(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator that adds several options."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


text_options = all_of(
    format_option,
    click.option("--bits", type=int, metavar="B", help="vw: the bits of a hash.  [default: 18]"),
    click.option(
        "--interactions",
        multiple=True,
        metavar="ab",
        help="vw: cross two namespaces, named by their first characters (repeatable).",
    ),
)
reading_options = all_of(format_option, ignore_id_zero_option, threads_option)
