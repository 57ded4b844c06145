"""The installed package, and what each entry point imports."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def run_python(*arguments, **settings):
    """Run Python, and return the result with the top-level packages that it imported."""
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **settings)
    assert result.returncode == 0, result.stderr[-2000:]
    lines = [line for line in result.stderr.splitlines() if line.startswith("import time:")]
    return result, {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.mark.parametrize(
    "arguments",
    [("-c", "import margrave"), ("-m", "margrave", "--help"), ("-m", "margrave", "train", "-h")],
)
def test_help_and_import_load_no_numpy(arguments):
    _, imported = run_python(*arguments)
    assert "margrave" in imported
    assert not imported & {"numpy", "rich"}


def test_loading_a_model_needs_no_compiler(pets):
    _, imported = run_python("-c", "import margrave; margrave.load('model')", cwd=pets)
    assert not imported & {"llvmlite", "numba", "scipy"}


def test_a_read_only_wheel_does_the_job_and_compiles_once(pets, tmp_path):
    run_python("-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path, cwd=ROOT)
    site, cache = tmp_path / "site", tmp_path / "cache"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    installed = sorted(site.rglob("*"))
    for path in installed:
        path.chmod(0o555)
    assert (site / "margrave" / "py.typed").exists()
    assert "margrave.cli:main" in next(site.glob("*/entry_points.txt")).read_text()

    places = {"PYTHONPATH": str(site), "MARGRAVE_CACHE_DIR": str(cache)}
    settings = {"cwd": tmp_path, "env": os.environ | places | {"PYTHONDONTWRITEBYTECODE": "1"}}
    where, _ = run_python("-c", "import margrave; print(margrave.__file__)", **settings)
    assert where.stdout.startswith(str(site))

    job = ("-m", "margrave", "train", pets / "train", "-o", "m", "--test", pets / "test", "--json")
    first, imported = run_python(*job, **settings)
    assert "numba" not in imported  # a child process compiles
    assert (compiled := sorted(cache.rglob("*")))
    assert "compiling" in first.stderr
    assert json.loads(first.stdout)["test"]["accuracy"] > 0.6

    second, imported = run_python(*job, **settings)
    assert not imported & {"numba", "scipy", "sklearn", "rich", "fsspec"}
    assert "compiling" not in second.stderr
    assert sorted(cache.rglob("*")) == compiled
    assert json.loads(second.stdout)["test"] == json.loads(first.stdout)["test"]
    assert sorted(site.rglob("*")) == installed
