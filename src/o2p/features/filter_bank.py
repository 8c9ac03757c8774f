"""Per-pixel filter responses, and their second-order statistics in a window."""

import cv2
import numpy as np

from o2p.jit.options import jit_fastmath

FILTER_SIGMAS = (1, 2, 4, 8, 16)
FILTER_DIMS = 6 + 6 * len(FILTER_SIGMAS)
_COVARIANCE_INPUT_DIMS, _COVARIANCE_STRIDE = 7, 8
COVARIANCE_DIMS = _COVARIANCE_INPUT_DIMS * (_COVARIANCE_INPUT_DIMS + 1) // 2
_RGB_TO_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)


def _convert_to_opponent(image: np.ndarray) -> np.ndarray:
    """Return the (3, H, W) float32 intensity, red-green and yellow-blue planes of an RGB uint8 `image`."""
    return (_RGB_TO_OPPONENT @ image.reshape(-1, 3).T).reshape(3, *image.shape[:2])


def _blur_plane(plane: np.ndarray, sigma: float, out: np.ndarray | None = None) -> np.ndarray:
    tap_count = 2 * round(3 * sigma) + 1
    return cv2.GaussianBlur(plane, (tap_count, tap_count), sigma, out, borderType=cv2.BORDER_REFLECT)


@jit_fastmath
def _write_derivatives(padded: np.ndarray, sigma: np.float32, out: np.ndarray) -> None:
    """Write the scale-normalized gradient magnitude and Hessian eigenvalues of a plane with a 1-pixel border."""
    for y in range(out.shape[1]):
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        magnitude, larger, smaller = out[0, y], out[1, y], out[2, y]
        for x in range(out.shape[2]):
            dx, dy, centre = row[x + 2] - row[x], below[x + 1] - above[x + 1], row[x + 1] + row[x + 1]
            dxx, dyy = row[x + 2] + row[x] - centre, below[x + 1] + above[x + 1] - centre
            dxy = np.float32(0.5) * (below[x + 2] + above[x] - below[x] - above[x + 2])
            radius = np.sqrt((dxx - dyy) * (dxx - dyy) + dxy * dxy)
            magnitude[x] = np.float32(0.5) * sigma * np.sqrt(dx * dx + dy * dy)
            larger[x], smaller[x] = sigma * sigma * (dxx + dyy + radius), sigma * sigma * (dxx + dyy - radius)


@jit_fastmath
def _compress_values(values: np.ndarray) -> None:
    """Apply x / (4 + x^2)^(3/8) in place: linear for small contrasts, and a fourth root for large ones."""
    for index in range(len(values)):
        root = np.sqrt(np.sqrt(np.float32(4) + values[index] * values[index]))
        values[index] /= root * np.sqrt(root)


def compute_filter_responses(image: np.ndarray) -> np.ndarray:
    """Return the (`FILTER_DIMS`, H, W) float32 responses of an (H, W, 3) RGB uint8 `image`.

    The first 3 planes are the opponent colours, and the next 3 those at the largest of `FILTER_SIGMAS`. Each sigma
    then has 6 compressed planes: the colours' difference of Gaussians, and the intensity's gradient magnitude and two
    Hessian eigenvalues.
    """
    out = np.empty((FILTER_DIMS, *image.shape[:2]), np.float32)
    out[:3] = out[3:6] = _convert_to_opponent(image)
    smoothed, previous_sigma = out[3:6], 0
    for sigma, planes in zip(FILTER_SIGMAS, np.split(out[6:], len(FILTER_SIGMAS)), strict=True):
        planes[:3] = smoothed
        for source, target in zip(planes[:3], smoothed, strict=True):
            _blur_plane(source, (sigma**2 - previous_sigma**2) ** 0.5, target)
        planes[:3] -= smoothed
        _write_derivatives(
            cv2.copyMakeBorder(smoothed[0], 1, 1, 1, 1, cv2.BORDER_REFLECT), np.float32(sigma), planes[3:]
        )
        _compress_values(planes.reshape(-1))
        previous_sigma = sigma
    return out


def compute_local_covariances(image: np.ndarray) -> np.ndarray:
    """Return the (H / 8, W / 8, `COVARIANCE_DIMS`) float32 upper triangles of log(C + I) for an RGB uint8 `image`.

    C is the covariance of the colours and of the intensity's first and second derivatives, in a Gaussian window with a
    sigma of 8 pixels: second-order pooling (Carreira et al., ECCV 2012) over a window instead of a region.
    """
    colours = [_blur_plane(plane, 0.7) for plane in _convert_to_opponent(image)]
    orders = ((1, 0, 1), (0, 1, 1), (2, 0, 2), (0, 2, 2))
    planes = colours + [cv2.Sobel(colours[0], cv2.CV_32F, dx, dy, ksize=1, scale=scale) for dx, dy, scale in orders]
    size = [max(1, round(side / _COVARIANCE_STRIDE)) for side in image.shape[1::-1]]
    # A whole number of cells makes the area averaging several times faster.
    planes = [
        cv2.resize(plane, [_COVARIANCE_STRIDE * side for side in size], interpolation=cv2.INTER_NEAREST_EXACT)
        for plane in planes
    ]

    def pool_plane(plane: np.ndarray) -> np.ndarray:
        return _blur_plane(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), 1)

    means, (rows, columns) = list(map(pool_plane, planes)), np.triu_indices(len(planes))
    matrices = np.zeros((*means[0].shape, len(planes), len(planes)), np.float32)
    for row, column in zip(rows, columns, strict=True):
        matrices[..., column, row] = pool_plane(planes[row] * planes[column]) - means[row] * means[column]
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * np.log1p(eigenvalues.clip(0))[..., None, :] @ eigenvectors.mT)[..., rows, columns]
