"""The conversion of high-bit-depth, signed and float images to 8 bits."""

import numpy as np
import pytest

from o2p import O2PError
from o2p.structures.rasters import ImageDecoding, IntensityStatistics, Raster

GREY = np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8)


def convert_image(image, decoding=None):
    return (decoding or ImageDecoding()).convert_to_rgb(Raster.from_image(image))[..., 0]


def fit_decoding(*images):
    rasters = [Raster.from_image(image).select_bands(()) for image in images]
    return ImageDecoding().fit_range([IntensityStatistics.from_raster(raster) for raster in rasters])


@pytest.mark.parametrize("grey", [GREY, GREY // 2 + 40, GREY // 16])
@pytest.mark.parametrize("scale", [np.uint16(257), np.float32(1 / 255), np.float64(1 / 255)])
def test_convert_to_rgb_matches_8bit_version_of_full_range_image(grey, scale):
    np.testing.assert_array_equal(convert_image(grey * scale), grey)
    np.testing.assert_array_equal(convert_image(grey * scale, fit_decoding(grey * scale)), grey)


def test_convert_to_rgb_rounds_full_range_16bit_values():
    values = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    np.testing.assert_array_equal(convert_image(values), (values.astype(int) + 128) // 257)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("u2", 1, 170), ("u2", 64, 0), ("u2", 2, 32768), ("i2", 3, -900), ("u4", 1000, 0), ("f4", 1e-6, 0), ("i8", 1, 0)],
)
def test_convert_to_rgb_keeps_contrast_without_stored_range(dtype, gain, offset):
    np.testing.assert_allclose(convert_image((GREY.astype(float) * gain + offset).astype(dtype)), GREY, atol=1)


def test_fit_range_is_shared_by_images_and_ignores_outliers():
    dark, bright = GREY // 2 + np.uint16(1000), GREY // 2 + np.uint16(1128)
    bright[0, 0] = 65535
    decoding = fit_decoding(dark, bright)
    assert decoding == ImageDecoding((), (1000, 1255), "uint16")
    np.testing.assert_array_equal(convert_image(dark, decoding), GREY // 2)
    np.testing.assert_array_equal(convert_image(dark.astype(np.float32), decoding), GREY // 2)
    assert not convert_image(dark - 500, decoding).any()


@pytest.mark.parametrize("image", [GREY, GREY / 255, GREY.astype(np.int16) - 500, GREY * np.int32(9000) - 1])
def test_select_range_replaces_range_measured_in_other_units(image):
    np.testing.assert_allclose(convert_image(image, ImageDecoding((), (0, 4000), "uint16")), GREY, atol=1)


def test_select_range_always_applies_explicit_range():
    assert not convert_image(GREY / 255, ImageDecoding((), (0, 4000))).any()


@pytest.mark.parametrize("value", [0, 0.5, -7, 1e20, np.nan, np.inf])
def test_convert_to_rgb_accepts_constant_image(value):
    assert np.ptp(convert_image(np.full((4, 5), value, np.float32))) == 0


def test_from_image_excludes_masked_pixels_from_range():
    image = np.ma.masked_equal(np.where(np.eye(60, 80), -9999, GREY + np.int16(500)), -9999)
    assert fit_decoding(image).intensity_range == (500, 755)


@pytest.mark.parametrize("image", [np.zeros((3, 20, 30)), np.zeros(5), np.zeros((0, 4)), "x.jpg"])
def test_from_image_rejects_invalid_array(image):
    with pytest.raises(O2PError, match="an image must be"):
        Raster.from_image(image)


@pytest.mark.parametrize(
    ("bands", "limits"), [([0], None), ([1, 2, 3, 4], None), (None, [1]), (None, [2, 1]), (None, [0, np.inf])]
)
def test_from_options_rejects_invalid_values(bands, limits):
    with pytest.raises(O2PError, match="^bands must" if bands else "^range must"):
        ImageDecoding.from_options(bands, limits, ("bands", "range"))
