"""The memory, CPUs and disk available to this process, under cgroup, Slurm and `ulimit` limits."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import joblib
import psutil

from o2p.errors import O2PError

GB = 10**9
_PROC_DIRECTORY = Path("/proc/self")
_RLIMITS = {"RLIMIT_AS": ("ulimit -v", "vms"), "RLIMIT_DATA": ("ulimit -d", "data")}
# OpenBLAS and LLVM abort or spin, instead of raising MemoryError, if they cannot map their buffers.
_MIN_RLIMIT_HEADROOM = GB


class MemoryLimit(NamedTuple):
    """A limit of `size` bytes. `source` names its origin in error messages."""

    size: int
    source: str


def get_memory_limit() -> MemoryLimit:
    """Return the lowest of the physical memory and the cgroup, Slurm and `ulimit` memory limits."""
    limits = [MemoryLimit(psutil.virtual_memory().total, "this machine")]
    for directory in _iterate_cgroup_directories("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [MemoryLimit(size, "this cgroup") for size in _read_positive_integers(directory / name)]
    cpu_count = _get_environment_integer("SLURM_CPUS_ON_NODE") or _get_environment_integer("SLURM_CPUS_PER_TASK") or 1
    mebibytes = _get_environment_integer("SLURM_MEM_PER_NODE")
    if mebibytes := mebibytes or _get_environment_integer("SLURM_MEM_PER_CPU") * cpu_count:
        limits.append(MemoryLimit(mebibytes << 20, "this Slurm job"))
    return min(limits + [limit for limit, _ in _iterate_rlimits()])


def check_rlimit_headroom() -> None:
    """Raise O2PError if `ulimit -v` or `ulimit -d` leaves too little beyond what this process has already mapped."""
    for limit, usage_field in _iterate_rlimits():
        required_bytes = getattr(psutil.Process().memory_info(), usage_field) + _MIN_RLIMIT_HEADROOM
        if limit.size < required_bytes:
            raise O2PError(
                f"{limit.source} allows {limit.size / GB:.1f}GB of memory and a run needs at least "
                f"{required_bytes / GB:.1f}GB; raise the limit"
            )


def get_cpu_limit() -> int:
    """Return the number of usable CPUs, under the affinity mask, cgroup quotas and the Slurm allocation."""
    counts = [joblib.cpu_count()]  # joblib reads only the root cgroup's quota
    for directory in _iterate_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [value for name in names for value in _read_positive_integers(directory / name)]:
                case [quota, period]:
                    counts.append(math.ceil(quota / period))
    if count := _get_environment_integer("SLURM_CPUS_PER_TASK") or _get_environment_integer("SLURM_CPUS_ON_NODE"):
        counts.append(count)
    return min(counts)


def get_free_disk_bytes(directory: Path) -> int:
    """Return the free space on the file system of `directory`, which need not exist yet."""
    return shutil.disk_usage(next(path for path in (directory, *directory.parents) if path.exists())).free


def _iterate_rlimits() -> Iterator[tuple[MemoryLimit, str]]:
    """Yield each finite limit with the `memory_info` field that it bounds, on the platforms that enforce them."""
    for name, (source, usage_field) in _RLIMITS.items():
        if hasattr(psutil, name) and (size := psutil.Process().rlimit(getattr(psutil, name))[0]) > 0:
            yield MemoryLimit(size, source), usage_field


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, in the v2 hierarchy and in the v1 hierarchy of `controller`."""
    cgroups = {}
    for line in _read_text(_PROC_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read_text(_PROC_DIRECTORY / "mountinfo").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system, *_, options = file_system_fields.split(" ")
        if file_system in cgroups and (file_system == "cgroup2" or controller in options.split(",")):
            root, mount_point = mount_fields.split(" ")[3:5]
            cgroup = cgroups[file_system]
            relative_path = cgroup.relative_to(root) if cgroup.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, path) for path in (relative_path, *relative_path.parents))


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _read_positive_integers(path: Path) -> list[int]:
    """Omits "max" and -1, which mean unlimited."""
    return [int(word) for word in _read_text(path).split() if word.isdecimal() and int(word)]


def _get_environment_integer(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def parse_size(key: str, value: Any) -> int:
    """Return the bytes in `value`: `4GB`, `512MiB`, `4G`, or a number of gigabytes. Errors name the setting `key`."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([KMGT])(i?)B?)?", str(value), re.IGNORECASE)
    if not match or (not match[2] and float(match[1]) > 1e5):
        raise O2PError(f"{key} is {value!r}; give a size such as 4GB or 512MB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (1 + "KMGT".index((match[2] or "G").upper())))
