"""The recipes on several small datasets, beside baselines, and what each component of the default contributes."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from o2p.config.loading import derive_config
from o2p.config.schemas import DomainsConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.errors import O2PError
from o2p.evaluation.bootstrap import compute_confidence_interval
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.io.output_directory import compute_short_digest
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.feature_config import build_backbone
from o2p.pipelines.segmentation.pixels import read_selection
from o2p.pipelines.segmentation.plan import ModelPlan, plan_model
from o2p.pipelines.segmentation.prediction import score_models
from o2p.pipelines.segmentation.validation import check_record
from o2p.pipelines.splits import SegmentationSplits, load_splits
from o2p.reporting.claims import INTERVAL_NOTE, BootstrapEstimate
from o2p.reporting.report import Report
from o2p.reporting.tables import Table

_MEAN = "mean"

type _Scores = dict[str, dict[str, BootstrapEstimate]]  # by dataset, then by row or component


@dataclass(frozen=True)
class _Dataset:
    name: str
    splits: SegmentationSplits
    digest: str  # of its images, by split


def _derive_variants(config: DomainsConfig) -> dict[str, DomainsConfig]:
    first = next(iter(config.rows.values()))
    overrides = config.rows | {name: [*first, *changes] for name, changes in config.ablations.items()}
    return {name: derive_config(config, changes) for name, changes in overrides.items()}


def _load_data(loader: DataLoader, config: DomainsConfig) -> list[_Dataset]:
    root = Path(config.data.root or "")
    if not config.data.root or not (directories := sorted(root.glob("[!.]*/"))):
        raise O2PError(f"data.root is {config.data.root}; set it to a directory with one dataset in each subdirectory")
    datasets = []
    for directory in directories:
        one = replace(config, data=replace(config.data, root=str(directory)))
        splits = load_splits(DataLoader(one, loader.store, loader.compute, loader.dry_run), one)
        digests = [list(map(loader.get_image_digest, records)) for records in (splits.train, splits.test)]
        datasets.append(_Dataset(splits.name.partition(":")[0], splits, compute_short_digest(digests)))
    for variant in _derive_variants(config).values():
        loader.prepare_backbone(build_backbone(variant))
    ids = (
        [f"{one.name}/{record.id}" for one in datasets for record in getattr(one.splits, name)]
        for name in ("train", "test")
    )
    loader.record_split_ids(", ".join(dataset.name for dataset in datasets), *ids)
    return datasets


def _plan_jobs(graph: JobGraph, config: DomainsConfig, datasets: list[_Dataset]) -> ReportBuilder:
    variants, plans, counts = _derive_variants(config), [], []
    for dataset in datasets:
        for record in dataset.splits.test:
            graph.add_job(check_record, record, None)
    for dataset in datasets:
        splits = replace(dataset.splits, test=[])
        plans.append([plan_model(graph, variant, splits) for variant in variants.values()])
        models, backbones = [plan.model for plan in plans[-1]], list(map(build_backbone, variants.values()))
        counts.append([graph.add_job(score_models, record, models, backbones) for record in dataset.splits.test])
    return partial(_build_report, config, datasets, [one[0] for one in plans], counts)


def _build_report(
    config: DomainsConfig, datasets: list[_Dataset], defaults: list[ModelPlan], counts: list[list[Shard]]
) -> Report:
    names, scores = [*config.rows, *config.ablations], {}
    for dataset, shards in zip(datasets, counts, strict=True):
        by_variant = np.stack([shard["counts"] for shard in shards], axis=1)
        scores[dataset.name] = dict(zip(names, map(BootstrapEstimate.from_counts, by_variant), strict=True))
    scores[_MEAN] = {name: BootstrapEstimate.average([one[name] for one in scores.values()]) for name in names}
    table = _build_score_table(config, datasets, scores)
    for dataset, plan in zip(datasets, defaults, strict=True):
        if plan.pixels:
            selection = read_selection(plan.pixels)[0]
            stages = [*selection.sources, *["regions"] * (selection.region_weight > 0)]
            table.notes.append(f"{dataset.splits.name}. Cross-validation selected {', '.join(stages)}.")
    return Report([table, *[_build_ablation_table(config, scores)] * bool(config.ablations)])


def _build_score_table(config: DomainsConfig, datasets: list[_Dataset], scores: _Scores) -> Table:
    frame = pd.DataFrame({"dataset": list(scores)})
    for name in config.rows:
        frame[name] = [one[name].value for one in scores.values()]
        frame[f"{name}, 95% interval"] = [one[name].format_interval() for one in scores.values()]
    by_digest = {entry.digest: entry.scores for entry in config.published.datasets.values()}
    baselines = pd.DataFrame([by_digest.get(dataset.digest, {}) for dataset in datasets])
    for name, column in baselines.items():
        frame[name] = [*column, column.mean(skipna=False)]
    return Table("Mean IoU", frame, [INTERVAL_NOTE, *[config.published.note] * (not baselines.empty)])


def _build_ablation_table(config: DomainsConfig, scores: _Scores) -> Table:
    first, rows = next(iter(config.rows)), []
    notes = [f"The mean IoU of the row {first!r} minus that without the component, with paired 95% intervals."]
    for component in config.ablations:
        gains = {dataset: one[first] - one[component] for dataset, one in scores.items()}
        rows.append([component, *(gain.format_difference() for gain in gains.values())])
        if names := [
            name
            for name, gain in gains.items()
            if name != _MEAN and not compute_confidence_interval(gain.samples)[0] > 0
        ]:
            notes.append(f"The {component} add nothing measurable on {', '.join(names)}.")
    return Table("What each component adds", pd.DataFrame(rows, columns=["component", *scores]), notes, "components")


EXPERIMENT = Experiment(_load_data, _plan_jobs, ("components.csv",))
