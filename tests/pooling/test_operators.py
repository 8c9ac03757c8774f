import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from o2p.features.local_descriptors import compute_box_transforms, compute_dense_sift
from o2p.pipelines.segmentation.timing import POOLING_METHODS
from o2p.pooling import moments
from o2p.pooling.logarithm import compute_packed_logarithms
from o2p.pooling.operators import POOLING_OPERATORS, pool_prefixes, pool_regions, pool_samples
from o2p.pooling.pyramid import make_grid_regions


def pool_naively(x, operator):
    x = x.astype(np.float64)
    if operator.startswith("1"):
        return x.mean(axis=0) if operator == "1avg" else x.max(axis=0)
    matrix = np.einsum("ni,nj->nij", x, x).max(axis=0) if operator == "2max" else x.T @ x / len(x)
    if operator == "log2avg":
        matrix = scipy.linalg.logm(matrix + 0.001 * np.eye(len(matrix)))
    return matrix[np.triu_indices(len(matrix))]


@pytest.mark.parametrize("operator", POOLING_OPERATORS)
@given(seed=st.integers(0, 99), superpixel_count=st.integers(1, 30), geometry_dims=st.sampled_from([0, 6]))
def test_cached_pooling_matches_definition(operator, seed, superpixel_count, geometry_dims):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(200, 9)).astype(np.float32)
    samples[:, 5] = 1
    superpixel_ids, members, transforms = (
        rng.integers(superpixel_count, size=200),
        rng.random((4, superpixel_count)) < 0.4,
        rng.normal(size=(4, geometry_dims, 4)) / 4,
    )
    tolerance = 3e-3 if operator == "log2avg" else 1e-5
    for row, transform, cached in zip(
        members, transforms, pool_regions(samples, superpixel_ids, members, transforms, operator), strict=True
    ):
        inside = samples[row[superpixel_ids]]
        x = np.hstack([inside[:, :5], inside[:, 5:] @ transform.T], dtype=np.float32)
        expected = pool_naively(x, operator) if len(x) > 1 else 0
        np.testing.assert_allclose(cached, expected, atol=tolerance)
        np.testing.assert_allclose(pool_samples(x, operator), expected, atol=tolerance)


@pytest.mark.parametrize("operator", POOLING_OPERATORS)
def test_pool_prefixes_ignores_trailing_features(operator):
    rng = np.random.default_rng(0)
    samples, superpixel_ids = rng.random((200, 9), np.float32), rng.integers(2, size=200)
    samples[:, 5] = 1
    prefix, _ = pool_prefixes(
        samples, superpixel_ids, np.array([[False, True]]), rng.random((1, 6, 4)), operator, [3, 11]
    )
    np.testing.assert_allclose(prefix[0], pool_naively(samples[superpixel_ids == 1, :3], operator), atol=3e-3)


def test_pool_regions_is_precise_for_small_distant_region():
    dense = compute_dense_sift(np.random.default_rng(0).integers(0, 256, (24, 2000, 3), np.uint8))
    inside = (dense.columns > 1985) & (dense.rows < 12)
    transform = compute_box_transforms(np.array([[0, 1986, 11, 1999]]))
    x = np.hstack([dense.values[inside, :-4], dense.values[inside, -4:] @ transform[0].T])
    cached = pool_regions(dense.values, inside.astype(int), np.array([[False, True]]), transform, "2avg")
    np.testing.assert_allclose(cached[0], pool_naively(x, "2avg"), atol=1e-4)


def test_outer_sums_agree_across_methods_and_block_sizes(monkeypatch):
    monkeypatch.setattr(moments, "_MAX_BLOCK_BYTES", 500)
    rng = np.random.default_rng(0)
    arguments = (
        rng.random((300, 6), np.float32),
        rng.integers(40, size=300),
        rng.random((5, 40)) < np.linspace(0, 1, 5)[:, None],
    )
    naive, *others = (method(*arguments) for method in POOLING_METHODS.values())
    for sums in others:
        np.testing.assert_allclose(sums, np.array(naive)[:, *np.triu_indices(6)], rtol=1e-4, atol=1e-4)


def assert_logarithm_close(spectrum, seed):
    vectors = np.linalg.qr(np.random.default_rng(seed).normal(size=(40, len(spectrum))))[0]
    matrix = ((vectors * spectrum) @ vectors.T).astype(np.float32)
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    expected = (vectors * np.log(np.maximum(values, 0) + 0.001)) @ vectors.T
    np.testing.assert_allclose(compute_packed_logarithms(matrix[None])[0], expected[np.triu_indices(40)], atol=5e-3)


@given(seed=st.integers(0, 99), largest=st.floats(-5, 4), rank=st.integers(1, 40))
def test_logarithm_is_accurate_for_any_spectrum(seed, largest, rank):
    assert_logarithm_close(np.logspace(largest, -6, rank), seed)


@pytest.mark.parametrize("largest", [0, 1e-20, 1, 100])
def test_logarithm_is_accurate_for_any_eigengap(largest):
    for seed, ratio in enumerate([0, 1e-4, 0.1, 0.3, 0.5, 0.9, 0.999, 0.9999, 1]):
        assert_logarithm_close(largest * np.array([1, ratio, ratio / 10]), seed)


def test_grid_regions_partition_image():
    masks = make_grid_regions((4, 6), [(1, 1), (2, 2)]).masks()
    assert masks[0].all() and masks[2, :2, 3:].all()
    assert masks.sum(axis=(1, 2)).tolist() == [24, 6, 6, 6, 6]
