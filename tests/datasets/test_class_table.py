"""Training, `o2p score` and `Segmenter.score` decode masks by one class table."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from custom_datasets import make_stripes, save_image
from PIL import Image
from sklearn.model_selection import cross_val_score

import o2p
from o2p.commands.score import score_directories
from o2p.config.loading import load_config
from o2p.datasets.arrays import build_image_records, iterate_records
from o2p.datasets.class_table import infer_class_table
from o2p.datasets.masks import MaskStatistics, has_custom_palette
from o2p.estimators import segmenter as segmenter_module
from o2p.io.images import PALETTE, read_image, write_labels
from o2p.io.output_directory import stage_outputs
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.splits import load_splits
from o2p.segmenter import Model
from o2p.structures.images import to_rgb_array

BLACK, RED, GREEN, WHITE = (0, 0, 0), (255, 0, 0), (0, 255, 0), (255, 255, 255)
VOC_RED, VOC_GREEN, VOC_VOID = (tuple(PALETTE[index]) for index in (1, 2, 255))


def save_palette_mask(path, indices, colours):
    image = Image.fromarray(make_stripes(*indices))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    save_image(path, image)
    return path


def get_scores(root, class_text=None, **options):
    if class_text:
        (root / "classes.txt").write_text(class_text)
        options["class_file"] = root / "classes.txt"
    frame = score_directories(root / "predicted", root / "truth", **options).frame
    return frame.dropna().set_index("class")["IoU"].round(1).to_dict()


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        # One shared palette is read by index, even in a file that uses only VOC's colours.
        ([((0, 1), [BLACK, VOC_GREEN, RED]), ((1, 2), [BLACK, VOC_GREEN, RED])], [[0, 1], [1, 2]]),
        ([((0, 1), [BLACK, RED, RED]), ((0, 2), [BLACK, RED, RED])], [[0, 1], [0, 2]]),
        ([((0, 1), [BLACK, VOC_RED]), ((0, 1), [BLACK, VOC_GREEN])], [[0, 1], [0, 2]]),
        ([((0, 1, 2), [BLACK, VOC_GREEN, VOC_VOID])], [[0, 2, 255]]),
        ([((0, 1, 2), [BLACK, RED, GREEN])] * 2 + [((0, 1), [GREEN, BLACK])], [[0, 1, 2], [0, 1, 2], [2, 0]]),
        ([((0, 1), [BLACK, WHITE]), ((0, 1), [WHITE, BLACK])], [[0, 1], [1, 0]]),
    ],
)
def test_class_table_uses_one_palette_rule_per_dataset(tmp_path, masks, expected):
    paths = [save_palette_mask(tmp_path / f"{index}.png", *mask) for index, mask in enumerate(masks)]
    statistics = {path: MaskStatistics.from_file(path) for path in paths}
    names = ["background", "a", "b"][: 2 + (np.max(expected[-1]) > 1)]
    table = infer_class_table(statistics, names, "names", None, print)
    assert [table.encoding.read_mask(path)[0, ::4].tolist() for path in paths] == expected


def test_voc_layout_uses_the_palette_rule(tmp_path):
    for name, colour in zip("abc", (VOC_RED, VOC_GREEN, VOC_GREEN), strict=True):
        save_image(tmp_path / f"JPEGImages/{name}.png", make_stripes(0, ord(name)))
        save_palette_mask(tmp_path / f"SegmentationClass/{name}.png", (0, 1), [BLACK, colour])
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "ImageSets/Segmentation/trainval.txt").write_text("a\nb")
    (tmp_path / "ImageSets/Segmentation/test.txt").write_text("c")
    config = load_config(["experiment=voc2007", f"data.root={tmp_path}", f"workdir={tmp_path / 'cache'}"])
    splits = load_splits(DataLoader.from_config(config, dry_run=True), config)
    assert [record.read_ground_truth().labels.max() for record in splits.train + splits.test] == [1, 2, 2]
    write_labels(tmp_path / "standard.png", make_stripes(0, 2))
    assert not has_custom_palette(tmp_path / "standard.png")


def test_score_never_reads_binary_masks_as_void(tmp_path):
    save_image(tmp_path / "truth/a.png", make_stripes(0, 255))
    write_labels(tmp_path / "predicted/a.png", make_stripes(0, 0))
    with pytest.raises(o2p.O2PError, match=r"only 0 and 255.*--class-of-255=1"):
        get_scores(tmp_path)
    assert get_scores(tmp_path, class_of_255=1)["mean"] == 25
    assert get_scores(tmp_path, "road") == {"background": 50, "road": 0, "mean": 25}
    save_image(tmp_path / "predicted/a.png", make_stripes(0, 255))
    assert get_scores(tmp_path, "road")["mean"] == 100


@pytest.mark.parametrize(
    "text", ["__ignore__\nbackground\ncat\ndog", "# names\nbackground\ncat\n\ndog", "2 dog\n1 cat"]
)
def test_score_reads_class_names_as_training_does(tmp_path, text):
    save_image(tmp_path / "truth/a.png", make_stripes(0, 1, 2))
    write_labels(tmp_path / "predicted/a.png", make_stripes(0, 1, 0))
    assert get_scores(tmp_path, text) == {"background": 50, "cat": 100, "dog": 0, "mean": 50}


def test_score_includes_subdirectories_and_summarizes_missing_files(tmp_path):
    for name, predicted in {"x": (0, 1), "deep/x": (0, 0)}.items():
        save_image(tmp_path / f"truth/{name}.png", make_stripes(0, 1))
        write_labels(tmp_path / f"predicted/{name}.png", make_stripes(*predicted))
    assert get_scores(tmp_path, "cat")["cat"] == 50
    for index in range(30):
        save_image(tmp_path / f"truth/{index}/x.png", make_stripes(0, 1))
    with pytest.raises(o2p.O2PError, match=r"(?s)0/x\.png: is missing.*30 of 32") as error:
        get_scores(tmp_path)
    assert len(str(error.value).splitlines()) == 4


def test_score_reads_renumbered_predictions_by_the_colours_of_the_ground_truth(tmp_path):
    save_palette_mask(tmp_path / "truth/a.png", (0, 1, 2), [BLACK, RED, GREEN])
    save_palette_mask(tmp_path / "predicted/a.png", (2, 0, 1), [RED, GREEN, BLACK])
    assert get_scores(tmp_path)["mean"] == 100
    write_labels(tmp_path / "truth/a.png", make_stripes(0, 1))
    save_palette_mask(tmp_path / "predicted/a.png", (0, 1), [BLACK, VOC_GREEN])
    assert get_scores(tmp_path) == {"background": 100, "aeroplane": 0, "bicycle": 0, "mean": 33.3}


@pytest.fixture
def constant_model(monkeypatch):
    """Replace training by a model that predicts 0, with the classes that the run's reader finds."""
    model = SimpleNamespace(predict=lambda image, **_: np.zeros(image.shape[:2], np.uint8), list_untrained_classes=list)

    model.training = SimpleNamespace(settings={"seed": 0})

    def plan_model(graph, config, splits):
        model.classes, model.label_format = splits.class_names, splits.label_format
        return SimpleNamespace(model=None)

    monkeypatch.setattr(segmenter_module, "plan_model", plan_model)
    monkeypatch.setattr(segmenter_module, "read_model", lambda shard: model)
    monkeypatch.setattr(segmenter_module, "find_recipe_and_overrides", lambda settings: ("classic", []))
    monkeypatch.setattr(Model, "load", lambda path: model)
    return [np.full((6, 8, 3), shade, np.uint8) for shade in range(3)]


def test_segmenter_score_reads_255_as_in_training(constant_model):
    images, labels = constant_model, [make_stripes(0, 255)] * 3
    segmenter = o2p.Segmenter(class_names=["background", "road"], n_jobs=1).fit(X=images, y=labels)
    assert segmenter.score(X=images, y=labels) == o2p.Segmenter.load("model.h5").score(images, labels) == 0.25
    assert [mask.shape for mask in segmenter.predict(np.array(images))] == [(6, 8)] * 3
    segmenter = o2p.Segmenter(n_jobs=1).fit(images, [make_stripes(0, 2)] * 3)
    with pytest.raises(o2p.O2PError, match=r"only 0 and 255.*class_of_255"):
        segmenter.score(images, labels)


def test_cross_validation_counts_a_class_that_the_training_fold_lacks(constant_model):
    labels = [make_stripes(0, 1), make_stripes(0, 1), make_stripes(0, 2)]
    assert cross_val_score(o2p.Segmenter(n_jobs=1), constant_model, labels, cv=3).tolist() == [0.25] * 3


def test_array_records_keeps_large_instance_ids_distinct():
    instances = np.array([0, 3_226_956, 3_226_956 + 2**32, 2**40])[make_stripes(0, 1, 2, 3)]
    labels = Image.fromarray(make_stripes(0, 1, 1, 1))
    labels.putpalette(bytes([*WHITE, *RED]))
    (record,), _ = build_image_records(iterate_records([make_stripes(0, 0, 0, 0)], [labels], [instances]))
    truth = replace(record, class_count=2).read_ground_truth()
    np.testing.assert_array_equal(truth.instances, make_stripes(0, 1, 2, 3))


@pytest.mark.parametrize("mode", ["P", "CMYK", "LA", "1", "I;16"])
def test_to_rgb_array_reads_a_pillow_image_as_its_file(tmp_path, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8))
    image = image.convert("L" if mode == "I;16" else "RGB").convert(mode)
    image.save(tmp_path / "x.tif")
    np.testing.assert_array_equal(to_rgb_array(image), read_image(tmp_path / "x.tif"))


def test_score_accepts_predicted_void_only_in_o2p_outputs(tmp_path):
    save_image(tmp_path / "truth/a.png", make_stripes(0, 1, 1))
    with stage_outputs(tmp_path / "predicted") as directory:
        write_labels(directory / "a.png", make_stripes(0, 1, 255))
    assert get_scores(tmp_path)["mean"] == 100
    (tmp_path / "predicted").rename(tmp_path / "original")
    write_labels(tmp_path / "predicted/a.png", make_stripes(0, 1, 255))
    with pytest.raises(o2p.O2PError, match="label 255"):
        get_scores(tmp_path)
