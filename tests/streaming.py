"""Synthetic data that is just too large for the least budgets, and ways to watch a process."""

import json
import resource
import subprocess
import sys
from functools import cache

import numpy as np
from reference import blobs, train
from scipy import sparse

import margrave

LEAST = "96M"  # in Python
LEAST_FOR_COMMAND = "128M"
MIB = 1 << 20
ROWS = 20_000


class Stop(Exception):
    pass


class Reports(margrave.Progress):
    def __init__(self, most=np.inf):
        self.passes, self.most = [], most

    def training(self, passes, *_):
        self.passes.append(passes)
        if len(self.passes) > self.most:
            raise Stop


@cache
def clouds(layout="sparse", classes=2):
    """Rows of unit scale. `mixed` starts dense, and turns sparse as more features appear."""
    features, density = (20, 1.0) if layout == "dense" else (60, 0.3)
    X, y = blobs(ROWS, features, classes, density)
    if layout == "mixed":
        X = X.toarray()
        X[:12_000, :20], X[:12_000, 20:] = clouds("dense", classes)[0][:12_000].toarray(), 0
        X[12_000:, :20] = 0
    return sparse.csr_array(X * np.float32(0.125)), y


def streamed(data, y=None, **options):
    """Train from disk. CSR rows would be used where they are, so they go as CSC."""
    if sparse.issparse(data) and data.format == "csr":
        data = data.tocsc()
    model = train(data, y, memory=LEAST, **options)
    assert model.certificate.out_of_core
    return model


def write_rows(path, X, y, ids=None):
    """`write_svmlight` for many sparse rows."""
    columns = X.indices if ids is None else np.asarray(ids)[X.indices]
    pairs = list(map("{}:{:.9g}".format, columns.tolist(), X.data.tolist()))
    spans = zip(y, X.indptr[:-1], X.indptr[1:], strict=True)
    path.write_text("".join(f"{label} {' '.join(pairs[a:b])}\n" for label, a, b in spans))
    return path


def command(*arguments, status=0, **settings):
    """Run `margrave` in a process of its own."""
    words = [sys.executable, "-m", "margrave", *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, **settings)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def trained(*arguments, **settings):
    """What `train --json` reports."""
    return json.loads(command("train", *arguments, "--threads", 2, "--json", **settings).stdout)


def file_size_limit(size):
    """A `preexec_fn` under which longer files fail as they would on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
