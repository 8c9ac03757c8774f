"""Images as 8-bit RGB arrays, and the bounded working size at which they are processed."""

import cv2
import numpy as np
import xxhash
from PIL import Image

from o2p.errors import O2PError
from o2p.structures.rasters import ImageDecoding, Raster

WORKING_SIDE = 500  # VOC's long side, which the descriptor sizes were chosen for


def to_rgb_array(image: np.ndarray | Image.Image) -> np.ndarray:
    """Return (H, W, 3) contiguous uint8, from a uint8 grey, RGB or RGBA array or a Pillow image of any mode."""
    if isinstance(image, Image.Image):
        return ImageDecoding().convert_to_rgb(Raster.from_image(image))
    image = np.asarray(image)
    if image.ndim == 2:
        image = np.dstack([image] * 3)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (3, 4) or image.size == 0:
        raise O2PError(
            f"an image must be uint8, (H, W) or (H, W, 3), not {image.dtype} {image.shape}; convert it first"
        )
    return np.require(image[..., :3], requirements=["C", "W"])


def get_working_shape(shape: tuple[int, ...], side: int = WORKING_SIDE) -> tuple[int, int]:
    """Return the (H, W) of an image of `shape` once it is downscaled to a long side of at most `side`."""
    scale = min(1, side / max(shape[:2]))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize_to_working_size(image: np.ndarray) -> np.ndarray:
    """Return `limit_long_side(image, WORKING_SIDE)`."""
    return limit_long_side(image, WORKING_SIDE)


def limit_long_side(image: np.ndarray, side: int) -> np.ndarray:
    """Return the (H, W, ...) `image`, downscaled by area averaging if its long side exceeds `side`."""
    shape = get_working_shape(image.shape, side)
    return image if shape == image.shape[:2] else cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA)


def compute_pixel_digest(array: np.ndarray) -> int:
    """Return a 64-bit hash of the shape and values of `array`. Models store it, so it must never change."""
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(array), seed=array.shape[0] << 32 | array.shape[1])
