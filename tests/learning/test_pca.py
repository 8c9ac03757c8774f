import numpy as np
import pytest

from o2p.learning.pca import PCABasis


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("rows", [12, 2500])
def test_pca_matches_svd_and_unprojects_weights(rows, centred):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(rows, 30)) * np.geomspace(3, 0.1, 30) + 2).astype(np.float32)
    basis = PCABasis.fit(np.array_split(x, 7), 5, centred)
    expected = np.linalg.svd(x - centred * x.mean(axis=0, dtype=float), full_matrices=False)[2][:5]
    np.testing.assert_allclose(np.abs(basis.components @ expected.T), np.eye(5), atol=1e-4)
    weights = rng.normal(size=(2, 5))
    full, offsets = basis.unproject_weights(weights)
    np.testing.assert_allclose(x @ full.T + offsets, basis.project_rows(x) @ weights.T, atol=1e-4)


def test_pca_component_count_is_limited_by_rank():
    x = np.tile(np.random.default_rng(0).normal(size=(3, 20)), (2, 1))
    assert PCABasis.fit([x, x[:0]], 10).components.shape == (3, 20)


@pytest.mark.parametrize("rank", [0, 1])
def test_pca_ignores_rounding_noise(rank):
    x = rank * np.outer(np.arange(1, 6), np.random.default_rng(0).normal(size=20))
    assert PCABasis.fit([x], 10).components.shape == (rank, 20)


def test_pca_resolves_small_eigenvalues_after_deflation():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(side, 60)))[0] for side in (80, 400))
    singular_values = np.r_[300, np.geomspace(1, 0.02, 59)]
    components = PCABasis.fit([(left * singular_values) @ right.T], 80).components
    np.testing.assert_allclose(np.abs(components @ right), np.eye(60), atol=0.01)
