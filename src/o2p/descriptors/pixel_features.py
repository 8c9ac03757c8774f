"""The feature maps that the pixel classifier reads."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from o2p.features import dinov2
from o2p.features.dinov2 import PATCH_SIZE, PatchFeatures, PatchNetwork, resize_to_patch_grid
from o2p.features.dinov2_graph import OUTPUT_LAYERS
from o2p.features.filter_bank import COVARIANCE_DIMS, FILTER_DIMS, compute_filter_responses, compute_local_covariances
from o2p.jit.float16 import convert_to_float32
from o2p.structures.images import compute_pixel_digest

# In ascending order of cost. `filters` has the image's resolution, and the others are coarser grids.
PIXEL_SOURCES = ("filters", "second_order", "patches", "fine_patches")
PATCH_SOURCES = PIXEL_SOURCES[2:]
_FINE_WINDOW_SIDE = 24  # in patches
_MIN_FINE_PATCH_PIXELS = 4


def get_source_dims(source: str, token_dims: int) -> int:
    """Return the channel count of one of `PIXEL_SOURCES`, for a backbone with `token_dims`."""
    return {"filters": FILTER_DIMS, "second_order": COVARIANCE_DIMS}.get(source, len(OUTPUT_LAYERS) * token_dims)


class FeatureExtractor:
    """Computes the feature maps of one image and its tiles. `load_network` is called only if patches are needed.

    `patches` are the entire image's tokens, if they are known. The maps of the latest tile are kept, so that several
    classifiers can share them.
    """

    def __init__(
        self, image: np.ndarray, load_network: Callable[[], PatchNetwork], patches: PatchFeatures | None = None
    ) -> None:
        self.image, self._load_network, self._patches = image, load_network, patches
        self._maps: dict[str, np.ndarray] = {}
        self._tile_key: tuple[int, float] | None = None

    def extract_patches(self) -> PatchFeatures:
        """Return the tokens of the entire image."""
        self._patches = self._patches or self._load_network().extract_features(self.image)
        return self._patches

    def compute_map(self, source: str, tile: np.ndarray, extent: float | None) -> np.ndarray:
        """Return the (h, w, dims) float32 map of one of `PIXEL_SOURCES`, which covers the RGB uint8 `tile`.

        `extent` is the tile's long side over that of a full tile, or None if the tile is the entire image.
        """
        if (key := (compute_pixel_digest(tile), extent or 0)) != self._tile_key:
            self._maps, self._tile_key = {}, key
        if source not in self._maps:
            self._maps[source] = self._compute_map(source, tile, extent)
        return self._maps[source]

    def _compute_map(self, source: str, tile: np.ndarray, extent: float | None) -> np.ndarray:
        match source:
            case "filters":
                return np.moveaxis(compute_filter_responses(tile), 0, 2)
            case "second_order":
                return compute_local_covariances(tile)
            case "patches" if extent is None:
                tokens = self.extract_patches().layers
            case "patches":
                tokens = (
                    self._load_network()
                    .compute_tokens(resize_to_patch_grid(tile, _get_patch_count(extent or 1)))
                    .layers
                )
            case _:
                tokens = compute_fine_tokens(self._load_network(), tile if extent else self.image, extent or 1)
        return convert_to_float32(tokens).reshape(*tokens.shape[:2], -1)


def _get_patch_count(extent: float) -> int:
    return max(1, round(dinov2.LONG_SIDE_PATCH_COUNT * extent))


def compute_fine_tokens(network: PatchNetwork, image: np.ndarray, extent: float = 1) -> np.ndarray:
    """Return the (h, w, layers, dims) float16 tokens of `image` at twice the usual resolution.

    `extent` is as in `compute_map`. The network runs on windows, because attention is quadratic in the token count.
    """
    image = resize_to_patch_grid(
        image, min(2 * _get_patch_count(extent), -(-max(image.shape[:2]) // _MIN_FINE_PATCH_PIXELS))
    )
    counts = (side // PATCH_SIZE for side in image.shape[:2])
    rows, columns = (
        PATCH_SIZE * np.linspace(0, count, -(-count // _FINE_WINDOW_SIDE) + 1).round().astype(int) for count in counts
    )
    windows = [[image[top:bottom, left:right] for left, right in pairwise(columns)] for top, bottom in pairwise(rows)]
    return np.vstack([np.hstack([network.compute_tokens(window).layers for window in row]) for row in windows])
