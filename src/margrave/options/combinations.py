"""Which options go together. One that would have no effect is refused."""

from __future__ import annotations

from typing import TYPE_CHECKING

from margrave.errors import OptionError
from margrave.options.choices import (
    BINARY_LOSSES,
    EXACT_SOLVERS,
    JOINT_LOSSES,
    LEARNERS,
    LOSSES_OF,
    ONLINE_SETTINGS,
    QUERY_LOOPS,
    RANKING_SOLVERS,
    STEPLESS_LEARNERS,
    TUBE_LOSSES,
)

if TYPE_CHECKING:
    from margrave.options.training import Options

# The solvers that take an option, for those that not all take.
TAKEN_BY = {
    **dict.fromkeys(("C", "tol", "checkpoint", "bias_scale", "epsilon"), EXACT_SOLVERS),
    **dict.fromkeys(("positive_weight", "scale", "calibrate"), EXACT_SOLVERS),
    **dict.fromkeys(("penalty", "l1_ratio"), ("auto", "newton")),
    **dict.fromkeys(("blocks", "inner_passes"), ("block",)),
    **dict.fromkeys((*ONLINE_SETTINGS[2:], "in_order", "state"), ("online",)),
    **dict.fromkeys(("loss", "passes"), (*EXACT_SOLVERS, "online")),
    **dict.fromkeys(("loop", "iterations", "cross_bits", "rank_step_probability"), LEARNERS),
    **dict.fromkeys(
        ("lambda_", "schedule", "eta_offset"),
        tuple(name for name in LEARNERS if name not in STEPLESS_LEARNERS),
    ),
    **dict.fromkeys(("passive_aggressive_c", "passive_aggressive_lambda"), ("passive-aggressive",)),
    "perceptron_margin_size": ("margin-perceptron",),
}
# Likewise the tasks, and the losses.
_TASKS_OF = {
    **dict.fromkeys(("class_weight", "positive_weight", "calibrate"), ("classify",)),
    "penalty": ("classify", "multilabel"),
    "bias_scale": ("classify", "multilabel", "regress"),
}
_LOSSES_TAKING = {
    "penalty": ("squared_hinge", "logistic"),
    "positive_weight": BINARY_LOSSES,
    "epsilon": TUBE_LOSSES,
}


def check(options: Options) -> None:
    _check_solver(options)
    _check_sampling(options)
    _check_ranking(options)
    _check_problem(options)


def _check_solver(options: Options) -> None:
    for name, solvers in TAKEN_BY.items():
        if options.solver not in solvers and options.is_set(name):
            raise OptionError(
                f"{name.rstrip('_')} is not an option of the solver {options.solver}, "
                f"only of {', '.join(solvers)}"
            )
    if options.update != "sgd" and options.is_set("power_t"):
        raise OptionError("power_t is an option of the update sgd; adaptive steps set their own")
    if not options.gravity and (options.is_set("threshold") or options.is_set("truncate_every")):
        raise OptionError("threshold and truncate_every have no effect without gravity")
    if options.in_order and options.class_weight == "balanced":
        raise OptionError("in_order cannot know the sizes of classes; give each a weight")


def _check_sampling(options: Options) -> None:
    if options.is_set("eta_offset") and options.schedule != "basic":
        raise OptionError("eta_offset is an option of the schedule basic")
    if options.is_set("rank_step_probability") and "combined" not in options.chosen_loop:
        raise OptionError("rank_step_probability is an option of the combined loops")
    if (
        options.is_set("lambda_")
        and options.solver == "margin-perceptron"
        and options.is_set("schedule")
    ):
        raise OptionError("lambda affects margin-perceptron only through the schedule pegasos")


def _check_ranking(options: Options) -> None:
    if options.task != "rank":
        if options.loop in QUERY_LOOPS or options.per_file_qids:
            name = "per_file_qids" if options.per_file_qids else f"the loop {options.loop}"
            raise OptionError(f"{name} belongs to the task rank")
    elif options.solver not in RANKING_SOLVERS:
        raise OptionError(
            f"the solver {options.solver} cannot rank, unlike {', '.join(RANKING_SOLVERS)}"
        )
    elif options.solver in EXACT_SOLVERS and not options.bias:
        raise OptionError("bias is not an option of an exact ranker, in whose pairs it cancels")
    elif options.per_file_qids and options.chosen_loop not in QUERY_LOOPS:
        raise OptionError(f"per_file_qids has no effect on the loop {options.loop}")


def _check_problem(options: Options) -> None:
    task, online = options.task or "classify", options.solver == "online"
    if task in ("multilabel", "regress") and options.solver not in EXACT_SOLVERS:
        raise OptionError(f"the task {task} needs an exact solver, not {options.solver}")
    losses = (*BINARY_LOSSES, "squared") if online else LOSSES_OF[task]
    if options.loss not in (None, *losses):
        taker = "the solver online" if online else f"the task {task}"
        hint = "; it needs the task regress" * (options.loss in LOSSES_OF["regress"])
        hint += " or the solver online" * (options.loss == "squared")
        raise OptionError(f"{taker} takes the losses {', '.join(losses)}, not {options.loss}{hint}")
    for name, tasks in _TASKS_OF.items():
        if task not in tasks and options.is_set(name):
            raise OptionError(f"{name} is not an option of the task {task}")
    for name, losses in _LOSSES_TAKING.items():
        if options.loss not in losses and options.is_set(name):
            raise OptionError(
                f"{name} is an option of the losses {', '.join(losses)}, not of {options.loss}"
            )
    if options.loss in JOINT_LOSSES and options.solver == "block":
        raise OptionError(f"the solver block cannot train the loss {options.loss}")
    if options.is_set("l1_ratio") and options.penalty != "elasticnet":
        raise OptionError("l1_ratio is an option of the penalty elasticnet")
    if options.is_set("bias_scale") and not options.bias:
        raise OptionError("bias_scale has no effect without a bias")
