"""The stage `timing`: single-core times of description, prediction and learning, for O2P and its kernel baseline."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from o2p.datasets.records import ImageRecord
from o2p.descriptors.baselines import compute_svr_segm_histograms, split_svr_segm_histograms
from o2p.descriptors.region_descriptors import compute_fused_descriptors
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.features.local_descriptors import compute_dense_lbp, compute_dense_sift
from o2p.io.backbones import load_network
from o2p.io.images import ImageSource, read_working_image
from o2p.learning.svm import compute_chi2_kernel
from o2p.pipelines.classification.regions import fit_sift_codebook
from o2p.pipelines.segmentation.model import read_model
from o2p.pipelines.segmentation.projection import fit_basis, project_descriptors
from o2p.pipelines.segmentation.proposals import read_regions
from o2p.pipelines.segmentation.regressors import RegressorTrainer, TrainingShards
from o2p.pooling.moments import compute_region_outer_sums
from o2p.segmenter import BUNDLED_PROPOSALS
from o2p.structures.regions import Regions


def measure_seconds(function: Callable[..., Any], *args: Any) -> float:
    """Return the wall time of `function(*args)`."""
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def _sum_members(members: np.ndarray, cached: np.ndarray) -> np.ndarray:
    return sparse.csr_array(members, dtype=np.float32) @ cached


def _sum_members_or_complement(members: np.ndarray, cached: np.ndarray) -> np.ndarray:
    is_large = members.mean(axis=1) > 0.5
    sums = _sum_members(members ^ is_large[:, None], cached)
    sums[is_large] = cached.sum(axis=0) - sums[is_large]
    return sums


def _sum_naively(values: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
    return [inside.T @ inside for inside in (values[row[superpixel_ids]] for row in members)]


POOLING_METHODS: dict[str, Callable[..., Any]] = {
    "naive": _sum_naively,
    "cached": partial(compute_region_outer_sums, combine=_sum_members),
    "cached, with favourable complements": partial(compute_region_outer_sums, combine=_sum_members_or_complement),
    "cached, as one matrix product (the default)": compute_region_outer_sums,
}


def _time_pooling_methods(image: np.ndarray, regions: Regions) -> list[float]:
    inputs = [
        (compute_dense_sift(image), np.vstack([regions.members, ~regions.members])),
        (compute_dense_lbp(image), regions.members),
    ]
    return [
        sum(
            measure_seconds(method, local.values, regions.superpixels[local.rows, local.columns], members)
            for local, members in inputs
        )
        for method in POOLING_METHODS.values()
    ]


@define_stage("timing", 1, in_main_process=True)
def time_images(images: list[ImageSource], proposals: list[Shard], model: Shard, codebooks: list[Shard]) -> Arrays:
    """Return mean seconds per image for `features`, `baseline_features`, `prediction` and each of `POOLING_METHODS`."""
    loaded, words, times = read_model(model), [shard["words"] for shard in codebooks], []
    for source, shard in [(images[0], proposals[0]), *zip(images, proposals, strict=True)]:  # the first is a warm-up
        image, regions = read_working_image(source), read_regions(shard)
        descriptors = compute_fused_descriptors(image, regions, loaded.features)
        times.append(
            [
                measure_seconds(compute_fused_descriptors, image, regions, loaded.features),
                measure_seconds(compute_svr_segm_histograms, image, regions, words),
                measure_seconds(loaded.score_descriptors, descriptors),
                *_time_pooling_methods(image, regions),
            ]
        )
    means = np.mean(times[1:], axis=0)
    return {"features": means[0], "baseline_features": means[1], "prediction": means[2], "pooling": means[3:]}


@define_stage("timing", 1, in_main_process=True)
def time_models(images: list[ImageSource], models: list[Shard], probe_model: Shard) -> Arrays:
    """Return the mean `seconds` per image of each of `models`, followed by that of `probe_model`'s linear probe."""
    arrays, head = list(map(read_working_image, images)), read_model(probe_model).head
    network = load_network(read_model(probe_model).backbone)
    assert head
    predictors: list[Callable[[np.ndarray], np.ndarray]] = [
        partial(model.predict, proposals=BUNDLED_PROPOSALS if model.requires_proposals else None)
        for model in map(read_model, models)
    ]
    predictors.append(
        lambda image: head.compute_feature_maps(network.extract_features(image)).predict_probe_labels(image.shape)
    )
    times = [[measure_seconds(predict, image) for predict in predictors] for image in [arrays[0], *arrays]]
    return {"seconds": np.mean(times[1:], axis=0)}  # the first is a warm-up


@define_stage("timing", 1, in_main_process=True)
def time_learning(images: list[TrainingShards], trainer: RegressorTrainer) -> Arrays:
    """Return the `seconds` that `trainer` takes on `images`."""
    return {"seconds": measure_seconds(trainer.fit, images, 1)}


@define_stage("timing", 1, in_main_process=True)
def time_projection(basis_calls: list[tuple[Any, ...]], bases: list[Shard], descriptors: list[Shard]) -> Arrays:
    """Return the seconds for `pca`, and `seconds_per_row` for projecting the rows of `descriptors` onto `bases`.

    `basis_calls` holds the arguments of `fit_basis` for each of the `bases`.
    """
    blocks = [shard["rows"] for shard in descriptors]
    project_descriptors(blocks[0], bases)  # a warm-up
    seconds = sum(measure_seconds(project_descriptors, block, bases) for block in blocks)
    return {
        "pca": sum(measure_seconds(fit_basis, *call) for call in basis_calls),
        "seconds_per_row": seconds / max(sum(map(len, blocks)), 1),
    }


@define_stage("timing", 1, in_main_process=True)
def time_codebooks(codebook_calls: list[tuple[Any, ...]]) -> Arrays:
    """Return the total `seconds` of `fit_sift_codebook` on each argument tuple in `codebook_calls`."""
    return {"seconds": sum(measure_seconds(fit_sift_codebook, *call) for call in codebook_calls)}


@define_stage("timing", 1, in_main_process=True)
def time_warm_start(images: list[TrainingShards], trainer: RegressorTrainer) -> Arrays:
    """Return the seconds of each solve while mining `images`, with a `warm` and with a `cold` start."""
    starts = {"warm": True, "cold": False}
    return {
        name: replace(trainer, warm_start=is_warm).fit(images, 1)[0].solve_seconds for name, is_warm in starts.items()
    }


@define_stage("timing", 2, in_main_process=True)
def time_kernel_baseline(
    records: list[ImageRecord], proposals: list[Shard], codebooks: list[Shard], trainer: RegressorTrainer
) -> Arrays:
    """Return the seconds for the exp-chi2 `kernel` of the `proposals` of `records`, and to `fit` its regressors."""
    from sklearn.svm import SVR

    blocks, targets, words = [], [], [shard["words"] for shard in codebooks]
    for record, shard in zip(records, proposals, strict=True):
        regions, (image, ground_truth) = read_regions(shard), record.read_working_pair()
        blocks.append(np.hstack(compute_svr_segm_histograms(image, regions, words)))
        targets.append(
            ground_truth.reduce_overlaps_by_class(ground_truth.compute_overlaps(regions), record.class_count - 1)
        )
    histograms, start = np.vstack(blocks), time.perf_counter()
    kernel = compute_chi2_kernel(split_svr_segm_histograms(histograms), np.arange(len(histograms)))
    kernel_seconds = time.perf_counter() - start
    regressor = SVR(kernel="precomputed", C=trainer.solver.C, epsilon=trainer.solver.epsilon)
    fit_seconds = sum(measure_seconds(regressor.fit, kernel, column) for column in np.vstack(targets).T)
    return {"rows": len(histograms), "dims": histograms.shape[1], "kernel": kernel_seconds, "fit": fit_seconds}
