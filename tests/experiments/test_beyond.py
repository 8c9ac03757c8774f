"""Recipes and boxes at toy size. The learned features come from the real network."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from box_fixtures import write_box_directory, write_boxes

import o2p
from o2p.config.loading import load_config
from o2p.experiments.runner import prepare_run
from o2p.io.images import read_image, read_labels


@pytest.fixture
def boxed_dataset(own_shapes):
    """A dataset whose list of box-annotated images includes images of both splits and a copy of a test image."""
    names = [f"shapes_{number:03}" for number in (0, 30, *range(10, 20))]
    for name in names:
        write_boxes(own_shapes, name, own_shapes / "Annotations")
    shutil.copy(own_shapes / "JPEGImages/shapes_031.jpg", own_shapes / "JPEGImages/copy.jpg")
    (own_shapes / "ImageSets/Main").mkdir()
    (own_shapes / "ImageSets/Main/trainval.txt").write_text("\n".join(["copy", *names]))
    return own_shapes


def test_boxed_images_exclude_both_splits(toy, boxed_dataset):
    graph = prepare_run(load_config(toy.overrides(boxes="masks", data__root=boxed_dataset)), dry_run=True).graph
    images = [job.args[0].stem for job in graph.jobs.values() if job.stage.function.__name__ == "check_boxes"]
    assert images == [f"shapes_{number:03}" for number in range(10, 18)]


def test_box_directory_adds_training_images(toy, o2p_command, tmp_path):
    write_box_directory(toy.root, tmp_path / "more, é")
    changes = {"recipe": "classic", "boxes": "masks", "out": "out"}
    assert "3 more images by their boxes" in o2p_command("run", *toy.overrides(boxes__folder="more, é", **changes))
    assert pd.read_csv(tmp_path / "out/table.csv")["IoU"].iloc[-1] > 50
    assert "adds no images with boxes" in o2p_command("run", *toy.overrides(**changes), fails=True)[0]
    (tmp_path / "more, é/shapes_021.xml").write_text("<annotation><object><name>Disc</name></object></annotation>")
    (error,) = o2p_command("run", *toy.overrides(boxes__folder="more, é", **changes), fails=True)
    assert "shapes_021.xml" in error and "'Disc'" in error


def test_beyond_table_matches_stored_deep_model(toy, boxed_dataset, o2p_command, tmp_path, small_network):
    changes = {"data__root": boxed_dataset, "inference__folds": 2, "out": "out"}
    o2p_command("run", *toy.overrides("beyond", study__images="[3]", study__timed_images=1, **changes))
    rows = pd.read_csv(tmp_path / "out/table.csv", index_col=0)
    assert len(rows) == 12 and rows["mean IoU"].min() > 40 and rows["mean best IoU, %"].min() > 70
    assert pd.read_csv(tmp_path / "out/images.csv")["training images"].tolist() == [3, 8]
    o2p_command("rerun", "out", "out=repeated")
    assert pd.read_csv(tmp_path / "repeated/table.csv", index_col=0)["mean IoU"].equals(rows["mean IoU"])

    o2p_command("run", *toy.overrides(recipe="deep", **changes))
    score = pd.read_csv(tmp_path / "out/table.csv")["IoU"].iloc[-1]
    assert score == rows["mean IoU"].filter(like="recipe=deep").item() and score > 80
    segmenter = o2p.Segmenter.load(tmp_path / "out/model.h5")
    labels = segmenter.predict(read_image(boxed_dataset / "JPEGImages/shapes_030.jpg"))
    np.testing.assert_array_equal(labels, read_labels(tmp_path / "out/predictions/shapes_030.png"))
    for shape in [(1, 1), (8, 8), (2000, 3)]:
        assert segmenter.predict(np.zeros((*shape, 3), np.uint8)).shape == shape


def test_core_modules_do_not_import_torch():
    code = "import sys, o2p.experiments.beyond, o2p.estimators.segmenter; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
