"""`o2p check`."""

import numpy as np
from custom_datasets import load_dataset, make_stripes, save_image, write_stripes
from PIL import Image

from o2p.io.images import read_labels
from o2p.pipelines.dataset_check import check_dataset


def test_check_counts_images_and_pixels(tmp_path):
    root = write_stripes(tmp_path, labels=(2, 2, 1, 3))
    save_image(root / "masks/a.png", make_stripes(2, 2, 2, 3))
    (root / "classes.txt").write_text("1 pet\n2 background\n3 __ignore__")
    (root / "test.txt").write_text("e")
    report = check_dataset(root, ["compute.workers=1"])
    assert report.table.frame.to_numpy().tolist() == [
        [0, "background", "2", 4, 1, 55],
        [1, "pet", "1", 3, 1, 20],
        [255, "(void)", "3", 4, 1, 25],
    ]
    assert report.notes[0] == "Paired 5 images images/*.jpg with the masks masks/*.png."


def test_check_lists_every_invalid_file_and_writes_nothing(o2p_command, tmp_path):
    root = write_stripes(tmp_path / "set", [f"x{index}" for index in range(20)])
    (root / "images/x3.jpg").write_bytes(b"truncated")
    save_image(root / "masks/x19.png", make_stripes(0, 1))
    errors = o2p_command("check", "set", "compute.workers=1", fails=True)
    assert sorted(line.split(": ")[2] for line in errors) == [str(root / "images/x3.jpg"), str(root / "masks/x19.png")]
    assert list(tmp_path.iterdir()) == [root]


def test_check_output_is_an_equal_dataset(o2p_command, tmp_path):
    root = write_stripes(tmp_path / "set", labels=(0, 5, 9))
    (root / "classes.txt").write_text("0 void\n5 1 euro\n9 café")
    for _ in range(2):  # the output inside the dataset is not read as data
        assert "No problems" in o2p_command("check", "set", "--out", "set/copy", "compute.workers=1")
    np.testing.assert_array_equal(read_labels(root / "copy/masks/a.png"), make_stripes(255, 0, 1))
    original, copy = (load_dataset(path)[0] for path in (root, root / "copy"))
    assert original.class_names == copy.class_names == ("1 euro", "café")
    for first, second in zip(original.records, copy.records, strict=True):
        assert (first.id, first.image.read_bytes()) == (second.id, second.image.read_bytes())
        np.testing.assert_array_equal(first.read_ground_truth().labels, second.read_ground_truth().labels)
    assert np.ptp(Image.open(root / "copy/contact_sheet.jpg")) > 200
