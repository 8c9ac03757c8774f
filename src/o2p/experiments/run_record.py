"""The content of run.json."""

import platform
import re
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
import psutil
import threadpoolctl

from o2p.config.loading import export_config
from o2p.config.schemas import RunConfig
from o2p.engine.limits import GB
from o2p.engine.runner import GraphRunner
from o2p.experiments.saved_run import remove_absolute_paths, shorten_overrides
from o2p.reporting.report import Report

RECORD_FORMAT = 1
_LIBRARIES = (
    "o2p",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-image",
    "numba",
    "h5py",
    "hydra-core",
    "pillow",
    "onnxruntime",
)


def build_run_record(
    config: RunConfig, data_summary: dict[str, Any], runner: GraphRunner, report: Report, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the entries of run.json in `RECORD_FORMAT`, for a finished run. The keys are a stored format."""
    return {
        "format": RECORD_FORMAT,
        "settings": export_config(remove_absolute_paths(config)),
        "overrides": shorten_overrides(overrides),
        "data": data_summary,
        **describe_environment(),
        "workers": runner.compute.workers,
        "times_are_complete": all(stage.computed >= stage.jobs for stage in runner.records.values()),
        "stages": {
            name: {
                "jobs": stage.jobs,
                "computed": stage.computed,
                "seconds": stage.seconds,
                "peak_memory_gb": stage.peak_memory_gb,
            }
            for name, stage in runner.records.items()
        },
        "claims": report.claims,
    }


def describe_environment() -> dict[str, Any]:
    """Return the `versions`, `commit` and `hardware` entries of run.json."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    kernels = {
        library.get("architecture") or library["internal_api"]
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas" and "opencv" not in library["filepath"]  # OpenCV's own copy is never used
    }
    return {
        "versions": {"python": platform.python_version(), **{name: metadata.version(name) for name in _LIBRARIES}},
        "commit": _get_commit(),
        "hardware": {
            "processor": model[1] if model else platform.machine(),
            "cores": joblib.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / GB),
            "blas_kernel": ", ".join(sorted(kernels)),
        },
    }


def _get_commit() -> str | None:
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return None
    try:
        return subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=checkout, text=True).strip()
    except OSError, subprocess.CalledProcessError:
        return None
