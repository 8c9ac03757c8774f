"""The conditions under which worker processes start and exit."""

import multiprocessing.resource_tracker
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from joblib.externals.loky.backend import resource_tracker

_PARENT_POLL_SECONDS = 0.5


@contextmanager
def enable_safe_path() -> Iterator[None]:
    """Set PYTHONSAFEPATH for the interpreters started in this block.

    Workers and resource trackers start with `python -m` or `-c`, which puts the current directory first on `sys.path`,
    so a user's `signal.py` would shadow the standard library's. A worker adopts the parent's `sys.path` afterwards.
    """
    was_enabled = bool(os.environ.get("PYTHONSAFEPATH"))
    if not was_enabled:
        os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if not was_enabled:  # the user's own subprocesses may need the default
            os.environ.pop("PYTHONSAFEPATH", None)


@contextmanager
def block_sigint() -> Iterator[None]:
    """Block SIGINT permanently in the processes and threads started in this block; the run terminates them itself.

    The main thread receives a pending SIGINT after the block, since a partly started pool cannot shut down cleanly.
    """
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_sigmask"):
        yield
        return
    for tracker in (multiprocessing.resource_tracker, resource_tracker):
        tracker.ensure_running()  # starting a tracker unblocks SIGINT
    pending_signals = []
    previous_handler = signal.signal(signal.SIGINT, lambda number, _: pending_signals.append(number))
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        signal.signal(signal.SIGINT, previous_handler)
        if pending_signals:
            signal.raise_signal(signal.SIGINT)


def initialize_worker(parent_pid: int, working_directory: Path) -> None:
    """Change to `working_directory`, and exit when `parent_pid` does, since a killed run cannot stop its workers."""
    os.chdir(working_directory)

    def watch_parent() -> None:
        launcher_pid = os.getppid()  # differs from parent_pid under a launcher process
        while os.getppid() == launcher_pid and psutil.pid_exists(parent_pid):
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
