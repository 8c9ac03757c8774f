"""The paper's smaller claims, each as one change to the main segmentation run."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from o2p.config.schemas import AblationsConfig
from o2p.config.sections import DEFAULT_PCA_DIMS
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.experiments.published_data import is_complete_voc
from o2p.pipelines.boxed_images import load_training_splits
from o2p.pipelines.sampling import clip_curve_points, sample_indices
from o2p.pipelines.segmentation.diagnostics import measure_superpixel_distortion, score_by_projection
from o2p.pipelines.segmentation.plan import plan_segmentation
from o2p.pipelines.segmentation.prediction import plan_predictions, plan_scores, read_counts
from o2p.pipelines.segmentation.timing import time_warm_start
from o2p.pipelines.segmentation.training import TrainingPlan, plan_training
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.claims import (
    INTERVAL_NOTE,
    BootstrapEstimate,
    build_bound_claim,
    build_difference_claim,
    build_speedup_claim,
)
from o2p.reporting.report import Report
from o2p.reporting.tables import Table
from o2p.reporting.visualization import plot_curves

_PUBLISHED_WARM_START_SPEEDUP = 1.5, 4.0
_MAX_SCORE_DIFFERENCE = 0.005


def _estimate_mean_iou(scores: list[Shard]) -> BootstrapEstimate:
    return BootstrapEstimate.from_counts(read_counts(scores))


class _Ablations:
    """The constructor plans every variant, and `build_report` reads their shards."""

    def __init__(self, graph: JobGraph, config: AblationsConfig, splits: SegmentationSplits) -> None:
        self.graph, self.config, self.splits = graph, config, splits
        self.main = plan_segmentation(graph, config, splits)
        study, training, test = config.study, self.main.training, self.main.proposals.test

        self.pca_variants = {}
        full_dims = dict.fromkeys(config.features.descriptors, DEFAULT_PCA_DIMS) | config.pca.dims
        for fraction in study.pca_shares:
            dims = {name: max(1, round(fraction * count)) for name, count in full_dims.items()}
            for centred in (False, True):
                variant = self._plan_training(replace(config, pca=replace(config.pca, dims=dims, centred=centred)))
                self.pca_variants[fraction, centred] = variant.artifacts.regressors, self._plan_scores(variant)
        chunked = self._plan_training(replace(config, train=replace(config.train, chunks=study.chunks)))
        self.chunked_scores = self._plan_scores(chunked)
        self.scores_by_images = {
            count: self._plan_scores(self._plan_training(config, count))
            for count in clip_curve_points(study.images, len(splits.train))
        }
        self.scores_by_proposals = {
            count: self._plan_scores(training.plan_model_variant(graph, count))
            for count in clip_curve_points(study.proposals, config.proposals.count)
        }
        model_inputs = training.model, training.artifacts.regressors, training.artifacts.bases
        self.projected = [
            graph.add_job(score_by_projection, image, descriptors, *model_inputs, training.spec.extensions)
            for image, descriptors in zip(test, self.main.descriptors, strict=True)
        ]
        self.distortion = [
            graph.add_job(measure_superpixel_distortion, image.record, image.proposals) for image in test
        ]
        self.solve_times = graph.add_job(time_warm_start, chunked.images, chunked.trainer)

    def _plan_training(self, config: AblationsConfig, image_count: int | None = None) -> TrainingPlan:
        proposals = self.main.proposals
        train = [proposals.train[index] for index in sample_indices(len(proposals.train), image_count, config.seed)]
        return plan_training(self.graph, config, self.splits, replace(proposals, train=train))

    def _plan_scores(self, training: TrainingPlan) -> list[Shard]:
        test = self.main.proposals.test
        return plan_scores(
            self.graph,
            self.splits.test,
            plan_predictions(self.graph, test, self.main.descriptors, training.model, training.spec.extensions),
        )

    def build_report(self) -> Report:
        """Return the tables, curves and claims of all the variants."""
        main, fractions = _estimate_mean_iou(self.main.scores), self.config.study.pca_shares
        dims = {key: regressors["weights"].shape[1] for key, (regressors, _) in self.pca_variants.items()}
        pca = {key: _estimate_mean_iou(scores) for key, (_, scores) in self.pca_variants.items()}
        by_proposals, by_images = (
            {count: _estimate_mean_iou(scores) for count, scores in curve.items()}
            for curve in (self.scores_by_proposals, self.scores_by_images)
        )
        estimates = {
            "the main run": main,
            **{f"{'centred' if key[1] else 'non-centred'} PCA, {dims[key]:,} dims": pca[key] for key in pca},
            f"mining in {self.config.study.chunks} chunks": _estimate_mean_iou(self.chunked_scores),
            "test rows projected, not weights mapped back": _estimate_mean_iou(self.projected),
            **{f"{count} proposals a test image": estimate for count, estimate in by_proposals.items()},
            **{f"{count} training images": estimate for count, estimate in by_images.items()},
        }
        frame = pd.DataFrame(
            [
                [name, estimate.value, estimate.format_interval(), (estimate - main).format_difference()]
                for name, estimate in estimates.items()
            ],
            columns=["variant", "mean IoU", "95% interval", "against the main run"],
        )
        note = (
            f"{INTERVAL_NOTE} With fewer proposals, the regressors stay and the threshold is set again. With fewer "
            "training images, the proposal generator is still the one trained on all of them."
        )
        pca_curves = {
            name: [pca[fraction, centred].value for fraction in fractions]
            for name, centred in (("non-centred", False), ("centred", True))
        }
        figures = {
            "pca": plot_curves([dims[fraction, False] for fraction in fractions], pca_curves, "dims", "mean IoU")
        }
        for name, label, curve in (
            ("proposals", "proposals an image", by_proposals),
            ("images", "training images", by_images),
        ):
            figures[name] = plot_curves(list(curve), {"": [point.value for point in curve.values()]}, label, "mean IoU")
        time_table, time_claims = self._build_time_table()
        claims = [
            build_difference_claim(
                f"Non-centred PCA beats centred at {dims[fraction, False]:,} dims",
                self.config.published.non_centred_gain,
                pca[fraction, False] - pca[fraction, True],
            )
            for fraction in fractions
        ]
        is_judged = is_complete_voc(self.config.data, len(self.splits.train), len(self.splits.test))
        tables = [Table(self.splits.name, frame, [note]), time_table, self._build_distortion_table()]
        return Report(tables, figures, claims=claims + time_claims if is_judged else [])

    def _build_time_table(self) -> tuple[Table, list[dict[str, Any]]]:
        warm, cold = (self.solve_times[name][1:].sum() for name in ("warm", "cold"))
        images = [shard.read() for shard in self.projected]
        mapped, projected = np.mean([image["seconds"] for image in images], axis=0)
        difference = max(image["difference"] for image in images)
        frame = pd.DataFrame(
            [
                ["mining's solves after the first, warm against cold start", warm, cold, cold / warm],
                ["scoring an image, weights mapped back against rows projected", mapped, projected, projected / mapped],
            ],
            columns=["step", "s", "s, the other way", "ratio"],
        )
        claims = [
            build_speedup_claim("A warm start trains faster", _PUBLISHED_WARM_START_SPEEDUP, cold / warm),
            build_bound_claim(
                "Weights mapped back score alike, with no projection",
                (None, _MAX_SCORE_DIFFERENCE),
                difference,
                note="The largest difference in score. The bound is ours, and allows for float16 rows.",
            ),
        ]
        return Table("Times on one core", frame, [], "times", 3), claims

    def _build_distortion_table(self) -> Table:
        images = [shard.read() for shard in self.distortion]
        rows = [
            {
                "superpixels": method,
                "an image": round(np.mean([image[f"{method}/count"] for image in images])),
                "ground-truth masks": np.concatenate([image[f"{method}/objects"] for image in images]).mean(),
                "proposals": np.concatenate([image[f"{method}/proposals"] for image in images]).mean(),
            }
            for method in dict.fromkeys(name.partition("/")[0] for name in images[0])
        ]
        note = (
            "The mean IoU of a mask with its nearest set of superpixels. The proposals are made of the contour "
            "hierarchy's superpixels, so those, and the proposals' own intersections, keep them whole by construction."
        )
        return Table("Distortion by superpixels", pd.DataFrame(rows), [note], "superpixels", 3)


def _plan_jobs(graph: JobGraph, config: AblationsConfig, splits: SegmentationSplits) -> ReportBuilder:
    return _Ablations(graph, config, splits).build_report


EXPERIMENT = Experiment(
    load_training_splits,
    _plan_jobs,
    ("images.png", "pca.png", "proposals.png", "superpixels.csv", "times.csv"),
)
