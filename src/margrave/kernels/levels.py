"""Sums over the rows of lower grade, as rows are added one at a time.

`nodes` has a vector for each level. It is a Fenwick tree, or for few levels the sums themselves.
"""

from typing import Any

from numpy import int64, uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.simd import Vector

_FEW = 8  # up to here, a loop of fixed length beats a tree's unpredictable branches


@inline
def clear_levels(nodes: Any) -> None:
    for node in range(uint64(len(nodes))):
        nodes[node] = simd.like(nodes, 0)


@inline
def add_at_level(nodes: Any, level: Any, term: Vector) -> None:
    if len(nodes) <= _FEW:
        for above in range(1, len(nodes)):
            nodes[uint64(above)] += term * (1.0 if above > int64(level) else 0.0)
        return
    node = int64(level) + 1
    while node < len(nodes):
        nodes[uint64(node)] += term
        node += node & -node


@inline
def sum_below(nodes: Any, level: Any) -> Vector:
    if len(nodes) <= _FEW:
        return nodes[uint64(level)]
    total, node = simd.like(nodes, 0), int64(level)
    while node:
        total += nodes[uint64(node)]
        node &= node - 1
    return total
