"""The matrix logarithm of pooled moments, computed with matrix products only.

The logistic map x -> r x (1 - x) multiplies a small x by about r and sends a large one to a fixed point, so the step at
which an eigenvalue saturates is its logarithm. A least-squares combination of the iterates matches log x to about
0.002, and costs one symmetric product for each factor of r in the condition number. The mean of the descriptors makes
the top eigenvalue about ten times the second, so it is found by power iteration and deflated.
"""

from functools import cache

import numpy as np

from o2p.jit.options import jit_fastmath, jit_strict
from o2p.jit.simd import load_vector, store_vector
from o2p.pooling.moments import get_triangle_size
from o2p.pooling.tiles import (
    TILE_SIDE,
    TILE_SIZE,
    allocate_panels,
    compute_gram_tile,
    get_panel_offset,
    pack_panels,
    transpose_tile,
    write_panel_row,
)

LOG_REGULARIZER = 0.001  # the paper's regularizer, which is the minimum eigenvalue
_GROWTH_RATE = 2.5
_MAX_INITIAL_VALUE = 0.55  # keeps the iterates in the range where the map is monotonic
_MIN_STEP_COUNT = 6
_MAX_FROBENIUS_NORM = 149  # above it, float32 rounding error approaches the regularizer
_MAX_POWER_ITERATIONS, _POWER_TOLERANCE = 12, 1e-4  # the logarithm's error is about 6 times the tolerance


@cache
def _fit_iterate_weights(step_count: int) -> tuple[float, np.ndarray]:
    """Return the scale of the first iterate, and the least-squares weights of the identity and of each iterate."""
    eigenvalues = np.geomspace(0.9 * LOG_REGULARIZER, LOG_REGULARIZER * _GROWTH_RATE ** (step_count - 1), 1000)
    scale = _MAX_INITIAL_VALUE / eigenvalues[-1]
    iterates = [np.ones_like(eigenvalues), scale * eigenvalues]
    for _ in range(step_count):
        iterates.append(_GROWTH_RATE * iterates[-1] * (1 - iterates[-1]))
    return scale, np.linalg.lstsq(np.transpose(iterates), np.log(eigenvalues))[0].astype(np.float32)


@jit_strict
def _find_top_components(moments: np.ndarray, top_components: np.ndarray) -> None:
    """Write each top eigenvector times the square root of its eigenvalue, where power iteration converges."""
    for index in range(len(moments)):
        matrix = moments[index]
        mapped = matrix[np.argmax(np.diag(matrix))]
        for _ in range(_MAX_POWER_ITERATIONS):
            unit_vector = mapped / np.sqrt(mapped @ mapped)
            mapped = matrix @ unit_vector
            eigenvalue = unit_vector @ mapped
            residual = mapped - eigenvalue * unit_vector
            if residual @ residual < (_POWER_TOLERANCE * eigenvalue) ** 2:
                top_components[index] = mapped / np.sqrt(eigenvalue)  # deflation keeps the matrix PSD
                break


@jit_fastmath
def _combine_iterates(
    matrix: np.ndarray, top_component: np.ndarray, gain: np.float32, scale: float, weights: np.ndarray, out: np.ndarray
) -> None:
    """Write the packed log(`matrix` - v v^T + 0.001 I) + `gain` v v^T to `out`, where v is `top_component`."""
    dims = len(matrix)
    iterate, next_iterate, weighted_sum = (
        allocate_panels(dims, dims),
        allocate_panels(dims, dims),
        allocate_panels(dims, dims),
    )
    padded = np.zeros(len(weighted_sum) * TILE_SIDE, np.float32)
    padded[:dims] = top_component
    for row in range(dims):
        write_panel_row(matrix[row], iterate, row)
        iterate[row // TILE_SIDE, row, row % TILE_SIDE] += LOG_REGULARIZER
    for panel in range(len(weighted_sum)):
        for row in range(dims):
            offset, outer = (
                get_panel_offset(weighted_sum, row, panel),
                load_vector(padded, panel * TILE_SIDE, TILE_SIDE) * top_component[row],
            )
            deflated = (load_vector(iterate, offset, TILE_SIDE) - outer) * scale
            store_vector(iterate, offset, deflated)
            store_vector(weighted_sum, offset, deflated * weights[1] + outer * gain)
    for row in range(dims):
        weighted_sum[row // TILE_SIDE, row, row % TILE_SIDE] += weights[0]
    for weight in weights[2:]:
        for i in range(len(weighted_sum)):
            for j in range(i, len(weighted_sum)):
                square, offset = (
                    compute_gram_tile(iterate, dims, i, j),
                    get_panel_offset(weighted_sum, i * TILE_SIDE, j),
                )
                tile = (load_vector(iterate, offset, TILE_SIZE) - square) * _GROWTH_RATE
                store_vector(next_iterate, offset, tile)
                store_vector(weighted_sum, offset, load_vector(weighted_sum, offset, TILE_SIZE) + tile * weight)
                store_vector(next_iterate, get_panel_offset(weighted_sum, j * TILE_SIDE, i), transpose_tile(tile))
        iterate, next_iterate = next_iterate, iterate
    pack_panels(weighted_sum, dims, out)


def plan_matrix_logarithms(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, d) scaled top eigenvectors of (n, d, d) float32 `moments`, and (n,) iteration counts.

    A count is the number of matrix products that the logarithm of the deflated matrix needs. It is 0 where the norm is
    too large for float32 iteration.
    """
    top_components = np.zeros(moments.shape[:2], np.float32)
    _find_top_components(moments, top_components)
    squared_norms = np.vecdot(moments, moments).sum(axis=1)  # the Frobenius norm bounds the eigenvalues
    deflated_squared_norms = (
        1.001 * squared_norms - np.vecdot(top_components, top_components) ** 2
    )  # 1.001 covers rounding
    step_counts = 1 + np.ceil(
        np.log1p(np.sqrt(deflated_squared_norms) / LOG_REGULARIZER) / np.log(_GROWTH_RATE)
    ).astype(int)
    return top_components, np.where(squared_norms > _MAX_FROBENIUS_NORM**2, 0, np.maximum(_MIN_STEP_COUNT, step_counts))


def compute_packed_logarithms(moments: np.ndarray) -> np.ndarray:
    """Return the upper triangles of log(M + 0.001 I) as (n, d (d + 1) / 2) float32.

    `moments` holds (n, d, d) positive semi-definite matrices M. The absolute error is below about 0.005.
    """
    moments = np.ascontiguousarray(moments, np.float32)
    out = np.empty((len(moments), get_triangle_size(moments.shape[1])), np.float32)
    top_components, step_counts = plan_matrix_logarithms(moments)
    top_eigenvalues = np.maximum(np.vecdot(top_components, top_components), np.float32(1e-12))
    gains = np.log1p(top_eigenvalues / LOG_REGULARIZER) / top_eigenvalues
    for matrix, top_component, gain, step_count, triangle in zip(
        moments, top_components, gains, step_counts.tolist(), out, strict=True
    ):
        if step_count:
            _combine_iterates(matrix, top_component, gain, *_fit_iterate_weights(step_count), triangle)
        else:  # thin regions, whose normalized coordinates are large
            eigenvalues, eigenvectors = np.linalg.eigh(matrix.astype(np.float64))
            logarithm = (eigenvectors * np.log(np.maximum(eigenvalues, 0) + LOG_REGULARIZER)) @ eigenvectors.T
            triangle[:] = logarithm[np.triu_indices(len(matrix))]
    return out
