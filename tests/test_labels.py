"""Classes from spellings and from arrays."""

import json

import numpy as np
import pytest

from margrave.data.labels import Classes, classes_of_array, classes_of_spellings
from margrave.errors import DataError


def test_numbers_compare_as_numbers_and_keep_their_first_spelling():
    classes, class_of = classes_of_spellings(["+1", "10", "1.0", "-2", "9", "1e1", "-0", "0"])
    assert classes.names == ("-2", "-0", "+1", "9", "10")
    assert classes.values.tolist() == [-2, 0, 1, 9, 10]
    assert classes.values.dtype == np.int64
    assert class_of.tolist() == [2, 4, 2, 0, 3, 4, 1, 1]
    assert classes.match_spellings(["1", "9.00", "7", "word"]).tolist() == [2, 3, -1, -1]


def test_one_word_makes_all_text():
    classes, _ = classes_of_spellings(["9", "10", "1.0", "1", "a"])
    assert classes.names == ("1", "1.0", "10", "9", "a")
    assert classes.match_spellings(["+1", "1.0"]).tolist() == [-1, 1]
    assert classes.match_array([9.0, 2.0]).tolist() == [3, -1]


def test_large_integers_compare_exactly():
    classes, class_of = classes_of_spellings([str(2**53 + 1), str(2**53), f"{2**53 + 1}.0"])
    assert class_of.tolist() == [1, 0, 1]
    assert classes.match_array([2**53, 2**53 + 1, 2**53 + 2]).tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    "y",
    [
        np.array([3, -1, 3, 7]),
        np.array([127, -128, 0], dtype=np.int8),
        np.array([2**64 - 1, 2**64 - 2], dtype=np.uint64),
        np.array([10**12, 0, -(10**12)]),
        np.array([1.0, -1.0, 1.0]),
        np.array([0.1, 2, 0.1, 1e30], dtype=np.float32),
        np.array([0.1, 2, 1e300]),
        np.array([True, False, True]),
        np.array(["10", "9", "é", "9"]),
        np.array([2**70, 1, 2**70 + 1], dtype=object),
    ],
    ids=lambda y: str(y.dtype),
)
def test_arrays_agree_with_numpy_and_survive_json(y):
    classes, places = classes_of_array(y)
    values, inverse = np.unique(y, return_inverse=True)
    assert (places.dtype, classes.values.dtype) == (np.int32, y.dtype)
    assert np.array_equal(classes.values, values)
    assert np.array_equal(places, inverse)
    restored = Classes.from_json(json.loads(json.dumps(classes.to_json())))
    assert restored == classes
    assert restored.values.dtype.kind == y.dtype.kind
    assert np.array_equal(restored.match_array(y), inverse)
    assert restored.match_spellings(classes.names).tolist() == list(range(len(classes)))


def test_arrays_match_across_types():
    classes, _ = classes_of_array([0.0, 1.0, 5.0])
    assert classes.names == ("0", "1", "5")
    assert classes.match_array([True, False]).tolist() == [1, 0]
    assert classes.match_array(["5", "x"]).tolist() == [2, -1]
    assert classes.match_array([]).tolist() == []
    assert classes_of_array([True, False])[0].match_spellings(["1", "False"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("y", "names"),
    [
        ([[2], [1]], ("1", "2")),
        (np.array([b"b", b"a"]), ("a", "b")),
        (np.array(["b", "a"], dtype=object), ("a", "b")),
        (np.array(["b", "a"], dtype=np.dtypes.StringDType()), ("a", "b")),
        (np.array([10, np.int8(9)], dtype=object), ("9", "10")),
        (np.array([10, "a", 9.0], dtype=object), ("10", "9", "a")),
    ],
)
def test_other_containers(y, names):
    assert classes_of_array(y)[0].names == names


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([1.0, np.nan], r"y\[1\] is NaN"),
        ([np.inf, 1.0], r"y\[0\] is NaN or infinite"),
        (["a", None], r"y\[1\] is None"),
        (np.array(["a", np.nan], dtype=object), r"y\[1\] is nan"),
        (np.arange(30) + 0.5, "real-valued"),
        (np.arange(10_000) % 200 + 0.5, "real-valued"),
        (np.arange(100_001), "real-valued"),
        (np.zeros((3, 2)), "one label for each row"),
        ([1j, 2j], "numbers or strings"),
    ],
)
def test_bad_arrays(y, cause):
    with pytest.raises(DataError, match=cause):
        classes_of_array(y)


def test_subset():
    kept = classes_of_spellings(["+1", "2", "3"])[0].subset(np.array([True, False, True]))
    assert (kept.names, kept.values.tolist(), len(kept)) == (("+1", "3"), [1, 3], 2)
