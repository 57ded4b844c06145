"""The options of `margrave train` that become fields of `Options`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from margrave.cli import common
from margrave.errors import OptionError
from margrave.options import (
    EXACT_SOLVERS,
    LEARNERS,
    LOOPS,
    LOSSES,
    PENALTIES,
    SCALINGS,
    SCHEDULES,
    SOLVERS,
    TASKS,
    UPDATES,
    Options,
)

_PAIR = re.compile(r"(.+?=[^,=]*|.+)(?:,|$)")  # a label may hold commas


@contextmanager
def naming_flags() -> Iterator[None]:
    """Make errors speak of `--power-t` where Python's speak of `power_t`."""
    flags = {each.name: each.opts[-1] for each in click.get_current_context().command.params}
    try:
        yield
    except OptionError as error:
        names = r"^\w+(?= (?:is|must|and|cannot) )|(?<= )[a-z]+_[a-z_]*(?= |$)"
        raise OptionError(re.sub(names, lambda m: flags.get(m[0], m[0]), str(error))) from None


def _parse_class_weight(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> str | dict[str, float] | None:
    if given == ("balanced",):
        return "balanced"
    weights = {}
    for pair in (pair for value in given for pair in _PAIR.findall(value) or [value]):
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
    click.option(
        "--task",
        type=click.Choice(TASKS),
        help="What to learn.  [default: rank for data with qids, otherwise classify]",
    ),
    common.per_file_qids_option,
    click.option(
        "--loss",
        type=click.Choice(LOSSES),
        metavar="NAME",
        help=f"{', '.join(LOSSES)}.  [default: squared_hinge; regress: squared; online: logistic]",
    ),
    click.option("--epsilon", default=Options.epsilon, help="regress: errors that cost nothing."),
    click.option(
        "--penalty",
        type=click.Choice(PENALTIES),
        default=Options.penalty,
        help="The last two make many weights zero.",
    ),
    click.option("--l1-ratio", default=Options.l1_ratio, help="elasticnet: the share of l1."),
    click.option("-C", "C", default=Options.C, help="The loss's weight; less regularises more."),
    click.option("--bias/--no-bias", default=Options.bias, help="Add a constant feature."),
    click.option("--bias-scale", default=Options.bias_scale, help="That feature's value."),
    click.option(
        "--scale", type=click.Choice(SCALINGS), help="Scale the features; the model remembers how."
    ),
    click.option(
        "--class-weight",
        multiple=True,
        callback=_parse_class_weight,
        metavar="balanced|LABEL=W",
        help="Weigh classes inversely to their size, or weigh one by W (repeatable).",
    ),
    click.option(
        "--positive-weight",
        multiple=True,
        callback=_parse_class_weight,
        metavar="LABEL=W",
        help="Weigh a class only where it stands against the rest, as LIBLINEAR does.",
    ),
    click.option("--calibrate", is_flag=True, help="Fit probabilities, by cross-validation."),
)
solving = common.all_of(
    click.option(
        "--solver",
        type=click.Choice(SOLVERS),
        default=Options.solver,
        metavar="NAME",
        help=f"Exact: {', '.join(EXACT_SOLVERS)}. Or online. Or sampled: {', '.join(LEARNERS)}.",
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


def _sampled(name: str, text: str, **details: Any) -> Any:
    flag = "--" + name.rstrip("_").replace("_", "-")
    details = {"metavar": "X", "default": getattr(Options, name)} | details
    return click.option(flag, name, help=f"sampled: {text}", **details)


sampled = common.all_of(
    _sampled(
        "loop",
        f"what each step draws: {', '.join(LOOPS)}.  [default: stochastic, or rank for that task]",
        type=click.Choice(LOOPS),
        metavar="NAME",
    ),
    _sampled("iterations", "the steps to take, such as 1e7.", type=common.Count(1), metavar="N"),
    _sampled("lambda_", "the weight of the penalty; more regularises more."),
    _sampled("schedule", "the step sizes.", type=click.Choice(SCHEDULES), metavar=None),
    _sampled("cross_bits", "add products of features, hashed to 2^B weights.", metavar="B"),
    _sampled("eta_offset", "the schedule basic is X/(t + X)."),
    _sampled("passive_aggressive_c", "that solver's largest step."),
    _sampled("passive_aggressive_lambda", "that solver keeps |w|^2 within 1/X."),
    _sampled("perceptron_margin_size", "the margin of margin-perceptron."),
    _sampled("rank_step_probability", "the share of pairs in a combined loop."),
)
