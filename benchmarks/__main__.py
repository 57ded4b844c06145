"""The command line: `python -m benchmarks {calibrate,status,run}`."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from itertools import groupby, zip_longest

from . import commands, fits, loading, out_of_core, report, startup
from .arena import Arena
from .calibrate import Calibrator, shortlist
from .cases import CASES, SHAPE_CASES, SUITES, Case, cheapest_first
from .contests import CONTESTS, TRAIN_CASES
from .ladders import Calibration
from .settings import Setting, command_settings, settings
from .workspace import Workspace, argument_parser, log

ALL_CASES = CASES + SHAPE_CASES


def parse() -> argparse.Namespace:
    suites = [
        *SUITES,
        "shapes",
        "load",
        *dict.fromkeys(suite for suite, _ in CONTESTS),
        "large",
        "startup",
    ]
    sets = dict.fromkeys([*(case.dataset for case in ALL_CASES), *(name for _, name in CONTESTS)])
    sets |= dict.fromkeys(out_of_core.SETS)
    common = argument_parser("benchmarks", budget=None)
    add = common.add_argument
    add("--suite", nargs="+", choices=suites)
    add("--set", nargs="+", choices=sets)
    add("--loss", nargs="+", choices=sorted({case.loss for case in CASES}))
    add("-C", nargs="+", type=float, choices=sorted({case.C for case in ALL_CASES}))
    add("--cap", type=float, default=30, help="the seconds a peer gets in calibration")

    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    stages = parser.add_subparsers(required=True)

    def stage(function: Callable) -> argparse.ArgumentParser:
        added = stages.add_parser(
            function.__name__, parents=[common], add_help=False, help=function.__doc__
        )
        added.set_defaults(stage=function)
        return added

    add = stage(calibrate).add_argument
    add("--quick", action="store_true", help="leave the settings that seldom win for later")
    add("--recheck", action="store_true", help="time again what was timed on a busy machine")
    add("--reference", choices=["margrave", "liblinear"], default="margrave", help="finds optima")
    stage(status)
    add = stage(run).add_argument
    add("--budget", type=float, default=2, help="the seconds after which repeats stop")
    return parser.parse_args()


def chosen(args: argparse.Namespace, suite: str, *case: object) -> bool:
    """Whether the filters let this suite, set, loss and C through.

    Work that has no set, loss or C fails a filter on it, unless its suite is asked for by name.
    """
    values = zip_longest([args.suite, args.set, args.loss, args.C], [suite, *case])
    return all(
        not wanted or value in wanted or (value is None and args.suite) for wanted, value in values
    )


def races(args: argparse.Namespace) -> list[tuple[Case, list[Setting]]]:
    in_process = [(case, settings(case)) for case in ALL_CASES if chosen(args, case.suite, *case)]
    whole = [(case, command_settings(case)) for case in TRAIN_CASES if chosen(args, "train", *case)]
    return in_process + whole


def calibrate(args: argparse.Namespace, space: Workspace) -> Iterator[str]:
    """Find each peer's loosest tolerance that reaches the quality. Resumes where it stopped."""
    calibration = Calibration(space.folder)
    calibrator = Calibrator(calibration, args.cap, args.quick, args.recheck, args.reference)
    queue = sorted(races(args), key=lambda race: cheapest_first(race[0]))
    for dataset, group in groupby(queue, key=lambda race: race[0].dataset):
        with Arena(space, dataset) as arena:
            for case, entrants in group:
                calibrator.calibrate(arena, case, entrants)
    if chosen(args, "large", *out_of_core.HEADLINE):
        out_of_core.calibrate(calibrator, space)
    yield from status(args, space)


def status(args: argparse.Namespace, space: Workspace) -> Iterator[str]:
    """Show what calibration has found, and what it has left to do."""
    calibration, rows = Calibration(space.folder), []
    for case, entrants in races(args):
        race = calibration[case]
        peer = seconds = ""
        if standings := race.standings(entrants):
            setting, rung = standings[0]
            peer, seconds = f"{setting} tol={rung.tol:g}", report.duration(rung.seconds)
        elif denied := race.time_denied(entrants):
            peer = f"did not get there in {report.duration(denied)}"
        deciding = (race.deciding(s, race.limit(entrants, args.cap)) for s in entrants)
        busy = sum(rung.disturbed for rung in deciding if rung)
        left = f"{len(race.unfinished(entrants, args.cap))} of {len(entrants)}"
        rows.append([str(case), "yes" if race.certified else "no", peer, seconds, left, str(busy)])
    if chosen(args, "large", *out_of_core.HEADLINE):
        rows.append(out_of_core.status(calibration))
    header = ["Case", "Optimum certified", "Fastest peer", "Time", "Settings left", "Disturbed"]
    yield report.table("Calibration", header, rows)


def run(args: argparse.Namespace, space: Workspace) -> Iterator[str]:
    """Time Margrave against the calibrated peers, and print Markdown tables."""
    calibration, results = Calibration(space.folder), {}
    cases = [case for case in ALL_CASES if chosen(args, case.suite, *case)]
    for dataset, group in groupby(sorted(cases), key=lambda case: case.dataset):
        with Arena(space, dataset) as arena:
            for case in group:
                race = calibration[case]
                left = race.unfinished(shortlist(calibration, case, settings(case)), args.cap)
                if left and not race.standings(settings(case)):
                    log(f"{case}: not calibrated, skipped")
                    continue
                if left or not race.certified:
                    log(f"{case}: warning: calibration is unfinished; see `status`")
                result = results[case] = fits.measure(arena, case, race, args.budget)
                log(f"{case}: {report.duration(result.seconds)}, {report.ratio(result.speedup)}")
    yield from fits.tables([results[case] for case in cases if case in results])
    if chosen(args, "load", loading.DATASET):
        yield loading.measure(space, args.budget)
    for key, contest in CONTESTS.items():
        if chosen(args, *key):
            yield commands.measure(contest(space), args.budget)
    for name, measure in out_of_core.SETS.items():
        if chosen(args, "large", name):
            yield measure(space, args.budget)
    if chosen(args, "startup"):
        yield startup.measure(space, args.budget)


def main() -> None:
    args = parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, and so end the workers
    try:
        for section in args.stage(args, Workspace.of(args)):
            print(section, flush=True)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
