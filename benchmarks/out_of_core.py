"""The suite `large`: whole commands on text files that do not fit in their memory budgets."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from . import datasets, liblinear_tools, report
from .arena import Arena
from .calibrate import Calibrator
from .cases import QUALITY, Case
from .commands import Command, Quality, margrave, vowpal_wabbit
from .ladders import Calibration, Race, Rung
from .settings import LIBLINEAR_COMMAND, Setting
from .timing import Bystanders, interleave
from .workspace import CORES, Workspace, log

MIB = 1 << 20
UNLIMITED = 1 << 20  # MiB
INNER_PASSES = (1, 3, 8)
BLOCK_PASSES = 16  # it needs many more, so its bytes are a lower bound

HEADLINE = Case("text-518k", "squared_hinge", 1.0)
LIBLINEAR = Setting(LIBLINEAR_COMMAND, "dual", 1)  # its default
LADDER = (3, 2, 1.4, 1, 0.7, 0.5, 0.4, 0.3, 0.2, 0.1, 0.03, 0.01)
FIRST_RUNG = 0.4  # what calibration has found, at 0.089% above the optimum
LIBLINEAR_SECONDS = 3600


class Entrant(NamedTuple):
    command: Command
    memory: int | None = None  # MiB
    summary: Path | None = None  # where Margrave's JSON goes


class Result(NamedTuple):
    name: str
    seconds: float
    peak: int
    quality: Quality
    memory: int | None
    summary: dict[str, Any]

    @property
    def fits(self) -> bool:
        return self.memory is None or self.peak <= self.memory * MIB

    @property
    def counts(self) -> bool:
        return self.fits and self.quality.good

    def cells(self) -> list[str]:
        traffic = [self.summary.get(name) for name in ("bytes_read", "bytes_written")]
        sizes = ["" if size is None else _size(size) for size in traffic]
        if "from_device" in self.summary:
            sizes[0] += f" ({_size(self.summary['from_device'])} from the device)"
        peak = _size(self.peak) + ("" if self.fits else " (**over budget**)")
        return [self.name, report.duration(self.seconds), peak, *sizes, self.quality.text]


def calibrate(calibrator: Calibrator, space: Workspace) -> None:
    """Find LIBLINEAR's loosest -e. A run takes minutes, so walk from a likely rung, not bisect."""
    race = calibrator.calibration[HEADLINE]
    with Arena(space, HEADLINE.dataset) as arena:
        calibrator.calibrate(arena, HEADLINE, [])  # the optimum alone
        while tol := next_tolerance(race):
            others = Bystanders()
            fit = arena.fit_peer(HEADLINE, LIBLINEAR, tol, LIBLINEAR_SECONDS)
            race.record(LIBLINEAR, Rung(tol, fit.objective, fit.seconds, others.disturbed()))
            calibrator.calibration.save()
            log(f"{HEADLINE}: -e {tol:g}: {race.excess(fit.objective):+.3%}, {fit.seconds:.0f} s")


def next_tolerance(race: Race) -> float | None:
    """The rung just looser than the loosest that counts, or just tighter than all that fail."""
    tried = [rung.tol for rung in race.ladder(LIBLINEAR)]
    if not tried:
        return FIRST_RUNG
    if best := race.qualifying(LIBLINEAR):
        looser = min((tol for tol in LADDER if tol > best.tol), default=None)
        return None if looser in tried else looser
    return max((tol for tol in LADDER if tol < min(tried)), default=None)


def status(calibration: Calibration) -> list[str]:
    """A row of the calibration's table."""
    race, found = calibration[HEADLINE], ["", ""]
    if rung := race.qualifying(LIBLINEAR):
        found = [f"{LIBLINEAR} tol={rung.tol:g}", report.duration(rung.seconds)]
    left = f"{int(bool(next_tolerance(race)))} of 1"
    return [str(HEADLINE), "yes" if race.certified else "no", *found, left, ""]


def text_518k(space: Workspace, budget: float) -> str:
    name = HEADLINE.dataset
    entrants = [_ours(space, name, 256), _ours(space, name, 1024), _cold(space, name, 256)]
    entrants += [_one_pass(space, name, "--oaa", "53", "-b", "22"), _liblinear(space)]
    results = _measure(entrants, budget, entrants[:2])
    tight, roomy, _, vw, liblinear = results
    targets = [
        _target("256M: time over Vowpal Wabbit's", tight, tight.seconds / vw.seconds, 1),
        _target("256M: time over LIBLINEAR's", tight, tight.seconds / liblinear.seconds, 0.1),
        _target("1G: time over Vowpal Wabbit's", roomy, roomy.seconds / vw.seconds, 0.5),
    ]
    return _tables(name, results, targets)


def plain_blocks(space: Workspace, budget: float) -> str:
    name, flags = HEADLINE.dataset, f"--solver block --passes {BLOCK_PASSES} --inner-passes".split()
    blocks = [_ours(space, name, 256, *flags, str(count)) for count in INNER_PASSES]
    results = ours, *plain = _measure([_ours(space, name, 256), *blocks], budget, [])
    read = ours.summary["bytes_read"] / min(result.summary["bytes_read"] for result in plain)
    target = _target("Bytes read over the fewest of `--solver block`", ours, read, 0.5)
    return _tables(name, results, [target])


def text_5m(space: Workspace, budget: float) -> str:
    name, tenth = "text-5m", HEADLINE.dataset
    entrants = [_ours(space, name, 512), _ours(space, name, UNLIMITED)]
    entrants += [_ours(space, tenth, memory, prefix=f"{tenth}: ") for memory in (256, 512)]
    results = tight, free, *smaller = _measure(entrants, budget, entrants[-1:])
    targets = [
        _target(f"Time over {tenth}'s at {small.memory}M", tight, tight.seconds / small.seconds, 12)
        for small in smaller
    ]
    targets.append(_target("Time over unlimited memory's", tight, tight.seconds / free.seconds, 2))
    return _tables(name, results, targets)


def sensor_4m(space: Workspace, budget: float) -> str:
    name = "sensor-4m"
    entrants = [_ours(space, name, 256), _one_pass(space, name, "--oaa", "3")]
    results = ours, vw = _measure(entrants, budget, entrants[:1])
    target = _target("Time over Vowpal Wabbit's", ours, ours.seconds / vw.seconds, 1.5)
    return _tables(name, results, [target])


SETS: dict[str, Callable[[Workspace, float], str]] = {
    "text-518k": text_518k,
    "plain-blocks": plain_blocks,
    "text-5m": text_5m,
    "sensor-4m": sensor_4m,
}


def _ours(space: Workspace, dataset: str, memory: int, *options: str, prefix: str = "") -> Entrant:
    source, model = datasets.svmlight_file(space, dataset), space.output("large.margrave")
    limits = "--memory", f"{memory}M", "--threads", str(CORES)
    command = margrave("train", source, "-o", model, *limits, "--json", "-q", *options)
    shown = "unlimited memory" if memory == UNLIMITED else f"{memory}M"
    name = f"{prefix}Margrave, {shown}" + (f", `{' '.join(options)}`" if options else "")
    return _reporting(space, name, command.arguments, memory)


def _cold(space: Workspace, dataset: str, memory: int) -> Entrant:
    source, model = datasets.svmlight_file(space, dataset), space.output("large.margrave")
    driver = sys.executable, "-P", Path(__file__).with_name("cold.py")
    arguments = *driver, source, model, f"{memory}M", str(CORES)
    return _reporting(space, f"Margrave, {memory}M, page cache dropped", arguments, memory)


def _reporting(
    space: Workspace, name: str, arguments: Sequence[str | Path], memory: int
) -> Entrant:
    """A command that prints the JSON of `train`. The shell only redirects it, and is replaced."""
    path = space.output(f"{''.join(filter(str.isalnum, name))}.json")

    def check() -> Quality:
        summary = json.loads(path.read_text())
        text = f"gap {summary['gap']:.1e}, {summary['passes']} passes of {summary['solver']}"
        return Quality(text, summary["gap"] <= QUALITY)

    redirected = ["sh", "-c", 'exec "$@" > "$0"', path, *arguments]
    return Entrant(Command(name, redirected, check), memory, path)


def _one_pass(space: Workspace, dataset: str, *options: str) -> Entrant:
    files = "-d", datasets.vw_file(space, dataset), "-f", space.output("large.vw")
    return Entrant(vowpal_wabbit(space, *options, *files, check=lambda: Quality("one pass")))


def _liblinear(space: Workspace) -> Entrant:
    race, model = Calibration(space.folder)[HEADLINE], space.output("large.liblinear")
    rung = race.qualifying(LIBLINEAR)  # its runs repeat exactly
    tol = rung.tol if rung else FIRST_RUNG
    quality = Quality(f"{race.excess(rung.objective):.3%} above optimum" if rung else "")
    arguments = liblinear_tools.train(space, HEADLINE, LIBLINEAR, tol, model)
    return Entrant(Command(f"LIBLINEAR, -e {tol:g}", arguments, lambda: quality))


def _measure(entrants: list[Entrant], budget: float, compiling: list[Entrant]) -> list[Result]:
    """Those in `compiling` first run untimed, which makes the kernels that all need."""
    for entrant in compiling:
        entrant.command()
    commands = {entrant.command.name: _warmed(entrant.command) for entrant in entrants}
    results = []
    for entrant, (name, runs) in zip(entrants, interleave(commands, budget).items(), strict=True):
        seconds, peak = median(run.seconds for run in runs), max(run.peak for run in runs)
        quality = min((run.quality for run in runs), key=lambda quality: quality.good)
        summary = json.loads(entrant.summary.read_text()) if entrant.summary else {}
        results.append(Result(name, seconds, peak, quality, entrant.memory, summary))
    return results


def _warmed(command: Command) -> Callable[[], Any]:
    """The command, run with its input in the page cache."""

    def run() -> Any:
        for path in command.arguments:
            if isinstance(path, Path) and ".train" in path.suffixes:
                with path.open("rb", buffering=0) as file:
                    while file.read(MIB):
                        pass
        return command()

    return run


def _target(work: str, ours: Result, ratio: float, most: float) -> list[str]:
    met = ours.counts and ratio <= most
    return [work, f"{ratio:.3g}", report.verdict(f"at most {most:g}, within budget", met)]


def _tables(dataset: str, results: Sequence[Result], targets: list[list[str]]) -> str:
    title = f"`train` out of core on {datasets.title(dataset)}"
    header = ["Program", "Time", "Peak memory", "Read", "Written", "Result"]
    runs = report.table(title, header, [result.cells() for result in results])
    return f"{runs}\n{report.table(f'{title}: targets', ['Measure', 'Ratio', 'Target'], targets)}"


def _size(size: int) -> str:
    return f"{size / MIB:,.0f} MiB"
