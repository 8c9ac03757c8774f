"""Matrix square-root pooling: the paper's operator with the square root in place of the logarithm."""

import numpy as np

import o2p


@o2p.register_pooling("sqrt2avg")
def compute_matrix_square_roots(moments: np.ndarray) -> np.ndarray:
    """Return the square root of each (d, d) matrix in `moments`, the (regions, d, d) means of x x^T."""
    eigenvalues, eigenvectors = np.linalg.eigh(moments)
    roots = np.sqrt(eigenvalues.clip(0))  # rounding can make the smallest ones negative
    return (eigenvectors * roots[:, None, :]) @ eigenvectors.mT
