"""`margrave sofia`, also installed as `sofia-ml`"""

import os
from dataclasses import fields
from functools import partial
from typing import Any

import click

from margrave.cli.common import Count
from margrave.cli.drop_in import DropIn
from margrave.options import LEARNERS, LOOPS, MOST_CROSS_BITS, SCHEDULES
from margrave.solvers.sampled.settings import Settings

_DEFAULTS = Settings()


def _flag(name: str, text: str, *target: str, **details: Any) -> Any:
    spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
    return click.option(
        *spellings, *target, help=text, show_default="default" in details, **details
    )


def _path(name: str, text: str) -> Any:
    def refuse_flag(_context: click.Context, _parameter: click.Parameter, path: str | None) -> str:
        if path and path.startswith("--"):
            raise click.BadParameter(f"a file name must follow it, not {path!r}.")
        return path or ""

    return _flag(name, text, metavar="FILE", callback=refuse_flag)


def _setting(name: str, field: str, text: str, kind: Any = float, metavar: str = "X") -> Any:
    return _flag(name, text, field, type=kind, metavar=metavar, default=getattr(_DEFAULTS, field))


def _choice(name: str, field: str, choices: tuple[str, ...]) -> Any:
    return _setting(name, field, f"One of {', '.join(choices)}.", click.Choice(choices), "NAME")


def _count(name: str, text: str, default: int, least: int, most: int) -> Any:
    return _flag(name, text, type=Count(least, most), metavar="N", default=default)


@click.command(cls=DropIn, short_help="Run a sofia-ml command line.")
@_path("training_file", "Rows to train on.")
@_path("test_file", "Rows to predict.")
@_path("results_file", "Gets a prediction and a label for each test row.")
@_path("model_in", "A model to test, or to start training from.")
@_path("model_out", "Gets the model.")
@_choice("learner_type", "learner", LEARNERS)
@_choice("loop_type", "loop", LOOPS)
@_choice("eta_type", "schedule", SCHEDULES)
@_setting("eta_offset", "eta_offset", "The basic step size is X/(t + X); the original used 10.")
@_flag(
    "prediction_type",
    "The score, or its logistic function.",
    type=click.Choice(["linear", "logistic"]),
    default="linear",
)
@_count("iterations", "Steps to take.", 100_000, 0, 10**15)
@_setting("lambda", "lambda_", "The strength of regularisation.")
@_setting("passive_aggressive_c", "passive_aggressive_c", "That learner's largest step.")
@_setting("passive_aggressive_lambda", "passive_aggressive_lambda", "Keeps its |w|^2 within 1/X.")
@_setting("perceptron_margin_size", "perceptron_margin_size", "It learns from margins up to X.")
@_setting("rank_step_probability", "rank_step_probability", "The share of pairs in combined loops.")
@_count("dimensionality", "The least number of weights; larger ids add more.", 2**17, 1, 2**32)
@_setting(
    "hash_mask_bits",
    "cross_bits",
    "Hash the features and their products into 2^N weights; 0 is off.",
    Count(0, MOST_CROSS_BITS),
    "N",
)
@_setting("random_seed", "seed", "0 takes a new seed, and prints it.", int, "N")
@_flag("buffer_mb", "Accepted, and has no effect.", type=Count(0), metavar="N", default=40)
@_flag("no_bias_term", "Do not give feature 0 the value 1.", is_flag=True)
@_flag("training_objective", "Print the SVM objective after training.", is_flag=True)
def sofia(buffer_mb: int, **flags: Any) -> None:
    """Train and test with sofia-ml's flags and files.

    \b
    Examples:
      sofia-ml --training_file a.train --lambda 1e-4 --iterations 1e6 --model_out a.model
      sofia-ml --model_in a.model --test_file a.test --results_file results.txt
    """
    from margrave.compat.sofia import Run, execute

    tell = partial(click.echo, err=True)
    announce_seed = flags["seed"] or flags["training_file"]
    flags["seed"] = flags["seed"] or int.from_bytes(os.urandom(3)) + 1
    settings = Settings(**{field.name: flags.pop(field.name) for field in fields(Settings)})
    if announce_seed:
        tell(f"Using random_seed: {settings.seed}")
    execute(Run(settings, **flags, report=click.echo, tell=tell))
