"""The experiment at toy size, on generated shapes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from classification_fixtures import (
    CLASSES,
    TOY,
    assert_classify_reproduces_scores,
    write_class_directories,
    write_set,
    write_split_directories,
)
from PIL import Image

from o2p import O2PError
from o2p.cli import main
from o2p.datasets.synthetic import generate_scene
from o2p.descriptors.region_descriptors import Features, compute_fused_descriptors
from o2p.engine.compute import ComputeBackend
from o2p.engine.store import Shard
from o2p.inference.greedy import GreedyInference
from o2p.io.images import read_image
from o2p.learning.mkl import SimpleMKL
from o2p.pipelines.semantic_pooling.classifiers import MKLSpec, classify_signatures, learn_classifiers
from o2p.pipelines.semantic_pooling.detection import detect_best_segments
from o2p.pipelines.semantic_pooling.detector_loading import ModelFiles
from o2p.proposals.generator import ProposalGenerator
from o2p.proposals.proposal_set import ProposalSet
from o2p.segmenter import Model
from o2p.structures.regions import Regions


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("mkl"))


def run_toy(data_directory, output_directory, *overrides):
    paths = [f"datadir={data_directory}", f"workdir={data_directory / 'work'}", f"out={output_directory}"]
    return main(["run", "experiment=semantic_mkl", *TOY, *paths, *overrides])


def count_computed_jobs(output_directory):
    return {
        name: stage["computed"]
        for name, stage in json.loads((output_directory / "run.json").read_text())["stages"].items()
    }


# Empty regions repeat, so the kernels are singular: the hard case for closing the duality gap.
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_semantic_mkl_solves_task_with_true_boxes_and_recomputes_only_changed_image(data_directory, tmp_path, capsys):
    box_directory = shutil.copytree(data_directory / "boxes", tmp_path / "my boxes, v=2")
    assert run_toy(data_directory, tmp_path, "detector=boxes", f"detector.folder={box_directory}") == 0
    table = pd.read_csv(tmp_path / "table.csv", index_col="class")
    assert list(table.columns) == ["VLAT", "pVLAT", "sVLAT", "pMKL", "sMKL", "spMKL"]
    assert list(table.index) == [*CLASSES, "mean"]
    assert table.loc["mean", "spMKL"] == table.loc["mean", "sMKL"] == 100
    assert table.loc["mean", "VLAT"] > 75  # chance is about 55
    assert (pd.read_csv(tmp_path / "detection.csv", index_col="class") == 100).all(axis=None)
    assert all(Image.open(tmp_path / f"{name}.png").width > 300 for name in ("weights", "class_weights"))
    assert_classify_reproduces_scores(tmp_path, data_directory / "shapes/JPEGImages/{}.jpg", f"--boxes={box_directory}")
    assert main(["classify", str(data_directory / "shapes/JPEGImages"), f"--model={tmp_path / 'model.h5'}"]) == 1
    assert "--boxes is not set; set it to a directory with these images' boxes of striped" in capsys.readouterr().err

    with (box_directory / "checked box.txt").open("a") as file:
        file.write("shapes_041 9 1 1 30 30\n")
    assert run_toy(data_directory, tmp_path, "detector=boxes", f"detector.folder={box_directory}") == 0
    assert {name: jobs for name, jobs in count_computed_jobs(tmp_path).items() if jobs} == dict(
        detect=1, signatures=1, classify=1
    )


def test_semantic_mkl_notes_empty_box_list(data_directory, tmp_path, capsys):
    box_directory = shutil.copytree(data_directory / "boxes", tmp_path / "boxes")
    (box_directory / "checked box.txt").write_text("")
    assert run_toy(data_directory, tmp_path, "detector=boxes", f"detector.folder={box_directory}", "until=detect") == 0
    assert "No box on any image of test: checked box." in capsys.readouterr().err


def test_semantic_mkl_handles_degenerate_images_and_untrained_class(data_directory, tmp_path, capsys):
    root = shutil.copytree(data_directory / "shapes", tmp_path / "odd")
    for seed, size in {0: (1, 1), 1: (2000, 3), 30: (8, 8), 31: (1500, 1000)}.items():
        Image.new("L", size, seed).save(root / f"JPEGImages/shapes_{seed:03}.jpg")
    labels = root / "ImageSets/Main/checked box_trainval.txt"
    labels.write_text(labels.read_text().replace(" 1", " 0"))
    assert (
        run_toy(
            data_directory,
            tmp_path,
            f"data.root={root}",
            f"detector.folder={data_directory / 'models'}",
            "detector.levels=3",
        )
        == 0
    )
    assert "No positive training image, so not learned: checked box." in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "table.csv").notna().all(axis=None)
    assert count_computed_jobs(tmp_path)["detect"] == 42
    assert "checked box" not in set(pd.read_csv(tmp_path / "scores.csv")["label"])
    assert_classify_reproduces_scores(tmp_path, root / "JPEGImages/{}.jpg")


def test_segmenter_detector_returns_best_segment(data_directory, tmp_path, monkeypatch):
    _, labels, _ = generate_scene(3)
    proposals = Regions.from_masks([labels == 0, labels != 0])
    monkeypatch.setattr(ProposalGenerator, "generate_proposals", lambda *_: ProposalSet.from_ranks(proposals))
    path, features = data_directory / "shapes/JPEGImages/shapes_003.jpg", Features(("elbp_f",))
    rows = compute_fused_descriptors(read_image(path), proposals, features).astype(np.float32)
    weights, offsets = np.array([rows[1] - rows[0], rows[0] - rows[1], rows[0]]), np.array([0, 0, -np.inf], np.float32)
    Model(("background", *CLASSES), weights, offsets, 0.0, 2, features, GreedyInference()).save(tmp_path / "model.h5")

    detection = detect_best_segments(path, ModelFiles((tmp_path / "model.h5",), ()), tuple(CLASSES[::-1]))
    assert detection["members"].tolist() == [[False, False], *proposals.members.tolist()]
    assert detection["detections"][:, :5].tolist() == [[1, 0, 0, 95, 127], [2, *proposals.compute_boxes()[1]]]
    assert (
        run_toy(
            data_directory, tmp_path / "run", "detector=o2p", f"detector.model={tmp_path / 'model.h5'}", "data.limit=6"
        )
        == 0
    )
    assert count_computed_jobs(tmp_path / "run")["detect"] == 12
    (tmp_path / "model.h5").unlink()  # the classifier holds a copy
    assert_classify_reproduces_scores(tmp_path / "run", data_directory / "shapes/JPEGImages/{}.jpg")


def run_on_directories(root, tmp_path, *overrides):
    paths = [f"data.root={root}", f"workdir={tmp_path / 'cache'}", f"out={tmp_path / 'run'}"]
    return main(["run", "experiment=semantic_mkl", *TOY[1:], *paths, *overrides])


def test_semantic_mkl_on_class_directories_needs_no_detector_and_reruns(tmp_path):
    root, output_directory = write_class_directories(tmp_path / "crops"), tmp_path / "run"
    assert run_on_directories(root, tmp_path) == 0
    table = pd.read_csv(output_directory / "table.csv", index_col="class")
    assert list(table.columns) == ["VLAT", "pVLAT", "pMKL"]
    assert table.loc["mean", "pMKL"] > 75  # chance is about 45
    weights = pd.read_csv(output_directory / "weights.csv", index_col="class")
    assert weights.shape == (3, 8)
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-4)
    assert_classify_reproduces_scores(output_directory, root / "{}")
    assert main(["rerun", str(output_directory), f"out={tmp_path / 'rerun'}"]) == 0
    for name in ("table.csv", "scores.csv"):
        assert (tmp_path / "rerun" / name).read_bytes() == (output_directory / name).read_bytes()


@pytest.mark.parametrize("detector", ["boxes", "dpm"])
def test_semantic_mkl_takes_regions_of_other_classes(detector, data_directory, tmp_path):
    root, directory = write_split_directories(tmp_path / "crops"), tmp_path / "detector"
    directory.mkdir()
    if detector == "boxes":
        ids = [path.relative_to(root).with_suffix("").as_posix() for path in root.glob("*/*/*.png")]
        for name, box in (("comp3_det_test_head", "1 1 20 9"), ("left_foot", "1 9 12 25")):
            (directory / f"{name}.txt").write_text("".join(f"{image_id} 1 {box}\n" for image_id in ids))
    else:
        for name, source in zip(("head", "left_foot"), CLASSES, strict=False):
            shutil.copy(data_directory / f"models/{source}_final.mat", directory / f"{name}_final.mat")
    assert run_on_directories(root, tmp_path, f"detector={detector}", f"detector.folder={directory}") == 0
    assert list(pd.read_csv(tmp_path / "run/weights.csv").columns[-3:]) == ["whole image", "head", "left_foot"]
    assert "spMKL" in pd.read_csv(tmp_path / "run/table.csv")
    assert_classify_reproduces_scores(tmp_path / "run", root / "{}", *[f"--boxes={directory}"] * (detector == "boxes"))


def test_classifier_planes_match_kernel_scores(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.choice([1, -1, 0], (40, 2), p=[0.4, 0.5, 0.1])
    values = (rng.normal(0, 0.3, (40, 10, 12)) + 0.1 * labels[:, :1, None]).astype(np.float16)
    shards = [Shard(tmp_path, lambda rows=rows: {"signatures": rows}) for rows in values]
    spec = MKLSpec((2.0,), gap=0.01, whitening=0.5)
    classifiers = learn_classifiers(shards[:30], labels[:30], np.arange(30) > 19, spec, ComputeBackend(2))
    scores = classify_signatures(shards[30:], Shard(tmp_path, lambda: classifiers))["scores"]

    rows = (values - values[:30].mean(axis=0, dtype=float)) / np.sqrt(values[:30].std(axis=0, dtype=float))
    rows /= np.linalg.norm(rows, axis=2, keepdims=True)
    kernels, indices = np.einsum("ird,jrd->rij", rows, rows), np.flatnonzero(labels[:30, 1])
    pyramid, semantic = kernels[:8], kernels[7:]
    stacks = [kernels[7:8], pyramid.mean(axis=0)[None], semantic.mean(axis=0)[None], pyramid, semantic, kernels]
    for method, stack in enumerate(stacks):
        model = SimpleMKL(C=2).fit(stack[:, indices][..., indices], labels[indices, 1])
        np.testing.assert_allclose(scores[:, method, 1], model.decision_function(stack[:, 30:, indices]), atol=5e-3)


def test_semantic_mkl_rejects_invalid_input_before_any_work(data_directory, tmp_path, capsys, monkeypatch):
    def fail_download(url, *_, alternative):
        raise O2PError(f"{url}: cannot be downloaded (ConnectionError); {alternative}")

    monkeypatch.setattr("o2p.pipelines.semantic_pooling.detector_loading.download_file", fail_download)
    box_directory, models = (shutil.copytree(data_directory / name, tmp_path / name) for name in ("boxes", "models"))
    (box_directory / "striped disc.txt").write_text("shapes_000 1 2 3\n")
    (models / "checked box_final.mat").write_text("not a model")
    monkeypatch.setattr("o2p.pipelines.semantic_pooling.splits.read_image_labels", lambda *_: np.ones((2, 1)))
    for overrides, message in [
        (["detector=boxes", f"detector.folder={box_directory}"], "striped disc.txt, line 1: has 4 fields"),
        (["detector=boxes"], "detector.folder is None"),
        (["detector=o2p"], "detector.model is not set"),
        ([f"detector.folder={models}"], "checked box_final.mat: cannot be read"),
        (["detector.classes=[striped disc]"], "has no class striped disc; choose detector.classes from aeroplane"),
        ([f"detector.folder={box_directory}"], "has no <class>_final.mat file"),
        (["detector=none", "detector.levels=3"], "detector.levels is not used"),
        (["data.classes=[background,cat]"], "set detector.folder to your own copy"),
        (["vlat.dims=63"], "vlat.dims must be a multiple of vlat.words (4), got 63"),
        (["detector.levels=0"], "detector.levels must be"),
        (["mkl.C=[1,-1]"], "mkl.C must be"),
    ]:
        assert run_toy(data_directory, tmp_path, f"workdir={tmp_path / 'work'}", *overrides) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "work").exists()
