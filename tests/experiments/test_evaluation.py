import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from custom_datasets import write_shapes

import o2p
from o2p.cli import main
from o2p.io.images import read_image, read_labels, write_labels
from o2p.segmenter import Model, load_model
from o2p.structures.images import compute_pixel_digest

STORED = Path(__file__).parents[1] / "stored"


def read_scores(directory):
    return pd.read_csv(directory / "table.csv").set_index("class")["IoU"]


def assert_same_outputs(actual, expected):
    for path in [expected / "table.csv", expected / "counts.h5", *expected.glob("predictions/*")]:
        assert (actual / path.relative_to(expected)).read_bytes() == path.read_bytes(), path.name


@pytest.fixture
def moved_model(toy, tmp_path):
    return shutil.copy(toy.out / "model.h5", tmp_path / "moved.h5")


def test_evaluate_reproduces_run_from_its_cache(toy, o2p_command, tmp_path):
    o2p_command("evaluate", toy.out / "model.h5", "out=out")
    assert_same_outputs(tmp_path / "out", toy.out)
    stages = json.loads((tmp_path / "out/run.json").read_text())["stages"]
    assert "descriptors" in stages and not any(stage["computed"] for stage in stages.values())


def test_evaluate_reproduces_run_without_cache(toy, moved_model, o2p_command, tmp_path):
    o2p_command("evaluate", moved_model, f"data.root={toy.root}", "data.limit=8", "compute.workers=1", "out=out")
    assert_same_outputs(tmp_path / "out", toy.out)
    o2p_command("rerun", "out", "out=again")
    assert_same_outputs(tmp_path / "again", toy.out)


def test_evaluate_excludes_and_counts_training_images(toy, o2p_command, tmp_path):
    text = o2p_command("evaluate", toy.out / "model.h5", "data.test=trainval", "data.limit=10", "out=out")
    assert "8 images are training images of the model" in text
    assert sorted(path.stem for path in tmp_path.glob("out/predictions/*")) == ["shapes_008", "shapes_009"]
    (error,) = o2p_command("evaluate", toy.out / "model.h5", "data.test=trainval", fails=True)
    assert "all 8 images" in error


def test_segment_notes_only_training_images(toy, capsys):
    for name, is_training_image in (("shapes_000", True), ("shapes_030", False)):
        assert main(["segment", str(toy.root / f"JPEGImages/{name}.jpg"), "--model", str(toy.out / "model.h5")]) == 0
        assert ("is a training image" in capsys.readouterr().err) == is_training_image


def test_evaluate_scores_all_of_custom_dataset_and_matches_classes_by_name(moved_model, o2p_command, tmp_path):
    images, _ = write_shapes(tmp_path / "set", 3)
    common = "evaluate", moved_model, "data.root=set", "compute.workers=1"
    o2p_command(*common, "out=unnamed")
    assert len(list(tmp_path.glob("unnamed/predictions/*"))) == len(images)
    expected = read_scores(tmp_path / "unnamed")
    assert list(expected.index[1:3]) == ["striped disc", "checked box"]

    for path in tmp_path.glob("set/masks/*"):
        labels = read_labels(path)
        write_labels(path, np.where(np.isin(labels, (1, 2)), 3 - labels, labels))
    (tmp_path / "set/classes.txt").write_text("background\nchecked box\nstriped disc\ndotted triangle\n")
    o2p_command(*common, "out=swapped")
    pd.testing.assert_series_equal(read_scores(tmp_path / "swapped"), expected)
    assert "include none of the model's" in o2p_command(*common, "data.classes=[background,a,b,c]", fails=True)[0]


def test_evaluate_rejects_training_keys(toy, o2p_command):
    assert "train.C is not used" in o2p_command("evaluate", toy.out / "model.h5", "train.C=1", fails=True)[0]


def test_evaluate_notes_model_without_training_digests(toy, o2p_command):
    overrides = f"data.root={toy.root}", "data.limit=1", "compute.workers=1"
    assert "does not record its training images" in o2p_command("evaluate", STORED / "model-2.h5", *overrides)


@pytest.mark.parametrize(
    ("name", "lists", "splits"),
    [
        ("classic", "splits/VOC2011", ("train", "val")),
        ("deep", "VOCdevkit/VOC2007/ImageSets/Segmentation", ("trainval", "test")),
    ],
)
def test_bundled_model_records_its_training_images(shared, name, lists, splits):
    root, digests = shared / "VOCdevkit/VOC2007", load_model(name).training.image_digests
    for split, expected in zip(splits, (True, False), strict=True):
        for image_id in (shared / lists / f"{split}.txt").read_text().replace("2007_", "").split()[:5]:
            digest = compute_pixel_digest(read_image(root / f"JPEGImages/{image_id}.jpg"))
            assert (np.uint64(digest) in digests) == expected


def test_pixel_digest_is_stable():
    assert compute_pixel_digest(np.arange(24, dtype=np.uint8).reshape(2, 4, 3)) == 939807378913847498


def test_export_holds_proposals_and_scores_of_predictions(toy, o2p_command, tmp_path):
    o2p_command("export", toy.out, "--out", "export.h5", "--descriptors")
    model = Model.load(toy.out / "model.h5")
    with h5py.File(tmp_path / "export.h5") as file:
        assert sorted(file) == sorted(path.stem for path in toy.out.glob("predictions/*"))
        assert json.loads(file.attrs["classes"]) == list(model.classes[1:])
        for image_id, group in file.items():
            regions, scores = o2p.Regions(group["superpixels"][()], group["members"][()]), group["scores"][()]
            np.testing.assert_allclose(scores, model.score_descriptors(group["descriptors"][()]), atol=1e-6)
            labels = model.inference.predict_labels(regions, scores, model.threshold)
            np.testing.assert_array_equal(labels, read_labels(toy.out / f"predictions/{image_id}.png"))
    assert o2p.export_run(toy.out, "export.h5", overrides=["data.test=trainval", "data.limit=1"]) == 1
    with h5py.File(tmp_path / "export.h5") as file:
        assert sorted(file["shapes_000"]) == ["members", "scores", "superpixels"]


def test_export_never_replaces_foreign_file(toy, moved_model, o2p_command):
    before = moved_model.read_bytes()
    assert "was not written by" in o2p_command("export", toy.out, "--out", moved_model, fails=True)[0]
    assert moved_model.read_bytes() == before
