"""Greyscale conversion and the nine colour features that enrich a local descriptor."""

import numpy as np

from o2p.jit.options import jit_fastmath

COLOUR_DIMS = 9
_LUMA_WEIGHTS = np.array([0.2989, 0.5870, 0.1140], np.float32)


def convert_to_grey(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) float32 luma 0.2989 R + 0.5870 G + 0.1140 B of an (H, W, 3) `image`, in its value range."""
    return image[..., 0] * _LUMA_WEIGHTS[0] + image[..., 1] * _LUMA_WEIGHTS[1] + image[..., 2] * _LUMA_WEIGHTS[2]


@jit_fastmath
def _apply_lab_nonlinearity(t: np.float32) -> np.float32:
    return t ** np.float32(1 / 3) if t > 0.008856 else np.float32(7.787 * t + 16 / 116)


@jit_fastmath
def compute_colour_features(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the (n, 9) float32 colour features of an RGB uint8 `image` at the (n,) `rows` and `columns`.

    The features are RGB / 255, HSV, L / 100, (a + 110) / 220 and (b + 110) / 220. Lab has BT.709 primaries and a D65
    white point and, as in the authors' software, no sRGB linearization. Indices are not bounds-checked.
    """
    out = np.empty((len(rows), COLOUR_DIMS), np.float32)
    for n in range(len(rows)):
        pixel, colour = image[rows[n], columns[n]], out[n]
        r, g, b = pixel[0] / 255, pixel[1] / 255, pixel[2] / 255
        value = max(r, g, b)
        chroma = value - min(r, g, b)
        if pixel[0] == pixel[1] == pixel[2]:
            hue = 0.0
        elif pixel[0] >= max(pixel[1], pixel[2]):
            hue = (np.int64(pixel[1]) - np.int64(pixel[2])) / (255 * chroma) + (6 if pixel[1] < pixel[2] else 0)
        elif pixel[1] >= pixel[2]:
            hue = 2 + (b - r) / chroma
        else:
            hue = 4 + (r - g) / chroma
        x = _apply_lab_nonlinearity(np.float32((0.412453 * r + 0.357580 * g + 0.180423 * b) / 0.950456))
        y = _apply_lab_nonlinearity(np.float32(0.212671 * r + 0.715160 * g + 0.072169 * b))
        z = _apply_lab_nonlinearity(np.float32((0.019334 * r + 0.119193 * g + 0.950227 * b) / 1.088754))
        colour[0], colour[1], colour[2] = r, g, b
        colour[3], colour[4], colour[5] = hue / 6, chroma / max(value, 1e-9), value
        colour[6], colour[7], colour[8] = 1.16 * y - 0.16, (500 * (x - y) + 110) / 220, (200 * (y - z) + 110) / 220
    return out
