"""The `study` of a segmentation run: other recipes, a learning curve, and oracles that locate the remaining error."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from o2p.config.loading import derive_config
from o2p.config.schemas import SegmentationConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.learning.metrics import compute_class_scores
from o2p.pipelines.sampling import sample_indices
from o2p.pipelines.segmentation.diagnostics import plan_proposal_quality, plan_scores_with_true_masks
from o2p.pipelines.segmentation.plan import SegmentationPlan, plan_segmentation
from o2p.pipelines.segmentation.prediction import plan_predictions, plan_scores, read_counts
from o2p.pipelines.segmentation.training import TrainingPlan
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.claims import INTERVAL_NOTE, BootstrapEstimate
from o2p.reporting.report import Report
from o2p.reporting.tables import Table
from o2p.reporting.visualization import plot_curves

STUDY_PATTERNS = ("study.csv", "images.png")
_MAIN_RUN = "the main run"


@dataclass
class StudyPlan:
    """The score shards of each variant of the `main` run."""

    main: SegmentationPlan
    recipes: dict[str, list[Shard]] = field(default_factory=dict)
    by_image_count: dict[int, list[Shard]] = field(default_factory=dict)
    by_proposal_count: dict[int, list[Shard]] = field(default_factory=dict)
    quality: list[Shard] = field(default_factory=list)
    with_true_masks: list[Shard] = field(default_factory=list)


def plan_study(
    graph: JobGraph, config: SegmentationConfig, splits: SegmentationSplits, main: SegmentationPlan
) -> StudyPlan:
    """Add the jobs of `config.study`, which reuse those of the `main` run, and return their shards."""
    study, plan, test, training = config.study, StudyPlan(main), main.proposals.test, main.training

    def plan_variant_scores(variant: TrainingPlan) -> list[Shard]:
        return plan_scores(
            graph,
            splits.test,
            plan_predictions(
                graph, test, main.descriptors, variant.model, variant.spec.extensions, variant.spec.backbone
            ),
        )

    if not splits.has_test_labels:
        return plan
    for name, overrides in study.recipes.items():
        plan.recipes[name] = plan_segmentation(graph, derive_config(config, overrides), splits).scores
    if not training.spec.greedy or not study.analysis:
        return plan
    for count in sorted(count for count in study.images if count < len(splits.train)):
        indices = sample_indices(len(splits.train), count, config.seed)
        plan.by_image_count[count] = plan_variant_scores(training.plan_subset(graph, config, indices))
    for count in sorted(count for count in study.proposals if count < config.proposals.count):
        plan.by_proposal_count[count] = plan_variant_scores(training.plan_model_variant(graph, count))
    plan.quality = plan_proposal_quality(graph, test, [config.proposals.count], training.spec.greedy)
    plan.with_true_masks = plan_scores_with_true_masks(
        graph, test, main.descriptors, training.model, training.spec.features
    )
    return plan


def add_study(report: Report, plan: StudyPlan, train_count: int) -> None:
    """Add the executed `plan` to the `report` of a run on `train_count` images, whose first table has the IoU."""
    counts = {name: read_counts(scores) for name, scores in plan.recipes.items()}
    frame = report.tables[0].frame
    for position, (name, recipe_counts) in enumerate(counts.items(), 3):
        scores = [*compute_class_scores(recipe_counts.sum(axis=0)), BootstrapEstimate.from_counts(recipe_counts).value]
        frame.insert(position, name, pd.Series(scores))
    counts |= {f"{count:,} training images": read_counts(scores) for count, scores in plan.by_image_count.items()}
    counts |= {
        f"{count} proposals per test image": read_counts(scores) for count, scores in plan.by_proposal_count.items()
    }
    notes = [INTERVAL_NOTE]
    if plan.quality:
        counts |= {
            "oracle: the true masks are added to the proposals": read_counts(plan.with_true_masks),
            "oracle: the true overlaps replace the regressors": _read_oracle(plan.quality, "inferred"),
            "oracle: each object's best proposal gets its class": _read_oracle(plan.quality, "pasted"),
        }
        best_iou = np.concatenate([shard["best"][0] for shard in plan.quality]).mean()
        notes.append(
            "With fewer training images, the proposal generator and the PCA bases stay those of the main run. With "
            "fewer proposals, the threshold is calibrated again. The oracles read the test masks, so they are not "
            f"results. An object's best proposal has a mean IoU of {best_iou:.3f}."
        )
    if not counts:
        return
    estimates = {
        name: BootstrapEstimate.from_counts(values)
        for name, values in ({_MAIN_RUN: read_counts(plan.main.scores)} | counts).items()
    }
    rows = [
        [name, one.value, one.format_interval(), (one - estimates[_MAIN_RUN]).format_difference()]
        for name, one in estimates.items()
    ]
    columns = ["variant", "mean IoU", "95% interval", "against the main run"]
    report.tables.append(Table("Variants and oracles", pd.DataFrame(rows, columns=columns), notes, "study"))
    if plan.by_image_count:
        curve = [estimates[f"{count:,} training images"].value for count in plan.by_image_count]
        points, values = [*plan.by_image_count, train_count], [*curve, estimates[_MAIN_RUN].value]
        report.figures["images"] = plot_curves(points, {"": values}, "training images", "mean IoU")


def _read_oracle(quality: Sequence[Shard], name: str) -> np.ndarray:
    return np.array([shard[name][0] for shard in quality])
