"""Dataset readers that extensions register."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from custom_datasets import load_dataset, make_stripes, save_image

import o2p
from o2p import registry
from o2p.config.loading import load_config
from o2p.engine.store import Store

READER = """
import numpy as np
import o2p


@o2p.register_dataset("scans")
class Scans:
    class_names = ["background", "crack"]

    def __init__(self, root):
        self.root = root

    def read_split(self, name):
        for image in sorted(self.root.glob(f"{name}/*.jpg")):
            yield o2p.ImageRecord(image.stem, image, labels=image.with_suffix(".npy"))

    @staticmethod
    def read_mask(path):
        return np.load(path)
"""


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_EXTENSIONS", {})


def load_reader(tmp_path, source=READER):
    for index in range(5):
        save_image(tmp_path / f"set/train/{index}.jpg", make_stripes(0, 50 * index))
        np.save(tmp_path / f"set/train/{index}.npy", make_stripes(0, 1))
    (tmp_path / "scans.py").write_text(source)
    if previous := registry._EXTENSIONS.pop(("dataset", "scans"), None):  # as in a new process
        del sys.modules[previous.function.__module__]
    o2p.load_extensions([tmp_path / "scans.py"])
    return load_dataset(tmp_path / "set", tmp_path / "work", type="scans", train="train", test="test")[0]


def test_registered_records_are_read_in_a_process_without_the_extension(tmp_path):
    splits = load_reader(tmp_path)
    assert (splits.class_names, len(splits.train), len(splits.test)) == (("background", "crack"), 4, 1)
    (tmp_path / "scans.py").unlink()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read_ground_truth().labels.sum())"
    process = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(splits.test[0]), capture_output=True)
    assert (process.stdout.strip(), process.stderr) == (b"24", b"")


def test_reader_code_is_in_the_cache_key(tmp_path):
    sources = [READER, READER, READER.replace("np.load(path)", "1 - np.load(path)")]
    store = Store(tmp_path / "work")
    keys = [store.compute_key("check", [load_reader(tmp_path, source).train[0]]).path for source in sources]
    assert keys[0] == keys[1] != keys[2]


def test_check_command_uses_a_registered_reader(tmp_path, o2p_command):
    load_reader(tmp_path)
    text = o2p_command("check", "set", "extensions=[scans.py]", "data=scans", "data.holdout=0.4", "compute.workers=1")
    assert "scans: train (3) -> held out (2)" in text.replace("&gt;", ">")
    with pytest.raises(o2p.O2PError, match=r"data\.masks is not used"):
        load_config(["experiment=custom", "extensions=[scans.py]", "data=scans", "data.masks=x"])


def register_records(make_record):
    @o2p.register_dataset("arrays")
    class Arrays:
        class_names = None

        def __init__(self, root):
            pass

        def read_split(self, name):
            return [make_record(index) for index in range(3)] if name == "train" else []


def test_registered_reader_may_give_arrays(tmp_path):
    register_records(lambda index: o2p.ImageRecord(index, make_stripes(0, index), make_stripes(0, 255)))
    splits, _ = load_dataset(tmp_path, type="arrays", train="train", test="test", holdout=0)
    assert [record.id for record in splits.train] == ["0", "1", "2"]
    image, truth = splits.train[2].read_working_pair()
    assert image[0, -1].tolist() == [2, 2, 2]
    np.testing.assert_array_equal(truth.labels, make_stripes(0, 1))


@pytest.mark.parametrize(
    ("make_record", "cause"),
    [
        (lambda index: (index, "a.jpg"), "gave a tuple, expected o2p.ImageRecord"),
        (lambda index: o2p.ImageRecord("a", "a.jpg", "a.png"), "the id 'a' twice"),
        (lambda index: o2p.ImageRecord(f"../{index}", "a.jpg", "a.png"), "expected a relative path"),
        (lambda index: o2p.ImageRecord(index, "a.jpg", np.zeros((2, 2))), "float64 mask"),
        (lambda index: o2p.ImageRecord(index, "a.jpg"), "has no labels"),
        (lambda index: {}[index], "raised KeyError"),
    ],
)
def test_invalid_reader_raises_one_line_error(tmp_path, make_record, cause):
    register_records(make_record)
    with pytest.raises(o2p.O2PError, match=cause):
        load_dataset(tmp_path, type="arrays", train="train", test="test")
