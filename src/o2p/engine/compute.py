"""A run's budget of workers and memory, from the `compute` settings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import psutil

from o2p.engine.executors import Executor, LocalExecutor
from o2p.engine.limits import GB, check_rlimit_headroom, get_cpu_limit, get_memory_limit, parse_size
from o2p.errors import O2PError

_WORKER_BYTES = 1.3 * GB  # a worker's share of compute.memory: its peak, and its part of the main process


@dataclass(frozen=True)
class ComputeBackend:
    """A worker count, a memory budget in bytes, and optionally a `cluster` that replaces the local executor.

    It may be a job's argument but is not part of the cache key, so it must never change a result.
    """

    workers: int = field(default=1, compare=False)
    memory: int = field(default=4 * GB, compare=False)
    cluster: Executor | None = field(default=None, compare=False)

    @classmethod
    def from_settings(cls, workers: int | str, memory: Any) -> Self:
        """Resolve `compute.workers` and `compute.memory`, either of which may be "auto", under the process's limits."""
        check_rlimit_headroom()
        limit = get_memory_limit()
        if memory == "auto":
            if limit.size < GB:
                raise O2PError(f"{limit.source} has {limit.size / GB:.2f}GB of memory; a run needs at least 1GB")
            size = max(GB, limit.size // 2)
        elif (size := parse_size("compute.memory", memory)) < GB:
            raise O2PError(f"compute.memory is {memory}; a run needs at least 1GB")
        # More workers than the CPUs or the memory allow would only be slower.
        cpu_count = get_cpu_limit()
        worker_count = cpu_count if workers == "auto" else min(int(workers), cpu_count)
        return cls(max(1, min(worker_count, int(min(size, limit.size) / _WORKER_BYTES - 0.9))), size)

    @property
    def executor(self) -> Executor:
        """The executor that runs the calls."""
        return self.cluster or LocalExecutor(self.workers)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """Yield `function(*call)` for each of `calls`, in order, from workers with one BLAS thread each."""
        return self.executor.map(function, calls)

    def run_threaded(self, function: Callable[..., Any], *args: Any, fills_memory: bool) -> Any:
        """Return `function(*args, thread_count)`, computed in one process: this one, or a cluster's worker.

        If the call `fills_memory`, the workers on this machine are stopped first.
        """
        if fills_memory and not self.executor.is_remote:
            self.release_memory()
            return function(*args, self.workers)
        return self.executor.run_threaded(function, args)

    def release_memory(self) -> None:
        """Stop this machine's idle workers, and return freed heap memory to the operating system."""
        self.executor.stop_local_workers()
        if hasattr(psutil, "heap_trim"):  # not on every platform
            psutil.heap_trim()

    def close(self) -> None:
        """Close the executor."""
        self.executor.close()
