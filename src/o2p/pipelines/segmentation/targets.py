"""The stage `targets`: each training row's overlap with the objects of each class, from masks or from boxes."""

from collections.abc import Sequence

import numpy as np

from o2p.datasets.records import ImageRecord
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.inference.box_masks import estimate_masks_from_boxes, rasterize_boxes
from o2p.pipelines.segmentation.projection import read_rows
from o2p.pipelines.segmentation.proposals import ImageArtifacts, read_proposal_set, read_regions
from o2p.structures.ground_truth import GroundTruth
from o2p.structures.regions import Regions

_POSITIVE_OVERLAP = 0.5


def plan_mask_targets(graph: JobGraph, images: Sequence[ImageArtifacts], objects: Sequence[Shard]) -> list[Shard]:
    """Add the targets of `images` that have masks, each with its `objects` shard, and return the shards."""
    pairs = zip(images, objects, strict=True)
    return [graph.add_job(compute_mask_targets, image.record, image.proposals, shard) for image, shard in pairs]


def plan_box_targets(
    graph: JobGraph, images: Sequence[ImageArtifacts], rows: Sequence[Shard], regressors: Shard | None
) -> list[Shard]:
    """Add the targets of `images` that have only boxes, and return the shards.

    With `regressors`, the scores of each image's `rows` turn its boxes into masks; without, the boxes are filled.
    """
    inputs = [(image.check, image.proposals, image.record.class_count) for image in images]
    if not regressors:
        return [graph.add_job(compute_filled_box_targets, *arguments) for arguments in inputs]
    pairs = zip(inputs, rows, strict=True)
    return [graph.add_job(compute_voted_box_targets, *arguments, shard, regressors) for arguments, shard in pairs]


@define_stage("targets", 1)
def compute_mask_targets(record: ImageRecord, proposals: Shard, objects: Shard) -> Arrays:
    """Return the arrays of `_compute_targets` for the `proposals` of `record`, followed by its `objects`."""
    arrays = _compute_targets(record.read_working_pair()[1], read_regions(proposals), record.class_count)
    object_targets = objects["targets"]
    return arrays | {
        "targets": np.vstack([arrays["targets"], object_targets]),
        "positive": np.concatenate([arrays["positive"], np.ones(len(object_targets), bool)]),
    }


@define_stage("targets", 1)
def compute_filled_box_targets(check: Shard, proposals: Shard, class_count: int) -> Arrays:
    """Return the arrays of `_compute_targets`, with each box in `check` as its object's mask."""
    regions = read_regions(proposals)
    return _compute_targets(rasterize_boxes(regions.shape, check["boxes"]), regions, class_count)


@define_stage("targets", 1)
def compute_voted_box_targets(
    check: Shard, proposals: Shard, class_count: int, rows: Shard, regressors: Shard
) -> Arrays:
    """Return the arrays of `_compute_targets`, with masks estimated by `regressors` that were trained on true masks."""
    proposal_set, scores = read_proposal_set(proposals), read_rows(rows) @ regressors["weights"].T
    ground_truth = estimate_masks_from_boxes(proposal_set, scores, check["boxes"])
    return _compute_targets(ground_truth, proposal_set.regions, class_count)


def _compute_targets(ground_truth: GroundTruth, regions: Regions, class_count: int) -> Arrays:
    """Return (regions, class_count - 1) `targets`, and `positive`, which marks each object's best region."""
    overlaps = ground_truth.compute_overlaps(regions)
    is_best = (overlaps == overlaps.max(axis=0, initial=0)) & (overlaps > _POSITIVE_OVERLAP)
    positive = (is_best & (is_best.cumsum(axis=0) == 1)).any(axis=1)
    return {
        "targets": ground_truth.reduce_overlaps_by_class(overlaps, class_count - 1),
        "positive": positive,
        "proposals": len(regions),
    }
