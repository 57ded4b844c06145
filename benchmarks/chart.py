"""Draw the README's chart from the results of `make bench`: `python -m benchmarks.chart`."""

from matplotlib.figure import Figure

from .everything import speedups
from .workspace import ROOT, argument_parser

# Each line's name, and the start of the titles of the tables whose ratios it shows.
LINES = {
    "Squared hinge": ("Fit in process: squared_hinge",),
    "Logistic and hinge": ("Fit in process: logistic", "Fit in process: hinge"),
    "Softmax, Crammer-Singer": ("Softmax", "Crammer-Singer"),
    "L1 penalty": ("L1 penalty",),
    "Multi-label, regression": ("Multi-label", "Regression"),
    "Unusual shapes (synthetic)": ("Synthetic shapes",),
    "From a text file": ("From a text file",),
}
TICKS = 0.2, 0.5, 1, 2, 5, 10, 20, 50


def main() -> None:
    args = argument_parser("benchmarks.chart", budget=None).parse_args()
    files = (args.work / "results").glob("*.md")
    found = [each for file in files for each in speedups(file.read_text())]
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for place, titles in enumerate(LINES.values()):
        ratios = [ratio for ratio, (title, *_) in found if title.startswith(titles)]
        colours = ["#1f6fb2" if ratio >= 1 else "#c8502d" for ratio in ratios]
        axes.scatter(ratios, [place] * len(ratios), c=colours, alpha=0.6, linewidths=0, zorder=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer; a dot is one measurement")
    axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
    axes.set_yticks(range(len(LINES)), LINES)
    axes.invert_yaxis()
    axes.minorticks_off()
    axes.grid(axis="x", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "speed.png", dpi=120)


if __name__ == "__main__":
    main()
