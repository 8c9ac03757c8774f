"""`compute.memory=auto` and the worker count under cgroup, Slurm and `ulimit` limits."""

import os
from types import SimpleNamespace

import psutil
import pytest

from o2p.engine import limits
from o2p.engine.compute import ComputeBackend
from o2p.engine.limits import GB
from o2p.errors import O2PError


@pytest.fixture(autouse=True)
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_PROC_DIRECTORY", tmp_path)
    monkeypatch.setattr(limits.joblib, "cpu_count", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GB))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def get_auto_budget():
    compute = ComputeBackend.from_settings("auto", "auto")
    return compute.workers, compute.memory


@pytest.mark.parametrize(
    ("membership", "file_system", "limited", "unlimited"),
    [
        (
            "0::/pod/job/step",
            "cgroup2 cgroup2 rw",
            {"memory.max": 20 * GB, "cpu.max": "250000 100000"},
            {"memory.max": "max", "cpu.max": "max 100000"},
        ),
        (
            "4:cpu,memory:/pod/job/step",
            "cgroup cgroup rw,cpu,memory",
            {"memory.limit_in_bytes": 20 * GB, "cpu.cfs_quota_us": 250000, "cpu.cfs_period_us": 100000},
            {"memory.limit_in_bytes": 2**63 - 4096, "cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000},
        ),
    ],
)
def test_compute_respects_parent_cgroup(tmp_path, membership, file_system, limited, unlimited):
    assert get_auto_budget() == (64, 256 * GB)
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 /pod {tmp_path}/mount rw shared:4 - {file_system}\n")
    (tmp_path / "mount/job/step").mkdir(parents=True)
    for directory, values in (("mount/job", limited), ("mount/job/step", unlimited)):
        for name, value in values.items():
            (tmp_path / directory / name).write_text(f"{value}\n")
    assert get_auto_budget() == (3, 10 * GB)


@pytest.mark.parametrize(("name", "value"), [("SLURM_MEM_PER_NODE", "16384"), ("SLURM_MEM_PER_CPU", "4096")])
def test_compute_respects_slurm_allocation(monkeypatch, name, value):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv(name, value)
    assert get_auto_budget() == (4, 8 << 30)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="the platform does not enforce RLIMIT_AS")
def test_compute_respects_address_space_limit(monkeypatch):
    usage = SimpleNamespace(vms=GB)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: usage)
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, key: (4 * GB if key == psutil.RLIMIT_AS else -1, -1))
    assert get_auto_budget() == (1, 2 * GB)
    assert ComputeBackend.from_settings(8, "100GB").workers == 2
    usage.vms = 4 * GB
    with pytest.raises(O2PError, match=r"ulimit -v allows 4\.0GB"):
        get_auto_budget()
