"""The kernels against a slow, obvious parser, on random and on damaged text."""

import random
import re

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from margrave.data.chunks import concatenate
from margrave.data.matrices import load_svmlight
from margrave.data.text.svmlight.reader import SvmlightReader
from margrave.errors import DataError

PAIR = re.compile(r"(\+?\d+):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?)")


class Refused(Exception):
    """The slow parser's verdict; the argument is the line."""


def slow_parse(text):
    """Each row's label and its {id: value}. Labels are not checked beyond the grammar."""
    rows = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        tokens = re.findall(r"[^ \t]+", line.split("#")[0])
        if not tokens:
            continue
        label, features = "", {}
        if not re.match(r"qid:|[-+,.\d].*:|.*:[-+,.\d]", tokens[0]):
            label = tokens.pop(0)
            touched = re.match(r"[ \t]*[^ \t#]*[^ \t#\d]#", line)
            if touched or "\0" in label:
                raise Refused(number)
        if tokens and re.fullmatch(r"qid:[^\0]+", tokens[0]):
            tokens.pop(0)
        for token in tokens:
            pair = PAIR.fullmatch(token)
            if not pair or int(pair[1]) >= 2**32 or int(pair[1]) in features:
                raise Refused(number)
            with np.errstate(over="ignore"):
                features[int(pair[1])] = np.float32(float(pair[2].lower().replace("d", "e")))
        if not np.isfinite(list(features.values())).all() or ("," in label and not features):
            raise Refused(number)
        rows.append((label, features))
    return rows


def random_value(chance):
    def digits(most):
        return "".join(chance.choices("0000123456789", k=chance.randint(1, most)))

    body = chance.choice(
        [
            "1",
            digits(10),
            f"{digits(2)}.{digits(9)}",
            f"{digits(9)}.{digits(30)}",
            f"0.{'0' * chance.randint(0, 24)}{digits(18)}",
            f".{digits(5)}",
            f"{digits(5)}.",
            f"{digits(1)}.{digits(20)}{chance.choice('eED')}{chance.randint(-55, 36):+03}",
            f"{digits(35)}e-{digits(2)}",
            repr(chance.gauss(0, 1)),
        ]
    )
    return chance.choice(["", "", "-", "+"]) + body.lstrip("-")


def random_text(chance, lines):
    def line(size):
        ids = list({chance.randrange(2 ** chance.randint(1, 32)) for _ in range(size)})
        tokens = [chance.choice(["1", "-1", "+1", "2.0", "word", "é"])]
        tokens += chance.choice([[], [f"qid:{chance.randrange(99)}"]])
        tokens += [
            f"{feature}:{random_value(chance)}" for feature in chance.choice([ids, sorted(ids)])
        ]
        text = "".join(token + chance.choice([" "] * 9 + ["\t", "  "]) for token in tokens)
        if len(tokens) > 1 and chance.random() < 0.7:
            text = text.rstrip()
        return (
            text + chance.choice(["", "", "#c 1:2"]) + chance.choice(["\n", "\r\n", "\n\n", "\r"])
        )

    sizes = [0, 1, 3, 8, 60 if lines > 10 else 2]
    return "".join(line(chance.choice(sizes)) for _ in range(lines))


def assert_rows_agree(data, rows):
    assert len(data) == len(rows)
    assert data.width == max((max(features, default=-1) for _, features in rows), default=-1) + 1
    kept = [sorted(pair for pair in features.items() if pair[1]) for _, features in rows]
    assert np.diff(data.rows.offsets).tolist() == [len(pairs) for pairs in kept]
    assert data.rows.ids.tolist() == [feature for pairs in kept for feature, _ in pairs]
    expected = np.array([value for pairs in kept for _, value in pairs], dtype=np.float32)
    np.testing.assert_array_equal(data.rows.values, expected)


@pytest.mark.parametrize("seed", range(8))
def test_random_files(tmp_path, seed):
    chance = random.Random(seed)
    text = random_text(chance, 400)
    (tmp_path / "a").write_bytes(text.encode())
    reader = SvmlightReader(tmp_path / "a", chunk_bytes=chance.choice([50, 999, 1 << 20]))
    data, rows = concatenate(reader), slow_parse(text)
    assert_rows_agree(data, rows)
    assert [reader.spellings[label] for label in data.labels] == [label for label, _ in rows]


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_are_read_or_refused_alike(tmp_path, seed):
    chance = random.Random(seed)
    for _ in range(400):
        characters = list(random_text(chance, 3))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(characters))
            characters[at : at + chance.randint(0, 1)] = chance.choice(["", *"019:.-+e ,#\n\0x/"])
        text = "".join(characters) + "\n1\n"
        (tmp_path / "a").write_bytes(text.encode())
        reader = SvmlightReader(tmp_path / "a", threads=1, chunk_bytes=200, need_labels=False)
        try:
            rows = slow_parse(text)
        except Refused as refusal:
            line = r"\d+" if "\0" in text else refusal.args[0]  # may blame the file as a whole
            with pytest.raises(DataError, match=f", line {line}: "):
                concatenate(reader)
        else:
            assert_rows_agree(concatenate(reader), rows)


@pytest.mark.parametrize("spelling", ["{:.9g}", "{:.17g}", "{:.18e}", "{:.60f}"])
def test_every_float32_survives_printing(tmp_path, spelling):
    bits = np.random.default_rng(0).integers(1, 0x7F800000, 20_000, dtype=np.uint32)
    values = np.append(bits, np.uint32([1, 0x7F7FFFFF])).view(np.float32)
    pairs = (f"{at}:{spelling.format(value)}" for at, value in enumerate(values.tolist()))
    (tmp_path / "a").write_text("1 " + " ".join(pairs))
    assert np.array_equal(load_svmlight(tmp_path / "a")[0].data, values)


@pytest.mark.parametrize("spelling", ["{!r}", "{:.17g}", "{:.18e}", "{:.15g}", "{:.20f}"])
def test_values_at_ties_between_float32s_round_as_in_c(tmp_path, spelling):
    generator = np.random.default_rng(0)
    orders = np.append(generator.uniform(-3, 7, 2000), generator.uniform(-44, 38, 2000))
    lower = np.float32(10**orders * generator.choice([-1, 1], len(orders)))
    ties = (lower.astype(float) + np.nextafter(lower, np.float32(np.inf))) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    tokens = [spelling.format(value) for value in values.tolist()]
    (tmp_path / "a").write_text("".join(f"{token} 0:{token}\n" for token in tokens))
    data, expected = concatenate(SvmlightReader(tmp_path / "a", grades=True)), np.float64(tokens)
    np.testing.assert_array_equal(data.rows.values, np.float32(expected[expected != 0]))
    if spelling != "{:.20f}":  # which prints digits past the eighteenth
        np.testing.assert_array_equal(data.grades, expected)


def test_scikit_learns_files_read_as_it_reads_them(tmp_path):
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(200, 40)) * 10.0 ** generator.integers(-9, 9, (200, 40))
    matrix[generator.random(matrix.shape) < 0.5] = 0
    path = str(tmp_path / "a")
    dump_svmlight_file(matrix, generator.normal(size=200), path, comment="a header")
    ours, theirs = load_svmlight(path), load_svmlight_file(path, zero_based=True, dtype=np.float32)
    np.testing.assert_array_equal(ours[0].toarray(), theirs[0].toarray())
    assert np.array_equal(ours[1], theirs[1])
