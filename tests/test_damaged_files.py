"""Files that are damaged at random, even behind valid checksums, work or get one clear error.

FUZZ_ROUNDS multiplies the number of trials. Run that with NUMBA_BOUNDSCHECK=1.
"""

import copy
import io
import json
import os
import random
import shutil
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from test_sources import COMPRESSORS, TEXT, zstd
from xxhash import xxh3_64_intdigest as checksum

import margrave
from margrave.cli.inspect import inspect
from margrave.data.chunks import concatenate
from margrave.data.inputs import label_options, open_paths
from margrave.data.sources import Stream
from margrave.data.store.index import CLOSING
from margrave.data.store.piece import RECORD
from margrave.data.text.formats import TextFormat
from margrave.errors import DataError, MargraveError
from margrave.exchange import sofia_files, tables

FIXTURES = Path(__file__).parent / "fixtures"
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
NUMBERS = [-1, 0, 1, 2, 3, 4, 7, 255, 2**31 - 1, -(2**31)]
WORDS = [*NUMBERS, 0x7F800000, 0x7FC00000, 0x7F7FFFFF]  # with float32's infinity, NaN and largest
VALUES = [
    *(*NUMBERS, 2**32, 2**63, 10**400, 0.5, 1e308, float("inf"), float("nan"), None, True),
    *("", "a", "1e999", "\0", "U999999999", "regress", "multilabel", "rank", "softmax"),
    *([], [0], [[]], ["a"], [1, 1, 1], {}, {"a": "b"}),
]
SCRAPS = [
    *(bytes([byte]) for byte in b"019:.-+eE_ ,;|#'\t\n\r\0\x0c\x80\xff"),
    *(b"", b"qid:", b"nan", b"1e39", b"4294967296", b"9" * 40, b" " * 70, b"\xef\xbb\xbf"),
]

pytestmark = pytest.mark.filterwarnings("ignore::margrave.errors.ConvergenceWarning")


def trials(count, name):
    return (random.Random(f"{name} {number}") for number in range(count * ROUNDS))


@contextmanager
def refused_at_worst(change):
    try:
        yield
    except MargraveError:
        pass
    except Exception as error:
        error.add_note(f"after the change {change}")
        raise


def scramble(text, chance):
    text = bytearray(text)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text))
        text[at : at + chance.choice([0, 1, 1, 3])] = chance.choice(SCRAPS)
    return bytes(text)


def change_a_value(tree, chance):
    """Replace, drop or repeat a value anywhere in some JSON."""
    keys = []
    while not keys or (isinstance(tree, dict | list) and tree and chance.random() < 0.8):
        keys.append(chance.choice(list(tree) if isinstance(tree, dict) else range(len(tree))))
        holder, tree = tree, tree[keys[-1]]
    if chance.random() < 0.15:
        del holder[keys[-1]]
        return keys, "dropped"
    others = holder if isinstance(holder, list) and chance.random() < 0.2 else VALUES
    holder[keys[-1]] = copy.deepcopy(chance.choice(others))
    return keys, holder[keys[-1]]


def change_a_word(content, start, stop, chance):
    at, word = chance.randrange(start, stop - 3, 4), chance.choice(WORDS)
    content[at : at + 4] = word.to_bytes(4, "little", signed=True)
    return at - start, word


def read_rows(path, text_format=None, **options):
    """All that a reader gives, which must be fit for kernels."""
    reader = open_paths(path, text_format, threads=1, **options)
    data = concatenate(reader)
    offsets, ids, values = data.rows
    assert (offsets[0], offsets[-1], len(offsets)) == (0, len(ids), len(data) + 1)
    assert (np.diff(offsets) >= 0).all() and (ids < data.width).all() and np.isfinite(values).all()
    names = np.array([*reader.spellings, ""], object)
    labels = data.tags.classes if data.tags else data.labels
    labels = names[labels] if data.grades is None else data.grades
    columns = *data.rows, labels, data.qids, data.weights, data.comments
    return [None if column is None else column.tolist() for column in columns]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("classes.svm", {"comments": True}),
        ("queries.svm", {"query_id": "auto", "grades": "auto"}),
        ("queries.svm", {"query_id": True, "loose_qids": True, "any_labels": True}),
        ("label-sets.svm", {"multilabel": True}),
        ("clicks.vw", {"comments": True, "multilabel": True}),
        ("targets.vw", {"grades": True, "text_format": TextFormat("vw", 32, ("::",))}),
    ],
)
def test_text_reads_alike_however_it_is_cut(tmp_path, name, options):
    whole, path = (FIXTURES / name).read_bytes(), tmp_path / name
    for chance in trials(40, name):
        path.write_bytes(scramble(whole, chance))
        results = [None, None]
        for at, size in enumerate((4096, chance.randint(1, 60))):
            with suppress(DataError):
                results[at] = read_rows(path, chunk_bytes=size, **options)
        assert results[0] == results[1], path.read_bytes()


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_damaged_member_of_an_archive_is_never_skipped(tmp_path, suffix):
    first, path = COMPRESSORS[suffix](TEXT[:100]), tmp_path / f"data.{suffix}"
    checked = {"options": {zstd.CompressionParameter.checksum_flag: 1}} if suffix == "zst" else {}
    second, buffer = COMPRESSORS[suffix](TEXT[100:400], **checked), bytearray(1000)
    for at in range(0, len(second), 3):
        path.write_bytes(first + second[:at] + bytes([second[at] ^ 4]) + second[at + 1 :])
        with suppress(DataError), Stream(str(path)) as stream:
            assert buffer[: stream.fill(memoryview(buffer))] == TEXT[:400]


def forged_store(whole, chance):
    """A store with one change, and checksums that suit it."""
    features, pieces, size, _ = CLOSING.unpack(whole[-CLOSING.size :])
    end = len(whole) - CLOSING.size - size
    start = end - 4 * features - RECORD.itemsize * pieces
    content, header = bytearray(whole[:end]), json.loads(whole[end : end + size])
    directory = np.frombuffer(content, RECORD, pieces, start + 4 * features)
    record, (at, length, _) = directory[chance.randrange(pieces)], header["notes"]
    part = chance.choice(["header", "header", "index", "piece", "notes" if length else "piece"])
    if part == "header":
        change = change_a_value(header, chance)
    elif part == "index":
        change = change_a_word(content, start, end, chance)
    elif part == "notes":
        change = change_a_word(content, at, at + length, chance)
        header["notes"][2] = checksum(content[at : at + length])
    else:
        change = change_a_word(content, record["at"], record["at"] + record["size"], chance)
        record["checksum"] = checksum(content[record["at"] :][: record["size"]])
    text = json.dumps(header).encode()
    closing = CLOSING.pack(features, pieces, len(text), checksum(content[start:] + text))
    return content + text + closing, (part, *change)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("1-classes", None),
        ("1-clicks", None),
        ("1-queries", "rank"),
        ("2-label-sets", "multilabel"),
        ("2-targets", "regress"),
    ],
)
def test_forged_stores(tmp_path, name, task):
    whole, path = (FIXTURES / f"version-{name}.store").read_bytes(), tmp_path / "store"
    for chance in trials(50, name):
        content, change = forged_store(whole, chance)
        path.write_bytes(content)
        with refused_at_worst(change):
            read_rows(path, query_id="auto", comments=True, **label_options(task))
        if name == "1-classes" or (ROUNDS > 1 and task != "rank"):  # the others need more kernels
            with refused_at_worst(change):
                margrave.train(path, task=task, solver="block", passes=1, threads=1)


def forged_model(path, whole, chance):
    with np.load(io.BytesIO(whole)) as archive:
        parts = dict(archive)
    header, name = json.loads(parts.pop("header.json")), chance.choice(list(parts))
    if chance.random() < 0.7:
        change = change_a_value(header, chance)
    else:
        part = parts[name]
        wrong = [part[1:], part[:0], part[::-1], part[None], part.ravel()[:1].sum(), part > 0]
        odd = np.full(part.shape, chance.choice([np.nan, np.inf, -1]), "f4")
        change = name, (wrong := chance.choice([*wrong, part.astype(str), odd, odd]))
        parts[name] = wrong
    with path.open("wb") as file:
        np.savez(file, **parts)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("header.json", json.dumps(header))
    return change


@pytest.mark.parametrize("source", sorted(FIXTURES.glob("*.model")), ids=lambda path: path.stem)
def test_forged_models(tmp_path, source):
    whole, path = source.read_bytes(), tmp_path / "model"
    for chance in trials(25, source.name):
        change = forged_model(path, whole, chance)
        with refused_at_worst(change):
            model = margrave.load(path)
            inspect.callback(str(path), 2, as_json=chance.random() < 0.5)
            assert np.isfinite(model.scores_one({1: 1.0})).all()
            model.predict_one({1: 1.0})
            model.save(tmp_path / "again")
            rows = FIXTURES / ("targets.vw" if model.text_format.bits else "classes.svm")
            model.predict(rows, threads=1)
            if model.state:
                margrave.train(rows, resume=model, in_order=True, threads=1)
            with suppress(MargraveError):
                model.probabilities(rows, threads=1)
            if model.width < 1000:
                model.export(tmp_path / "again", "liblinear", shift=True, number_labels=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_forged_checkpoints(tmp_path):
    options = {"solver": "dual", "tol": 1e-6, "threads": 1, "memory": "256M"}
    best = margrave.train(FIXTURES / "classes.svm", **options).certificate.objective
    for chance in trials(20, "checkpoint"):
        folder = shutil.copytree(FIXTURES / "version-1-checkpoint", tmp_path, dirs_exist_ok=True)
        (state,), kind = folder.glob("*.state"), chance.choice(["run", "bytes", "numbers"])
        if kind == "run":
            run = json.loads((folder / "margrave-run.json").read_text())
            change = change_a_value(run, chance)
            (folder / "margrave-run.json").write_text(json.dumps(run))
        else:
            unpack, pack = (zstd.decompress, zstd.compress) if kind == "numbers" else (bytes, bytes)
            content = bytearray(unpack(state.read_bytes()))
            change = change_a_word(content, 0, len(content), chance)
            state.write_bytes(pack(content))
        with refused_at_worst(change):
            model = margrave.train(FIXTURES / "classes.svm", checkpoint=folder, **options)
            assert np.isfinite(model.weights).all()
            # Numbers that could be a solver's own are taken on trust.
            assert kind == "numbers" or model.certificate.objective == pytest.approx(best, rel=1e-5)
        shutil.rmtree(folder)


def slow_numbers(text):
    with suppress(ValueError), np.errstate(over="ignore"):
        numbers = np.float32([float(token) for token in text.split()])
        return numbers.tolist() if np.isfinite(numbers).all() and b"_" not in text else None


def test_sofia_ml_models_are_read_as_written_or_refused(tmp_path, monkeypatch):
    path = tmp_path / "model"
    for chance in trials(200, "sofia"):
        monkeypatch.setattr(tables, "_PIECE_BYTES", chance.randint(1, 30))
        text = b"0 " * chance.choice([0, 4090]) + scramble(b"1 -2.5e-07 0.125 0 31.5 7\n", chance)
        path.write_bytes(text)
        text, found = text.removeprefix(b"\xef\xbb\xbf"), None
        with suppress(MargraveError):
            found = sofia_files.read_model(path).tolist()
        assert found == (slow_numbers(text) if len(text.strip().splitlines()) == 1 else None)


def test_liblinear_models_are_read_as_written_or_refused(tmp_path):
    head = b"solver_type L2R_LR\nnr_class 3\nlabel 1 2 3\nnr_feature 1\nbias 1\nw\n"
    body, path = b"1 -2.5e-07 0.125 \n0 31.5 7 \n", tmp_path / "model"
    for chance in trials(150, "liblinear"):
        path.write_bytes(text := scramble(head + body, chance))
        with refused_at_worst(text):
            model = margrave.load(path)
            table = np.vstack([model.weights, model.bias])
            written = slow_numbers(text.partition(b"w")[2])
            assert sorted(model.weights[0]) == sorted(written[:3])
            assert not text.startswith(head) or table.ravel().tolist() == written
