"""Every way in which the peers can solve a case."""

from typing import NamedTuple

from .cases import Case
from .workspace import CORES

LIBLINEAR_SOLVERS = {
    "squared_hinge": {"dual": 1, "primal": 2},
    "hinge": {"dual": 3},
    "logistic": {"dual": 7, "primal": 0},
}
CYANURE_SOLVERS = (
    *("qning-miso", "catalyst-miso", "miso", "qning-svrg", "catalyst-svrg", "acc-svrg", "svrg"),
    *("qning-ista", "catalyst-ista", "fista", "ista"),
)
# Solvers that seldom win. `calibrate --quick` leaves them for later.
OUTSIDERS = {*CYANURE_SOLVERS[3:], "sag", "saga"} - {"qning-ista"}
LIBLINEAR_COMMAND = "liblinear-train"


class Setting(NamedTuple):
    """With one thread, the classes are shared among processes instead, to use every core."""

    peer: str
    solver: str
    threads: int
    layout: str = "sparse"

    def __str__(self) -> str:
        return f"{self.peer} {self.solver} {self.layout} threads={self.threads}"

    @property
    def tolerances(self) -> tuple[float, float]:
        """The first and the tightest tolerance to try, on the peer's own scale."""
        if self.peer == "cyanure":
            return 30.0, 1e-4  # a relative duality gap, which lags far behind the objective
        if self.peer == "snapml":
            return 0.3, 1e-7  # the relative change of the model
        if self.solver == "dual":
            return 3.0, 1e-4  # the largest violation of dual optimality
        if self.solver == "primal":
            return 0.1, 1e-7  # the gradient's norm, relative to its first value
        if self.solver in ("sag", "saga"):
            return 0.3, 1e-5  # the relative change of the model
        return 1e-2, 1e-9  # the gradient of the mean loss


def command_settings(case: Case) -> list[Setting]:
    """The solvers of LIBLINEAR's command, which race only each other."""
    return [Setting(LIBLINEAR_COMMAND, form, 1) for form in _forms(case)]


def settings(case: Case) -> list[Setting]:
    """The settings that fit the loss, likely winners first, so that the race cuts others short."""
    forms = _forms(case)
    found = [
        Setting(peer, form, threads)
        for form in forms
        for peer, threads in (("liblinear", 1), ("liblinear-multicore", CORES))
        if threads == 1 or (case.loss, form) != ("logistic", "dual")  # it has no parallel form
    ]
    for layout in case.layouts:
        for threads in (1, CORES):
            if case.loss == "logistic":
                solvers = ["lbfgs", "newton-cg"] + ([] if case.wide else ["newton-cholesky"])
                found += [Setting("scikit-learn", solver, threads, layout) for solver in solvers]
                found.append(Setting("snapml", "primal", threads, layout))
            found.append(Setting("snapml", "dual", threads, layout))
        if case.loss != "hinge":
            found += [
                Setting("cyanure", solver, case.threads, layout) for solver in CYANURE_SOLVERS
            ]
        if case.loss == "logistic":
            found += [Setting("scikit-learn", solver, 1, layout) for solver in ("sag", "saga")]
    # scikit-learn's copy of LIBLINEAR is older, but its dual solvers may go beyond 300 passes.
    found += [Setting("scikit-learn", form, 1) for form in forms]
    found = [setting for setting in found if setting.threads <= case.threads]
    return sorted(found, key=lambda setting: setting.solver != "newton-cholesky")


def _forms(case: Case) -> list[str]:
    return sorted(LIBLINEAR_SOLVERS[case.loss], key=lambda form: (form == "dual") != case.wide)
