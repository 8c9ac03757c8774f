"""Whole runs on a user's own data."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from custom_datasets import encode_rle, save_image, write_shapes
from PIL import Image
from scipy.io import savemat

import o2p
from o2p.commands.score import score_directories
from o2p.config.loading import load_config
from o2p.datasets.synthetic import generate_scene
from o2p.io.images import read_image, read_labels

SMALL = ["experiment=custom", "recipe=classic", "proposals.count=12", "compute.workers=1"]


@pytest.fixture
def run_custom(o2p_command):
    """Returns the printed text and the output directory."""

    def call(root, *overrides):
        text = o2p_command("run", *SMALL, f"data.root={root}", *overrides)
        return text, Path(text.rpartition("Written to ")[2].strip())

    return call


def count_computed_jobs(out):
    stages = json.loads((out / "run.json").read_text())["stages"]
    return {name: stage["computed"] for name, stage in stages.items() if stage["computed"]}


def read_scores(out):
    return pd.read_csv(out / "table.csv").dropna(subset="IoU").set_index("class")["IoU"]


def test_custom_run_without_root_names_the_setting(o2p_command):
    (line,) = o2p_command("run", "experiment=custom", fails=True)
    assert "data.root=DIR" in line and "masks/" in line


@pytest.mark.parametrize("override", ["data.holdout=1", "data.holdout=most", "data.crowd=yes", "data.hold_out=0.1"])
def test_custom_run_names_invalid_setting(o2p_command, override):
    (line,) = o2p_command("run", *SMALL, "data.root=.", override, fails=True)
    assert override.partition("=")[0] in line


def test_class_names_override_stays_text():
    for typed, name in (("café <a=b|c>", "café <a=b|c>"), ("007", "007"), ("'a, b'", "a, b")):
        overrides = ["experiment=custom", f"data.classes=[background, {typed}]"]
        assert load_config(overrides).data.classes == ["background", name]


def test_custom_run_accepts_images_without_proposals(run_custom, tmp_path):
    for number, labels in enumerate(write_shapes(tmp_path / "set", 6)[1]):
        masks = np.dstack([labels == label for label in np.unique(labels)[:-1]])
        savemat(tmp_path / f"{number:02}.mat", {"masks": masks[..., :0] if number in (0, 5) else masks})
    (tmp_path / "set/test.txt").write_text("04\n05")
    _, out = run_custom("set", "proposals=files", f"proposals.folder={tmp_path}")
    assert [read_labels(out / f"predictions/{name}.png").any() for name in ("04", "05")] == [True, False]


def test_custom_config_accepts_recipe_and_proposals():
    default = load_config(["experiment=custom"])
    assert default == load_config(["experiment=custom", "recipe=deep", "proposals=shipped"])
    for choice in (["recipe=paper"], ["recipe=deep"], ["recipe=classic", "proposals=generated"]):
        ours, voc = (load_config([f"experiment={name}", *choice]) for name in ("custom", "voc2007"))
        assert (ours.features, ours.inference) == (voc.features, voc.inference)
        assert (ours.proposals.type == "generated") == ("proposals=generated" in choice)


def test_custom_run_handles_label_gaps_and_unusual_inputs(run_custom, tmp_path):
    root, numbers = tmp_path / "é, a=b ${x}", np.arange(256, dtype=np.uint8)
    numbers[1:4] = 3, 20, 40
    images, labels = write_shapes(root, 12)
    for number, mask in enumerate(labels):
        save_image(root / f"masks/{number:02}.png", numbers[mask])
    odd_shapes = {"dot": (1, 1), "small": (8, 8), "strip": (2000, 3), "flat": (60, 70)}
    for side, shade in (("train", 50), ("test", 99)):
        for name, shape in odd_shapes.items():
            save_image(root / f"images/odd {side}/{name}.png", np.full(shape, shade, np.uint8))
            save_image(root / f"masks/odd {side}/{name}.png", np.zeros(shape, np.uint8))
    save_image(root / "masks/odd train/small.png", np.full((8, 8), 3, np.uint8))  # a whole-image object
    save_image(root / "masks/odd train/flat.png", np.pad(np.uint8([[20]]), ((9, 50), (9, 60))))  # a one-pixel one
    save_image(root / "images/09.png", Image.fromarray(images[9]).convert("RGBA"))
    (root / "test.txt").write_text("\n".join(["09", "10", "11", *(f"odd test/{name}" for name in odd_shapes)]))
    (root / "classes.txt").write_text("3 <b>disc\n20 a|b, é\n40 =box\n41 yak")
    text, out = run_custom(str(root).replace("${", "\\${"))
    assert out.parent == Path("outputs") and not (tmp_path / "results").exists()
    assert "connected component" in text and "never predicted: yak." in text and "the mean: yak." in text
    assert len(pd.read_csv(out / "table.csv")) == 6
    assert "&lt;b>disc" in text and r"a\|b, é" in text and "'=box" in (out / "table.csv").read_text()
    assert "<b>disc" not in (out / "report.html").read_text() and read_scores(out)["mean"] > 40
    assert {name: read_labels(out / f"predictions/odd test/{name}.png").shape for name in odd_shapes} == odd_shapes
    segmenter = o2p.Segmenter.load(out / "model.h5")
    assert segmenter.classes_.tolist() == [0, 3, 20, 40, 41]
    predicted = segmenter.predict(images[9])
    np.testing.assert_array_equal(predicted, read_labels(out / "predictions/09.png"))
    assert {0} < set(np.unique(predicted)) <= {0, 3, 20, 40}


def test_custom_run_reads_binary_masks_and_invalidates_changed_mask(run_custom, tmp_path):
    root = tmp_path / "set"
    for number, labels in enumerate(write_shapes(root, 7)[1]):
        save_image(root / f"masks/{number:02}.png", np.uint8(255) * (labels > 0))
    overrides = "data.classes=[background,thing]", "data.holdout=0.3"
    _, out = run_custom(root, *overrides)
    assert read_scores(out)["thing"] > 60
    assert {value for path in out.glob("predictions/*") for value in np.unique(read_labels(path))} == {0, 255}
    mask = root / "masks" / min(out.glob("predictions/*")).name
    save_image(mask, read_labels(mask)[::-1])
    _, changed_out = run_custom(root, *overrides)
    assert changed_out != out and count_computed_jobs(changed_out) == {"check": 1, "score": 1}


def test_coco_run_equals_mask_run_and_invalidates_edited_image(run_custom, tmp_path):
    document = {"images": [], "annotations": [], "categories": [{"id": n, "name": str(n)} for n in (1, 2, 3)]}
    for number in range(7):
        image, labels, instances = generate_scene(number)
        labels = np.where(labels == 255, 0, labels)
        for kind, array in {"images": image, "masks": labels, "instances": instances}.items():
            save_image(tmp_path / f"paired/{kind}/{number}.png", array)
        document["images"].append({"id": number, "file_name": f"{number}.png", "height": 96, "width": 128})
        for mask in (instances == instance for instance in set(np.unique(instances)) - {0, 255}):
            document["annotations"].append(
                {"image_id": number, "category_id": int(labels[mask][0]), "segmentation": encode_rle(mask)}
            )
    shutil.copytree(tmp_path / "paired/images", tmp_path / "coco/images")

    def run_coco():
        (tmp_path / "coco/a=b.json").write_text(json.dumps(document))
        return run_custom("coco", "data.annotations=coco/a=b.json")[1]

    out, from_masks = run_coco(), run_custom("paired")[1]
    assert out != from_masks and (out / "table.csv").read_text() == (from_masks / "table.csv").read_text()
    (tested,) = out.glob("predictions/*")
    document["annotations"] = [one for one in document["annotations"] if one["image_id"] != int(tested.stem)]
    changed_out = run_coco()
    assert count_computed_jobs(changed_out) == {"check": 1, "score": 1}
    predicted, expected = (read_image(path / "predictions" / tested.name) for path in (changed_out, from_masks))
    np.testing.assert_array_equal(predicted, expected)


def test_run_with_latin1_names_and_output_inside_the_dataset(o2p_command, tmp_path):
    root, stem = tmp_path / os.fsdecode(b"donn\xe9es"), os.fsdecode(b"caf\xe9")
    write_shapes(root, 4)
    for kind in ("images", "masks"):
        (root / kind / "03.png").rename(root / kind / f"{stem}.png")
    (root / "test.txt").write_text("café")
    output_directory = root / "images/run"
    for _ in range(2):
        text = o2p_command("run", *SMALL, f"data.root={root}", f"out={output_directory}")
        assert "the rest (3) -> test (1)" in text.replace("&gt;", ">") and "have no mask" not in text
    assert [path.name for path in output_directory.glob("predictions/*")] == ["café.png"]
    table = score_directories(output_directory / "predictions", root / "masks", root / "test.txt")
    assert table.frame["IoU"].iloc[-1] == pytest.approx(read_scores(output_directory)["mean"], abs=0.06)
