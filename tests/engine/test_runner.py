"""Caching and fault recovery, end to end."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image
from run_helpers import assert_same_result, copy_generator_cache, list_live_processes, start_run, wait_until

from o2p.engine import runner
from o2p.engine.compute import ComputeBackend
from o2p.engine.limits import parse_size


@pytest.fixture
def rerun(toy, o2p_command, tmp_path):
    """A function that runs on a copy of the toy run's cache and returns the computed job count of each stage."""
    work = shutil.copytree(toy.work, tmp_path / "work")

    def run_again(**changes):
        o2p_command("run", *toy.overrides(workdir=work, out=tmp_path / "out", **changes))
        stages = json.loads((tmp_path / "out/run.json").read_text())["stages"]
        return {name: stage["computed"] for name, stage in stages.items() if stage["computed"]}

    return run_again


def test_run_computes_nothing_after_dataset_is_moved(rerun, own_shapes):
    assert rerun() == rerun(data__root=own_shapes, compute__memory="5GB") == {}


def test_changed_setting_recomputes_only_dependent_stages(rerun):
    assert rerun(train__C=1.5) == {"train": 1, "calibrate": 1, "model": 1, "predict": 8, "score": 8}
    assert set(rerun(inference__step=0.1)) == {"model", "predict", "score"}
    assert set(rerun(redo="rows")) == {"rows", "train", "calibrate", "model", "predict", "score"}


def test_redo_results_are_reused_by_later_runs(rerun, tmp_path):
    old_shards = list(tmp_path.glob("work/score/*.h5"))
    assert rerun(redo="score") == {"score": 8}
    for path in old_shards:
        path.unlink()
    assert rerun() == {}


def test_changed_input_recomputes_only_its_jobs(rerun, own_shapes):
    image = own_shapes / "JPEGImages/shapes_031.jpg"
    Image.open(image).rotate(180).save(image)
    assert rerun(data__root=own_shapes) == dict.fromkeys(["check", "proposals", "descriptors", "predict", "score"], 1)


def test_truncated_shard_is_the_only_one_recomputed(rerun, toy, tmp_path):
    shutil.rmtree(tmp_path / "work/rows")
    rerun()
    shard = next((tmp_path / "work/rows").iterdir())
    shard.write_bytes(shard.read_bytes()[:-10])
    assert rerun() == {"rows": 1}
    assert_same_result(tmp_path / "out", toy.out)


def test_run_without_descriptor_cache_gives_same_result(rerun, toy, tmp_path):
    shutil.rmtree(tmp_path / "work/descriptors")
    rerun(compute__descriptor_cache=0, redo="rows")
    assert not (tmp_path / "work/descriptors").exists()
    assert_same_result(tmp_path / "out", toy.out)


def test_full_disk_reports_one_error_and_keeps_cache(rerun, toy, o2p_command, tmp_path, monkeypatch):
    def raise_disk_full(path, content):
        path.touch()
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", raise_disk_full)
        (line,) = o2p_command("run", *toy.overrides(workdir=tmp_path / "work", train__C=2.5), fails=True)
    assert "No space left" in line and not list(tmp_path.rglob("*partial"))
    assert "rows" not in rerun(train__C=2.5)


def test_run_rejects_insufficient_disk_before_writing(toy, o2p_command, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "get_free_disk_bytes", lambda directory: 1000)
    (line,) = o2p_command("run", *toy.overrides(workdir=tmp_path / "work"), fails=True)
    assert "the run needs" in line and not (tmp_path / "work").exists()


def test_concurrent_runs_after_killed_run_give_same_result(toy, tmp_path):
    work = tmp_path / "work"
    copy_generator_cache(toy.work, work)
    killed_run = start_run(toy.overrides(workdir=work, out=tmp_path / "a", compute__workers=2))
    wait_until(lambda: any(work.glob("check/*")), killed_run)
    killed_run.kill()
    for process in [start_run(toy.overrides(workdir=work, out=tmp_path / name, compute__workers=2)) for name in "ab"]:
        assert process.wait() == 0
    for name in "ab":
        assert_same_result(tmp_path / name, toy.out)
    assert killed_run.wait() == -signal.SIGKILL and not list_live_processes(killed_run)


def test_status_counts_jobs_and_clean_keeps_user_files(rerun, toy, o2p_command, tmp_path):
    overrides = toy.overrides(workdir=tmp_path / "work", train__C=7)
    rows = {
        cells[1]: cells[2:4]
        for line in o2p_command("status", *overrides).splitlines()
        if (cells := line.replace(" ", "").split("|"))[1:]
    }
    assert rows["rows"] == ["8", "0"] and rows["train"] == ["0", "1"]
    user_files = [tmp_path / "work/notes.txt", tmp_path / "work/rows/mine.h5"]
    for path in user_files:
        path.write_text("keep")
    o2p_command("clean", *overrides)
    assert sorted(path for path in (tmp_path / "work").rglob("*") if path.is_file()) == user_files


def test_worker_count_is_bounded_by_cpus_and_memory():
    assert ComputeBackend.from_settings(999, "900GB").workers <= os.cpu_count()
    assert ComputeBackend.from_settings(8, "2GB").workers == 1
    assert [parse_size("", size) for size in (4, "4GB", "4 g", "512MiB")] == [4e9, 4e9, 4e9, 2**29]
