"""The pixel classifier: an MLP on each pixel's features, whose logits are added to those of the regions' votes.

Its first layer is linear, so it is applied to each coarse feature map before that map is enlarged.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from o2p.descriptors.feature_maps import compute_bilinear_taps, upsample_feature_map
from o2p.descriptors.pixel_features import FeatureExtractor
from o2p.features.filter_bank import FILTER_DIMS, compute_filter_responses
from o2p.inference.resolution import Resolution
from o2p.inference.tiling import Tile, blend_tiles, enlarge_strips, list_tiles
from o2p.jit.options import jit_fastmath
from o2p.learning.mlp import compute_logits
from o2p.structures.regions import resize_labels

SCALINGS = ("auto", "relative", "absolute")
STATISTICS_DIMS = FILTER_DIMS - 6
_BLOCK_PIXEL_COUNT = 1024  # their hidden activations fit the L2 cache
_MAX_STATISTICS_TILES = 9


@dataclass(frozen=True, eq=False)
class RegionVotes:
    """The regions' (superpixels, classes) `log_probabilities`, with the (h, w) map of those `superpixels`."""

    superpixels: np.ndarray
    log_probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class PixelClassifier:
    """A trained pixel classifier."""

    resolution: Resolution
    inputs: dict[str, np.ndarray]  # the first layer's (dims, units) weights for each feature map that is used
    bias: np.ndarray  # (units,) of the first layer
    layers: list[np.ndarray]  # the others, as in `compute_logits`; a class without examples has a bias of -inf
    region_weight: float  # of the regions' log probabilities; with 0, no region is computed
    scaling: str  # one of `SCALINGS`: how an image of an unfamiliar size is scaled
    statistics: np.ndarray  # (2, k): the mean and standard deviation of the training tiles' `compute_scale_statistics`

    def predict_image(
        self,
        extractor: FeatureExtractor,
        vote: Callable[[np.ndarray | None], RegionVotes],
        labels: np.ndarray,
        probabilities: np.ndarray | None = None,
    ) -> None:
        """Write the (H, W) `labels` of the image of `extractor`, and its (H, W, classes) `probabilities` if given.

        `vote` returns the regions' votes for an RGB tile, or for the entire image if it is given None.
        """
        is_absolute = self.uses_absolute_scale(extractor.image)
        shape, tile_side = self.resolution.compute_layout(labels.shape, is_absolute)
        working = resize_image(extractor.image, shape)

        def predict_tile(tile: Tile) -> np.ndarray:
            pixels = np.ascontiguousarray(working[tile])
            extent = None if pixels.shape == working.shape and not is_absolute else max(pixels.shape[:2]) / tile_side
            maps = {source: extractor.compute_map(source, pixels, extent) for source in self.inputs}
            votes = vote(pixels if extent else None) if self.region_weight else None
            return self.compute_probabilities(maps, pixels.shape[:2], votes)

        enlarge_strips(blend_tiles(shape, tile_side, predict_tile), shape, labels, probabilities)

    def uses_absolute_scale(self, image: np.ndarray) -> bool:
        """Return whether `image` has the training images' pixel size, like a mosaic, and not their field of view.

        With `scaling` "auto", that is the reading under which its texture is closer to that of the training images.
        """
        if self.scaling == "relative" or self.resolution.is_familiar(image.shape):
            return False
        return self.scaling == "absolute" or self._measure_distance(image, True) < self._measure_distance(image, False)

    def _measure_distance(self, image: np.ndarray, is_absolute: bool) -> float:
        shape, tile_side = self.resolution.compute_layout(image.shape, is_absolute)
        working, tiles = resize_image(image, shape), list_tiles(shape, tile_side)
        sample = np.random.default_rng(0).permutation(len(tiles))[:_MAX_STATISTICS_TILES]
        statistics = np.mean([compute_scale_statistics(working[tiles[index]]) for index in sample], axis=0)
        return float(np.linalg.norm((statistics - self.statistics[0]) / self.statistics[1]))

    def compute_probabilities(
        self, maps: dict[str, np.ndarray], shape: tuple[int, ...], votes: RegionVotes | None = None
    ) -> np.ndarray:
        """Return the (h, w, classes) float32 probabilities of a tile of `shape`, from its feature `maps`."""
        height, width = shape
        grids = []
        for source, weights in self.inputs.items():
            if source != "filters":
                projected = (maps[source].reshape(-1, len(weights)) @ weights).reshape(*maps[source].shape[:2], -1)
                grids.append(
                    (
                        upsample_feature_map(projected, (len(projected), width)),
                        *compute_bilinear_taps(height, len(projected)),
                    )
                )
        if votes:
            superpixels, vote_logits = (
                resize_labels(votes.superpixels, shape),
                np.float32(self.region_weight) * votes.log_probabilities,
            )
        out, row_count = (
            np.empty((height, width, self.layers[-1].shape[1]), np.float32),
            -(-_BLOCK_PIXEL_COUNT // width),
        )
        for start in range(0, height, row_count):
            rows = slice(start, start + row_count)
            hidden = np.zeros((len(out[rows]) * width, len(self.bias)), np.float32)
            if "filters" in self.inputs:
                np.matmul(maps["filters"][rows].reshape(len(hidden), -1), self.inputs["filters"], out=hidden)
            hidden += self.bias
            for grid, taps, fractions in grids:
                _add_interpolated_rows(
                    grid.reshape(len(grid), -1), taps[rows], fractions[rows], hidden.reshape(len(out[rows]), -1)
                )
            logits = compute_logits(self.layers, np.maximum(hidden, 0, out=hidden))
            if votes:
                logits += vote_logits[superpixels[rows].ravel()]
            # With the classes first, NumPy's reductions are vectorized.
            logits = np.ascontiguousarray(logits.T)
            exponentials = np.exp(np.maximum(logits - logits.max(axis=0), -50))
            out[rows] = (exponentials / exponentials.sum(axis=0)).T.reshape(out[rows].shape)
        return out


@jit_fastmath
def _add_interpolated_rows(grid: np.ndarray, taps: np.ndarray, fractions: np.ndarray, out: np.ndarray) -> None:
    for y in range(len(out)):
        upper, lower, target = grid[taps[y]], grid[min(int(taps[y]) + 1, len(grid) - 1)], out[y]
        fraction = fractions[y]
        for x in range(len(target)):
            target[x] += upper[x] + fraction * (lower[x] - upper[x])


def resize_image(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the (H, W, 3) `image` reduced to `shape` by area averaging."""
    return image if image.shape[:2] == shape else cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA)


def compute_scale_statistics(tile: np.ndarray) -> np.ndarray:
    """Return the (k,) log mean magnitudes of the band-pass responses of an RGB `tile`, which depend on its scale."""
    return np.log(np.abs(compute_filter_responses(tile)[-STATISTICS_DIMS:]).mean(axis=(1, 2)) + 0.02)
