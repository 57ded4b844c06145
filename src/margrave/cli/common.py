"""Arguments and options that several commands share."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from margrave.options import FILLS, FORMATS, TABLE_FORMATS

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
    type=click.Choice((*FORMATS, *TABLE_FORMATS)),
    help="The format of DATA.  [default: by its name, or the model's, or svmlight]",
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


label_options = all_of(
    click.option("--label", metavar="COLUMN", help="Tables: the column of the labels."),
    click.option("--qid", metavar="COLUMN", help="Tables: the column of the queries."),
)
cell_options = all_of(
    click.option("--missing", type=click.Choice(FILLS), help="Tables: fill in missing cells."),
    click.option("--delimiter", metavar="MARK", help="CSV: what separates cells, such as ';'."),
    click.option("--decimal", metavar=".|,", help="CSV: the decimal mark."),
    click.option("--skip-rows", type=int, metavar="N", help="CSV: the rows above the header."),
    click.option("--encoding", metavar="NAME", help="CSV: such as cp1252.  [default: UTF-8]"),
)
text_options = all_of(
    format_option,
    label_options,
    click.option("--weight", metavar="COLUMN", help="Tables: the column of the row weights."),
    click.option(
        "--ignore", multiple=True, metavar="COLUMN", help="Tables: leave out a column (repeatable)."
    ),
    click.option(
        "--categorical",
        multiple=True,
        metavar="COLUMN",
        help="Tables: one-hot encode a column (repeatable).",
    ),
    cell_options,
    click.option("--bits", type=int, metavar="B", help="vw: the bits of a hash.  [default: 18]"),
    click.option(
        "--interactions",
        multiple=True,
        metavar="ab",
        help="vw: cross two namespaces, named by their first characters (repeatable).",
    ),
)
cluster_options = all_of(
    click.option(
        "--cluster",
        metavar="ADDRESS",
        help="Work on a Dask cluster: tcp://host:8786, or local:N to start N workers here.",
    ),
    click.option(
        "--dashboard",
        type=click.IntRange(1, 65535),
        metavar="PORT",
        help="local:N: serve Dask's dashboard on this port of 127.0.0.1.",
    ),
)
reading_options = all_of(
    format_option, cell_options, ignore_id_zero_option, threads_option, memory_option
)


def client_of(options: dict[str, Any]) -> AbstractContextManager[Any]:
    """Take `cluster_options` out of a command's options. Gives a Client, or else None."""
    cluster, dashboard = options.pop("cluster"), options.pop("dashboard")
    if cluster is None and dashboard is None:
        return nullcontext()
    from margrave.cluster.connection import connected

    return connected(cluster, options["threads"], dashboard)


def reads_tables(model: Any, data: tuple[str, ...], options: dict[str, Any]) -> bool:
    """Whether the data that a model is applied to is made of tables."""
    from margrave.data.sources import expand
    from margrave.data.store.reader import is_store
    from margrave.data.tables import are_tables
    from margrave.options import SourceOptions

    here = visible(data, options)
    files = [source for source in (expand(here) if here else data) if not is_store(source)]
    how = SourceOptions(**{name: options.get(name) for name in ("format", "label", "delimiter")})
    return are_tables(files, how, model.schema)


def scoring_budget(model: Any, tables: bool, memory: str | None) -> Any:
    """What --memory leaves beside a model and its layout for scoring, if it was given."""
    from margrave.data.budget import Budget
    from margrave.options import SourceOptions
    from margrave.prediction import weight_bytes

    if memory is None:
        return None
    budget = Budget.of(SourceOptions(memory=memory).memory, True, tables)
    needed = weight_bytes(len(model.ids), model.width, model.lanes)
    if needed > budget.spare * 3 // 4:
        raise budget.refusal(needed, "the model's weights")
    return budget.with_spare(budget.spare - needed)


def visible(paths: tuple[str | None, ...], options: dict[str, Any]) -> tuple[str, ...]:
    """The inputs that can be checked here. Workers may see files that this machine does not."""
    from glob import glob

    given, alone = (path for path in paths if path is not None), options["cluster"] is None
    return tuple(path for path in given if alone or Path(path).exists() or glob(path))  # noqa: PTH207
