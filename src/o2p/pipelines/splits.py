"""The training and test images of a segmentation run."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from o2p.config.schemas import ProposalRunConfig
from o2p.config.sections import DataConfig
from o2p.datasets.class_list import IGNORED, parse_class_list, validate_class_names
from o2p.datasets.class_table import ClassTable, build_class_table, infer_class_table
from o2p.datasets.masks import has_custom_palette
from o2p.datasets.records import ImageRecord
from o2p.datasets.splits import TrainTestSplit
from o2p.datasets.voc import VOC_CLASS_NAMES, SBDDataset, VOCDataset, merge_training_sets
from o2p.errors import O2PError
from o2p.io.traversal import decode_file_name
from o2p.pipelines.custom_dataset import collect_mask_statistics, read_custom_dataset
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.feature_config import build_backbone
from o2p.pipelines.image_decoding import bind_image_decoding
from o2p.structures.label_format import LabelFormat

MIN_TRAINING_IMAGES = 2  # of the region stage; the pixel classifier needs 1


@dataclass(frozen=True)
class SegmentationSplits:
    """The images of a run, bound to one class table."""

    class_names: tuple[str, ...]  # by index; the learner predicts class 0 where it finds no other
    train: list[ImageRecord]
    test: list[ImageRecord]
    name: str  # such as "VOC2007 trainval (422) -> test (210)"
    boxed: list[tuple[ImageRecord, Path]] = field(default_factory=list)  # further training images, with XML files
    label_format: LabelFormat | None = None  # None if the masks hold the class indices

    @property
    def has_test_labels(self) -> bool:
        """Whether the test split can be scored."""
        return any(record.labels for record in self.test)

    @property
    def records(self) -> list[ImageRecord]:
        """The training, test and boxed images, in that order."""
        return self.train + self.test + [record for record, _ in self.boxed]


def load_splits(
    loader: DataLoader,
    config: ProposalRunConfig,
    needs_test_labels: bool = True,
    min_training_images: int = MIN_TRAINING_IMAGES,
) -> SegmentationSplits:
    """Read the dataset of `config`. Its test split may lack masks only if `needs_test_labels` is false."""
    data, proposals = config.data, config.proposals
    _check_has_masks(data)
    if proposals.type == "files" and not (proposals.folder and Path(proposals.folder).exists()):
        raise O2PError(f"proposals.folder is {proposals.folder}; set it to a directory of proposal files")
    load = _load_voc_splits if data.type == "voc" else _load_custom_splits
    splits = load(loader, needs_test_labels, min_training_images)
    note_missing_instances(loader, splits.train)
    train, test = bind_image_decoding(loader, splits.train, splits.test)
    loader.prepare_backbone(build_backbone(config))
    return replace(splits, train=train, test=test)


def note_missing_instances(loader: DataLoader, train: list[ImageRecord]) -> None:
    """Add a note to `loader` if any of the `train` images has no instance mask."""
    if count := sum(record.instances is None for record in train):
        subject = "There are" if count == len(train) else f"{count:,} training images have"
        loader.add_note(f"{subject} no instance masks: each connected component of a class stands for one object.")


def select_disjoint_splits(
    loader: DataLoader,
    sources: list[list[ImageRecord]],
    test: list[ImageRecord],
    min_training_images: int = MIN_TRAINING_IMAGES,
) -> tuple[list[ImageRecord], list[ImageRecord]]:
    """Return the training images of `sources` and the `test` images, within `data.limit`, with no image in both."""
    data = loader.config.data
    train, shared_count = merge_training_sets(sources, test)
    train, test = train[: data.limit], test[: data.limit]
    test_digests = {loader.get_image_digest(record) for record in test} - {""}
    distinct = [record for record in train if loader.get_image_digest(record) not in test_digests]
    if shared_count := shared_count + len(train) - len(distinct):
        loader.add_note(f"{shared_count:,} training images are also in the test split, and were left out of training.")
    if len(distinct) < min_training_images:
        raise O2PError(
            f"data.train={data.train} leaves {len(distinct)} images that are not in data.test; "
            f"training needs {min_training_images}"
        )
    loader.record_split_ids(data.name, [record.id for record in distinct], [record.id for record in test])
    return distinct, test


def load_test_split(loader: DataLoader, ignores_holdout: bool) -> SegmentationSplits:
    """Read only the test split of the dataset of `loader`, with no image decoding bound.

    If the dataset names no test split, that is its seeded holdout, or all its images with `ignores_holdout`.
    """
    data = loader.config.data
    _check_has_masks(data)
    if data.type == "voc":
        table, (test,) = _read_voc_splits(loader, [data.test], 0)
        name = f"{data.name} {data.test}"
    else:
        title, table, split = _read_custom_splits(loader, draws_holdout=not ignores_holdout)
        name, test = (f"{title}: {split.test_name}", split.test) if split.test else (title, split.train)
    return SegmentationSplits(table.names, [], test[: data.limit], name, label_format=table.label_format)


def _check_has_masks(data: DataConfig) -> None:
    if data.type == "class_directories":
        raise O2PError(f"data={data.name} has no masks; this experiment needs a segmentation dataset")


def _read_custom_splits(loader: DataLoader, draws_holdout: bool = True) -> tuple[str, ClassTable, TrainTestSplit]:
    """Return the title, the class table and the splits of a custom or registered dataset."""
    data = loader.config.data
    if not data.root and not data.folder and data.type == "custom" and not (data.images and data.masks):
        raise O2PError(
            "data.root is not set; give a directory with images/ and masks/, or with images and annotations, "
            "as in `o2p run experiment=custom data.root=DIR` or `make custom DATA=DIR`"
        )
    root = loader.locate_dataset() if data.root or data.folder else Path.cwd()
    title = decode_file_name(root.resolve().name) if data.type == "custom" else data.type
    return title, *read_custom_dataset(loader, root, draws_holdout)


def _load_custom_splits(loader: DataLoader, needs_test_labels: bool, min_training_images: int) -> SegmentationSplits:
    title, table, split = _read_custom_splits(loader)
    train, test = select_disjoint_splits(loader, [split.train], split.test, min_training_images)
    name = f"{title}: {split.train_name} ({len(train):,}) -> {split.test_name} ({len(test):,})"
    splits = SegmentationSplits(table.names, train, test, decode_file_name(name), label_format=table.label_format)
    if needs_test_labels and not splits.has_test_labels:
        raise O2PError(f"{loader.config.data.root or title}: has no masks for the test split, and this run needs them")
    return splits


def _read_voc_splits(
    loader: DataLoader, split_names: list[str], labelled_count: int
) -> tuple[ClassTable, list[list[ImageRecord]]]:
    """Return the class table and the records of `split_names`, of which the first `labelled_count` need masks."""
    data, root = loader.config.data, loader.locate_dataset()
    names = [name for name in validate_class_names(data.classes or VOC_CLASS_NAMES, "data.classes") if name != IGNORED]
    splits = [list(VOCDataset(root, names).read_split(name)) for name in split_names]
    for name, split in zip(split_names[:labelled_count], splits, strict=False):
        if split[0].labels is None:
            raise O2PError(f"{root / 'SegmentationClass'}: has no masks for the split {name}, and this run needs them")
    records = [record for split in splits for record in split]
    if any(entry.is_coded for entry in parse_class_list(names, "data.classes")):
        statistics = collect_mask_statistics(loader, records)
        table = infer_class_table(statistics, names, "data.classes", data.class_of_255, loader.add_note)
    else:
        # VOC's own palette is read by index, so such masks need not be decoded here.
        needs_statistics = any(isinstance(one.labels, Path) and has_custom_palette(one.labels) for one in records)
        statistics = collect_mask_statistics(loader, records) if needs_statistics else {}
        table = build_class_table(statistics, names, data.class_of_255, loader.add_note)
    return table, list(map(table.bind_records, splits))


def _load_voc_splits(loader: DataLoader, needs_test_labels: bool, min_training_images: int) -> SegmentationSplits:
    data = loader.config.data
    table, (train, test) = _read_voc_splits(loader, [data.train, data.test], 1 + needs_test_labels)
    sources = [train]
    if data.sbd:
        sources.append(SBDDataset(loader.locate_dataset(data.sbd, "data.sbd.root"), table.names).read_split("trainval"))
    train, test = select_disjoint_splits(loader, sources, test, min_training_images)
    name = f"{data.name} {data.train}{' and SBD' * bool(data.sbd)} ({len(train):,}) -> {data.test} ({len(test):,})"
    return SegmentationSplits(table.names, train, test, name, label_format=table.label_format)
