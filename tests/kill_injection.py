"""Kills `o2p run` repeatedly in every step, then lets it complete: `kill_injection.py DIRECTORY overrides...`.

Each run is a fork of this process, so modules are imported once. Delays are in CPU time, which is independent of the
machine's load.
"""

import copy
import functools
import gc
import json
import mmap
import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from o2p import cli
from o2p.config import loading
from o2p.engine.runner import GraphRunner
from o2p.experiments import runner
from o2p.proposals.training import _ROWS_PER_IMAGE, _TREE_COUNTS
from o2p.reporting.report import Report

TIMED_KILLS_PER_STEP = 3  # in addition to the kill during a write
ORIGINAL_FUNCTIONS = runner.prepare_run, GraphRunner._execute_batch, Report.write_outputs


def wrap_steps(wrapper):
    """Make `wrapper(name, action)` run the planning, the report, and each batch of jobs, named by its last shard."""
    prepare_run, execute_batch, write_outputs = ORIGINAL_FUNCTIONS
    runner.prepare_run = lambda *args: wrapper("plan", lambda: prepare_run(*args))
    GraphRunner._execute_batch = lambda self, jobs: wrapper(
        "/".join(jobs[-1].shard.path.parts[-2:]), lambda: execute_batch(self, jobs)
    )
    Report.write_outputs = lambda *args: wrapper("report", lambda: write_outputs(*args))


def build_overrides(overrides, directory):
    return [*overrides, f"workdir={directory}/work", f"out={directory}/out"]


def run_cli(overrides, directory):
    with redirect_stdout(sys.stderr):
        return cli.main(["run", *build_overrides(overrides, directory)])


def measure_step_seconds(overrides, directory):
    step_seconds = Counter()

    def time_step(name, action):
        start_time, result = time.process_time(), action()
        step_seconds[name] += time.process_time() - start_time
        return result

    wrap_steps(time_step)
    assert run_cli(overrides, directory) == 0
    return step_seconds


def run_until_killed(overrides, directory, step, delay):
    """Kill a run `delay` seconds into `step`, or at its first rename if `delay` is None. Return the active stage."""
    active_step = mmap.mmap(-1, 64)

    def kill_process():
        os.kill(os.getpid(), signal.SIGKILL)

    def inject_kill(name, action):
        active_step[:] = name.encode().ljust(64)
        if name != step:
            return action()
        if delay is None:
            sys.addaudithook(lambda event, _: event == "os.rename" and kill_process())
        else:
            signal.setitimer(signal.ITIMER_PROF, delay)  # an unhandled SIGPROF terminates without cleanup, like SIGKILL
        action()
        kill_process()

    if (child_pid := os.fork()) == 0:
        try:
            wrap_steps(inject_kill)
            os._exit(run_cli(overrides, directory))
        finally:
            os._exit(1)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    assert exit_code in (-signal.SIGKILL, -signal.SIGPROF), f"expected a kill in {step}, got exit code {exit_code}"
    return active_step[:].decode().strip().partition("/")[0]


def main(directory, overrides):
    load_config = functools.cache(loading.load_config)  # config composition would dominate each run
    loading.load_config = lambda overrides=(): copy.deepcopy(load_config(tuple(overrides)))
    for sizes, size in ((_TREE_COUNTS, 2), (_ROWS_PER_IMAGE, 30)):  # full-size forests would dominate the test
        sizes.update(dict.fromkeys(sizes, size))
    rng, kill_counts = random.Random(0), Counter()
    step_seconds = measure_step_seconds(overrides, directory / "reference")
    loading.load_config(build_overrides(overrides, directory))
    gc.freeze()  # otherwise a collection in a fork would copy the whole heap
    for step, seconds in step_seconds.items():
        delays = [None, *(rng.uniform(0.01, 1) * seconds / TIMED_KILLS_PER_STEP for _ in range(TIMED_KILLS_PER_STEP))]
        for delay in delays:
            if not (directory / "work" / step).exists():
                kill_counts[run_until_killed(overrides, directory, step, delay)] += 1
    (directory / "out/table.md").unlink(missing_ok=True)
    run_until_killed(overrides, directory, "report", None)
    partial_file_count = len(list(directory.glob("out/**/*partial")))
    wrap_steps(lambda name, action: action())
    assert run_cli(overrides, directory) == 0
    print(json.dumps({"kill_counts": kill_counts, "partial_file_count": partial_file_count}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
