"""The descriptor settings of a run, in the form that the array code takes."""

from dataclasses import asdict, replace
from typing import Any

from o2p.config.schemas import ProposalRunConfig, TrainingRunConfig
from o2p.config.sections import BaseFeaturesConfig
from o2p.descriptors.pixel_features import PATCH_SOURCES
from o2p.descriptors.region_descriptors import Features
from o2p.features.dinov2 import Backbone
from o2p.features.sift import require_vlfeat
from o2p.io.backbones import DEFAULT_BACKBONE, identify_backbone, move_backbone


def build_features(config: BaseFeaturesConfig, **changes: Any) -> Features:
    """Return the `Features` of `config` with `changes` applied. Raises `O2PError` if its SIFT backend is missing."""
    if config.sift == "vlfeat":
        require_vlfeat()
    values = {key: value for key, value in asdict(config).items() if key not in ("backbone", "precision", "device")}
    return Features(**values | changes)


def uses_patches_in_regions(config: ProposalRunConfig) -> bool:
    """Return whether the region stage of a run with this `config` reads DINOv2's features."""
    if isinstance(config, TrainingRunConfig) and (config.inference.dense or build_features(config.features).learned):
        return True
    return config.proposals.is_guided


def build_backbone(config: ProposalRunConfig) -> Backbone | None:
    """Return the network of a run with this `config`, or None if no stage reads learned features."""
    if not isinstance(config, TrainingRunConfig):
        return DEFAULT_BACKBONE if uses_patches_in_regions(config) else None
    pixel, features = config.pixel if config.uses_pixel_classifier else None, config.features
    in_regions = uses_patches_in_regions(config) and (not pixel or pixel.regions)
    if not in_regions and not (pixel and set(pixel.sources) & set(PATCH_SOURCES)):
        return None
    return move_backbone(replace(identify_backbone(features.backbone), precision=features.precision), features.device)
