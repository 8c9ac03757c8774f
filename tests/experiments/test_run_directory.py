import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from o2p.config.loading import load_config
from o2p.engine.runner import GraphRunner
from o2p.experiments.run_directory import compute_data_digest, select_default_directory
from o2p.experiments.run_record import build_run_record
from o2p.experiments.runner import prepare_run
from o2p.experiments.submission import find_submission_obstacle, format_submission_directory
from o2p.io.images import read_labels, write_labels
from o2p.io.output_directory import stage_outputs
from o2p.reporting.report import Report


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan_directory(*overrides):
    config = load_config(overrides)
    run = prepare_run(config, dry_run=True)
    data_summary = run.loader.data_summary | {"digest": compute_data_digest(run.graph)}
    record = build_run_record(config, data_summary, GraphRunner(run.graph), Report([]))
    return select_default_directory(config, data_summary, overrides), record


def test_default_directory_depends_on_data_content_not_location(shapes, own_shapes):
    directory, record = plan_directory("experiment=demo", f"data.root={shapes}")
    with stage_outputs(directory) as staging:
        (staging / "run.json").write_text(json.dumps(record))
    assert plan_directory("experiment=demo", f"data.root={own_shapes}")[0] == directory == Path("results/demo")
    mask = own_shapes / "SegmentationClass/shapes_000.png"
    write_labels(mask, np.zeros_like(read_labels(mask)))
    assert plan_directory("experiment=demo", f"data.root={own_shapes}")[0].name.startswith("demo-generated_shapes-")


def test_default_directory_depends_on_resolved_config(shapes, monkeypatch):
    directories = []
    for pooling in ("2avg", "1avg", "2avg"):
        monkeypatch.setenv("POOLING", pooling)
        overrides = "experiment=demo", f"data.root={shapes}", "features.pooling=${oc.env:POOLING}"
        directories.append(plan_directory(*overrides)[0])
    assert directories[0] == directories[2] != directories[1]


def test_default_directory_of_custom_data_depends_on_content_and_config(shapes):
    shutil.copytree(shapes / "JPEGImages", "set/images")
    shutil.copytree(shapes / "SegmentationClass", "set/masks")
    variants = (["data.root=set"], ["data.root=set/.", "compute.workers=1"], ["data.root=set", "data.holdout=0.5"])
    directories = [plan_directory("experiment=custom", *overrides)[0] for overrides in variants]
    shutil.copy("set/masks/shapes_001.png", "set/masks/shapes_000.png")
    directories.append(plan_directory("experiment=custom", "data.root=set")[0])
    assert directories[0] == directories[1] and len(set(directories)) == 3
    assert all(directory.as_posix().startswith("outputs/set-") for directory in directories)


def test_default_directory_of_voc2007_is_the_committed_one(shared):
    shutil.copytree(Path(__file__).parents[2] / "results/voc2007", "results/voc2007", copy_function=shutil.copy)
    overrides = "experiment=voc2007", f"data.root={shared}/VOCdevkit/VOC2007"
    assert plan_directory(*overrides)[0] == Path("results/voc2007")


@pytest.mark.parametrize(("flags", "name"), [([], "model.h5"), (["-m", "seed=0,1"], "1/report.html")])
def test_run_refuses_a_user_file_before_any_work(o2p_command, flags, name):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.write_text("user")
    (line,) = o2p_command("run", *flags, "experiment=demo", "out=out", fails=True)
    assert str(path) in line and path.read_text() == "user" and list(Path().iterdir()) == [Path("out")]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "VOC2011/Segmentation/comp6_val_cls"),
        (["data.sbd=null", "data.root=/x/VOC2012", "data.test=test"], "VOC2012/Segmentation/comp5_test_cls"),
        (["data.sbd=null", "proposals=shipped"], "VOC2011/Segmentation/comp6_val_cls"),
        (["data.sbd=null", "recipe=deep"], "VOC2011/Segmentation/comp6_val_cls"),
        (["data.limit=5"], None),
        (["data.root=/x/VOC2010"], None),
        (["data=voc2011", "data.root=/x/VOC2012"], None),
        (["data=shapes"], None),
    ],
)
def test_submission_names_the_year_and_competition_or_is_omitted(overrides, expected):
    config = load_config(["experiment=table4", *overrides])
    actual = None if find_submission_obstacle(config) else format_submission_directory(config)
    assert actual == (expected and f"results/{expected}")
