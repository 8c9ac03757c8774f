import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC

from o2p.learning import svm
from o2p.learning.svm import compute_exponential_kernel, compute_gram_matrix

RNG = np.random.default_rng(0)
LABELS = RNG.integers(1, 4, 150)
ROWS = (RNG.normal(size=(150, 20)) + 1.5 * np.eye(20)[LABELS] + 5).astype(np.float32)
TRAIN, TEST = np.arange(100), np.arange(100, 150)


def test_svm_matches_libsvm_on_uncentred_rows():
    kernel = compute_gram_matrix(block.copy() for block in np.split(ROWS, [7], axis=1))
    scores = svm.compute_decision_values(kernel, LABELS, TRAIN, TEST, 0.5)
    assert np.isneginf(scores[:, 0]).all()
    for label in (1, 2, 3):
        expected = SVC(kernel="linear", C=0.5).fit(ROWS[TRAIN], LABELS[TRAIN] == label).decision_function(ROWS[TEST])
        np.testing.assert_allclose(scores[:, label], expected, atol=0.03)
    np.testing.assert_allclose(
        svm.compute_squared_distances(kernel), euclidean_distances(ROWS, squared=True), atol=1e-3
    )


def test_svm_partial_kernel_matches_full_kernel():
    def split_columns(rows):
        return (block.copy() for block in np.split(rows, [7], axis=1))

    full_kernel, partial_kernel = (
        compute_gram_matrix(split_columns(ROWS)),
        compute_gram_matrix(split_columns(ROWS), len(TRAIN)),
    )
    np.testing.assert_allclose(
        *(svm.compute_squared_distances(kernel)[:, TRAIN] for kernel in (partial_kernel, full_kernel)), atol=1e-3
    )
    expected = svm.compute_decision_values(full_kernel, LABELS, TRAIN, TEST, 0.5)
    np.testing.assert_allclose(
        svm.compute_decision_values(partial_kernel, LABELS, TRAIN, TEST, 0.5), expected, atol=0.03
    )
    by_weights = svm.compute_linear_decision_values(
        compute_gram_matrix(split_columns(ROWS[TRAIN])), LABELS[TRAIN], split_columns(ROWS), 0.5
    )
    np.testing.assert_allclose(by_weights, expected, atol=0.03)


def test_select_c_ignores_test_samples():
    points = np.random.default_rng(1).uniform(-1, 1, (150, 2))
    rings = np.digitize(np.hypot(*points.T), [0.5, 0.9])  # too fine for a soft margin
    kernel = compute_exponential_kernel(euclidean_distances(points, squared=True), TRAIN)
    kernel[TEST] = kernel[:, TEST] = np.nan
    assert svm.select_c(kernel, rings, TRAIN, TRAIN % 4, [1e-3, 1000]) == 1000


def test_chi2_kernel_averages_histograms_with_widths_from_training_rows():
    rng = np.random.default_rng(1)
    histograms, expected = [rng.dirichlet(np.full(6, concentration), 9) for concentration in (0.5, 50)], 0
    for block in histograms:
        distances = ((block[:, None] - block) ** 2 / (block[:, None] + block)).sum(axis=2)
        expected += np.exp(-distances / distances[:5, :5].mean()) / 2
    np.testing.assert_allclose(svm.compute_chi2_kernel(histograms, np.arange(5)), expected)
