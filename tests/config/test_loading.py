import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from o2p import Features
from o2p.config.composition import find_group_files, list_experiment_names
from o2p.config.loading import load_config
from o2p.config.validation import list_config_groups
from o2p.errors import ConfigError
from o2p.experiments.sweep import plan_sweep
from o2p.inference.greedy import GreedyInference
from o2p.pipelines.feature_config import build_features


@pytest.mark.parametrize(
    "override",
    [
        *("train.c=1", "train.C=-1", "train.C=many", "train.C=1,2", "train.C", "data.limit=0", "seed=1.5", "train=3"),
        *("features.pooling=3avg", "features.descriptors=[sift]", "compute.memory=lots", "compute.workers=0"),
        *("until=nowhere", "redo=nothing", "experiment=table9", "data=voc1999", "pca.dims=5", "proposals.folder=x"),
        *("train=null", "recipe=null", "recipe={a:1}", "kind=table5", "seed=???", "extensions=x.py"),
        *("out=${data.missing}", "out=${oc.env:O2P_UNDEFINED}"),
        *("hydra/launcher=joblib", "hydra.sweep.dir=x", "hydra.job.chdir=true", "hydra.run.dirr=x", "hydra=3"),
    ],
)
def test_run_names_the_key_of_an_invalid_override(toy, o2p_command, tmp_path, override):
    (line,) = o2p_command("run", *toy.overrides(workdir="work"), override, fails=True)
    assert override.partition("=")[0] in line and not list(tmp_path.iterdir())


def test_run_names_a_missing_directory_or_split(toy, o2p_command):
    assert "nowhere: is not a directory" in o2p_command("run", "data.root=nowhere", fails=True)[0]
    assert "tset.txt" in o2p_command("run", *toy.overrides(data__test="tset"), fails=True)[0]


@pytest.mark.parametrize("options", [[], ["--cfg", "job"], ["--multirun"]])
@pytest.mark.parametrize("prefix", ["", "+", "++"])
@pytest.mark.parametrize(
    ("experiment", "override", "expected"),
    [
        ("demo", "train.c=1", "train.c is not a setting; the nearest valid key is train.C"),
        ("table5", "train.C=1", "train.C is not used by experiment=table5; the nearest valid key is protocol.C"),
        ("demo", "compute.address=x", "compute.address is not used when compute.type is local"),
    ],
)
def test_run_rejects_unknown_and_unused_keys(o2p_command, options, prefix, experiment, override, expected):
    (line,) = o2p_command("run", *options, f"experiment={experiment}", prefix + override, fails=True)
    assert expected in line and not list(Path().iterdir())


@pytest.mark.parametrize("options", [[], ["--cfg", "job"], ["--multirun"]])
def test_run_rejects_a_deleted_key(o2p_command, options):
    assert "seed cannot be deleted" in o2p_command("run", *options, "~seed", fails=True)[0]


def test_cfg_prints_the_config_and_resolves_it_on_request(o2p_command, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/a,b=é")
    words = "run", "train.C=0.5", "--cfg", "job", "experiment=table4", "workdir=${oc.env:SCRATCH}/${seed}"
    printed = yaml.safe_load(o2p_command(*words))
    assert (printed["train"]["C"], printed["workdir"]) == (0.5, "${oc.env:SCRATCH}/${seed}")
    assert o2p_command(*words, "--resolve", "--package", "workdir") == "/a,b=é/0\n"
    assert "BasicSweeper" in o2p_command("run", "--cfg", "hydra", "--resolve")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("topic", "expected"), [("defaults", "data/shapes"), ("all", "JoblibLauncher")])
def test_info_prints_the_report_of_hydra(o2p_command, topic, expected):
    assert expected in o2p_command("run", "experiment=demo", "--info", topic)


def test_load_config_selects_the_splits_of_a_voc_year_directory():
    assert load_config(["experiment=table1"]).data.test == "val"
    data = load_config(["experiment=table1", "data.root=/x/VOC2007/", "data.train=train"]).data
    assert (data.name, data.train, data.test) == ("VOC2007", "train", "test")


def test_load_config_has_the_defaults_of_the_python_api():
    config = load_config()
    assert build_features(config.features) == Features()
    assert GreedyInference(config.inference.max_segments, config.inference.step) == GreedyInference()


@pytest.mark.parametrize("name", ["1_1", "007", "1e3", "true", "été (2)", "it's", "caf\udce9"])
def test_load_config_keeps_names_as_typed(name):
    config = load_config([f"data.test={name}", f"++data.train={name}", "boxes=masks", f"boxes.split={name}"])
    assert config.data.test == config.data.train == config.boxes.split == name


@pytest.mark.parametrize("key", ["out", "hydra.run.dir"])
def test_load_config_interpolates_a_path_and_keeps_the_rest_as_typed(key):
    assert load_config(["seed=3", f"{key}=a,b=é/${{seed}}-${{hydra:job.name}}"]).out == "a,b=é/3-o2p"


def test_load_config_prefers_out_to_the_run_directory_of_hydra():
    assert load_config(["out=a", "hydra.run.dir=b"]).out == "a"


def test_plan_sweep_keeps_names_as_typed():
    assert [config.data.test for config in plan_sweep(["data.test=1_1,007"]).configs] == ["1_1", "007"]


@pytest.mark.parametrize("name", list_experiment_names())
def test_load_config_loads_each_experiment(name):
    assert load_config([f"experiment={name}"]).name == name


@pytest.mark.parametrize("group", ["data", "compute", "proposals", "boxes", "recipe", "detector"])
def test_load_config_loads_each_group_option(group):
    experiment = "experiment=semantic_mkl" if group == "detector" else "experiment=voc2007"
    by_name = {name: load_config([experiment, f"{group}={name}"]) for name in find_group_files(group)}
    assert group != "detector" or by_name.pop("auto") == by_name["dpm"]  # its choice on VOC
    configs = list(by_name.values())
    assert group in list_config_groups(type(configs[0]))
    assert len(set(map(repr, configs))) == len(configs) > 1


def test_load_config_reads_an_experiment_file_that_extends_a_bundled_one(tmp_path):
    path = tmp_path / "a, é=1" / "custom.yaml"
    path.parent.mkdir()
    path.write_text("defaults: [demo, {override /recipe: classic}]\ntrain: {C: 7}\n")
    config = load_config([f"experiment={path}", "seed=2"])
    assert (config.name, config.data.name, config.proposals.count) == ("custom", "generated shapes", 30)
    assert (config.train.C, config.inference.rule, config.seed) == (7, "vote", 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train: {c: 1}", "nearest valid key is train.C"),
        ("defaults: [own.yaml]", "extends itself"),
        ("defaults: demo", "must be a list"),
        ("kind: table9", "kind must be one of"),
        ("[1", "cannot be read"),
        ("hydra: {job: {chdir: true}}", "not supported"),
    ],
)
def test_load_config_names_an_invalid_experiment_file(tmp_path, text, expected):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"own.yaml.*{expected}"):
        load_config([f"experiment={tmp_path}/own.yaml"])


def test_config_dir_adds_experiments_and_group_options(o2p_command):
    files = {
        "recipe/own.yaml": "# @package _global_\ntrain: {C: 7}",
        "data/own.yaml": "defaults: [shapes, _self_]\nlimit: 5",
        "experiment/base.yaml": "seed: 4",
        "main.yaml": "defaults: [config, {experiment: base}]\nhydra: {run: {dir: 'runs/${seed}'}}",
    }
    for name, text in files.items():
        Path("é, c", name).parent.mkdir(parents=True, exist_ok=True)
        Path("é, c", name).write_text(text)
    options = "--config-dir", "é, c", "--config-name", "main", "--cfg", "job", "--resolve"
    config = yaml.safe_load(o2p_command("run", *options, "recipe=own", "data=own"))
    assert (config["name"], config["train"]["C"], config["data"]["limit"], config["out"]) == ("main", 7, 5, "runs/4")


def test_load_config_works_inside_a_hydra_program(tmp_path):
    (tmp_path / "program.py").write_text("""
import sys, hydra
from hydra.core.hydra_config import HydraConfig
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from o2p.config.loading import load_config

def run_task(config):
    own = load_config(["experiment=demo", f"seed={config.seed}"])
    print("result", own.seed, HydraConfig.get().job.name, hydra.compose(overrides=["+a=1"]).a)

Hydra.create_main_hydra2("outer", create_config_search_path(None)).multirun(None, run_task, ["+seed=1,2"])
""")
    output = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "result 1 outer 1" in output.stdout and "result 2 outer 1" in output.stdout, output.stderr
