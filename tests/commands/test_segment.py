"""`o2p segment`, through the command line."""

import csv
import dataclasses
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from o2p.commands.segment import run_command
from o2p.io.area_table import INDEX_NAME
from o2p.io.hdf5 import write_arrays
from o2p.io.images import COMMON_IMAGE_SUFFIXES, PALETTE, read_image, read_labels, write_labels
from o2p.io.input_images import InputImage
from o2p.pipelines.segmentation.batch_inference import MAX_THREADED_IMAGES, OVERLAY_SIDE, BatchSegmenter
from o2p.reporting.visualization import OVERLAY_PALETTE
from o2p.segmenter import Model
from o2p.serialization.model import MODEL_FORMAT
from o2p.structures.label_format import LabelFormat


@pytest.fixture
def run_segment(o2p_command, toy):
    return lambda *arguments, fails=False: o2p_command(
        "segment", "--model", toy.out / "model.h5", *arguments, fails=fails
    )


@pytest.fixture(scope="module")
def scenes(toy):
    """The toy run's test images with a non-empty prediction, each with its prediction."""
    pairs = [
        (toy.root / f"JPEGImages/{path.stem}.jpg", read_labels(path))
        for path in sorted((toy.out / "predictions").iterdir())
    ]
    return [(path, labels) for path, labels in pairs if labels.any()]


def copy_file(source, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, name)


def assert_labels(name, expected):
    np.testing.assert_array_equal(Image.open(name), expected)


def read_files(directory="."):
    """Return the content of each file below `directory`, other than the area table and its index."""
    paths = (path for path in Path(directory).rglob("*") if path.name not in ("areas.csv", INDEX_NAME))
    return {str(path): path.read_bytes() for path in paths if path.is_file()}


def test_segment_writes_label_map_and_legend(run_segment, scenes, toy):
    path, expected = scenes[0]
    printed, label = run_segment(path), expected.max()
    labels = Image.open(f"outputs/segments/{path.stem}.png")
    assert labels.mode == "P" and labels.getpalette() == PALETTE.ravel().tolist()
    assert_labels(labels.filename, expected)
    assert f"{Model.load(toy.out / 'model.h5').classes[label]} {np.mean(expected == label):.1%}" in printed
    legend = np.array(Image.open(f"outputs/segments/overlays/{path.stem}.jpg"))[len(expected) :]
    assert (np.abs(legend - OVERLAY_PALETTE[label].astype(int)).max(axis=2) < 20).sum() > 100


def test_segment_matches_run_predictions_in_workers_and_names_invalid_files(run_segment, scenes):
    samples = [scenes[index % len(scenes)] for index in range(MAX_THREADED_IMAGES + 1)]
    for index, (path, _) in enumerate(samples):
        copy_file(path, f"in/{index}.jpg")
    Path("in/0 truncated.jpg").write_bytes(samples[0][0].read_bytes()[:900])
    (error,) = run_segment(Path("in").absolute(), "--out", Path("out").absolute(), fails=True)
    assert "0 truncated.jpg: cannot be read" in error
    for index, (_, expected) in enumerate(samples):
        assert_labels(f"out/{index}.png", expected)


def test_segment_matches_run_prediction_on_large_image(o2p_command, run_segment, toy, scenes, own_shapes):
    path = own_shapes / "JPEGImages" / scenes[0][0].name
    scene = read_image(path)  # the working size restores the scale that the model was trained at
    wide = np.pad(scene, ((0, 0), (0, 500 - scene.shape[1]), (0, 0)), "edge")
    Image.fromarray(wide).resize(size := (2203, round(len(wide) * 2203 / 500))).save(path, quality=95)
    (own_shapes / "ImageSets/Segmentation/large.txt").write_text(path.stem)
    for mask in own_shapes.glob(f"Segmentation*/{path.stem}.png"):
        mask.unlink()
    o2p_command("run", *toy.overrides(data__root=own_shapes, data__test="large", out="run"))
    o2p_command("segment", path, "--model", "run/model.h5", "--out", "out")
    expected = read_labels(Path(f"run/predictions/{path.stem}.png"))
    assert expected.shape == size[::-1] and expected.any()
    assert_labels(f"out/{path.stem}.png", expected)
    assert Image.open(f"out/overlays/{path.stem}.jpg").width == OVERLAY_SIDE


def test_segment_matches_rgb_version_in_every_mode(o2p_command, scenes, toy):
    rgb = Image.open(scenes[0][0])
    grey, palette = rgb.convert("L"), rgb.quantize()
    model = dataclasses.replace(Model.load(toy.out / "model.h5"), threshold=-1.0)  # so that it labels grey shapes too
    model.save("low_threshold.h5")
    expected, grey_labels, palette_labels = (
        model.predict(np.array(image.convert("RGB"))) for image in (rgb, grey, palette)
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "rgba.PNG": (rgb.convert("RGBA"), {}, expected),
        "cmyk.tif": (rgb.convert("CMYK"), {}, expected),
        "web.webp": (rgb, {"lossless": True}, expected),
        "rotated.png": (rgb.transpose(Image.Transpose.ROTATE_90), {"exif": exif}, expected),
        "palette.png": (palette, {"transparency": 0}, palette_labels),
        "grey.bmp": (grey, {}, grey_labels),
        "16bit.tiff": (Image.fromarray(np.array(grey, np.uint16) * 257), {}, grey_labels),
    }
    for name, (image, options, _) in files.items():
        image.save(name, **options)
    o2p_command("segment", ".", "--model", "low_threshold.h5", "--out", "out")
    for name, (*_, labels) in files.items():
        assert labels.any()
        assert_labels(f"out/{Path(name).stem}.png", labels)


def test_segment_applies_exif_orientation(run_segment, scenes, toy):
    exif = Image.Exif()
    exif[0x0112] = 8
    Image.open(scenes[0][0]).transpose(Image.Transpose.ROTATE_270).save("a.JPG", exif=exif)
    copy_file(scenes[0][0], "b.jpeg")
    run_segment(".", "--out", "out")
    assert_labels("out/a.png", Model.load(toy.out / "model.h5").predict(read_image(Path("a.JPG"))))
    assert Image.open("out/a.png").size == Image.open("b.jpeg").size == Image.open("out/b.png").size
    assert not Image.open("out/a.png").getexif()


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (2000, 3), (3, 2000), None])
def test_segment_accepts_extreme_sizes_and_constant_image(size, run_segment, photo):
    image = Image.fromarray(photo).resize(size) if size else Image.new("RGB", (90, 60), "grey")
    image.save("x.png")
    run_segment("x.png", "--out", "out")
    assert Image.open("out/x.png").size == image.size
    Image.open("out/overlays/x.jpg").load()


def test_segment_names_each_invalid_input_and_continues(run_segment, scenes):
    Image.new("1", (13000, 12000)).save("huge.png")
    Path("text.jpg").write_text("not an image")
    Path("empty").mkdir()
    copy_file(scenes[0][0], "good.jpg")
    errors = run_segment("missing.jpg", "empty", "huge.png", "text.jpg", "--out", "out", "good.jpg", fails=True)
    causes = ["missing.jpg: is missing", "empty: holds no images", "huge.png: has over", "text.jpg: cannot be read"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    assert set(read_files("out")) == {"out/good.png", "out/overlays/good.jpg"}


def test_segment_writes_nothing_for_empty_input_or_invalid_output_directory(run_segment, scenes):
    copy_file(scenes[0][0], "in/.hidden.jpg")
    assert " ".join(COMMON_IMAGE_SUFFIXES) in run_segment("in", fails=True)[0]
    assert "--out" in run_segment(scenes[0][0], "--out", "in/.hidden.jpg", fails=True)[0]
    assert list(Path().iterdir()) == [Path("in")]


def test_segment_rejects_newer_missing_or_invalid_model(o2p_command, scenes, toy):
    write_arrays(Path("newer.h5"), Model.load(toy.out / "model.h5").to_arrays(), "model", MODEL_FORMAT + 1)
    h5py.File("other.h5", "w").close()
    causes = {
        "newer.h5": "upgrade o2p",
        "other.h5": "not an o2p model",
        "missing.h5": "missing",
        scenes[0][0]: "not an",
    }
    for model, cause in causes.items():
        (error,) = o2p_command("segment", scenes[0][0], "--model", model, fails=True)
        assert str(model) in error and cause in error
    assert not Path("outputs").exists()


def test_segment_gives_equal_stems_distinct_outputs(run_segment, scenes):
    names = {"a/x.jpg": "x", "b/x.jpeg": "x-3", "b/X.jpg": "X-4", "b/x-2.jpg": "x-2"}
    for name, (path, _) in zip(names, scenes, strict=False):
        copy_file(path, name)
    assert "x-3.png" in run_segment(*names, "a", Path("b/../a/x.jpg").absolute(), "--out", "out")
    for name, (_, expected) in zip(names.values(), scenes[:4], strict=True):
        assert_labels(f"out/{name}.png", expected)
    first = read_files("out")
    assert len(first) == 2 * len(names)
    run_segment("b", "--out", "out")  # a later command leaves a/x.jpg's outputs alone too
    assert read_files("out") == first


@pytest.mark.parametrize("out", [".", "labels"])
def test_segment_excludes_its_outputs_from_inputs(out, run_segment, scenes):
    copy_file(scenes[0][0], "a.jpg")
    Image.open(scenes[1][0]).save("b.png")
    before = read_files()
    run_segment(".", "--out", out)
    first = read_files()
    assert before.items() <= first.items() and len(first) == 6
    assert_labels("b-2.png" if out == "." else "labels/b.png", scenes[1][1])
    run_segment(".", *Path().iterdir(), "--out", out)  # as the shell expands *
    assert read_files() == first
    assert "is the output of" in run_segment(f"{out}/a.png", fails=True)[0]


def test_segment_keeps_user_files_and_edits(run_segment, scenes):
    for name in "abc":
        copy_file(scenes[0][0], f"in/{name}.jpg")
    write_labels(Path("out/a.png"), np.ones((2, 2)))
    copy_file(scenes[1][0], "out/overlays/B.JPG")
    run_segment("in/c.jpg", "--out", "out")
    tagged = Path("out/c.png").read_bytes()
    write_labels(Path("out/c.png"), np.ones_like(scenes[0][1]))
    edited = Path("out/c.png").read_bytes()
    Path("out/c.png").write_bytes(tagged[: tagged.index(b"PLTE")] + edited[edited.index(b"PLTE") :])
    before = read_files()
    assert Image.open("out/c.png").info["Comment"] and read_labels(Path("out/c.png")).all()
    run_segment("in", "--out", "out")
    assert before.items() <= read_files().items()
    for name in "abc":
        assert_labels(f"out/{name}-2.png", scenes[0][1])


def test_segment_replaces_outputs_of_changed_or_moved_image(run_segment, scenes):
    run_segment(copy_file(scenes[0][0], "a/x.jpg"), "--out", "out")
    run_segment(copy_file(scenes[1][0], "a/x.jpg"), "--out", "out")
    run_segment(Path("a").rename("b"), "--out", "out")
    assert len(read_files("out")) == 2
    assert_labels("out/x.png", scenes[1][1])


def test_segment_accepts_special_characters_in_paths_and_class_names(o2p_command, scenes, toy):
    special, (path, expected) = "été, a=b |<[*]> 猫", scenes[0]
    model = Model.load(toy.out / "model.h5")
    dataclasses.replace(model, classes=("background", *[special] * 3)).save(f"{special}.h5")
    copy_file(path, f"{special}/{special}.v2.jpg")
    assert f".v2.jpg: {special} " in o2p_command(
        "segment", special, "--model", f"{special}.h5", "--out", f"{special} out"
    )
    assert_labels(f"{special} out/{special}.v2.png", expected)


def read_areas(path="out/areas.csv"):
    return {row["label map"]: row for row in csv.DictReader(Path(path).read_text().splitlines())}


@pytest.mark.parametrize("output_directory", ["out", "in/out", "in"])
def test_segment_mirrors_subdirectories_and_counts_pixels(output_directory, run_segment, scenes, toy):
    names, class_names = ["x", "a/x", "a/overlays/x"], Model.load(toy.out / "model.h5").classes
    for name, (path, _) in zip(names, scenes, strict=False):
        copy_file(path, f"in/{name}.jpg")
    run_segment("in", "--out", output_directory)
    files, areas = read_files(), read_areas(f"{output_directory}/areas.csv")
    assert len(areas) == 3 and len(files) == 9
    for name, (_, expected) in zip(names, scenes, strict=False):
        assert_labels(f"{output_directory}/{name}.png", expected)
        assert f"{output_directory}/overlays/{name}.jpg" in files and areas[f"{name}.png"]["image"] == f"in/{name}.jpg"
        counts = [int(areas[f"{name}.png"][class_name]) for class_name in class_names]
        assert counts == np.bincount(expected.ravel(), minlength=len(class_names)).tolist()
    assert "Skipped 3 of 3" in run_segment("in", "--out", output_directory)
    assert read_files() == files and read_areas(f"{output_directory}/areas.csv") == areas


def test_segment_skips_only_current_outputs(scenes, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predict, calls = Model.label_image, []
    monkeypatch.setattr(Model, "label_image", lambda *arguments: calls.append(1) or predict(*arguments))

    def count_predictions(**options):
        calls.clear()
        run_command([Path("in")], "model.h5", Path("out"), **options)
        assert set(read_areas()) == {"a.png", "b.png"}
        return len(calls)

    copy_file(toy.out / "model.h5", "model.h5")
    copy_file(scenes[0][0], "in/a.jpg")
    copy_file(scenes[1][0], "in/b.jpg")
    assert [count_predictions(), count_predictions()] == [2, 0]
    copy_file(scenes[2][0], "in/b.jpg")
    assert count_predictions() == 1
    Path("out/overlays/a.jpg").unlink()
    assert count_predictions() == 1
    dataclasses.replace(Model.load("model.h5"), threshold=-1.0).save("model.h5")
    assert [count_predictions(), count_predictions(bands=[3, 2, 1]), count_predictions(bands=[3, 2, 1])] == [2, 2, 0]


def test_segment_extends_its_area_table_and_keeps_edited_one(run_segment, scenes):
    for name in ("a.jpg", "=b.jpg"):
        run_segment(copy_file(scenes[0][0], name), "--out", "out")
    assert [row["image"] for row in read_areas().values()] == ["'=b.jpg", "a.jpg"]
    Path("out/areas.csv").write_text("edited")
    for _ in range(2):
        assert "areas-2.csv" in run_segment("a.jpg", "--out", "out")
    assert Path("out/areas.csv").read_text() == "edited" and len(read_areas("out/areas-2.csv")) == 2


def test_segment_keeps_georeference_and_voids_nodata(run_segment, scenes):
    image, tie_point = read_image(scenes[0][0]).clip(1), (0, 0, 0, 500_000, 4_000_000, 0)
    image[:, :10] = 0
    tags = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, tie_point), (42113, "s", 0, "0")]
    tifffile.imwrite("tile.tif", image, extratags=tags)
    original = Path("tile.tif").read_bytes()
    printed = run_segment(".", "--out", ".")
    with tifffile.TiffFile("tile-2.tif") as file:
        labels = file.asarray()
        assert file.pages.first.tags[33922].value == tie_point and file.pages.first.nodata == 255
    np.testing.assert_array_equal(labels == 255, image[..., 0] == 0)
    valid = labels[:, 10:]
    assert valid.any() and f"{np.mean(valid == valid.max()):.1%}" in printed
    assert read_areas("areas.csv")["tile-2.tif"]["no data"] == str(10 * len(image))
    assert "Skipped 1 of 1" in run_segment(".", "--out", ".") and Path("tile.tif").read_bytes() == original


def test_segment_applies_bands_and_intensity_range(scenes, toy, tmp_path, capsys):
    path, expected = tmp_path / "x.tif", scenes[0][1]
    bands = np.dstack([expected, read_image(scenes[0][0])[..., ::-1]]).astype(np.int16) * 4 - 300
    tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")
    run_command([path], str(toy.out / "model.h5"), tmp_path)
    notes = capsys.readouterr().err
    assert "has 4 bands" in notes and "scaled by its own range" in notes
    run_command([path], str(toy.out / "model.h5"), tmp_path, bands=[4, 3, 2], intensity_range=[-300, 720])
    assert_labels(tmp_path / "x.png", expected)
    assert "note:" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("mode", "values", "suffix"),
    [("L", (9, 8, 7, 6, 0), ".png"), ("I", (-1, 70_000, 2, 3, 0), ".tif"), ("RGB", (0, 1, 2, 3, 255), ".png")],
)
def test_segment_images_uses_label_format_of_model(mode, values, suffix, scenes, toy, tmp_path):
    (path, labels), model = scenes[0], Model.load(toy.out / "model.h5")
    object.__setattr__(model, "label_format", LabelFormat(mode, values, (0x000010, 0x000020, 0x000030, 0x000040, 0)))
    result = BatchSegmenter(model, tmp_path).segment_image(InputImage(path, "x"))
    expected = (labels[..., None] + 1) * np.array([0, 0, 16]) if mode == "RGB" else np.array(values)[labels]
    assert result.label_path.suffix == suffix
    assert_labels(result.label_path, expected)
