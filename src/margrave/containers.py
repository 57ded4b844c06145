"""The limits that Linux control groups, of version 1 or 2, put on this process.

Every job asks, so paths are plain strings: pathlib would take several times as long as the reading.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_MEMBERSHIPS, _MOUNT = "/proc/self/cgroup", "/sys/fs/cgroup"


def memory_headroom() -> Iterator[int]:
    """The limit less the use, file cache apart, of each group that has a limit."""
    for limit_name, use_name in ("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"):
        for folder in _groups("memory", limit_name):
            with suppress(OSError, ValueError):  # no limit is "max", or a huge number
                if (limit := int(_words(f"{folder}/{limit_name}")[0])) < 2**62:
                    words = _words(f"{folder}/memory.stat")
                    yield limit - int(words[words.index(use_name) + 1])


@cache
def core_quotas() -> tuple[int, ...]:
    """The cores that each group with a quota of processor time can keep busy, rounded up."""
    cores = []
    for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
        for folder in _groups("cpu", names[0]):
            with suppress(OSError, ValueError):  # no quota is "max", or -1
                quota, period = (int(word) for name in names for word in _words(f"{folder}/{name}"))
                cores += [math.ceil(quota / period)] * (quota > 0)
    return tuple(cores)


@cache
def _groups(controller: str, name: str) -> list[str]:
    """The folders of this process's groups, and of those above them, that have a file `name`."""
    folders = []
    with suppress(OSError), open(_MEMBERSHIPS, errors="surrogateescape") as lines:  # noqa: PTH123
        for _, controllers, group in (line.rstrip("/\n").split(":", 2) for line in lines):
            if not controllers or controller in controllers.split(","):
                top, levels = f"{_MOUNT}/{controller}" if controllers else _MOUNT, group.split("/")
                folders += [top + "/".join(levels[:end]) for end in range(len(levels), 0, -1)]
    return [folder for folder in folders if os.access(f"{folder}/{name}", os.R_OK)]


def _words(path: str) -> list[str]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read().decode().split()
