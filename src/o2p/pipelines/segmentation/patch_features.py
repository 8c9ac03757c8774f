"""The stages `patches` and `probe`: each image's learned features, and the linear maps that are fitted on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from o2p.datasets.records import ImageRecord
from o2p.descriptors.feature_maps import REDUCED_PATCH_DIMS, FeatureMaps, LinearProbeHead, compute_patch_weights
from o2p.descriptors.pixel_features import compute_fine_tokens
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.features.dinov2 import Backbone, PatchFeatures
from o2p.io.backbones import load_network
from o2p.io.images import ImageSource, read_image
from o2p.learning.pca import PCABasis
from o2p.learning.probe import fit_tuned_probes

_PATCH_BYTES_PER_DIM = 6000  # of one image
_MAX_SAMPLE_COUNT = 250_000  # approximate; patches that train the probe
_SAMPLING_PROBABILITIES = 0.25, 0.75  # of a background patch and of an object patch
_BIAS_COLUMN = 10  # large, so that the penalty hardly affects the bias


@dataclass(frozen=True)
class PatchFeatureShards:
    """An image's learned features. A training image has a `fold`, which selects a probe that did not train on it."""

    patches: Shard
    probe: Shard
    fold: int | None


def plan_patch_features(
    graph: JobGraph, records: Sequence[ImageRecord], backbone: Backbone, train_count: int, fold_count: int, seed: int
) -> list[PatchFeatureShards]:
    """Add the jobs for the features of `records`, of which the first `train_count` train the probe."""
    patches = plan_patch_extraction(graph, records, backbone)
    probe = graph.add_job(fit_probe, records[:train_count], patches[:train_count], fold_count, seed)
    return [
        PatchFeatureShards(shard, probe, index % fold_count if index < train_count else None)
        for index, shard in enumerate(patches)
    ]


def plan_patch_extraction(graph: JobGraph, records: Sequence[ImageRecord], backbone: Backbone) -> list[Shard]:
    """Add the tokens that `backbone` gives each of `records`, and return the shards."""
    size = _PATCH_BYTES_PER_DIM * backbone.dims
    return [graph.add_job(extract_patches, record.image, backbone, size=size) for record in records]


def plan_fine_patch_extraction(graph: JobGraph, records: Sequence[ImageRecord], backbone: Backbone) -> list[Shard]:
    """Like `plan_patch_extraction`, at twice the resolution."""
    size = 4 * _PATCH_BYTES_PER_DIM * backbone.dims
    return [graph.add_job(extract_fine_patches, record.image, backbone, size=size) for record in records]


@define_stage("patches", 2)
def extract_patches(image: ImageSource, backbone: Backbone) -> Arrays:
    """Return the `layers` and `cls_token` of the `PatchFeatures` of `image`."""
    patches = load_network(backbone).extract_features(read_image(image))
    return {"layers": patches.layers, "cls_token": patches.cls_token}


@define_stage("patches", 1)
def extract_fine_patches(image: ImageSource, backbone: Backbone) -> Arrays:
    """Return the `layers` of `compute_fine_tokens` for `image`."""
    return {"layers": compute_fine_tokens(load_network(backbone), read_image(image))}


def read_patches(patches: Shard) -> PatchFeatures:
    """Return the tokens in a shard of `extract_patches`."""
    return PatchFeatures(**patches.read())


@define_stage("probe", 1)
def fit_probe(records: list[ImageRecord], patches: list[Shard], fold_count: int, seed: int) -> Arrays:
    """Return the PCA reduction of the `patches` of `records`, and a linear probe per fold followed by one on all."""
    rng, fraction = np.random.default_rng(seed), _MAX_SAMPLE_COUNT / (600 * len(records))
    samples = (_sample_patches(*pair, fraction, rng) for pair in zip(records, patches, strict=True))
    features, class_weights = zip(*samples, strict=True)
    image_indices = np.repeat(np.arange(len(features)), list(map(len, features)))
    basis = PCABasis.fit(features, features[0].shape[1], centred=True)
    design = np.full((len(image_indices), len(basis.components) + 1), _BIAS_COLUMN, np.float32)
    np.concatenate([basis.project_rows(image) for image in features], out=design[:, :-1])
    weights, penalty, balance = fit_tuned_probes(design, np.vstack(class_weights), image_indices, fold_count)
    components = np.zeros((REDUCED_PATCH_DIMS, len(basis.mean)), np.float32)
    leading = basis.components[:REDUCED_PATCH_DIMS]
    components[: len(leading)] = leading / np.sqrt(np.mean(design[:, : len(leading)] ** 2) * len(leading))
    return {
        "mean": basis.mean,
        "components": components,
        "weights": weights[..., :-1] @ basis.components,
        "bias": weights[..., -1] * _BIAS_COLUMN,
        "penalty": penalty,
        "balance": balance,
    }


def _sample_patches(
    record: ImageRecord, patches: Shard, fraction: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return sampled patch features, and each one's class fractions divided by its sampling probability."""
    grid, labels = read_patches(patches).grid, record.read_working_pair()[1].labels
    weights = compute_patch_weights(np.minimum(labels, record.class_count), record.class_count + 1, grid.shape)[:-1].T
    weights *= len(weights) / labels.size
    is_object = weights[:, 1:].sum(axis=1) > 0.01
    probability = np.minimum(fraction * np.take(_SAMPLING_PROBABILITIES, is_object), 1).astype(np.float32)
    is_sampled = rng.random(len(probability)) < probability
    return grid.reshape(-1, grid.shape[2])[is_sampled], (weights / probability[:, None])[is_sampled]


@lru_cache(8)
def read_probe_head(probe: Shard, fold: int | None = None) -> LinearProbeHead:
    """Return the head in a `probe` shard that did not train on `fold`; with None, the one trained on all images."""
    arrays, index = probe.read(), -1 if fold is None else fold
    return LinearProbeHead(arrays["mean"], arrays["components"], arrays["weights"][index], arrays["bias"][index])


def read_feature_maps(shards: PatchFeatureShards | None) -> FeatureMaps | None:
    """Return the feature maps of an image's `shards`, or None if it has no learned features."""
    if not shards:
        return None
    return read_probe_head(shards.probe, shards.fold).compute_feature_maps(read_patches(shards.patches))
