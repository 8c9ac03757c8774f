import json
import shutil
from pathlib import Path

import pytest

from o2p.config.composition import list_experiment_names
from o2p.config.loading import load_config
from o2p.experiments.saved_run import load_run_config, load_split_ids, save_local_paths, write_saved_run


def save_run(directory, *overrides):
    config = load_config(overrides)
    write_saved_run(directory, config, {})
    record = {"format": 1, "settings": {"name": "", "title": ""}, "data": {"name": ""}, "versions": {"o2p": ""}}
    (directory / "run.json").write_text(json.dumps(record | {"claims": [], "paths_id": save_local_paths(config)}))
    return config


def assert_same_outputs(actual, expected, patterns=("table.csv", "predictions/*", "config.yaml", "splits.json")):
    for path in (path for pattern in patterns for path in expected.glob(pattern)):
        assert (actual / path.relative_to(expected)).read_bytes() == path.read_bytes(), path


@pytest.mark.parametrize("name", list_experiment_names())
def test_load_run_config_restores_the_config_of_each_experiment(tmp_path, name):
    paths = [f"{key}={tmp_path}/caf\udce9 \\${{{key}}}" for key in ("data.root", "workdir", "datadir")]
    config = save_run(tmp_path, f"experiment={name}", "seed=3", *paths)
    assert load_run_config(tmp_path) == config


def test_load_run_config_keeps_group_choices_unless_they_are_overridden(tmp_path):
    save_run(tmp_path, "experiment=demo", "proposals=shipped", "recipe=classic", "train.C=7")
    config = load_run_config(tmp_path)
    assert (config.proposals.type, config.inference.rule) == ("shipped", "vote")
    config = load_run_config(tmp_path, ["proposals=generated", "recipe=paper", "data=voc2012"])
    assert (config.proposals.type, config.inference.rule, config.data.name) == ("generated", "greedy", "VOC2012")
    assert (config.proposals.count, config.train.C, config.data.classes) == (30, 7, None)


def test_run_saves_its_config_and_splits_without_absolute_paths(toy):
    for name in ("config.yaml", "run.json", "run.log"):
        assert str(toy.root.parent.parent) not in (toy.out / name).read_text()
    assert "data.root=shapes" in json.loads((toy.out / "run.json").read_bytes())["overrides"]
    assert sorted(load_split_ids(toy.out)["test"]) == sorted(path.stem for path in toy.out.glob("predictions/*"))


def test_rerun_reproduces_a_segmentation_run(toy, o2p_command):
    assert "Unlike" not in o2p_command("rerun", toy.out)
    assert_same_outputs(*Path("outputs").iterdir(), toy.out)


def test_rerun_reports_differences_on_another_machine(toy, own_shapes, o2p_command):
    directory = shutil.copytree(toy.out, Path("run"))
    record = json.loads((directory / "run.json").read_bytes())
    record["paths_id"], record["versions"]["numpy"] = "unknown", "1.0"
    (directory / "run.json").write_text(json.dumps(record))
    root = own_shapes.rename("moved")
    assert "correct data.root" in o2p_command("rerun", directory, fails=True)[0]
    words = "rerun", directory, f"data.root={root}", f"workdir={toy.work}", "out=out"
    assert o2p_command(*words).count("Unlike") == Path("out/table.md").read_text().count(", not 1.0") == 1
    assert_same_outputs(Path("out"), toy.out, ["table.csv", "predictions/*"])
    test_id = load_split_ids(directory)["test"][0]
    with (root / f"JPEGImages/{test_id}.jpg").open("ab") as file:
        file.write(b"\0")
    assert "have other content" in o2p_command(*words)
    (root / "ImageSets/Segmentation/test.txt").write_text(test_id)
    assert "the test split lacks 7 of its images" in o2p_command(*words)


@pytest.mark.parametrize("name", ["proposals", "table1", "table2", "table3", "ablations"])
def test_rerun_reproduces_each_table(toy, o2p_command, name):
    o2p_command("run", *toy.overrides(name, out="first"))
    o2p_command("rerun", "first", "out=second")
    assert_same_outputs(Path("second"), Path("first"))


def test_rerun_reproduces_table5_without_its_cache(collection, o2p_command):
    overrides = "protocol.splits=1", "protocol.train_images=3", "seed=4", "compute.workers=1"
    o2p_command("run", "experiment=table5", f"data.root={collection}", *overrides, "out=first")
    shutil.rmtree("work")
    o2p_command("rerun", "first", "out=second")
    assert_same_outputs(Path("second"), Path("first"))


def test_rerun_rejects_a_directory_without_a_config_and_its_own_directory_as_out(toy, o2p_command):
    assert "has no run.json" in o2p_command("rerun", ".", fails=True)[0]
    record = json.loads((toy.out / "run.json").read_bytes())
    Path("run.json").write_text(json.dumps({key: record[key] for key in record.keys() - {"paths_id", "overrides"}}))
    assert "o2p run experiment=demo" in o2p_command("rerun", ".", fails=True)[0]
    assert "another directory" in o2p_command("rerun", toy.out, f"out={toy.out}", fails=True)[0]
