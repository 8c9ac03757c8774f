"""How a dataset is read: its splits, class frequencies and invalid files, with an optional converted copy."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from o2p.config.loading import load_typed_config
from o2p.config.overrides import get_override_key
from o2p.config.schemas import SegmentationConfig
from o2p.datasets.class_list import parse_class_list
from o2p.datasets.masks import format_colour
from o2p.datasets.records import ImageRecord, make_size_error
from o2p.errors import O2PError, map_collecting_errors
from o2p.io.images import encode_image, encode_label_png, read_image
from o2p.io.output_directory import stage_outputs
from o2p.pipelines.custom_dataset import map_files
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.splits import SegmentationSplits, load_splits
from o2p.reporting.contact_sheet import draw_contact_sheet
from o2p.reporting.tables import Table
from o2p.structures.ground_truth import VOID
from o2p.structures.label_format import has_background_class, is_background

CONTACT_SHEET_NAME = "contact_sheet.jpg"
_SHEET_IMAGE_COUNT = 24


@dataclass(frozen=True)
class DatasetReport:
    """The result of `check_dataset`."""

    splits: SegmentationSplits
    table: Table  # one row per class
    notes: list[str]  # what was paired, assumed and left out
    problems: list[str]  # one line per invalid file; a run needs none


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _check_record(record: ImageRecord, directory: Path | None) -> dict[int, int] | O2PError:
    """Return the pixel count of each label of `record`, or its error. Its files are written under `directory`."""
    readers: list[Callable[[], Any]] = [
        lambda: read_image(record.image),
        lambda: record.labels and record.read_ground_truth(),
    ]
    try:
        image, truth = map_collecting_errors(lambda read: read(), readers)
    except O2PError as error:
        return error.with_traceback(None)
    if truth and truth.labels.shape != image.shape[:2]:
        return make_size_error(record.labels, truth.labels.shape, record.image, image.shape[:2])
    if directory:
        if isinstance(record.image, Path):  # a plain 8-bit file
            _write_file(directory / "images" / f"{record.id}{record.image.suffix}", record.image.read_bytes())
        else:
            _write_file(directory / "images" / f"{record.id}.png", encode_image(Image.fromarray(image), "PNG"))
        if truth:
            _write_file(directory / "masks" / f"{record.id}.png", encode_label_png(truth.labels))
        if truth and record.instances:
            instances = Image.fromarray(truth.instances.astype(np.uint16))
            _write_file(directory / "instances" / f"{record.id}.png", encode_image(instances, "PNG"))
    counts = np.bincount(truth.labels.ravel()) if truth else np.zeros(0, np.int64)
    return {int(label): int(counts[label]) for label in np.flatnonzero(counts)}


def _write_lists(directory: Path, splits: SegmentationSplits) -> None:
    lines = list(splits.class_names)
    is_plain = all(lines) and is_background(lines[0]) and not any(one.is_coded for one in parse_class_list(lines, ""))
    lists = {"classes": lines if is_plain else [f"{index} {name}" for index, name in enumerate(lines) if name]}
    lists |= {"train": [record.id for record in splits.train], "test": [record.id for record in splits.test]}
    for name, entries in lists.items():
        if entries:
            _write_file(directory / f"{name}.txt", "".join(f"{entry}\n" for entry in entries).encode())


def _build_class_table(splits: SegmentationSplits, image_counts: np.ndarray, pixel_counts: np.ndarray) -> Table:
    """`image_counts` is (2, 256), for training and test, and `pixel_counts` is (256,), by label."""
    rows, label_format = [], splits.label_format
    for index, name in [*enumerate(splits.class_names), *[(VOID, "(void)")] * bool(pixel_counts[VOID])]:
        code = str(index)
        if label_format:
            row = min(index, len(splits.class_names))
            code = (
                format_colour(label_format.colours[row])
                if label_format.mode == "RGB"
                else str(label_format.values[row])
            )
        if name:
            rows.append(
                [index, name, code, *image_counts[:, index], 100 * pixel_counts[index] / max(1, pixel_counts.sum())]
            )
    columns = ["index", "class", "value", "training images", "test images", "% of pixels"]
    return Table(splits.name, pd.DataFrame(rows, columns=columns), digits=2)


def check_dataset(
    root: str | Path, overrides: Sequence[str] = (), output_directory: str | Path | None = None
) -> DatasetReport:
    """Read and decode the dataset in `root` as `o2p run experiment=custom` with these `overrides` does.

    Nothing is trained or cached. `output_directory` receives the valid records as `images/`, `masks/` (class indices),
    `instances/` and text lists, with a contact sheet. Raises `O2PError` if the layout or the class list is invalid.
    """
    experiment = ["experiment=custom"] * ("experiment" not in map(get_override_key, overrides))
    config = load_typed_config(SegmentationConfig, [*experiment, *overrides, "data.root=."])
    config.data.root = str(Path(root).expanduser())  # as given, with no interpolation
    loader = replace(DataLoader.from_config(config, dry_run=True), prints_notes=False)
    try:
        splits = load_splits(loader, config, needs_test_labels=False, min_training_images=1)
        with stage_outputs(Path(output_directory)) if output_directory else nullcontext() as directory:
            return _check_splits(loader, splits, directory)
    finally:
        loader.compute.close()


def _check_splits(loader: DataLoader, splits: SegmentationSplits, directory: Path | None) -> DatasetReport:
    records, problems = splits.train + splits.test, []
    image_counts, pixel_counts = np.zeros((2, VOID + 1), np.int64), np.zeros(VOID + 1, np.int64)
    valid_indices, first_index_by_label = [], dict[int, int]()
    calls = [(record, directory and directory.absolute()) for record in records]
    for index, result in enumerate(map_files(loader, "check", _check_record, calls)):
        if isinstance(result, O2PError):
            problems += str(result).splitlines()
            continue
        valid_indices += [index] * bool(result)
        for label, count in result.items():
            image_counts[int(index >= len(splits.train)), label] += 1
            pixel_counts[label] += count
            first_index_by_label.setdefault(label, index)
    if not problems and not image_counts[0, 1:VOID].any():
        problems.append("the training masks hold no objects; check data.train and the masks")
    table = _build_class_table(splits, image_counts, pixel_counts)
    if empty := [name for index, name in enumerate(splits.class_names) if name and not image_counts[0, index]]:
        loader.add_note(f"No training image holds: {', '.join(empty)}.")
    if directory:
        _write_lists(directory, splits)
        # One image of each class, then evenly spaced ones.
        spaced = valid_indices[:: max(1, len(valid_indices) // _SHEET_IMAGE_COUNT)]
        shown = sorted([*dict.fromkeys([*first_index_by_label.values(), *spaced])][:_SHEET_IMAGE_COUNT])
        pairs = ((records[index].id, *records[index].read_working_pair()) for index in shown)
        names = {index: name for index, name in enumerate(splits.class_names) if pixel_counts[index]}
        has_background = has_background_class(splits.class_names)
        names = {index: name for index, name in names.items() if index or not has_background}
        tiles = ((image_id, image, truth.labels) for image_id, image, truth in pairs)
        sheet = draw_contact_sheet(tiles, names | ({VOID: "void"} if pixel_counts[VOID] else {}), has_background)
        _write_file(directory / CONTACT_SHEET_NAME, encode_image(sheet, "JPEG", quality=90))
    return DatasetReport(splits, table, loader.notes, list(dict.fromkeys(problems)))
