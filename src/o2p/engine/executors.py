"""The executor interface, and its implementation on local processes. `dask_executor.py` implements it on Dask."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import joblib
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.process_executor import BrokenProcessPool, TerminatedWorkerError

from o2p.engine.jobs import StageVersionError
from o2p.engine.processes import block_sigint, enable_safe_path, initialize_worker
from o2p.errors import O2PError
from o2p.jit.threads import limit_threads


class Executor(Protocol):
    """Runs function calls on workers, which start on first use."""

    @property
    def is_remote(self) -> bool:
        """Whether the workers may use another machine's memory."""

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """Yield `function(*call)` for each of `calls`, in order, each computed with one BLAS thread."""

    def run_threaded(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Return `function(*args, thread_count)`, computed in one process."""

    def stop_local_workers(self) -> None:
        """Stop the idle workers on this machine to free their memory. The next call restarts them."""

    def close(self) -> None:
        """Cancel pending calls and close connections. The next call reopens them."""


@dataclass(frozen=True)
class LocalExecutor(Executor):
    """An executor on `worker_count` loky processes, or in the calling process if `worker_count` is 1."""

    worker_count: int

    @property
    def is_remote(self) -> bool:
        return False

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        if self.worker_count == 1:
            return (call_single_threaded(function, call) for call in calls)
        return self._map_in_processes(function, calls)

    def run_threaded(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return function(*args, self.worker_count)

    def stop_local_workers(self) -> None:
        if self.worker_count > 1:
            with enable_safe_path():  # creating an executor starts the resource trackers
                get_reusable_executor(reuse=True).shutdown()

    def close(self) -> None:
        """Keep the idle workers, which loky reuses in the next run of this process."""

    def _map_in_processes(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        initargs = os.getpid(), Path.cwd()  # loky reuses idle workers only while these are unchanged
        # loky restarts a worker whose memory has grown, as it does by compiling, and warns of a leak. No job is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", UserWarning)
        with joblib.parallel_config("loky", inner_max_num_threads=1, initializer=initialize_worker, initargs=initargs):
            parallel = joblib.Parallel(self.worker_count, return_as="generator", max_nbytes=None)
        results = None
        with enable_safe_path():  # for the whole map, which covers restarted workers
            try:
                with block_sigint():
                    results = parallel(joblib.delayed(call_single_threaded)(function, call) for call in calls)
                for result in results:  # noqa: UP028  (`yield from` would close it, with a warning)
                    yield result
            except TerminatedWorkerError:
                raise O2PError("a worker died, perhaps for lack of memory; run the same command to resume") from None
            except BrokenProcessPool as error:
                if StageVersionError.__name__ not in str(error.__cause__):  # loky passes unpickling errors as text
                    raise
                raise StageVersionError("a stage's version changed after the run started; run it again") from None
            finally:
                if results:
                    with warnings.catch_warnings(action="ignore"):  # joblib warns of calls that SIGINT cancelled
                        results.close()


def call_single_threaded(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Return `function(*args)`, with BLAS, OpenMP and OpenCV limited to one thread."""
    with limit_threads():
        return function(*args)
