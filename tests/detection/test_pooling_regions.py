import numpy as np

from o2p.detection.pooling_regions import (
    PYRAMID_SLICE,
    SEMANTIC_SLICE,
    WHOLE_IMAGE_SLICE,
    build_detection_masks,
    build_pooling_regions,
)


def test_pooling_regions_are_pyramid_cells_then_class_boxes():
    detections = np.array([[0, 0, 0, 1, 1, -1], [0, 2, 3, 4, 7, 0.5], [2, -5, 6, 0, 99, 0]])
    regions = build_pooling_regions(build_detection_masks(detections, 3, (6, 8), 1, 0))
    quarters = [[0, 0, 2, 3], [0, 4, 2, 7], [3, 0, 5, 3], [3, 4, 5, 7]]
    bands, whole_image = [[0, 0, 1, 7], [2, 0, 3, 7], [4, 0, 5, 7]], [0, 0, 5, 7]
    assert regions[PYRAMID_SLICE].compute_boxes().tolist() == [*quarters, *bands, whole_image]
    assert regions[WHOLE_IMAGE_SLICE].compute_areas().tolist() == [48]
    assert regions[SEMANTIC_SLICE].compute_boxes().tolist() == [whole_image, [2, 3, 4, 7], [0, 0, 0, 0], [0, 6, 0, 7]]
    assert regions[SEMANTIC_SLICE].compute_areas().tolist() == [48, 15, 0, 2]


def test_detection_masks_apply_box_limit_and_margin():
    detections = np.array([[0, 2, 2, 5, 5, 3], [0, 12, 12, 15, 15, 2], [0, 0, 10, 3, 13, 1]], float)
    assert build_detection_masks(detections, 1, (20, 20), 2, 0.25).sum() == 2 * 6 * 6
