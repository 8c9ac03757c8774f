import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from o2p import O2PError
from o2p.datasets.class_table import build_class_table
from o2p.datasets.masks import MaskStatistics
from o2p.datasets.voc import VOC_CLASS_NAMES, read_split_ids
from o2p.io.images import PALETTE, read_image, read_labels, validate_labels

LABELS = np.array([[0, 1, 15], [255, 7, 20]], np.uint8)


def save_image(image, path, **options):
    image.save(path, **options)
    return path


def test_palette_matches_voc():
    assert PALETTE[[1, 15, 255]].tolist() == [[128, 0, 0], [192, 128, 128], [224, 224, 192]]


@pytest.mark.parametrize(
    "form", ["palette", "renumbered palette", "custom palette", "grey", "grey as RGB", "16-bit", "RGB", "RGBA"]
)
def test_read_mask_decodes_every_label_format(form, tmp_path):
    colours, indexed = Image.fromarray(PALETTE[LABELS]), Image.fromarray(LABELS)
    indexed.putpalette(PALETTE.tobytes() if form == "palette" else bytes(range(256)) * 3)
    image = {
        "renumbered palette": colours.quantize(6),
        "grey": Image.fromarray(LABELS),
        "grey as RGB": Image.fromarray(LABELS).convert("RGB"),
        "16-bit": Image.fromarray(LABELS.astype(np.uint16)),
        "RGB": colours,
        "RGBA": colours.convert("RGBA"),
    }.get(form, indexed)
    path = save_image(image, tmp_path / "x.png")
    table = build_class_table({path: MaskStatistics.from_file(path)}, VOC_CLASS_NAMES, None, print)
    np.testing.assert_array_equal(table.encoding.read_mask(path), LABELS)


def test_read_labels_names_unknown_colour_or_label(tmp_path):
    with pytest.raises(O2PError, match=r"x\.png: the colour \(1, 2, 3\)"):
        read_labels(save_image(Image.new("RGB", (2, 2), (1, 2, 3)), tmp_path / "x.png"))
    with pytest.raises(O2PError, match="label 20"):
        validate_labels(tmp_path, LABELS, 16)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "x.png"), ("P", "x.PNG"), ("RGBA", "x.png"), ("CMYK", "x.tif"), ("I;16", "x.png"), ("RGB", "x.webp")],
)
def test_read_image_matches_8bit_rgb_version(mode, name, tmp_path, photo):
    grey = photo[..., 0]
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    np.testing.assert_array_equal(read_image(save_image(image, tmp_path / name, lossless=True)), np.dstack([grey] * 3))


def test_read_image_applies_exif_orientation(tmp_path, photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(Image.fromarray(np.rot90(photo)), tmp_path / "x.png", exif=exif)
    np.testing.assert_array_equal(read_image(path), photo)


@pytest.mark.parametrize("name", ["x.jpg", "x.tif", "x.webp"])
def test_read_image_matches_pillow_in_every_orientation(name, tmp_path, photo):
    exif = Image.Exif()
    for exif[0x0112] in range(1, 9):
        path = save_image(Image.fromarray(photo[:8, :12]), tmp_path / name, exif=exif)
        np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(Image.open(path)))


def test_read_image_ignores_malformed_exif_tag(tmp_path, photo):
    orientation, resolution_as_text = struct.pack("<HHII", 0x0112, 3, 1, 6), struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    path = save_image(Image.fromarray(photo), tmp_path / "x.jpg", exif=exif)
    np.testing.assert_array_equal(read_image(path), np.rot90(np.array(Image.open(path)), -1))


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
def test_read_image_rejects_image_over_pixel_limit(name, tmp_path):
    with pytest.raises(O2PError, match="limit"):
        read_image(save_image(Image.new("1", (13000, 12000)), tmp_path / name))


@pytest.mark.parametrize(
    "text",
    [
        "a_1\nb 2\n",
        "\ufeffa_1 \r\n\r\nb 2\t\r\na_1",
        "a_1.jpg\nb 2.JPG\n",
        "/JPEGImages/a_1.jpg /SegmentationClassAug/a_1.png\nJPEGImages\\b 2.jpg\n",
    ],
)
def test_read_split_ids_accepts_common_list_formats(text, tmp_path):
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert read_split_ids(tmp_path / "list.txt") == ["a_1", "b 2"]
