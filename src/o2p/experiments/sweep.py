"""A `--multirun`: Hydra's sweeper and launcher plugins run the jobs, and o2p writes their comparison.

The plugins write multirun.yaml, job directories and scheduler files without checking for a user's files, so their
`hydra.sweep.dir` is a temporary directory in `workdir`. Each job leaves its outcome there too, since a sweeper
returns results only if no job fails, and some sweepers return none.
"""

import copy
import dataclasses
import math
import os
import pickle
import shutil
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from o2p.config.composition import CONFIG_DIRECTORY, convert_error, find_experiment_files
from o2p.config.hydra_settings import get_config_directories
from o2p.config.loading import ComposedRun, compose_run, resolve_key, resolve_run
from o2p.config.overrides import get_override_key, parse_override, quote_override, unquote_override
from o2p.config.schemas import RunConfig
from o2p.config.validation import validate_keys_used
from o2p.engine.console import print_message
from o2p.errors import ConfigError, O2PError
from o2p.experiments.run_directory import OUTPUTS, check_requested_directory
from o2p.experiments.runner import run_experiment
from o2p.io.output_directory import check_output_directory, compute_short_digest, select_output_directory, stage_outputs
from o2p.reporting.sweep_tables import SWEEP_PATTERNS, SweepRow, build_sweep_report, get_objective, summarize_table
from o2p.reporting.tables import Table


@dataclass(frozen=True)
class SweepPlan:
    """The validated jobs of a sweep. A sweeper that samples its jobs has only one representative here."""

    task_overrides: list[str]  # as typed, in Hydra's grammar
    hydra_overrides: list[str]
    job_overrides: list[list[str]]
    runs: list[ComposedRun]
    configs: list[RunConfig]  # `out` is each job's own directory, or null
    directory: Path | None  # of the comparison; None if it is chosen by the results
    is_out_per_job: bool  # whether `out` interpolates to a different directory in each job


@dataclass(frozen=True)
class SweepResult:
    """The outcome of each job, and the tables that compare them."""

    rows: list[SweepRow]
    tables: list[Table]  # empty if every run stopped at `until`
    directory: Path | None


class _SweepConfigLoader(ConfigLoaderImpl):
    """Composes each job with its own experiment's schema, in the launcher's process or in a worker's."""

    def __init__(self, hydra_overrides: list[str]) -> None:
        super().__init__(create_config_search_path(str(CONFIG_DIRECTORY)))
        self.hydra_overrides = hydra_overrides

    def get_group_options(self, group_name: str, *_: Any, **__: Any) -> list[str]:
        if group_name == "experiment":
            return sorted(
                find_experiment_files(get_config_directories(list(map(parse_override, self.hydra_overrides))))
            )
        return super().get_group_options(group_name, overrides=self.hydra_overrides)

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        node = compose_run([*self.hydra_overrides, *sweep_overrides], is_sweep=True).node
        node.hydra.sweep.dir, node.hydra.sweep.subdir = master_config.hydra.sweep.dir, "${hydra.job.num}"
        OmegaConf.copy_cache(master_config, node)
        return node


@dataclass(frozen=True)
class _SweepTask:
    """The task function that launchers call. It returns the run's score, which an optimising sweeper needs."""

    hydra_overrides: list[str]
    resolver_cache: dict[str, Any]  # so that `${now:...}` is the same in every job
    is_out_per_job: bool
    launcher_directory: Path

    def __call__(self, _: DictConfig) -> float:
        hydra = HydraConfig.get()
        number, overrides = hydra.job.num, OmegaConf.to_container(hydra.overrides.task)
        assert isinstance(overrides, list)
        print(f"Run {number}: {' '.join(overrides)}", flush=True)
        row = SweepRow(str(number), overrides)
        try:
            run = _compose_job([*self.hydra_overrides, *overrides], number, hydra.job.id, self.resolver_cache)
            config = resolve_run(run)
            config.out = _select_job_directory(run, config, self.is_out_per_job)
            result = run_experiment(config, overrides)
            print(f"\n{result.format_markdown()}\nWritten to {result.directory}", flush=True)
            if result.report:
                row = SweepRow(result.directory.name, overrides, summarize_table(result.report.tables[0].frame))
        except Exception as error:  # a failed job must not end the sweep
            if not isinstance(error, O2PError | OSError):
                print_message(traceback.format_exc())
            row = dataclasses.replace(row, error=_describe_error(error))
        (self.launcher_directory / f"{number}.outcome").write_bytes(pickle.dumps(row))
        return math.nan if row.summary is None else get_objective(row.summary)


def plan_sweep(overrides: Sequence[str]) -> SweepPlan:
    """Return the jobs of a sweep over `overrides`. Raises `O2PError` if any config is invalid. Writes nothing."""
    parsed = [(quote_override(text), parse_override(text)) for text in overrides]
    hydra_overrides = [text for text, override in parsed if override.is_hydra_override()]
    task_overrides = [text for text, override in parsed if not override.is_hydra_override()]
    for text, override in parsed:
        if override.is_delete() or (override.is_hydra_override() and override.is_sweep_override()):
            raise ConfigError(f"{text}: {override.key_or_group} cannot be deleted or swept; give it one value")
    parser = OverridesParser.create(_SweepConfigLoader(hydra_overrides))

    def expand_overrides(texts: list[str]) -> list[list[str]]:
        try:
            (jobs,) = BasicSweeper.split_arguments(parser.parse_overrides(texts), None)
        except HydraException as error:
            raise convert_error(error) from None
        if not jobs:
            raise ConfigError(f"{' '.join(texts)}: gives no run; each swept key needs at least one value")
        return [list(map(unquote_override, job)) for job in jobs]

    job_overrides = expand_overrides([text for text in task_overrides if not parse_override(text).is_interval_sweep()])
    sweeper = compose_run([*hydra_overrides, *job_overrides[0]], is_sweep=True).node.hydra.sweeper
    if is_grid := sweeper._target_.endswith(".BasicSweeper"):
        parameters = [quote_override(f"{key}={value}") for key, value in (sweeper.params or {}).items()]
        job_overrides = expand_overrides([*parameters, *task_overrides])
    else:
        job_overrides = job_overrides[:1]
    runs: list[ComposedRun] = []
    configs = []
    for number, job in enumerate(job_overrides):
        cache = OmegaConf.get_cache(runs[0].node) if runs else None
        runs.append(_compose_job([*hydra_overrides, *job], number, str(number), cache))
        configs.append(resolve_run(runs[-1]))
    if is_grid:
        validate_keys_used(configs, dict.fromkeys(get_override_key(text) for job in job_overrides for text in job))

    outs = [config.out for config in configs]
    is_out_per_job = all(outs) and len(set(outs)) == len(outs) > 1
    directory = _select_sweep_directory(runs[0], outs)
    if "hydra.sweep.subdir" in map(get_override_key, hydra_overrides) and (is_out_per_job or not directory):
        raise ConfigError("hydra.sweep.subdir needs one parent directory for all runs; set out or hydra.sweep.dir")
    job_by_directory: dict[Path, int] = {}
    for number, (run, config) in enumerate(zip(runs, configs, strict=True)):
        config.out = _select_job_directory(run, config, is_out_per_job)
        if config.out and (other := job_by_directory.setdefault(Path(config.out).resolve(), number)) != number:
            raise ConfigError(f"runs {other} and {number} would both write {config.out}; correct hydra.sweep.subdir")
    return SweepPlan(task_overrides, hydra_overrides, job_overrides, runs, configs, directory, is_out_per_job)


def run_sweep(overrides: Sequence[str]) -> SweepResult:
    """Run the sweep over `overrides` with its sweeper and launcher, and write the tables that compare its runs.

    Every config and output directory is validated first. A run that fails is a row with an `error`.
    """
    plan = plan_sweep(overrides)
    if plan.directory:
        check_output_directory(plan.directory, SWEEP_PATTERNS)
    for config in plan.configs:
        if config.out:
            check_requested_directory(Path(config.out), config)
    workdir = Path(plan.configs[0].workdir).absolute()
    workdir.mkdir(parents=True, exist_ok=True)
    launcher_directory = Path(tempfile.mkdtemp(prefix=".launcher-", dir=workdir))
    launcher_error = ""
    # Another launcher's jobs may outlive an interrupt of this process, and they need the directory.
    is_removable = plan.runs[0].node.hydra.launcher._target_.endswith(".BasicLauncher")
    try:
        try:
            _launch_jobs(plan, launcher_directory)
            is_removable = True
        except Exception as error:  # such as a job that the scheduler killed
            is_removable = False
            launcher_error = f"{_describe_error(error)} (the launcher's files are in {launcher_directory})"
        outcomes = {int(path.stem): pickle.loads(path.read_bytes()) for path in launcher_directory.glob("*.outcome")}
        if launcher_error and not outcomes:
            raise O2PError(f"the sweep did not run: {launcher_error}")
        if launcher_error:
            print_message(f"note: the launcher failed: {launcher_error}")
        for number, job in enumerate(plan.job_overrides):
            outcomes.setdefault(number, SweepRow(str(number), job, error=launcher_error or "it did not start"))
        if launcher_error and not any(row.error for row in outcomes.values()):
            outcomes[max(outcomes) + 1] = SweepRow("launcher", [], error=launcher_error)
        return _write_comparison(plan, [outcomes[number] for number in sorted(outcomes)], launcher_directory)
    finally:
        if is_removable:
            shutil.rmtree(launcher_directory, ignore_errors=True)
            with suppress(OSError):  # not empty
                workdir.rmdir()


def _compose_job(overrides: list[str], number: int, job_id: str, resolver_cache: dict[str, Any] | None) -> ComposedRun:
    run = compose_run(overrides, is_sweep=True)
    run.node.hydra.job.num, run.node.hydra.job.id, run.node.hydra.mode = number, job_id, RunMode.MULTIRUN
    if resolver_cache is not None:
        OmegaConf.set_cache(run.node, resolver_cache)
    return run


def _select_job_directory(run: ComposedRun, config: RunConfig, is_out_per_job: bool) -> str | None:
    if is_out_per_job:
        return config.out
    parent = config.out or resolve_key(run.node, "hydra.sweep.dir")
    return str(Path(parent, str(resolve_key(run.node, "hydra.sweep.subdir"))).expanduser()) if parent else None


def _select_sweep_directory(first_run: ComposedRun, outs: list[str | None]) -> Path | None:
    if outs[0] and len(set(outs)) == 1:
        return Path(outs[0])
    if directory := resolve_key(first_run.node, "hydra.sweep.dir"):
        return Path(directory).expanduser()
    if not all(outs):
        return None
    parent = Path(os.path.commonpath([Path(out).absolute() for out in outs if out]))
    return None if Path.cwd().is_relative_to(parent) else parent


def _launch_jobs(plan: SweepPlan, launcher_directory: Path) -> None:
    """The steps of `Hydra.multirun`, whose own composition cannot vary the schema between jobs."""
    master = copy.deepcopy(plan.runs[0].node)
    master.hydra.sweep.dir, master.hydra.overrides.task = str(launcher_directory), plan.task_overrides
    cache = OmegaConf.get_cache(plan.runs[0].node)
    task = _SweepTask(plan.hydra_overrides, cache, plan.is_out_per_job, launcher_directory)
    callbacks = Callbacks(master)
    context = HydraContext(_SweepConfigLoader(plan.hydra_overrides), callbacks)
    callbacks.on_multirun_start(config=master, config_name=master.hydra.job.config_name)
    sweeper = Plugins.instance().instantiate_sweeper(config=master, hydra_context=context, task_function=task)
    sweeper.sweep(arguments=plan.task_overrides)
    callbacks.on_multirun_end(config=master, config_name=master.hydra.job.config_name)


def _write_comparison(plan: SweepPlan, rows: list[SweepRow], launcher_directory: Path) -> SweepResult:
    if not (report := build_sweep_report(rows)):
        return SweepResult(rows, [], None)
    sweep_id = compute_short_digest([[row.overrides, row.name] for row in rows])
    directory = plan.directory or select_output_directory(OUTPUTS / f"sweep-{sweep_id}", SWEEP_PATTERNS)
    with stage_outputs(directory, keep_others=(directory / "run.json").exists()) as staging:
        report.write_outputs(staging)
        for path in launcher_directory.glob("*.yaml"):
            if path.name != "multirun.yaml":  # a sweeper's own results, such as optimization_results.yaml
                path.copy_into(staging)
    return SweepResult(rows, report.tables, directory)


def _describe_error(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, O2PError) else f"{type(error).__name__}: {first_line}"
