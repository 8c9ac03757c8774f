"""Stages that measure one part of the method: proposal quality, superpixel distortion and the effect of projection."""

from collections.abc import Sequence

import numpy as np

from o2p.datasets.records import ImageRecord
from o2p.descriptors.region_descriptors import Features
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.inference.greedy import GreedyInference
from o2p.pipelines.segmentation.descriptors import plan_object_descriptors
from o2p.pipelines.segmentation.model import read_model
from o2p.pipelines.segmentation.patch_features import read_feature_maps
from o2p.pipelines.segmentation.prediction import count_overlaps
from o2p.pipelines.segmentation.projection import project_descriptors
from o2p.pipelines.segmentation.proposals import ImageArtifacts, read_proposal_set, read_regions
from o2p.pipelines.segmentation.timing import measure_seconds
from o2p.proposals.proposal_set import ProposalSet
from o2p.proposals.superpixels import compute_intersection_superpixels, compute_slic_superpixels
from o2p.registry import Extension
from o2p.structures.regions import Regions

MIN_ORACLE_OVERLAP = 0.2  # a worse match lowers the oracles' scores


def plan_proposal_quality(
    graph: JobGraph, images: Sequence[ImageArtifacts], proposal_counts: list[int], inference: GreedyInference
) -> list[Shard]:
    """Add `measure_proposal_quality` of each of `images`, and return the shards."""
    return [
        graph.add_job(measure_proposal_quality, image.record, image.proposals, proposal_counts, inference)
        for image in images
    ]


@define_stage("quality", 1)
def measure_proposal_quality(
    record: ImageRecord, proposals: Shard, proposal_counts: list[int], inference: GreedyInference
) -> Arrays:
    """For each of `proposal_counts`, return each object's `best` IoU and the overlap counts of two oracles.

    `pasted` labels each object's best proposal, and `inferred` gives the true overlaps to `inference` as scores.
    """
    regions, (_, ground_truth) = read_regions(proposals), record.read_working_pair()
    all_overlaps = ground_truth.compute_overlaps(regions)
    best, pasted, inferred = [], [], []
    for count in proposal_counts:
        top_regions, overlaps = regions[:count], all_overlaps[:count]
        best.append(overlaps.max(axis=0, initial=0))
        labels = np.zeros(regions.members.shape[1], np.uint8)
        for index in np.argsort(best[-1]):
            if best[-1][index] > MIN_ORACLE_OVERLAP:
                labels[top_regions.members[overlaps[:, index].argmax()]] = ground_truth.class_ids[index]
        pasted.append(count_overlaps(record, labels[regions.superpixels]))
        scores = ground_truth.reduce_overlaps_by_class(overlaps, record.class_count - 1)
        inferred.append(count_overlaps(record, inference.predict_labels(top_regions, scores, MIN_ORACLE_OVERLAP)))
    return {"best": np.array(best), "pasted": np.array(pasted), "inferred": np.array(inferred)}


def plan_scores_with_true_masks(
    graph: JobGraph, images: Sequence[ImageArtifacts], descriptors: Sequence[Shard], model: Shard, features: Features
) -> list[Shard]:
    """Add `score_with_true_masks` of each of `images`, with its proposals' `descriptors`, and return the shards."""
    inputs = zip(images, descriptors, plan_object_descriptors(graph, features, images), strict=True)
    return [graph.add_job(score_with_true_masks, *shards, model, features.extensions) for shards in inputs]


@define_stage("quality", 1)
def score_with_true_masks(
    image: ImageArtifacts, descriptors: Shard, objects: Shard, model: Shard, _extensions: tuple[Extension, ...]
) -> Arrays:
    """Return the overlap `counts` of a `model` with the greedy rule, if the `objects` of `image` are proposals too."""
    loaded, regions = read_model(model), read_regions(image.proposals)
    masks = image.record.read_working_pair()[1].snap_nonempty_objects(regions.superpixels)
    scores = loaded.score_descriptors(np.vstack([descriptors["rows"], objects["rows"][: len(masks)]]))
    proposals = ProposalSet.from_ranks(Regions(regions.superpixels, np.vstack([regions.members, masks.members])))
    return {"counts": count_overlaps(image.record, loaded.infer_labels(proposals, scores))}


@define_stage("distortion", 2)
def measure_superpixel_distortion(record: ImageRecord, proposals: Shard) -> Arrays:
    """For each superpixel method, return its `count` and the IoU of `objects` and `proposals` once snapped to it."""
    regions, (image, ground_truth) = read_regions(proposals), record.read_working_pair()
    methods = {
        "k-means": compute_slic_superpixels(image),
        "merged intersections of the proposals": compute_intersection_superpixels(image, regions),
        "contour hierarchy": regions.superpixels,
    }
    arrays = {}
    for name, superpixels in methods.items():
        snapped_objects = ground_truth.snap_objects(superpixels)
        arrays[f"{name}/count"] = superpixels.max() + 1
        arrays[f"{name}/objects"] = ground_truth.compute_sparse_overlaps(snapped_objects).diagonal()
        arrays[f"{name}/proposals"] = regions.snap_to_superpixels(superpixels).compute_overlaps(regions).diagonal()
    return arrays


@define_stage("projected", 1)
def score_by_projection(
    image: ImageArtifacts,
    descriptors: Shard,
    model: Shard,
    regressors: Shard,
    bases: list[Shard],
    _extensions: tuple[Extension, ...],
) -> Arrays:
    """Score a test `image` by projecting its `descriptors`, and compare with the `model`'s unprojected weights.

    Returns its overlap `counts`, the largest score `difference`, and `seconds` without and with projection.
    """
    loaded, rows, projected = read_model(model), descriptors["rows"], regressors.read()

    def compute_scores() -> np.ndarray:
        return project_descriptors(rows, bases) @ projected["weights"].T + projected["offsets"]

    scores, is_trained = compute_scores(), np.isfinite(loaded.offsets)
    labels = loaded.infer_labels(read_proposal_set(image.proposals), scores, read_feature_maps(image.patch_features))
    return {
        "counts": count_overlaps(image.record, labels),
        "difference": np.abs(scores[:, is_trained] - loaded.score_descriptors(rows)[:, is_trained]).max(initial=0),
        "seconds": [measure_seconds(loaded.score_descriptors, rows), measure_seconds(compute_scores)],
    }
