import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from o2p.engine.runner import GraphRunner
from o2p.errors import O2PError


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_run_experiment_replaces_the_earlier_run_under_latin1_names(toy, o2p_command):
    name = os.fsdecode(b"caf\xe9")
    root, out = shutil.copytree(toy.root, Path(name)), shutil.copytree(toy.out, Path(name, name))
    (root / f"ImageSets/Segmentation/{name}.txt").write_text("shapes_031")
    (out / "notes.txt").write_text("user")
    o2p_command("run", *toy.overrides(data__root=root, data__test=name, out=out))
    assert [path.name for path in (out / "predictions").iterdir()] == ["shapes_031.png"]
    assert json.loads((out / "run.json").read_bytes())["settings"]["data"]["test"] == name
    assert (out / "notes.txt").read_text() == "user"


def test_run_experiment_keeps_the_log_of_a_failure_beside_the_earlier_outputs(toy, o2p_command, monkeypatch):
    def raise_error(*_):
        raise O2PError("a job failed")

    out = shutil.copytree(toy.out, Path("out"))
    assert "[o2p.experiments.runner][INFO] - check: computed" in (out / "run.log").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(GraphRunner, "execute_jobs", raise_error)
        o2p_command("run", *toy.overrides(out=out), fails=True)
    assert "a job failed" in (out / "failed.log").read_text()
    assert (out / "run.json").read_bytes() == (toy.out / "run.json").read_bytes()
    o2p_command("run", *toy.overrides(), "hydra.run.dir=out")
    assert not (out / "failed.log").exists() and list(Path().iterdir()) == [out]
