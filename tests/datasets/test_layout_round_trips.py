"""Seeded random datasets, written in each layout and encoding, are read back with the same labels."""

import base64
import json

import numpy as np
import pytest
from custom_datasets import load_dataset, make_stripes, save_image, write_stripes
from PIL import Image, ImageFilter

from o2p import O2PError
from o2p.commands.score import score_directories
from o2p.datasets.class_table import restore_class_table
from o2p.io.images import encode_image, write_labels
from o2p.serialization.label_format import decode_label_format, encode_label_format

NAMES = ("background", "cat", "dog")
SHAPE = (32, 48)


def generate_samples(seed, count=5):
    """Return (image, labels, boxes) triples: a box (left, top, right, bottom) per class, in its own half."""
    rng, samples = np.random.default_rng(seed), []
    for _ in range(count):
        labels, boxes = np.zeros(SHAPE, np.uint8), []
        for index in (1, 2):
            left, top = int(rng.integers(1, 8)) + 24 * (index - 1), int(rng.integers(1, 12))
            boxes.append((left, top, left + int(rng.integers(10, 16)), top + int(rng.integers(10, 18))))
            labels[top : boxes[-1][3], left : boxes[-1][2]] = index
        samples.append((rng.integers(0, 256, (*SHAPE, 3), np.uint8), labels, boxes))
    return samples


def assert_labels_equal(splits, expected_by_image):
    records = splits.train + splits.test
    assert sorted(record.image for record in records) == sorted(expected_by_image)
    for record in records:
        np.testing.assert_array_equal(record.read_ground_truth().labels, expected_by_image[record.image])


def write_pairs(root, image_template, mask_template, seed=0, encode=np.asarray):
    """Write 3 training and 2 test samples, whose numbers `n` overlap, and return their labels by image path."""
    expected = {}
    for index, (image, labels, _) in enumerate(generate_samples(seed)):
        fields = {"split": "train" if index < 3 else "val", "n": index % 3, "i": index}
        save_image(path := root / image_template.format(**fields), image)
        save_image(root / mask_template.format(**fields), encode(labels))
        expected[path] = labels
    return expected


LAYOUTS = [
    ("img/{i}.jpg", "gt/{i}.png"),
    ("A/{i}.png", "B/{i}.png"),
    ("A/{split}/{n}.png", "B/{split}/{n}.png"),
    ("{split}/{n}.png", "{split}annot/{n}.png"),
    ("{split}_images/{n}.jpg", "{split}_masks/{n}_mask.gif"),
    ("img_dir/{split}/{n}.jpg", "ann_dir/{split}/{n}.png"),
    ("x{i}.jpg", "x{i}.png"),
    ("data/x{i}.png", "data/x{i}_L.png"),
    ("images/x{i}.jpg", "images/x{i}_mask.png"),
    ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
    ("img_{i}.tif", "mask_{i}.tif"),
    ("raw/image{i:03}.png", "labels/label{i:03}.png"),
    ("{split}/images/{i}_{split}.tif", "{split}/1st_manual/{i}_manual1.gif"),
    ("ISIC_Training_Input/ISIC_{i}.jpg", "ISIC_Training_GroundTruth/ISIC_{i}_segmentation.png"),
    ("set é/Tile {i}/images/part.jpg", "set é/Tile {i}/masks/part.png"),
    ("case{i}/image.png", "case{i}/mask.png"),
    ("images/{i}.jpg", "annotations/trimaps/{i}.png"),
    ("imagesTr/case_{i}_0000.png", "labelsTr/case_{i}.png"),
    ("JPEGImages/{i}.jpg", "SegmentationClass/{i}.png"),
]


@pytest.mark.parametrize(("image_template", "mask_template"), LAYOUTS)
def test_pairing_reads_layout(tmp_path, image_template, mask_template):
    expected = write_pairs(tmp_path, image_template, mask_template, seed=len(mask_template))
    splits, notes = load_dataset(tmp_path)
    assert_labels_equal(splits, expected)
    assert notes.startswith("Paired 5 images")
    if "{split}" in image_template:
        assert ["val" in str(record.image.relative_to(tmp_path)) for record in splits.test] == [True, True]


def test_ambiguous_pairing_error_gives_working_settings(tmp_path):
    first = write_pairs(tmp_path, "images/{i}_image.png", "annotations/{i}_annotation.png")
    write_pairs(tmp_path, "images/{i}_image.png", "masks/{i}_mask.png", encode=lambda labels: labels > 0)
    with pytest.raises(O2PError, match="2 sets of masks") as error:
        load_dataset(tmp_path)
    patterns = str(error.value).split("'")[1::2]
    assert_labels_equal(load_dataset(tmp_path, masks=patterns[0])[0], first)
    second = {path: np.minimum(labels, 1) for path, labels in first.items()}
    assert_labels_equal(load_dataset(tmp_path, masks=patterns[1], images=str(tmp_path / "images"))[0], second)
    with pytest.raises(O2PError, match=r"data\.masks is nothing/\*"):
        load_dataset(tmp_path, masks="nothing/*")


def test_ambiguous_images_error_gives_working_settings(tmp_path):
    write_pairs(tmp_path, "infrared/{i}.png", "labels/{i}.png", seed=1)
    expected = write_pairs(tmp_path, "visible/{i}.png", "labels/{i}.png")
    with pytest.raises(O2PError, match=r"data\.images='infrared/\*\.png' or data\.images='visible/\*\.png'"):
        load_dataset(tmp_path)
    assert_labels_equal(load_dataset(tmp_path, images="visible/*.png")[0], expected)


@pytest.mark.parametrize("template", ["masks/{name}/{{i}}.png", "masks/{{i}}_{name}.png", "{name}_masks/{{i}}.png"])
@pytest.mark.parametrize("names", [None, list(NAMES)])
def test_class_masks_are_merged(tmp_path, template, names):
    for index in (1, 2):
        mask_template = template.format(name=NAMES[index])
        expected = write_pairs(tmp_path, "images/{i}.png", mask_template, encode=lambda x, i=index: x == i)
    splits, _ = load_dataset(tmp_path, classes=names)
    assert splits.class_names == NAMES
    assert_labels_equal(splits, expected)


def map_labels(*codes, dtype=np.uint8):
    return lambda labels: np.array(codes, dtype)[labels]


def quantize_colours(labels):
    """Each file gets its own palette order."""
    order = np.random.default_rng(int(labels.sum())).permutation(3)
    image = Image.fromarray(order.astype(np.uint8)[labels])
    image.putpalette(COLOURS(np.argsort(order)).tobytes())
    return image


COLOURS = map_labels((0, 0, 0), (250, 10, 20), (5, 200, 90))
ENCODINGS = [
    (map_labels(7, 1, 4), "classes.txt", "1 cat\n4 dog\n7 background"),
    (map_labels(0, 255, 128), "classes.txt", "0: background\n255: cat\n128: dog"),
    (map_labels(0, 1000, 40000, dtype=np.uint16), "classes.txt", "background\ncat\ndog"),
    (map_labels(0, 1, 2), "_classes.csv", "Pixel Value, Class\n0, background\n1, cat\n2, dog"),
    (map_labels(0, 1, 2), "classes.csv", "name;id\nbackground;0\ncat;1\ndog;2"),
    (map_labels(0, 1, 2), "classes.csv", 'Title,\n"id","name"\n"0","background",\n,\n1.0,cat,checked\n2,dog'),
    (map_labels(0, 1, 2), "labelmap.txt", "background:0,0,0::\ncat:250,10,20::\ndog:5,200,90::"),
    (map_labels([0] * 3, [1] * 3, [2] * 3), "classes.txt", "background\ncat\ndog"),
    (map_labels([0] * 3, [64] * 3, [128] * 3), "classes.txt", "64 cat\n128 dog"),
    (COLOURS, "classes.txt", "#FA0A14 cat\n#05c85a dog"),
    (COLOURS, "labelmap.txt", "# label:color_rgb:parts:actions\ndog:5,200,90::\ncat:250,10,20::\nbackground:0,0,0::"),
    (COLOURS, "class_dict.csv", "name,r,g,b\ncat,250,10,20\ndog, 5, 200, 90\nbackground,0,0,0"),
    (COLOURS, "label_colors.txt", "0 0 0\tbackground\n250 10 20\tcat\n5 200 90\tdog"),
    (quantize_colours, "classes.txt", "#000000 background\n#fa0a14 cat\n#05c85a dog"),
    (map_labels((9, 9, 9, 0), (250, 10, 20, 255), (5, 200, 90, 255)), "classes.txt", "#fa0a14 cat\n#05c85a dog"),
    (
        map_labels((255, 255, 255), (0, 0, 0), (0, 0, 255)),
        "classes.txt",
        "cat #000000\ndog #0000ff\nbackground #ffffff",
    ),
]


@pytest.mark.parametrize(("encode", "file_name", "text"), ENCODINGS)
def test_class_table_round_trips(tmp_path, encode, file_name, text):
    root = tmp_path / "set"
    expected = write_pairs(root, "images/{i}.png", "masks/{i}.png", len(text), encode)
    (root / file_name).write_text(text)
    splits, _ = load_dataset(root)
    assert splits.class_names[0] == "background"
    label_format = decode_label_format(encode_label_format(splits.label_format), len(splits.class_names))
    stored_table = restore_class_table(splits.class_names, label_format)
    for record in splits.train + splits.test:
        labels, path = record.read_ground_truth().labels, tmp_path / f"predicted/{record.id}.png"
        np.testing.assert_array_equal(np.array(splits.class_names)[labels], np.array(NAMES)[expected[record.image]])
        save_image(path, label_format.encode_image(labels)) if label_format else write_labels(path, labels)
        np.testing.assert_array_equal(stored_table.encoding.read_mask(path), labels)
        written, original = Image.open(path), Image.open(record.labels)
        if original.mode in ("L", "I;16") or written.mode == original.mode:
            np.testing.assert_array_equal(written, original)
    frame = score_directories(tmp_path / "predicted", root / "masks").frame
    assert frame.set_index("class")["IoU"].to_dict() == dict.fromkeys([*NAMES, "mean"], 100)


@pytest.mark.parametrize(
    ("values", "settings", "names", "indices"),
    [
        ((0, 1, 2), {"classes": ["sky", "road"], "void": 2}, ("sky", "road"), (0, 1, 255)),
        ((0, 1, 2), {"classes": ["sky", "road", "__ignore__"]}, ("sky", "road"), (0, 1, 255)),
        ((0, 1, 2), {"classes": ["sky", "road", "2 void"]}, ("sky", "road"), (0, 1, 255)),
        ((0, 1, 2), {"classes": ["sky", "road"], "void": 0}, ("sky", "road"), (255, 0, 1)),
        ((0, 1, 2), {"classes": ["0 unlabelled", "1 sky", "2 road"]}, ("sky", "road"), (255, 0, 1)),
        ((1, 2), {"classes": ["sky", "road"]}, ("sky", "road"), (0, 1)),
        ((1, 2), {}, ("1", "2"), (0, 1)),
        ((0, 1, 2), {"classes": ["background", "1 euro", "2 euro"]}, None, (0, 1, 2)),
        ((0, 255), {"classes": ["0 road", "255 background"]}, ("background", "road"), (1, 0)),
    ],
)
def test_class_table_obeys_void_and_background(tmp_path, values, settings, names, indices):
    splits, _ = load_dataset(write_stripes(tmp_path, labels=values), **settings)
    assert splits.class_names == (names or tuple(settings["classes"]))
    labels = splits.train[0].read_ground_truth().labels
    np.testing.assert_array_equal(labels, make_stripes(*indices))
    if splits.label_format:
        np.testing.assert_array_equal(splits.label_format.encode_values(labels), make_stripes(*values))


def blur_mask(labels):
    return Image.fromarray(np.uint8(255) * (labels > 0)).filter(ImageFilter.GaussianBlur(0.7))


@pytest.mark.parametrize(
    ("encode", "suffix"),
    [
        (map_labels(0, 255, 255), "jpg"),
        (map_labels((0, 0, 0), (255, 0, 0), (255, 0, 0)), "jpg"),
        (blur_mask, "png"),
        (map_labels((0, 0, 0, 0), (0, 0, 0, 255), (0, 0, 0, 255)), "png"),
        (map_labels((255, 0), (255, 255), (255, 255)), "png"),
    ],
)
def test_two_tone_masks_give_two_classes(tmp_path, encode, suffix):
    expected = write_pairs(tmp_path, "images/{i}.png", f"masks/{{i}}.{suffix}", encode=encode)
    splits, _ = load_dataset(tmp_path, classes=["background", "thing"])
    for record in splits.train + splits.test:
        assert np.mean(record.read_ground_truth().labels != (expected[record.image] > 0)) < 0.01


def test_noisy_masks_with_three_tones_need_a_class_list(tmp_path):
    expected = write_pairs(tmp_path, "images/{i}.png", "masks/{i}.jpg", encode=map_labels(0, 128, 255))
    with pytest.raises(O2PError, match=r"JPEG changes.*list each class's colour"):
        load_dataset(tmp_path)
    splits, _ = load_dataset(tmp_path, classes=["128 cat", "255 dog"])
    assert_labels_equal(splits, expected)


@pytest.mark.parametrize(
    ("encode", "names", "cause"),
    [
        (COLOURS, ["#fa0a14 cat"], "the colour #05c85a, which no class has"),
        (COLOURS, ["#fa0a14 cat", "dog"], "gives no colour for dog"),
        (COLOURS, ["#fa0a14 cat", "#fa0a14 dog"], "#fa0a14 twice"),
        (map_labels((9, 9, 200), (250, 10, 20), (5, 200, 90)), ["a", "b", "c"], "which class each mask colour is"),
        (np.asarray, ["0 background", "1 cat"], "holds the label 2, which data.classes lacks"),
    ],
)
def test_class_table_rejects_incomplete_list(tmp_path, encode, names, cause):
    write_pairs(tmp_path, "images/{i}.png", "masks/{i}.png", encode=encode)
    with pytest.raises(O2PError, match=cause):
        load_dataset(tmp_path, classes=names)


def list_corners(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


@pytest.mark.parametrize("shape_type", ["polygon", "rectangle", "mask"])
def test_labelme_round_trips(tmp_path, shape_type):
    expected = {}
    for index, (image, labels, boxes) in enumerate(generate_samples(len(shape_type))):
        save_image(path := tmp_path / f"{index}.jpg", image)
        shapes = [{"label": "eye", "points": [[1, 1]], "shape_type": "point"}]
        for name, box in zip(NAMES[1:], boxes, strict=True):
            png = encode_image(Image.new("1", (box[2] - box[0], box[3] - box[1]), 1), "PNG")
            points = list_corners(box)[:: 1 if shape_type == "polygon" else 2]
            shapes.append(
                {"label": name, "points": points, "shape_type": shape_type, "mask": base64.b64encode(png).decode()}
            )
        document = {"shapes": shapes, "imagePath": "..\\old\\name.jpg", "imageHeight": 32, "imageWidth": 48}
        path.with_suffix(".json").write_text(json.dumps(document))
        expected[path] = labels
    splits, notes = load_dataset(tmp_path)
    assert splits.class_names == NAMES
    assert "5 labelme shapes are points or lines" in notes
    assert_labels_equal(splits, expected)


@pytest.mark.parametrize(
    ("directory", "file_name", "text"),
    [
        ("{kind}/{split}", "data.yaml", "names:\n  0: cat\n  1: dog"),
        ("{split}/{kind}", "data.yaml", "names: [cat, dog]"),
        ("{split}", "classes.txt", "cat\ndog"),
    ],
)
def test_yolo_round_trips(tmp_path, directory, file_name, text):
    expected = {}
    for index, (image, labels, boxes) in enumerate(generate_samples(len(text))):
        split = "train" if index < 3 else "val"
        save_image(path := tmp_path / directory.format(kind="images", split=split) / f"{index}.png", image)
        label_path = tmp_path / directory.format(kind="labels", split=split) / f"{index}.txt"
        label_path.parent.mkdir(parents=True, exist_ok=True)
        rows = [[number, *(np.array(list_corners(box)) / SHAPE[::-1]).ravel()] for number, box in enumerate(boxes)]
        if index:  # an image without a file has no object
            label_path.write_text("\n".join(" ".join(map(str, row)) for row in rows))
        expected[path] = labels * bool(index)
    (tmp_path / file_name).write_text(text)
    splits, _ = load_dataset(tmp_path)
    assert (splits.class_names, len(splits.test)) == (NAMES, 2)
    assert_labels_equal(splits, expected)
    label_path.write_text("0 12 4 30 4 30 20")
    with pytest.raises(O2PError, match=r"4\.txt, object 1: is not valid YOLO.*from 0 to 1"):
        load_dataset(tmp_path)


def test_split_document_matches_numbers(tmp_path):
    write_pairs(tmp_path, "images/{i:03}_image.png", "annotations/{i:03}_annotation.png")
    (tmp_path / "train_test_split.yaml").write_text("train: [0, 2, 4]\ntest: [1, 003_image]")
    assert [record.id for record in load_dataset(tmp_path)[0].test] == ["001", "003"]


def test_masks_grouped_by_class_keep_their_values(tmp_path):
    write_stripes(tmp_path, "abc", masks=False)
    masks = {"cat/a": (0, 1, 1), "cat/b": (0, 1, 2), "dog/c": (0, 2, 255)}
    for name, values in masks.items():
        save_image(tmp_path / f"masks/{name}.png", make_stripes(*values))
    splits, _ = load_dataset(tmp_path, classes=list(NAMES), holdout=0)
    assert [tuple(record.read_ground_truth().labels[0, ::4]) for record in splits.train] == list(masks.values())
