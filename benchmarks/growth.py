"""Time and memory of whole commands at ten times the size: `python -m benchmarks.growth`."""

from functools import partial
from pathlib import Path
from statistics import median

from margrave import dump_svmlight

from . import report
from .commands import margrave
from .shapes import SHAPES
from .timing import interleave
from .workspace import Workspace, argument_parser

FACTOR = 10
ALLOWED = 1.25  # times the factor; the larger job no longer fits in the processor's caches

# The shape, the smaller size as a multiple of its usual one, and the options.
JOBS = [
    ("text-2", 1, ""),
    ("text-9", 1, ""),
    ("text-9", 1, "--loss softmax"),
    ("text-9", 1, "--penalty l1"),
    ("text-9", 1, "--solver online"),
    ("text-2", 1, "--task regress"),
    ("text-1000", 1, ""),
    ("dense-9", 1, ""),
    ("dense-9", 1, "--loss hinge"),
    ("dense-9", 1, "--loss crammer_singer"),
    ("short-rows", 1, ""),
    ("long-rows", 0.1, ""),
    ("wide", 0.1, ""),
]


def rows_file(space: Workspace, name: str, scale: float) -> Path:
    def write(path: Path) -> None:
        dump_svmlight(*SHAPES[name].make(scale), path)

    return space.file(f"{name}.{scale:g}x.train", write)


def measure(space: Workspace, name: str, scale: float, options: str, budget: float) -> list[str]:
    """What the same command takes for a few rows is left out, since it would flatter the growth."""
    train = partial(margrave, "train", "-o", space.output("growth.margrave"), *options.split())
    sizes = 0.001 * scale if name != "long-rows" else 0.01, scale, FACTOR * scale
    commands = {size: train(rows_file(space, name, size)) for size in sizes}
    for command in commands.values():
        command()  # compiles the kernels, and brings the input into the page cache
    outcomes = list(interleave(commands, budget).values())
    times = [median(run.seconds for run in runs) for runs in outcomes]
    peaks = [max(run.peak for run in runs) / 2**20 for runs in outcomes]
    growths = [(large - least) / (small - least) for least, small, large in (times, peaks)]
    return [
        name,
        f"`{options}`" if options else "",
        " → ".join(report.duration(seconds - times[0]) for seconds in times[1:]),
        " → ".join(f"{peak - peaks[0]:,.0f}" for peak in peaks[1:]) + " MiB",
        *map(report.ratio, growths),
        report.verdict(f"{ALLOWED * FACTOR:g}x at most", max(growths) <= ALLOWED * FACTOR),
    ]


def main() -> None:
    parser = argument_parser("benchmarks.growth")
    parser.add_argument("--set", nargs="+", choices=SHAPES, default=SHAPES)
    args = parser.parse_args()
    rows = [measure(Workspace.of(args), *job, args.budget) for job in JOBS if job[0] in args.set]
    header = ["Shape", "Options", "Time", "Memory", "Time's growth", "Memory's growth", "Target"]
    print(report.table("`train` on ten times the rows, beyond start-up", header, rows))


if __name__ == "__main__":
    main()
