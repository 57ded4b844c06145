"""Time fits in process, Margrave against the peers that calibration found near the best."""

import math
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

from . import report
from .arena import Arena
from .cases import CASES, QUALITY, Case
from .datasets import title
from .ladders import CLEARLY_SLOWER, Race
from .settings import settings
from .timing import interleave

# The speed-up wanted at C = 1: of squared hinge on each set of a suite, and as geometric means.
SUITE_TARGETS = {"sparse": 5, "dense": 4, "binary": 2}
SPARSE_MEAN_TARGET = 10
OTHER_LOSSES_MEAN_TARGET = 3
LEAST_TARGET = 2  # of every case

FINALISTS = 3
LONG_SECONDS = 8  # beyond this, only the winner of calibration is timed again


class Result(NamedTuple):
    case: Case
    seconds: float
    excess: float  # over the optimum, in the worst of the timed runs
    peer: str
    peer_seconds: float
    peer_excess: float | None  # None if no peer got there, which makes the time a lower bound

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds


def measure(arena: Arena, case: Case, race: Race, budget: float) -> Result:
    standings = race.standings(settings(case))
    best = standings[0][1].seconds if standings else 0
    entrants = {"margrave": lambda: arena.fit_margrave(case)[0]}
    for setting, rung in standings[: 1 if best > LONG_SECONDS else FINALISTS]:
        if rung.seconds <= CLEARLY_SLOWER * best:
            fit = partial(arena.fit_peer, case, setting, rung.tol, limit=60 + 10 * best)
            entrants[f"{setting} tol={rung.tol:g}"] = fit
    arena.fit_margrave(case)  # loads the kernels
    timed = {
        name: (median(fit.seconds for fit in fits), max(race.excess(fit.objective) for fit in fits))
        for name, fits in interleave(entrants, budget).items()
    }
    ours = timed.pop("margrave")
    if not standings:
        return Result(case, *ours, "none got there", race.time_denied(settings(case)), None)
    if failed := [name for name, (_, excess) in timed.items() if math.isinf(excess)]:
        raise RuntimeError(f"{case}: {failed[0]} failed, though it worked in calibration")
    peer = min(timed, key=timed.__getitem__)
    return Result(case, *ours, peer, *timed[peer])


def tables(results: list[Result]) -> list[str]:
    header = ["Set", "Margrave", "Fastest peer", "Its setting", "Above optimum, ours / its"]
    shapes = [_row(result) for result in results if result.case.suite == "shapes"]
    results = [result for result in results if result.case.suite != "shapes"]
    problems = dict.fromkeys((result.case.loss, result.case.C) for result in results)
    found = [
        report.table(
            f"Fit in process: {loss}, C = {C:g}",
            [*header, "Speed-up", "Target"],
            [_row(result) for result in results if result.case[1:3] == (loss, C)],
        )
        for loss, C in problems
    ]
    if results:
        means = ["Cases", "Measured", "Speed-up", "Target"]
        found.append(report.table("Geometric means", means, _means(results)))
    if shapes:
        found.append(report.table("Synthetic shapes", [*header, "Speed-up", "Target"], shapes))
    return found


def _row(result: Result) -> list[str]:
    case, bound = result.case, result.peer_excess is None
    usual = (case.loss, case.C) == ("squared_hinge", 1)
    wanted = SUITE_TARGETS.get(case.suite, LEAST_TARGET) if usual else LEAST_TARGET
    if result.excess > QUALITY:
        verdict = report.verdict("quality", False)
    elif bound and result.speedup < wanted:
        verdict = f"{wanted}x: undecided"
    else:
        verdict = report.verdict(f"{wanted}x", result.speedup >= wanted)
    return [
        str(case) if case.suite == "shapes" else title(case.dataset),
        report.duration(result.seconds),
        ("> " if bound else "") + report.duration(result.peer_seconds),
        result.peer,
        f"{result.excess:.3%} / " + ("-" if bound else f"{result.peer_excess:.3%}"),
        report.ratio(result.speedup, bound),
        verdict,
    ]


def _means(results: list[Result]) -> list[list[str]]:
    groups: dict[tuple[str, int | None], list[Case]] = {}
    for case in CASES:
        if case.loss == "squared_hinge":
            wanted = SPARSE_MEAN_TARGET if (case.suite, case.C) == ("sparse", 1) else None
            key = f"{case.loss}, C = {case.C:g}, {case.suite}", wanted
        else:
            key = f"{case.loss}, C = {case.C:g}", OTHER_LOSSES_MEAN_TARGET
        groups.setdefault(key, []).append(case)
    rows = []
    for (name, wanted), cases in groups.items():
        if members := [result for result in results if result.case in cases]:
            mean = geometric_mean(result.speedup for result in members)
            bound = any(result.peer_excess is None for result in members)
            sound = all(result.excess <= QUALITY for result in members)
            judged = wanted and len(members) == len(cases)
            verdict = report.verdict(f"{wanted}x", sound and mean >= wanted) if judged else ""
            rows.append(
                [name, f"{len(members)} of {len(cases)}", report.ratio(mean, bound), verdict]
            )
    return rows
