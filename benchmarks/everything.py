"""Every benchmark in turn, and all their ratios ranked: `python -m benchmarks.everything`."""

import argparse
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from . import report
from .workspace import ROOT, argument_parser, log

RANKED = 40


class Part(NamedTuple):
    commands: list[str]  # each follows `python -m`
    shared: bool = True  # whether it needs the shared folder's data, and LIBLINEAR's commands


def raced(*suites: str) -> list[str]:
    """Calibration resumes where it stopped, so it is slow only once."""
    stages = "calibrate --quick --cap 8", "run --cap 8"
    return [f"benchmarks {stage} --suite {' '.join(suites)}" for stage in stages]


def modules(names: str, shared: bool = True) -> dict[str, Part]:
    return {name: Part([f"benchmarks.{name}"], shared) for name in names.split()}


PARTS = {
    "shapes": Part(raced("shapes"), shared=False),
    "online-shapes": Part(["benchmarks.online --suite shapes"], shared=False),
    "startup": Part(["benchmarks run --suite startup"], shared=False),
    **modules("reading growth peaks", shared=False),
    "fits": Part(raced("sparse", "dense", "binary")),
    "commands": Part(raced("load", "predict", "train")),
    "online": Part(["benchmarks.online --suite pass text passes accuracy"]),
    **modules("tasks whole tables sofia ranking serving tuning study cluster"),
    "large": Part(raced("large")),
    **modules("huge", shared=False),
}


def speedups(markdown: str) -> Iterator[tuple[float, list[str]]]:
    """Each ratio in a column of speed-ups, with its table's title and its row's first cells."""
    for section in markdown.split("### ")[1:]:
        title, *lines = section.splitlines()
        header, _, *rows = [line[2:-2].split(" | ") for line in lines if line.startswith("|")]
        for column, name in enumerate(header):
            for row in rows if "speed-up" in name.lower() else ():
                if found := re.match(r"(?:> )?([\d.]+)x", row[column]):
                    yield float(found[1]), [title, ", ".join(filter(None, row[:2])), name, found[0]]


def run_part(name: str, args: argparse.Namespace, results: Path) -> bool:
    """Print and keep what the part's last command prints. Returns whether all succeeded."""
    arguments = ["--work", args.work.resolve(), "--shared", args.shared.resolve()]
    arguments += ["--original", args.sofia.resolve()] if name == "sofia" else []
    for command in PARTS[name].commands:
        log(f"python -m {command}")
        line = [sys.executable, "-m", *command.split(), *arguments]
        done = subprocess.run(line, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            return False
    (results / f"{name}.md").write_text(done.stdout)
    print(done.stdout, flush=True)
    return True


def main() -> None:
    parser = argument_parser("benchmarks.everything", budget=None)
    parser.add_argument("--part", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sofia", type=Path, help="the original sofia-ml program")
    args, failed = parser.parse_args(), []
    has_shared = (args.shared / "data").is_dir() and shutil.which("liblinear-train")
    (results := args.work / "results").mkdir(parents=True, exist_ok=True)
    for name in args.part:
        if PARTS[name].shared and not has_shared:
            log(f"skipping {name}: it needs the data sets and LIBLINEAR; see benchmarks/README.md")
        elif name == "sofia" and not args.sofia:
            log("skipping sofia: --sofia does not name the original program")
        elif not run_part(name, args, results):
            failed.append(name)
    ranked = sorted(each for file in results.glob("*.md") for each in speedups(file.read_text()))
    title = f"The lowest of the {len(ranked)} ratios in {results}"
    rows = [row for _, row in ranked[:RANKED]]
    print(report.table(title, ["Table", "Row", "Column", "Ratio"], rows))
    sys.exit(f"these parts failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
