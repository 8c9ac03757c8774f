import numpy as np

from o2p.structures.boxes import clip_boxes, compute_box_iou, suppress_non_maxima


def test_box_iou_matches_mask_iou():
    corners = np.random.default_rng(0).integers(0, 12, (8, 2, 2))
    boxes = np.sort(corners, axis=1).reshape(8, 4)
    masks = np.zeros((8, 12, 12), bool)
    for mask, (top, left, bottom, right) in zip(masks, boxes, strict=True):
        mask[top : bottom + 1, left : right + 1] = True
    expected = (masks[:, None] & masks).sum(axis=(2, 3)) / (masks[:, None] | masks).sum(axis=(2, 3))
    np.testing.assert_allclose(compute_box_iou(boxes, boxes), expected)


def test_suppression_measures_coverage_of_lower_scoring_box():
    boxes = np.array([[0, 0, 99, 99], [10, 10, 19, 19], [40, 40, 49, 49], [0, 50, 99, 149], [0, 300, 9, 309]], float)
    # Box 1 does not suppress the larger box 0, which covers all of box 2 and exactly half of box 3.
    assert suppress_non_maxima(clip_boxes(boxes, (100, 200)), np.array([4, 5, 3, 2, 9])).tolist() == [1, 0, 3]
