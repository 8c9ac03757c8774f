"""Helpers that start `o2p run` as a subprocess and compare the outputs of runs."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil

from o2p.engine.store import Shard

TIMEOUT_SECONDS = 240  # only detects a hang


def start_run(overrides):
    """Start `o2p run` in a new process group, as a shell does."""
    command = [sys.executable, "-m", "o2p", "run", *overrides]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0)


def list_live_processes(run):
    """Return the non-zombie processes in the process group of `run`, including orphans."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) == run.pid and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes


def list_workers(run):
    processes = []
    for process in list_live_processes(run):
        with suppress(psutil.Error):
            if any("popen_loky" in argument or "spawn_main" in argument for argument in process.cmdline()):
                processes.append(process)
    return processes


def wait_until(condition, process=None):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert process is None or process.poll() is None, process.stderr and process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def copy_generator_cache(source, work):
    """Copy the `generator` stage, the slowest of a toy run, from the cache `source` to `work`."""
    if (source / "generator").exists():
        shutil.copytree(source / "generator", work / "generator")


def assert_same_result(out, expected):
    for path in [expected / "model.h5", expected / "table.csv", *expected.glob("predictions/*")]:
        assert (out / path.relative_to(expected)).read_bytes() == path.read_bytes(), path.name


def assert_same_shards(work, expected):
    """Assert that each shard in `work` equals the shard with the same key in `expected`."""
    paths = list(work.glob("*/*.h5"))
    assert paths
    for path in paths:
        np.testing.assert_equal(Shard(path).read(), Shard(expected / path.relative_to(work)).read(), str(path))
