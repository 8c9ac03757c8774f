import numpy as np
import pytest

from o2p.detection.rotation import detect_on_rotated_image


@pytest.mark.parametrize("degrees", [-8, 20])
def test_rotated_detection_returns_original_coordinates(degrees):
    image = np.zeros((200, 300, 3), np.uint8)
    image[58:63, 218:223] = 255
    centres = []

    def detect_bright_pixels(rotated):
        centres.append(centre := np.argwhere(rotated[..., 0] > 127).mean(axis=0))
        return [np.array([[*centre - 10, *centre + 10, 0.5]]), np.empty((0, 5))]

    detections, no_detections = detect_on_rotated_image(detect_bright_pixels, image, degrees)
    assert np.linalg.norm(centres[0] - [60, 220]) > 10
    np.testing.assert_allclose(detections, [[50, 210, 70, 230, 0.5]], atol=0.5)
    assert no_detections.shape == (0, 5)
