import numpy as np
import pytest
from feature_map_fixtures import make_random_maps
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from o2p import Features, O2PError, Regions, describe
from o2p.descriptors.feature_maps import sum_features_by_label, upsample_feature_map
from o2p.learning.probe import fit_probe, fit_tuned_probes


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 6), st.integers(1, 6), st.sampled_from([1, 3, 200]))
def test_label_sums_match_upsampled_feature_map(height, width, rows, columns, depth):
    rng = np.random.default_rng(height)
    labels, grid = rng.integers(4, size=(height, width)), rng.random((rows, columns, depth), np.float32)
    expected = [upsample_feature_map(grid, labels.shape)[labels == label].sum(axis=0) for label in range(4)]
    np.testing.assert_allclose(sum_features_by_label(labels, 4, grid), expected, rtol=1e-3, atol=1e-3)


def test_learned_descriptors_equal_naive_pooling(photo):
    maps, mask = make_random_maps(np.random.default_rng(0), (25, 32)), np.zeros(photo.shape[:2], bool)
    mask[20:70, 30:100] = True
    features = Features(("patch_f", "patch_mean"), colour=False, geometry=False)
    pooled = describe(photo, np.array([mask, mask & False]), features, maps)
    samples = upsample_feature_map(maps.reduced, (50, 64))[mask[1::2, 1::2]].astype(np.float64)
    values, vectors = np.linalg.eigh(samples.T @ samples / len(samples) + 0.001 * np.eye(128))
    logarithm = (vectors * np.log(values)) @ vectors.T
    np.testing.assert_allclose(pooled["patch_f"][0], logarithm[np.triu_indices(128)], atol=0.01)
    mean = upsample_feature_map(maps.features, mask.shape)[mask].mean(axis=0)
    np.testing.assert_allclose(pooled["patch_mean"][0, :384], mean / np.linalg.norm(mean), atol=1e-4)
    assert all(np.isfinite(rows).all() for rows in pooled.values())
    with pytest.raises(O2PError, match="recipe=deep"):
        describe(photo, Regions.from_masks(mask[None]), features)


def make_blobs(count):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=count)
    return (rng.normal(size=(count, 5)) + 1.5 * np.eye(3, 5)[labels]).astype(np.float32), labels


def test_probe_matches_scikit_learn():
    x, labels = make_blobs(3000)
    expected = LogisticRegression(alpha=0.01 * len(x), fit_intercept=False, tol=1e-8).fit(x, labels).coef_
    np.testing.assert_allclose(fit_probe(x, np.eye(3, dtype=np.float32)[labels], 0.01), expected, atol=0.02)


def test_fold_probe_excludes_its_own_images(monkeypatch):
    monkeypatch.setattr("o2p.learning.probe._PENALTIES", [0.01])
    monkeypatch.setattr("o2p.learning.probe._BALANCES", [0.5])
    (x, labels), image_ids = make_blobs(600), np.arange(600) % 6
    first, second = (
        fit_tuned_probes(x, np.eye(3, dtype=np.float32)[targets], image_ids, 3)[0]
        for targets in (labels, np.where(image_ids % 3 == 1, 0, labels))
    )
    assert [np.array_equal(*pair) for pair in zip(first, second, strict=True)] == [False, True, False, False]
