"""The DINOv2 feature maps of an image, and their projections by the linear maps fitted on the training set."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy import ndimage

from o2p.features.dinov2 import PatchFeatures
from o2p.jit.float16 import convert_to_float32
from o2p.jit.options import jit_fastmath
from o2p.pooling.normalisation import normalize_l2
from o2p.structures.regions import Regions

REDUCED_PATCH_DIMS, _MEAN_BLOCK_DIMS = 128, 384
PATCH_MEAN_DIMS = 3 * _MEAN_BLOCK_DIMS


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """The feature maps of one image. Each is (h, w, k) float32, with one vector per patch."""

    features: np.ndarray
    reduced: np.ndarray  # the top principal components of `features`, with about unit norm
    logits: np.ndarray  # of the linear probe; channel 0 is the background
    cls_token: np.ndarray  # (384,), the image-level feature

    def flip_horizontally(self) -> Self:
        """Return views of the maps with their columns reversed."""
        return type(self)(self.features[:, ::-1], self.reduced[:, ::-1], self.logits[:, ::-1], self.cls_token)

    def predict_probe_labels(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the (H, W) uint8 argmax of the linear probe's logits, upsampled to `shape`."""
        return upsample_feature_map(self.logits, shape).argmax(axis=2).astype(np.uint8)

    def compute_region_means(self, regions: Regions) -> np.ndarray:
        """Return (n, 3 * 384) float32 descriptors of n `regions`.

        The blocks are the L2-normalized mean feature in the region, the same in a 2-patch band around it, and the
        L2-normalized CLS token times 0.5. Of a wider backbone, each has the first 384 channels.
        """
        grid_shape = self.features.shape[:2]
        region_weights = regions.members @ compute_patch_weights(
            regions.superpixels, regions.members.shape[1], grid_shape
        )
        coverage = region_weights.reshape(-1, *grid_shape) * np.float32(np.prod(grid_shape) / regions.superpixels.size)
        context_weights = (ndimage.uniform_filter(coverage, (1, 5, 5)) * (1.001 - coverage).clip(0) ** 2).reshape(
            region_weights.shape
        )
        flattened = self.features[..., :_MEAN_BLOCK_DIMS].reshape(-1, _MEAN_BLOCK_DIMS)
        image_features = np.tile(0.5 * normalize_l2(self.cls_token[:_MEAN_BLOCK_DIMS]), (len(regions), 1))
        return np.hstack(
            [normalize_l2(region_weights @ flattened), normalize_l2(context_weights @ flattened), image_features]
        )


@dataclass(frozen=True, eq=False)
class LinearProbeHead:
    """The PCA and the linear probe that are fitted on patch features."""

    mean: np.ndarray  # (384,)
    components: np.ndarray  # (reduced dims, 384)
    weights: np.ndarray  # (classes, 384)
    bias: np.ndarray  # (classes,)

    def compute_feature_maps(self, patches: PatchFeatures) -> FeatureMaps:
        """Return the centred features of `patches`, their PCA projections and the probe's logits."""
        centred = convert_to_float32(patches.grid) - self.mean
        flattened, shape = centred.reshape(-1, len(self.mean)), (*centred.shape[:2], -1)
        reduced, logits = flattened @ self.components.T, flattened @ self.weights.T + self.bias
        return FeatureMaps(centred, reduced.reshape(shape), logits.reshape(shape), patches.cls_token.astype(np.float32))


def upsample_feature_map(feature_map: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the (h, w, k) `feature_map` bilinearly resized to (H, W, k), where `shape` starts with (H, W)."""
    chunks = np.split(feature_map, range(128, feature_map.shape[2], 128), axis=2)  # OpenCV's limit on channels
    chunks = [cv2.resize(chunk, (int(shape[1]), int(shape[0]))).reshape(shape[0], shape[1], -1) for chunk in chunks]
    return chunks[0] if len(chunks) == 1 else np.dstack(chunks)


def compute_patch_weights(labels: np.ndarray, label_count: int, grid_shape: tuple[int, ...]) -> np.ndarray:
    """Return the (`label_count`, h * w) float32 bilinear weights of each patch for each of the (H, W) `labels`.

    Their product with a flattened map of `grid_shape` (h, w) is each label's sum of the upsampled map.
    """
    weights = np.zeros((label_count, grid_shape[0] + 1, grid_shape[1] + 1), np.float32)
    _accumulate_bilinear_weights(
        np.ascontiguousarray(labels, np.int32),
        *compute_bilinear_taps(labels.shape[0], grid_shape[0]),
        *compute_bilinear_taps(labels.shape[1], grid_shape[1]),
        weights,
    )
    return weights[:, :-1, :-1].reshape(label_count, -1)


def sum_features_by_label(labels: np.ndarray, label_count: int, feature_map: np.ndarray) -> np.ndarray:
    """Return the (`label_count`, k) sums, by (H, W) `labels`, of the bilinearly upsampled (h, w, k) `feature_map`."""
    return compute_patch_weights(labels, label_count, feature_map.shape) @ feature_map.reshape(-1, feature_map.shape[2])


def compute_bilinear_taps(pixel_count: int, patch_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each pixel's first patch, and the interpolation weight of the next patch."""
    position = np.clip((np.arange(pixel_count) + 0.5) * patch_count / pixel_count - 0.5, 0, patch_count - 1)
    return position.astype(np.uint32), (position % 1).astype(np.float32)


@jit_fastmath
def _accumulate_bilinear_weights(
    labels: np.ndarray,
    rows: np.ndarray,
    row_fractions: np.ndarray,
    columns: np.ndarray,
    column_fractions: np.ndarray,
    out: np.ndarray,
) -> None:
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label, row, column = np.uint32(labels[y, x]), rows[y], columns[x]
            corner_weight = row_fractions[y] * column_fractions[x]
            out[label, row, column] += 1 - row_fractions[y] - column_fractions[x] + corner_weight
            out[label, row, column + 1] += column_fractions[x] - corner_weight
            out[label, row + 1, column] += row_fractions[y] - corner_weight
            out[label, row + 1, column + 1] += corner_weight
