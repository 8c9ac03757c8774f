import numpy as np
from skimage.segmentation import find_boundaries

from o2p.reporting.visualization import OVERLAY_PALETTE, append_legend, draw_overlay

IMAGE = np.zeros((5, 5, 3), np.uint8)


def test_draw_overlay_outlines_inner_boundaries():
    labels = np.kron(np.random.default_rng(0).integers(0, 3, (4, 5), np.uint8), np.ones((4, 4), np.uint8))
    image = np.full((16, 20, 3), 99, np.uint8)
    overlay = draw_overlay(image, labels)
    is_opaque = (overlay == OVERLAY_PALETTE[labels]).all(axis=2)
    np.testing.assert_array_equal(is_opaque, find_boundaries(labels, mode="inner"))
    np.testing.assert_array_equal((overlay == image).all(axis=2), labels == 0)


def test_append_legend_renders_distinct_glyphs():
    letters = "eéèřệßжλ|<\U0010fffd"  # no font has the last
    assert len({append_legend(IMAGE, {1: letter}).tobytes() for letter in letters}) == len(letters)


def test_append_legend_fits_every_class():
    legend = np.array(append_legend(IMAGE, {label: "long\nname " * (label % 9) for label in range(1, 40)}))
    assert all((legend == colour).all(axis=2).sum() >= 17 * 17 for colour in OVERLAY_PALETTE[1:40])
    assert (legend[:, -1] == 255).all() and (legend[-1] == 255).all()


def test_draw_overlay_tints_label_0_without_background():
    overlay = draw_overlay(IMAGE, np.zeros((5, 5), np.uint8), has_background=False)
    np.testing.assert_allclose(overlay[0, 0], 0.35 * OVERLAY_PALETTE[0], atol=1)
