"""A user's own dataset: the reader that `data` selects, its class table and its hold-out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from o2p.config.sections import DataConfig
from o2p.datasets.class_list import find_class_file, read_class_names, validate_class_names
from o2p.datasets.class_table import ClassTable, infer_class_table
from o2p.datasets.coco import PolygonRecord, read_coco_documents, read_polygon_records
from o2p.datasets.image_ids import format_truncated_list
from o2p.datasets.masks import MaskStatistics
from o2p.datasets.paired_files import FileSearch, read_paired_files
from o2p.datasets.polygon_formats import read_labelme_documents, read_yolo_documents
from o2p.datasets.protocol import Dataset, ListedDataset
from o2p.datasets.records import ImageRecord
from o2p.datasets.registered import RegisteredDataset, decode_registered_mask
from o2p.datasets.splits import RecordIndex, TrainTestSplit, choose_splits, hold_out_records
from o2p.engine.console import create_progress_bar
from o2p.engine.jobs import define_stage
from o2p.engine.runner import GraphRunner
from o2p.engine.store import Arrays
from o2p.errors import O2PError
from o2p.io.images import COMMON_IMAGE_SUFFIXES, ImageSource
from o2p.io.output_directory import list_outputs
from o2p.pipelines.data_loader import DataLoader
from o2p.registry import Extension, get_extension

_BATCH_SIZE = 16  # files per call to a worker


def _apply_to_batch[Result](function: Callable[..., Result], batch: tuple[tuple[Any, ...], ...]) -> list[Result]:
    return [function(*call) for call in batch]


def map_files[Result](
    loader: DataLoader, name: str, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]
) -> Iterator[Result]:
    """Yield `function(*call)` for each of `calls`, uncached, from all workers, under a progress bar called `name`."""
    if len(calls) <= _BATCH_SIZE:  # starting the workers would take longer
        yield from (function(*call) for call in calls)
        return
    batches = ((function, batch) for batch in batched(calls, _BATCH_SIZE, strict=False))
    results = (result for batch in loader.compute.map(_apply_to_batch, batches) for result in batch)
    with create_progress_bar(name, len(calls), results) as progress_bar:
        yield from progress_bar


@define_stage("check", 3)
def summarize_mask(source: ImageSource, reader: Extension | None = None) -> Arrays:
    """Return the fields of the `MaskStatistics` of `source`, which a registered `reader` may decode, as integers."""
    try:
        statistics = MaskStatistics.from_file(decode_registered_mask(reader, source) if reader else source)
    except O2PError:  # reported later, with all other invalid files
        statistics = MaskStatistics()
    return {name: np.array(values, np.int64) for name, values in asdict(statistics).items() if values is not None}


def collect_mask_statistics(loader: DataLoader, records: Sequence[ImageRecord]) -> dict[ImageSource, MaskStatistics]:
    """Return the statistics of each class mask of `records`. Except in a dry run, they are cached."""
    calls = [(record.labels, getattr(record, "reader", None)) for record in records if record.labels]
    if loader.dry_run:
        results = map_files(loader, "masks", summarize_mask, calls)
    else:
        graph = loader.create_graph()
        shards = [graph.add_job(summarize_mask, *call) for call in calls]
        GraphRunner(graph).execute_jobs()
        results = (shard.read() for shard in shards)
    return {
        source: MaskStatistics(**{name: array.tolist() for name, array in arrays.items()})
        for arrays, (source, _) in zip(results, calls, strict=True)
    }


def _read_class_list(data: DataConfig, search: FileSearch) -> tuple[list[str] | None, object]:
    """Return the lines of the class list, if there is one, and its source for error messages."""
    if data.classes:
        return validate_class_names(data.classes, "data.classes"), "data.classes"
    path = (
        Path(data.class_file)
        if data.class_file
        else find_class_file(search.root, search.excluded, 1, search.keep_outputs)
    )
    return (read_class_names(path), path) if path else (None, "the masks")


def _index_records(
    loader: DataLoader, search: FileSearch, class_list: Sequence[str] | None, source: object
) -> tuple[Sequence[str] | None, RecordIndex]:
    """Return the class list and the records of the first format that the dataset's files have."""
    data, note, root, excluded = loader.config.data, loader.add_note, search.root, search.excluded
    annotation_file = Path(data.annotations).absolute() if data.annotations else None
    if annotation_file and not annotation_file.is_file():
        raise O2PError(f"{annotation_file}: is not a file; correct data.annotations")
    if annotation_file and (data.images or data.masks):
        raise O2PError("data.annotations is set together with data.images or data.masks; set either polygons or masks")
    format_name, documents, has_masks = "COCO", {}, bool(data.masks or data.images or search.find_directories("masks"))
    if annotation_file or not has_masks:
        documents = read_coco_documents(root, annotation_file, excluded)
    if not documents and (paired := read_paired_files(search, data.images, data.masks, class_list, note)):
        return paired
    if data.masks or data.images:
        raise O2PError(
            f"{root}: no mask has an image's name with data.images={data.images or 'null'} and "
            f"data.masks={data.masks or 'null'}; the stems must be equal, apart from one prefix or suffix"
        )
    for name, read_documents in (("labelme", read_labelme_documents), ("YOLO", read_yolo_documents)):
        if not documents:
            format_name, documents = name, read_documents(root, excluded, class_list, note)
    if not documents:
        raise _explain_missing_pairs(search)
    if data.void is not None or data.class_of_255 is not None:
        raise O2PError(
            f"{root}: has {format_name} polygons, which data.void and data.class_of_255 do not apply to; unset them"
        )
    crowd_is_void = data.crowd == "void"
    return read_polygon_records(root, documents, format_name, class_list, source, crowd_is_void, note, excluded)


def _explain_missing_pairs(search: FileSearch) -> O2PError:
    root, images = search.root, search.list_named_directories("images")
    if search.find_directories("masks") and images:
        return O2PError(
            f"{root / 'masks'}: holds no mask with an image's name, such as {images[0].stem}.png; rename them"
        )
    if search.find_directories("masks") or not search.list_images(root):
        return O2PError(
            f"{root / 'images'}: holds no images ({', '.join(COMMON_IMAGE_SUFFIXES)}); add them or set data.images"
        )
    return O2PError(
        f"{root}: has neither masks/ or other masks named after the images, nor COCO, labelme or YOLO annotations; "
        "correct data.root, or set data.images and data.masks"
    )


def read_custom_dataset(
    loader: DataLoader, root: Path, draws_holdout: bool = True
) -> tuple[ClassTable, TrainTestSplit]:
    """Return the class table and the two splits of the dataset in `root`, whose records are bound to the table.

    Without `draws_holdout`, a dataset that names no test split gets an empty one.
    """
    config, data = loader.config, loader.config.data
    dataset: Dataset
    if data.type == "custom":
        # What `o2p check --out` writes is both an output and a dataset.
        search = FileSearch(root, [Path(config.workdir)], "classes.txt" in list_outputs(root))
        class_list, source = _read_class_list(data, search)
        names, index = _index_records(loader, search, class_list, source)
        split = choose_splits(root, index, (data.train, data.test), data.holdout > 0, loader.add_note)
        dataset, keys = ListedDataset(names, {"train": split.train, "test": split.test}), ("train", "test")
        train_name, test_name = split.train_name, split.test_name
    else:
        dataset = RegisteredDataset(get_extension("dataset", data.type), root)
        keys = "train" if data.train == "auto" else data.train, "test" if data.test == "auto" else data.test
        (train_name, test_name), source = keys, "data.classes" if data.classes else f"class_names of {data.type}"
        names = data.classes or dataset.class_names
    train, test = (list(dataset.read_split(key)) for key in keys)
    if unlabelled := [record.id for record in train if not record.labels]:
        raise O2PError(
            f"{root}: the training split has no labels for {format_truncated_list(unlabelled)}; give each a mask"
        )

    statistics = {}
    if any(record.class_count for record in train + test):  # the reader has numbered the classes
        table = ClassTable(tuple(names or ()))
    else:
        statistics = collect_mask_statistics(loader, train + test)
        table = infer_class_table(statistics, names, source, data.class_of_255, loader.add_note, data.void)
    train, test = table.bind_records(train), table.bind_records(test)
    if not test and data.holdout and draws_holdout:
        test_name, (train, test) = "held out", _hold_out_images(loader, table, train, statistics)
    return table, TrainTestSplit(train_name, train, test_name, test)


def _list_record_classes(record: ImageRecord) -> set[int]:
    return record.list_classes()


def _hold_out_images(
    loader: DataLoader, table: ClassTable, records: list[ImageRecord], statistics: dict[ImageSource, MaskStatistics]
) -> tuple[list[ImageRecord], list[ImageRecord]]:
    if statistics:
        classes = [table.list_classes(statistics[record.labels]) for record in records if record.labels]
    elif all(isinstance(record, PolygonRecord) for record in records):  # needs no decoding
        classes = [record.list_classes() for record in records]
    else:
        classes = list(map_files(loader, "masks", _list_record_classes, [(record,) for record in records]))
    train, test = hold_out_records(records, classes, loader.config.data.holdout, loader.config.seed)
    test_ids = {record.id for record in test}
    tested = {
        index for record, indices in zip(records, classes, strict=True) if record.id in test_ids for index in indices
    }
    if test and (untested := sorted(set().union(*classes) - tested)):
        names = ", ".join(table.names[index] for index in untested if index < len(table.names))
        loader.add_note(f"No held-out image holds these classes, so they could not be scored: {names}.")
    return train, test
