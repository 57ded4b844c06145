"""The cache of compiled kernels: races, damage, stale entries, and what an entry's name covers."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

from margrave.kernels import cache, naming
from margrave.kernels.jit import kernel

JOB = """
import logging, numpy, twice
logging.basicConfig(level="INFO")
print(twice.twice(numpy.array([21])))
"""
MODULE = """
from margrave.kernels.jit import kernel

@kernel
def twice(values):
    return 2 * values[0]
"""


@kernel
def _mix(values, scalars):
    count, share, negate = scalars
    return (-1 if negate else 1) * (values[0] + count + share)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty cache for this process and its children."""
    monkeypatch.setenv("MARGRAVE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_folder_in_use", cache.folder)
    return tmp_path / "cache"


def mix_anew():
    """Call a kernel that this process has not loaded."""
    return kernel(_mix.__wrapped__)(np.array([1.0]), (2, 0.5, True))


def test_processes_on_a_cold_cache_compile_once(root, tmp_path):
    (tmp_path / "twice.py").write_text(MODULE)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    jobs = [subprocess.Popen([sys.executable, "-c", JOB], cwd=tmp_path, **pipes) for _ in range(3)]
    outputs, notices = zip(*(job.communicate() for job in jobs), strict=True)
    assert outputs == ("42\n",) * 3, notices
    assert sum("compiling" in notice for notice in notices) == 1
    assert [path.suffix for path in cache.folder().iterdir()] == [".kernel"]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda b: b[:-9], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_compiled_again(root, damage):
    assert mix_anew() == -3.5
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert mix_anew() == -3.5
    assert cache._read(entry)


def test_a_cache_that_cannot_be_written_is_named_and_done_without(root, caplog):
    root.write_text("a file in the way")
    cache._report_unkept.cache_clear()
    with caplog.at_level("INFO", "margrave"):
        assert mix_anew() == -3.5
    assert f"cannot keep kernels in {root}" in caplog.text


def test_only_the_kernels_of_versions_long_unused_are_deleted(root):
    old, recent, shared = (root / f"kernels-0.0.{patch}-0123abcd" for patch in range(3))
    folders = [old, recent, shared, root / "other", cache.folder()]
    ours = f"a_{'0' * 32}.kernel"
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / ours).touch()
    (shared / "uv.lock").touch()
    (root / "kernels-1-00000000").symlink_to(root / "other")
    for folder in set(folders) - {recent}:
        os.utime(folder, (0, time.time() - 40 * 86400))
    cache._delete_unused(root)
    assert not old.exists()
    assert [path.name for path in shared.iterdir()] == ["uv.lock"]
    assert all((folder / ours).exists() for folder in (recent, *folders[3:]))


def test_a_name_covers_every_form_of_import(tmp_path):
    (source := tmp_path / "source.py").write_text(
        "from margrave.kernels import (\n    rows,\n    simd as vectors,\n)\n"
        "from margrave.data.block import Block\n"
        "from margrave import threads\n"
        "from margrave.training import train\n"
    )
    found = {path.removeprefix(naming._PACKAGE) for path in naming._source(str(source))[1]}
    wanted = "kernels/rows", "kernels/simd", "data/block", "threads", "training/__init__"
    assert found >= {f"/{name}.py" for name in wanted}


def test_numbers_of_any_class_are_passed_and_strided_arrays_refused():
    values = np.array([1.0, 7.0, 9.0])
    assert _mix(values, (np.uint8(2), np.float32(0.5), np.True_)) == -3.5
    assert _mix(values, (-(2**40), np.float64(0.25), False)) == 1.25 - 2**40
    with pytest.raises(TypeError, match="C-contiguous"):
        _mix(values[::2], (2, 0.5, True))


def test_bounds_are_checked_on_request(root, tmp_path):
    (tmp_path / "twice.py").write_text(MODULE.replace("[0]", "[1]"))
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    job = subprocess.run(
        [sys.executable, "-c", JOB], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert "IndexError: an index was out of bounds in the kernel twice" in job.stderr
