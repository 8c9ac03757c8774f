"""One run, from its config to its output directory."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, override

import pandas as pd

from o2p.config.schemas import RunConfig
from o2p.engine.console import print_message
from o2p.engine.graph import JobGraph
from o2p.engine.limits import GB
from o2p.engine.runner import GraphRunner
from o2p.errors import ConfigError
from o2p.experiments.definition import ReportBuilder, get_experiment
from o2p.experiments.run_directory import (
    OUTPUTS,
    RESULTS,
    check_requested_directory,
    compute_data_digest,
    select_default_directory,
)
from o2p.experiments.run_log import LOG_NAME, capture_log, write_failure_log
from o2p.experiments.run_record import build_run_record
from o2p.experiments.saved_run import save_local_paths, shorten_overrides, write_saved_run
from o2p.io.output_directory import encode_text, stage_outputs
from o2p.pipelines.data_loader import DataLoader
from o2p.reporting.index import update_index
from o2p.reporting.report import Report
from o2p.reporting.tables import Table

_logger = logging.getLogger(__name__)
_LARGE_CACHE_BYTES = 4 * GB


@dataclass
class RunDataLoader(DataLoader):
    """A loader that also keeps the content of splits.json."""

    split_ids: dict[str, list[str]] = field(default_factory=dict)

    @override
    def record_split_ids(self, name: str, train_ids: Sequence[str], test_ids: Sequence[str]) -> None:
        super().record_split_ids(name, train_ids, test_ids)
        self.split_ids = {"train": list(train_ids), "test": list(test_ids)}


@dataclass(frozen=True)
class PreparedRun:
    """A run whose data is loaded and whose jobs are planned."""

    loader: RunDataLoader
    graph: JobGraph
    build_report: ReportBuilder


@dataclass(frozen=True)
class RunResult:
    """What a run produced, and where."""

    config: RunConfig
    directory: Path  # the output directory, or the cache directory if there is no report
    report: Report | None = None  # None if the run stopped at `config.until`
    record: dict[str, Any] | None = None  # the content of run.json

    def format_markdown(self) -> str:
        """Return the run's notes and tables."""
        if not self.report:
            return f"Stopped after the stage {self.config.until}.\n"
        return self.report.format_markdown(self.config.title)


def prepare_run(config: RunConfig, dry_run: bool = False) -> PreparedRun:
    """Load the data of `config` and plan its jobs. With `dry_run`, nothing is downloaded or written."""
    experiment, loader = get_experiment(config.kind), RunDataLoader.from_config(config, dry_run)
    redo = None if dry_run else config.redo
    if redo:
        loader.store.invalidate_stage(redo)
    data, graph = experiment.load_data(loader, config), loader.create_graph()
    build_report = experiment.plan_jobs(graph, config, data)
    stage_names = graph.list_stage_names()
    for key, name in (("until", config.until), ("redo", config.redo)):
        if name is not None and name not in stage_names:
            raise ConfigError(f"{key} must be one of this experiment's stages ({', '.join(stage_names)}), got {name!r}")
    if redo:
        loader.store.save_invalidation(redo)
    return PreparedRun(loader, graph, build_report)


def run_experiment(
    config: RunConfig,
    overrides: Sequence[str],
    subdirectory: str = "",
    review_data: Callable[[RunDataLoader], None] | None = None,
    original_directory: Path | None = None,
) -> RunResult:
    """Execute the run of `config`, write its results, and return them.

    They go to `subdirectory` of `config.out`. If that is null, the `overrides` that gave `config` choose between
    results/ and outputs/; a repetition of the run in `original_directory` goes to outputs/. `review_data` is called
    before the first job. If a job fails, the log is kept as failed.log.
    """
    start = time.perf_counter()
    requested_directory = Path(config.out, subdirectory) if config.out else None
    if requested_directory:
        check_requested_directory(requested_directory, config)
    with capture_log() as log:
        _logger.info("Starting %s: %s", config.name, encode_text(" ".join(shorten_overrides(overrides))).decode())
        run = prepare_run(config)
        data_summary = run.loader.data_summary = run.loader.data_summary | {"digest": compute_data_digest(run.graph)}
        if review_data:
            review_data(run.loader)
        directory = requested_directory or select_default_directory(config, data_summary, overrides, original_directory)
        runner = GraphRunner(run.graph)
        try:
            runner.execute_jobs(config.until)
            if config.until and config.until != run.graph.list_stage_names()[-1]:
                return RunResult(config, run.graph.store.directory)
            report = run.build_report()
        except Exception:
            _logger.exception("The run failed")
            # results/ is committed, and a traceback holds absolute paths.
            is_official = not requested_directory and directory.parent == RESULTS
            write_failure_log(OUTPUTS / directory.name if is_official else directory, log.getvalue())
            raise
        _report_cache_size(run.graph, runner)
        for note in report.notes:
            run.loader.add_note(note)
        report.notes = list(dict.fromkeys([*report.notes, *run.loader.notes]))  # those on the result come first
        record = build_run_record(config, data_summary, runner, report, overrides)
        record["paths_id"] = save_local_paths(config)
        for name, stage in runner.records.items():
            _logger.info("%s: computed %d of %d jobs in %s s", name, stage.computed, stage.jobs, stage.seconds)
    is_indexed = not requested_directory and directory.parent == RESULTS
    with update_index(RESULTS) if is_indexed else nullcontext(), stage_outputs(directory) as staging:
        report.write_outputs(staging, config.title, record)
        write_saved_run(staging, config, run.loader.split_ids)
        (staging / LOG_NAME).write_bytes(encode_text(log.getvalue()))
        record["seconds"] = round(time.perf_counter() - start, 1)
        (staging / "run.json").write_bytes(encode_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n"))
    return RunResult(config, directory, report, record)


def _report_cache_size(graph: JobGraph, runner: GraphRunner) -> None:
    if not any(stage.computed for stage in runner.records.values()):  # it has not grown, and listing it takes time
        return
    if (size := sum(graph.store.get_file_sizes().values())) >= _LARGE_CACHE_BYTES:
        print_message(f"note: the caches in {graph.store.directory} take {size / GB:.1f} GB; `o2p clean` removes them.")


def get_cache_status(config: RunConfig) -> Table:
    """Return, for each stage of the run of `config`, the counts of cached and remaining jobs and their disk usage."""
    graph = prepare_run(config, dry_run=True).graph
    rows, file_sizes = [], graph.store.get_file_sizes()
    for name in graph.list_stage_names():
        shards = [job.shard for job in graph.jobs.values() if job.stage.name == name]
        sizes = [size for shard in shards if (size := file_sizes.get(str(shard.path))) and shard.exists()]
        rows.append([name, len(sizes), len(shards) - len(sizes), sum(sizes) / 1e6])
    frame = pd.DataFrame(rows, columns=["stage", "cached", "left", "disk, MB"])
    note = f"All caches in {graph.store.directory} take {sum(file_sizes.values()) / GB:.2f} GB."
    return Table(config.name, frame, [note])
