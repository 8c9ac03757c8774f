"""The trained segmentation model: its region stage, from proposals to votes, and its pixel classifier."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, softmax

from o2p.descriptors.feature_maps import FeatureMaps
from o2p.descriptors.pixel_features import FeatureExtractor
from o2p.descriptors.region_descriptors import compute_fused_descriptors
from o2p.errors import O2PError
from o2p.features.dinov2 import PatchFeatures
from o2p.inference.greedy import GreedyInference
from o2p.inference.pixel_classifier import SCALINGS, RegionVotes
from o2p.inference.scored_proposals import ScoredProposals
from o2p.inference.voting import VotingMLP, assign_labels, extract_voting_features
from o2p.io.backbones import identify_backbone, load_network, move_backbone
from o2p.io.proposal_files import ExternalProposals, read_proposals
from o2p.jit.float16 import convert_to_float32
from o2p.jit.threads import limit_threads
from o2p.proposals.external import call_proposal_extension, convert_external_regions
from o2p.proposals.generator import ProposalGenerator
from o2p.proposals.proposal_set import ProposalSet
from o2p.registry import Extension
from o2p.serialization.generator import read_generator_file
from o2p.serialization.model import ModelParameters, decode_model, encode_model, read_model_file, write_model_file
from o2p.structures.ground_truth import VOID
from o2p.structures.images import resize_to_working_size, to_rgb_array
from o2p.structures.rasters import Raster
from o2p.structures.regions import Regions, resize_labels

BUNDLED_DIRECTORY = Path(__file__).parent / "models"
BUNDLED_MODEL_NAMES = ("classic", "deep")
BUNDLED_PROPOSALS = "shipped"  # the value of `proposals` that selects the bundled generator, as in a run's config
MAX_PROBABILITY_COUNT = 2**28  # 1 GB of float32
_MIN_LOG_PROBABILITY = -12

type Segments = tuple[ProposalSet, np.ndarray, FeatureMaps | None]  # the result of `Model.score_segments`


def get_bundled_generator_path(guided: bool) -> Path:
    """Return the path of the bundled proposal generator; with `guided`, of the one that takes DINOv2 features."""
    return BUNDLED_DIRECTORY / ("proposals-guided.h5" if guided else "proposals.h5")


@cache
def load_bundled_generator(guided: bool = False) -> ProposalGenerator:
    """Return the generator in `get_bundled_generator_path(guided)`, loaded once per process."""
    return read_generator_file(get_bundled_generator_path(guided), guided)


def propose(image: np.ndarray, n: int = 150) -> Regions:
    """Return the `n` highest-ranked object proposals in descending order, or fewer if the image yields fewer.

    `image` is (H, W, 3) RGB uint8. The generator, trained on VOC2007 trainval, runs at a long side of at most 500
    pixels; the returned regions are (H, W).
    """
    if not isinstance(n, int | np.integer) or n < 1:
        raise O2PError(f"n must be an integer >= 1, got {n!r}")
    image = to_rgb_array(image)
    with limit_threads():
        regions = load_bundled_generator().generate_proposals(resize_to_working_size(image), n, "high").regions
    return regions.resize_superpixels((image.shape[0], image.shape[1]))


def broadcast_proposals(proposals: Any, image_count: int) -> list[ExternalProposals | None]:
    """Return each image's `proposals` argument for a batch, from None, "shipped", or a list of `image_count` items."""
    if proposals is None or _selects_bundled_generator(proposals):
        return [proposals] * image_count
    if not isinstance(proposals, list | tuple) or len(proposals) != image_count:
        actual = f"{len(proposals)} items" if isinstance(proposals, list | tuple) else type(proposals).__name__
        raise O2PError(f"proposals must be a list with one item for each of the {image_count} images, got {actual}")
    return list(proposals)


def _selects_bundled_generator(proposals: ExternalProposals | None) -> bool:
    return isinstance(proposals, str) and proposals == BUNDLED_PROPOSALS


class ProbabilityLimitError(O2PError):
    """An image's probabilities would exceed `MAX_PROBABILITY_COUNT`."""


class Segmentation(NamedTuple):
    """The results of `Model.segment_image`."""

    labels: np.ndarray
    probabilities: np.ndarray | None
    proposals: ScoredProposals | None


class Model(ModelParameters):
    """A trained model, as stored in a run's `model.h5`."""

    @property
    def extensions(self) -> tuple[Extension, ...]:
        """The registered extensions that the model names."""
        return (*self.features.extensions, *filter(None, [self.proposal_extension]))

    @property
    def uses_regions(self) -> bool:
        """Whether prediction runs the region stage. A model may keep one that gained nothing, for inspection."""
        return not self.pixel_classifier or self.pixel_classifier.region_weight > 0

    def with_scaling(self, scaling: str) -> Self:
        """Return this model with another value of the setting `pixel.scaling`."""
        if scaling not in SCALINGS:
            raise O2PError(f"scaling must be one of {', '.join(SCALINGS)}, got {scaling!r}")
        return replace(self, pixel_classifier=self.pixel_classifier and replace(self.pixel_classifier, scaling=scaling))

    def require_regions(self) -> None:
        """Raise `O2PError` if the model has no region stage."""
        if not self.inference:
            raise O2PError("the model has no region stage; train it on at least 2 images, with pixel.regions=true")

    def create_extractor(
        self, image: np.ndarray, threads: int = 1, patches: PatchFeatures | None = None
    ) -> FeatureExtractor:
        """Return the `FeatureExtractor` of the RGB uint8 `image` and any known `patches`, with `threads` threads."""
        return FeatureExtractor(image, partial(load_network, self.backbone, threads), patches)

    def score_descriptors(self, descriptors: np.ndarray) -> np.ndarray:
        """Return the (segments, classes - 1) predicted overlaps for (segments, dims) fused `descriptors`."""
        return convert_to_float32(descriptors) @ self.weights.T + self.offsets

    def check_proposal_argument(self, proposals: ExternalProposals | None) -> None:
        """Raise `O2PError` if `proposals` is None and the model was trained on proposal files."""
        if proposals is None and self.requires_proposals and self.uses_regions:
            raise O2PError(
                "the model was trained on external proposals and none were given; pass those of the same method with "
                f"--proposals PATH (proposals= in Python), or {BUNDLED_PROPOSALS!r} to use the bundled generator"
            )

    def score_segments(
        self, image: np.ndarray | FeatureExtractor, threads: int = 1, proposals: ExternalProposals | None = None
    ) -> Segments:
        """Return the proposals at the working size, their scores and any feature maps of `image`.

        `image` is (H, W, 3) uint8, or its extractor. `threads` and `proposals` are as in `predict`.
        """
        self.require_regions()
        self.check_proposal_argument(proposals)
        extractor = image if isinstance(image, FeatureExtractor) else self.create_extractor(image, threads)
        shape, image = (extractor.image.shape[0], extractor.image.shape[1]), resize_to_working_size(extractor.image)
        maps = self.head.compute_feature_maps(extractor.extract_patches()) if self.head else None
        if proposals is None and self.proposal_extension:
            proposal_set = call_proposal_extension(self.proposal_extension, image, self.proposals)
        elif proposals is None or _selects_bundled_generator(proposals):
            generator = self.generator if proposals is None and self.generator else load_bundled_generator(self.guided)
            guide = maps if self.guided else None
            proposal_set = generator.generate_proposals(image, self.proposals, self.variety, guide)
        else:
            proposal_set = convert_external_regions(image, *read_proposals(proposals, shape, self.proposals))
        descriptors = compute_fused_descriptors(image, proposal_set.regions, self.features, maps, threads)
        return proposal_set, self.score_descriptors(descriptors), maps

    def infer_labels(self, proposals: ProposalSet, scores: np.ndarray, maps: FeatureMaps | None = None) -> np.ndarray:
        """Return the region stage's (h, w) uint8 labels for the results of `score_segments`, at the working size."""
        if isinstance(self.inference, GreedyInference):
            return self.inference.predict_labels(proposals.regions, scores, self.threshold)
        logits = self._compute_vote_logits(proposals, scores, maps)
        return assign_labels(logits, self.threshold)[proposals.regions.superpixels]

    def _compute_vote_logits(self, proposals: ProposalSet, scores: np.ndarray, maps: FeatureMaps | None) -> np.ndarray:
        assert isinstance(self.inference, VotingMLP)
        logits = self.inference.compute_logits(extract_voting_features(proposals, scores, maps if self.dense else None))
        logits[:, np.isinf(self.offsets) | np.isinf(scores).any(axis=0)] = -np.inf
        return logits

    def compute_votes(self, segments: Segments) -> RegionVotes:
        """Return the region stage's log probabilities for the `segments` of `score_segments`.

        The greedy rule has no probabilities, so its label gets 1.
        """
        if isinstance(self.inference, GreedyInference):
            return RegionVotes(
                self.infer_labels(*segments), np.where(np.eye(len(self.classes)), 0, np.float32(-np.inf))
            )
        logits = np.insert(self._compute_vote_logits(*segments), 0, self.threshold, axis=1)
        values = np.maximum(log_softmax(logits, axis=1), _MIN_LOG_PROBABILITY).astype(np.float32)
        return RegionVotes(segments[0].regions.superpixels, values)

    def label_image(
        self,
        extractor: FeatureExtractor,
        threads: int = 1,
        segments: Segments | None = None,
        probabilities: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the (H, W) uint8 labels of the image of `extractor`, and fill its `probabilities` if given.

        `segments` is the result of `score_segments` for the entire image, if it is known.
        """
        shape = extractor.image.shape[:2]
        if not (classifier := self.pixel_classifier):
            segments = segments or self.score_segments(extractor, threads)
            if probabilities is not None:
                votes = self.compute_votes(segments)
                values = softmax(votes.log_probabilities, axis=1)
                np.take(values, resize_labels(votes.superpixels, shape), axis=0, out=probabilities, mode="clip")
            return resize_labels(self.infer_labels(*segments), shape)

        def vote(tile: np.ndarray | None) -> RegionVotes:
            if tile is None:
                return self.compute_votes(segments or self.score_segments(extractor, threads))
            return self.compute_votes(self.score_segments(tile, threads))

        if self.requires_proposals and self.uses_regions:  # they cover the entire image, so it cannot be tiled
            classifier = replace(classifier, scaling="relative")
        labels = np.empty(shape, np.uint8)
        classifier.predict_image(extractor, vote, labels, probabilities)
        return labels

    def predict(self, image: Any, threads: int = 1, proposals: ExternalProposals | None = None) -> np.ndarray:
        """Return (H, W) uint8 indices into `classes` for `image`, using `threads` threads.

        `image` is an (H, W) or (H, W, bands) array, a Pillow image or a `Raster`, which `self.decoding` converts to
        8-bit RGB. Its no-data pixels (NaN, masked or transparent) get the label 255.

        `proposals` replaces the model's proposal source, and is required if it was trained on proposal files. It is
        (n, H, W) masks or `Regions`, best first; SAM's list of annotations; the path of a proposal file or a directory
        of PNG masks; or "shipped" for the bundled generator. The first `self.proposals` are used.
        """
        return self.segment_image(image, threads, proposals).labels

    def predict_proba(self, image: Any, threads: int = 1, proposals: ExternalProposals | None = None) -> np.ndarray:
        """Return the (H, W, classes) float32 probabilities whose argmax is `predict`; NaN at no-data pixels."""
        probabilities = self.segment_image(image, threads, proposals, with_probabilities=True).probabilities
        assert probabilities is not None
        return probabilities

    def score_proposals(
        self, image: Any, threads: int = 1, proposals: ExternalProposals | None = None
    ) -> ScoredProposals:
        """Return the regions and class scores from which `predict` infers its labels, with those labels.

        The parameters are those of `predict`. The regions have the size of `image`, and are sorted by their maximum
        class score in descending order.
        """
        scored = self.segment_image(image, threads, proposals, with_proposals=True).proposals
        assert scored
        return scored

    def segment_image(
        self,
        image: Any,
        threads: int = 1,
        proposals: ExternalProposals | None = None,
        *,
        with_probabilities: bool = False,
        with_proposals: bool = False,
    ) -> Segmentation:
        """Return the result of `predict`, and on request those of `predict_proba` and `score_proposals`."""
        raster = Raster.from_image(image).select_bands(self.decoding.bands)
        shape, segments, probabilities, scored = (*raster.shape, len(self.classes)), None, None, None
        if with_probabilities and math.prod(shape) > MAX_PROBABILITY_COUNT:
            raise ProbabilityLimitError(
                f"the probabilities of {shape[1]} x {shape[0]} pixels and {shape[2]} classes exceed the limit of "
                f"{MAX_PROBABILITY_COUNT:,} values; split the image, or request only its labels"
            )
        with limit_threads():
            extractor = self.create_extractor(self.decoding.convert_to_rgb(raster), threads)
            if with_proposals or (proposals is not None and self.uses_regions):
                segments = self.score_segments(extractor, threads, proposals)
            probabilities = np.empty(shape, np.float32) if with_probabilities else None
            labels = self.label_image(extractor, threads, segments, probabilities)
        if raster.nodata is not None:
            labels = np.where(raster.nodata, np.uint8(VOID), labels)
            if probabilities is not None:
                probabilities[raster.nodata] = np.nan
        if segments and with_proposals:
            order = np.argsort(-segments[1].max(axis=1), kind="stable")
            regions = segments[0].regions[order].resize_superpixels(raster.shape)
            scored = ScoredProposals(regions, segments[1][order], self.classes[1:], order, labels)
        return Segmentation(labels, probabilities, scored)

    def list_untrained_classes(self) -> list[str]:
        """Return the names of the classes that had no training example, and so are never predicted."""
        offsets = self.pixel_classifier.layers[-1][-1] if self.pixel_classifier else [0, *self.offsets]
        return [name for name, offset in zip(self.classes, offsets, strict=True) if name and np.isinf(offset)]

    def to_arrays(self) -> dict[str, Any]:
        """Return the entries of the current model format, by stored name."""
        return encode_model(self)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Invert `to_arrays`."""
        return decode_model(arrays, cls)

    def save(self, path: str | Path) -> None:
        """Write the model to the file `path`."""
        write_model_file(Path(path), self)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the model in the file `path`, of any released format. An invalid file raises `O2PError`."""
        return read_model_file(Path(path), cls)


def get_model_path(name_or_path: str | Path) -> Path:
    """Return the file of the bundled model called `name_or_path` (`classic` or `deep`), or else that path."""
    return BUNDLED_DIRECTORY / f"{name_or_path}.h5" if name_or_path in BUNDLED_MODEL_NAMES else Path(name_or_path)


def load_model(name_or_path: str | Path, backbone: str | Path | None = None, device: str = "cpu") -> Model:
    """Return the model in `get_model_path(name_or_path)`, whose network runs on `device`: "cpu" or "cuda".

    `backbone` is a directory that holds the network's weights, for a machine that cannot download them.
    """
    model = Model.load(get_model_path(name_or_path))
    if not model.backbone:
        return model
    name = identify_backbone(str(backbone)).name if backbone else model.backbone.name
    return replace(model, backbone=move_backbone(replace(model.backbone, name=name), device))
