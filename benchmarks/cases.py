"""The problems that are fitted in process."""

from typing import NamedTuple

from .shapes import SHAPES
from .workspace import CORES

SUITES = {
    "sparse": ("r52", "news20", "text-15k", "wordnet"),
    "dense": ("letter", "connect-4", "sensor-79k", "fashion-mnist"),
    "binary": ("w8a", "a9a", "binary-518k"),
}
COSTLY = ("wordnet", "sensor-79k", "binary-518k", "fashion-mnist")  # in rising order
PROBLEMS = (("squared_hinge", 1.0), ("logistic", 1.0), ("hinge", 1.0), ("squared_hinge", 100.0))

# A result counts when its objective is within this share of the optimum.
QUALITY = 1e-3


class Case(NamedTuple):
    dataset: str
    loss: str
    C: float
    threads: int = CORES  # for Margrave and its peers alike

    def __str__(self) -> str:
        return f"{self.dataset} {self.loss} C={self.C:g}" + " one thread" * (self.threads == 1)

    @property
    def suite(self) -> str:
        suites = {**SUITES, "shapes": SHAPES}
        return next((suite for suite, names in suites.items() if self.dataset in names), "")

    @property
    def wide(self) -> bool:
        """Whether the set is text, with too many features for a Hessian in memory."""
        if self.dataset in SHAPES:
            return not SHAPES[self.dataset].dense
        return self.dataset in (*SUITES["sparse"], "binary-518k", "text-518k", "text-5m")

    @property
    def layouts(self) -> tuple[str, ...]:
        """The forms of the matrix that peers may choose from. Margrave gets the first."""
        either = {"connect-4": ("dense", "sparse"), "a9a": ("sparse", "dense")}
        dense = self.suite == "dense" or (self.suite == "shapes" and not self.wide)
        return either.get(self.dataset, ("dense",) if dense else ("sparse",))


CASES = [
    Case(name, *problem) for problem in PROBLEMS for names in SUITES.values() for name in names
]
SHAPE_CASES = [
    *(Case(name, "squared_hinge", 1.0) for name in SHAPES),
    *(
        Case(name, loss, 1.0)
        for loss in ("logistic", "hinge")
        for name in ("tiny-dense", "text-2", "text-9", "short-rows", "unscaled", "separable")
    ),
    *(
        Case(name, "squared_hinge", C)
        for C in (0.01, 100.0)
        for name in ("text-2", "text-9", "dense-9", "separable")
    ),
    *(Case(name, "squared_hinge", 1.0, threads=1) for name in ("text-2", "text-9", "dense-9")),
]


def cheapest_first(case: Case) -> tuple[float, int, str]:
    """A sort key that also keeps the cases of one set and C together."""
    return case.C, COSTLY.index(case.dataset) if case.dataset in COSTLY else -1, case.dataset
