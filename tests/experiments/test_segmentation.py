import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import o2p
from o2p.io.hdf5 import write_arrays
from o2p.io.images import read_image, read_labels, write_labels
from o2p.segmenter import Model

CLASSES = "background\nstriped disc\nchecked box\ndotted triangle\n"


def read_mean_iou(out):
    return pd.read_csv(out / "table.csv").set_index("class")["IoU"]["mean"]


def test_demo_learns_and_writes_results(o2p_command, tmp_path):
    o2p_command("run", "experiment=demo")
    out = tmp_path / "results/demo"
    assert read_mean_iou(out) > 55
    assert len(list(out.glob("predictions/*.png"))) == 12 and "data:image/jpeg" in (out / "report.html").read_text()
    record = json.loads((out / "run.json").read_text())
    assert record["stages"]["descriptors"]["peak_memory_gb"] > 0 and record["format"] == 1

    # Neither an override nor other data replaces those results.
    before = (out / "run.json").read_bytes()
    assert "Written to outputs/demo-" in o2p_command("run", "experiment=demo", "train.C=1")
    other = shutil.copytree(tmp_path / "data/shapes", tmp_path / "other")
    (other / "ImageSets/Segmentation/test.txt").write_text("shapes_031")
    assert "Written to results/demo-" in o2p_command("run", "experiment=demo", f"data.root={other}")
    assert (out / "run.json").read_bytes() == before


def test_stored_model_and_score_command_reproduce_run(toy, o2p_command, tmp_path):
    model, files = Model.load(toy.out / "model.h5"), sorted(toy.out.glob("predictions/*"))
    for path in files:
        np.testing.assert_array_equal(
            model.predict(read_image(toy.root / f"JPEGImages/{path.stem}.jpg")), read_labels(path)
        )
    (tmp_path / "ids").write_text("\n".join(path.stem for path in files))
    (tmp_path / "names").write_text(CLASSES)
    directories = toy.out / "predictions", toy.root / "SegmentationClass"
    table = o2p_command("score", *directories, "--split", "ids", "--classes", "names")
    assert table.partition("| class")[2].strip() in (toy.out / "table.md").read_text()
    assert "shapes_000.png: is missing" in o2p_command("score", *directories, fails=True)[0]
    assert str(toy.root) not in (toy.out / "run.json").read_text()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(np.zeros((3, 2)), "is 2 x 3"), (np.full((2, 3), 21), "label 21"), (np.full((2, 3), 255), "label 255")],
)
def test_score_rejects_invalid_prediction(o2p_command, tmp_path, labels, cause):
    write_labels(tmp_path / "truth/x.png", np.zeros((2, 3)))
    write_labels(tmp_path / "predicted/x.png", labels)
    assert cause in o2p_command("score", "predicted", "truth", fails=True)[0]


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (2000, 3), (900, 1200)])
def test_model_predicts_at_image_size(toy, shape):
    assert Model.load(toy.out / "model.h5").predict(np.full(shape, 99, np.uint8)).shape == shape


def test_model_load_rejects_other_files(toy, tmp_path):
    write_arrays(path := tmp_path / "model.h5", Model.load(toy.out / "model.h5").to_arrays(), "model", 99)
    cases = {
        path: "has format 99",
        next(toy.work.glob("rows/*")): "not an o2p model",
        toy.out / "table.md": "not an HDF5",
    }
    for file, cause in cases.items():
        with pytest.raises(o2p.O2PError, match=cause):
            Model.load(file)


def test_run_names_every_invalid_file_before_training(toy, own_shapes, o2p_command, tmp_path):
    (own_shapes / "JPEGImages/shapes_001.jpg").unlink()
    (own_shapes / "SegmentationClass/shapes_001.png").unlink()
    truncated = own_shapes / "JPEGImages/shapes_031.jpg"
    truncated.write_bytes(truncated.read_bytes()[:1500])
    Image.new("RGB", (5, 5)).save(own_shapes / "JPEGImages/shapes_002.jpg")
    lines = o2p_command("run", *toy.overrides(data__root=own_shapes, workdir="work"), fails=True)
    causes = ["001.jpg: is missing", "001.png: is missing", "002.jpg is 5 x 5", "031.jpg: cannot be read"]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["check"]


def test_run_does_not_read_binary_255_as_void(toy, own_shapes, o2p_command, tmp_path):
    for path in own_shapes.glob("SegmentationClass/*"):
        Image.fromarray(np.uint8(255) * (read_labels(path) > 0)).save(path)
    shutil.rmtree(own_shapes / "SegmentationObject")
    overrides = toy.overrides(data__root=own_shapes, data__classes="[ground,thing]", out="out")
    assert "set data.class_of_255=1" in o2p_command("run", *overrides, fails=True)[0]
    o2p_command("run", *overrides, "data.class_of_255=1")
    assert read_mean_iou(tmp_path / "out") > 60
    (tmp_path / "ids").write_text("\n".join(path.stem for path in tmp_path.glob("out/predictions/*")))
    table = o2p_command("score", "out/predictions", own_shapes / "SegmentationClass", "--split=ids", "--class-of-255=1")
    assert f"{read_mean_iou(tmp_path / 'out'):.1f}" in table


def test_run_on_irregular_dataset_reports_its_assumptions(toy, own_shapes, o2p_command, tmp_path):
    root = own_shapes.rename(tmp_path / "é, a=b ${x}")
    shutil.rmtree(root / "SegmentationObject")
    for path in root.glob("SegmentationClass/shapes_03*"):
        path.unlink()
    write_labels(root / "SegmentationClass/shapes_002.png", np.zeros((96, 128)))
    (root / "JPEGImages/shapes_003.jpg").rename(root / "JPEGImages/shapes_003.JPEG")
    shutil.copy(root / "JPEGImages/shapes_000.jpg", root / "JPEGImages/shapes_031.jpg")
    (root / "ImageSets/Segmentation/test.txt").write_text("shapes_030\nshapes_031\n")
    text = o2p_command("run", *toy.overrides(data__root=root, out="out, é", data__classes="[ground,a,b,c,'<unseen>']"))
    for expected in ("1 training images are also", "connected component", "never predicted: &lt;unseen>", "no score"):
        assert expected in text
    assert len(list(tmp_path.glob("out, é/predictions/*"))) == 2


def test_run_loads_proposal_files(toy, o2p_command, tmp_path):
    for path in toy.root.glob("SegmentationObject/*"):
        instances = read_labels(path)
        savemat(tmp_path / f"{path.stem}.mat", {"masks": np.dstack([instances == 0, instances == 1, instances == 2])})
    o2p_command("run", *toy.overrides(proposals="files", proposals__folder=tmp_path, data__limit=20, out="out"))
    assert read_mean_iou(tmp_path / "out") > 80 and Model.load(tmp_path / "out/model.h5").generator is None


@pytest.mark.parametrize(
    "change",
    [
        {"features__pooling": "1avg"},
        {"pca__enabled": False, "features__descriptors": "[elbp_f]"},
        {"pca__centred": True},
    ],
)
def test_run_with_other_settings_gives_another_model(toy, o2p_command, tmp_path, change):
    o2p_command("run", *toy.overrides(out="out", **change))
    model, main = Model.load(tmp_path / "out/model.h5"), Model.load(toy.out / "model.h5")
    assert model.weights.shape == (3, sum(model.features.get_dims().values())) and model.threshold != main.threshold
    assert read_mean_iou(tmp_path / "out") > 25


def test_multirun_records_each_value(toy, o2p_command, tmp_path):
    o2p_command("run", "--multirun", *toy.overrides(out="out", train__C="1,2"))
    assert [
        json.loads(path.read_text())["settings"]["train"]["C"] for path in sorted(tmp_path.glob("out/*/run.json"))
    ] == [1, 2]
