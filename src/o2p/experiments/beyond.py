"""What each option adds to the paper's method, at what cost, and how the recipes score on few training images."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from o2p.config.loading import derive_config
from o2p.config.schemas import BeyondConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.inference.greedy import GreedyInference
from o2p.pipelines.boxed_images import NoBoxesError, add_boxed_images
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.feature_config import build_backbone
from o2p.pipelines.sampling import clip_curve_points, sample_indices
from o2p.pipelines.segmentation.diagnostics import plan_proposal_quality
from o2p.pipelines.segmentation.plan import SegmentationPlan, plan_segmentation
from o2p.pipelines.segmentation.prediction import plan_scores, predict_with_probe, read_counts
from o2p.pipelines.segmentation.timing import time_models
from o2p.pipelines.splits import SegmentationSplits, load_splits
from o2p.reporting.claims import INTERVAL_NOTE, BootstrapEstimate
from o2p.reporting.report import Report
from o2p.reporting.tables import Table
from o2p.reporting.visualization import plot_curves

_PROBE = "linear probe on the learned features"
_RECIPES = ("classic", "deep")

type _Variant = tuple[BeyondConfig, SegmentationSplits]


@dataclass(frozen=True)
class _Variants:
    splits: SegmentationSplits
    rows: dict[str, _Variant]
    recipes: dict[str, _Variant]


@dataclass(frozen=True)
class _Plan:
    rows: dict[str, SegmentationPlan]
    quality: dict[str, list[Shard]]
    image_counts: list[int]
    curves: dict[str, list[list[Shard]]]  # by method, the scores at each of `image_counts`
    probe: Shard
    times: Shard


def _load_data(loader: DataLoader, config: BeyondConfig) -> _Variants:
    splits = load_splits(loader, config)

    def load_variant(overrides: list[str]) -> _Variant:
        derived = derive_config(config, overrides)
        loader.prepare_backbone(build_backbone(derived))
        return derived, add_boxed_images(loader, derived.boxes, splits)

    rows = {}
    for name, overrides in config.rows.items():
        try:
            rows[name] = load_variant(overrides)
        except NoBoxesError:
            loader.add_note(
                "This copy of the data has no images with boxes alone, so the rows with boxes are left out."
            )
    return _Variants(splits, rows, {name: load_variant([f"recipe={name}"]) for name in _RECIPES})


def _plan_jobs(graph: JobGraph, config: BeyondConfig, variants: _Variants) -> ReportBuilder:
    rows = {name: plan_segmentation(graph, *variant) for name, variant in variants.rows.items()}
    train, test = variants.splits.train, variants.splits.test
    curves: dict[str, list[list[Shard]]] = {name: [] for name in (*_RECIPES, _PROBE)}
    image_counts, plans = clip_curve_points(config.study.images, len(train)), {}
    for count in image_counts:
        subset = [train[index] for index in sample_indices(len(train), count, config.seed)]
        for name, (recipe_config, splits) in variants.recipes.items():
            plans[name] = plan_segmentation(graph, recipe_config, replace(splits, train=subset))
            curves[name].append(plans[name].scores)
        images = plans["deep"].proposals.test
        curves[_PROBE].append(plan_scores(graph, test, [graph.add_job(predict_with_probe, one) for one in images]))
    quality = {
        name: plan_proposal_quality(graph, row.proposals.test, [row.training.spec.proposal_count], GreedyInference())
        for name, row in rows.items()
    }
    timed_images = [record.image for record in test[: config.study.timed_images]]
    models, deep = [row.model for row in rows.values()], plans["deep"]
    times = graph.add_job(time_models, timed_images, models, deep.training.model)
    patch_features = deep.proposals.test[0].patch_features
    assert patch_features
    plan = _Plan(rows, quality, image_counts, curves, patch_features.probe, times)
    return partial(_build_report, variants.splits.name, len(timed_images), plan)


def _estimate_mean_iou(scores: list[Shard]) -> BootstrapEstimate:
    return BootstrapEstimate.from_counts(read_counts(scores))


def _build_report(title: str, timed_count: int, plan: _Plan) -> Report:
    curves = {name: list(map(_estimate_mean_iou, points)) for name, points in plan.curves.items()}
    values = {name: [estimate.value for estimate in curve] for name, curve in curves.items()}
    gains = [(deep - probe).format_difference() for deep, probe in zip(curves["deep"], curves[_PROBE], strict=True)]
    frame = pd.DataFrame({"training images": plan.image_counts, **values, "deep against the probe": gains})
    note = "Mean IoU. Everything is trained again at each size, the proposal generator too, on one seeded draw."
    return Report(
        [
            _build_variant_table(title, timed_count, plan, curves[_PROBE][-1]),
            Table("Few training images", frame, [note], "images"),
        ],
        {"images": plot_curves(plan.image_counts, values, "training images", "mean IoU")},
    )


def _build_variant_table(title: str, timed_count: int, plan: _Plan, probe_score: BootstrapEstimate) -> Table:
    scores = {name: _estimate_mean_iou(row.scores) for name, row in plan.rows.items()} | {_PROBE: probe_score}
    first_score = next(iter(scores.values()))
    learned_names = [name for name, row in plan.rows.items() if row.proposals.test[0].patch_features]
    best_ious = [
        100 * np.concatenate([shard["best"][0] for shard in shards]).mean() for shards in plan.quality.values()
    ]
    frame = pd.DataFrame(
        {
            "variant": list(scores),
            "mean IoU": [score.value for score in scores.values()],
            "95% interval": [score.format_interval() for score in scores.values()],
            "against the first row": [(score - first_score).format_difference() for score in scores.values()],
            "against the probe": [
                (score - probe_score).format_difference() if name in learned_names else ""
                for name, score in scores.items()
            ],
            "mean best IoU, %": [*best_ious, np.nan],
            "ms an image": np.rint(1000 * plan.times["seconds"]).astype(int),
        }
    )
    notes = [
        INTERVAL_NOTE,
        f"Times are on one core, from pixels to labels, the mean of {timed_count} test images. Mean best IoU "
        "is that of the proposals, over the test objects. The probe's scores are enlarged bilinearly; its penalty "
        f"({plan.probe['penalty']:g}) and class balance ({plan.probe['balance']:g}) were chosen on the training "
        "images.",
    ]
    for name, row in plan.rows.items():
        if row.proposals.boxed:
            regressors = row.training.artifacts.regressors
            notes.append(
                f"{name}: {len(row.proposals.boxed):,} more images; {regressors['rows']:,} segments, of which "
                f"{regressors['support']:,} are support vectors."
            )
    return Table(title, frame, notes)


EXPERIMENT = Experiment(_load_data, _plan_jobs, ("images.csv", "images.png"))
