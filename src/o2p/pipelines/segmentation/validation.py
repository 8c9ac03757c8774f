"""The stage `check`: every input is decoded once, so that all invalid files are reported before the long work."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from o2p.datasets.annotations import read_objects
from o2p.datasets.records import ImageRecord, make_size_error
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.errors import O2PError, map_collecting_errors
from o2p.io.images import ImageSource, read_image
from o2p.io.proposal_files import ProposalSource, read_proposals
from o2p.pipelines.splits import SegmentationSplits
from o2p.structures.ground_truth import VOID
from o2p.structures.images import compute_pixel_digest, get_working_shape


def plan_checks(graph: JobGraph, splits: SegmentationSplits, sources: Sequence[ProposalSource | None]) -> list[Shard]:
    """Add a check of each of `splits.records`, with its item of the proposal `sources`, and return the shards."""
    records = zip(splits.train + splits.test, sources, strict=False)
    checks = [graph.add_job(check_record, record, source) for record, source in records]
    checks += [graph.add_job(check_boxes, record.image, path, splits.class_names) for record, path in splits.boxed]
    graph.add_job(count_objects, checks[: len(splits.train)], len(splits.class_names))
    return checks


@define_stage("check", 2)
def check_record(record: ImageRecord, source: ProposalSource | None = None) -> Arrays:
    """Decode the image, masks and the first proposal in `source` of `record`, and compare their sizes.

    Returns the image's `shape` (H, W), the `digests` of its pixels and its class mask (0 if it has none) and, with a
    mask, each object's class in `classes` and whether any pixel is `void`.
    """

    def read_checked_image() -> np.ndarray:
        image = read_image(record.image)
        if source:
            read_proposals(source, (image.shape[0], image.shape[1]), 1)
        return image

    readers: list[Callable[[], Any]] = [
        read_checked_image,
        lambda: record.labels and record.read_ground_truth(),
    ]
    image, ground_truth = map_collecting_errors(lambda read: read(), readers)
    shape, mask_digest = image.shape[:2], compute_pixel_digest(ground_truth.labels) if ground_truth else 0
    digests = np.array([compute_pixel_digest(image), mask_digest], np.uint64)
    if ground_truth is not None and ground_truth.labels.shape != shape:
        raise make_size_error(record.labels, ground_truth.labels.shape, record.image, shape)
    if ground_truth is None:
        return {"shape": shape, "digests": digests}
    return {
        "shape": shape,
        "digests": digests,
        "classes": ground_truth.resize_maps(get_working_shape(shape)).class_ids,
        "void": (ground_truth.labels == VOID).any(),
    }


@define_stage("check", 2)
def check_boxes(image: ImageSource, annotation: Path, class_names: tuple[str, ...]) -> Arrays:
    """Return the `boxes` of a VOC XML `annotation`: rows of (class, top, left, bottom, right) at working size.

    `digests` is as in `check_record`.
    """
    readers = [
        lambda: read_image(image),
        lambda: read_objects(annotation, class_names[1:], strict=True),
    ]
    pixels, objects = map_collecting_errors(lambda read: read(), readers)
    shape = np.array(pixels.shape[:2])
    if (objects[:, 1:3] >= shape).any() or (objects[:, 3:5] > 1.05 * shape + 1).any():
        raise O2PError(f"{annotation}: has a box outside {image}, which is {shape[1]} x {shape[0]}; they must match")
    working_shape = np.array(get_working_shape(tuple(shape)))
    corners = ((objects[:, 1:5].reshape(-1, 2, 2) + 0.5) * working_shape / shape).clip(0, working_shape - 1)
    boxes = np.column_stack([objects[:, 0] + 1, corners.reshape(-1, 4)]).astype(np.int64)
    return {"boxes": boxes, "digests": np.array([compute_pixel_digest(pixels), 0], np.uint64)}


@define_stage("check", 1, in_main_process=True)
def count_objects(checks: list[Shard], class_count: int) -> Arrays:
    """Return the (class_count,) object `counts` of the training images' `checks`. Raises `O2PError` if all are 0."""
    images = [check.read() for check in checks]
    counts = np.bincount(np.concatenate([image["classes"] for image in images]), minlength=class_count)
    if not counts.any() and any(image["void"] for image in images):
        raise O2PError(
            "the training masks hold only 0 and 255, and 255 means void; to make it a class, set data.class_of_255=1"
        )
    if not counts.any():
        raise O2PError("the training masks hold no objects; check data.train and the masks")
    return {"counts": counts}
