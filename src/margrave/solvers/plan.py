import numpy as np
from margrave.solvers.dual import DualTile, P
from margrave.solvers import newton
from margrave.solvers.primal import PrimalTile
from margrave.solvers.preconditioners import *
from margrave.solvers.problem import Problem

def deal(problem, lanes, widest, least):
    count = -(-len(lanes) // widest)
    if len(lanes) > least:
        count = min(len(lanes), -(-count // problem.threads) * problem.threads)
    lanes = lanes[np.argsort(-problem.positive_share[lanes], kind="stable")]
    groups = np.array_split(lanes, count) if P("SORTED", 0) else [lanes[first::count] for first in range(count)]
    return groups, 1 << (len(groups[0]) - 1).bit_length()

def solve(problem: Problem, solver: str) -> str:
    lanes = np.arange(len(problem.positives))
    few = problem.data.shape.features < 1000
    if solver == "dual" or solver == "auto" and not few:
        groups, width = deal(problem, lanes, int(P("WIDE", 16)), 1)
        def job(group):
            yield from DualTile(problem, group, width, np.float32).solve(P("PATIENCE", 300))
        problem.data.run([job(group) for group in groups], problem.threads)
        lanes = lanes[problem.gaps() > problem.tol]
        if solver == "dual" or not len(lanes):
            return "dual"
    groups, width = deal(problem, lanes, int(P("NWIDE", 8)), 8)
    def job(group):
        tile = PrimalTile(problem, group, width)
        tile.load()
        yield from newton.solve(tile, (Factored if few else Diagonal)(tile))
    problem.data.run([job(group) for group in groups], problem.threads)
    return "newton"
