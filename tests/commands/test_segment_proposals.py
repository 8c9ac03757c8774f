"""External and registered proposals, from training to `predict` and `o2p segment`."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from proposal_fixtures import PROPOSAL_FORMATS, make_annotations, write_proposals

import o2p
from o2p import cli, registry
from o2p.datasets.synthetic import generate_scene
from o2p.io.hdf5 import read_arrays
from o2p.jit.threads import limit_threads
from o2p.pipelines.segmentation.proposal_option import get_source_digest, resolve_proposal_option
from o2p.reporting.proposal_sheet import draw_top_proposals
from o2p.segmenter import Model, load_bundled_generator

IMAGE_IDS = [f"{index:02}" for index in range(10)]
TEST_IDS = IMAGE_IDS[-3:]
OVERRIDES = [
    "experiment=custom",
    "recipe=classic",
    "pixel.enabled=false",
    "features.descriptors=[elbp_f]",
    "pca.enabled=false",
    "compute.workers=1",
]


def read_png(path):
    return np.asarray(Image.open(path))


def make_scene(image_id):
    """Return an image, its labels and its proposals. The last image is larger than the working size."""
    image, labels, instances = generate_scene(int(image_id))
    if image_id == IMAGE_IDS[-1]:
        image, labels, instances = (array.repeat(7, axis=0).repeat(7, axis=1) for array in (image, labels, instances))
        assert max(labels.shape) > 500
    masks = instances == np.unique(instances)[:, None, None]
    return image, labels, np.concatenate([masks, np.roll(masks, len(labels) // 4, axis=1)])


def train_model(root, output_directory, *overrides):
    paths = [f"data.root={root / 'dataset'}", f"workdir={root / 'cache'}", f"out={output_directory}"]
    assert cli.main(["run", *OVERRIDES, *paths, *overrides]) == 0
    return output_directory / "model.h5"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with a dataset and its proposals, in a different format for each image."""
    root = tmp_path_factory.mktemp("proposals")
    for name in ("images", "masks"):
        (root / "dataset" / name).mkdir(parents=True)
    for index, image_id in enumerate(IMAGE_IDS):
        image, labels, masks = make_scene(image_id)
        Image.fromarray(image).save(root / f"dataset/images/{image_id}.png")
        Image.fromarray(labels).save(root / f"dataset/masks/{image_id}.png")
        write_proposals(root / "proposals", image_id, masks, PROPOSAL_FORMATS[index % len(PROPOSAL_FORMATS)])
    (root / "dataset/test.txt").write_text("\n".join(TEST_IDS))
    return root


@pytest.fixture(scope="module")
def model_path(root):
    return train_model(root, root / "run", "proposals=files", f"proposals.folder={root / 'proposals'}")


@pytest.mark.parametrize("image_id", TEST_IDS)
def test_predict_reproduces_run_from_any_proposal_format(model_path, image_id, tmp_path):
    model, (image, _, masks) = Model.load(model_path), make_scene(image_id)
    expected = read_png(model_path.parent / f"predictions/{image_id}.png")
    assert expected.any()
    paths = [write_proposals(tmp_path / name, "a", masks, name) for name in PROPOSAL_FORMATS]
    for proposals in (masks, *paths):
        np.testing.assert_array_equal(model.predict(image, proposals=proposals), expected)


def test_model_trained_on_files_requires_proposals_or_bundled_generator(model_path):
    model, (image, _, _) = Model.load(model_path), make_scene("07")
    assert read_arrays(model_path, "model", 3)["proposal_source"] == "files"
    for call in (model.predict, model.score_proposals, lambda _: resolve_proposal_option(model, None, ["07"])):
        with pytest.raises(o2p.O2PError, match=r"trained on external proposals.*--proposals PATH.*'shipped'"):
            call(image)
    scored = model.score_proposals(image, proposals="shipped")
    with limit_threads():  # as in predict: the rounding of matrix products depends on the thread count
        expected = load_bundled_generator().generate_proposals(image, model.proposals, model.variety).regions
    np.testing.assert_array_equal(scored.regions.masks(), expected.masks()[scored.ranks])


def test_segmenter_passes_proposals_to_model(model_path):
    segmenter, (images, _, proposals) = o2p.Segmenter.load(model_path), zip(*map(make_scene, TEST_IDS), strict=True)
    expected = [read_png(model_path.parent / f"predictions/{name}.png") for name in TEST_IDS]
    np.testing.assert_equal(segmenter.predict(images, proposals), expected)
    np.testing.assert_array_equal(segmenter.predict(images[0], proposals[0]), expected[0])
    np.testing.assert_array_equal(segmenter.score_proposals(images[-1], proposals[-1]).labels, expected[-1])
    assert segmenter.score(images, expected, proposals) == 1
    with pytest.raises(o2p.O2PError, match="each of the 3 images, got 2 items"):
        segmenter.predict(images, proposals[:2])


def test_run_with_results_file_equals_run_with_directory(root, model_path, tmp_path):
    annotations = [item for name in IMAGE_IDS for item in make_annotations(make_scene(name)[2], image_id=int(name))]
    (tmp_path / "results.json").write_text(json.dumps(annotations))
    path = train_model(root, tmp_path / "run", "proposals=files", f"proposals.folder={tmp_path / 'results.json'}")
    np.testing.assert_array_equal(Model.load(path).weights, Model.load(model_path).weights)


def test_run_reports_every_missing_or_misfitting_proposal_file(root, o2p_command, tmp_path):
    for image_id in IMAGE_IDS[1:]:
        masks = make_scene(image_id)[2]
        write_proposals(tmp_path / "proposals", image_id, masks[:, 1:] if image_id == "03" else masks, "npy")
    errors = o2p_command(
        "run", *OVERRIDES, f"data.root={root / 'dataset'}", "proposals=files", "proposals.folder=proposals", fails=True
    )
    assert len(errors) == 2 and "has no proposals" in errors[0] and "03.npy: has shape" in errors[1]


def test_resolve_proposal_option_accepts_one_images_entry(root, model_path):
    model = Model.load(model_path)
    for image_id, entry in (("01", "01.npy"), ("03", "03")):
        (expected,) = resolve_proposal_option(model, str(root / "proposals"), [image_id])
        assert resolve_proposal_option(model, str(root / "proposals" / entry), ["photo"]) == [expected]
    assert resolve_proposal_option(model, str(root / "dataset/masks"), ["01"])[0].format == "missing"
    sources = [None, "shipped", *resolve_proposal_option(model, str(root / "proposals"), IMAGE_IDS)]
    assert len(set(map(get_source_digest, sources))) == len(sources)


def test_proposal_sheet_has_one_tile_per_proposal(model_path):
    model, (image, _, masks) = Model.load(model_path), make_scene("00")
    scored = model.score_proposals(image, proposals=masks[:3])
    widths = [draw_top_proposals(image, scored, count).width for count in (1, 2, 3, 50)]
    assert widths[0] < widths[1] < widths[2] == widths[3]
    first_tile = np.asarray(draw_top_proposals(image, scored, 1))
    assert (first_tile == (255, 230, 0)).all(axis=2).any()
    assert draw_top_proposals(image, model.score_proposals(image, proposals=[]), 5).width == widths[0]


def test_registered_proposal_source_works_from_training_to_segment(root, o2p_command, tmp_path, monkeypatch):
    code = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/proposals.md").read_text(), re.S)[0]
    extension = tmp_path / "my_proposals.py"

    def unload_extension():
        """Restore the state of a new process."""
        monkeypatch.setattr(registry, "_EXTENSIONS", {})
        for name in [name for name in sys.modules if name.startswith("o2p_extension_")]:
            del sys.modules[name]

    def count_new_shards(source):
        extension.write_text(source)
        unload_extension()
        before = set(root.glob("cache/proposals/*.h5"))
        train_model(root, tmp_path / "run", f"extensions=[{extension}]", "proposals=felzenszwalb")
        return len(set(root.glob("cache/proposals/*.h5")) - before)

    edited_code = code.replace("scale=300", "scale=1000")
    assert [count_new_shards(source) for source in (code, code, edited_code)] == [10, 0, 10]
    entries = read_arrays(tmp_path / "run/model.h5", "model", 3)
    assert entries["proposal_source"] == "felzenszwalb"
    assert not any(text in str(entries) for text in ("my_proposals", "propose_segments"))

    unload_extension()
    with pytest.raises(o2p.O2PError, match=r"model\.h5: proposals 'felzenszwalb' is not registered"):
        Model.load(tmp_path / "run/model.h5")
    command = "segment", *(root / f"dataset/images/{name}.png" for name in TEST_IDS), "--model", "run/model.h5"
    assert "'felzenszwalb' is not registered" in o2p_command(*command, "--out", "labels", fails=True)[0]
    o2p_command(*command, "--out", "labels", "--extension", extension)
    expected = [read_png(tmp_path / f"run/predictions/{name}.png") for name in TEST_IDS]
    assert any(labels.any() for labels in expected)
    np.testing.assert_equal([read_png(tmp_path / f"labels/{name}.png") for name in TEST_IDS], expected)
    unload_extension()


def test_segment_with_proposals_reproduces_run_and_follows_changed_files(root, model_path, o2p_command, tmp_path):
    command = "segment", *(root / f"dataset/images/{name}.png" for name in TEST_IDS), "--model", model_path
    o2p_command(*command, "--out", "labels", "--proposals", root / "proposals")
    expected = [read_png(model_path.parent / f"predictions/{name}.png") for name in TEST_IDS]
    np.testing.assert_equal([read_png(tmp_path / f"labels/{name}.png") for name in TEST_IDS], expected)

    write_proposals(tmp_path / "changed", "07", make_scene("07")[2][:0], "npy")
    write_proposals(tmp_path / "changed", "08", make_scene("08")[2].mT, "npy")
    errors = o2p_command(*command, "--out", "labels", "--proposals", "changed", fails=True)
    assert len(errors) == 2 and "08.npy: has shape" in errors[0] and "has no proposals" in errors[1]
    assert expected[0].any() and not read_png(tmp_path / "labels/07.png").any()


def test_segment_top_proposals_draws_scored_regions(root, model_path, o2p_command, tmp_path):
    image, _, masks = make_scene("09")
    command = "segment", root / "dataset/images/09.png", "--model", model_path, "--proposals", root / "proposals"
    o2p_command(*command, "--out", "labels")
    scored = Model.load(model_path).score_proposals(image, proposals=masks)
    for count in (2, 3):
        o2p_command(*command, "--out", "labels", "--top-proposals", count)
        actual, expected = read_png(tmp_path / "labels/top_proposals/09.jpg"), draw_top_proposals(image, scored, count)
        assert np.abs(actual.astype(int) - np.asarray(expected)).mean() < 3  # JPEG compression
