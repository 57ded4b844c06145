"""The problems that are fitted in process."""

from typing import NamedTuple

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

    def __str__(self) -> str:
        return f"{self.dataset} {self.loss} C={self.C:g}"

    @property
    def suite(self) -> str:
        return next((suite for suite, names in SUITES.items() if self.dataset in names), "")

    @property
    def wide(self) -> bool:
        """Whether the set is text, with too many features for a Hessian in memory."""
        return self.dataset in (*SUITES["sparse"], "binary-518k", "text-518k", "text-5m")

    @property
    def layouts(self) -> tuple[str, ...]:
        """The forms of the matrix that peers may choose from. Margrave gets the first."""
        either = {"connect-4": ("dense", "sparse"), "a9a": ("sparse", "dense")}
        return either.get(self.dataset, ("dense",) if self.suite == "dense" else ("sparse",))


CASES = [
    Case(name, *problem) for problem in PROBLEMS for names in SUITES.values() for name in names
]


def cheapest_first(case: Case) -> tuple[float, int, str]:
    """A sort key that also keeps the cases of one set and C together."""
    return case.C, COSTLY.index(case.dataset) if case.dataset in COSTLY else -1, case.dataset
