"""Finding each row's highest scores."""

import numpy as np
from numpy import uint64

from margrave.kernels.jit import kernel

_MOST_INSERTED = 64  # for more places than this, sorting whole rows is quicker


def best_classes(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k highest scores, in falling order. A tie goes to the first."""
    k = min(k, scores.shape[1])
    if k > _MOST_INSERTED:
        return np.argsort(-scores, axis=1, kind="stable")[:, :k].astype(np.int32)
    best = np.empty((len(scores), k), np.int32)
    _insert_best(np.ascontiguousarray(scores, np.float32), best)
    return best


@kernel
def _insert_best(scores: np.ndarray, best: np.ndarray) -> None:
    k = best.shape[1]
    for row in range(len(scores)):
        own, places, least = scores[row], best[row], np.float32(0)
        for column in range(len(own)):
            score = own[uint64(column)]
            if column < k or score > least:
                at = min(column, k - 1)
                while at > 0 and score > own[uint64(places[uint64(at - 1)])]:
                    places[uint64(at)] = places[uint64(at - 1)]
                    at -= 1
                places[uint64(at)] = column
                least = own[uint64(places[uint64(min(column, k - 1))])]
