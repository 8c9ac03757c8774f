"""Stages and jobs: the nodes of a run's graph.

A job is a stage's function with its arguments, from which its cache key is computed: a `Path` stands for its content,
a `Shard` for the job that produces it, and a dataclass for its compared fields. Nothing else may affect the output.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from o2p.engine.digests import InputChangedError, InputFile, InputSnapshot
from o2p.engine.store import Arrays, Shard
from o2p.errors import O2PError
from o2p.jit.threads import limit_threads

_MAX_COMPUTE_ATTEMPTS = 3

# The stages whose jobs are running in this thread, outermost first. Remote workers verify their versions.
active_stages: ContextVar[tuple[Stage, ...]] = ContextVar("active_stages", default=())


class StageVersionError(O2PError):
    """A worker's code for a stage is not the version that the job's cache key was computed from."""


class JobsFailedError(O2PError):
    """Jobs of one stage failed. `errors` holds their exceptions; the message has one line per distinct error."""

    def __init__(self, *errors: O2PError) -> None:
        super().__init__(*errors)
        self.errors = errors

    def __str__(self) -> str:
        return "\n".join(dict.fromkeys(map(str, self.errors)))


@dataclass(frozen=True)
class Stage:
    """A versioned function that returns arrays. Calling it computes them; `JobGraph.add_job` plans a job."""

    function: Callable[..., Arrays]
    name: str
    version: int
    in_main_process: bool
    compress: bool

    def __call__(self, *args: Any) -> Arrays:
        return self.function(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_stage, (self.function.__module__, self.function.__name__, self.name, self.version)


def _import_stage(module_name: str, function_name: str, name: str, expected_version: int) -> Stage:
    """Unpickle a stage by importing it, so that every stage that a job refers to is checked before the job starts."""
    imported_stage = getattr(import_module(module_name), function_name, None)
    if isinstance(imported_stage, Stage) and imported_stage.version == expected_version:
        return imported_stage
    actual = f"version {imported_stage.version}" if isinstance(imported_stage, Stage) else "no version"
    raise StageVersionError(
        f"a worker has {actual} of the stage {name} ({function_name}) and this run has version {expected_version}; "
        "install the same o2p on both and restart the worker"
    )


def define_stage(
    name: str, version: int, in_main_process: bool = False, compress: bool = False
) -> Callable[[Callable[..., Arrays]], Stage]:
    """Return a decorator that declares a stage called `name`. Increment `version` whenever its output changes.

    Its jobs are distributed over the workers, unless `in_main_process`: those run sequentially, and may take
    a `ComputeBackend` to parallelize their own work. With `compress`, its shards are gzipped.
    """
    return lambda function: Stage(function, name, version, in_main_process, compress)


@dataclass(frozen=True)
class Job:
    """One call of a stage. `dependencies` and `inputs` are the shards and the files among `args`."""

    stage: Stage
    args: tuple[Any, ...]
    shard: Shard
    size: int = 0  # estimated bytes on disk; 0 if negligible
    dependencies: tuple[Shard, ...] = ()
    inputs: tuple[InputFile, ...] = ()

    def __call__(self) -> Arrays:
        """Return the output, computed from input files that had their planned digests throughout.

        The computation is repeated if an input was modified and restored meanwhile. Raises InputChangedError if an
        input's content differs from the plan.
        """
        for _ in range(_MAX_COMPUTE_ATTEMPTS):
            snapshot = InputSnapshot.capture(self.inputs)
            try:
                with active_stages.set((*active_stages.get(), self.stage)):
                    arrays = self.stage(*self.args)
            except Exception:
                if self._validate_snapshot(snapshot):  # otherwise a partly written input may be the cause
                    raise
            else:
                if self._validate_snapshot(snapshot):
                    return arrays
        raise InputChangedError(
            f"{self.inputs[0].path}: this or another input of the stage {self.stage.name} was modified during each of "
            f"{_MAX_COMPUTE_ATTEMPTS} attempts; stop the program that modifies it and run the same command"
        )

    def _validate_snapshot(self, snapshot: InputSnapshot) -> bool:
        is_current = False
        try:
            is_current = snapshot.is_current()
        finally:
            if not is_current:  # the stage's module may have memoized the modified content
                for value in list(self.stage.function.__globals__.values()):
                    if hasattr(type(value), "cache_clear"):
                        value.cache_clear()
        return is_current

    def iterate_stored_dependencies(self) -> Iterator[Shard]:
        """Yield the stored shards that this job may read, directly or through its unstored dependencies."""
        for shard in self.dependencies:
            if isinstance(shard.recipe, Job):
                yield from shard.recipe.iterate_stored_dependencies()
            elif not shard.recipe:
                yield shard


def execute_job(job: Job) -> O2PError | None:
    """Compute and store `job`'s shard. Bad input is returned, not raised, so that one run reports every bad file."""
    if job.shard.is_valid():  # a concurrent run in this work directory has stored it
        return None
    try:
        with limit_threads():
            arrays = job()
    except O2PError as error:
        return error.with_traceback(None)  # the frames would keep the job's arrays in memory
    job.shard.write(arrays, job.stage.compress)
    return None
