"""Runs that are killed or interrupted, or whose worker dies."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from run_helpers import assert_same_result, assert_same_shards, list_live_processes, list_workers, start_run, wait_until

from o2p.engine.compute import ComputeBackend
from o2p.errors import O2PError
from o2p.io.atomic_write import remove_partial_files, write_atomically
from o2p.io.output_directory import STAGING_NAME
from o2p.learning import coordinate_descent
from o2p.learning.coordinate_descent import SolverState

requires_two_cores = pytest.mark.skipif(ComputeBackend.from_settings(2, "8GB").workers < 2, reason="needs two cores")


def test_run_killed_in_every_stage_gives_reference_result(toy, tmp_path):
    overrides = toy.overrides(proposals="generated", proposals__training_images=2, data__limit=5)
    command = [sys.executable, Path(__file__).parents[1] / "kill_injection.py", tmp_path, *overrides]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # OpenMP's threads do not survive a fork
    summary = json.loads(subprocess.check_output(command, env=environment))
    stages = json.loads((tmp_path / "out/run.json").read_text())["stages"]
    assert set(summary["kill_counts"]) == {"plan", *stages, "report"} and sum(
        summary["kill_counts"].values()
    ) > 2 * len(stages)
    assert summary["partial_file_count"] == 1 and not list(tmp_path.rglob("*partial"))
    assert not (tmp_path / "out" / STAGING_NAME).exists()
    assert not any(stage["computed"] for stage in stages.values())
    assert_same_result(tmp_path / "out", tmp_path / "reference/out")
    assert_same_shards(tmp_path / "work", tmp_path / "reference/work")


@pytest.fixture
def pending_overrides(toy, tmp_path):
    """Overrides of a run with two workers whose `descriptors` stage is not cached."""
    shutil.rmtree(shutil.copytree(toy.work, tmp_path / "work") / "descriptors")
    return toy.overrides(workdir=tmp_path / "work", out=tmp_path / "out", compute__workers=2, compute__memory="8GB")


@requires_two_cores
def test_dead_worker_reports_one_error_and_run_resumes(pending_overrides, toy, o2p_command, tmp_path):
    run = start_run(pending_overrides)
    wait_until(lambda: list_workers(run), run)[0].kill()
    stderr = run.communicate()[1]
    assert run.returncode == 1 and "o2p: error: a worker died" in stderr and "Traceback" not in stderr
    o2p_command("run", *pending_overrides, "compute.workers=1")
    assert_same_result(tmp_path / "out", toy.out)


@requires_two_cores
@pytest.mark.parametrize("phase", ["starting", "working"])
@pytest.mark.parametrize("compute", ["local", "dask"])
def test_sigint_stops_run_and_workers_without_traceback(pending_overrides, tmp_path, compute, phase):
    run = start_run([*pending_overrides, f"compute={compute}", "proposals.count=200"])
    before = set(tmp_path.glob("work/*/*.h5"))
    if phase == "starting":  # during their imports, where the default SIGINT handler would print a traceback
        wait_until(lambda: [worker for worker in list_workers(run) if worker.cpu_times().user > 0.1], run)
    else:
        wait_until(lambda: set(tmp_path.glob("work/*/*.h5")) - before, run)
        for worker in list_workers(run):
            worker.suspend()  # simulates a job that never returns
    os.killpg(run.pid, signal.SIGINT)
    messages = [line for line in run.communicate(timeout=240)[1].splitlines() if line.strip() and "%|" not in line]
    assert messages == ["o2p: stopped; the same command resumes from here"] and run.returncode == 130
    wait_until(lambda: not list_live_processes(run))


def test_sigint_stops_solver_threads(monkeypatch):
    sweeps, max_sweeps = [], 100_000

    def run_sweep_without_converging(*args):
        args[-1][:] = np.inf  # the violations
        sweeps.append(1)
        if len(sweeps) == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(coordinate_descent, "_run_sweep", run_sweep_without_converging)
    rows = np.eye(4, dtype=np.float32)
    with pytest.raises(KeyboardInterrupt):
        coordinate_descent.Solver(max_sweeps=max_sweeps).minimise_objective(
            rows, rows, SolverState.create_zero_state(4, 4, 4), threads=2
        )
    assert len(sweeps) < max_sweeps


def test_write_atomically_retries_after_concurrent_cleanup(tmp_path, monkeypatch):
    write, writes = Path.write_bytes, []

    def write_and_remove_once(path, content):
        writes.append(write(path, content))
        if len(writes) == 1:
            remove_partial_files(tmp_path)

    (tmp_path / "user.o2p-partial").touch()
    monkeypatch.setattr(Path, "write_bytes", write_and_remove_once)
    write_atomically(tmp_path / "table.md", "text")
    assert len(writes) == 2 and (tmp_path / "table.md").read_text() == "text"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["table.md", "user.o2p-partial"]


def test_write_atomically_names_path_if_directory_creation_fails(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(O2PError, match=r"table\.md: cannot be written"):
        write_atomically(tmp_path / "file/out/table.md", "text")


def leak_memory():
    time.sleep(1.1)  # loky checks a worker's memory at max_sweeps once per second
    sys.__dict__.setdefault("leaked_arrays", []).append(np.ones(42_000_000))
    return os.getpid()


@requires_two_cores
def test_worker_with_memory_growth_restarts_without_warning(recwarn):
    compute = ComputeBackend.from_settings(2, "8GB")
    assert len(set(compute.map(leak_memory, [()] * 6))) > 2
    compute.release_memory()
    assert not recwarn.list
