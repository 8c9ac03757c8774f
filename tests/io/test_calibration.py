"""Label maps that keep the georeference and pixel size of their image."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from o2p import O2PError
from o2p.io.images import PALETTE, encode_label_png, read_labels
from o2p.io.label_files import encode_label_tiff, read_calibration, write_predictions
from o2p.io.output_provenance import Provenance, ProvenanceTag, read_tag, write_tagged_outputs

LABELS = np.array([[0, 1, 2], [255, 1, 0]], np.uint8)
GEOTIFF_TAGS = [
    (33550, "d", 3, (0.5, 0.25, 0)),
    (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1026, 34737, 8, 0, 3072, 0, 1, 32631)),
    (34736, "d", 1, (6378137.0,)),
    (34737, "s", 0, b" R\xe9seau|"),
]


@pytest.fixture
def predict_tiff(tmp_path):
    """Return a function that writes an image with tifffile's options, and returns the path of its prediction."""

    def write_prediction(labels=LABELS, **options):
        tifffile.imwrite(tmp_path / "x.tif", LABELS, **options)
        write_predictions(tmp_path / "out", {"x": encode_label_png(labels)}, {"x": tmp_path / "x.tif"})
        (path,) = (tmp_path / "out").iterdir()
        np.testing.assert_array_equal(read_labels(path), labels)
        return path

    return write_prediction


@pytest.mark.parametrize("byteorder", "<>")
def test_write_predictions_copies_geotiff_tags(byteorder, predict_tiff, tmp_path):
    path = predict_tiff(extratags=GEOTIFF_TAGS, byteorder=byteorder)
    with tifffile.TiffFile(path) as actual, tifffile.TiffFile(tmp_path / "x.tif") as expected:
        assert actual.geotiff_metadata == expected.geotiff_metadata and actual.pages.first.nodata == 255
    assert b" R\xe9seau|" in path.read_bytes() and Image.open(path).getpalette() == PALETTE.ravel().tolist()


def test_write_predictions_converts_world_file(predict_tiff, tmp_path):
    (tmp_path / "x.tfw").write_text("2\n0\n0\n-2\n101\n499\n")
    matrix = np.reshape(Image.open(predict_tiff()).tag_v2[34264], (4, 4))
    assert (matrix @ [0.5, 0.5, 0, 1])[:2].tolist() == [101, 499] and np.diagonal(matrix)[:2].tolist() == [2, -2]


@pytest.mark.parametrize(
    ("options", "expected_unit"),
    [
        ({"resolution": (4, 2), "resolutionunit": "centimeter"}, (3, None)),
        ({"resolution": (4, 2), "imagej": True, "metadata": {"unit": "um"}}, (1, "um")),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}}, (1, "micron")),
    ],
)
def test_write_predictions_keeps_pixel_size(options, expected_unit, predict_tiff):
    with tifffile.TiffFile(predict_tiff(**options)) as file:
        assert file.pages.first.resolution == (4, 2)
        assert (file.pages.first.resolutionunit, (file.imagej_metadata or {}).get("unit")) == expected_unit


@pytest.mark.parametrize("options", [{}, {"resolution": (72, 72), "resolutionunit": "inch"}, {"imagej": True}])
def test_write_predictions_uses_png_without_calibration(options, predict_tiff):
    assert predict_tiff(**options).name == "x.png"


def test_write_predictions_keeps_stored_grid_of_rotated_image(predict_tiff):
    path = predict_tiff(np.rot90(LABELS, -1), extratags=[*GEOTIFF_TAGS, (274, "H", 1, 6)])
    np.testing.assert_array_equal(tifffile.imread(path), LABELS)


def test_read_calibration_names_invalid_world_file(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", LABELS)
    (tmp_path / "x.tfw").write_text("2 0 0")
    with pytest.raises(O2PError, match=r"x\.tfw must hold 6 numbers"):
        read_calibration(tmp_path / "x.tif")


def test_read_tag_detects_edited_tiff_header(tmp_path):
    tifffile.imwrite(source := tmp_path / "x.tif", LABELS, resolution=(4, 2), resolutionunit="centimeter")
    tag, path = ProvenanceTag(Provenance.from_image(source, "0" * 16), {0: 2, 255: 1}), tmp_path / "labels.tif"
    image, calibration = Image.fromarray(LABELS), read_calibration(source)
    write_tagged_outputs(tag, {path: lambda text: encode_label_tiff(image, calibration, 255, text)})
    assert read_tag(path) == tag
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["XResolution"].overwrite((5, 1))
    assert read_tag(path) is None
