"""The stages `generator` and `proposals`: each image's superpixels and ranked segments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from o2p.config.schemas import ProposalRunConfig
from o2p.config.sections import PROPOSAL_TYPES, ProposalsConfig
from o2p.datasets.records import ImageRecord
from o2p.engine.compute import ComputeBackend
from o2p.engine.console import create_progress_bar
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.io.images import ImageSource, read_image, read_working_image
from o2p.io.proposal_files import ProposalSource, read_proposals
from o2p.io.proposal_index import find_proposal_sources
from o2p.pipelines.feature_config import build_backbone, uses_patches_in_regions
from o2p.pipelines.sampling import sample_indices
from o2p.pipelines.segmentation.patch_features import PatchFeatureShards, plan_patch_features, read_feature_maps
from o2p.pipelines.segmentation.validation import plan_checks
from o2p.pipelines.splits import SegmentationSplits
from o2p.proposals.external import call_proposal_extension, convert_external_regions
from o2p.proposals.generator import GENERATOR_FOLD_COUNT, ProposalGenerator
from o2p.proposals.proposal_set import ProposalSet
from o2p.proposals.training import GeneratorExample, count_training_calls, train_generator
from o2p.registry import Extension, resolve_extension
from o2p.segmenter import get_bundled_generator_path
from o2p.serialization.generator import decode_generator, encode_generator, read_generator_file
from o2p.structures.images import resize_to_working_size
from o2p.structures.regions import Regions


@dataclass(frozen=True)
class ImageArtifacts:
    """An image with the shards that every later stage starts from."""

    record: ImageRecord
    check: Shard
    proposals: Shard
    patch_features: PatchFeatureShards | None = None


@dataclass(frozen=True)
class ProposalPlan:
    """The artifacts of a run's images, by split."""

    train: list[ImageArtifacts]
    test: list[ImageArtifacts]
    generator: Shard | None  # None if the proposals are external
    boxed: list[ImageArtifacts] = field(default_factory=list)  # training images that have only boxes


def plan_proposals(graph: JobGraph, config: ProposalRunConfig, splits: SegmentationSplits) -> ProposalPlan:
    """Add the checks, learned features and proposals of every image in `splits`, and return their shards."""
    proposals, records, train_count = config.proposals, splits.records, len(splits.train)
    sources: Sequence[ProposalSource | None] = [None] * len(records)
    if proposals.type == "files":
        assert proposals.folder
        sources = find_record_proposals(proposals.folder, records)
    checks = plan_checks(graph, splits, sources)
    patch_features: Sequence[PatchFeatureShards | None] = [None] * len(records)
    if uses_patches_in_regions(config) and (backbone := build_backbone(config)):
        patch_features = plan_patch_features(graph, records, backbone, train_count, config.inference.folds, config.seed)

    generator = None
    if extension := resolve_extension("proposals", proposals.type, PROPOSAL_TYPES):
        shards = [graph.add_job(run_extension, record.image, extension, proposals.count) for record in records]
    elif proposals.type == "files":
        pairs = zip(records, sources, strict=True)
        shards = [graph.add_job(load_proposals, record.image, source, proposals.count) for record, source in pairs]
    else:
        guides = [shards if proposals.guided else None for shards in patch_features]
        generator, folds = _plan_generator(graph, proposals, splits.train, guides, config.seed)
        arguments = generator, proposals.count, proposals.variety
        shards = [
            graph.add_job(generate_proposals, record.image, *arguments, folds.get(index), guides[index])
            for index, record in enumerate(records)
        ]
    images = list(map(ImageArtifacts, records, checks, shards, patch_features, strict=True))
    masked_count = train_count + len(splits.test)
    return ProposalPlan(images[:train_count], images[train_count:masked_count], generator, images[masked_count:])


def find_record_proposals(path: str | Path, records: Sequence[ImageRecord]) -> list[ProposalSource]:
    """Return the source of each of `records` in `path`, a directory or a COCO results file (`proposals.folder`)."""
    image_ids, coco_ids = [record.id for record in records], [record.coco_image_id for record in records]
    return find_proposal_sources(Path(path).absolute(), image_ids, coco_ids)


def _plan_generator(
    graph: JobGraph,
    config: ProposalsConfig,
    train: list[ImageRecord],
    guides: list[PatchFeatureShards | None],
    seed: int,
) -> tuple[Shard, dict[int, int]]:
    """Return the generator's shard, and the fold of each image that trains it, by image index."""
    if config.type == "shipped":
        return graph.add_job(copy_generator, get_bundled_generator_path(config.guided), config.guided), {}
    indices = sample_indices(len(train), config.training_images, seed)
    inputs = [train[index] for index in indices], [guides[index] for index in indices]
    generator = graph.add_job(fit_generator, *inputs, seed, graph.compute)
    return generator, {index: position % GENERATOR_FOLD_COUNT for position, index in enumerate(indices)}


@define_stage("generator", 1, in_main_process=True)
def fit_generator(
    records: list[ImageRecord], guides: list[PatchFeatureShards | None], seed: int, compute: ComputeBackend
) -> Arrays:
    """Return the arrays of a generator trained on `records`, each with its guide, on the workers of `compute`."""
    with create_progress_bar("forests", count_training_calls(len(records))) as progress_bar:

        def map_calls(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
            for result in compute.map(function, calls):
                progress_bar.update()
                yield result

        loaders = [partial(_load_generator_example, *pair) for pair in zip(records, guides, strict=True)]
        return encode_generator(train_generator(loaders, seed, map_calls))


def _load_generator_example(record: ImageRecord, guide: PatchFeatureShards | None) -> GeneratorExample:
    return *record.read_working_pair(), read_feature_maps(guide)


@define_stage("generator", 1, in_main_process=True)
def copy_generator(path: Path, guided: bool) -> Arrays:
    """Return the arrays of the generator file `path`; `guided` says whether it takes learned features."""
    return encode_generator(read_generator_file(path, guided))


@define_stage("proposals", 2, compress=True)
def generate_proposals(
    image: ImageSource, generator: Shard, count: int, variety: str, fold: int | None, guide: PatchFeatureShards | None
) -> Arrays:
    """Return the best `count` proposals of `image`, from the trees that did not train on its `fold`."""
    pixels, maps = read_working_image(image), read_feature_maps(guide)
    return read_generator(generator).generate_proposals(pixels, count, variety, maps, fold).to_arrays()


@define_stage("proposals", 3, compress=True)
def load_proposals(image: ImageSource, source: ProposalSource, count: int) -> Arrays:
    """Return the best `count` proposals in `source`, at the working size of `image`."""
    pixels = read_image(image)
    regions, has_superpixels = read_proposals(source, (pixels.shape[0], pixels.shape[1]), count)
    return convert_external_regions(resize_to_working_size(pixels), regions, has_superpixels).to_arrays()


@define_stage("proposals", 1, compress=True)
def run_extension(image: ImageSource, extension: Extension, count: int) -> Arrays:
    """Return the first `count` proposals that a registered proposal source gives for `image`."""
    return call_proposal_extension(extension, read_working_image(image), count).to_arrays()


@lru_cache(1)
def read_generator(generator: Shard) -> ProposalGenerator:
    """Return the generator in a `generator` shard."""
    return decode_generator(generator.read())


def read_proposal_set(proposals: Shard) -> ProposalSet:
    """Return the regions of a `proposals` shard with their predicted quality."""
    return ProposalSet.from_arrays(proposals.read())


def read_regions(proposals: Shard) -> Regions:
    """Return the regions of a `proposals` shard."""
    arrays = proposals.read("superpixels", "members")
    return Regions(arrays["superpixels"], arrays["members"])
