import numpy as np
from pyriemann.geometry.base import logm
from scipy import ndimage
from skimage.feature import hessian_matrix_eigvals

from o2p.features.filter_bank import FILTER_DIMS, FILTER_SIGMAS, compute_filter_responses, compute_local_covariances


def test_filter_responses_agree_with_scipy(photo):
    responses, intensity = compute_filter_responses(photo), photo.mean(axis=2)
    assert responses.shape == (FILTER_DIMS, *photo.shape[:2])
    np.testing.assert_allclose(responses[3], ndimage.gaussian_filter(intensity, FILTER_SIGMAS[-1]), atol=1)
    sigma, planes = FILTER_SIGMAS[2], responses[18:24]
    hessian = [sigma**2 * ndimage.gaussian_filter(intensity, sigma, order) for order in ((2, 0), (1, 1), (0, 2))]
    magnitude = sigma * ndimage.gaussian_gradient_magnitude(intensity, sigma)
    for actual, expected in zip(planes[3:], [magnitude, *2 * hessian_matrix_eigvals(hessian)], strict=True):
        assert np.abs(actual - expected / (4 + expected**2) ** 0.375).mean() < 0.03


def test_local_covariances_are_the_logarithm_of_a_uniform_texture():
    image = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    red, green, blue = ndimage.gaussian_filter(image.astype(float), (0.7, 0.7, 0)).T
    intensity = ((red + green + blue) / 3).T
    filters = [([-1, 0, 1], 1), ([-1, 0, 1], 0), ([2, -4, 2], 1), ([2, -4, 2], 0)]
    planes = [intensity, (red - green).T, ((red + green) / 2 - blue).T]
    planes += [ndimage.correlate1d(intensity, *arguments) for arguments in filters]
    expected = logm(np.cov(np.reshape(planes, (7, -1))) + np.eye(7))[np.triu_indices(7)]
    np.testing.assert_allclose(compute_local_covariances(image).mean(axis=(0, 1)), expected, atol=0.1)
