import numpy as np
import pytest

from o2p.features.hog import HOG_FLIP_PERMUTATION, compute_hog


def compute_naive_hog(image, cell):
    image = image.astype(float)
    height, width, _ = image.shape
    rows, cols = int(height / cell + 0.5), int(width / cell + 0.5)
    angles = np.arange(18) * np.pi / 9
    histograms = np.zeros((rows, cols, 18))
    for y in range(1, rows * cell - 1):
        for x in range(1, cols * cell - 1):
            r, c = min(y, height - 2), min(x, width - 2)
            dx, dy = image[r, c + 1] - image[r, c - 1], image[r + 1, c] - image[r - 1, c]
            channel = np.argmax(dx**2 + dy**2)
            direction = np.argmax(np.round(dx[channel] * np.cos(angles) + dy[channel] * np.sin(angles), 9))
            row_weights = np.maximum(0, 1 - abs((y + 0.5) / cell - 0.5 - np.arange(rows)))
            column_weights = np.maximum(0, 1 - abs((x + 0.5) / cell - 0.5 - np.arange(cols)))
            histograms[:, :, direction] += np.hypot(dx[channel], dy[channel]) * np.outer(row_weights, column_weights)
    unsigned = histograms[..., :9] + histograms[..., 9:]
    energy = (unsigned**2).sum(axis=2)
    features = np.zeros((rows - 2, cols - 2, 31))
    for y, x in np.ndindex(rows - 2, cols - 2):
        for block, (top, left) in enumerate([(y + 1, x + 1), (y, x + 1), (y + 1, x), (y, x)]):
            gain = 1 / np.sqrt(energy[top : top + 2, left : left + 2].sum() + 1e-4)
            signed = np.minimum(histograms[y + 1, x + 1] * gain, 0.2)
            features[y, x, :18] += signed / 2
            features[y, x, 18:27] += np.minimum(unsigned[y + 1, x + 1] * gain, 0.2) / 2
            features[y, x, 27 + block] = 0.2357 * signed.sum()
    return features


@pytest.mark.parametrize(("shape", "cell"), [((40, 48), 8), ((37, 52), 8), ((30, 21), 4), ((20, 25), 3)])
def test_hog_matches_naive_implementation(shape, cell):
    image = np.random.default_rng(cell).integers(0, 256, (*shape, 3), dtype=np.uint8)
    np.testing.assert_allclose(compute_hog(image, cell), compute_naive_hog(image, cell), atol=1e-5)


def test_hog_of_flipped_image_is_permuted():
    image = np.random.default_rng(0).uniform(0, 255, (40, 56, 3))
    np.testing.assert_allclose(
        compute_hog(image[:, ::-1]), compute_hog(image)[:, ::-1, HOG_FLIP_PERMUTATION], atol=1e-5
    )


def test_hog_of_ramp_has_one_orientation():
    ramp = np.broadcast_to(np.arange(40, dtype=np.uint8)[None, :, None], (40, 40, 3))
    assert np.flatnonzero(compute_hog(ramp)[1, 1, :27]).tolist() == [0, 18]


@pytest.mark.parametrize(("shape", "cells"), [((1, 1), (0, 0)), ((3, 80), (0, 8)), ((32, 32), (2, 2))])
def test_hog_of_small_or_constant_image_is_zero(shape, cells):
    np.testing.assert_array_equal(compute_hog(np.full((*shape, 3), 7, np.uint8)), np.zeros((*cells, 31)))
