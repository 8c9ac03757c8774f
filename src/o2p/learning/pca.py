"""Principal components, non-centred by default, and the mapping of linear weights back to the full space."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dsymv, dsyr2, dsyrk, sger

_BATCH_SIZE = 1024
_RANK_TOLERANCE = 1e-11  # of the largest eigenvalue
_FLOAT32_TOLERANCE = 1e-6  # of the largest eigenvalue of the deflated Gram matrix
_MAX_POWER_ITERATIONS = 200


@dataclass(frozen=True, eq=False)
class PCABasis:
    """An orthonormal basis of principal components, and the mean subtracted before projection."""

    components: np.ndarray  # (k, dims) float32, orthonormal, by decreasing eigenvalue
    mean: np.ndarray  # (dims,) float32; zero unless centred

    @classmethod
    def fit(cls, blocks: Iterable[np.ndarray], component_count: int, centred: bool = False) -> Self:
        """Return the top `component_count` components of the rows of the (n, dims) `blocks`, limited by their rank.

        With `centred`, the mean is subtracted first. With at most dims rows, the Gram matrix is decomposed; otherwise
        the second-moment matrix, accumulated in batches.
        """
        buffered: list[np.ndarray] = []
        moments, row_sum, row_count = None, np.zeros(()), 0
        for block in blocks:
            buffered.append(block)
            row_sum, row_count, dims = (
                row_sum + block.sum(axis=0, dtype=np.float64),
                row_count + len(block),
                block.shape[1],
            )
            if row_count > dims and sum(map(len, buffered)) >= _BATCH_SIZE:
                moments, buffered = _add_moments(moments, np.vstack(buffered)), [block[:0]]
        mean = row_sum / max(row_count, 1) * centred
        if row_count > dims:
            moments = dsyrk(
                -row_count, mean[:, None], 1.0, _add_moments(moments, np.vstack(buffered)), overwrite_c=True
            )
            components = _compute_moment_components(moments, component_count)
        else:
            data = np.vstack(buffered, dtype=np.float32)
            data -= mean.astype(np.float32)
            components = _compute_gram_components(data, component_count)
        return cls(np.ascontiguousarray(components, np.float32), mean.astype(np.float32))

    def project_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, k) coordinates (rows - mean) @ components.T of the (n, dims) `rows`."""
        return (rows - self.mean) @ self.components.T

    def unproject_weights(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return W (c, dims) and b (c,) such that x @ W.T + b = project_rows(x) @ weights.T, for (c, k) `weights`."""
        unprojected = weights @ self.components
        return unprojected, -unprojected @ self.mean


def _add_moments(moments: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """Return `moments` + rows.T @ rows; only the upper triangle is computed."""
    moments = np.zeros((rows.shape[1],) * 2, order="F") if moments is None else moments
    for start in range(0, len(rows), _BATCH_SIZE):
        moments = dsyrk(1.0, rows[start : start + _BATCH_SIZE].astype(np.float64).T, 1.0, moments, overwrite_c=True)
    return moments


def _compute_top_eigenvector(multiply: Callable[[np.ndarray], np.ndarray], direction: np.ndarray) -> np.ndarray:
    """Return the top eigenvector of the map `multiply` by power iteration, which takes 3 or 4 steps on descriptors."""
    for _ in range(_MAX_POWER_ITERATIONS):
        previous, direction = direction, multiply(direction)
        direction /= np.linalg.norm(direction)
        if np.linalg.norm(direction - previous) < 1e-6:
            break
    return direction


def _compute_moment_components(moments: np.ndarray, component_count: int) -> np.ndarray:
    """Return the components for the upper triangle `moments`, which is overwritten, as `_compute_gram_components`."""
    if moments.diagonal().max() <= 0:
        return moments[:0]
    start = np.eye(1, len(moments), int(moments.diagonal().argmax()))[0]
    top_eigenvector = _compute_top_eigenvector(lambda vector: dsymv(1, moments, vector), start)
    mapped = dsymv(1, moments, top_eigenvector)
    eigenvalue = top_eigenvector @ mapped
    deflated = dsyr2(-1, top_eigenvector, mapped - eigenvalue / 2 * top_eigenvector, a=moments, overwrite_a=True)
    _, eigenvectors = _compute_top_eigenpairs(deflated.astype(np.float32), component_count - 1, eigenvalue)
    return np.vstack([top_eigenvector, eigenvectors.T], dtype=np.float32)


def _compute_gram_components(data: np.ndarray, component_count: int) -> np.ndarray:
    """Return the components of `data`, which is overwritten, from its Gram matrix.

    The top eigenvalue of descriptors is hundreds of times the second. After deflation, float32 resolves the others,
    in half the time of float64.
    """
    if not data.any():
        return data[:0]
    top_eigenvector = _compute_top_eigenvector(
        lambda vector: data @ vector @ data, data[np.vecdot(data, data).argmax()]
    )
    projections = data @ top_eigenvector
    residuals = sger(-1, top_eigenvector, projections, a=data.T, overwrite_a=True).T
    eigenvalues, eigenvectors = _compute_top_eigenpairs(
        (residuals @ residuals.T).T, component_count - 1, projections @ projections
    )
    components = np.empty((1 + len(eigenvalues), len(top_eigenvector)), np.float32)
    components[0] = top_eigenvector
    np.matmul((eigenvectors / np.sqrt(eigenvalues)).T, residuals, out=components[1:])
    return components


def _compute_top_eigenpairs(
    matrix: np.ndarray, component_count: int, deflated_eigenvalue: float
) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = scipy.linalg.eigh(matrix, lower=False, overwrite_a=True, check_finite=False, driver="evd")
    min_eigenvalue = max(_RANK_TOLERANCE * deflated_eigenvalue, _FLOAT32_TOLERANCE * values.max(initial=0))
    rank = min(component_count, int((values > min_eigenvalue).sum()))
    return values[::-1][:rank], vectors[:, ::-1][:, :rank].copy()
