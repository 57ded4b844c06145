"""Arguments and options that several commands share."""

import click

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
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
ignore_id_zero_option = click.option(
    "--ignore-id-zero",
    is_flag=True,
    help="Accept test rows that use id 0 though training did not; it usually means shifted ids.",
)
