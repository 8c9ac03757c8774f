"""The stages `predict` and `score`: each test image's label map, and its pixel counts against the ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from o2p.datasets.records import ImageRecord
from o2p.descriptors.pixel_features import FeatureExtractor
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.features.dinov2 import Backbone
from o2p.io.backbones import load_network
from o2p.io.images import ImageSource, encode_image, encode_label_png, mask_nodata, read_image
from o2p.learning.metrics import compute_confusion_matrix, compute_overlap_counts
from o2p.pipelines.segmentation.model import read_model
from o2p.pipelines.segmentation.patch_features import PatchFeatureShards, read_feature_maps, read_patches
from o2p.pipelines.segmentation.proposals import ImageArtifacts, read_proposal_set
from o2p.registry import Extension
from o2p.structures.ground_truth import VOID
from o2p.structures.images import get_working_shape
from o2p.structures.label_format import LabelFormat
from o2p.structures.regions import resize_labels


@dataclass(frozen=True)
class RegionShards:
    """The cached inputs of one image's region stage."""

    proposals: Shard
    descriptors: Shard
    patch_features: PatchFeatureShards | None


def plan_predictions(
    graph: JobGraph,
    images: Sequence[ImageArtifacts],
    descriptors: Sequence[Shard],
    model: Shard,
    extensions: tuple[Extension, ...],
    backbone: Backbone | None = None,
) -> list[Shard]:
    """Add the label map of each of `images` from its `descriptors`, and return the shards.

    The `model` names `extensions`, and `backbone` locates its network.
    """
    return [
        graph.add_job(
            predict_labels,
            model,
            image.record.image,
            backbone,
            extensions,
            RegionShards(image.proposals, shard, image.patch_features),
        )
        for image, shard in zip(images, descriptors, strict=True)
    ]


def plan_pixel_predictions(
    graph: JobGraph,
    records: Sequence[ImageRecord],
    model: Shard,
    backbone: Backbone | None,
    extensions: tuple[Extension, ...] = (),
) -> list[Shard]:
    """Like `plan_predictions`, for a `model` that uses no regions."""
    return [graph.add_job(predict_labels, model, record.image, backbone, extensions, None) for record in records]


def plan_scores(
    graph: JobGraph,
    records: Sequence[ImageRecord],
    predictions: Sequence[Shard],
    class_indices: tuple[int, ...] | None = None,
    class_count: int = 0,
) -> list[Shard]:
    """Add the pixel counts of the `predictions` of those `records` that have masks, and return the shards.

    With `class_indices`, as in `read_test_labels`, the counts have `class_count` classes.
    """
    return [
        graph.add_job(score_prediction, record, shard, class_indices, class_count if class_indices else 0)
        for record, shard in zip(records, predictions, strict=True)
        if record.labels
    ]


@define_stage("predict", 1)
def score_descriptors(model: Shard, descriptors: Shard, _extensions: tuple[Extension, ...]) -> Arrays:
    """Return the (proposals, classes - 1) `scores` that `model` gives one image's `descriptors`."""
    return {"scores": read_model(model).score_descriptors(descriptors["rows"])}


@define_stage("predict", 2, compress=True)
def predict_labels(
    model: Shard,
    source: ImageSource,
    backbone: Backbone | None,
    _extensions: tuple[Extension, ...],
    regions: RegionShards | None,
) -> Arrays:
    """Return one image's (H, W) `labels` at full size, void where `source` has no data, and their `png` as bytes."""
    loaded, segments, shards = read_model(model), None, regions.patch_features if regions else None
    loaded = replace(loaded, backbone=backbone) if backbone and loaded.backbone else loaded
    if regions and loaded.uses_regions:
        scores = loaded.score_descriptors(regions.descriptors["rows"][: loaded.proposals])
        segments = read_proposal_set(regions.proposals).select_top(len(scores)), scores, read_feature_maps(shards)
    extractor = loaded.create_extractor(read_image(source), patches=read_patches(shards.patches) if shards else None)
    return encode_prediction(loaded.label_image(extractor, segments=segments), source, loaded.label_format)


@define_stage("predict", 1, compress=True)
def predict_with_probe(image: ImageArtifacts) -> Arrays:
    """Return the arrays of `predict_labels` from the linear probe alone."""
    maps = read_feature_maps(image.patch_features)
    assert maps
    labels = maps.predict_probe_labels(get_working_shape(image.check["shape"]))
    return encode_prediction(resize_labels(labels, image.check["shape"]), image.record.image)


def encode_prediction(labels: np.ndarray, source: ImageSource, label_format: LabelFormat | None = None) -> Arrays:
    """Return the arrays of `predict_labels` for the (H, W) `labels` of the image `source`."""
    labels = mask_nodata(labels, source)
    png = encode_image(label_format.encode_image(labels), "PNG") if label_format else encode_label_png(labels)
    return {"labels": labels, "png": np.frombuffer(png, np.uint8)}


@define_stage("score", 2)
def score_prediction(
    record: ImageRecord, prediction: Shard, class_indices: tuple[int, ...] | None, class_count: int
) -> Arrays:
    """Return the `confusion` matrix and the overlap `counts` of the label map in `prediction`.

    The classes are those of `read_test_labels`, and `class_count` replaces that of `record` unless it is 0.
    """
    expected = read_test_labels(record, class_indices)
    matrix = compute_confusion_matrix(expected, prediction["labels"], class_count or record.class_count)
    return {"confusion": matrix, "counts": compute_overlap_counts(matrix)}


@define_stage("score", 1)
def score_models(record: ImageRecord, models: list[Shard], backbones: list[Backbone | None]) -> Arrays:
    """Return the (models, 2, classes) overlap `counts` of `record`. Models with equal `backbones` share features."""
    image, counts = read_image(record.image), []
    extractors = {backbone: FeatureExtractor(image, partial(load_network, backbone)) for backbone in backbones}
    for model, backbone in zip(models, backbones, strict=True):
        counts.append(count_overlaps(record, read_model(model).label_image(extractors[backbone])))
    return {"counts": np.array(counts)}


def count_overlaps(record: ImageRecord, labels: np.ndarray) -> np.ndarray:
    """Return the (2, classes) intersections and unions of `labels`, resized if needed, with the mask of `record`."""
    expected = record.read_labels()
    return compute_overlap_counts(
        compute_confusion_matrix(expected, resize_labels(labels, expected.shape), record.class_count)
    )


def read_test_labels(record: ImageRecord, class_indices: tuple[int, ...] | None = None) -> np.ndarray:
    """Return the (H, W) uint8 class mask of `record`, with class i renumbered to `class_indices[i]` if given."""
    labels = record.read_labels()
    if class_indices is None:
        return labels
    return np.array([*class_indices, *[VOID] * (VOID + 1 - len(class_indices))], np.uint8)[labels]


def read_counts(scores: Sequence[Shard]) -> np.ndarray:
    """Return the (images, 2, classes) overlap counts in `scores` shards."""
    return np.array([shard["counts"] for shard in scores])
