"""Overlap counts of predictions against ground truth, which is decoded by the class table as in training."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from o2p.datasets.arrays import ArrayRecord
from o2p.datasets.class_list import find_class_file, read_class_names
from o2p.datasets.class_table import (
    CONFIG_OPTIONS,
    ClassTable,
    OptionNames,
    build_class_table,
    check_255_is_void,
    infer_class_table,
)
from o2p.datasets.image_ids import ImageIdIndex, Note, format_truncated_list, get_image_id, index_by_id
from o2p.datasets.mask_inference import infer_prediction_encoding
from o2p.datasets.masks import LOSSY_SUFFIXES, MaskStatistics, find_standard_values
from o2p.datasets.records import make_size_error
from o2p.datasets.voc import VOC_CLASS_NAMES, read_split_entries
from o2p.errors import O2PError, map_collecting_errors
from o2p.io.images import validate_labels
from o2p.io.output_filter import exclude_outputs
from o2p.io.traversal import find_files
from o2p.learning.metrics import compute_confusion_matrix, compute_overlap_counts
from o2p.structures.ground_truth import VOID
from o2p.structures.rasters import Raster
from o2p.structures.regions import compute_contingency_matrix

_MAX_LISTED_FILES = 3
_MASK_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".pbm", ".pgm", ".ppm")
_MASK_TAG = re.compile(
    r"(\.(jpe?g|png|bmp|tiff?|webp)|[-_.](mask|label|seg|segmentation|annotation|gt|instance|image|img)s?)$",
    re.IGNORECASE,
)


def _find_masks(directory: Path, other_directory: Path) -> dict[str, Path]:
    """Return the masks in `directory` and its subdirectories, other than `other_directory`, by id."""
    if not directory.is_dir():
        raise O2PError(f"{directory}: is not a directory; give a directory of label maps")
    paths = find_files(directory, _MASK_SUFFIXES, [other_directory], keep_outputs=True)
    paths = paths or find_files(directory, LOSSY_SUFFIXES, [other_directory])
    return index_by_id(
        ((get_image_id(path.relative_to(directory).with_suffix("")), path) for path in paths), "label maps"
    )


def _match_files(ids: list[str], files: dict[str, Path], directory: Path, fix: str, distinct: bool) -> list[Path]:
    """Return the file of each id, which no other id shares if `distinct`. An error summarizes the missing ones."""
    untagged = {_MASK_TAG.sub("", name): path for name, path in files.items()} | files
    index = ImageIdIndex(untagged)
    matches = {}
    for name in ids:
        candidates = index.find_ids(name) or index.find_ids(_MASK_TAG.sub("", name))
        if len(candidates) > 1:
            raise O2PError(
                f"{directory}: {name} matches {format_truncated_list(candidates)}; use the same subdirectories"
            )
        if candidates:
            matches[name] = untagged[candidates[0]]
    use_counts = Counter(matches.values() if distinct else ())
    missing = [name for name in ids if name not in matches or (use_counts[matches[name]] > 1 and name not in files)]
    if missing:
        lines = [f"{directory / name}.png: is missing; {fix}" for name in missing[:_MAX_LISTED_FILES]]
        if len(missing) > _MAX_LISTED_FILES:
            lines.append(f"{directory}: {len(missing):,} of {len(ids):,} label maps are missing in total")
        raise O2PError("\n".join(lines))
    return list(matches.values())


def count_directory_overlaps(
    prediction_directory: Path,
    truth_directory: Path,
    split_file: Path | None,
    class_file: Path | None,
    class_of_255: int | None,
    note: Note,
    void: int | None = None,
    options: OptionNames = CONFIG_OPTIONS,
) -> tuple[ClassTable, np.ndarray]:
    """Return the class table and the (images, 2, classes) `metrics.overlap_counts` of two directories of label maps.

    The images are those of `split_file`, or all in `truth_directory`. The class table is inferred from all masks in
    `truth_directory`, so it does not depend on the split. Its class list is `class_file`, or one in or
    beside `truth_directory`, or VOC's. The other parameters are as in `infer_class_table`.
    """
    predicted_files = _find_masks(prediction_directory, truth_directory)
    true_files = _find_masks(truth_directory, prediction_directory)
    if not true_files:
        raise O2PError(f"{truth_directory}: holds no label maps; expected {', '.join(_MASK_SUFFIXES)} files")
    ids = list(true_files)
    if split_file:
        listed_ids = list(dict.fromkeys(map(get_image_id, read_split_entries(split_file))))
        id_by_path = {path: name for name, path in true_files.items()}
        true_paths = _match_files(
            listed_ids, true_files, truth_directory, f"restore it or correct {split_file}", distinct=False
        )
        ids = [id_by_path[path] for path in dict.fromkeys(true_paths)]
    fix = "predict it, or name the images to score with --split"
    predicted_paths = _match_files(ids, predicted_files, prediction_directory, fix, distinct=True)

    statistics = {path: MaskStatistics.from_file(path) for path in true_files.values()}
    predictions = [MaskStatistics.from_file(path) for path in predicted_paths]
    parent = truth_directory.resolve().parent
    class_file = class_file or find_class_file(truth_directory, max_depth=0) or find_class_file(parent, max_depth=0)
    colours = {colour for mask in statistics.values() if mask.is_rgb for colour in mask.colours}
    if (
        class_file
        or void is not None
        or find_standard_values(colours) is None
        or any(one.is_lossy for one in statistics.values())
    ):
        names, masks = read_class_names(class_file) if class_file else None, dict(statistics)
        # A predicted background is a class even where the ground truth has none.
        if not colours and (
            path := next((p for p, one in zip(predicted_paths, predictions, strict=True) if 0 in one.values), None)
        ):
            masks.setdefault(path, MaskStatistics([0], solid_values=[0]))
        table = infer_class_table(masks, names, class_file or truth_directory, class_of_255, note, void, options)
    else:
        table = build_class_table(statistics, VOC_CLASS_NAMES, class_of_255, note, options)
    true_statistics = [table.encoding.map_statistics(mask, path) for path, mask in statistics.items()]
    prediction_encoding = infer_prediction_encoding(predictions, true_statistics, table.encoding)
    class_count, void_counts = len(table.names), []

    def count_overlaps(pair: tuple[str, Path]) -> np.ndarray:
        true_path, predicted_path = true_files[pair[0]], pair[1]
        predicted = validate_labels(predicted_path, prediction_encoding.read_mask(predicted_path), class_count)
        present_labels = np.flatnonzero(np.bincount(predicted.ravel())[:class_count])
        if unnamed := [label for label in present_labels if not table.names[label]]:
            raise O2PError(f"{predicted_path}: holds the label {unnamed[0]}, which no class has; correct the file")
        truth = validate_labels(true_path, table.encoding.read_mask(true_path), class_count)
        if predicted.shape != truth.shape:
            raise make_size_error(predicted_path, predicted.shape, true_path, truth.shape)
        has_data = predicted != VOID
        void_counts.append(np.count_nonzero(truth[~has_data] != VOID))
        if void_counts[-1] and predicted_path in exclude_outputs(
            [predicted_path]
        ):  # abstaining would inflate the score
            raise O2PError(
                f"{predicted_path}: holds the label 255 (void) on {void_counts[-1]:,} labelled pixels; "
                "predict a class there"
            )
        return compute_overlap_counts(compute_confusion_matrix(truth[has_data], predicted[has_data], class_count))

    counts = np.array(map_collecting_errors(count_overlaps, zip(ids, predicted_paths, strict=True)))
    if any(void_counts):
        note(f"{sum(void_counts):,} labelled pixels are no-data in o2p's predictions, and were left out.")
    return table, counts


def count_array_overlaps(
    records: Iterable[ArrayRecord],
    predict: Callable[[Raster], np.ndarray],
    table: ClassTable,
    max_label: int,
    infer_255: bool,
) -> np.ndarray:
    """Return the (2, 255) `metrics.overlap_counts` of `predict` on `records`, summed over the images.

    A label up to `max_label` that `table` lacks is a class that is never predicted. If the labels hold only 0 and 255
    and `table` reads 255 as void, 255 is class 1 if `infer_255` and `table` has two classes, and an error otherwise.
    """
    matrix = np.zeros((VOID + 1, VOID), np.int64)  # the last row counts the void pixels
    for index, record in enumerate(records):
        truth = validate_labels(
            Path(f"labels[{index}]"), table.encoding.map_values(record.labels, f"labels[{index}]"), max_label + 1
        )
        predicted = predict(record.image)
        has_data = predicted != VOID
        matrix += compute_contingency_matrix(truth[has_data], predicted[has_data], *matrix.shape)
    if not matrix.any():
        raise O2PError("score was given 0 images; it needs at least 1")
    labels = np.flatnonzero(matrix.any(axis=1)).tolist()
    if infer_255 and len(table.names) == 2 and 1 not in labels:
        matrix[1] = matrix[VOID]
    else:
        check_255_is_void(labels)
    return compute_overlap_counts(matrix[:VOID])
