"""The job graph of a run. Building it reads file digests and writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from o2p.engine.compute import ComputeBackend
from o2p.engine.jobs import Job, Stage
from o2p.engine.store import Shard, Store


@dataclass(eq=False)
class JobGraph:
    """Jobs in topological order, by the path of the shard that each produces. `Job.dependencies` are the edges."""

    store: Store
    compute: ComputeBackend
    jobs: dict[Path, Job] = field(default_factory=dict)
    min_memory: int = 0  # the smallest sufficient compute.memory, in bytes
    on_corrupt_shard: Callable[[Path], None] | None = None  # set by the runner, which recomputes the shard

    def add_job(self, stage: Stage, *args: Any, size: int = 0, persist: bool = True) -> Shard:
        """Add the job `stage(*args)`, whose output takes about `size` bytes, and return its shard.

        Only consecutive jobs of a stage run in parallel. Without `persist`, each job that reads the output computes it,
        unless it is stored already or by another job.
        """
        key = self.store.compute_key(stage.name, [stage.function.__name__, stage.version, args])
        shard = Shard(key.path, repair=self._repair_shard)
        job = Job(stage, args, shard, size, key.dependencies, key.inputs)
        if not persist and key.path not in self.jobs and not shard.exists():
            return Shard(key.path, recipe=job)
        self.jobs.setdefault(key.path, job)
        return shard

    def require_memory(self, size: int) -> None:
        """Record that some job needs `compute.memory` to be at least `size` bytes."""
        self.min_memory = max(self.min_memory, size)

    def list_stage_names(self) -> list[str]:
        """Return the names of the stages that have jobs, in execution order."""
        return list(dict.fromkeys(job.stage.name for job in self.jobs.values()))

    def _repair_shard(self, path: Path) -> None:
        if self.on_corrupt_shard:
            self.on_corrupt_shard(path)
