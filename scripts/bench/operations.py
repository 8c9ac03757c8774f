"""Each kernel's operation count, and the share of the matrix-product rate that it reaches."""

import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from bench.common import iterate_crops, load_training_rows, measure_mean_seconds, sample_images

import o2p
from o2p.features.lbp import LBP_DIMS
from o2p.features.local_descriptors import (
    LBP_CELL_SIZES,
    MASKED_SIFT_BIN_SIZES,
    SIFT_BIN_SIZES,
    compute_dense_lbp,
    compute_dense_sift,
    compute_masked_sift,
)
from o2p.features.sift import SIFT_DIMS
from o2p.jit.threads import limit_threads
from o2p.learning import coordinate_descent as dual
from o2p.learning.coordinate_descent import _run_sweep
from o2p.learning.pca import PCABasis
from o2p.learning.svm import compute_gram_matrix
from o2p.pipelines.segmentation.timing import measure_seconds
from o2p.pooling.logarithm import compute_packed_logarithms, plan_matrix_logarithms
from o2p.pooling.moments import compute_outer_mean
from o2p.reporting.tables import Table

IMAGE_COUNT, REGION_COUNT, ROW_COUNT, SIDE = 4, 40, 1500, 2048
Measurement = tuple[str, str, float, float]  # the work, its formula, and one call's mean operations and seconds


def _measure_product_rate() -> float:
    left, right, out = np.random.default_rng(0).random((3, SIDE, SIDE), np.float32)
    return 2 * SIDE**3 / min(measure_seconds(np.matmul, left, right, out) for _ in range(5))


def _count_sift_operations(shape: tuple[int, ...], count: int, sizes: tuple[int, ...], step: int) -> float:
    """Only the rows that hold a bin are filtered: 3 operations for each pair of taps, 8 orientations, 2 passes."""
    planes = sum(
        math.prod(side + 3 * (size - sizes[0]) for side in shape[:2]) * (20 + 48 * (size - 1) / math.gcd(size, step))
        for size in sizes
    )
    return planes + 10 * SIFT_DIMS * count


def _measure_descriptors(overrides: list[str]) -> Iterator[Measurement]:
    images = sample_images(overrides, IMAGE_COUNT)
    calls, formula = [(image,) for image in images] * 3, "P (20 + 48 (s - 1) / g) for each s, + 1280 N"
    counts = [_count_sift_operations(x.shape, len(compute_dense_sift(x).values), SIFT_BIN_SIZES, 4) for x in images]
    yield "dense SIFT, an image", formula, np.mean(counts), measure_mean_seconds(compute_dense_sift, calls)

    per_pixel = 8 + 8 * len(LBP_CELL_SIZES)  # comparisons, and four votes for each cell size
    counts = [per_pixel * x[..., 0].size + 3 * LBP_DIMS * len(compute_dense_lbp(x).values) for x in images]
    yield (
        "LBP, an image",
        f"{per_pixel} P + {3 * LBP_DIMS} N",
        np.mean(counts),
        measure_mean_seconds(compute_dense_lbp, calls),
    )

    crops = [pair for image in images for pair in iterate_crops(image, o2p.propose(image, REGION_COUNT))]
    result = [compute_masked_sift(*pair) for pair in crops]
    counts = [
        _count_sift_operations(m.shape, len(x), MASKED_SIFT_BIN_SIZES, 2)
        for (_, m), x in zip(crops, result, strict=True)
    ]
    yield "masked SIFT, a region", formula, np.mean(counts), measure_mean_seconds(compute_masked_sift, crops)

    calls, dims = [(x,) for x in result if len(x)], result[0].shape[1]
    count = np.mean([len(x) for (x,) in calls]) * dims * (dims + 1)
    yield "pooling products, a region", "N d (d + 1)", count, measure_mean_seconds(compute_outer_mean, calls)

    matrices = np.array([compute_outer_mean(*call) for call in calls])
    _, steps = plan_matrix_logarithms(matrices)
    count, seconds = (
        steps.mean() * dims**2 * (dims + 1),
        measure_mean_seconds(compute_packed_logarithms, [(matrices,)] * 3),
    )
    yield f"a logarithm of {dims} x {dims}", "steps x d^2 (d + 1)", count, seconds / len(matrices)


def _count_visits_and_updates(rows: np.ndarray, targets: np.ndarray) -> int:
    """How many products of a row with one class's weights the solver's sweeps take, and how many rows they add."""
    counts, sweep = [], _run_sweep

    def run_counted_sweep(
        problem: Any, duals: np.ndarray, weights: Any, lags: Any, active: np.ndarray, *rest: Any
    ) -> None:
        visits, before = active.sum(), duals.copy()
        sweep(problem, duals, weights, lags, active, *rest)
        counts.append(visits + (duals != before).sum())

    with mock.patch.object(dual, "_run_sweep", run_counted_sweep):
        o2p.LinearSVR().fit(rows, targets)
    return sum(counts)


def _measure_learners(overrides: list[str]) -> Iterator[Measurement]:
    rows, targets = load_training_rows(overrides, ROW_COUNT)
    (n, d), size, k = rows.shape, f"{len(rows):,} x {rows.shape[1]:,}", len(rows) // 2
    count = 2 * d * (_count_visits_and_updates(rows, targets) + targets.size)
    seconds = measure_mean_seconds(o2p.LinearSVR().fit, [(rows, targets)] * 3)
    yield f"SVR, {size}", "2 d (visits + updates + n x classes)", count, seconds
    count = n * (n + 1) * d + 14 / 3 * n**3 + 2 * k * n * d
    yield f"PCA, {size} to {k:,}", "n (n + 1) d + 14 n^3 / 3 + 2 k n d", count, measure_seconds(PCABasis.fit, [rows], k)
    yield (
        f"Gram matrix, {size}",
        "n (n + 1) d",
        n * (n + 1) * d,
        measure_mean_seconds(compute_gram_matrix, [([rows],)] * 3),
    )


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    rate = _measure_product_rate()
    rows = [
        [work, formula, count / 1e6, 1000 * seconds, count / seconds / 1e9, f"{count / seconds / rate:.0%}"]
        for work, formula, count, seconds in (*_measure_descriptors(overrides), *_measure_learners(overrides))
    ]
    notes = [
        f"One thread. The limit, 100%, is BLAS's float32 product of two {SIDE} x {SIDE} matrices: {rate / 1e9:.0f} "
        "billion operations a second. A multiplication and an addition count as two.",
        "P is the pixels, with padding; s a bin size; g its greatest common divisor with the sampling step; N the "
        "samples; n the rows; d their length; k the directions kept. A visit is the product of a row with a class's "
        "weights, and an update adds the row to them.",
        "The times of SIFT and LBP include colour, position and masked SIFT's blur, which the counts leave out. SVR's "
        "count has only one of its checks of all the rows. PCA's "
        "eigendecomposition is counted at the worst case of divide and conquer.",
    ]
    columns = ["work", "operations", "millions", "ms", "billions a second", "share"]
    return Table("Operation counts", pd.DataFrame(rows, columns=columns), notes, digits=2)
