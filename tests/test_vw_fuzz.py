"""The VW reader against the real program, and against a slow, obvious parser."""

import random
import re
import subprocess
import sys
from collections import defaultdict
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from sklearn.utils import murmurhash3_32

from margrave.data.chunks import concatenate
from margrave.data.text.formats import TextFormat, open_reader
from margrave.errors import DataError

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
READ_AS_NUMBER = re.compile(r"[-+]?(inf.*|nan.*|\.?\d.*|\.?(e-?\d*)?)", re.IGNORECASE)
INTERACTIONS = [(), ("ab",), ("ba", "aa"), ("ba", "ab"), ("::",), ("b:", "a:"), (":b", "ba", " 7")]


class Refused(Exception):
    """The slow parser's verdict."""


def hashed(name, seed):
    if re.fullmatch("[0-9]*", name):
        return (int(name or 0) + seed) % 2**32
    return murmurhash3_32(name.encode(), seed, positive=True)


def number(token):
    if not NUMBER.fullmatch(token) or abs(float(token)) > 3.4028235e38:
        raise Refused
    return float(token)


def slow_head(head):
    words, tag = head.split(), ""
    if words and (words[-1].startswith("'") or not head.endswith(" ")):
        tag = words.pop().removeprefix("'")
    if "\t" in head or len(words) > 3 or any(word.startswith("'") for word in words):
        raise Refused
    weight, initial = [*map(number, words[1:]), *[1, 0][max(len(words) - 1, 0) :]]
    if weight < 0 or initial:
        raise Refused
    return words[0] if words else "", weight, tag


def slow_features(part, is_last):
    namespace, *tokens = re.split("[ \t]", part)
    name, colon, scale = namespace.partition(":")
    if colon and re.fullmatch("[0-9]*", name):
        raise Refused
    seed, scale, nameless = hashed(name, 0), number(scale) if colon else 1, 0
    for place, token in enumerate(tokens, 1):
        name, colon, value = token.partition(":")
        if colon and not READ_AS_NUMBER.fullmatch(value):
            if place == len(tokens) and not is_last:
                raise Refused
            yield hashed(value, hashed(name, seed)), 1
        elif token:
            yield hashed(name or str(nameless), seed), scale * (number(value) if colon else 1)
            nameless += not name


def slow_row(line, bits, interactions):
    """The label, importance, tag and list of (id, value), with collisions not yet summed."""
    head, *parts = line.lstrip(" \t").split("|")
    if not parts or "\0" in line:
        raise Refused
    groups = defaultdict(list)
    for place, part in enumerate(parts, 1):
        groups[max(part[:1], " ")] += slow_features(part, place == len(parts))

    def named(*letters):
        patterns = product(*([x, ":"] if x <= "~" else [x] for x in letters))
        return any("".join(pattern) in interactions for pattern in patterns)

    features = [feature for group in groups.values() for feature in group]
    for x, y in product(groups, repeat=2):
        if named(x, y) and not (x > y and named(y, x)):
            same = combinations_with_replacement(groups[x], 2)
            pairs = same if x == y else product(groups[x], groups[y])
            features += [((i * 16777619) ^ j, u * v) for (i, u), (j, v) in pairs]
    if any(abs(value) > 3.4028235e38 for _, value in features):
        raise Refused
    return *slow_head(head), [(feature % 2**bits, value) for feature, value in features]


def random_line(chance, sizes):
    def name():
        letters = chance.choice(["0123456789", "abcxyz019_-.#'=é語"])
        return "".join(chance.choices(letters, k=chance.choice([*range(1, 13), 31, 32, 33, 70])))

    def feature():
        value = chance.choice(
            ["1", "0", "-1", "2.", ".5", "+3", "1e-2", "2.5E+1", f"{chance.gauss(0, 9):.5f}"]
        )
        text = chance.choice(["red", "x:y", "é", "east", ".jpg", "-x"])
        forms = [name(), f"{name()}:{value}", f"{chance.randrange(30)}:{value}"]
        return chance.choice([*forms * 3, f":{value}", f"{name()}:{text} "])

    line = chance.choice(["1 ", "-1 ", "2 0.5 ", "3  2 0 ", "1 0 ", ""])
    line += chance.choice(["", "", "tag", "'tag ", "'7", "é"])
    for _ in range(chance.randint(1, 4)):
        line += "|" + chance.choice(["", "", "a", "ab", "b", "b:0.5", "c:-2", "7", "é", "a:0"])
        for _ in range(chance.choice(sizes)):
            line += chance.choice([" "] * 9 + ["\t", "  "]) + feature()
        line += chance.choice(["", " "])
    return line + " "


def read(path, bits, interactions, **options):
    text_format = TextFormat("vw", bits, interactions)
    reader = open_reader(path, text_format, any_labels=True, comments=True, **options)
    return concatenate(reader), [*reader.spellings, ""]


def assert_features(data, row, features, tolerance=1e-6):
    entries = slice(*data.rows.offsets[row : row + 2])
    ids, values = data.rows.ids[entries].tolist(), data.rows.values[entries].tolist()
    assert ids == sorted(set(ids))
    assert all(values)
    errors, bounds = defaultdict(float, zip(ids, values, strict=True)), defaultdict(float)
    for feature, value in features:
        errors[feature] -= value
        bounds[feature] += tolerance * abs(value) + 1e-37
    assert all(abs(error) <= bounds[feature] for feature, error in errors.items())


def assert_agree(data, spellings, rows):
    labels, weights, tags, features = zip(*rows, strict=True)
    assert tuple(spellings[label] for label in data.labels) == labels
    assert np.allclose(1 if data.weights is None else data.weights, weights)
    assert tuple(data.comments) == tags
    assert data.width == max(data.rows.ids.tolist(), default=-1) + 1
    for row, expected in enumerate(features):
        assert_features(data, row, expected)


@pytest.mark.parametrize("interactions", INTERACTIONS, ids=",".join)
def test_features_are_those_that_vw_audits(tmp_path, interactions):
    pytest.importorskip("vowpalwabbit")
    chance = random.Random(str(interactions))
    bits, path = chance.choice([7, 18, 22]), tmp_path / "a.vw"
    path.write_text("".join(random_line(chance, [0, 1, 3, 6]) + "\n" for _ in range(150)), "utf-8")
    flags = ["-d", str(path), "-b", str(bits), "-t", "--noconstant", "--audit", "--quiet"]
    flags += [word for pair in interactions for word in ("-q", pair)]
    script = (
        "import sys, vowpalwabbit; vw = vowpalwabbit.Workspace(arg_list=sys.argv[1:]); vw.finish()"
    )
    audit = subprocess.check_output([sys.executable, "-c", script, *flags], encoding="utf-8")
    data, _ = read(path, bits, interactions)
    lines = audit.splitlines()
    assert [line.partition(" ")[2] for line in lines[::2]] == data.comments.tolist()
    for row, line in enumerate(lines[1::2]):
        entries = [entry.split(":")[-3:-1] for entry in line.split("\t")[1:]]
        assert_features(data, row, [(int(i), float(value)) for i, value in entries], 1e-5)


@pytest.mark.parametrize("bits", [1, 9, 32])
@pytest.mark.parametrize("interactions", INTERACTIONS, ids=",".join)
def test_random_files(tmp_path, bits, interactions):
    chance = random.Random(f"{bits}{interactions}")
    lines = [random_line(chance, [0, 1, 3, 8, 25]) for _ in range(80)]
    text = "".join(line + chance.choice(["\n", "\r\n", "\r", "\n \n"]) for line in lines)
    (tmp_path / "a").write_bytes(text.encode())
    found = read(tmp_path / "a", bits, interactions, chunk_bytes=chance.choice([50, 9999, 1 << 20]))
    assert_agree(*found, [slow_row(line, bits, interactions) for line in lines])


def test_a_row_too_long_for_the_sorting_space(tmp_path):
    line = "1 | " + " ".join(f"w{index % 15_000}" for index in range(20_000))
    (tmp_path / "a").write_text(line)
    assert_agree(*read(tmp_path / "a", 18, ()), [slow_row(line, 18, ())])


@pytest.mark.parametrize("interactions", [(), ("a:",)])
def test_damaged_lines_are_read_or_refused_alike(tmp_path, interactions):
    chance, refused = random.Random(len(interactions)), 0
    for _ in range(1000):
        characters = list(random_line(chance, [0, 1, 2]).rstrip())
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(0, len(characters))
            characters[at : at + chance.randint(0, 1)] = chance.choice(["", *"019::.-+e ||'\t\0x"])
        line = "".join(characters)
        if not line.strip() or re.match(r"\s*[^\s|]*:", line):  # labels have tests of their own
            continue
        (tmp_path / "a").write_bytes(f"1 |\n{line}\n".encode())
        try:
            rows = [slow_row(each, 18, interactions) for each in ("1 |", line)]
        except Refused:
            refused += 1
            with pytest.raises(DataError, match=", line 2: "):
                read(tmp_path / "a", 18, interactions, threads=1, chunk_bytes=999)
        else:
            assert_agree(*read(tmp_path / "a", 18, interactions, threads=1, chunk_bytes=999), rows)
    assert 200 < refused < 800
