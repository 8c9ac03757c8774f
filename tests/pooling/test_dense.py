import tracemalloc

import numpy as np
import pytest

import o2p
from o2p import registry
from o2p.pooling import dense
from o2p.pooling.operators import POOLING_OPERATORS


def pool_naively(features, masks, pooling):
    descriptors = []
    for mask in masks:
        x = features[mask].astype(np.float64) if mask.sum() > 1 else None
        if x is None:
            dims = features.shape[2]
            descriptors.append(np.zeros(dims if pooling.startswith("1") else dims * (dims + 1) // 2))
        elif pooling.startswith("1"):
            descriptors.append(x.mean(axis=0) if pooling == "1avg" else x.max(axis=0))
        else:
            matrix = np.einsum("ni,nj->nij", x, x).max(axis=0) if pooling == "2max" else x.T @ x / len(x)
            if pooling == "log2avg":
                eigenvalues, eigenvectors = np.linalg.eigh(matrix + 0.001 * np.eye(len(matrix)))
                matrix = (eigenvectors * np.log(eigenvalues)) @ eigenvectors.T
            descriptors.append(matrix[np.triu_indices(len(matrix))])
    return np.array(descriptors)


def make_masks(shape=(12, 15)):
    """Return random masks, with an empty, a one-pixel, a three-pixel and a full one."""
    masks = np.random.default_rng(0).random((8, *shape)) < 0.4
    masks[:3] = False
    masks[1, 0, 0] = masks[2, 4, :3] = masks[3] = True
    return masks


@pytest.mark.parametrize("pooling", POOLING_OPERATORS)
@pytest.mark.parametrize("dims", [1, 3, 17, 150])
@pytest.mark.parametrize("batch_bytes", [1, 32 << 20])
def test_pool_features_matches_naive_pooling(pooling, dims, batch_bytes, monkeypatch):
    monkeypatch.setattr(dense, "_MAX_BATCH_BYTES", batch_bytes)
    features, masks = np.random.default_rng(dims).normal(0.1, 0.3, (12, 15, dims)), make_masks()
    actual = o2p.pool_features(features, masks, pooling)
    assert actual.dtype == np.float32
    tolerance = 5e-3 if pooling == "log2avg" else 1e-5
    np.testing.assert_allclose(actual, pool_naively(features, masks, pooling), atol=tolerance)
    np.testing.assert_array_equal(o2p.pool_features(features, o2p.Regions.from_masks(masks), pooling), actual)
    assert o2p.pool_features(features, masks[:0], pooling).shape == (0, actual.shape[1])


@pytest.mark.parametrize("scale", [0, 1e-6, 1, 5, 30, 255, 5000])
@pytest.mark.parametrize("batch_bytes", [4000, 32 << 20])
def test_pool_features_logarithm_is_accurate_for_rank_deficient_features(scale, batch_bytes, monkeypatch):
    monkeypatch.setattr(dense, "_MAX_BATCH_BYTES", batch_bytes)
    features = np.tile(scale * np.random.default_rng(0).random((200, 300, 3), np.float32), 3)
    masks = make_masks((200, 300))
    np.testing.assert_allclose(o2p.pool_features(features, masks), pool_naively(features, masks, "log2avg"), atol=5e-3)


def test_pool_features_applies_registered_operators(monkeypatch):
    monkeypatch.setattr(registry, "_EXTENSIONS", {})
    o2p.register_pooling("doubled")(lambda moments: 2 * moments)
    o2p.register_pooling("minimum", inputs="samples", dims=lambda dims: dims)(lambda samples: samples.min(axis=0))
    features, masks = np.random.default_rng(0).random((12, 15, 5), np.float32), make_masks()
    expected = 2 * pool_naively(features, masks, "2avg")
    np.testing.assert_allclose(o2p.pool_features(features, masks, "doubled"), expected, atol=1e-5)
    np.testing.assert_array_equal(
        o2p.pool_features(features, masks, "minimum"), -pool_naively(-features, masks, "1max")
    )


@pytest.mark.parametrize(("pooling", "scale"), [("2avg", 1), ("log2avg", 10)])
def test_pool_features_memory_is_bounded_with_one_superpixel_per_pixel(pooling, scale, monkeypatch):
    monkeypatch.setattr(dense, "_MAX_BATCH_BYTES", 1 << 20)
    monkeypatch.setattr("o2p.pooling.moments._MAX_BLOCK_BYTES", 1 << 20)
    rng = np.random.default_rng(0)
    features = scale * rng.random((60, 60, 64), np.float32)
    regions = o2p.Regions(np.arange(3600).reshape(60, 60), rng.random((100, 3600)) < 0.5)
    o2p.pool_features(features, regions[:1], pooling)  # compilation is not measured
    tracemalloc.start()
    try:
        o2p.pool_features(features, regions, pooling)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10e6  # the packed float32 moments of all superpixels take 30e6


@pytest.mark.parametrize(
    ("features", "pooling", "message"),
    [
        (np.zeros((4, 12, 15)), "1avg", r"shape \(4, 12, 15\), expected \(H, W, D\) = \(12, 15, D\)"),
        (np.zeros((12, 15)), "1avg", r"shape \(12, 15\)"),
        (np.zeros((12, 15, 0)), "1avg", "D >= 1"),
        (np.zeros((12, 15, 2), complex), "1avg", "dtype complex128"),
        (np.full((12, 15, 2), np.nan), "1avg", "expected finite"),
        (np.full((12, 15, 2), -1e30), "2avg", "magnitude at most"),
        (np.zeros((12, 15, 2)), "mean", "'mean' is not registered; choose from 1max"),
    ],
)
def test_pool_features_rejects_invalid_arguments(features, pooling, message):
    with pytest.raises(o2p.O2PError, match=message):
        o2p.pool_features(features, make_masks(), pooling)
