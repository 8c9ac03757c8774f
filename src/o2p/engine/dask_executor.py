"""The Dask executor. Workers read and write the work directory themselves, so only arguments are transferred."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import cloudpickle
import dask
import psutil
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.utils import silence_logging_cmgr

from o2p.engine.console import print_message
from o2p.engine.executors import Executor, call_single_threaded
from o2p.engine.jobs import active_stages
from o2p.engine.limits import get_cpu_limit
from o2p.engine.processes import block_sigint, enable_safe_path
from o2p.engine.store import Store
from o2p.errors import O2PError
from o2p.jit.threads import limit_threads

_CONNECT_TIMEOUT_SECONDS = 5
_PENDING_CALLS_PER_THREAD = 8  # submitted ahead, so that one slow call does not leave the other threads idle
_LOOPBACK = "127.0.0.1"
_DASK_SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "10GB",
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # it page-faults every large array
}


class DaskExecutor(Executor):
    """An executor on the scheduler at `address`, or on a LocalCluster of `worker_count` processes if it is None.

    Every worker must see the directory of `store`.
    """

    def __init__(self, address: str | None, worker_count: int, store: Store) -> None:
        self.address, self._worker_count, self._store = address, worker_count, store
        self._client: Any = None
        self._exit_stack = ExitStack()

    @property
    def is_remote(self) -> bool:
        return bool(self.address)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        with self._use_connection() as thread_count:
            pending: deque[Future] = deque()
            for call_count, call in enumerate(calls, start=1):
                pending.append(self._submit_call(function, call))
                if call_count % 100 == 0:  # workers may have joined
                    thread_count = max(thread_count, sum(self._client.nthreads().values()))
                if len(pending) >= _PENDING_CALLS_PER_THREAD * thread_count:
                    yield pickle.loads(pending.popleft().result())
            while pending:
                yield pickle.loads(pending.popleft().result())

    def run_threaded(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Return `function(*args, thread_count)`, computed on a worker with the highest memory limit."""
        with self._use_connection():
            workers = self._client.scheduler_info(n_workers=-1)["workers"]
            limits = {address: worker["memory_limit"] or float("inf") for address, worker in workers.items()}
            largest = [address for address, limit in limits.items() if limit == max(limits.values())]
            call = function, args, None if self.address else self._worker_count
            return pickle.loads(
                self._submit_call(_call_with_thread_count, call, workers=largest, allow_other_workers=True).result()
            )

    def stop_local_workers(self) -> None:
        if not self.is_remote:
            self.close()

    def close(self) -> None:
        """Cancel the pending calls, and stop the LocalCluster if there is one."""
        self._client = None
        self._exit_stack.close()

    def _submit_call(self, function: Callable[..., Any], call: tuple[Any, ...], **options: Any) -> Future:
        # As bytes, since Dask would search the arguments, and take a tuple that starts with a function for a task.
        # The active stages are included so that unpickling verifies the version of the stage that makes this call.
        payload = cloudpickle.dumps((active_stages.get(), function, call))
        return self._client.submit(
            _execute_call, self._marker_path, _get_package_version(), payload, pure=False, **options
        )

    @contextmanager
    def _use_connection(self) -> Iterator[int]:
        """Connect if necessary, yield the workers' total thread count, and translate Dask's errors."""
        if not self._client:
            self._exit_stack.enter_context(enable_safe_path())  # until `close`, which covers restarted workers
            with block_sigint():  # the thread that starts every worker is created here
                self._connect()
        try:
            if self.address and not self._client.nthreads():
                print_message(f"Waiting for a worker to join {self.address}")
            self._client.wait_for_workers(1)
            yield max(self._worker_count, sum(self._client.nthreads().values()))
        except KilledWorker:
            raise O2PError(
                "a job killed each worker that tried it, perhaps for lack of memory; give the workers more"
            ) from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, FutureCancelledError | CommClosedError):
                raise
            raise O2PError("the Dask scheduler was lost; start it again and run the same command to resume") from None

    def _connect(self) -> None:
        self._exit_stack.enter_context(dask.config.set(_DASK_SETTINGS))
        if self.address:
            try:
                self._create_client(self.address, timeout=_CONNECT_TIMEOUT_SECONDS)
            except OSError, ValueError:
                raise O2PError(
                    f"compute.address is {self.address}, and no Dask scheduler answers there; "
                    "start one, and give its address as tcp://host:port"
                ) from None
        else:
            self._start_local_cluster()
        self._marker_path = str(self._exit_stack.enter_context(self._store.create_marker()))

    def _create_client(self, address: str, **options: Any) -> None:
        self._client = Client(address, set_as_default=False, **options)
        self._exit_stack.callback(self._client.close)

    def _start_local_cluster(self) -> None:
        # `silence_logs` stops applying before the cluster has closed.
        self._exit_stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        cluster = LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # it serves HTTP even with no dashboard
            memory_limit=0,  # compute.memory is allocated by the plan, and training takes most of it
            silence_logs=logging.CRITICAL,
        )
        self._exit_stack.callback(_stop_local_cluster, cluster)
        self._create_client(cluster.scheduler_address)
        cluster.scale(self._worker_count)  # which does not wait for them


def _stop_local_cluster(cluster: LocalCluster) -> None:
    """Kill the workers instead of waiting for their jobs, which is safe because shard writes are atomic."""
    for nanny in list(cluster.workers.values()):
        nanny.close_gracefully()  # or it would start another
        if pid := nanny.pid:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
    cluster.close()


@cache
def _get_package_version() -> str:
    return metadata.version("o2p")


@cache
def _limit_process_threads() -> ExitStack:
    """The BLAS limit is process-wide, so a job that exits must not restore it while another thread's job runs."""
    exit_stack = ExitStack()
    exit_stack.enter_context(limit_threads())
    return exit_stack


def _execute_call(marker_path: str, client_version: str, payload: bytes) -> bytes:
    """Run a pickled call on a worker. Every call validates its worker, since workers may join at any time."""
    if client_version != _get_package_version():
        raise O2PError(
            f"a Dask worker has o2p {_get_package_version()} and this run has {client_version}; install one release"
        )
    if not Path(marker_path).exists():
        raise O2PError(
            f"{Path(marker_path).parents[1]}: a Dask worker does not see this directory; "
            "set workdir to one that every machine has at the same path"
        )
    _, function, call = pickle.loads(payload)
    _limit_process_threads()
    return cloudpickle.dumps(call_single_threaded(function, call))  # the OpenMP limit is per thread


def _call_with_thread_count(function: Callable[..., Any], args: tuple[Any, ...], thread_count: int | None) -> Any:
    return function(*args, thread_count or get_cpu_limit())
