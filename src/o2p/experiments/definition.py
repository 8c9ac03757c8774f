"""What an experiment kind consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from o2p.config.schemas import RunConfig
from o2p.engine.graph import JobGraph
from o2p.pipelines.data_loader import DataLoader
from o2p.reporting.report import Report

type ReportBuilder = Callable[[], Report]


@dataclass(frozen=True)
class Experiment[Config: RunConfig, Data]:
    """The two steps that precede a run's jobs."""

    # Reads the dataset. It may download files and fill the cache.
    load_data: Callable[[DataLoader, Config], Data]
    # Adds jobs to the graph, with no side effects. The function that it returns reads their shards.
    plan_jobs: Callable[[JobGraph, Config, Data], ReportBuilder]
    # Glob patterns of its output files, besides those of every run. Conflicts with them are reported before any work.
    output_patterns: tuple[str, ...] = ()


def get_experiment(kind: str) -> Experiment[Any, Any]:
    """Return the experiment of a `kind` in `SCHEMAS`. Only its module is imported, which keeps start-up short."""
    return import_module(f"o2p.experiments.{kind}").EXPERIMENT
