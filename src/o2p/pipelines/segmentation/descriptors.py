"""The stages `objects` and `descriptors`: fused descriptors of ground-truth masks and of proposals."""

from collections.abc import Sequence

import numpy as np

from o2p.config.schemas import TrainingRunConfig
from o2p.config.sections import ComputeConfig
from o2p.datasets.records import ImageRecord
from o2p.descriptors.region_descriptors import Features, compute_fused_descriptors
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.limits import parse_size
from o2p.engine.store import Arrays, Shard
from o2p.io.images import ImageSource, read_working_image
from o2p.pipelines.feature_config import build_features
from o2p.pipelines.segmentation.patch_features import PatchFeatureShards, read_feature_maps
from o2p.pipelines.segmentation.proposals import ImageArtifacts, read_regions
from o2p.pipelines.splits import SegmentationSplits

MASKS_PER_IMAGE = 6  # for size estimates; it includes mirror images, and VOC has 2.2 to 2.9 objects per image


def plan_object_descriptors(graph: JobGraph, features: Features, images: Sequence[ImageArtifacts]) -> list[Shard]:
    """Add a job that describes the ground-truth masks of each of `images`, and return the shards."""
    size = 2 * MASKS_PER_IMAGE * sum(features.get_dims().values())
    return [graph.add_job(describe_objects, image.record, *_get_inputs(image, features), size=size) for image in images]


def plan_descriptors(
    graph: JobGraph,
    config: TrainingRunConfig,
    splits: SegmentationSplits,
    images: Sequence[ImageArtifacts],
    persist: bool = True,
) -> list[Shard]:
    """Return `plan_described_images` of `images`, for a training run of `config` on `splits`."""
    features, image_count = build_features(config.features), len(splits.train) + len(splits.test)
    return plan_described_images(graph, config.compute, features, config.proposals.count, images, image_count, persist)


def plan_described_images(
    graph: JobGraph,
    compute: ComputeConfig,
    features: Features,
    proposal_count: int,
    images: Sequence[ImageArtifacts],
    total_count: int,
    persist: bool = True,
) -> list[Shard]:
    """Return a shard of unprojected proposal descriptors for each of `images`.

    They are stored only with `persist`, and if those of `total_count` images fit in `compute.descriptor_cache`.
    """
    size = 2 * proposal_count * sum(features.get_dims().values())
    persist &= size * total_count <= parse_size("compute.descriptor_cache", compute.descriptor_cache)
    return [
        graph.add_job(describe_proposals, image.record.image, *_get_inputs(image, features), size=size, persist=persist)
        for image in images
    ]


def _get_inputs(image: ImageArtifacts, features: Features) -> tuple[Shard, Features, PatchFeatureShards | None]:
    return image.proposals, features, image.patch_features if features.learned else None


@define_stage("objects", 1)
def describe_objects(
    record: ImageRecord, proposals: Shard, features: Features, patch_features: PatchFeatureShards | None
) -> Arrays:
    """Return the `rows` and `targets` of the objects of `record` as superpixel sets, then of their mirror images."""
    (image, ground_truth), maps = record.read_working_pair(), read_feature_maps(patch_features)
    objects = ground_truth.snap_objects(read_regions(proposals).superpixels)
    objects = objects[objects.compute_areas() > 0]  # an object can be too small to cover a superpixel
    views = [(image, objects, maps), (image[:, ::-1], objects.flip_columns(), maps and maps.flip_horizontally())]
    return {
        "rows": np.vstack([compute_fused_descriptors(view, regions, features, maps) for view, regions, maps in views]),
        "targets": np.tile(
            ground_truth.reduce_overlaps_by_class(ground_truth.compute_overlaps(objects), record.class_count - 1),
            (2, 1),
        ),
    }


@define_stage("descriptors", 2)
def describe_proposals(
    image: ImageSource, proposals: Shard, features: Features, patch_features: PatchFeatureShards | None
) -> Arrays:
    """Return the (proposals, fused dims) float16 `rows` of `image`."""
    pixels, maps = read_working_image(image), read_feature_maps(patch_features)
    return {"rows": compute_fused_descriptors(pixels, read_regions(proposals), features, maps)}
