"""The pooling operators of Carreira et al. (ECCV 2012) and of extensions, for one region or a batch of regions.

| name | value |
| 1avg, 1max | mean or maximum of x |
| 2avg, 2max | upper triangle of the mean or element-wise maximum of x x^T |
| log2avg | upper triangle of log(mean of x x^T + 0.001 I) |

A region with fewer than two local descriptors gets zeros.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from o2p.errors import O2PError
from o2p.jit.options import jit_fastmath
from o2p.pooling.logarithm import compute_packed_logarithms
from o2p.pooling.moments import (
    compute_outer_maximum,
    compute_outer_mean,
    compute_region_maxima,
    compute_region_outer_sums,
    get_triangle_size,
    sum_by_superpixel,
    unpack_triangle,
)
from o2p.registry import Extension, resolve_extension

COORDINATE_DIMS = 4  # (1, x, y, size), in which the region-dependent features are linear
_MIN_SAMPLE_COUNT = 2
_SYMMETRY_TOLERANCE = 1e-3  # relative to the largest entry


@dataclass(frozen=True)
class PoolingOperator:
    """A statistic of a region's local descriptors x, followed by a map to a vector."""

    # "outer_" statistics are of x x^T. "samples" is the (n, d) descriptors themselves, and cannot be cached.
    statistic: Literal["mean", "max", "outer_mean", "outer_max", "samples"]
    vectorize: Callable[[np.ndarray], np.ndarray]  # a batch of statistics -> (batch, output dims)
    get_output_dims: Callable[[int], int]  # of the descriptor length d


def _pack_triangles(matrices: np.ndarray) -> np.ndarray:
    rows, columns = np.triu_indices(matrices.shape[1])
    return matrices[:, rows, columns]


_BUILTIN_OPERATORS = {
    "1max": PoolingOperator("max", np.asarray, int),
    "1avg": PoolingOperator("mean", np.asarray, int),
    "2max": PoolingOperator("outer_max", _pack_triangles, get_triangle_size),
    "2avg": PoolingOperator("outer_mean", _pack_triangles, get_triangle_size),
    "log2avg": PoolingOperator("outer_mean", compute_packed_logarithms, get_triangle_size),
}
POOLING_OPERATORS = tuple(_BUILTIN_OPERATORS)


def get_pooling_operator(operator: str | Extension | PoolingOperator) -> PoolingOperator:
    """Return the operator for a built-in or registered name, or for an extension. Raises `O2PError` if unknown."""
    if isinstance(operator, str):
        operator = resolve_extension("pooling", operator, POOLING_OPERATORS) or _BUILTIN_OPERATORS[operator]
    if isinstance(operator, PoolingOperator):
        return operator
    get_output_dims = operator.options["dims"] or get_triangle_size
    vectorize = partial(_call_pooling_extension, operator, get_output_dims)
    statistic: Literal["outer_mean", "samples"] = "outer_mean" if operator.options["inputs"] == "moments" else "samples"
    return PoolingOperator(statistic, vectorize, get_output_dims)


def _call_pooling_extension(
    extension: Extension, get_output_dims: Callable[[int], int], statistics: np.ndarray
) -> np.ndarray:
    """Return the validated (batch, output dims) result of `extension`. For "samples", the batch size is 1."""
    is_batched, dims = extension.options["inputs"] == "moments", statistics.shape[-1]
    batch_shape, output_dims = statistics.shape[:1] if is_batched else (), get_output_dims(dims)
    # The copy lets the function work in place.
    output = np.asarray(extension.function((statistics if is_batched else statistics[0]).copy()))
    vector_shape, matrix_shape = (*batch_shape, output_dims), (*batch_shape, dims, dims)
    expected_shapes = [vector_shape, matrix_shape] if output_dims == get_triangle_size(dims) else [vector_shape]
    if output.shape not in expected_shapes:
        raise O2PError(
            f"pooling {extension.name!r} returned shape {output.shape}, expected "
            f"{' or '.join(map(str, expected_shapes))}; declare the output length with register_pooling(dims=...)"
        )
    output = extension.to_finite_float32(output, "values")
    if output.shape == vector_shape:
        return output.reshape(-1, output_dims)
    if np.abs(output - output.mT).max() > _SYMMETRY_TOLERANCE * np.abs(output).max():
        raise O2PError(f"pooling {extension.name!r} returned an asymmetric matrix; return a symmetric one or a vector")
    return _pack_triangles(output.reshape(-1, dims, dims))


def get_pooled_dims(dims: int, operator: str | PoolingOperator) -> int:
    """Return the output length of `operator` for local descriptors of length `dims`."""
    return get_pooling_operator(operator).get_output_dims(dims)


def pool_samples(samples: np.ndarray, operator: str | PoolingOperator) -> np.ndarray:
    """Return the (pooled dims,) float32 result of `operator` for the (n, d) float32 `samples` of one region."""
    operator = get_pooling_operator(operator)
    if len(samples) < _MIN_SAMPLE_COUNT:
        return np.zeros(operator.get_output_dims(samples.shape[1]), np.float32)
    match operator.statistic:
        case "mean":
            statistic = samples.mean(axis=0, dtype=np.float64).astype(np.float32)
        case "max":
            statistic = samples.max(axis=0)
        case "outer_mean":
            statistic = compute_outer_mean(samples)
        case "outer_max":
            statistic = compute_outer_maximum(samples, samples)
        case "samples":
            statistic = samples
    return operator.vectorize(statistic[None])[0]


def pool_regions(
    samples: np.ndarray,
    superpixel_ids: np.ndarray,
    members: np.ndarray,
    transforms: np.ndarray,
    operator: str | PoolingOperator,
) -> np.ndarray:
    """Return the (regions, pooled dims) float32 result of `operator`, from statistics cached per superpixel.

    `samples` is (n, d + 4) float32: d values, then the coordinates (1, x, y, size). `superpixel_ids` is (n,), and
    `members` is (regions, superpixels) bool. In region r, a local descriptor is its d values followed by
    `transforms[r] @ coordinates`, where `transforms` is (regions, k, 4) with k >= 0.
    """
    dims = samples.shape[1] - COORDINATE_DIMS + transforms.shape[1]
    return pool_prefixes(samples, superpixel_ids, members, transforms, operator, [dims])[0]


def pool_prefixes(
    samples: np.ndarray,
    superpixel_ids: np.ndarray,
    members: np.ndarray,
    transforms: np.ndarray,
    operator: str | PoolingOperator,
    lengths: list[int],
) -> list[np.ndarray]:
    """Return `pool_regions` of the local descriptors truncated to each of `lengths`, from one pass over `samples`."""
    operator = get_pooling_operator(operator)
    counts = members @ np.bincount(superpixel_ids, minlength=members.shape[1])
    is_valid = counts >= _MIN_SAMPLE_COUNT
    pooled = [np.zeros((len(members), operator.get_output_dims(length)), np.float32) for length in lengths]
    if not is_valid.any():
        return pooled
    arguments = samples, superpixel_ids, members[is_valid], transforms[is_valid]
    match operator.statistic:
        case "mean":
            statistics = _compute_region_sums(*arguments) / counts[is_valid, None]
        case "outer_mean":
            statistics = _compute_region_outer_means(*arguments)
        case "max" | "outer_max":
            statistics = _compute_transformed_maxima(*arguments, outer=operator.statistic == "outer_max")
        case "samples":
            for region in np.flatnonzero(is_valid):
                selected = samples[members[region][superpixel_ids]]
                geometry = selected[:, -COORDINATE_DIMS:] @ transforms[region].T
                descriptors = np.hstack([selected[:, :-COORDINATE_DIMS], geometry], dtype=np.float32)
                for length, out in zip(lengths, pooled, strict=True):
                    out[region] = pool_samples(descriptors[:, :length], operator)
            return pooled
    for length, out in zip(lengths, pooled, strict=True):
        prefix = statistics[:, :length] if statistics.ndim == 2 else statistics[:, :length, :length]
        out[is_valid] = operator.vectorize(prefix)
    return pooled


def _compute_region_sums(
    samples: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray, transforms: np.ndarray
) -> np.ndarray:
    sums = members @ sum_by_superpixel(samples, superpixel_ids, members.shape[1])
    return np.hstack([sums[:, :-COORDINATE_DIMS], np.einsum("rkc,rc->rk", transforms, sums[:, -COORDINATE_DIMS:])])


def _compute_region_outer_means(
    samples: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray, transforms: np.ndarray
) -> np.ndarray:
    # A small region's transform causes cancellation in the coordinate moments, so they are summed in float64.
    coordinates = samples[:, -COORDINATE_DIMS:].astype(np.float64)
    products = np.einsum("ni,nj->nij", coordinates, coordinates).reshape(len(samples), -1)
    geometry = (members @ sum_by_superpixel(products, superpixel_ids, members.shape[1])).reshape(
        -1, COORDINATE_DIMS, COORDINATE_DIMS
    )
    shared_dims = samples.shape[1] - COORDINATE_DIMS
    means = np.empty((len(members), shared_dims + transforms.shape[1], shared_dims + transforms.shape[1]), np.float32)
    counts = np.ascontiguousarray(geometry[:, 0, 0])
    _transform_moments(compute_region_outer_sums(samples, superpixel_ids, members), counts, transforms, means)
    means[:, shared_dims:, shared_dims:] = transforms @ geometry @ transforms.transpose(0, 2, 1) / counts[:, None, None]
    return means


@jit_fastmath
def _transform_moments(sums: np.ndarray, counts: np.ndarray, transforms: np.ndarray, means: np.ndarray) -> None:
    """Fill `means`, except for the block of products of two region-dependent features."""
    shared_dims = means.shape[1] - transforms.shape[1]
    raw_sums = np.empty((shared_dims + COORDINATE_DIMS, shared_dims + COORDINATE_DIMS), np.float32)
    for region in range(len(sums)):
        unpack_triangle(sums[region], raw_sums)
        mean, inverse_count = means[region], np.float32(1 / counts[region])
        for i in range(shared_dims):
            for j in range(shared_dims):
                mean[i, j] = inverse_count * raw_sums[i, j]
            for k in range(transforms.shape[1]):
                cross_moment = 0.0
                for c in range(COORDINATE_DIMS):
                    cross_moment += transforms[region, k, c] * raw_sums[i, shared_dims + c]
                mean[i, shared_dims + k] = mean[shared_dims + k, i] = inverse_count * cross_moment


def _compute_transformed_maxima(
    samples: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray, transforms: np.ndarray, outer: bool
) -> np.ndarray:
    values = samples[:, :-COORDINATE_DIMS]
    cached = compute_region_maxima(values, superpixel_ids, members, outer)
    shared_dims, geometry_dims = values.shape[1], transforms.shape[1]
    maxima = np.pad(cached, [(0, 0)] + [(0, geometry_dims)] * (cached.ndim - 1))
    for region in range(len(members) if geometry_dims else 0):
        is_inside = members[region][superpixel_ids]
        geometry = samples[is_inside, -COORDINATE_DIMS:] @ transforms[region].T
        if outer:
            maxima[region, shared_dims:] = compute_outer_maximum(
                geometry, np.hstack([values[is_inside], geometry], dtype=np.float32)
            )
            maxima[region, :, shared_dims:] = maxima[region, shared_dims:].T
        else:
            maxima[region, shared_dims:] = geometry.max(axis=0)
    return maxima
