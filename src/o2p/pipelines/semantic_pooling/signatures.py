"""The stages that turn an image and its detections into one compressed VLAT per region."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from o2p.detection.pooling_regions import build_detection_masks, build_pooling_regions, build_pyramid_masks
from o2p.engine.compute import ComputeBackend
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.errors import O2PError
from o2p.features.dense_hog import compute_dense_hog
from o2p.io.images import ImageSource, read_image, read_working_image
from o2p.learning.vlat import fit_vlat_basis, fit_vlat_codebook
from o2p.pooling.vlat import VLATCodebook, compress_vlat_blocks, compute_vlat_blocks
from o2p.structures.boxes import rescale_boxes
from o2p.structures.images import resize_to_working_size
from o2p.structures.regions import Regions

_SAMPLES_PER_IMAGE = 300


@dataclass(frozen=True)
class DenseHOGSpec:
    cells: tuple[int, ...]
    step: int


@dataclass(frozen=True)
class SemanticRegionSpec:
    class_count: int
    box_count: int
    margin: float


def _sample_descriptors(source: ImageSource, hog_spec: DenseHOGSpec, seed: int) -> np.ndarray:
    descriptors, _ = compute_dense_hog(read_working_image(source), hog_spec.cells, hog_spec.step)
    return descriptors[np.random.default_rng(seed).permutation(len(descriptors))[:_SAMPLES_PER_IMAGE]]


@define_stage("codebook", 1, in_main_process=True)
def learn_codebook(
    sources: list[ImageSource],
    hog_spec: DenseHOGSpec,
    word_count: int,
    direction_count: int,
    seed: int,
    compute: ComputeBackend,
) -> Arrays:
    """Return the fields of a `VLATCodebook` fitted to a random sample of the descriptors of `sources`."""
    calls = ((source, hog_spec, seed + index) for index, source in enumerate(sources))
    descriptors = np.concatenate(list(compute.map(_sample_descriptors, calls)))
    if len(descriptors) < word_count:
        raise O2PError(
            f"the training images give {len(descriptors)} descriptors for {word_count} words; lower vlat.words"
        )
    return vars(VLATCodebook(*fit_vlat_codebook(descriptors, word_count, direction_count, seed)))


@lru_cache(2)
def _read_cached(shard: Shard) -> Arrays:
    return shard.read()


def _compute_blocks(image: np.ndarray, regions: Regions, hog_spec: DenseHOGSpec, codebook: VLATCodebook) -> np.ndarray:
    descriptors, (rows, columns) = compute_dense_hog(image, hog_spec.cells, hog_spec.step)
    return compute_vlat_blocks(codebook, descriptors, regions.superpixels[rows, columns], regions.members)


def _compute_pyramid_blocks(source: ImageSource, hog_spec: DenseHOGSpec, codebook: Shard) -> np.ndarray:
    image = read_working_image(source)
    regions = Regions.from_masks(build_pyramid_masks(image.shape))
    return _compute_blocks(image, regions, hog_spec, VLATCodebook(**_read_cached(codebook))).astype(np.float16)


@define_stage("compression", 2, in_main_process=True)
def learn_compression(
    sources: list[ImageSource], hog_spec: DenseHOGSpec, codebook: Shard, dims: int, compute: ComputeBackend
) -> Arrays:
    """Return the (words, block size, `dims` / words) PCA `bases`, fitted to the pyramid regions of `sources`.

    No semantic region is used, so the result does not depend on the detector.
    """
    blocks = list(compute.map(_compute_pyramid_blocks, ((source, hog_spec, codebook) for source in sources)))
    word_count = len(blocks[0])
    calls = ((np.concatenate([image[word] for image in blocks]), dims // word_count) for word in range(word_count))
    return {"bases": np.array(list(compute.map(fit_vlat_basis, calls)), order="C")}


def build_semantic_masks(
    image: np.ndarray, detection: Arrays, spec: SemanticRegionSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Return the full-size RGB `image` at the working size, and the (classes, H, W) bool regions of its `detection`."""
    resized = resize_to_working_size(image)
    if "members" in detection:
        return resized, Regions(detection["superpixels"], detection["members"]).masks()
    rows = detection["detections"].copy()
    rows[:, 1:5] = rescale_boxes(rows[:, 1:5], image.shape, resized.shape)
    return resized, build_detection_masks(rows, spec.class_count, resized.shape, spec.box_count, spec.margin)


def compute_signatures(
    image: np.ndarray,
    detection: Arrays,
    region_spec: SemanticRegionSpec,
    hog_spec: DenseHOGSpec,
    codebook: VLATCodebook,
    bases: np.ndarray,
) -> np.ndarray:
    """Return the (regions, dims) float16 signatures of the full-size RGB `image`: its pyramid, then its `detection`."""
    resized, masks = build_semantic_masks(image, detection, region_spec)
    blocks = _compute_blocks(resized, build_pooling_regions(masks), hog_spec, codebook)
    return compress_vlat_blocks(blocks, bases).astype(np.float16)


@define_stage("signatures", 1)
def describe_regions(
    source: ImageSource,
    detection: Shard,
    region_spec: SemanticRegionSpec,
    hog_spec: DenseHOGSpec,
    codebook: Shard,
    compression: Shard,
) -> Arrays:
    """Return `compute_signatures` of the image `source` as `signatures`."""
    encoder = VLATCodebook(**_read_cached(codebook)), _read_cached(compression)["bases"]
    return {"signatures": compute_signatures(read_image(source), detection.read(), region_spec, hog_spec, *encoder)}
