"""Decoding of TIFF, high-bit-depth and other formats, with their bands and no-data pixels."""

import cv2
import imagecodecs
import numpy as np
import pi_heif
import pytest
import tifffile
from PIL import Image

from o2p import O2PError
from o2p.io.decoders import is_plain_image
from o2p.io.image_formats import IMAGE_SUFFIXES, apply_orientation
from o2p.io.images import read_image, read_labels, read_raster

RGB = np.random.default_rng(0).integers(1, 256, (24, 32, 3), np.uint8)
GREY = RGB[..., 0]
BORDER = np.indices(GREY.shape).sum(axis=0) < 9


@pytest.fixture
def write_tiff(tmp_path):
    def write(array, **options):
        tifffile.imwrite(tmp_path / "x.tif", array, **options)
        return tmp_path / "x.tif"

    return write


def build_nodata_tag(value):
    return [(42113, "s", 0, str(value), True)]


def test_image_suffixes_cover_decoder_registries():
    pi_heif.register_heif_opener()
    # Stubs without a decoder, vector formats, and metadata or video containers.
    undecodable = {"BUFR", "GRIB", "HDF5", "WMF", "EPS", "MPEG", "IPTC"}
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in {*Image.OPEN} - undecodable}
    suffixes |= {f".{name}" for name in tifffile.TIFF.FILE_EXTENSIONS} - {".ome.tif", ".seq"}
    assert set(IMAGE_SUFFIXES) == suffixes | {".mpo"}


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits", "lzma", "lerc", "jpeg2000"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_read_image_decodes_tiff_compressions(compression, scale, write_tiff):
    np.testing.assert_array_equal(read_image(write_tiff(RGB * scale, compression=compression, tile=(16, 16))), RGB)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, "tiff_lzw") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")),
        ("YCbCr", "jpeg"),
        ("1", "group4"),
    ],
)
def test_read_image_matches_pillow_on_8bit_tiff(mode, compression, tmp_path):
    Image.fromarray(RGB).convert(mode).save(path := tmp_path / "x.tif", compression=compression)
    np.testing.assert_array_equal(read_image(path), Image.open(path).convert("RGB"))
    assert is_plain_image(path) == ("A" not in mode)


@pytest.mark.parametrize("band_count", [2, 3, 5])
@pytest.mark.parametrize("layout", ["pages", "imagej", "separate", "contig", "undeclared"])
def test_read_image_uses_pages_and_bands_as_channels(layout, band_count, write_tiff):
    bands = np.random.default_rng(0).integers(0, 256, (24, 32, band_count), np.uint8)
    options = {"imagej": {"imagej": True}, "undeclared": {}, "pages": {"photometric": "minisblack"}}.get(
        layout, {"photometric": "minisblack", "planarconfig": layout}
    )
    path = write_tiff(bands if layout in ("contig", "undeclared") else bands.transpose(2, 0, 1), **options)
    np.testing.assert_array_equal(read_image(path), np.dstack([bands, 0 * GREY])[..., :3])
    raster = read_raster(path, (band_count, 1))
    np.testing.assert_array_equal(raster.samples, bands[..., [-1, 0]])
    assert raster.band_count == band_count
    with pytest.raises(O2PError, match=rf"x\.tif: has {band_count} bands, but the bands \[6\].*data\.bands"):
        read_raster(path, (6,))


def test_read_image_ignores_overview_pages(write_tiff):
    write_tiff(GREY)
    np.testing.assert_array_equal(read_image(write_tiff(GREY[::2, ::2], append=True)), np.dstack([GREY] * 3))


@pytest.mark.parametrize("values", [GREY, GREY * np.uint16(257), GREY / np.float32(255)])
def test_read_image_inverts_white_is_zero(values, write_tiff):
    np.testing.assert_array_equal(read_image(write_tiff(values, photometric="miniswhite"))[..., 0], 255 - GREY)


@pytest.mark.parametrize("dtype", [bool, "u1", "i1", "u2", "i2", "u4", "i8", "f4"])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_read_labels_returns_stored_tiff_values(dtype, photometric, write_tiff):
    labels = (GREY % 3).astype(dtype)
    np.testing.assert_array_equal(read_labels(write_tiff(labels, photometric=photometric)), labels)


def test_read_labels_maps_nodata_to_void(write_tiff):
    labels = np.float32([[0, 1, np.nan, -9999]])
    assert read_labels(write_tiff(labels, extratags=build_nodata_tag(-9999))).tolist() == [[0, 1, 255, 255]]
    with pytest.raises(O2PError, match=r"x\.tif: holds the value 0\.5"):
        read_labels(write_tiff(labels / 2))
    with pytest.raises(O2PError, match=r"x\.tif: has 2 pages"):
        read_labels(write_tiff(np.stack([GREY, GREY])))


@pytest.mark.parametrize("suffix", [".png", ".ppm", ".jp2"])
def test_read_raster_keeps_16bit_colour(suffix, tmp_path):
    samples, path = RGB.astype(np.uint16) + 300, tmp_path / f"x{suffix}"
    if suffix == ".jp2":
        path.write_bytes(imagecodecs.jpeg2k_encode(samples, reversible=True))
    else:
        cv2.imwrite(path, samples[..., ::-1])
    np.testing.assert_array_equal(read_raster(path).samples, samples)
    assert not is_plain_image(path)


@pytest.mark.parametrize("suffix", [".avif", ".gif", ".jp2", ".tga"])
def test_read_image_decodes_other_formats(suffix, tmp_path):
    Image.new("RGB", (32, 24), (204, 102, 51)).save(path := tmp_path / f"x{suffix}")
    np.testing.assert_allclose(read_image(path), np.full((24, 32, 3), (204, 102, 51)), atol=3)


@pytest.mark.parametrize("marker", ["tag", "float tag", "nan", "fill", "alpha", "mask page", "png", "16-bit png"])
def test_read_raster_finds_nodata(marker, write_tiff, tmp_path):
    def fill_border(value):
        return np.where(BORDER[..., None], value, RGB)

    rgba, path = np.dstack([RGB, ~BORDER * np.uint8(255)]), tmp_path / "x.png"
    match marker:
        case "tag":
            samples = fill_border(0)
            samples[-1, -1, 0] = 0  # one band at the no-data value is a valid colour
            path = write_tiff(samples, extratags=build_nodata_tag(0))
        case "float tag":
            path = write_tiff(fill_border(np.float32(-0.1)), photometric="rgb", extratags=build_nodata_tag(-0.1))
        case "nan" | "fill":
            path = write_tiff(fill_border(np.float32(np.nan if marker == "nan" else -3.4e38)), photometric="rgb")
        case "alpha":
            path = write_tiff(rgba, photometric="rgb", extrasamples=["unassalpha"])
        case "mask page":
            write_tiff(RGB, metadata=None)
            path = write_tiff(~BORDER, append=True, subfiletype=4, photometric="mask", metadata=None)
        case _:
            path.write_bytes(imagecodecs.png_encode(rgba if marker == "png" else rgba * np.uint16(257)))
    np.testing.assert_array_equal(read_raster(path).nodata, BORDER)
    np.testing.assert_array_equal(read_image(path)[10:-1], RGB[10:-1])
    assert not is_plain_image(path)


def test_read_raster_treats_mislabelled_alpha_as_band(write_tiff):
    raster = read_raster(write_tiff(np.dstack([RGB, GREY * ~BORDER]), photometric="rgb", extrasamples=["unassalpha"]))
    assert raster.nodata is None and raster.band_count == 4


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("size", [6, 100, 1500])
def test_read_image_names_truncated_tiff(compression, size, write_tiff, capfd):
    path = write_tiff(RGB, compression=compression)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(O2PError, match=r"x\.tif: cannot be read as an image"):
        read_image(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("orientation", range(1, 9))
def test_apply_orientation_has_inverse(orientation):
    np.testing.assert_array_equal(apply_orientation(apply_orientation(RGB, orientation), orientation, True), RGB)
