"""The stages `resolution`, `samples` and `pixels`: the training of the pixel classifier."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from o2p.config.schemas import TrainingRunConfig
from o2p.datasets.records import ImageRecord
from o2p.descriptors.pixel_features import PATCH_SOURCES, PIXEL_SOURCES, FeatureExtractor
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.features.dinov2 import Backbone
from o2p.inference.pixel_classifier import PixelClassifier, compute_scale_statistics, resize_image
from o2p.inference.pixel_training import (
    PixelSamples,
    PixelTrainer,
    Selection,
    compute_sampling_weights,
    interpolate_map,
    sample_pixels,
)
from o2p.inference.resolution import Resolution, measure_classes, select_resolution
from o2p.inference.tiling import list_tiles
from o2p.io.backbones import load_network
from o2p.io.images import read_image
from o2p.jit.float16 import convert_to_float32
from o2p.pipelines.feature_config import build_backbone
from o2p.pipelines.segmentation.model import ModelArtifacts, ModelSpec, describe_training_data, read_model
from o2p.pipelines.segmentation.patch_features import (
    plan_fine_patch_extraction,
    plan_patch_extraction,
    read_feature_maps,
)
from o2p.pipelines.segmentation.proposals import read_proposal_set
from o2p.segmenter import Model
from o2p.serialization.pixel_classifier import decode_pixel_classifier, encode_pixel_classifier, reads_patches
from o2p.structures.regions import resize_labels

MAX_IMAGE_COUNT = 500
MAX_FINE_IMAGE_COUNT = 100  # with more images, fine patches would take most of the time and the disk
_MAX_TILE_COUNT = 40  # of images that need several tiles
_SAMPLES_PER_TILE, _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 6000, 30_000, 400_000
_MIN_STATISTICS_DEVIATION = 0.1


@dataclass(frozen=True)
class PixelImage:
    """A training image's `samples`, and by source the shards of the entire image's patch tokens."""

    index: int  # in the training split
    samples: Shard
    patches: dict[str, Shard]


def plan_pixel_classifier(
    graph: JobGraph,
    config: TrainingRunConfig,
    train: Sequence[ImageRecord],
    regions: tuple[Shard, ModelArtifacts] | None,
) -> Shard:
    """Add the jobs that train the pixel classifier on `train`, and return the shard of `fit_pixel_classifier`.

    `regions` is the model of the region stage with its artifacts, if its votes are a candidate.
    """
    # The first folds are those that have out-of-fold scores.
    indices = sorted(sorted(range(len(train)), key=lambda index: index % config.inference.folds)[:MAX_IMAGE_COUNT])
    records, backbone = [train[index] for index in indices], build_backbone(config)
    sources = [source for source in PIXEL_SOURCES if source in config.pixel.sources]
    if len(records) > MAX_FINE_IMAGE_COUNT and "patches" in sources:
        sources = [source for source in sources if source != "fine_patches"]
    planners = {"patches": plan_patch_extraction, "fine_patches": plan_fine_patch_extraction}
    patches = {
        source: planners[source](graph, records, backbone) for source in sources if backbone and source in planners
    }
    measures = [graph.add_job(measure_mask, record) for record in records]
    resolution = graph.add_job(
        choose_resolution, measures, None if config.pixel.side == "auto" else int(config.pixel.side)
    )
    images = [
        PixelImage(
            index,
            graph.add_job(
                sample_image, train[index], resolution, sources, backbone, config.seed, size=200 * _SAMPLES_PER_TILE
            ),
            {source: shards[position] for source, shards in patches.items()},
        )
        for position, index in enumerate(indices)
    ]
    return graph.add_job(
        fit_pixel_classifier,
        images,
        resolution,
        sources,
        regions,
        config.pixel.scaling,
        config.inference.folds,
        config.seed,
    )


@define_stage("resolution", 1)
def measure_mask(record: ImageRecord) -> Arrays:
    """Return the `shape` of the mask of `record`, and its `measures`, as in `measure_classes`."""
    labels = record.read_labels()
    return {"shape": labels.shape, "measures": measure_classes(labels, record.class_count)}


@define_stage("resolution", 1, in_main_process=True)
def choose_resolution(masks: list[Shard], side: int | None) -> Arrays:
    """Return the fields of the `Resolution` for `masks`, the classes' mean `frequencies` and the `image_count`."""
    arrays = [mask.read() for mask in masks]
    measures, shapes = (np.array([mask[name] for mask in arrays]) for name in ("measures", "shape"))
    frequencies = (measures[:, 0] / shapes.prod(axis=1, keepdims=True)).mean(axis=0)
    resolution = select_resolution(measures, shapes.max(axis=1).tolist(), side)
    return asdict(resolution) | {"frequencies": frequencies, "image_count": len(masks)}


def _read_resolution(shard: Shard) -> Resolution:
    arrays = shard.read()
    return Resolution(int(arrays["side"]), int(arrays["tile_side"]), tuple(arrays["training_sides"].tolist()))


@define_stage("samples", 1)
def sample_image(
    record: ImageRecord, resolution: Shard, sources: list[str], backbone: Backbone | None, seed: int
) -> Arrays:
    """Return the fields of `PixelSamples` and the scale `statistics` of each training tile of `record`, by number.

    Patch tokens are stored only if the image has several tiles; otherwise they are those of the stage `patches`.
    """
    image, frequencies, image_count = read_image(record.image), resolution["frequencies"], resolution["image_count"]
    shape, tile_side = _read_resolution(resolution).compute_layout(image.shape)
    working, labels = resize_image(image, shape), resize_labels(record.read_labels(), shape)
    tiles, weights = list_tiles(shape, tile_side), compute_sampling_weights(frequencies / frequencies.sum())
    is_entire = len(tiles) == 1
    # The tiles with the most labelled pixels, and the rarest classes.
    tiles.sort(key=lambda tile: -measure_classes(labels[tile], len(weights))[0] @ weights)
    tiles = tiles[: -(-_MAX_TILE_COUNT // image_count)]
    tile_count, rng = image_count * len(tiles), np.random.default_rng(seed)
    sample_count = min(
        np.clip(_SAMPLES_PER_TILE * tile_count, _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT) / tile_count, tile_side**2 / 4
    )
    extractor = FeatureExtractor(image, partial(load_network, backbone))
    arrays: Arrays = {}
    for number, tile in enumerate(tiles):
        pixels, positions = (
            np.ascontiguousarray(working[tile]),
            sample_pixels(labels[tile], frequencies, sample_count, rng),
        )
        if not positions.size:
            continue
        entries = {
            "shape": pixels.shape[:2],
            "positions": positions,
            "labels": labels[tile][*positions],
            "statistics": compute_scale_statistics(pixels),
        }
        for source in sources:
            if not (is_entire and source in PATCH_SOURCES):
                grid = extractor.compute_map(source, pixels, None if is_entire else max(pixels.shape[:2]) / tile_side)
                values = grid if source in PATCH_SOURCES else interpolate_map(grid, pixels.shape[:2], positions)
                entries[source] = values.astype(np.float16)
        arrays |= {f"{number}/{name}": value for name, value in entries.items()}
    return arrays | {
        "is_entire": is_entire,
        "tiles": [number for number in range(len(tiles)) if f"{number}/shape" in arrays],
    }


class _StoredFeatures(Mapping[str, np.ndarray]):
    """The `features` of one tile's `PixelSamples`, read on access, since all the tiles' would not fit in memory."""

    def __init__(self, image: PixelImage, number: int, sources: list[str]) -> None:
        self.image, self.number, self.sources = image, number, sources

    def __getitem__(self, source: str) -> np.ndarray:
        if source in PATCH_SOURCES and self.image.samples["is_entire"]:
            tokens = self.image.patches[source]["layers"]
            return convert_to_float32(tokens).reshape(*tokens.shape[:2], -1)
        return convert_to_float32(self.image.samples[f"{self.number}/{source}"])

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def _attach_votes(
    samples: PixelSamples, index: int, model: Shard, artifacts: ModelArtifacts, scores: Arrays
) -> PixelSamples:
    """Return `samples` of the entire training image `index`, with the votes of its out-of-fold `scores`."""
    loaded, image = read_model(model), artifacts.images[index]
    proposals = read_proposal_set(image.proposals).select_top(loaded.proposals)
    votes = loaded.compute_votes(
        (proposals, scores[str(index)][: loaded.proposals], read_feature_maps(image.patch_features))
    )
    return replace(
        samples, votes=votes.log_probabilities[resize_labels(votes.superpixels, samples.shape)[*samples.positions]]
    )


@define_stage("pixels", 1, in_main_process=True)
def fit_pixel_classifier(
    images: list[PixelImage],
    resolution: Shard,
    sources: list[str],
    regions: tuple[Shard, ModelArtifacts] | None,
    scaling: str,
    fold_count: int,
    seed: int,
) -> Arrays:
    """Return the entries of the classifier, if one is selected, and the JSON `selection` and `candidates`."""
    tiles, statistics, scores = [], [], regions[1].out_of_fold.read() if regions else {}
    for image in images:
        for number in image.samples["tiles"]:
            names = (f"{number}/{name}" for name in ("shape", "positions", "labels", "statistics"))
            shape, positions, labels, tile_statistics = image.samples.read(*names).values()
            samples = PixelSamples(tuple(shape.tolist()), positions, labels, _StoredFeatures(image, number, sources))
            has_votes = regions and str(image.index) in scores and image.samples["is_entire"]
            tiles.append(_attach_votes(samples, image.index, *regions, scores) if regions and has_votes else samples)
            statistics.append(tile_statistics)
    trainer = PixelTrainer(tiles, resolution["frequencies"], fold_count, seed)
    # A user who supplies proposals or an extension expects the model to use them.
    model = read_model(regions[0]) if regions else None
    selection, candidates = trainer.select_configuration(bool(model and (model.requires_proposals or model.extensions)))
    arrays = {"selection": json.dumps(asdict(selection)), "candidates": json.dumps(list(map(asdict, candidates)))}
    if not selection.sources:
        return arrays
    moments = np.stack([np.mean(statistics, axis=0), np.std(statistics, axis=0) + _MIN_STATISTICS_DEVIATION])
    classifier = PixelClassifier(
        _read_resolution(resolution), *trainer.train_classifier(selection), selection.region_weight, scaling, moments
    )
    return arrays | encode_pixel_classifier(classifier)


def read_selection(pixels: Shard) -> tuple[Selection, list[Selection]]:
    """Return the result of `PixelTrainer.select_configuration` in a `pixels` shard."""
    selection, candidates = map(json.loads, pixels.read("selection", "candidates").values())
    return Selection(**selection), [Selection(**candidate) for candidate in candidates]


@define_stage("model", 1, in_main_process=True)
def add_pixel_classifier(spec: ModelSpec, model: Shard, pixels: Shard) -> Arrays:
    """Return the arrays of the region stage's `model` with the classifier in `pixels`."""
    return _attach_classifier(spec, read_model(model), pixels)


@define_stage("model", 1, in_main_process=True)
def build_pixel_model(spec: ModelSpec, records: list[ImageRecord], checks: list[Shard], pixels: Shard) -> Arrays:
    """Return the arrays of a model that has only the classifier in `pixels`, trained on `records` with `checks`."""
    fields = describe_training_data(spec, records, checks)
    return _attach_classifier(spec, Model.create_without_regions(spec.class_names, **fields), pixels)


def _attach_classifier(spec: ModelSpec, model: Model, pixels: Shard) -> Arrays:
    entries = pixels.read()
    classifier = decode_pixel_classifier(entries, len(model.classes), spec.backbone)
    backbone = spec.backbone if model.head or reads_patches(entries) else None
    return replace(model, pixel_classifier=classifier, backbone=backbone).to_arrays()
