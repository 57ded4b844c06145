"""How near the lane kernels come to the machine's arithmetic peak: `python -m benchmarks.peaks`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import margrave
from margrave.data.arrays import as_rows
from margrave.kernels import symmetric
from margrave.kernels.jit import kernel
from margrave.kernels.memory import aligned_zeros
from margrave.kernels.scoring import Scorer
from margrave.kernels.simd import vectors

from . import report, shapes
from .machine import memory_bandwidth
from .workspace import argument_parser

REPEATS = 7
ROUNDS = 5_000_000
LANES = 16
FEW_PASSES, MANY_PASSES = 1, 4


@kernel
def multiply_add(sums: Any, rounds: int) -> None:
    """Six independent sums of two registers each, which is more than the multipliers can hold."""
    a, b, c, d, e, f, scale = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6]
    for _ in range(rounds):
        a, b, c = a * scale + scale, b * scale + scale, c * scale + scale
        d, e, f = d * scale + scale, e * scale + scale, f * scale + scale
    sums[0] = a + b + c + d + e + f


def quickest(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def arithmetic_peak() -> float:
    """float32 operations a second on one core."""
    from benchmarks.peaks import multiply_add  # the compiler imports a kernel's module by name

    sums = np.full((7, symmetric.strip_width(np.float32)), 0.5, np.float32)
    return 2 * 6 * sums.shape[1] * ROUNDS / quickest(partial(multiply_add, vectors(sums), ROUNDS))


def gram(X: np.ndarray) -> tuple[float, float]:
    """Seconds, and operations. Only the upper triangle counts."""
    count, width = X.shape
    matrix = aligned_zeros((symmetric.padded_size(width + 1),) * 2, np.float64)
    terms = as_rows(X)[0], np.arange(count, dtype=np.uint32), np.ones(count)
    work = partial(symmetric.add_gram, matrix, *terms, 1.0, width, np.float32)
    return quickest(work), count * (width + 1) * (width + 2)


def scoring(X: Any) -> tuple[float, float]:
    scorer = Scorer(np.ones((X.shape[1], 4 * LANES), np.float32), np.zeros(4 * LANES))
    return quickest(partial(scorer.scores, as_rows(X)[0], 1)), 2 * X.size * 4 * LANES


def descent(X: Any, y: np.ndarray) -> tuple[float, float]:
    """One pass. With the logistic loss, each reads and updates the weights of every row."""
    train = partial(
        margrave.train, X, y, loss="logistic", solver="dual", C=100, tol=3e-4, threads=1
    )
    few, many = (quickest(partial(train, passes=count)) for count in (FEW_PASSES, MANY_PASSES))
    assert train(passes=MANY_PASSES).certificate.passes == MANY_PASSES
    return (many - few) / (MANY_PASSES - FEW_PASSES), 4 * X.size * LANES


def main() -> None:
    argument_parser("benchmarks.peaks", budget=None).parse_args()
    peak, bandwidth = arithmetic_peak(), memory_bandwidth(1)
    matrix, classes = shapes.readings(10_000, LANES, 255, 0.5)
    dense, (text, topics) = matrix.toarray(), shapes.documents(30_000, LANES, 150, 50_000)
    measured = [
        ("Gram matrix, 255 dense features", *gram(dense), 0),
        ("Scores of 64 classes, dense", *scoring(dense), 0),
        ("Dual descent on 16 classes, dense", *descent(dense, classes), 0),
        ("Scores of 64 classes, text", *scoring(text), 2),
        ("Dual descent on 16 classes, text", *descent(text, topics), 2),
    ]
    rows = [
        [
            name,
            f"{operations / seconds / 1e9:.1f}",
            f"{operations / seconds / peak:.0%}",
            f"{weight_bytes * operations / seconds / bandwidth:.0%}" if weight_bytes else "",
        ]
        for name, seconds, operations, weight_bytes in measured
    ]
    title = f"Kernels on one core of {peak / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.1f} GB/s"
    header = ["Kernel", "GFLOP/s", "Share of the peak", "Weights fetched, over the bandwidth"]
    print(report.table(title, header, rows))


if __name__ == "__main__":
    main()
