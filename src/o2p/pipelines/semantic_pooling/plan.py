"""The complete job graph of semantic pooling: detect, describe, learn the classifiers, and score the test images."""

from dataclasses import dataclass

import numpy as np

from o2p.config.schemas import SemanticMKLConfig
from o2p.detection.pooling_regions import PYRAMID_REGION_NAMES
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.pipelines.segmentation.validation import check_record
from o2p.pipelines.semantic_pooling.classifiers import MKLSpec, classify_signatures, learn_classifiers
from o2p.pipelines.semantic_pooling.detection import plan_detections
from o2p.pipelines.semantic_pooling.signatures import (
    DenseHOGSpec,
    SemanticRegionSpec,
    describe_regions,
    learn_codebook,
    learn_compression,
)
from o2p.pipelines.semantic_pooling.splits import SemanticPoolingData


@dataclass(frozen=True)
class SemanticPoolingPlan:
    train_detections: list[Shard]
    test_detections: list[Shard]
    codebook: Shard
    compression: Shard
    region_spec: SemanticRegionSpec
    train_signatures: list[Shard]
    classifiers: Shard
    scores: Shard | None  # None without test images


def plan_semantic_pooling(graph: JobGraph, config: SemanticMKLConfig, data: SemanticPoolingData) -> SemanticPoolingPlan:
    """Add every stage of semantic pooling on `data` to `graph`, and return the shards."""
    vlat, train, test, compute = config.vlat, data.train.records, data.test.records, graph.compute
    for record in train + test:
        graph.add_job(check_record, record)
    train_detections, test_detections = (
        plan_detections(graph, config.detector, data.detector, records, is_training)
        for records, is_training in ((train, True), (test, False))
    )
    order = np.random.default_rng(config.seed).permutation(len(train))[: vlat.training_images]
    sample, hog_spec = [train[index].image for index in order], DenseHOGSpec(tuple(vlat.cells), vlat.step)
    codebook = graph.add_job(learn_codebook, sample, hog_spec, vlat.words, vlat.directions, config.seed, compute)
    compression = graph.add_job(learn_compression, sample, hog_spec, codebook, vlat.dims, compute)
    region_spec = SemanticRegionSpec(len(data.detector.class_names), config.regions.boxes, config.regions.margin)
    region_count = len(PYRAMID_REGION_NAMES) + region_spec.class_count
    size = 2 * region_count * vlat.dims
    train_signatures, test_signatures = (
        [
            graph.add_job(
                describe_regions, record.image, shard, region_spec, hog_spec, codebook, compression, size=size
            )
            for record, shard in zip(records, detections, strict=True)
        ]
        for records, detections in ((train, train_detections), (test, test_detections))
    )
    # The signatures, the kernels, and the copy of the kernels on which C is chosen.
    kernel_size = 4 * region_count * (len(train) ** 2 + int((~data.is_validation).sum()) ** 2)
    graph.require_memory(len(train) * size + kernel_size)
    mkl_spec = MKLSpec(tuple(config.mkl.C), config.mkl.gap, config.mkl.whitening)
    labels = data.train.labels
    classifiers = graph.add_job(learn_classifiers, train_signatures, labels, data.is_validation, mkl_spec, compute)
    scores = graph.add_job(classify_signatures, test_signatures, classifiers) if test else None
    return SemanticPoolingPlan(
        train_detections, test_detections, codebook, compression, region_spec, train_signatures, classifiers, scores
    )
