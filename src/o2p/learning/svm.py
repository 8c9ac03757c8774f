"""One-vs-all support vector machines (hinge loss, with a bias) on a precomputed kernel."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.linalg.blas import sgemm, ssyrk

from o2p.learning.metrics import compute_accuracy_counts, compute_macro_average
from o2p.learning.smo import build_kernel_sum, minimise_quadratic

_TOLERANCE = 1e-3  # LIBSVM's


def _centre_blocks(
    column_blocks: Iterable[np.ndarray], train_count: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each block's first `train_count` rows and its other rows, centred in place on the mean of the former.

    An SVM with a bias is invariant to that shift, and without it the large mean of log-pooled rows would exhaust
    float32's precision.
    """
    for block in column_blocks:
        train_rows = block[:train_count]
        block -= train_rows.mean(axis=0)
        yield train_rows, block[len(train_rows) :]


def compute_gram_matrix(column_blocks: Iterable[np.ndarray], train_count: int | None = None) -> np.ndarray:
    """Return the (n, n) float32 linear kernel of rows given as (n, columns) float32 `column_blocks`.

    The blocks are centred in place. With `train_count`, off-diagonal products between two later rows are left zero.
    """
    train_gram = cross_gram = test_norms = None
    for train_rows, test_rows in _centre_blocks(column_blocks, train_count):
        if train_gram is None or cross_gram is None or test_norms is None:
            train_gram, cross_gram = (
                np.zeros((len(train_rows), len(part)), np.float32, order="F") for part in (train_rows, test_rows)
            )
            test_norms = np.zeros(len(test_rows), np.float32)
        ssyrk(1.0, train_rows.T, 1.0, train_gram, trans=True, overwrite_c=True)
        if len(test_rows):
            sgemm(1.0, train_rows.T, test_rows.T, 1.0, cross_gram, trans_a=True, overwrite_c=True)
            test_norms += np.einsum("ij,ij->i", test_rows, test_rows)
    assert train_gram is not None and cross_gram is not None and test_norms is not None
    train_gram += np.triu(train_gram, 1).T
    return np.block([[train_gram.T, cross_gram], [cross_gram.T, np.diag(test_norms)]])


def compute_squared_distances(linear_kernel: np.ndarray) -> np.ndarray:
    """Return the (n, n) squared distances K_ii + K_jj - 2 K_ij from the (n, n) `linear_kernel` K."""
    return np.maximum(linear_kernel.diagonal()[:, None] + linear_kernel.diagonal() - 2 * linear_kernel, 0)


def compute_exponential_kernel(distances: np.ndarray, train_indices: np.ndarray) -> np.ndarray:
    """Return exp(-d / mean) for the (n, n) `distances` d, where the mean is over pairs of `train_indices`."""
    return np.exp(distances / -max(distances[np.ix_(train_indices, train_indices)].mean(), 1e-12))


def fit_one_vs_all(kernel: np.ndarray, labels: np.ndarray, class_count: int, C: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (class_count, n) signed duals and (class_count,) biases, which are -inf for a class with no sample."""
    matrix = build_kernel_sum(np.ascontiguousarray(kernel)[None], np.ones(1))
    duals, biases = np.zeros((class_count, len(labels))), np.full(class_count, -np.inf)
    for label in np.unique(labels):
        signs = np.where(labels == label, 1.0, -1.0)
        biases[label] = minimise_quadratic(
            matrix, duals[label], -signs, np.minimum(signs * C, 0), np.maximum(signs * C, 0), _TOLERANCE
        )
    return duals, biases


def compute_decision_values(
    kernel: np.ndarray, labels: np.ndarray, train_indices: np.ndarray, test_indices: np.ndarray, C: float
) -> np.ndarray:
    """Return the (test samples, classes) scores of SVMs with penalty `C`; -inf for a class with no training sample.

    `train_indices` and `test_indices` index the (n, n) `kernel` and the (n,) `labels`.
    """
    duals, biases = fit_one_vs_all(
        kernel[np.ix_(train_indices, train_indices)], labels[train_indices], labels.max() + 1, C
    )
    return kernel[np.ix_(test_indices, train_indices)] @ duals.T + biases


def compute_linear_decision_values(
    kernel: np.ndarray, labels: np.ndarray, column_blocks: Iterable[np.ndarray], C: float
) -> np.ndarray:
    """Return the (test samples, classes) scores of linear SVMs with penalty `C`, through explicit weight vectors.

    `kernel` (n, n) and `labels` (n,) describe the first n rows of `column_blocks`; the remaining rows are scored.
    Computing the weights costs far less than the kernel between test and training rows.
    """
    duals, biases = fit_one_vs_all(kernel, labels, labels.max() + 1, C)
    duals = duals.astype(np.float32)
    return sum(
        (test_rows @ (duals @ train_rows).T for train_rows, test_rows in _centre_blocks(column_blocks, len(labels))),
        biases,
    )


def select_c(
    kernel: np.ndarray, labels: np.ndarray, train_indices: np.ndarray, folds: np.ndarray, candidates: Sequence[float]
) -> float:
    """Return the C in `candidates` with the highest cross-validated mean class accuracy.

    `train_indices` index the (n, n) `kernel` and the (n,) `labels`; `folds` holds the fold of each of them.
    """

    def compute_accuracy(C: float) -> float:
        predicted = np.empty(len(train_indices), int)
        for fold in np.unique(folds):
            predicted[folds == fold] = compute_decision_values(
                kernel, labels, train_indices[folds != fold], train_indices[folds == fold], C
            ).argmax(axis=1)
        return float(
            compute_macro_average(
                compute_accuracy_counts(labels[train_indices], predicted, 0 * folds, labels.max() + 1)[0]
            )
        )

    return candidates[0] if len(candidates) == 1 else max(candidates, key=compute_accuracy)


def compute_chi2_kernel(histograms: Sequence[np.ndarray], train_indices: np.ndarray) -> np.ndarray:
    """Return the (n, n) mean, over the (n, bins) `histograms`, of the kernels exp(-chi2(x, y) / width).

    chi2(x, y) is the sum of (x - y)^2 / (x + y). Each histogram has its own width, its mean distance between
    `train_indices`, so that those with large distances do not dominate.
    """
    from sklearn.metrics.pairwise import additive_chi2_kernel

    distances = (-additive_chi2_kernel(np.ascontiguousarray(block)) for block in histograms)
    return np.divide(sum(compute_exponential_kernel(matrix, train_indices) for matrix in distances), len(histograms))
