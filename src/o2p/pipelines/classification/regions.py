"""The stages that describe and classify ground-truth regions, for Tables 1 and 2."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from o2p.datasets.records import ImageRecord
from o2p.descriptors.baselines import (
    CODEBOOK_SIZE,
    compute_grey_and_colour_sift,
    compute_region_hogs,
    compute_svr_segm_histograms,
    split_svr_segm_histograms,
)
from o2p.descriptors.region_descriptors import Features, describe, fuse_descriptors, pool_dense_descriptors
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.features.local_descriptors import compute_dense_sift
from o2p.io.images import ImageSource, read_working_image
from o2p.learning.metrics import compute_accuracy_counts
from o2p.learning.svm import (
    compute_chi2_kernel,
    compute_decision_values,
    compute_gram_matrix,
    select_c,
)
from o2p.pipelines.segmentation.proposals import read_regions
from o2p.pooling.normalisation import normalize_l2, normalize_power
from o2p.structures.ground_truth import GroundTruth
from o2p.structures.regions import Regions

MASK_TYPES = ("exact", "superpixels")
_CODEBOOK_NAMES = ("grey", "colour")
_CODEBOOK_IMAGE_COUNT, _CODEBOOK_SAMPLE_COUNT = 50, 40_000
_OBJECT_BATCH_SIZE = 256  # bounds the (objects, H, W) masks in memory


@dataclass(frozen=True)
class RegionSVMSpec:
    variant: str
    mask_type: str
    C: tuple[float, ...]  # cross-validation on the training images chooses one
    fold_count: int
    chi2: bool = False


def plan_codebooks(graph: JobGraph, records: Sequence[ImageRecord], seed: int) -> list[Shard]:
    """Add and return the SVR-SEGM baseline's grey and colour codebooks, fitted on evenly spaced `records`."""
    images = [record.image for record in records[:: max(1, len(records) // _CODEBOOK_IMAGE_COUNT)]]
    return [graph.add_job(fit_sift_codebook, images, name, seed) for name in _CODEBOOK_NAMES]


@define_stage("codebook", 1)
def fit_sift_codebook(images: list[ImageSource], name: str, seed: int) -> Arrays:
    """Return the k-means `words` of SIFT descriptors sampled from `images`; `name` is grey or colour."""
    from sklearn.cluster import MiniBatchKMeans

    rng, samples = np.random.default_rng(seed), []
    for image in images:
        values = compute_grey_and_colour_sift(read_working_image(image))[_CODEBOOK_NAMES.index(name)].values
        samples.append(values[rng.permutation(len(values))[: _CODEBOOK_SAMPLE_COUNT // len(images)]])
    descriptors = np.vstack(samples)
    k_means = MiniBatchKMeans(min(CODEBOOK_SIZE, len(descriptors)), n_init=1, random_state=seed)
    return {"words": k_means.fit(descriptors).cluster_centers_}


@define_stage("regions", 2)
def pool_variants(record: ImageRecord, proposals: Shard, variants: dict[str, Features]) -> Arrays:
    """Return the arrays of `_describe_objects` for each of `variants` of figure SIFT, and for `HOG`."""
    image, ground_truth = record.read_working_pair()
    compute_sift = cache(lambda colour, backend: compute_dense_sift(image, colour, backend))

    def describe_regions(regions: Regions) -> dict[str, np.ndarray]:
        boxes, descriptors = regions.compute_boxes(), {}
        for name, features in variants.items():
            sift = compute_sift(features.colour, features.sift)
            pooled = pool_dense_descriptors(sift, regions, boxes, ["esift_f"], features)
            descriptors[name] = fuse_descriptors(pooled, features.power)
        return descriptors | {"HOG": normalize_l2(compute_region_hogs(image, regions)[0])}

    return _describe_objects(ground_truth, proposals, describe_regions)


@define_stage("regions", 2)
def fuse_variants(
    record: ImageRecord, proposals: Shard, features: Features, subsets: dict[str, list[str]], codebooks: list[Shard]
) -> Arrays:
    """Return the arrays of `_describe_objects` for the fusion of each of `subsets` of descriptors.

    The SVR-SEGM baseline is added as `linear` and, for the chi-squared kernel, as `histograms`.
    """
    image, ground_truth = record.read_working_pair()

    def describe_regions(regions: Regions) -> dict[str, np.ndarray]:
        pooled = describe(image, regions, features)
        descriptors = {
            name: fuse_descriptors({key: pooled[key] for key in keys}, features.power) for name, keys in subsets.items()
        }
        histograms = compute_svr_segm_histograms(image, regions, [shard["words"] for shard in codebooks])
        normalized = np.hstack([normalize_l2(block) for block in histograms]) / len(histograms) ** 0.5
        return descriptors | {
            "linear": normalize_power(normalized, features.power),
            "histograms": np.hstack(histograms),
        }

    return _describe_objects(ground_truth, proposals, describe_regions)


def _describe_objects(
    ground_truth: GroundTruth, proposals: Shard, describe_regions: Callable[[Regions], dict[str, np.ndarray]]
) -> Arrays:
    """Return the objects' `classes`, and their float16 descriptors as `<variant>/<mask type>`."""
    snapped = ground_truth.snap_objects(read_regions(proposals).superpixels)
    blocks: dict[str, list[np.ndarray]] = {}
    for start in range(0, max(len(snapped), 1), _OBJECT_BATCH_SIZE):
        batch = slice(start, start + _OBJECT_BATCH_SIZE)
        regions = Regions.from_masks(
            np.vstack([ground_truth.build_object_regions(batch).masks(), snapped[batch].masks()])
        )
        for name, descriptors in describe_regions(regions).items():
            by_mask_type = np.split(descriptors.astype(np.float16), len(MASK_TYPES))
            for mask_type, block in zip(MASK_TYPES, by_mask_type, strict=True):
                blocks.setdefault(f"{name}/{mask_type}", []).append(block)
    return {"classes": ground_truth.class_ids} | {name: np.vstack(parts) for name, parts in blocks.items()}


@define_stage("classify", 2)
def classify_regions(train: list[Shard], test: list[Shard], spec: RegionSVMSpec, class_count: int) -> Arrays:
    """Train one-vs-all SVMs on the `train` regions; return `C` and the (test images, 2, classes) accuracy `counts`."""
    name = f"{spec.variant}/{spec.mask_type}"
    images = [shard.read(name, "classes") for shard in train + test]
    descriptors = np.vstack([image[name] for image in images], dtype=np.float32)
    labels = np.concatenate([image["classes"] for image in images])
    image_indices = np.repeat(np.arange(len(images)), [len(image["classes"]) for image in images])
    train_rows, test_rows = np.flatnonzero(image_indices < len(train)), np.flatnonzero(image_indices >= len(train))
    if spec.chi2:
        kernel = compute_chi2_kernel(split_svr_segm_histograms(descriptors), train_rows)
    else:
        kernel = compute_gram_matrix([descriptors])
    C = select_c(kernel, labels, train_rows, image_indices[train_rows] % spec.fold_count, spec.C)
    predicted = compute_decision_values(kernel, labels, train_rows, test_rows, C).argmax(axis=1)
    counts = compute_accuracy_counts(labels[test_rows], predicted, image_indices[test_rows] - len(train), class_count)
    return {"C": C, "counts": counts}
