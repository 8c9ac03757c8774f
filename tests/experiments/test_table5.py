import shutil

import numpy as np
import pandas as pd
import pytest
from classification_fixtures import (
    CLASSES,
    assert_classify_reproduces_scores,
    write_class_directories,
    write_split_directories,
)
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from o2p import O2PError
from o2p.cli import main
from o2p.config.loading import load_config
from o2p.datasets import class_directories
from o2p.engine.runner import GraphRunner
from o2p.experiments.runner import prepare_run


@pytest.fixture
def root(tmp_path):
    return write_class_directories(tmp_path / "crops")


def list_overrides(root, *overrides):
    paths = [f"data.root={root}", f"workdir={root.parent / 'cache'}"]
    return ["experiment=table5", *paths, "compute.workers=1", *overrides]


def plan_table5(root, *overrides):
    return prepare_run(load_config(list_overrides(root, *overrides)))


def execute_table5(root, *overrides):
    run = plan_table5(root, *overrides)
    GraphRunner(run.graph).execute_jobs()
    return run


def test_table5_single_linear_split_needs_only_training_kernel(root):
    def compute_outputs(rbf):
        settings = ("splits=1", "train_images=2", "test_images=4", f"rbf={rbf}")
        run = execute_table5(root, *(f"protocol.{setting}" for setting in settings))
        grams, scores = (
            [job.shard[name] for job in run.graph.jobs.values() if job.stage.name == stage]
            for stage, name in (("gram", "gram"), ("classify", "scores"))
        )
        return len(grams[0]), np.argmax(scores, axis=2), run.build_report().tables[0].frame

    linear_size, linear_labels, linear_rows = compute_outputs(False)
    full_size, all_labels, all_rows = compute_outputs(True)
    assert (linear_size, full_size) == (6, 18)
    np.testing.assert_array_equal(linear_labels, all_labels[:2])
    assert linear_rows.equals(all_rows[~all_rows["method"].str.endswith("RBF")].reset_index(drop=True))
    assert linear_rows["per image"][:2].min() > 60


def test_table5_splits_ignore_duplicate_files(root):
    expected = plan_table5(root).loader.data_summary
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy{path.stem}"))
    assert plan_table5(root).loader.data_summary == expected
    shutil.copytree(root / CLASSES[0], root / "z copied class")
    with pytest.raises(O2PError, match="copied class: has 0 images that are not copies"):
        plan_table5(root)


def test_table5_judges_claims_only_on_complete_caltech101(root, monkeypatch):
    def build_report(*overrides):
        return execute_table5(root, "protocol.splits=1", *overrides).build_report()

    other = build_report()
    assert not other.claims and "Caltech101" not in other.tables[0].title and "published" not in other.tables[0].frame
    monkeypatch.setattr(class_directories, "_CALTECH101_SIZES", {(3, 30)})
    complete = build_report()
    assert len(complete.claims) == 6 and complete.tables[0].title.startswith("Caltech101")
    assert complete.tables[0].frame["published"][0] == 79.2
    assert not build_report("data.limit=6").claims and not build_report("protocol.train_images=2").claims


@pytest.mark.parametrize(
    "overrides",
    [["protocol.train_images=1"], ["protocol.splits=1", "protocol.rbf=false"], ["data.limit=2"]],
    ids=["five splits", "primal", "untrained class"],
)
def test_table5_saved_model_reproduces_scores_and_tables(root, tmp_path, overrides, monkeypatch):
    monkeypatch.setattr("o2p.pipelines.classification.pyramids._IMAGES_PER_SHARD", 4)
    output_directory = tmp_path / "run"
    assert main(["run", *list_overrides(root, f"out={output_directory}", *overrides)]) == 0
    assert_classify_reproduces_scores(output_directory, root / "{}")

    scores, names = pd.read_csv(output_directory / "scores.csv"), sorted(CLASSES)
    assert list(scores["truth"]) == [image_id.split("/")[0] for image_id in scores["image"]]
    matrix = pd.read_csv(output_directory / "confusion.csv", index_col="true class")
    assert list(matrix.index) == list(matrix.columns) == names
    np.testing.assert_array_equal(matrix, confusion_matrix(scores["truth"], scores["label"], labels=names))
    class_table = pd.read_csv(output_directory / "per_class.csv")
    for column, compute_metric in (("recall", recall_score), ("precision", precision_score)):
        expected = compute_metric(scores["truth"], scores["label"], labels=names, average=None, zero_division=np.nan)
        np.testing.assert_allclose(class_table[column], 100 * expected, atol=1e-3)


def test_table5_keeps_predefined_split_without_copies_of_test_images(tmp_path):
    root = write_split_directories(tmp_path / "crops")
    path = next(root.glob("test/*/*.png"))
    shutil.copy(path, root / "train" / path.parent.name / "copy.png")
    summary = plan_table5(root).loader.data_summary
    assert (summary["train_images"], summary["test_images"]) == (20, 10)
    (root / "test").rename(root / "val")
    assert plan_table5(root, "data.limit=6").loader.data_summary["test_images"] == 6
    shutil.copytree(root / "val" / path.parent.name, root / "val/unknown")
    with pytest.raises(O2PError, match="unknown: this class has no images in"):
        plan_table5(root)


def test_read_class_directories_accepts_classes_named_train_and_test(root):
    (root / CLASSES[0]).rename(root / "train")
    (root / CLASSES[1]).rename(root / "test")
    dataset = class_directories.read_class_directories(root)
    assert dataset.class_names == (CLASSES[2], "test", "train") and dataset.is_test is None
