import json

import numpy as np
import pytest
from PIL import Image
from proposal_fixtures import PROPOSAL_FORMATS, encode_rle, make_annotations, write_proposals

from o2p import O2PError, Regions
from o2p.engine.store import Store
from o2p.io.proposal_files import read_proposals
from o2p.io.proposal_index import find_proposal_sources

SHAPE = (5, 7)
MASKS = np.random.default_rng(0).random((12, *SHAPE)) < 0.5


def read_masks(source, count=100):
    return read_proposals(source, SHAPE, count)[0].masks()


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("file_format", PROPOSAL_FORMATS)
def test_read_proposals_returns_ranked_masks(file_format, tmp_path):
    path = write_proposals(tmp_path, "a.1", MASKS, file_format)
    np.testing.assert_array_equal(read_masks(path), MASKS)
    np.testing.assert_array_equal(read_masks(find_proposal_sources(tmp_path, ["a.1"])[0], 3), MASKS[:3])
    assert read_masks(write_proposals(tmp_path, "empty", MASKS[:0], file_format)).shape == (0, *SHAPE)


@pytest.mark.parametrize("file_format", PROPOSAL_FORMATS)
def test_read_proposals_rejects_transposed_masks_with_both_shapes(file_format, tmp_path):
    with pytest.raises(O2PError, match=r"7, 5\).*\(5, 7\)") as raised:
        read_masks(write_proposals(tmp_path, "a", MASKS.mT, file_format))
    assert str(raised.value).startswith(str(tmp_path / "a"))


def test_read_proposals_accepts_objects_in_memory():
    sam_output = [{"segmentation": mask, "predicted_iou": -index} for index, mask in enumerate(MASKS)][::-1]
    for source in (MASKS, list(MASKS), MASKS * 255.0, Regions.from_masks(MASKS), sam_output, make_annotations(MASKS)):
        np.testing.assert_array_equal(read_masks(source, 4), MASKS[:4])


def test_read_proposals_accepts_npz_variants_uncompressed_rle_and_alpha(tmp_path):
    regions = Regions.from_masks(MASKS)
    np.savez(tmp_path / "unnamed.npz", MASKS)
    np.savez(tmp_path / "regions.npz", superpixels=regions.superpixels, members=regions.members)
    for name, has_superpixels in (("unnamed", False), ("regions", True)):
        actual = read_proposals(tmp_path / f"{name}.npz", SHAPE, 100)
        assert np.array_equal(actual[0].masks(), MASKS) and actual[1] == has_superpixels
    mask = read_masks([{"segmentation": {"size": SHAPE, "counts": [6, 2, 27]}}])[0]
    assert np.argwhere(mask).tolist() == [[1, 1], [2, 1]]
    Image.fromarray(np.dstack([MASKS[1]] * 3 + [MASKS[0]]) * np.uint8(255)).save(tmp_path / "0.png")
    Image.fromarray(np.dstack([MASKS[1]] * 3) * np.uint8([0, 128, 0])).save(tmp_path / "1.png")
    np.testing.assert_array_equal(read_masks(tmp_path), MASKS[:2])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MASKS.transpose(1, 2, 0), r"shape \(5, 7, 12\), expected \(n, H, W\) = \(n, 5, 7\)"),
        (MASKS[0], r"shape \(5, 7\)"),
        (MASKS - 0.5, "threshold it"),
        (MASKS * np.nan, "threshold it"),
        (np.arange(35).reshape(1, 5, 7), "35 values from 0 to 34"),
        ([{"bbox": [0, 0, 1, 1]}], "annotation 0: lacks the required key 'segmentation'"),
        ([{"segmentation": [[0, 0, 1, 1, 2, 0]]}], "expected an RLE"),
        ([{"segmentation": {"size": SHAPE, "counts": [3, 4]}}], "do not cover"),
        ([{"segmentation": encode_rle(MASKS[0, :, :3]) | {"size": SHAPE}}], "do not cover"),
        ([{"segmentation": MASKS[0], "score": 1}, {"segmentation": MASKS[1]}], "1 finite scores"),
        ([{"segmentation": MASKS[0], "image_id": index} for index in (1, 2)], "annotations of 2 images"),
    ],
)
def test_read_proposals_rejects_invalid_content(source, message):
    with pytest.raises(O2PError, match=message):
        read_masks(source)


def test_read_proposals_rejects_pickles_and_truncated_files(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{"segmentation": MASKS[0]}]))
    np.savez(tmp_path / "pickle.npz", masks=np.array([{"segmentation": MASKS[0]}]))
    paths = [tmp_path / "pickle.npy", tmp_path / "pickle.npz"]
    for file_format in ("npy", "npz", "sam_json"):
        for size in (0, 150):
            paths.append(path := write_proposals(tmp_path, f"truncated{size}", MASKS, file_format))
            path.write_bytes(path.read_bytes()[:size])
    for path in paths:
        with pytest.raises(O2PError, match=f"{path.name}: invalid proposals"):
            read_masks(path)


def test_mcg_proposals_keep_file_order(shared):
    case = shared.parent / "cases/mcg_order"
    expected = np.load(case / "expected/proposals.npy")
    np.testing.assert_array_equal(read_proposals(case / "input/shot0.mat", expected.shape[1:], 2)[0].masks(), expected)


@pytest.mark.parametrize(
    ("keys", "image_ids", "coco_ids", "file_names"),
    [
        (["a", "b.jpg"], ["a", "b"], None, None),
        (["x/a", "y/a"], ["x/a", "y/a"], None, None),
        (["a.png", "images/val/b.png"], ["train/a", "val/b"], None, None),
        ([139, 7], ["000139", "val/7"], None, None),
        ([2, 1], ["1", "2"], ["2", "1"], None),
        ([2, 1], ["1", "2"], None, ["1.jpg", "2.jpg"]),
    ],
)
def test_results_file_pairs_annotations_with_images(keys, image_ids, coco_ids, file_names, tmp_path):
    expected = MASKS[:4], MASKS[4:]
    document = [
        annotation
        for key, masks in zip(keys, expected, strict=True)
        for annotation in make_annotations(masks, "score", image_id=key)
    ]
    if file_names:
        images = [{"id": key, "file_name": name} for key, name in zip(keys, file_names, strict=True)]
        document = {"images": images, "annotations": document}
    sources = find_proposal_sources(write_json(tmp_path / "results.json", document), image_ids, coco_ids)
    np.testing.assert_equal(list(map(read_masks, sources)), list(expected))


def test_find_proposal_sources_rejects_missing_and_ambiguous_entries(tmp_path):
    results = write_json(tmp_path / "results.json", make_annotations(MASKS, image_id=1))
    single_file = write_proposals(tmp_path, "a", MASKS, "npy")
    write_proposals(tmp_path, "a", MASKS, "png")
    for path, image_ids, message in [
        (tmp_path, ["a"], r"a\.npy and .*both are proposals"),
        (tmp_path, ["b"], r"b \(\.mat, .*has no proposals"),
        (tmp_path / "absent", ["a"], "absent: does not exist"),
        (single_file, ["a", "b"], "one image, but there are 2"),
        (results, ["2"], "image 2: has no proposals"),
        (results, ["x/1", "y/1"], "matches 1 and so does the image x/1"),
    ]:
        with pytest.raises(O2PError, match=message):
            read_masks(find_proposal_sources(path, image_ids)[0])


@pytest.mark.parametrize("file_format", [*PROPOSAL_FORMATS, "results"])
def test_cache_key_changes_with_any_mask_and_with_order(file_format, tmp_path):
    keys = []
    for index, masks in enumerate([MASKS, np.concatenate([MASKS[:-1], ~MASKS[-1:]]), MASKS[::-1]]):
        path = tmp_path / str(index)
        if file_format == "results":
            path = write_json(path.with_suffix(".json"), make_annotations(masks, image_id="a"))
        else:
            write_proposals(path, "a", masks, file_format)
        keys.append(Store(tmp_path / "cache").compute_key("proposals", find_proposal_sources(path, ["a"])).path)
    assert len(set(keys)) == 3


def test_cache_key_changes_with_sam_metadata(tmp_path):
    directory, keys = write_proposals(tmp_path, "a", MASKS[:2], "sam_png"), set()
    for rows in ("0,0.1\n1,0.9", "0,0.9\n1,0.1"):
        (directory / "metadata.csv").write_text(f"id,predicted_iou\n{rows}")
        keys.add(Store(tmp_path / "cache").compute_key("proposals", find_proposal_sources(tmp_path, ["a"])).path)
    assert len(keys) == 2
