"""Sequential minimal optimisation (Fan, Chen and Lin, JMLR 2005) on a weighted sum of kernels.

Unlike LIBSVM's, it starts from any feasible point, and sums only the kernel rows that it needs.
"""

from typing import NamedTuple

import numpy as np

from o2p.jit.options import jit_strict

_MAX_STEPS_PER_VARIABLE = 10_000


class KernelSum(NamedTuple):
    """sum(weights[r] * kernels[r]), whose rows are computed on demand and cached."""

    kernels: np.ndarray  # (m, n, n)
    weights: np.ndarray  # (m,), of the kernels' type
    rows: np.ndarray  # (n, n)
    is_cached: np.ndarray  # (n,) bool


def build_kernel_sum(kernels: np.ndarray, weights: np.ndarray) -> KernelSum:
    """Return the lazy sum of the (m, n, n) `kernels` with the (m,) `weights`, with no row cached."""
    size = kernels.shape[1]
    return KernelSum(kernels, weights.astype(kernels.dtype), np.empty_like(kernels[0]), np.zeros(size, bool))


@jit_strict
def _get_row(matrix: KernelSum, i: int) -> np.ndarray:
    row = matrix.rows[i]
    if not matrix.is_cached[i]:
        row[:] = 0
        for kernel_index, weight in enumerate(matrix.weights):
            if weight > 0:
                source = matrix.kernels[kernel_index, i]
                for j in range(len(row)):
                    row[j] += weight * source[j]
        matrix.is_cached[i] = True
    return row


@jit_strict
def extract_submatrix(matrix: KernelSum, indices: np.ndarray) -> np.ndarray:
    """Return the (k, k) float64 submatrix of `matrix` at the (k,) row and column `indices`."""
    submatrix = np.empty((len(indices), len(indices)))
    for i in range(len(indices)):
        row = _get_row(matrix, indices[i])
        for j in range(len(indices)):
            submatrix[i, j] = row[indices[j]]
    return submatrix


@jit_strict
def minimise_quadratic(
    matrix: KernelSum,
    x: np.ndarray,
    gradient: np.ndarray,
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    tolerance: float,
) -> float:
    """Minimise x K x / 2 + p x with K = `matrix`, subject to the (n,) bounds and a constant sum(x).

    Updates the feasible (n,) `x` and its `gradient` = K x + p in place, until the maximal violation is below
    `tolerance`. Returns the Lagrange multiplier of the sum constraint, which is the bias of an SVM.
    """
    size = len(x)
    diagonal = np.zeros(size)
    for kernel_index, weight in enumerate(matrix.weights):
        diagonal += weight * np.diag(matrix.kernels[kernel_index])
    min_curvature = 1e-12 * max(diagonal.max(), 1e-12)
    gains = np.empty(size)
    for _ in range(_MAX_STEPS_PER_VARIABLE * size):
        # Select the variable to increase by its gradient, and the one to decrease by second-order gain.
        up_index, min_gradient, max_gradient = 0, np.inf, -np.inf
        for i in range(size):
            candidate = gradient[i] if x[i] < upper_bounds[i] else np.inf
            max_gradient = max(max_gradient, gradient[i] if x[i] > lower_bounds[i] else -np.inf)
            if candidate < min_gradient:
                up_index, min_gradient = i, candidate
        if max_gradient - min_gradient < tolerance:
            break
        up_row, up_diagonal = _get_row(matrix, up_index), diagonal[up_index]
        for i in range(size):
            slope = max(gradient[i] - min_gradient, 0.0) * (x[i] > lower_bounds[i])
            gains[i] = slope * slope / max(up_diagonal + diagonal[i] - 2 * up_row[i], min_curvature)
        down_index = np.argmax(gains)
        down_row = _get_row(matrix, down_index)
        curvature = max(up_diagonal + diagonal[down_index] - 2 * up_row[down_index], min_curvature)
        up_limit, down_limit = upper_bounds[up_index] - x[up_index], x[down_index] - lower_bounds[down_index]
        step = min((gradient[down_index] - min_gradient) / curvature, up_limit, down_limit)
        x[up_index] = upper_bounds[up_index] if step == up_limit else x[up_index] + step
        x[down_index] = lower_bounds[down_index] if step == down_limit else x[down_index] - step
        for i in range(size):
            gradient[i] += step * (np.float64(up_row[i]) - down_row[i])
    return -(min_gradient + max_gradient) / 2


@jit_strict
def compute_kernel_products(kernels: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return (m, n) float64 K x for the symmetric (m, n, n) `kernels`, reading only the rows where `x` is non-zero."""
    products = np.zeros(kernels.shape[:2])
    for kernel_index in range(len(kernels)):
        product = products[kernel_index]
        for i in np.flatnonzero(x):
            factor, row = x[i], kernels[kernel_index, i]
            for j in range(len(row)):
                product[j] += factor * row[j]
    return products
