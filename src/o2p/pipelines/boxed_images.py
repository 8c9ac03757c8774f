"""The further training images that have boxes and no masks."""

from dataclasses import replace
from pathlib import Path

from o2p.config.schemas import TrainingRunConfig
from o2p.config.sections import BoxesConfig
from o2p.datasets.records import ImageRecord
from o2p.datasets.voc import find_image_paths, index_files_by_stem, normalize_image_id, read_split_ids
from o2p.errors import O2PError
from o2p.io.images import get_decoding
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.image_decoding import bind_image_decoding
from o2p.pipelines.splits import MIN_TRAINING_IMAGES, SegmentationSplits, load_splits


class NoBoxesError(O2PError):
    """The `boxes` settings add no image to the training split."""


def load_training_splits(
    loader: DataLoader,
    config: TrainingRunConfig,
    needs_test_labels: bool = True,
    min_training_images: int = MIN_TRAINING_IMAGES,
) -> SegmentationSplits:
    """Return `load_splits` with the boxed images that `config.boxes` selects."""
    splits = add_boxed_images(loader, config.boxes, load_splits(loader, config, needs_test_labels, min_training_images))
    if splits.boxed:
        loader.add_note(f"Trained on {len(splits.boxed):,} more images by their boxes.")
    return splits


def add_boxed_images(loader: DataLoader, config: BoxesConfig, splits: SegmentationSplits) -> SegmentationSplits:
    """Return `splits` with the boxed images of `config`. No image of either split is among them, under any name."""
    if not config.use:
        return splits
    masked = splits.train + splits.test
    if config.folder:
        source = Path(config.folder).absolute()
        annotations, images = index_files_by_stem(source, (".xml",)), index_files_by_stem(source)
        files = {name: (images.get(name, source / f"{name}.jpg"), path) for name, path in annotations.items()}
        masked_ids = set()  # ids of different directories are unrelated
    else:
        root = loader.locate_dataset()
        source = root / "ImageSets" / "Main" / f"{config.split}.txt"
        ids = read_split_ids(source) if source.exists() else []
        paths = zip(ids, find_image_paths(root, ids), strict=True)
        files = {name: (image, root / "Annotations" / f"{name}.xml") for name, image in paths}
        masked_ids = {normalize_image_id(record.id) for record in masked}
    masked_digests = {loader.get_image_digest(record) for record in masked}
    boxed = [
        (ImageRecord(name, image, None, None, len(splits.class_names)), annotation)
        for name, (image, annotation) in sorted(files.items())
        if normalize_image_id(name) not in masked_ids and loader.store.get_digest(image) not in masked_digests
    ][: loader.config.data.limit]
    if not boxed:
        raise NoBoxesError(f"{source}: adds no images with boxes; use the full dataset, boxes.folder or boxes=none")
    decoding = get_decoding(record.image for record in splits.train)
    _, records = bind_image_decoding(loader, [], [record for record, _ in boxed], decoding)
    return replace(splits, boxed=[(record, path) for record, (_, path) in zip(records, boxed, strict=True)])
