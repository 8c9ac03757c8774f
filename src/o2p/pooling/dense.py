"""Pooling of a user's dense feature map over regions."""

from itertools import pairwise

import numpy as np

from o2p.errors import O2PError
from o2p.jit.threads import limit_threads
from o2p.pooling.logarithm import LOG_REGULARIZER
from o2p.pooling.moments import compute_region_maxima, compute_region_outer_sums, sum_by_superpixel, unpack_triangle
from o2p.pooling.operators import _MIN_SAMPLE_COUNT, PoolingOperator, get_pooling_operator, pool_samples
from o2p.structures.regions import Regions

_MAX_BATCH_BYTES = 32 << 20  # memory limit of a batch of region statistics
_MAX_MAGNITUDE = 1e12  # sums of squares stay finite in float32
# Above this mean of |x|^2, the float32 rounding error of the moments is significant next to the regularizer.
_MAX_FLOAT32_TRACE = 100


def pool_features(features: np.ndarray, regions: Regions | np.ndarray, pooling: str = "log2avg") -> np.ndarray:
    """Return the (n, pooled dims) float32 descriptors of n regions, pooled from one feature vector x per pixel.

    `features` is (H, W, D) floats, used as float32 and neither enriched nor normalized. `regions` is a `Regions` or
    (n, H, W) masks. `pooling` is a registered operator or one of Carreira et al. (ECCV 2012): `1avg` or `1max`, with D
    dims, or `2avg`, `2max` or `log2avg` = log(mean of x x^T + 0.001 I), with D (D + 1) / 2 dims in `np.triu_indices`
    order. A region of fewer than two pixels gets zeros. Statistics are computed per superpixel and shared between
    regions, in batches of bounded size. Raises `O2PError` for an invalid argument.
    """
    operator, features = get_pooling_operator(pooling), np.asarray(features)
    regions = regions if isinstance(regions, Regions) else Regions.from_masks(regions)
    _check_features(features, regions.shape)
    dims = features.shape[2]
    values, superpixel_ids = np.ascontiguousarray(features, np.float32).reshape(-1, dims), regions.superpixels.ravel()
    areas = regions.compute_areas()
    pooled = np.zeros((len(regions), operator.get_output_dims(dims)), np.float32)
    is_pending = areas >= _MIN_SAMPLE_COUNT
    with limit_threads():
        if pooling == "log2avg":
            squared_norms = np.bincount(superpixel_ids, np.vecdot(values, values), regions.members.shape[1])
            needs_float64 = is_pending & (regions.members @ squared_norms > _MAX_FLOAT32_TRACE * areas)
            is_pending &= ~needs_float64
            for batch in _split_batches(needs_float64, 8 * dims * dims):
                pooled[batch] = _pool_log_float64(values, superpixel_ids, regions.members[batch], areas[batch])
        for batch in _split_batches(is_pending, 4 * dims * (dims if operator.statistic.startswith("outer") else 1)):
            pooled[batch] = _pool_batch(values, superpixel_ids, regions.members[batch], areas[batch], operator)
    return pooled


def _check_features(features: np.ndarray, shape: tuple[int, int]) -> None:
    if features.ndim != 3 or features.shape[:2] != shape or not features.size:
        raise O2PError(
            f"features has shape {features.shape}, expected (H, W, D) = ({shape[0]}, {shape[1]}, D) with D >= 1 for "
            "these regions; put the channel axis last, and resize features or regions to the same size"
        )
    if features.dtype.kind not in "biuf":
        raise O2PError(f"features has dtype {features.dtype}, expected real numbers")
    minimum, maximum = float(features.min()), float(features.max())
    if not -_MAX_MAGNITUDE <= minimum <= maximum <= _MAX_MAGNITUDE:
        raise O2PError(
            f"features has values from {minimum:g} to {maximum:g}, expected finite values of magnitude at most "
            f"{_MAX_MAGNITUDE:g}; replace or rescale them"
        )


def _split_batches(is_selected: np.ndarray, item_bytes: int) -> list[np.ndarray]:
    """Return the indices where `is_selected`, in batches of at most `_MAX_BATCH_BYTES` or of one item."""
    indices, batch_size = np.flatnonzero(is_selected), max(1, _MAX_BATCH_BYTES // item_bytes)
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]


def _pool_batch(
    values: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray, areas: np.ndarray, operator: PoolingOperator
) -> np.ndarray:
    match operator.statistic:
        case "samples":
            return np.stack([pool_samples(values[row[superpixel_ids]], operator) for row in members])
        case "mean":
            statistics = members @ sum_by_superpixel(values, superpixel_ids, members.shape[1]) / areas[:, None]
        case "max" | "outer_max":
            statistics = compute_region_maxima(values, superpixel_ids, members, operator.statistic == "outer_max")
        case "outer_mean":
            statistics = np.empty((len(members), values.shape[1], values.shape[1]), np.float32)
            sums = compute_region_outer_sums(values, superpixel_ids, members)
            for triangle, area, mean in zip(sums, areas.tolist(), statistics, strict=True):
                unpack_triangle(triangle / area, mean)
    return operator.vectorize(statistics)


def _pool_log_float64(
    values: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """Return `log2avg` of the regions `members`, from per-superpixel float64 moments and an eigendecomposition."""
    dims = values.shape[1]
    pixel_order = np.argsort(superpixel_ids, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(np.bincount(superpixel_ids, minlength=members.shape[1]))])
    sums, max_row_count = np.zeros((len(members), dims * dims)), max(1, _MAX_BATCH_BYTES // (8 * dims))
    for batch in _split_batches(members.any(axis=0), 8 * dims * dims):
        cached = np.zeros((len(batch), dims, dims))
        for superpixel, moments in zip(batch, cached, strict=True):
            end = bounds[superpixel + 1]
            for start, stop in pairwise([*range(bounds[superpixel], end, max_row_count), end]):
                rows = values[pixel_order[start:stop]].astype(np.float64)
                moments += rows.T @ rows
        sums += members[:, batch] @ cached.reshape(len(batch), -1)
    eigenvalues, eigenvectors = np.linalg.eigh(sums.reshape(-1, dims, dims) / areas[:, None, None])
    logarithms = eigenvectors * np.log(np.maximum(eigenvalues, 0) + LOG_REGULARIZER)[:, None] @ eigenvectors.mT
    return logarithms[:, *np.triu_indices(dims)]
