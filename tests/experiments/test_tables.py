"""Each of the first paper's experiments, at toy size."""

import json
import tarfile

import numpy as np
import pandas as pd
import pytest
from check_table4 import build_split_table, estimate_resources
from PIL import Image
from table4_fixtures import write_sample_datasets

from o2p.config.composition import list_experiment_names
from o2p.datasets.class_directories import read_class_directories
from o2p.engine.limits import GB
from o2p.experiments import ablations, region_tables, reproduce, table3
from o2p.io.images import read_labels
from o2p.reporting.claims import BootstrapEstimate
from o2p.reporting.verdicts import Verdict


@pytest.fixture
def run_table(toy, o2p_command, tmp_path):
    def run_and_read_table(experiment, **changes):
        o2p_command("run", *toy.overrides(experiment, out="out", **changes))
        assert json.loads((tmp_path / "out/run.json").read_text())["claims"] == []  # generated shapes are not VOC
        return pd.read_csv(tmp_path / "out/table.csv")

    return run_and_read_table


@pytest.fixture
def read_verdicts(toy, o2p_command, tmp_path, monkeypatch):
    """Returns the verdicts, by claim, of a run whose generated shapes are treated as complete VOC splits."""
    for module in (ablations, region_tables, table3):
        monkeypatch.setattr(module, "is_complete_voc", lambda *_: True)

    def run_and_read_verdicts(experiment, **changes):
        o2p_command("run", *toy.overrides(experiment, out="judged", **changes))
        claims = json.loads((tmp_path / "judged/run.json").read_text())["claims"]
        return {claim["claim"]: claim["verdict"] for claim in claims}

    return run_and_read_verdicts


def test_reproduce_covers_every_experiment_of_the_first_paper():
    assert set(list_experiment_names()) - {"beyond", "custom", "demo", "domains", "evaluate", "semantic_mkl"} == set(
        reproduce.EXPERIMENT_NAMES
    )


def test_table1_has_each_variant_and_its_published_accuracy(run_table):
    rows = run_table("table1").set_index(["method", "masks"])
    assert len(rows) == 28 and rows.loc["SIFT log(2AvgP)", "exact"]["accuracy"] > 80
    assert rows.loc["eSIFT log(2AvgP)", "superpixels"].iloc[-1] == 56.03


def test_table2_classifies_shapes_with_each_method(run_table):
    rows = run_table("table2")
    assert len(rows) == 14 and rows["accuracy"].min() > 60


def test_table3_times_both_methods_with_every_learning_step(run_table, tmp_path):
    rows = run_table("table3", timing__images=1, timing__kernel_images=2)
    assert (rows[["O2P", "exp-chi2"]] >= 0).all(axis=None)
    assert rows["the exp-chi2 figure is"].tolist() == ["measured", "extrapolated", "extrapolated"]
    assert len(pd.read_csv(tmp_path / "out/pooling.csv")) == 4
    learning = pd.read_csv(tmp_path / "out/learning.csv").groupby("method")
    expected_steps = {"O2P": ["PCA", "projection", "regressors"], "exp-chi2": ["codebooks", "kernel", "regressors"]}
    assert learning["step"].agg(list).to_dict() == expected_steps
    for method, seconds in learning["s"].sum().items():
        assert rows[method].iloc[-1] == pytest.approx(seconds / 3, abs=1e-5)  # the shapes have 3 classes


def test_table1_has_claims_on_enrichment_and_superpixel_masks(read_verdicts):
    verdicts = read_verdicts("table1")
    assert verdicts["eSIFT log(2AvgP) reaches its accuracy"] == Verdict.NOT_TESTED  # the split is not the paper's
    assert verdicts["Superpixel masks cost accuracy: eSIFT log(2AvgP)"] == Verdict.NOT_REPRODUCED
    assert len(verdicts) == 12 and "Colour and geometry add about the same: geometry only over colour only" in verdicts


@pytest.mark.parametrize(("linear_accuracy", "expected"), [(58, Verdict.NOT_TESTED), (50, Verdict.DIRECTION)])
def test_table2_tests_the_kernel_claim_only_if_the_kernel_beats_its_linear_form(
    read_verdicts, monkeypatch, linear_accuracy, expected
):
    accuracies = {"O2P": 63, "SVR-SEGM, exp-chi2": 56, "SVR-SEGM, linear": linear_accuracy}

    def estimate_accuracy(_table, name, _mask_type=None):
        return BootstrapEstimate(accuracies.get(name, 40), np.full(10, accuracies.get(name, 40)))

    monkeypatch.setattr(region_tables.RegionTable, "estimate_accuracy", estimate_accuracy)
    assert read_verdicts("table2")["O2P beats SVR-SEGM, exp-chi2"] == expected


def test_table3_claims_are_indirect(read_verdicts, tmp_path):
    read_verdicts("table3", timing__images=1, timing__kernel_images=2)
    claims = json.loads((tmp_path / "judged/run.json").read_text())["claims"]
    assert [claim["figures"]["evidence"] for claim in claims] == ["indirect"] * 5


def test_table4_split_lists_have_no_image_in_both_splits(shared):
    frame = build_split_table(shared).frame
    assert frame["SBD images left out"].tolist() == [769, 1103] and frame["in both"].tolist() == [0, 0]


def test_table4_disk_estimate_increases_with_the_image_count(tmp_path):
    assert 0 < estimate_resources(tmp_path, 20)[0] < estimate_resources(tmp_path, 40)[0]


def test_table4_runs_on_voc_and_sbd_layouts(shared, o2p_command, tmp_path):
    overrides = write_sample_datasets(shared, tmp_path)
    text = o2p_command("run", "experiment=table4", *overrides, "proposals.count=8", "out=out")
    assert "VOC2011 train and SBD (6) -> val (3)" in text and "1 training images are also" in text and "47.6" in text
    assert pd.read_csv(tmp_path / "out/competitors.csv")["mean IoU"].tolist() == [43.3, 41.4, 40.8, 37.7, 35.1, 31.3]
    claims = json.loads((tmp_path / "out/run.json").read_text())["claims"]
    assert [claim["verdict"] for claim in claims] == [Verdict.NOT_TESTED] * 3
    cache_size = sum(path.stat().st_size for path in tmp_path.glob("work/*/*.h5"))
    assert claims[-1]["figures"]["measured"] == pytest.approx(cache_size / GB, rel=0.01)
    with tarfile.open(tmp_path / "out/submission.tar.gz") as archive:
        archive.extractall(tmp_path / "extracted", filter="data")
    paths = list(tmp_path.glob("extracted/results/VOC2011/Segmentation/comp6_val_cls/*.png"))
    assert len(paths) == 3 and Image.open(paths[0]).mode == "P"
    np.testing.assert_array_equal(read_labels(paths[0]), read_labels(tmp_path / "out/predictions" / paths[0].name))


def test_table4_study_has_oracles_and_matches_a_run_of_the_recipe(run_table, tmp_path):
    run_table("table4", data__sbd="null", study__images="[4]", study__proposals="[3]")
    study = pd.read_csv(tmp_path / "out/study.csv", index_col=0)["mean IoU"]
    assert len(study) == 7 and study.iloc[-1] > study["the main run"] and (tmp_path / "out/images.png").exists()
    assert pd.read_csv(tmp_path / "out/table.csv")["recipe=classic"].iloc[-1] == study["recipe=classic"]
    run_table("table4", data__sbd="null", recipe="classic")
    assert pd.read_csv(tmp_path / "out/table.csv")["IoU"].iloc[-1] == study["recipe=classic"]


def test_table4_writes_no_submission_for_other_data(run_table, tmp_path):
    run_table("table4", data__sbd="null")
    assert not (tmp_path / "out/submission.tar.gz").exists()
    assert "submission.tar.gz is not written" in (tmp_path / "out/table.md").read_text()


def test_ablations_vary_the_main_run(run_table, toy, tmp_path):
    scores = run_table(
        "ablations", study__images="[4]", study__proposals="[2]", study__pca_shares="[0.001,1]"
    ).set_index("variant")["mean IoU"]
    assert (
        scores["the main run"]
        == pd.read_csv(toy.out / "table.csv")["IoU"].iloc[-1]
        == scores["12 proposals a test image"]
    )
    assert scores["test rows projected, not weights mapped back"] == pytest.approx(scores["the main run"], abs=1)
    assert scores["4 training images"] != scores["the main run"]
    assert {path.stem for path in tmp_path.glob("out/*.png")} == {"pca", "proposals", "images"}


def test_proposals_quality_increases_with_their_count(run_table):
    rows = run_table("proposals")
    assert rows["proposals"].tolist() == [1, 2, 5, 10, 12]
    assert rows["mean best IoU"].is_monotonic_increasing and 0.8 < rows["mean best IoU"].iloc[-1] <= 1


def test_class_directory_splits_are_balanced_disjoint_and_seeded(collection):
    dataset = read_class_directories(collection)
    train, test = dataset.draw_split(3, 2, (0, 0))
    assert (
        np.bincount(dataset.labels[train]).tolist() == [3] * 3 and np.bincount(dataset.labels[test]).tolist() == [2] * 3
    )
    assert not set(train) & set(test) and set(train) != set(dataset.draw_split(3, 2, (0, 1))[0])


def test_reproduce_runs_table5_and_lists_skipped_experiments(collection, o2p_command, tmp_path):
    text = o2p_command("reproduce", "data.root=sets")
    assert "table5: written to results/table5" in text and "table4: skipped, since there is no" in text
    rows = pd.read_csv(tmp_path / "results/table5/table.csv")
    assert rows["per image"][:4].min() > 90
    assert "published" not in rows and json.loads((tmp_path / "results/table5/run.json").read_text())["claims"] == []


def test_reproduce_falls_back_to_voc2007(tmp_path):
    (tmp_path / "VOC2007/JPEGImages").mkdir(parents=True)
    selected = reproduce.select_experiments([f"data.root={tmp_path / 'VOC2007'}", f"datadir={tmp_path}"])
    assert [experiment.name for experiment in selected if experiment.missing_data] == ["table4", "table5"]
