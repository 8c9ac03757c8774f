"""The commands and code in the docs run, and their links and generated parts are current."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import update_settings_page
from custom_datasets import write_shapes
from PIL import Image

from o2p import registry
from o2p.segmenter import Model

ROOT = Path(__file__).parents[1]


def read_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def read_commands(page):
    """Return the arguments of each `o2p` command in the shell blocks of `page`."""
    return [shlex.split(line)[1:] for block in read_blocks(page, "sh") for line in block.splitlines()]


@pytest.fixture
def my_set(tmp_path):
    write_shapes(tmp_path / "my_set", 10)
    (tmp_path / "my_set/classes.txt").write_text("background\ndisc\nbox\ntriangle\n")
    return tmp_path / "my_set"


@pytest.fixture
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_EXTENSIONS", {})


def test_tutorial_commands_run(small_network, my_set, o2p_command, tmp_path):
    shutil.copytree(my_set / "images", tmp_path / "new_photos", ignore=lambda _, names: names[3:])
    for command in read_commands("tutorial.md"):
        o2p_command(*command, *["compute.workers=1"] * (command[0] == "run"))
    scores = pd.read_csv(tmp_path / "my_run/table.csv").set_index("class")["IoU"]
    assert list(scores.index) == ["background", "disc", "box", "triangle", "mean"] and scores["mean"] > 40
    assert len(list(tmp_path.glob("labelled/*.png"))) == len(list(tmp_path.glob("labelled/overlays/*"))) == 3


def test_tutorial_script_is_silent_and_leaves_only_its_model(my_set, tmp_path):
    (tmp_path / "script.py").write_text("\n".join(read_blocks("tutorial.md", "python")))
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "") and 0.4 < float(result.stdout) <= 1
    assert {path.name for path in tmp_path.iterdir()} == {"my_set", "script.py", "tmp", "mine.h5"}
    assert not list(tmp_path.glob("tmp/*"))


def test_python_page_runs(toy):
    code = "\n".join(read_blocks("python.md", "python"))
    names = {}
    exec(code.replace("results/demo", str(toy.out)), names)
    assert names["svr"].coef_.shape == (3, 2701) and names["labels"].shape == names["image"].shape[:2]


def test_workflow_page_runs(toy, o2p_command, tmp_path):
    shutil.copytree(toy.root, tmp_path / "data/shapes")
    for command in read_commands("workflow.md"):
        o2p_command(*command, *toy.overrides() * (command[0] == "run"))
    expected = (tmp_path / "runs/base/table.csv").read_text()
    assert {(tmp_path / f"runs/{name}/table.csv").read_text() for name in ("evaluated", "repeated")} == {expected}
    assert (tmp_path / "runs/sweep/sweep.png").exists() and (tmp_path / "runs/comparison/comparison.tex").exists()
    assert list(tmp_path.glob("runs/inspected/top_proposals/*"))
    names = {}
    exec(*read_blocks("workflow.md", "python"), names)
    assert len(names["masks"]) == len(names["scores"]) > 0


def test_extending_page_adds_row_to_table1(toy, o2p_command, tmp_path, empty_registry):
    assert read_blocks("extending.md", "python")[0] == (ROOT / "examples/sqrt_pooling.py").read_text()
    assert read_blocks("extending.md", "yaml") == [(ROOT / "examples/table1_sqrt.yaml").read_text()]
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    command, experiment, _ = read_commands("extending.md")[0]
    o2p_command(command, *toy.overrides(out="out", svm__C="[10]"), experiment)
    accuracies = pd.read_csv(tmp_path / "out/table.csv").set_index(["method", "masks"])["accuracy"]
    assert accuracies["eSIFT sqrt2avg", "exact"] > 50


def test_extending_page_adds_descriptor_and_reader(my_set, o2p_command, tmp_path, empty_registry):
    for name, code in zip(("gradient.py", "scans.py"), read_blocks("extending.md", "python")[1:], strict=True):
        (tmp_path / name).write_text(code)
    _, train, segment, check = read_commands("extending.md")
    o2p_command(*train, "recipe=classic", "proposals.count=8", "compute.workers=1")
    assert Model.load("my_run/model.h5").features.descriptors == ("elbp_f", "gradient")
    # As in a new process, which has not imported the extension.
    for extension in registry._EXTENSIONS.values():
        del sys.modules[extension.function.__module__]
    registry._EXTENSIONS.clear()
    assert "'gradient' is not registered" in o2p_command(*segment[:-2], fails=True)[0]
    o2p_command(*segment)
    assert len(list(tmp_path.glob("outputs/segments/*.png"))) == 10

    (tmp_path / "my_scans/train").mkdir(parents=True)
    for index in range(3):
        Image.new("RGB", (8, 8), (index * 80, 0, 0)).save(tmp_path / f"my_scans/train/{index}.jpg")
        np.save(tmp_path / f"my_scans/train/{index}.npy", np.tri(8, dtype=np.uint8))
    assert "crack" in o2p_command(*check)


def test_readme_figures_are_in_the_linked_results():
    rows = re.findall(r"^\|.*\]\((results/[^)]+)\)[^|]*\| ([\d.]+) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(rows) >= 8
    assert not [(path, figure) for path, figure in rows if f" {figure} |" not in (ROOT / path).read_text()]


def test_settings_page_matches_schemas():
    assert update_settings_page.PAGE.read_text() == update_settings_page.render_page(), "run `make docs`"


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_have_targets(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], path
