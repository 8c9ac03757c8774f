import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from o2p.experiments import sweep
from o2p.experiments.sweep import plan_sweep
from o2p.reporting.sweep_tables import SweepRow, build_sweep_report, summarize_table
from o2p.reporting.tables import format_interval


def list_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir() if path.name != ".o2p-manifest.json")


def test_sweep_writes_one_table_and_no_directory_of_hydra(toy, o2p_command):
    printed = o2p_command("run", "--multirun", *toy.overrides(out="out", train__C="1,2"))
    table = pd.read_csv("out/sweep.csv")
    assert list(table)[:3] == ["run", "train.C", "mean IoU"] and table["train.C"].tolist() == [1, 2]
    assert table["mean IoU"].tolist() == [pd.read_csv(f"out/{n}/table.csv")["IoU"].iloc[-1] for n in table["run"]]
    assert Path("out/sweep.md").read_text().partition("\n![")[0] in printed
    assert list_names() == ["out"] and not list(toy.work.glob(".launcher*"))
    assert list_names("out") == ["0", "1", "sweep.csv", "sweep.md", "sweep.png", "sweep.tex"]
    assert "train.C=2" in Path("out/1/run.log").read_text() and not list(Path().rglob(".hydra"))


@pytest.mark.parametrize(
    "launcher", [[], ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]]
)
def test_sweep_finishes_the_other_runs_after_a_failure(toy, o2p_command, launcher):
    overrides = toy.overrides(data__test="missing,test", title="${hydra.job.id}")
    (line,) = o2p_command("run", "-m", *overrides, "hydra.sweep.dir=a,é", *launcher, fails=True)
    table = pd.read_csv("a,é/sweep.csv")
    assert "run 0 failed" in line and "missing.txt" in table["error"][0] and pd.isna(table["error"][1])
    assert table["mean IoU"][1] == pd.read_csv(toy.out / "table.csv")["IoU"].iloc[-1]
    job_id = json.loads(Path("a,é/1/run.json").read_bytes())["settings"]["title"]
    assert (job_id == "1") == (not launcher)  # each plugin assigns ids of its own
    assert list_names() == ["a,é"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["train.C=1,-1"], "train.C"),
        (["++train.c=1,10"], "train.C"),
        (["seed=0,1", "hydra/launcher=slurm"], "submitit_slurm"),
        (["seed=0,1", "hydra.run.dir=x"], "single run"),
        (["seed=0,1", "out=x", "hydra.sweep.subdir=same"], "would both write"),
        (["seed=0,1", "hydra.sweep.subdir=${seed}"], "needs one parent directory"),
        (["seed=interval(0,1)"], "does not support"),
    ],
)
def test_sweep_validates_every_config_before_any_work(o2p_command, overrides, expected):
    (line,) = o2p_command("run", "-m", "experiment=demo", *overrides, fails=True)
    assert expected in line and not list_names()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["out=x/${hydra.job.num}-${seed}"], ["x/0-5", "x/1-6"]),
        (["out=${oc.env:SCRATCH}/y"], ["x/y/0", "x/y/1"]),
        (["hydra.sweep.dir=x", "hydra.sweep.subdir=${hydra.job.override_dirname}"], ["x/seed=5", "x/seed=6"]),
        ([], [None, None]),
    ],
)
def test_plan_sweep_interpolates_output_directories(overrides, expected, monkeypatch):
    monkeypatch.setenv("SCRATCH", "x")
    assert [config.out for config in plan_sweep(["seed=5,6", *overrides]).configs] == expected


def test_sweep_resolves_now_once(toy, o2p_command):
    o2p_command("run", "-m", *toy.overrides(out="out/${now:%S%f}", title="a,b"))
    (name,) = list_names("out")
    assert {"0", "1", "sweep.csv"} <= set(list_names(f"out/{name}"))


def test_plan_sweep_expands_experiments_and_sweeper_parameters(tmp_path):
    assert [config.kind for config in plan_sweep(["experiment=demo,table5"]).configs] == ["segmentation", "table5"]
    (tmp_path / "own.yaml").write_text("hydra: {sweeper: {params: {seed: 'range(3)'}}}")
    assert [config.seed for config in plan_sweep([f"experiment={tmp_path}/own.yaml"]).configs] == [0, 1, 2]


def test_sweep_report_aggregates_over_seeds():
    def create_row(seed, cost, score):
        frame = pd.DataFrame({"class": ["a", "mean"], "IoU": [0.0, score], "interval": format_interval((0, 9))})
        return SweepRow("run", [f"seed={seed}", f"train.C={cost}"], summarize_table(frame))

    rows = [create_row(0, 1, 2.0), create_row(1, 1, 4.0), create_row(0, 10, 7.0)]
    report = build_sweep_report([*rows, SweepRow("run", ["seed=1", "train.C=10"], error="failed")])
    expected = [["train.C", "runs", "mean IoU", "mean IoU std"], ["1", "2", "3.0", "1.4"], ["10", "1", "7.0", ""]]
    assert report.tables[1].format_cells() == expected
    assert report.figure.axes[0].lines[0].get_xydata().tolist() == [[1, 3], [10, 7]]
    assert build_sweep_report(rows[:2]).tables[1].format_cells()[1] == ["2", "3.0", "1.4"]


def test_sweep_report_keeps_a_table_without_a_mean_whole():
    runs = {name: ["seed=1", f"proposals={name}"] for name in "ab"}
    assert build_sweep_report([SweepRow(*run) for run in runs.items()]) is None  # as after `until`
    summary = summarize_table(pd.DataFrame({"proposals": [1, 2], "recall": [0.125, 0.25], "change": ["-1 (-2)", ""]}))
    report = build_sweep_report([SweepRow(*run, summary) for run in runs.items()])
    cells = report.tables[0].format_cells()
    assert cells[0] == ["run", "proposals", "proposals (table)", "recall", "change"] and len(cells) == 5
    assert cells[3] == ["b", "b", "1", "0.125", "-1 (-2)"] and report.figure is None


def test_sweep_without_out_writes_only_to_outputs(toy, o2p_command):
    o2p_command("run", "-m", *toy.overrides(title="a,b"))
    assert list_names() == ["outputs"] and len(pd.read_csv(*Path("outputs").glob("sweep-*/sweep.csv"))) == 2


def test_sweep_reports_a_job_that_the_launcher_lost(toy, o2p_command, monkeypatch):
    def run_first_job(task, config):
        if config.title == "b":
            raise RuntimeError("killed by the scheduler")
        return run_job(task, config)

    run_job = sweep._SweepTask.__call__
    monkeypatch.setattr(sweep._SweepTask, "__call__", run_first_job)
    shutil.copytree(toy.work, "work")
    (line,) = o2p_command("run", "-m", *toy.overrides(out="out", title="a,b", workdir="work"), fails=True)
    (launcher_directory,) = Path("work").glob(".launcher-*")
    assert "run 1 failed: RuntimeError: killed by the scheduler" in line and launcher_directory.name in line
    assert pd.read_csv("out/sweep.csv")["error"].notna().tolist() == [False, True]
