"""The baseline region descriptors of Carreira et al. (2012): HOG, and the bags of visual words of SVR-SEGM."""

from collections.abc import Sequence

import cv2
import numpy as np

from o2p.features.hog import compute_hog
from o2p.features.local_descriptors import LocalDescriptors, compute_dense_sift
from o2p.features.sift import SIFT_DIMS
from o2p.structures.regions import Regions, compute_contingency_matrix

CODEBOOK_SIZE = 300
_BOX_MARGIN, _WINDOW_SIZE = 10, 80  # gives 8 x 8 cells
_HOG_DIMS = 8 * 8 * 31
_RGB_TO_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1 / 2, -1 / 2, 0], [1 / 4, 1 / 4, -1 / 2]], np.float32)


def _compute_square_hog(window: np.ndarray, fill_value: int) -> np.ndarray:
    padding = max(window.shape[:2]) - np.array(window.shape[:2])
    square = np.pad(
        window, [*zip(padding // 2, padding - padding // 2, strict=True), (0, 0)], constant_values=fill_value
    )
    return compute_hog(
        np.atleast_3d(cv2.resize(square, (_WINDOW_SIZE, _WINDOW_SIZE), interpolation=cv2.INTER_AREA))
    ).ravel()


def compute_region_hogs(image: np.ndarray, regions: Regions) -> np.ndarray:
    """Return (3, n, 1984) float32 HOG descriptors of the boxes of n `regions` in an RGB uint8 `image`.

    The three inputs are the crop with a white background, the unmodified crop, and the mask.
    """
    descriptors = []
    for members, (top, left, bottom, right) in zip(regions.members, regions.compute_boxes(), strict=True):
        box = np.s_[
            max(top - _BOX_MARGIN, 0) : bottom + _BOX_MARGIN + 1, max(left - _BOX_MARGIN, 0) : right + _BOX_MARGIN + 1
        ]
        mask = members[regions.superpixels[box]].view(np.uint8)
        masked_crop = np.where(cv2.dilate(mask, np.ones((5, 5), np.uint8))[..., None], image[box], np.uint8(255))
        descriptors.append(
            [
                _compute_square_hog(masked_crop, 255),
                _compute_square_hog(image[box], 255),
                _compute_square_hog(255 * mask[..., None], 0),
            ]
        )
    return np.reshape(descriptors, (len(regions), 3, _HOG_DIMS)).astype(np.float32).transpose(1, 0, 2)


def compute_grey_and_colour_sift(image: np.ndarray) -> list[LocalDescriptors]:
    """Return unenriched dense SIFT of an RGB uint8 `image`: greyscale (128 dims) and opponent colour (384 dims)."""
    channels = [
        compute_dense_sift(np.dstack([plane] * 3), colour=False) for plane in cv2.split(image @ _RGB_TO_OPPONENT.T)
    ]
    grey = compute_dense_sift(image, colour=False)
    colour = np.hstack([channel.values[:, :SIFT_DIMS] for channel in channels])
    return [LocalDescriptors(values, grey.rows, grey.columns) for values in (grey.values[:, :SIFT_DIMS], colour)]


def compute_svr_segm_histograms(
    image: np.ndarray, regions: Regions, codebooks: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return the seven L1-normalized (n, dims) histograms of SVR-SEGM (Li et al., CVPR 2010) for n `regions`.

    They are the greyscale and colour visual words of `image` on figure and ground, and the three HOGs. `codebooks`
    holds the (words, 128) and (words, 384) centroids.
    """
    histograms = []
    for samples, codebook in zip(compute_grey_and_colour_sift(image), codebooks, strict=True):
        word_ids = (samples.values @ codebook.T - 0.5 * (codebook * codebook).sum(axis=1)).argmax(axis=1)
        counts = compute_contingency_matrix(
            regions.superpixels[samples.rows, samples.columns], word_ids, regions.members.shape[1], len(codebook)
        )
        histograms += [members @ counts.astype(np.float32) for members in (regions.members, ~regions.members)]
    histograms += list(compute_region_hogs(image, regions))
    return [block / np.maximum(block.sum(axis=1, keepdims=True), np.float32(1e-9)) for block in histograms]


def split_svr_segm_histograms(rows: np.ndarray) -> list[np.ndarray]:
    """Return the seven histograms of `compute_svr_segm_histograms` from their (n, dims) concatenation `rows`."""
    word_count = (rows.shape[1] - 3 * _HOG_DIMS) // 4
    return np.split(rows, np.cumsum([word_count] * 4 + [_HOG_DIMS] * 2), axis=1)
