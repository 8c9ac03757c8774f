import numpy as np
import pytest
from PIL import Image

from o2p import O2PError, Regions
from o2p.inference.box_masks import estimate_masks_from_boxes, rasterize_boxes
from o2p.pipelines.segmentation.validation import check_boxes
from o2p.proposals.proposal_set import ProposalSet

ROWS, COLUMNS = np.indices((40, 60))
DISC, RING = (np.abs(np.hypot(ROWS - 20, COLUMNS - 20) - radius) <= width for radius, width in ((0, 10), (8, 2)))
PROPOSALS = ProposalSet.from_ranks(Regions.from_masks(np.array([COLUMNS < 50, RING, DISC])))


def test_rasterize_boxes_puts_smaller_box_in_front():
    truth = rasterize_boxes((2, 5), np.array([[2, 0, 1, 0, 1], [1, 0, 0, 1, 3]]))
    assert truth.labels.tolist() == [[1, 2, 1, 1, 0], [1, 1, 1, 1, 0]]


@pytest.mark.parametrize(("label", "mask"), [(1, DISC), (2, RING)])
def test_mask_estimation_selects_segment_by_class_score(label, mask):
    scores = np.array([[0.9, 0.9], [0, 0.5], [0.5, 0]])
    truth = estimate_masks_from_boxes(PROPOSALS, scores, np.array([[label, 10, 10, 30, 30]]))
    np.testing.assert_array_equal(truth.labels, label * mask)


def test_mask_estimation_fills_box_without_matching_segment():
    boxes = np.array([[1, 0, 52, 5, 58]])
    assert estimate_masks_from_boxes(PROPOSALS, np.zeros((3, 1)), boxes).labels.sum() == 6 * 7
    assert not estimate_masks_from_boxes(PROPOSALS, np.zeros((3, 1)), boxes[:0]).labels.any()


def test_check_boxes_rescales_to_working_size(tmp_path):
    image, annotation = tmp_path / "a.jpg", tmp_path / "a.xml"
    box = "<bndbox><xmin>1</xmin><ymin>101</ymin><xmax>1000</xmax><ymax>200</ymax></bndbox>"
    annotation.write_text(f"<annotation><object><name>cat</name>{box}</object></annotation>")
    Image.new("RGB", (1000, 400)).save(image)
    assert check_boxes(image, annotation, ("background", "dog", "cat"))["boxes"].tolist() == [[2, 50, 0, 99, 499]]
    Image.new("RGB", (400, 1000)).save(image)
    with pytest.raises(O2PError, match="has a box outside"):
        check_boxes(image, annotation, ("background", "dog", "cat"))
