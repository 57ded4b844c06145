"""Choosing between dual descent and Newton's method, and changing from one to the other.

Choices rest on counts and rough costs in cycles, never on the clock, so runs repeat exactly.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from margrave.progress import Progress
from margrave.solvers.dual import Patience
from margrave.solvers.problem import Problem

FORESIGHT = 1 / 16
SAMPLE_STRIDE = 16
_SAMPLE_STEPS = 3
_SAMPLE_COST = 2  # times C; a sample's best C lies between the whole's, and that times the stride
_DUAL_PATIENCE = 2000.0  # in full passes, when no other solver will follow


class Choice(ABC):
    """Some lanes of a problem. A subclass prices and runs the solvers for its kind of loss."""

    def __init__(self, problem: Problem, lanes: np.ndarray) -> None:
        self.problem, self.lanes = problem, lanes

    @abstractmethod
    def dual_pass_cycles(self) -> float: ...

    @abstractmethod
    def expected_dual_passes(self) -> float: ...

    @abstractmethod
    def newton_cycles(self, factored: bool) -> float:
        """The cost with factored Hessians, or else with conjugate gradients."""

    @abstractmethod
    def newton_fits(self, factored: bool) -> bool: ...

    @abstractmethod
    def run_dual(self, patience: Patience) -> None: ...

    @abstractmethod
    def run_newton(self, factored: bool, warm: bool) -> None: ...

    @cached_property
    def factored(self) -> bool:
        return self.newton_cycles(True) < self.newton_cycles(False) and self.newton_fits(True)

    @cached_property
    def newton_passes(self) -> float:
        """The cost of Newton's method, in passes of dual descent."""
        return self.newton_cycles(self.factored) / self.dual_pass_cycles()

    def prefers_newton(self) -> bool:
        """Whether dual descent is not even worth a try."""
        return self.factored and self.newton_passes < self.expected_dual_passes()

    def patience(self) -> Patience:
        """That of dual descent, when Newton's method can follow."""
        return Patience(2 * self.newton_passes, FORESIGHT)

    def solve(self, solver: str) -> str:
        """Fill in the lanes' answers. Returns the names of the solvers that worked."""
        problem = self.problem
        if solver == "dual" or (
            solver == "auto" and not (self.factored or self.newton_fits(False))
        ):
            self.run_dual(endless_patience(problem))
            return "dual"
        if solver == "newton" or self._begins_with_newton():
            self.run_newton(self.factored, problem.warm or self._start_from_sample())
            return "newton"
        self.run_dual(self.patience())
        short = (problem.gaps() > problem.tol) & (problem.passes < (problem.most_passes or np.inf))
        if not short[self.lanes].any():
            return "dual"
        self.lanes = self.lanes[short[self.lanes]]
        near = problem.gaps()[self.lanes].max() < 0.5
        self.run_newton(self.factored, near or self._start_from_sample())
        return "dual+newton"

    def _begins_with_newton(self) -> bool:
        """A checkpoint settles it, since another release may have priced the solvers otherwise."""
        kinds = self.problem.checkpoint.kinds() if self.problem.checkpoint else set()
        return not any("dual" in kind for kind in kinds) if kinds else self.prefers_newton()

    def _start_from_sample(self) -> bool:
        """Newton's first steps only find roughly which rows matter; a sample does that cheaply."""
        problem, shape = self.problem, self.problem.data.shape
        if not self.factored or shape.rows <= 4 * SAMPLE_STRIDE * max(shape.features, 100):
            return False
        rough = replace(
            problem,  # it shares the answers
            data=problem.data.sample(SAMPLE_STRIDE),
            C=problem.C * _SAMPLE_COST,
            tol=0.1,
            most_passes=_SAMPLE_STEPS,
            progress=Progress(),
            checkpoint=None,
        )
        sample = type(self)(rough, self.lanes)
        if rough.data.shape.rows > shape.rows / 4 or not sample.newton_fits(True):
            return False
        sample.run_newton(True, warm=False)
        problem.objectives[self.lanes] = np.inf  # the answers are now the sample's
        return True


def endless_patience(problem: Problem) -> Patience:
    return Patience(np.inf if problem.most_passes else _DUAL_PATIENCE)
