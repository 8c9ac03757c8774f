"""Detection on a slightly rotated image.

Part models overfit the HOG of their training objects. A rotation of a few degrees removes that advantage, so that
detections on training images are about as accurate as those on test images.
"""

from collections.abc import Callable

import cv2
import numpy as np

from o2p.structures.boxes import clip_boxes


def detect_on_rotated_image(
    detect: Callable[[np.ndarray], list[np.ndarray]], image: np.ndarray, degrees: float
) -> list[np.ndarray]:
    """Return each class's (n, 5) boxes with scores from `detect` on the (H, W, 3) `image` rotated by `degrees`.

    Boxes stay axis-aligned; only their centres are rotated back.
    """
    height, width = image.shape[:2]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    inverse = cv2.invertAffineTransform(rotation)
    detections = []
    for rows in detect(cv2.warpAffine(image, rotation, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)):
        centres = (rows[:, [1, 0]] + rows[:, [3, 2]]) / 2  # x before y, for OpenCV
        shifts = centres @ inverse[:, :2].T + inverse[:, 2] - centres
        boxes = clip_boxes(rows[:, :4] + shifts[:, [1, 0, 1, 0]], image.shape)
        detections.append(np.column_stack([boxes, rows[:, 4]])[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)])
    return detections
