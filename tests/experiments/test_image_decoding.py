"""One intensity range, band selection and no-data mask per dataset, from training to every kind of prediction."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from o2p import Segmenter, cli
from o2p.datasets.synthetic import generate_scene
from o2p.io.images import read_labels
from o2p.segmenter import Model

BORDER_WIDTH = 6
TIE_POINT = (0, 0, 0, 500_000, 4_000_000, 0)
OVERRIDES = ["proposals.count=12", "data.bands=[4,3,2]"]


def generate_raster(seed):
    """Return (H, W, 4) uint16 counts whose bands 4, 3, 2 are a dim scene, with 0 at the left border, and its labels."""
    image, labels, _ = generate_scene(seed)
    samples = np.dstack([np.full_like(labels, 9), image[..., ::-1]]) * np.uint16(2) + 300
    samples[:, :BORDER_WIDTH] = 0
    return samples, labels


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """The output directory of a run on GeoTIFF files in its sibling `data`: 0 to 7 for training and 8 for testing."""
    directory = tmp_path_factory.mktemp("rasters")
    root, tags = directory / "data", [(33922, "d", 6, TIE_POINT), (42113, "s", 0, "0")]
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True)
    for seed in range(9):
        samples, labels = generate_raster(seed)
        tifffile.imwrite(root / f"images/{seed}.tif", samples, photometric=1, planarconfig="contig", extratags=tags)
        Image.fromarray(labels).save(root / f"masks/{seed}.png")
    (root / "test.txt").write_text("8")
    paths = [f"data.root={root}", f"workdir={directory / 'work'}", f"out={directory / 'out'}"]
    assert cli.main(["run", "experiment=custom", "recipe=classic", "compute.workers=1", *OVERRIDES, *paths]) == 0
    return directory / "out"


def test_run_stores_decoding_in_model(run_directory):
    decoding = Model.load(run_directory / "model.h5").decoding
    low, high = decoding.intensity_range
    assert decoding.bands == (4, 3, 2) and decoding.sample_type == "uint16" and 300 <= low < 400 < 700 < high <= 810


def test_run_writes_georeferenced_prediction_with_void(run_directory):
    with tifffile.TiffFile(run_directory / "predictions/8.tif") as file:
        labels = file.asarray()
        assert file.pages.first.tags[33922].value == TIE_POINT
    valid, expected = labels[:, BORDER_WIDTH:], generate_raster(8)[1][:, BORDER_WIDTH:]
    assert (labels[:, :BORDER_WIDTH] == 255).all() and 255 not in valid
    assert np.mean(valid[(expected > 0) & (expected < 255)] > 0) > 0.5


def test_segment_matches_run_prediction(run_directory, o2p_command):
    o2p_command("segment", run_directory.parent / "data/images/8.tif", "--model", run_directory / "model.h5")
    np.testing.assert_array_equal(
        read_labels(Path("outputs/segments/8.tif")), read_labels(run_directory / "predictions/8.tif")
    )


def test_fit_matches_run_on_masked_uint16_arrays(run_directory):
    samples, labels = zip(*map(generate_raster, range(9)), strict=True)
    images = [np.ma.masked_equal(image, 0) for image in samples]
    segmenter = Segmenter("classic", overrides=OVERRIDES, n_jobs=1).fit(images[:8], labels[:8])
    assert segmenter.model_.decoding == Model.load(run_directory / "model.h5").decoding
    expected = read_labels(run_directory / "predictions/8.tif")
    np.testing.assert_array_equal(segmenter.predict(images[8]), expected)
    np.testing.assert_array_equal(segmenter.predict(images[8].astype(np.float32).filled(np.nan)), expected)
    relabelled = np.where(expected == 255, 1, labels[8])
    assert segmenter.score(images[8:], [relabelled]) == segmenter.score(images[8:], labels[8:])
