import cv2
import numpy as np

from o2p.features.dense_hog import compute_dense_hog


def make_image(shape):
    return cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 14, 3), dtype=np.uint8), shape[::-1])


def test_dense_hog_centres_follow_stride():
    values, centres = compute_dense_hog(make_image((20, 26)), [4, 6], 3)
    small_cell_centres = [(row, col) for row in (6, 9, 12) for col in (6, 9, 12, 15, 18)]
    assert list(map(tuple, centres.T)) == [*small_cell_centres, (9, 9), (9, 12), (9, 15)]
    assert values.shape == (18, 128)
    np.testing.assert_allclose(np.linalg.norm(values**2, axis=1), 1, atol=1e-3)


def test_dense_hog_is_flip_invariant():
    image = make_image((43, 52))  # 52 - 1 - 3 x 4 is a multiple of the stride, so the grids coincide
    values, flipped = (
        compute_dense_hog(view, [4], 3)[0].reshape(11, 14, 128) for view in (image, image[:, ::-1].copy())
    )
    np.testing.assert_allclose(flipped[:, ::-1] ** 2, values**2, atol=1e-3)
    assert values.std(axis=(0, 1)).min() > 0.05


def test_dense_hog_is_empty_for_small_image():
    values, centres = compute_dense_hog(make_image((3, 500)), [3, 5], 3)
    assert (values.shape, centres.shape) == ((0, 128), (2, 0))
