import h5py
import numpy as np
import pytest
from scipy.io import savemat

from o2p import O2PError
from o2p.datasets.records import ImageRecord
from o2p.datasets.voc import merge_training_sets, read_sbd_records, read_segmentation_split, read_split_ids
from o2p.io.matlab import read_matlab_proposals

SUPERPIXELS = np.array([[1, 3, 3], [2, 2, 4]])  # in column-major order, as in MATLAB
MEMBERS = np.array([[1, 0, 1, 0], [0, 1, 0, 0]], bool)
MASKS = MEMBERS[:, SUPERPIXELS - 1]


def save_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if value.dtype == object:
                cells = [file.create_dataset(f"#refs#/{n}", data=cell.T).ref for n, cell in enumerate(value.ravel())]
                file[name] = np.array([cells], h5py.ref_dtype)
            else:
                file[name] = value.T.astype(np.uint8) if value.dtype == bool else value.T


def make_contour_map():
    contours = np.full((5, 7), 200)
    contours[1::2, 1::2] = contours[1, 4] = contours[3, 2] = 0
    return contours


def make_mcg_variables():
    labels = np.empty((2, 1), object)
    labels[:, 0] = np.array([[1, 3]]), np.array([[2]])  # the file order takes precedence over the scores
    return {"superpixels": SUPERPIXELS, "labels": labels, "scores": np.array([[0.1], [0.9]])}


@pytest.mark.parametrize("save", [savemat, save_v73])
@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"masks": MASKS.transpose(1, 2, 0)}, 2),
        ({"masks": MASKS[0]}, 1),
        ({"masks": MASKS.transpose(1, 2, 0), "sp": SUPERPIXELS, "sp_app": MEMBERS.T}, 2),
        ({"ucm2": make_contour_map(), "sp_app": MEMBERS.T}, 2),
        (make_mcg_variables(), 2),
    ],
)
def test_matlab_formats_give_equal_masks(save, variables, count, tmp_path):
    save(tmp_path / "x.mat", variables)
    np.testing.assert_array_equal(read_matlab_proposals(tmp_path / "x.mat", 9)[0].masks(), MASKS[:count])
    np.testing.assert_array_equal(read_matlab_proposals(tmp_path / "x.mat", 1)[0].masks(), MASKS[:1])


def test_matlab_reader_rejects_unknown_and_truncated_files(tmp_path):
    savemat(tmp_path / "x.mat", {"boxes": np.ones(3), "other": 1})
    with pytest.raises(O2PError, match=r"x\.mat: holds boxes, other"):
        read_matlab_proposals(tmp_path / "x.mat", 9)
    (tmp_path / "x.mat").write_bytes((tmp_path / "x.mat").read_bytes()[:150])
    with pytest.raises(O2PError, match="cannot be read as a MATLAB file"):
        read_matlab_proposals(tmp_path / "x.mat", 9)


def test_matlab_reader_opens_published_cpmc_and_sbd_files(shared):
    assert read_matlab_proposals(shared / "cpmc/2007_009084.mat", 150)[0].masks().shape == (150, 375, 500)
    record = next(candidate for candidate in read_sbd_records(shared / "sbd", 21) if candidate.id == "2008_000051")
    image, truth = record.read_working_pair()
    assert truth.labels.shape == image.shape[:2] and set(truth.class_ids) == set(np.unique(truth.labels)) - {0}


@pytest.mark.parametrize(("year", "overlap_count"), [("VOC2011", 769), ("VOC2012", 1103)])
def test_merge_training_sets_excludes_evaluation_images(shared, year, overlap_count):
    train, val = (
        [ImageRecord(name, shared, None, None, 21) for name in read_split_ids(shared / f"splits/{year}/{split}.txt")]
        for split in ("train", "val")
    )
    kept, excluded_count = merge_training_sets([train, read_sbd_records(shared / "sbd", 21)], val)
    assert excluded_count == overlap_count and not {record.id for record in kept} & {record.id for record in val}
    assert all(
        actual is expected for actual, expected in zip(kept, train, strict=False)
    )  # official masks replace SBD's
    assert merge_training_sets([read_segmentation_split(shared / "VOCdevkit/VOC2007", "trainval", 21)], val)[1] == 217
