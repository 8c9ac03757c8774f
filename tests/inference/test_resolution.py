import numpy as np
import pytest

from o2p.inference.resolution import measure_classes, select_resolution


@pytest.mark.parametrize(
    ("side", "line_width", "expected_side", "expected_tile_side"),
    [(300, 2, 300, 300), (3000, 500, 512, 512), (3000, 30, 800, 800), (3000, 6, 1500, 1500), (3000, 2, 3000, 1024)],
)
def test_resolution_follows_the_thinnest_class(side, line_width, expected_side, expected_tile_side):
    labels = np.zeros((side // 3, side), np.uint8)
    labels[:, 100 : 100 + line_width], labels[0, 0] = 1, 2
    resolution = select_resolution(measure_classes(labels, 4)[None], [side])
    assert (resolution.side, resolution.tile_side) == pytest.approx((expected_side, expected_tile_side), abs=1)
