"""Fitting of the codebook and the compression bases of VLAT (Picard and Gosselin, ICIP 2011)."""

import numpy as np
from sklearn.cluster import KMeans

from o2p.learning.pca import PCABasis

# Each principal axis is divided by its variance to this power; 0.5 would be full whitening.
_WHITENING_EXPONENT = 0.25


def fit_vlat_codebook(descriptors: np.ndarray, word_count: int, direction_count: int, seed: int) -> list[np.ndarray]:
    """Fit k-means with `word_count` clusters to (n, d) `descriptors`, and a PCA within each cluster.

    Returns the float32 fields of `VLATCodebook`, with r = `direction_count`: (words, d) means, (words, d, r) partially
    whitened axes, and the (words, r) variances of the projections. `seed` initializes k-means.
    """
    clusters = KMeans(word_count, n_init=1, max_iter=30, random_state=seed).fit(descriptors)
    means = clusters.cluster_centers_
    residuals = [descriptors[clusters.labels_ == word] - mean for word, mean in enumerate(means)]
    covariances = np.array([residual.T @ residual / max(len(residual), 1) for residual in residuals], np.float64)
    variances, axes = np.linalg.eigh(covariances)
    variances, axes = variances[:, : -direction_count - 1 : -1].clip(0), axes[..., : -direction_count - 1 : -1]
    # The regularizer limits noise amplification in clusters of constant patches.
    scales = (variances + 0.01 * variances.mean() + 1e-12) ** -_WHITENING_EXPONENT
    return [np.ascontiguousarray(array, np.float32) for array in (means, axes * scales[:, None], variances * scales**2)]


def fit_vlat_basis(blocks: np.ndarray, dims: int) -> np.ndarray:
    """Return the (size, `dims`) top uncentred principal axes of one word's (n, size) `blocks`; zero beyond the rank."""
    components = PCABasis.fit([blocks], dims).components
    return np.pad(components, [(0, dims - len(components)), (0, 0)]).T
