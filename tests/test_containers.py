"""A container's limits, read from made-up control groups."""

import os

import pytest

from margrave import containers
from margrave.threads import available_cores


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Put this process in the groups of a `membership`, which have some files."""

    def forget():
        containers._groups.cache_clear()
        containers.core_quotas.cache_clear()

    def enter(membership, files):
        for name, text in (files | {"cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(containers, "_MEMBERSHIPS", str(tmp_path / "cgroup"))
    monkeypatch.setattr(containers, "_MOUNT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    forget()
    yield enter
    forget()


@pytest.mark.parametrize(
    ("membership", "files", "headroom"),
    [
        ("0::/", {"memory.max": "1000", "memory.stat": "anon 100\nfile 800"}, [900]),
        ("0::/", {"memory.max": "max", "memory.stat": "anon 100"}, []),
        ("0::/not/mounted", {"memory.max": "1000", "memory.stat": "anon 100"}, [900]),
        (
            "0::/pod/job",
            {
                "pod/job/memory.max": "5000",
                "pod/job/memory.stat": "anon 100",
                "pod/memory.max": "2000",
                "pod/memory.stat": "anon 700",
            },
            [4900, 1300],
        ),
        (
            "5:cpu,cpuacct:/job\n4:memory:/job\n0::/",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/memory.stat": "rss 1\ntotal_rss 300",
                "memory/memory.limit_in_bytes": "9223372036854771712",
            },
            [700],
        ),
    ],
    ids=["version 2", "no limit", "host's path", "nested", "version 1"],
)
def test_memory_limits(enter, membership, files, headroom):
    enter(membership, files)
    assert list(containers.memory_headroom()) == headroom


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/job", {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "125000 50000"}, 3),
        (
            "5:cpu,cpuacct:/job",
            {"cpu/cpu.cfs_quota_us": "4000", "cpu/cpu.cfs_period_us": "1000"},
            4,
        ),
        ("5:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
    ],
)
def test_processor_quotas(enter, membership, files, cores):
    enter(membership, files)
    assert available_cores() == cores


def test_a_system_without_control_groups_has_no_limits(enter):
    assert (available_cores(), list(containers.memory_headroom())) == (64, [])
