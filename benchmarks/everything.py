"""Every benchmark in turn, and all their ratios ranked: `python -m benchmarks.everything`."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from . import report
from .workspace import ROOT, Workspace, argument_parser, log

RANKED = 40

# Each part's module and arguments. Calibration comes first, and resumes where it stopped.
PARTS = {
    "calibration": "benchmarks calibrate --quick --cap 10",
    "fits": "benchmarks run --suite sparse dense binary",
    "shapes": "benchmarks run --suite shapes",
    "commands": "benchmarks run --suite load predict train startup",
    **{
        name: f"benchmarks.{name}"
        for name in ("tasks", "whole", "reading", "tables", "online", "sofia", "ranking", "serving")
    },
    **{name: f"benchmarks.{name}" for name in ("tuning", "study", "growth", "peaks")},
    "large": "benchmarks run --suite large",
    **{name: f"benchmarks.{name}" for name in ("cluster", "huge")},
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


def run_part(name: str, space: Workspace, arguments: list[str | Path], results: Path) -> bool:
    folders = "--work", space.folder, "--shared", space.shared
    command = [sys.executable, "-m", *PARTS[name].split(), *folders, *arguments]
    log(f"running {name}")
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if not done.returncode:
        (results / f"{name}.md").write_text(done.stdout)
        print(done.stdout, flush=True)
    return not done.returncode


def main() -> None:
    parser = argument_parser("benchmarks.everything", budget=None)
    parser.add_argument("--part", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sofia", type=Path, help="the original sofia-ml program")
    args = parser.parse_args()
    space = Workspace.of(args)
    if not (space.shared / "data").is_dir() or not shutil.which("liblinear-train"):
        sys.exit("the data sets or LIBLINEAR's commands are missing; see benchmarks/README.md")
    (results := space.folder / "results").mkdir(parents=True, exist_ok=True)
    failed = []
    for name in args.part:
        if name == "sofia" and not args.sofia:
            log("sofia is left out, since --sofia does not name the original")
        elif not run_part(name, space, ["--original", args.sofia] * (name == "sofia"), results):
            failed.append(name)
    ranked = sorted(each for file in results.glob("*.md") for each in speedups(file.read_text()))
    title = f"The lowest of the {len(ranked)} ratios in {results}"
    rows = [row for _, row in ranked[:RANKED]]
    print(report.table(title, ["Table", "Row", "Column", "Ratio"], rows))
    sys.exit(f"these parts failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
