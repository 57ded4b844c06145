"""A store stands for its text everywhere, and is refused when it no longer can."""

import json
import os
import signal
import struct
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import assert_optimal, blobs, objectives_of, train, write_svmlight
from streaming import (
    LEAST,
    MIB,
    clouds,
    command,
    contents,
    file_size_limit,
    streamed,
    write_rows,
)

import margrave
from margrave.data.disk import Disk
from margrave.data.store.reader import Store


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Text, and its store of several runs: dense pieces, then sparse ones."""
    folder = tmp_path_factory.mktemp("large")
    text = write_rows(folder / "text", *clouds("mixed"))
    assert margrave.split(text, folder / "store", memory=LEAST) == 20_000
    return text, folder / "store"


@pytest.fixture
def small(tmp_path):
    text = write_rows(tmp_path / "part1.svm", *blobs(40))
    margrave.split(text, tmp_path / "store")
    return text, tmp_path / "store"


def assert_same_rows(first, second):
    (X, y), (other_X, other_y) = map(margrave.load_svmlight, (first, second))
    assert X.shape == other_X.shape
    for part in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(X, part), getattr(other_X, part))
    np.testing.assert_array_equal(y, other_y)


def assert_stale(store, cause):
    with pytest.raises(margrave.DataError, match=f"is stale: .*{cause}.*margrave split"):
        margrave.load_svmlight(store)


def test_rows_come_back_in_their_order(large):
    assert_same_rows(*large)


@pytest.mark.parametrize(
    "rows",
    [
        "a\nb\n",
        "a 4000000000:1\nb 7:2 4000000000:-1\n+1\n",
        "1 5:1 9:2\n2 1:3 5:4 9:5\n",
        "1 " + " ".join(f"{id_}:1" for id_ in range(400_000)) + "\n2 3:1\n",
    ],
    ids=["no features", "huge ids", "dense with a late low id", "a row longer than a run"],
)
def test_odd_rows_come_back(tmp_path, rows):
    (text := tmp_path / "text").write_text(rows)
    margrave.split(text, tmp_path / "store", memory="112M")
    assert_same_rows(text, tmp_path / "store")


def test_a_store_made_with_more_memory_keeps_its_order(large, tmp_path):
    (text := tmp_path / "text").write_bytes(large[0].read_bytes() * 3)
    margrave.split(text, tmp_path / "roomy", memory="1G")
    margrave.split(tmp_path / "roomy", tmp_path / "tight", memory=LEAST)
    assert_same_rows(text, tmp_path / "tight")


def test_stores_and_text_mix(small, large):
    assert_same_rows([small[0], large[0], small[0]], [small[1], large[1], small[0]])


def test_training_leaves_the_store_as_it_was(large):
    (text, store), (X, y) = large, clouds("mixed")
    before, best = store.read_bytes(), objectives_of(train(text), X, y)
    for model in train(store), streamed(store), streamed(store, weights=np.ones(len(y))):
        assert_optimal(model, X, y, best=best)
    assert store.read_bytes() == before


def test_commands_take_a_store(cli, large, tmp_path):
    (text, store), model = large, tmp_path / "model"
    report = json.loads(cli("train", store, "-o", model, "--test", store, "--json").stdout)
    assert report["test"] == json.loads(cli("evaluate", model, text, "--json").stdout)
    for name in "predict", "evaluate":
        assert cli(name, model, store, "-q").stdout == cli(name, model, text, "-q").stdout


def test_a_store_remembers_its_blocks(cli, small):
    text, store = small
    assert len(Store.open(str(store), Disk(None)).directory) == 1
    dealt_again = train(store, solver="block", passes=3, blocks=37)
    assert "Wrote 40 rows" in cli("split", text, "-o", store, "--blocks", 37).stdout
    remembered, given = (train(store, solver="block", passes=3, blocks=n) for n in (None, 37))
    np.testing.assert_array_equal(remembered.weights, given.weights)
    np.testing.assert_array_equal(remembered.weights, dealt_again.weights)


def test_concurrent_runs_share_a_store_and_may_replace_it(large, tmp_path):
    text, store = large
    alone = streamed(store)
    with ThreadPoolExecutor(4) as pool:
        splits = [pool.submit(margrave.split, text, store, memory=LEAST) for _ in range(2)]
        for model in pool.map(lambda _: streamed(store, work_dir=tmp_path), range(3)):
            np.testing.assert_array_equal(model.weights, alone.weights)
    assert [split.result() for split in splits] == [20_000] * 2
    assert sorted(contents(store.parent)) == ["store", "text"]


def test_every_flipped_bit_and_cut_is_noticed(small, tmp_path):
    whole, random = small[1].read_bytes(), np.random.default_rng(0)
    places = [*range(16, 24), *random.integers(24, len(whole), 60), *range(-32, 0)]
    for at in places:
        flipped = bytearray(whole)
        flipped[at] ^= 1 << random.integers(8)
        for content in flipped, whole[:at]:
            (tmp_path / "bad").write_bytes(content)
            with pytest.raises(margrave.DataError, match=r"damaged|cut off|upgrade"):
                margrave.load_svmlight(tmp_path / "bad")


def test_damage_is_noticed_while_streaming(large, tmp_path):
    content = bytearray(large[1].read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(margrave.DataError, match="damaged"):
        streamed(tmp_path / "bad")


def test_a_newer_store_asks_for_an_upgrade(small):
    with small[1].open("r+b") as file:
        file.seek(16)
        file.write(struct.pack("<q", 3))
    with pytest.raises(margrave.DataError, match=r"version 3 store.*upgrade"):
        train(small[1])


def test_an_edit_that_keeps_the_size_and_date_makes_it_stale(small):
    text, store = small
    before = text.stat()
    time.sleep(0.02)  # file times move in ticks
    text.write_bytes(b"7" + text.read_bytes()[1:])
    os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_stale(store, "part1.svm has changed")


def test_touching_or_deleting_the_source_does_not(small):
    text, store = small
    os.utime(text, (1, 1))
    assert train(store).certificate.rows == 40
    text.unlink()
    assert train(store).certificate.rows == 40


def test_a_source_named_by_a_file_url_is_watched(small):
    text, store = small
    margrave.split(f"file://{text}", store)
    text.write_text("1 1:1\n")
    assert_stale(store, "has changed")


def test_deleting_only_some_sources_makes_it_stale(small, tmp_path):
    second = write_rows(tmp_path / "part2.svm", *blobs(10))
    margrave.split(tmp_path / "part*", small[1])
    second.unlink()
    assert_stale(small[1], "part2.svm is gone")


@pytest.mark.parametrize("name", ["part2.svm", "part2.zip"])
def test_a_new_match_of_its_pattern_makes_it_stale(monkeypatch, tmp_path, name):
    (folder := tmp_path / "rows [1]").mkdir()
    monkeypatch.chdir(folder)
    text = write_rows(folder / "part1.svm", *blobs(40))
    for _ in range(2):  # the pattern now matches the store too
        assert margrave.split("*", "store") == 40
    train("store").save("model")
    assert train("store").certificate.rows == 40
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.write(text, "rows")
    else:
        (folder / name).write_text("1 1:1\n")
    assert_stale("store", f"{name} now matches")


def test_split_replaces_only_a_store(small, tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    before = contents(tmp_path)
    for output, cause in (notes, "not a store"), (small[0], "also an input"), (tmp_path, "folder"):
        with pytest.raises(margrave.OptionError, match=cause):
            margrave.split(small[0], output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("rows", ["", "# nothing\n", "1 1:1\n2 1:x\n"])
def test_bad_text_leaves_the_earlier_store(small, tmp_path, rows):
    (bad := tmp_path / "bad").write_text(rows)
    before = contents(tmp_path)
    with pytest.raises(margrave.DataError, match="bad"):
        margrave.split(bad, small[1])
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_store(small, large, tmp_path):
    before = contents(tmp_path)
    done = command("split", large[0], "-o", small[1], status=1, preexec_fn=file_size_limit(MIB))
    assert f"{small[1]}: File too large" in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_split_shows_nothing_and_the_next_clears_up(spawn, small, large, number):
    text, store = small
    (store.parent / ".store.mine.partial").write_text("mine")
    before = contents(store.parent)
    process = spawn("split", "-", "-o", store, "--memory", "128M", "-q")
    process.stdin.write(large[0].read_bytes() * 2)
    margrave.split(text, store)
    assert len(contents(store.parent)) == len(before) + 1  # a living run keeps its draft
    process.send_signal(number)
    assert process.wait(20) == -number
    assert store.read_bytes() == before["store"]
    if number == signal.SIGKILL:
        margrave.split(text, store)
    assert contents(store.parent) == before


@pytest.mark.parametrize("loop", ["stochastic", "rank"])
def test_sofia_ml_takes_a_store_for_its_text(cli, tmp_path, loop):
    X, y = blobs()
    text = write_svmlight(tmp_path / "text", X, 2 * y - 1, ids=range(1, 13))
    margrave.split(text, tmp_path / "store")
    for name in "text", "store":
        files = "--training_file", tmp_path / name, "--model_out", tmp_path / f"{name}.model"
        cli("sofia", *files, "--loop_type", loop, "--random_seed", 1, "--dimensionality", 13)
    weights = [np.loadtxt(tmp_path / f"{name}.model") for name in ("text", "store")]
    assert weights[0].any()
    np.testing.assert_array_equal(*weights)
