"""Ground truth from bounding boxes. A box is a row of (class from 1, top, left, bottom, right), inclusive."""

from collections.abc import Sequence

import numpy as np

from o2p.proposals.proposal_set import ProposalSet
from o2p.structures.ground_truth import GroundTruth

# Tuned on the VOC2007 trainval images that have both boxes and masks.
_INVERSE_TEMPERATURE, _SCORE_WEIGHT, _QUALITY_WEIGHT = 12, 1.2, 0.2
_FILLED_BOX_SCORE = 0.85
_VOTE_THRESHOLD = 0.3  # the fraction of the votes that includes a superpixel in the mask


def _composite_masks(shape: tuple[int, int], boxes: np.ndarray, masks: Sequence[np.ndarray | bool]) -> GroundTruth:
    """Return the ground truth of box-sized `masks`; a smaller box occludes a larger one."""
    instances = np.zeros(shape, np.int32)
    for index in np.argsort(-np.prod(boxes[:, 3:] - boxes[:, 1:3] + 1, axis=1), kind="stable"):
        _crop_to_box(instances, boxes[index])[masks[index]] = index + 1
    return GroundTruth.from_maps(np.r_[0, boxes[:, 0]].astype(np.uint8)[instances], instances)


def _crop_to_box(plane: np.ndarray, box: np.ndarray) -> np.ndarray:
    return plane[box[1] : box[3] + 1, box[2] : box[4] + 1]


def rasterize_boxes(shape: tuple[int, int], boxes: np.ndarray) -> GroundTruth:
    """Return ground truth of (H, W) `shape` with each of the (n, 5) `boxes` filled, smaller boxes in front."""
    return _composite_masks(shape, boxes, [True] * len(boxes))


def estimate_masks_from_boxes(proposals: ProposalSet, scores: np.ndarray, boxes: np.ndarray) -> GroundTruth:
    """Return ground truth in which `proposals` vote on the superpixels of each of the (n, 5) `boxes`.

    A vote's log weight is linear in the proposal's box IoU, its quality and its entry for the box's class in the
    (segments, classes) `scores`.
    """
    regions, masks = proposals.regions, []
    proposal_boxes = regions.compute_boxes()
    for box in boxes:
        intersections = np.prod(
            (np.minimum(proposal_boxes[:, 2:], box[3:]) - np.maximum(proposal_boxes[:, :2], box[1:3]) + 1).clip(0),
            axis=1,
        )
        box_ious = intersections / (
            np.prod(proposal_boxes[:, 2:] - proposal_boxes[:, :2] + 1, axis=1)
            + np.prod(box[3:] - box[1:3] + 1)
            - intersections
        )
        proposal_scores = (
            box_ious + _SCORE_WEIGHT * scores[:, box[0] - 1].clip(-1) + _QUALITY_WEIGHT * proposals.quality
        )
        # The filled box has a vote of weight 1, which dominates if no proposal matches.
        weights = np.exp(_INVERSE_TEMPERATURE * (proposal_scores - _FILLED_BOX_SCORE))
        vote_fractions = (weights @ regions.members + 1) / (weights.sum() + 1)
        masks.append(_crop_to_box(vote_fractions[regions.superpixels] > _VOTE_THRESHOLD, box))
    return _composite_masks(regions.shape, boxes, masks)
