"""How a user's own directory or COCO export is read_splits, up to the check of every file."""

import json
import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from custom_datasets import encode_rle, load_dataset, make_stripes, save_image, write_stripes
from PIL import Image

from o2p import O2PError
from o2p.io.images import PALETTE


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


@pytest.fixture
def read_splits(root, tmp_path):
    def call(**settings):
        splits, call.notes = load_dataset(**{"root": root, "workdir": tmp_path / "work", **settings})
        return splits

    return call


def join_ids(splits):
    return [" ".join(record.id for record in side) for side in (splits.train, splits.test)]


def index_records(splits):
    return {record.id: record for record in splits.train + splits.test}


def write_lists(root, **texts):
    for name, text in texts.items():
        (root / f"{name}.txt").write_bytes(text.encode())


def test_holdout_is_seeded_and_stable(root, read_splits):
    write_stripes(root, "abcdefghij")
    first = read_splits()
    assert (len(first.train), len(first.test)) == (8, 2) and len(index_records(first)) == 10
    assert join_ids(read_splits()) == join_ids(first) != join_ids(read_splits(seed=1))
    assert len(read_splits(holdout=0.5).test) == 5 and not read_splits(holdout=0).test
    write_stripes(root, "k")
    assert {record.id for record in read_splits().test} - {"k"} <= {record.id for record in first.test}


@pytest.mark.parametrize(
    ("lists", "expected", "expected_note"),
    [
        ({"train": "a\nb\nc", "test": "d"}, ["a b c", "d"], "1 images are in neither split, and were left out: e"),
        ({"train": "a\nb", "val": "c", "test": "d\ne"}, ["a b", "d e"], "left out: c"),
        ({"train": "a\nb\nc"}, ["a b c", "d e"], ""),
        ({"Val": "\ufeffA.JPG \r\n\r\n# two\r\nC:\\set\\images\\b.jpg masks\\b.png"}, ["c d e", "a b"], ""),
        ({"test": '"a.jpg","a.png"\nb.jpg,b.png'}, ["c d e", "a b"], ""),
        ({"train": "a\nb\nc\nd", "test": "d\ne"}, ["a b c", "d e"], "1 training images are also in the test split"),
    ],
)
def test_split_lists_select_images(root, read_splits, lists, expected, expected_note):
    write_lists(write_stripes(root), **lists)
    assert join_ids(read_splits()) == expected and expected_note in read_splits.notes


def test_holdout_applies_to_a_complete_training_list(root, read_splits):
    write_lists(write_stripes(root), train="a\nb\nc\nd\ne")
    splits = read_splits()
    assert (len(splits.train), len(splits.test), len(index_records(splits))) == (4, 1, 5)


def test_named_split_lists_exclude_duplicate_images(root, read_splits):
    write_lists(write_stripes(root), first="a\nb\nc", second="d\ne")
    shutil.copy(root / "images/a.jpg", root / "images/e.jpg")
    assert (
        join_ids(read_splits(train="first", test="second")) == ["b c", "d e"]
        and "1 training images are also" in read_splits.notes
    )
    with pytest.raises(O2PError, match=r"no list third\.txt.*data\.test"):
        read_splits(test="third")


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_split_directories_select_images(root, read_splits, tmp_path, layout):
    for split, names in {"train": "abc", "valid": "de"}.items():
        for kind in ("images", "masks"):
            shutil.copytree(write_stripes(tmp_path / split, names) / kind, root / layout.format(kind=kind, split=split))
    assert join_ids(read_splits()) == ["train/a train/b train/c", "valid/d valid/e"]


def test_pairing_distinguishes_equal_stems_by_subdirectory(root, read_splits):
    write_lists(write_stripes(root, ["p/x", "q/x", "p/y", "z"]), test="/data/images/q/x.jpg\ny")
    splits = read_splits()
    assert join_ids(splits) == ["p/x z", "q/x p/y"] and splits.test[0].labels == root / "masks/q/x.png"
    write_lists(root, test="x")
    with pytest.raises(O2PError, match="lists x, which fits p/x, q/x"):
        read_splits()
    (root / "masks/q/x.png").rename(root / "masks/x.png")
    with pytest.raises(O2PError, match=r"x\.png: fits the images images/p/x.jpg, images/q/x.jpg"):
        read_splits()


def test_pairing_accepts_mixed_names_and_extensions(root, read_splits):
    write_stripes(root, ["a", "b", "deep/c", "d", "é 1.v2", "f", "2007_f"], masks=False)
    names = ["a.PNG", "B.bmp", "c.tif", "d_mask.png", unicodedata.normalize("NFD", "é 1.v2.png"), "f.jpg.png"]
    for name in [*names, "2007_f.pgm", "stray.png", ".ipynb_checkpoints/a.png", "a.jpg"]:
        save_image(root / "masks" / name, make_stripes(0, 1, 2))
    write_stripes(root, ["unlabelled"], masks=False)
    for name in ("images/.DS_Store", "images/._a.jpg", "masks/._a.png", "images/Thumbs.db", "images/a.json"):
        (root / name).write_text("junk")
    (root / "masks").rename(root / "Masks")
    found = index_records(read_splits())
    assert sorted(found) == ["2007_f", "a", "b", "d", "deep/c", "f", "é 1.v2"]
    assert all(np.array_equal(record.read_ground_truth().labels, make_stripes(0, 1, 2)) for record in found.values())
    assert (
        "1 images have no mask, and were left out: unlabelled" in read_splits.notes
        and "Masks/stray.png" in read_splits.notes
    )


def make_palette_image(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(bytes(colours))
    return image


def test_mask_encoding_accepts_mixed_modes(root, read_splits):
    write_stripes(root, labels=(0, 1, 2, 255))
    labels = make_stripes(0, 1, 2, 255)
    save_image(root / "masks/a.png", make_palette_image(labels, PALETTE))
    save_image(root / "masks/b.png", PALETTE[labels])
    save_image(root / "masks/c.png", labels.astype(np.uint16))
    assert all(
        np.array_equal(record.read_ground_truth().labels, labels) for record in index_records(read_splits()).values()
    )
    assert "255 in the masks is void" in read_splits.notes


def mix_bit_depths(root):
    save_image(root / "masks/a.png", make_stripes(0, 1, 1).astype(bool))
    save_image(root / "masks/b.png", make_stripes(0, 255, 2))


def smooth_masks(root):
    for path in root.glob("masks/*"):
        save_image(path, Image.fromarray(make_stripes(0, 3, 20)[:, 2:10:2]).resize((12, 6), Image.Resampling.LANCZOS))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda root: save_image(root / "images/a.png", make_stripes(0, 1, 2)), "are two images for the id a"),
        (lambda root: save_image(root / "masks/a.bmp", make_stripes(0, 1, 2)), "are two masks for the id a"),
        (lambda root: (root / "masks/a.png").rename(root / "masks/a.jpg"), r"a\.jpg: JPEG changes"),
        (lambda root: [path.rename(path.with_stem("m" + path.stem)) for path in root.glob("masks/?.png")], "no mask"),
        (lambda root: shutil.rmtree(root / "images"), "images: holds no images"),
        (lambda root: shutil.rmtree(root / "masks"), "neither masks/"),
        (
            lambda root: (
                save_image(root / "masks/a.png", np.full((6, 12), 300, np.uint16)),
                write_lists(root, classes="background\ncat\ndog"),
            ),
            r"a\.png: holds the label 300",
        ),
        (
            lambda root: save_image(root / "masks/a.png", np.full((6, 12, 3), (9, 8, 7), np.uint8)),
            r"a\.png: the colour #090807",
        ),
        (lambda root: save_image(root / "masks/a.png", make_stripes(0, 1, 2).T), r"a\.png: is 6 x 12.*EXIF"),
        (lambda root: write_lists(root, classes="cat\ndog"), "`0 background, 1 cat, 2 dog` and as `0 cat, 1 dog, 2 __"),
        (mix_bit_depths, r"#ffffff is label \d+ here and \d+ in .*\.png"),
        (smooth_masks, "thin fringes"),
        (lambda root: write_lists(root, train="id\n"), r"train\.txt: names none of the images"),
        (lambda root: write_lists(root, test="a\nb\nc\nd"), "training needs 2"),
        (lambda root: write_lists(root, classes="background\ncat"), r"label 2, but .*classes\.txt has 2 names"),
        (lambda root: write_lists(root, classes="cat\nbackground\ndog"), "put it first"),
        (lambda root: write_lists(root, classes="background\ncat\ncat"), "has cat twice"),
        (lambda root: write_lists(root, classes="\n"), "names no classes"),
        (lambda root: write_lists(root, classes="\n".join(f"c{n}" for n in range(256))), "the limit is 254"),
    ],
)
def test_invalid_dataset_raises_one_line_error(root, read_splits, corrupt, cause):
    corrupt(write_stripes(root))
    with pytest.raises(O2PError, match=cause) as error:
        read_splits()
    assert len(str(error.value).splitlines()) == 1


def test_file_check_reports_all_invalid_files(root, read_splits):
    write_lists(write_stripes(root), train="a\nb\nc\nd\ne")
    (root / "images/a.jpg").unlink()
    (root / "masks/b.png").unlink()
    for name in ("images/c.jpg", "masks/d.png"):
        (root / name).write_bytes((root / name).read_bytes()[:45])
    with pytest.raises(O2PError) as error:
        read_splits()
    named = sorted(Path(line.partition(": ")[0]).name for line in str(error.value).splitlines())
    assert named == ["a.jpg", "b.png", "c.jpg", "d.png"]


def test_test_split_may_be_unlabelled(root, read_splits):
    write_lists(write_stripes(write_stripes(root), "xy", masks=False), test="x\ny")
    splits = read_splits()
    assert join_ids(splits) == ["a b c d e", "x y"] and not splits.has_test_labels


@pytest.mark.parametrize(
    ("labels", "text", "classes", "expected_note"),
    [
        ((0, 1, 2), None, "background|1|2", ""),
        ((0, 2, 5), None, "background||2|||5", ""),
        ((1, 2), "background\ncat\ndog", "background|cat|dog", "No mask holds 0"),
        ((0, 1, 2), "\ufeffbackground \r\n\r\ncat\r\ndog, big\r\n", "background|cat|dog, big", ""),
        ((0, 1), "cat", "background|cat", "No name is given for the background"),
        ((0, 1, 2), "sky\ncat\ndog", "sky|cat|dog", "sky is taken as the name of label 0"),
        ((0, 1, 2), "__ignore__\n_background_\ncat\ndog\nyak", "_background_|cat|dog|yak", ""),
        ((0, 1, 4), "background\ncat\ndog", "background|cat|||dog", "1 is cat, 4 is dog"),
        ((0, 1, 3), "3: dog\n1: cat\n255: void", "background|cat||dog", ""),
        ((0, 255), "background\nroad", "background|road", "255 is read as class 1"),
        ((0, 255), "road", "background|road", "255 is read as class 1"),
    ],
)
def test_class_list_names_mask_values(root, read_splits, labels, text, classes, expected_note):
    write_stripes(root, labels=labels)
    write_lists(root, **{"classes": text} if text else {})
    splits = read_splits()
    assert "|".join(splits.class_names) == classes and expected_note in read_splits.notes
    assert splits.train[0].read_ground_truth().class_ids.tolist() == [label % 254 for label in labels if label]


def test_class_of_255_makes_255_a_class(root, read_splits):
    write_stripes(root, labels=(0, 255))
    with pytest.raises(O2PError, match=r"only 0 and 255.*data\.class_of_255=1"):
        read_splits(classes=["background", "a", "b"])
    assert read_splits().class_names == read_splits(class_of_255=1).class_names == ("background", "1")
    write_lists(write_stripes(root, labels=(0, 128, 255)), classes="background\nhalf\nfull")
    splits = read_splits(class_of_255=1)
    assert [splits.class_names[label] for label in splits.train[0].read_ground_truth().labels[0, ::4]] == [
        "background",
        "half",
        "full",
    ]


def test_class_table_accepts_255_classes(root, read_splits):
    write_stripes(root, "abc", labels=range(255))
    assert len(read_splits().class_names) == 255


def test_instance_masks_separate_adjacent_objects(root, read_splits):
    write_stripes(root, labels=(0, 1, 1))
    save_image(root / "instances/a.png", make_stripes(0, 1, 2).astype(np.uint16) * 1000)
    found = index_records(read_splits(holdout=0))
    assert [len(found[name].read_ground_truth().class_ids) for name in "ab"] == [2, 1]
    assert "4 training images have no instance masks" in read_splits.notes


def test_masks_align_with_exif_transposed_image(root, read_splits):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(write_stripes(root) / "images/a.jpg", np.rot90(make_stripes(0, 100, 200)), exif=exif, quality=100)
    image, truth = index_records(read_splits())["a"].read_working_pair()
    np.testing.assert_array_equal(np.rint(image[..., 0] / 100), truth.labels)


def test_dry_run_writes_no_file(root, read_splits, tmp_path):
    write_stripes(root)
    assert len(read_splits(dry_run=True).class_names) == 3 and not (tmp_path / "work").exists()


CAT = [[4, 0, 8, 0, 8, 6, 4, 6]]  # the middle stripe
DOG = make_stripes(0, 0, 1)


def build_coco(names="abcde", file_name="{}.jpg", cat=7, dog=30):
    images = [{"id": n, "file_name": file_name.format(name), "width": 12, "height": 6} for n, name in enumerate(names)]
    annotations = [
        {"image_id": image["id"], "category_id": category, "segmentation": outline}
        for image in images
        for category, outline in ((cat, CAT), (dog, encode_rle(DOG)))
    ]
    categories = [{"id": dog, "name": "dog"}, {"id": cat, "name": "cat"}]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding="utf-8-sig")


@pytest.fixture
def read_coco(root, read_splits):
    """Reads an export whose first annotation, a cat in image a, is changed."""
    write_stripes(root, masks=False)

    def call(document=None, data=(), **changes):
        document = document or build_coco()
        document["annotations"][0].update(changes)
        write_json(root / "annotations/instances_default.json", document)
        return read_splits(**dict(data))

    return call


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (0, 1, 2)),
        ({"segmentation": CAT[0]}, (0, 1, 2)),
        ({"segmentation": [[1, 1, 2, 2], *CAT]}, (0, 1, 2)),
        ({"segmentation": {"size": [6, 12], "counts": [24, 24, 24]}}, (0, 1, 2)),
        ({"image_id": "0", "category_id": "7"}, (0, 1, 2)),
        ({"segmentation": [[-3, -3, 20, -3, 20, 9, -3, 9]]}, (1, 1, 2)),
        ({"segmentation": encode_rle(make_stripes(0, 1, 1)), "iscrowd": 1}, (0, 255, 2)),
        ({"segmentation": [], "bbox": [4, 0, 8, 6]}, (0, 255, 2)),
    ],
)
def test_coco_annotations_are_rasterized(read_coco, capfd, changes, expected):
    splits = read_coco(**changes)
    assert splits.class_names == ("background", "cat", "dog") and not capfd.readouterr().out
    np.testing.assert_array_equal(index_records(splits)["a"].read_ground_truth().labels, make_stripes(*expected))


def test_coco_smaller_object_is_on_top(read_coco, read_splits):
    document = build_coco()
    document["annotations"].append({"image_id": 0, "category_id": 7, "segmentation": encode_rle(make_stripes(1, 1, 1))})
    truth = index_records(read_coco(document))["a"].read_ground_truth()
    assert (
        truth.labels[0, ::4].tolist() == [1, 1, 2] and len(truth.class_ids) == 3 and "instance" not in read_splits.notes
    )


@pytest.mark.parametrize("file_name", ["images/{}.jpg", "..\\images\\{}.JPG", "/home/me/upload/1/{}.jpg"])
def test_coco_accepts_foreign_paths_and_category_0(read_coco, file_name):
    splits = read_coco(build_coco(file_name=file_name, cat=0, dog=1))
    assert sorted(index_records(splits)) == list("abcde") and splits.class_names == ("background", "cat", "dog")
    np.testing.assert_array_equal(splits.train[0].read_ground_truth().labels, make_stripes(0, 1, 2))


def test_coco_names_choose_the_categories(read_coco, read_splits):
    document = build_coco()
    document["categories"] += [{"id": 0, "name": "_background_"}, {"id": 99, "name": "yak"}]
    assert read_coco(document).class_names == ("background", "cat", "dog", "yak")
    splits = read_coco(document, {"classes": ["background", "dog"]})
    assert (
        splits.train[0].read_ground_truth().labels[0, ::4].tolist() == [0, 0, 1]
        and "background: cat, yak" in read_splits.notes
    )
    with pytest.raises(O2PError, match="dgo is no category"):
        read_coco(document, {"classes": ["background", "dgo"]})


def test_coco_accepts_images_without_annotations_or_sizes(read_coco, read_splits):
    document = build_coco()
    del document["annotations"][-2:], document["images"][0]["width"]
    found = index_records(read_coco(document))
    assert not found["e"].read_ground_truth().labels.any() and "count as all background: e" in read_splits.notes
    np.testing.assert_array_equal(found["a"].read_ground_truth().labels, make_stripes(0, 1, 2))


@pytest.mark.parametrize(
    ("images", "file"), [("{}", "{}/_annotations.coco.json"), ("{}2017", "annotations/instances_{}2017.json")]
)
def test_coco_files_define_splits(root, read_splits, tmp_path, images, file):
    for seed, (split, numbers) in enumerate({"train": (1, 2), "valid": (2, 1)}.items()):
        for name in "ab":
            save_image(root / images.format(split) / f"{name}.jpg", make_stripes(0, 100 * seed, ord(name)))
        document = build_coco("ab", cat=numbers[0], dog=numbers[1])
        document["categories"].append({"id": 0, "name": "pets"})
        document["categories"][0]["supercategory"] = "pets"
        write_json(root / file.format(split), document)
    splits = read_splits()
    assert len(splits.class_names) == 3 and [len(splits.train), len(splits.test)] == [2, 2]
    for record in splits.test:
        assert record.image.parent.name.startswith("valid")
        assert [splits.class_names[label] for label in record.read_ground_truth().labels[0, 4::4]] == ["cat", "dog"]


def test_coco_rejects_conflicting_files(read_coco, root, read_splits):
    write_json(root / "old.json", build_coco(cat=30, dog=7) | {"annotations": []})
    with pytest.raises(O2PError, match=r"describes a again.*data\.annotations"):
        read_coco()
    assert len(read_splits(annotations=str(root / "annotations/instances_default.json")).train) == 4


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"category_id": 5}, "annotation 1: .*category_id 5 is not defined"),
        ({"image_id": 50}, "image_id 50 is not defined"),
        ({"segmentation": [[0, 0, 5, 0, 5, 5, 0]]}, r"of a\.jpg: is not valid COCO"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ({"segmentation": [[0, 0, 0.5, 0, 0.5, 0.5]]}, "not fractions"),
        ({"segmentation": encode_rle(DOG.T)}, r"size is \(12, 6\)"),
        ({"segmentation": {"size": [6, 12], "counts": [24, 24]}}, "do not cover"),
        ({"segmentation": encode_rle(DOG[:3]) | {"size": [6, 12]}}, r"of a\.jpg: .*RLE"),
        ({"segmentation": encode_rle(make_stripes(0, 1, 1, 1)) | {"size": [6, 12]}}, r"of a\.jpg: .*RLE"),
        ({"segmentation": {"size": [6, 12]}}, "'counts' is missing"),
    ],
)
def test_coco_error_names_invalid_annotation(read_coco, changes, cause):
    with pytest.raises(O2PError, match=cause):
        read_coco(**changes)


@pytest.mark.parametrize("name", ["", " ", None])
def test_coco_rejects_unnamed_category(read_coco, name):
    document = build_coco()
    document["categories"][0]["name"] = name
    with pytest.raises(O2PError, match=r"category \d+ has no name"):
        read_coco(document)


def test_coco_rejects_only_crowds_or_boxes(read_coco):
    document = build_coco()
    for annotation in document["annotations"]:
        annotation.update(iscrowd=1)
    with pytest.raises(O2PError, match=r"set data\.crowd=object"):
        read_coco(document)
    assert read_coco(document, {"crowd": "object"}).train[0].read_ground_truth().class_ids.tolist() == [1, 2]
    for annotation in document["annotations"]:
        annotation.update(segmentation=[], bbox=[0, 0, 4, 4])
    with pytest.raises(O2PError, match="boxes are not enough"):
        read_coco(document)


def test_coco_reports_missing_and_mismatched_images(read_coco, root, read_splits):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(root / "images/a.jpg", make_stripes(0, 1, 2), exif=exif)
    save_image(root / "images/b.jpg", make_stripes(0, 1))
    (root / "images/c.jpg").unlink()
    with pytest.raises(O2PError) as error:
        read_coco(data={"holdout": 0})
    causes = ["a.jpg is 6 x 12; they must match once each is turned upright", "b.jpg is 8 x 6", "c.jpg: is missing"]
    assert all(cause in line for cause, line in zip(causes, str(error.value).splitlines(), strict=True))
    (root / "cut.json").write_text('{"images": [')
    with pytest.raises(O2PError, match=r"cut\.json: is not JSON"):
        read_splits()


def test_coco_paths_outside_the_root_give_safe_unique_ids(root, read_splits, tmp_path):
    file_names = ["../images/a.jpg", "../one/images/a.jpg", str(tmp_path / "two/images/b.jpg"), "x/../images/a.jpg"]
    files = [
        tmp_path / "images/a.jpg",
        tmp_path / "one/images/a.jpg",
        tmp_path / "two/images/b.jpg",
        root / "images/a.jpg",
    ]
    for shade, file in enumerate(files):
        save_image(file, make_stripes(0, 0, 50 * shade))
    (root / "x").mkdir()
    write_json(root / "coco.json", build_coco(file_names, "{}"))
    write_lists(root, test="../images/a.jpg")
    splits = read_splits()
    records = index_records(splits)
    assert sorted(record.image for record in records.values()) == sorted(files)
    assert [record.image for record in splits.test] == files[:1]
    assert not any(Path(name).is_absolute() or ".." in Path(name).parts for name in records)


def test_traversal_skips_links_to_ancestors_and_aliases(root, read_splits):
    write_stripes(root, ["a", "b", "deep/c"])
    for link, target in {"images/up": "..", "images/deep/up": "..", "images/alias": "deep", "masks/self": "."}.items():
        (root / link).symlink_to(target)
    assert join_ids(read_splits(holdout=0)) == ["a b deep/c", ""] and "left out" not in read_splits.notes


def test_traversal_names_an_unreadable_directory(root, read_splits, monkeypatch):
    write_stripes(root, ["a", "b", "locked/c"])
    scandir = os.scandir

    def deny_locked(path):  # permission bits do not restrict the superuser
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_locked)
    with pytest.raises(O2PError, match=r"images/locked: cannot be listed \(Permission denied"):
        read_splits()


def test_traversal_skips_the_cache_directory(read_splits, tmp_path):
    write_stripes(tmp_path, masks=False)
    write_json(tmp_path / "coco.json", build_coco())
    write_json(tmp_path / "work/other.json", build_coco(cat=30, dog=7) | {"annotations": []})
    assert len(index_records(read_splits(root=str(tmp_path)))) == 5


def test_image_id_of_latin1_file_name_is_encodable(root, read_splits):
    write_stripes(root, "abc")
    for name in ("images/c.jpg", "masks/c.png"):
        (root / name).rename((root / name).with_stem(os.fsdecode(b"caf\xe9")))
    assert join_ids(read_splits(holdout=0)) == ["a b café", ""]


def test_coco_download_skips_keypoints_and_captions(root, read_coco):
    keypoints = build_coco() | {"categories": [{"id": 7, "name": "cat", "keypoints": ["nose"]}]}
    keypoints["annotations"] = [{"image_id": 0, "category_id": 7, "keypoints": [0, 0, 0], "segmentation": CAT}]
    write_json(root / "annotations/person_keypoints.json", keypoints)
    write_json(root / "annotations/captions.json", {"images": [], "annotations": []})
    zero_run = {"size": [6, 12], "counts": "h000h0h0"}  # 24, 0, 0, 24, 24
    labels = index_records(read_coco(segmentation=zero_run))["a"].read_ground_truth().labels
    np.testing.assert_array_equal(labels, make_stripes(0, 1, 2))
