"""Execution of the jobs of a graph whose shards are not in the store."""

from collections.abc import Iterable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from o2p.engine.console import create_progress_bar, print_message
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import Job, JobsFailedError, execute_job
from o2p.engine.limits import GB, get_free_disk_bytes, get_memory_limit
from o2p.engine.monitoring import ResourceMonitor
from o2p.engine.store import CorruptShardError
from o2p.errors import O2PError
from o2p.io.atomic_write import remove_partial_files

_LARGE_RUN_BYTES = GB
_MAX_REPAIR_ROUNDS = 3


@dataclass
class StageRecord:
    """A stage's statistics in run.json: planned jobs, executed jobs, wall time and peak resident memory."""

    jobs: int = 0
    computed: int = 0
    seconds: float = 0.0
    peak_memory_gb: float = 0.0


class GraphRunner:
    """Executes the jobs of `graph`, and recomputes any of its shards that is found corrupt, during or after that."""

    def __init__(self, graph: JobGraph) -> None:
        self.graph, self.store, self.compute, self.jobs = graph, graph.store, graph.compute, graph.jobs
        self.records: dict[str, StageRecord] = {}  # by stage name
        self._is_executing = False
        graph.on_corrupt_shard = self._repair_shard

    def execute_jobs(self, until: str | None = None) -> None:
        """Execute the jobs whose shard is missing, up to the last job of the stage `until`.

        Raises JobsFailedError after the first stage in which jobs reject their input.
        """
        jobs = list(self.jobs.values())
        while until and jobs[-1].stage.name != until:
            jobs.pop()
        missing_jobs = [job for job in jobs if not job.shard.exists()]
        for name in {job.stage.name for job in missing_jobs}:
            remove_partial_files(self.store.directory / name)
        self._check_resources(missing_jobs)
        for job in jobs:
            self.records.setdefault(job.stage.name, StageRecord()).jobs += 1
        self._execute_in_order(missing_jobs)
        self.store.save_digests()

    def _check_resources(self, jobs: list[Job]) -> None:
        required_disk, free_disk = sum(job.size for job in jobs), get_free_disk_bytes(self.store.directory)
        memory, is_large = self.compute.memory, required_disk >= _LARGE_RUN_BYTES
        if is_large:
            print_message(
                f"This run needs about {required_disk / GB:.1f} GB of disk ({free_disk / GB:.0f} GB free) and "
                f"{self.graph.min_memory / GB:.1f} GB of memory (compute.memory allows {memory / GB:.1f} GB)."
            )
        if required_disk > free_disk:
            raise O2PError(
                f"{self.store.directory}: has {free_disk / GB:.1f} GB free and the run needs "
                f"{required_disk / GB:.1f} GB; free some space or set workdir"
            )
        if jobs and self.graph.min_memory > memory:
            raise O2PError(
                f"compute.memory is {memory / GB:.1f}GB and the run needs {self.graph.min_memory / GB:.1f}GB; raise it"
            )
        if is_large and not self.compute.executor.is_remote and memory > (limit := get_memory_limit()).size:
            raise O2PError(
                f"compute.memory is {memory / GB:.1f}GB and {limit.source} has {limit.size / GB:.1f}GB; lower it"
            )

    def _execute_in_order(self, jobs: Iterable[Job]) -> None:
        was_executing, self._is_executing = self._is_executing, True
        try:
            with nullcontext() if was_executing else closing(self.compute):
                for _, batch in groupby(jobs, lambda job: (job.stage.name, job.stage.in_main_process)):
                    self._execute_batch(list(batch))
        finally:
            self._is_executing = was_executing

    def _execute_batch(self, jobs: list[Job]) -> None:
        """Execute jobs of one stage. A job that fails on a corrupt dependency is retried after its repair."""
        record = self.records.setdefault(jobs[0].stage.name, StageRecord())
        record.computed += len(jobs)
        for remaining_rounds in range(_MAX_REPAIR_ROUNDS, -1, -1):
            failures = self._dispatch_jobs(jobs, record)
            errors = [error for _, error in failures if not isinstance(error, CorruptShardError)]
            if not failures:
                return
            if errors or not remaining_rounds:
                raise JobsFailedError(*(errors or (error for _, error in failures)))
            jobs = [job for job, _ in failures]
            self._repair_dependencies(jobs)

    def _dispatch_jobs(self, jobs: list[Job], record: StageRecord) -> list[tuple[Job, O2PError]]:
        stage = jobs[0].stage
        with ResourceMonitor() as monitor:
            results = map(execute_job, jobs) if stage.in_main_process else self.compute.map(execute_job, zip(jobs))
            errors = list(create_progress_bar(stage.name, len(jobs), results))
        record.seconds = round(record.seconds + monitor.seconds, 2)
        record.peak_memory_gb = max(record.peak_memory_gb, round(monitor.peak_bytes / GB, 2))
        if monitor.peak_bytes > self.compute.memory / 2:
            self.compute.release_memory()
        return [(job, error) for job, error in zip(jobs, errors, strict=True) if error]

    def _repair_dependencies(self, jobs: list[Job]) -> None:
        dependencies = {shard for job in jobs for shard in job.iterate_stored_dependencies()}
        corrupt_shards = {shard for shard in dependencies if not shard.is_valid()}
        self._execute_in_order([job for job in self.jobs.values() if job.shard in corrupt_shards])
        for shard in corrupt_shards:
            if shard.path not in self.jobs and shard.repair:  # planned by another run
                shard.repair(shard.path)

    def _repair_shard(self, path: Path) -> None:
        """Recompute a shard that the main process failed to read.

        The reader may be a thread of a running job, or may be consuming the executor's results, so the job runs in the
        calling thread. Its own corrupt dependencies are repaired recursively as it reads them.
        """
        job = self.jobs[path]
        if job.stage.in_main_process:  # it may pass its dependencies to workers, which cannot repair them
            self._execute_in_order([job])
            return
        self.records.setdefault(job.stage.name, StageRecord()).computed += 1
        if error := execute_job(job):
            raise error
