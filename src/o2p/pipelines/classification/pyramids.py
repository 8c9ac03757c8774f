"""The stages that classify whole images from a spatial pyramid, for Table 5.

All the random splits share one set of descriptors, and one Gram matrix per variant.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched

import numpy as np

from o2p.config.schemas import Table5Config
from o2p.datasets.class_directories import read_resized_image
from o2p.descriptors.region_descriptors import Features
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.limits import GB
from o2p.engine.store import Arrays, Shard
from o2p.errors import map_collecting_errors
from o2p.features.colour import COLOUR_DIMS
from o2p.features.local_descriptors import GEOMETRY_DIMS, compute_box_transforms, compute_dense_sift
from o2p.features.sift import SIFT_DIMS
from o2p.io.images import ImageSource, read_image
from o2p.jit.float16 import convert_to_float16, copy_to_float32
from o2p.learning.svm import (
    compute_decision_values,
    compute_exponential_kernel,
    compute_gram_matrix,
    compute_linear_decision_values,
    compute_squared_distances,
    fit_one_vs_all,
)
from o2p.pipelines.classification.splits import ClassSplits
from o2p.pipelines.feature_config import build_features
from o2p.pooling.normalisation import normalize_power
from o2p.pooling.operators import get_pooled_dims, pool_prefixes
from o2p.pooling.pyramid import make_grid_regions

CELL_WEIGHTS = np.repeat(np.array([16, 4, 1], np.float32) / 21, [1, 4, 16])
VARIANT_DIMS = {"SIFT-O2P": SIFT_DIMS, "eSIFT-O2P": SIFT_DIMS + COLOUR_DIMS + GEOMETRY_DIMS}  # of a local descriptor
MODEL_VARIANT = "eSIFT-O2P"  # the variant that a model file stores
_IMAGES_PER_SHARD = 100
_make_cells = lru_cache(256)(partial(make_grid_regions, grids=((1, 1), (2, 2), (4, 4))))


@dataclass(frozen=True)
class PyramidPlan:
    scores: dict[str, list[Shard]]  # by method, one shard per split
    model: Shard  # the linear `MODEL_VARIANT` classifier of the first split
    features: Features


def plan_pyramid_classification(graph: JobGraph, config: Table5Config, data: ClassSplits) -> PyramidPlan:
    """Add the jobs that classify the test images of each split of `data`, and the job that fits the saved model."""
    protocol, train_count = config.protocol, data.train_count
    features, (train_shards, test_shards) = _plan_descriptors(
        graph, config, data.paths[:train_count], data.paths[train_count:]
    )
    shards = train_shards + test_shards
    is_primal = len(data.splits) == 1 and not protocol.rbf  # then the test images need no kernel values
    gram_shards, count = (train_shards, train_count) if is_primal else (shards, len(data.paths))
    grams = {
        name: graph.add_job(build_gram_matrix, gram_shards, name, count, train_count, size=4 * count**2)
        for name in VARIANT_DIMS
    }
    _require_memory(graph, len(data.paths), len(grams))
    train = np.arange(train_count) if is_primal else data.splits[0][0]
    model = _plan_model(
        graph,
        grams[MODEL_VARIANT],
        train_shards,
        data.labels[train],
        train,
        len(data.class_names),
        protocol.C,
        features,
    )
    kernels = {"": (protocol.C, False)} | ({", RBF": (protocol.rbf_C, True)} if protocol.rbf else {})
    scores = {
        name + suffix: [
            graph.add_job(classify_by_weights, gram_shard, shards, name, data.labels, C)
            if is_primal
            else graph.add_job(classify_split, gram_shard, data.labels, *split, C, rbf)
            for split in data.splits
        ]
        for suffix, (C, rbf) in kernels.items()
        for name, gram_shard in grams.items()
    }
    return PyramidPlan(scores, model, features)


def plan_pyramid_training(
    graph: JobGraph, config: Table5Config, sources: Sequence[ImageSource], labels: np.ndarray
) -> PyramidPlan:
    """Add only the jobs that fit a model to all `sources`, whose class indices are the (images,) `labels`."""
    features, (shards,) = _plan_descriptors(graph, config, sources)
    count = len(sources)
    gram = graph.add_job(build_gram_matrix, shards, MODEL_VARIANT, count, count, size=4 * count**2)
    _require_memory(graph, count, 1)
    model = _plan_model(
        graph, gram, shards, labels, np.arange(count), int(labels.max()) + 1, config.protocol.C, features
    )
    return PyramidPlan({}, model, features)


def _plan_descriptors(
    graph: JobGraph, config: Table5Config, *groups: Sequence[ImageSource]
) -> tuple[Features, list[list[Shard]]]:
    """Return the features of `config`, and the descriptor shards of each of the image `groups`."""
    batches = [list(map(list, batched(sources, _IMAGES_PER_SHARD, strict=False))) for sources in groups]
    for group in batches:
        for batch in group:
            graph.add_job(check_images, batch)
    features = build_features(config.features, descriptors=("esift_f",))
    size = 2 * len(CELL_WEIGHTS) * sum(get_pooled_dims(dims, features.operator) for dims in VARIANT_DIMS.values())
    return features, [
        [graph.add_job(describe_images, batch, features, size=size * len(batch)) for batch in group]
        for group in batches
    ]


def _require_memory(graph: JobGraph, image_count: int, gram_count: int) -> None:
    job_memory = 0.2 * GB + 12 * image_count**2
    graph.require_memory(int(0.3 * GB + min(graph.compute.workers, gram_count) * job_memory))


def _plan_model(
    graph: JobGraph,
    gram: Shard,
    shards: list[Shard],
    labels: np.ndarray,
    train: np.ndarray,
    class_count: int,
    C: float,
    features: Features,
) -> Shard:
    size = 4 * (class_count + 1) * len(CELL_WEIGHTS) * get_pooled_dims(VARIANT_DIMS[MODEL_VARIANT], features.operator)
    return graph.add_job(fit_pyramid_model, gram, shards, labels, train, class_count, C, size=size)


def describe_pyramid(image: np.ndarray, features: Features) -> list[np.ndarray]:
    """Return each variant's weighted, power-normalised (cells, dims) descriptors of an RGB uint8 `image`."""
    cells, sift = _make_cells(image.shape), compute_dense_sift(image, backend=features.sift)
    transforms = compute_box_transforms(np.tile([0, 0, image.shape[0] - 1, image.shape[1] - 1], (len(cells), 1)))
    superpixel_ids, lengths = cells.superpixels[sift.rows, sift.columns], list(VARIANT_DIMS.values())
    pooled = pool_prefixes(sift.values, superpixel_ids, cells.members, transforms, features.operator, lengths)
    return [normalize_power(descriptors * CELL_WEIGHTS[:, None], features.power) for descriptors in pooled]


@define_stage("check", 2)
def check_images(sources: list[ImageSource]) -> Arrays:
    """Decode each of `sources`, and return their (width, height) `sizes`."""
    return {"sizes": map_collecting_errors(lambda source: read_image(source).shape[1::-1], sources)}


@define_stage("pyramids", 3)
def describe_images(sources: list[ImageSource], features: Features) -> Arrays:
    """Return an (images, dims) float16 array as `<variant>/<cell>`, since later stages read one cell of all images."""
    descriptors = {
        name: np.empty((len(CELL_WEIGHTS), len(sources), get_pooled_dims(dims, features.operator)), np.float16)
        for name, dims in VARIANT_DIMS.items()
    }
    for index, source in enumerate(sources):
        for name, cells in zip(descriptors, describe_pyramid(read_resized_image(source), features), strict=True):
            descriptors[name][:, index] = convert_to_float16(cells)
    return {f"{name}/{cell}": block for name in descriptors for cell, block in enumerate(descriptors[name])}


def _iterate_cells(
    batches: list[Shard], variant: str, image_count: int, indices: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Yield each cell's (image_count, dims) descriptors in one reused float32 buffer.

    `indices`, in ascending order, select `image_count` of the images in `batches`; by default all are read.
    """
    buffer = None
    for cell in range(len(CELL_WEIGHTS)):
        start, offset, name = 0, 0, f"{variant}/{cell}"
        for shard in batches:
            block = shard.read(name, mapped=True)[name]
            if indices is not None:
                end = offset + len(block)
                block, offset = block[indices[start : np.searchsorted(indices, end)] - offset], end
            buffer = np.empty((image_count, block.shape[1]), np.float32) if buffer is None else buffer
            if len(block):
                copy_to_float32(block, buffer[start : start + len(block)])
            start += len(block)
        assert buffer is not None
        yield buffer


@define_stage("gram", 2)
def build_gram_matrix(batches: list[Shard], variant: str, image_count: int, train_count: int) -> Arrays:
    """Return the linear `gram` matrix of the `image_count` images in `batches`, `train_count` of them for training."""
    return {"gram": compute_gram_matrix(_iterate_cells(batches, variant, image_count), train_count)}


@define_stage("model", 1)
def fit_pyramid_model(
    gram_matrix: Shard, batches: list[Shard], labels: np.ndarray, train: np.ndarray, class_count: int, C: float
) -> Arrays:
    """Return linear one-vs-all SVMs for the image indices `train`, whose classes are `labels`, in primal form.

    The scores are the sum over cells of (x - `means`) `weights`^T, plus `biases`. Their shapes are (cells, dims),
    (cells, classes, dims) and (classes,).
    """
    kernel = gram_matrix.read(mapped=True)["gram"][np.ix_(train, train)]
    duals, biases = fit_one_vs_all(kernel, labels, class_count, C)
    # The kernel is centred on the training images of all splits, and the model on those in `train`.
    biases += duals @ kernel.mean(axis=0, dtype=np.float64)
    order = np.argsort(train)
    duals, means, weights = duals[:, order].astype(np.float32), [], []
    for descriptors in _iterate_cells(batches, MODEL_VARIANT, len(train), train[order]):
        means.append(descriptors.mean(axis=0))
        descriptors -= means[-1]
        weights.append(duals @ descriptors)
    return {"means": np.array(means), "weights": np.array(weights), "biases": biases}


@define_stage("classify", 2)
def classify_by_weights(gram_matrix: Shard, batches: list[Shard], variant: str, labels: np.ndarray, C: float) -> Arrays:
    """Return a linear SVM's `scores` for the images of `batches` that follow those of `gram_matrix`."""
    kernel = gram_matrix["gram"]
    cells = _iterate_cells(batches, variant, len(labels))
    return {"scores": compute_linear_decision_values(kernel, labels[: len(kernel)], cells, C)}


@define_stage("classify", 2)
def classify_split(
    gram_matrix: Shard, labels: np.ndarray, train: np.ndarray, test: np.ndarray, C: float, rbf: bool
) -> Arrays:
    """Return the (test, classes) `scores` of the indices `test`, from a linear or `rbf` SVM trained on `train`."""
    indices = np.concatenate([train, test])
    kernel = gram_matrix.read(mapped=True)["gram"][np.ix_(indices, indices)]
    train_rows, test_rows = np.split(np.arange(len(indices)), [len(train)])
    if rbf:
        kernel = compute_exponential_kernel(compute_squared_distances(kernel), train_rows)
    return {"scores": compute_decision_values(kernel, labels[indices], train_rows, test_rows, C)}
