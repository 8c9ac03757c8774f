"""The parts of `o2p.describe`, each against its library."""

import numpy as np
import pandas as pd
import plain
from bench.common import iterate_crops, measure_mean_seconds, sample_images
from pyriemann.utils.base import logm

import o2p
from o2p.features.local_descriptors import compute_dense_lbp, compute_dense_sift, compute_masked_sift
from o2p.jit.threads import limit_threads
from o2p.pooling.logarithm import LOG_REGULARIZER, compute_packed_logarithms
from o2p.reporting.tables import Table

IMAGE_COUNT, REGION_COUNT = 3, 40
SIZES = {"halved": 0.5, "VOC": 1, "doubled": 2}
SAMPLES_TARGET, LOGARITHM_TARGET = 3.0, 1.5


def _compute_masked_sift(image: np.ndarray, regions: o2p.Regions) -> list[np.ndarray]:
    return [compute_masked_sift(*pair) for pair in iterate_crops(image, regions)]


def _compute_reference_masked_sift(image: np.ndarray, regions: o2p.Regions) -> list[np.ndarray]:
    return [plain.compute_masked_sift(image, mask) for mask in regions.masks()]


def _compute_reference_logarithms(matrices: np.ndarray) -> np.ndarray:
    return np.array([plain.compute_packed_logarithm(2 * matrix, 2) for matrix in matrices])


def _compute_pyriemann_logarithms(matrices: np.ndarray) -> np.ndarray:
    dims = matrices.shape[1]
    return logm(matrices + LOG_REGULARIZER * np.eye(dims, dtype=np.float32))[:, *np.triu_indices(dims)]


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    images = {size: sample_images(overrides, IMAGE_COUNT, scale) for size, scale in SIZES.items()}
    image_calls = {size: [(image,) for image in images[size]] * 2 for size in SIZES}
    region_calls = {size: [(image, o2p.propose(image, REGION_COUNT)) for image in images[size]] for size in SIZES}
    matrices = np.array(
        [x.T @ x / len(x) for call in region_calls["VOC"] for x in _compute_masked_sift(*call) if len(x)]
    )
    cases = [
        (f"{work}, {size}", "VLFeat", SAMPLES_TARGET, ours, theirs, calls[size])
        for work, ours, theirs, calls in [
            ("dense SIFT", compute_dense_sift, plain.compute_dense_sift, image_calls),
            (
                f"masked SIFT of {REGION_COUNT} regions",
                _compute_masked_sift,
                _compute_reference_masked_sift,
                region_calls,
            ),
            ("LBP", compute_dense_lbp, plain.compute_dense_lbp, image_calls),
        ]
        for size in SIZES
    ] + [
        (f"{len(matrices)} logarithms of 143 x 143", peer, target, compute_packed_logarithms, theirs, [(matrices,)] * 3)
        for peer, target, theirs in [
            ("syevd", LOGARITHM_TARGET, _compute_reference_logarithms),
            ("pyRiemann", None, _compute_pyriemann_logarithms),
        ]
    ]
    rows = []
    for work, peer, target, *sides, calls in cases:
        ours, theirs = (1000 * measure_mean_seconds(side, calls) for side in sides)
        rows.append([work, peer, ours, theirs, theirs / ours, target])
    off = np.not_equal(*np.triu_indices(143))
    ours, exact = (
        compute_packed_logarithms(matrices)[:, off],
        _compute_reference_logarithms(matrices.astype(np.float64))[:, off],
    )
    error = (np.linalg.norm(ours - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()
    note = (
        "One thread. Descriptors are timed an image, with enrichment on both sides. The logarithms are all given "
        f"float32; our off-diagonal entries are within {error:.2%} in norm of float64's, and the target is 0.5%."
    )
    return Table(
        "Kernels", pd.DataFrame(rows, columns=["work", "peer", "o2p, ms", "peer, ms", "ratio", "target"]), [note]
    )
