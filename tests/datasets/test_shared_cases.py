"""Datasets as labelling tools export them, against their expected labels."""

import numpy as np
import pytest
from custom_datasets import load_dataset

from o2p import O2PError
from o2p.io.images import read_labels
from o2p.pipelines.dataset_check import check_dataset

MASK_CASES = (
    "camvid_lists cityscapes_naming roboflow_png_masks paddleseg_palette cvat_segmentation_mask datumaro_meta "
    "rgb_colour_masks jpeg_binary_masks rgba_alpha_mask imagej_inverted_lut trimap_background_2 "
    "instance_numbers_as_masks mask_per_class split_list_inner_bom tiff16_low_counts labelme_json yolo_seg"
)
NAMES_WITHOUT_LIST = {
    "camvid_lists": "background 1 2",
    "cityscapes_naming": "background 1 2",
    "instance_numbers_as_masks": "background object",
    "mask_per_class": "background disc square",
}


@pytest.fixture
def cases(shared):
    return shared.parent / "cases"


@pytest.mark.parametrize("name", MASK_CASES.split())
def test_case_gives_expected_labels(cases, name):
    splits, _ = load_dataset(cases / name / "input")
    expected_directory = cases / name / "expected"
    expected_names = NAMES_WITHOUT_LIST.get(name) or (expected_directory / "classes.txt").read_text()
    assert [class_name.strip("_") for class_name in splits.class_names] == expected_names.split()
    records = splits.train + splits.test
    unused_count = name in ("camvid_lists", "roboflow_png_masks", "yolo_seg")  # the validation image
    assert len(records) == len(list(expected_directory.glob("masks/**/*.png"))) - unused_count
    for record in records:
        labels = record.read_ground_truth().labels
        mismatch = labels != read_labels(expected_directory / f"masks/{record.id}.png")
        if name in ("labelme_json", "yolo_seg"):  # rasterizers differ on the edges
            assert mismatch.mean() < 0.03
            assert set(np.unique(labels)) == {0, 1, 2}
        else:
            assert not mismatch.any()


def test_instance_numbers_give_instances(cases):
    splits, notes = load_dataset(cases / "instance_numbers_as_masks/input")
    assert "object numbers" in notes
    for record in splits.train:
        expected = read_labels(cases / f"instance_numbers_as_masks/expected/instances/{record.id}.png")
        np.testing.assert_array_equal(record.read_ground_truth().instances, np.unique_inverse(expected)[1])


def test_scribbles_error_names_the_void_setting(cases):
    root = cases / "scribbles_0_unlabelled/input"
    with pytest.raises(O2PError, match=r"data\.void=0"):
        load_dataset(root)
    splits, _ = load_dataset(root, void=0)
    assert splits.class_names == ("background", "disc", "square")
    stored = read_labels(splits.train[0].labels)
    np.testing.assert_array_equal(splits.train[0].read_ground_truth().labels, np.array([255, 0, 1, 2])[stored])


def test_holdout_keeps_the_rare_class(cases):
    for seed in range(8):
        splits, notes = load_dataset(cases / "rare_class/input", seed=seed, holdout=0.5)
        assert len(splits.test) == 5
        assert any(2 in record.list_classes() for record in splits.train)
        assert "could not be scored: square" in notes


@pytest.mark.parametrize(("name", "image_count"), [("one_image", 1), ("many_small_objects", 8)])
def test_check_reads_small_cases(cases, name, image_count):
    report = check_dataset(cases / name / "input", ["compute.workers=1"])
    assert (len(report.splits.records), report.problems) == (image_count, [])
