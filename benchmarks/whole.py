"""Every loss, task and command from a text file, by the command line and from Python:
`python -m benchmarks.whole`. It needs what `benchmarks.tasks` needs.
"""

import subprocess
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from scipy import sparse
from sklearn.datasets import load_svmlight_file

import margrave

from . import commands, datasets, report
from .cases import QUALITY
from .commands import Command
from .task_problems import EPSILON, Problem
from .tasks import Fit, fit_ours, quickest_peer, timed
from .timing import interleave
from .workspace import Workspace, argument_parser

SET, LABEL_SETS = "news20", "bibtex"
CAP = 15  # seconds for a peer's fit
PROBLEMS = [
    *(("classify", loss) for loss in ("squared_hinge", "hinge", "logistic", "crammer_singer")),
    ("classify", "softmax"),
    ("classify", "squared_hinge", "l1"),
    ("classify", "logistic", "l1"),
    *(("regress", loss) for loss in ("squared", "epsilon_insensitive")),
    ("regress", "squared_epsilon_insensitive"),
    ("multilabel", "squared_hinge"),
]


def row(name: str, ours: Command, in_python: Any, peer: str, theirs: Any, budget: float) -> list:
    ours(), in_python()  # loads the kernels, and brings the input into the page cache
    entrants = dict(enumerate(filter(None, (ours, in_python, theirs))))
    times = [median(run.seconds for run in runs) for runs in interleave(entrants, budget).values()]
    cells = (
        [report.duration(times[2]), *(report.ratio(times[2] / t) for t in times[:2])]
        if theirs
        else []
    )
    return [name, *map(report.duration, times[:2]), peer, *(cells or [""] * 3)]


def text_file(problem: Problem) -> Path:
    if problem.task != "regress":
        return datasets.svmlight_file(problem.space, problem.dataset)
    X, y = problem.data
    from_one = sparse.hstack([sparse.csr_matrix((len(y), 1)), X], "csr")  # as LIBLINEAR counts
    write = partial(margrave.dump_svmlight, from_one, y)
    return problem.space.file(f"{problem.dataset}.targets", write)


def training(problem: Problem, budget: float) -> list[str]:
    """The peer is LIBLINEAR's command at the setting that is quickest in process.

    Where it has no such solver, the peer is scikit-learn's reader and then the quickest fit.
    """
    path, model = text_file(problem), problem.space.output("whole.model")
    options = {"task": problem.task, "loss": problem.loss, "penalty": problem.penalty}
    options |= {"epsilon": EPSILON} if "epsilon" in problem.loss else {}
    ours = commands.margrave(
        "train", path, "-o", model, *(f"--{k}={v}" for k, v in options.items())
    )
    peers = problem.logistic_regression() if problem.loss == "softmax" else problem.liblinear()
    peers = [peer for peer in peers if not peer.name.startswith("Ridge")]
    best = quickest_peer(problem, peers, fit_ours(problem, tol=QUALITY / 20).objective, CAP)
    if not best:
        peer, theirs = f"none got there in {CAP} s", None
    elif problem.loss == "softmax" or problem.task == "multilabel":
        read = timed(load_svmlight_file, str(path), multilabel=problem.task == "multilabel")
        peer, theirs = f"{best.name}, in Python", lambda: Fit(read().seconds + best.run().seconds)
    else:
        flags = "-q", "-B", "1", *best.peer.name.split()[1:], "-e", str(best.tol)
        peer, theirs = best.name, Command("LIBLINEAR", ["liblinear-train", *flags, path, model])
    name = "`train`: " + ", ".join(each for each in options.values() if isinstance(each, str))
    in_python = timed(lambda: margrave.train(path, **options).save(model))
    return row(name, ours, in_python, peer, theirs, budget)


def other_commands(space: Workspace, budget: float) -> list[list[str]]:
    path, test = (datasets.svmlight_file(space, SET, part) for part in ("train", "test"))
    model, theirs, out = map(space.output, ("whole.model", "whole.liblinear", "whole.out"))
    store = space.output("whole.store")
    margrave.train(path).save(model)
    subprocess.run(["liblinear-train", "-q", "-B", "1", path, theirs], check=True)
    predict = "liblinear-predict", Command("LIBLINEAR", ["liblinear-predict", test, theirs, out])
    vw_rows = datasets.vw_file(space, SET)
    cache = commands.vowpal_wabbit(space, "--noop", "-k", "--cache_file", out, "-d", vw_rows)
    load, nobody = partial(margrave.load, model), ("", None)
    work = [
        (("predict", model, test, "-o", out), lambda: load().predict(test), predict),
        (("evaluate", model, test), lambda: load().evaluate(test), predict),
        (
            ("split", path, "-o", store),
            partial(margrave.split, path, store),
            ("vw, to a cache", cache),
        ),
        (("inspect", model), load, nobody),
        (
            ("export", model, "--format", "onnx", "-o", out),
            lambda: load().export(out, "onnx"),
            nobody,
        ),
    ]
    return [
        row(f"`{arguments[0]}`", commands.margrave(*arguments), timed(call), *peer, budget)
        for arguments, call, peer in work
    ]


def main() -> None:
    args = argument_parser("benchmarks.whole").parse_args()
    space = Workspace.of(args)
    problems = [Problem(space, LABEL_SETS if p[0] == "multilabel" else SET, *p) for p in PROBLEMS]
    rows = [training(problem, args.budget) for problem in problems]
    header = [
        "Work",
        "Command",
        "Python",
        "Peer",
        "Its time",
        "Command's speed-up",
        "Python's speed-up",
    ]
    title = f"From a text file: {SET}, or {LABEL_SETS} for multi-label"
    print(report.table(title, header, rows + other_commands(space, args.budget)))


if __name__ == "__main__":
    main()
