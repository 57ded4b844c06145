"""After `margrave warmup`, ordinary jobs compile nothing."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import margrave
from margrave.cli.warmup import jobs
from margrave.options import LOSSES, Options


def kernels_in(root):
    """How many entries each kernel has."""
    return Counter(path.stem.rpartition("_")[0] for path in root.rglob("*.kernel"))


def test_every_loss_has_jobs_whose_options_are_valid():
    batches = jobs.batches(tuple(jobs.KINDS), ())
    assert {batch.loss for batch in batches} == {None, *LOSSES}
    for fit in (job for batch in batches for job in batch.jobs if isinstance(job, jobs.Fit)):
        options = {name: fit.options[name] for name in fit.options.keys() - {"grid", "folds"}}
        Options(task=fit.sample.task, **options)


def test_kinds_and_losses_limit_the_jobs(cli):
    assert all(kind in cli("warmup", "--help").output for kind in jobs.KINDS)
    assert {batch.loss for batch in jobs.batches(("predict",), ())} == {None}
    assert {batch.loss for batch in jobs.batches(("classify",), ("hinge",))} == {None, "hinge"}


def test_a_cache_that_cannot_be_written_is_refused(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MARGRAVE_CACHE_DIR", str(tmp_path / "file"))
    assert "set MARGRAVE_CACHE_DIR" in cli("warmup", status=2).output


@pytest.mark.slow
def test_ordinary_jobs_compile_nothing_after_it(request, tmp_path):
    """If this fails, add a job to `cli/warmup/jobs.py`. The warm-up is kept in pytest's cache."""

    def run(root, *arguments):
        variables = os.environ | {"MARGRAVE_CACHE_DIR": str(root)}
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=variables, check=True)

    warmed, copy = request.config.cache.mkdir("kernels"), tmp_path / "kernels"
    run(warmed, "-m", "margrave", "warmup")
    sources = "".join(path.read_text() for path in Path(margrave.__file__).parent.rglob("*.py"))
    assert not set(re.findall(r"@kernel\ndef (\w+)", sources)) - kernels_in(warmed).keys()

    shutil.copytree(warmed, copy)
    run(copy, Path(__file__).with_name("ordinary_jobs.py"))
    assert not kernels_in(copy) - kernels_in(warmed)
