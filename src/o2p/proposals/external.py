"""Proposals that come from outside o2p's generator: from a file or from a registered extension."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from o2p.errors import O2PError
from o2p.proposals.proposal_set import ProposalSet
from o2p.proposals.superpixels import compute_intersection_superpixels
from o2p.registry import Extension
from o2p.structures.images import get_working_shape
from o2p.structures.regions import Regions, resize_labels


def check_proposal_shape(name: str, actual: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Raise an `O2PError` that starts with `name` unless `actual` is (n, H, W) for an image of `shape` (H, W)."""
    if actual[1:] != shape:
        raise O2PError(
            f"{name}: has shape {actual}, expected (n, H, W) = (n, {shape[0]}, {shape[1]}) for an image of shape "
            f"{shape}; transpose or resize the masks"
        )


def convert_masks(masks: Iterable[tuple[str, np.ndarray]], shape: tuple[int, int]) -> Regions:
    """Return regions at the working size for (name, binary mask of `shape`) pairs, which are resized one at a time."""
    working_shape, resized = get_working_shape(shape), []
    for name, mask in masks:
        if mask.shape != shape:
            raise O2PError(f"{name}: has shape {mask.shape}, expected the image's (H, W) = {shape}; they must match")
        if mask.dtype.kind not in "biuf":
            raise O2PError(f"{name}: has dtype {mask.dtype}, expected a binary mask of booleans or numbers")
        if mask.dtype != bool and not ((mask == 0) | (mask == max(mask.max(), 0))).all():
            raise O2PError(
                f"{name}: has {len(np.unique(mask))} values from {mask.min()} to {mask.max()}, expected 0 and one "
                "positive value; threshold it, or split a label map into one mask per region"
            )
        resized.append(resize_labels(mask, working_shape) != 0)
    return Regions.from_masks(np.array(resized, bool).reshape(-1, *working_shape))


def convert_mask_array(name: str, masks: Any, shape: tuple[int, int], count: int) -> Regions:
    """Return `convert_masks` of the first `count` of (n, H, W) `masks`, an array or a list. Errors name `name`."""
    if not isinstance(masks, list | tuple):
        masks = np.asarray(masks)
        check_proposal_shape(name, masks.shape, shape)
    return convert_masks(((f"{name}: mask {i}", np.asarray(mask)) for i, mask in enumerate(masks[:count])), shape)


def convert_external_regions(image: np.ndarray, regions: Regions, has_superpixels: bool) -> ProposalSet:
    """Return `regions`, best first, as proposals at the size of `image`, (H, W, 3) RGB uint8.

    Unless they come with superpixels of their own, they are snapped to their merged intersections.
    """
    regions = regions.resize_superpixels((image.shape[0], image.shape[1]))
    if not has_superpixels:
        regions = regions.snap_to_superpixels(compute_intersection_superpixels(image, regions))
    return ProposalSet.from_ranks(regions)


def call_proposal_extension(extension: Extension, image: np.ndarray, count: int) -> ProposalSet:
    """Return the first `count` proposals of a `register_proposals` function for `image`, (H, W, 3) RGB uint8."""
    output, name = extension.function(image.copy(), count), f"the result of proposals {extension.name!r}"
    shape = image.shape[0], image.shape[1]
    if isinstance(output, Regions):
        check_proposal_shape(name, (len(output), *output.shape), shape)
        return convert_external_regions(image, output[:count], has_superpixels=True)
    return convert_external_regions(image, convert_mask_array(name, output, shape, count), has_superpixels=False)
