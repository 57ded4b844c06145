"""IdTable against a dictionary."""

import numpy as np
import pytest

from margrave.data.features import IdTable
from margrave.threads import parallel_map


@pytest.mark.parametrize("stride", [1, 2**16, 46368])
def test_numbers_ids_in_the_order_first_seen(stride):
    random, table, expected = np.random.default_rng(0), IdTable(), {}
    for size in (0, 10, 2048, 50_000):
        ids = (random.integers(0, 2**16, size) * stride).astype(np.uint32)
        numbers = [expected.setdefault(feature, len(expected)) for feature in ids.tolist()]
        table.number(ids, ids)
        assert ids.tolist() == numbers
        assert table.ids.tolist() == list(expected)
    assert len(table) == len(expected)
    assert table.nbytes <= 40 * len(table)


def test_find_adds_nothing_and_runs_on_several_threads():
    table = IdTable([2**32 - 1, 0, 7])
    ids = np.tile(np.array([7, 8, 0, 2**32 - 1], dtype=np.uint32), 1000)
    outs = [np.empty_like(ids) for _ in range(4)]
    parallel_map(lambda out: table.find(ids, out, 3), outs, 4)
    assert all(out.tolist() == [2, 3, 1, 0] * 1000 for out in outs)
    assert len(table) == 3


def test_arrays_are_checked_before_a_kernel_sees_them():
    with pytest.raises(ValueError, match="same length"):
        IdTable().number(np.zeros(3, np.uint32), np.zeros(2, np.uint32))
