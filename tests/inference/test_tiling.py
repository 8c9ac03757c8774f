import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from o2p.inference.tiling import blend_tiles, enlarge_strips, list_tiles

sides = st.integers(1, 70)


@given(st.tuples(sides, sides), st.integers(1, 40), st.sampled_from([1, 2.5]))
def test_blended_tiles_of_a_map_enlarge_like_the_map(shape, tile_side, factor):
    values = np.random.default_rng(0).random((*shape, 3), np.float32)
    labels = np.full([round(factor * side) for side in shape], 255, np.uint8)
    probabilities, labels_alone = np.full((*labels.shape, 3), np.nan, np.float32), labels.copy()
    enlarge_strips(blend_tiles(shape, tile_side, values.__getitem__), shape, labels, probabilities)
    enlarge_strips(blend_tiles(shape, tile_side, values.__getitem__), shape, labels_alone)
    np.testing.assert_allclose(probabilities, cv2.resize(values, labels.shape[::-1]), atol=1e-4)
    np.testing.assert_array_equal(labels, probabilities.argmax(axis=2))
    np.testing.assert_array_equal(labels_alone, labels)


def test_blending_leaves_no_seam_between_tiles_that_disagree():
    shape, tiles = (900, 700), list_tiles((900, 700), 256)

    def predict_tile(tile):
        return np.full((256, 256, 1), tiles.index(tile) % 2, np.float32)

    blended = np.vstack(list(blend_tiles(shape, 256, predict_tile)))[..., 0]
    assert blended.shape == shape and np.ptp(blended) > 0.99
    assert max(np.abs(np.diff(blended, axis=axis)).max() for axis in (0, 1)) < 0.07
