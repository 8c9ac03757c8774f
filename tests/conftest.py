import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from skimage import data

from o2p import cli
from o2p.datasets.synthetic import generate_dataset, generate_scene

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# A shell's background job ignores SIGINT, and the subprocesses that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Redirect the per-run state files from the home directory, in subprocesses too."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def photo():
    return np.ascontiguousarray(data.astronaut()[:400:4, ::4])


@pytest.fixture
def small_network(monkeypatch):
    """A ninth of the tokens and a third of the MLP's steps, for speed. It applies to jobs in this process."""
    monkeypatch.setattr("o2p.features.dinov2.LONG_SIDE_PATCH_COUNT", 12)
    monkeypatch.setattr("o2p.inference.pixel_training._MIN_STEP_COUNT", 100)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "shapes"
    generate_dataset(root)
    return root


@pytest.fixture
def own_shapes(shapes, tmp_path):
    """A copy of `shapes` that a test may modify."""
    return shutil.copytree(shapes, tmp_path / "shapes")


@pytest.fixture
def collection(tmp_path):
    """Cropped shapes in Caltech101's layout."""
    root = tmp_path / "sets/caltech101/101_ObjectCategories"
    for seed in range(30):
        image, labels, instances = generate_scene(seed)
        rows, columns = np.nonzero(instances == 1)
        directory = root / str(labels[rows[0], columns[0]])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[rows.min() : rows.max(), columns.min() : columns.max()]).save(directory / f"{seed}.jpg")
    return root


@dataclass
class ToyRun:
    """A completed small run, whose cache other tests reuse."""

    root: Path
    work: Path
    out: Path

    def overrides(self, experiment="demo", **changes):
        values = {"experiment": experiment, "data": "shapes", "data.root": self.root, "workdir": self.work}
        values |= {"data.limit": 8, "proposals.count": 12, "compute.workers": 1}
        values |= {key.replace("__", "."): value for key, value in changes.items()}
        return [f"{key}={value}" for key, value in values.items()]


@pytest.fixture(scope="session")
def toy(shapes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("toy")
    run = ToyRun(shapes, directory / "work", directory / "out")
    assert cli.main(["run", *run.overrides(out=run.out)]) == 0
    return run


@pytest.fixture
def o2p_command(capsys, tmp_path, monkeypatch):
    """A function that runs the CLI in an empty directory and returns stdout, or the error lines if `fails`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False):
        exit_code = cli.main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit_code == int(fails), err
        return [line for line in err.splitlines() if line.startswith("o2p: error: ")] if fails else out

    return run_command
