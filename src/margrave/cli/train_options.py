"""The options of `margrave train` that become fields of `Options`."""

import os

import click

from margrave.cli import common
from margrave.options import LOSSES, SOLVERS, TASKS, UPDATES, Options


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


problem = common.all_of(
    click.option("--task", type=click.Choice(TASKS), default=Options.task, help="What to learn."),
    click.option(
        "--loss",
        type=click.Choice(LOSSES),
        help="The loss.  [default: squared_hinge; online: logistic]",
    ),
    click.option("-C", "C", default=Options.C, help="The loss's weight; less regularises more."),
    click.option("--bias/--no-bias", default=Options.bias, help="Add a constant feature of 1."),
    click.option(
        "--class-weight",
        multiple=True,
        callback=_parse_class_weight,
        metavar="balanced|LABEL=W",
        help="Weigh classes inversely to their size, or weigh one by W (repeatable).",
    ),
)
solving = common.all_of(
    click.option(
        "--solver", type=click.Choice(SOLVERS), default=Options.solver, help="The method."
    ),
    click.option("--tol", default=Options.tol, help="Stop at this relative duality gap."),
    click.option("--passes", type=int, metavar="N", help="Stop after N passes.  [online: 1]"),
    click.option("--seed", default=Options.seed, metavar="N", help="Seeds the order of the rows."),
    common.threads_option,
    common.memory_option,
    click.option("--work-dir", metavar="DIR", help="Holds the data that does not fit in memory."),
    click.option("--checkpoint", metavar="DIR", help="Save each pass here; go on from the last."),
    click.option("--blocks", type=int, metavar="M", help="block: the number of blocks."),
    click.option(
        "--inner-passes", type=int, metavar="N", help="block: sweeps of each.  [default: 3]"
    ),
)
online = common.all_of(
    click.option(
        "--update", type=click.Choice(UPDATES), default=Options.update, help="online: the rule."
    ),
    click.option("--learning-rate", type=float, help="online: the step size.  [default: by loss]"),
    click.option(
        "--power-t", default=Options.power_t, help="online, sgd: steps shrink as t^-this."
    ),
    click.option("--gravity", default=Options.gravity, help="online: pull weights toward zero."),
    click.option("--threshold", type=float, help="online: spare larger weights from gravity."),
    click.option(
        "--truncate-every",
        default=Options.truncate_every,
        metavar="K",
        help="online: apply gravity every K rows.",
    ),
    click.option("--in-order", is_flag=True, help="online: do not shuffle; suits an endless pipe."),
    click.option("--state/--no-state", default=True, help="online: keep what --resume needs."),
)
