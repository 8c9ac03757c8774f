import numpy as np
import pytest
from scipy.spatial.distance import cdist

from o2p.learning.vlat import fit_vlat_basis, fit_vlat_codebook
from o2p.pooling.vlat import VLATCodebook, compress_vlat_blocks, compute_vlat_blocks


def make_descriptors(seed, count):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, 6)) * np.arange(1, 7) + 30 * np.eye(6)[rng.integers(3, size=count)]).astype("f4")


def compute_naive_blocks(codebook, training, inside):
    """Return one region's blocks, with each word's mean and covariance estimated from `training`."""
    blocks = []
    for word, axes in enumerate(codebook.axes.astype(float)):
        word_training, word_descriptors = (
            x[cdist(x, codebook.means).argmin(axis=1) == word].astype(float) for x in (training, inside)
        )
        mean, covariance = word_training.mean(axis=0), np.cov(word_training.T, bias=True)
        second = (
            axes.T @ sum((np.outer(x - mean, x - mean) - covariance for x in word_descriptors), np.zeros((6, 6))) @ axes
        )
        first = (
            3
            * np.sqrt(np.trace(axes.T @ covariance @ axes) / len(second))
            * (word_descriptors - mean).sum(axis=0)
            @ axes
        )
        block = np.column_stack([second, first])[np.triu_indices(len(second), m=len(second) + 1)]
        block = np.sign(block) * np.sqrt(abs(block))
        blocks.append(block / (np.linalg.norm(block) or 1))
    return np.array(blocks)


@pytest.mark.parametrize(("seed", "directions"), [(0, 6), (1, 4), (2, 1)])
def test_vlat_blocks_match_formula(seed, directions):
    rng, training, image = np.random.default_rng(seed), make_descriptors(seed, 900), make_descriptors(seed + 9, 200)
    codebook = VLATCodebook(*fit_vlat_codebook(training, 3, directions, seed))
    superpixel_ids = rng.integers(40, size=200)
    members = np.vstack([rng.random((4, 40)) < 0.5, np.ones(40, bool), np.zeros(40, bool), np.arange(40) == 7])
    blocks = compute_vlat_blocks(codebook, image, superpixel_ids, members)
    for region, inside in enumerate(members):
        np.testing.assert_allclose(
            blocks[:, region], compute_naive_blocks(codebook, training, image[inside[superpixel_ids]]), atol=2e-3
        )


def test_codebook_keeps_partially_whitened_top_axes():
    codebook = VLATCodebook(*fit_vlat_codebook(make_descriptors(0, 30_000), 3, 2, 0))
    np.testing.assert_array_equal(abs(codebook.axes).argmax(axis=1), [[5, 4]] * 3)
    np.testing.assert_allclose(codebook.variances, [[6, 5]] * 3, rtol=0.05)


def test_compression_within_rank_preserves_inner_products():
    blocks = np.random.default_rng(0).normal(size=(3, 5, 20)).astype(np.float32)
    blocks[:, 4] = 0
    signatures = compress_vlat_blocks(blocks, np.array([fit_vlat_basis(word, 8) for word in blocks]))
    uncompressed = np.hstack(list(blocks[:, :4]))
    uncompressed /= np.linalg.norm(uncompressed, axis=1, keepdims=True)
    assert signatures.shape == (5, 24)
    np.testing.assert_allclose(signatures[:4] @ signatures[:4].T, uncompressed @ uncompressed.T, atol=1e-5)
    assert not signatures[4].any()
