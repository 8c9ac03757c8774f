"""The stage `detect`, which locates each class in an image.

Its shard holds `detections`: rows of (class index, top, left, bottom, right, score) in the pixels of the full-size
image. A detector that finds segments adds the `superpixels` and `members` of one region per class, at the working size.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from o2p.config.semantic_pooling import DetectorConfig
from o2p.datasets.part_models import read_part_model
from o2p.datasets.records import ImageRecord
from o2p.detection.dpm import PartDetector
from o2p.detection.rotation import detect_on_rotated_image
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.io.images import ImageSource, read_image
from o2p.pipelines.semantic_pooling.detector_loading import DetectorInputs, ModelFiles
from o2p.segmenter import Model
from o2p.structures.boxes import rescale_boxes
from o2p.structures.images import resize_to_working_size
from o2p.structures.regions import Regions


def plan_detections(
    graph: JobGraph,
    config: DetectorConfig,
    inputs: DetectorInputs,
    records: Sequence[ImageRecord],
    is_training: bool,
) -> list[Shard]:
    """Add the detection of the classes of `inputs` in each of `records`, and return the shards."""
    if not inputs.files:
        return [graph.add_job(store_listed_boxes, inputs.boxes.get(record.id, np.empty((0, 6)))) for record in records]
    if config.type == "o2p":
        return [
            graph.add_job(detect_best_segments, record.image, inputs.files, inputs.class_names) for record in records
        ]
    levels, degrees = (config.training.levels, config.training.turn) if is_training else (config.levels, 0.0)
    return [graph.add_job(detect_with_part_models, record.image, inputs.files, levels, degrees) for record in records]


@lru_cache(1)
def _load_part_detector(files: ModelFiles) -> PartDetector:
    return PartDetector([read_part_model(path) for path in files.paths])


@define_stage("detect", 1)
def detect_with_part_models(source: ImageSource, files: ModelFiles, levels_per_octave: int, degrees: float) -> Arrays:
    """Return the `detections` of the part models in `files` on the image `source`, rotated by `degrees` either way."""
    return run_part_detector(read_image(source), _load_part_detector(files), levels_per_octave, degrees)


def run_part_detector(
    image: np.ndarray, detector: PartDetector, levels_per_octave: int, degrees: float = 0.0
) -> Arrays:
    """Return the `detections` of `detector` on the full-size RGB `image`, rotated by `degrees` either way."""
    detect: Callable[[np.ndarray], list[np.ndarray]] = partial(
        detector.detect_objects, levels_per_octave=levels_per_octave
    )
    resized = resize_to_working_size(image)
    # The parity of the pixel sum sets the sign of `degrees`, so the rotation is deterministic.
    signed_degrees = degrees if resized.sum() % 2 else -degrees
    by_class = detect_on_rotated_image(detect, resized, signed_degrees) if degrees else detect(resized)
    detections = np.concatenate([np.insert(rows, 0, index, axis=1) for index, rows in enumerate(by_class)])
    detections[:, 1:5] = rescale_boxes(detections[:, 1:5], resized.shape, image.shape)
    return {"detections": detections}


@define_stage("detect", 1)
def store_listed_boxes(detections: np.ndarray) -> Arrays:
    """Return (n, 6) `detections` from a box list unchanged, so that every detector gives a shard."""
    return {"detections": detections}


@lru_cache(1)
def _load_segmenter(files: ModelFiles) -> Model:
    return Model.load(files.paths[0])


@define_stage("detect", 1, compress=True)
def detect_best_segments(source: ImageSource, files: ModelFiles, class_names: tuple[str, ...]) -> Arrays:
    """Return, for each of `class_names`, the segment of `source` that the model in `files` scores highest."""
    return find_best_segments(read_image(source), _load_segmenter(files), class_names)


def find_best_segments(image: np.ndarray, model: Model, class_names: tuple[str, ...]) -> Arrays:
    """Return the `detections`, `superpixels` and `members` of each of `class_names` in the full-size RGB `image`."""
    resized = resize_to_working_size(image)
    proposals, scores, _ = model.score_segments(resized)
    regions = proposals.regions
    columns = [model.classes.index(name) - 1 for name in class_names]
    # The last row is an empty segment, which a class gets if there are no proposals or it was never trained.
    scores = np.vstack([scores[:, columns], np.full(len(class_names), np.finfo(np.float32).min)])
    best = Regions(regions.superpixels, np.pad(regions.members, [(0, 1), (0, 0)]))[scores.argmax(axis=0)]
    boxes = rescale_boxes(best.compute_boxes(), resized.shape, image.shape)
    rows = np.column_stack([np.arange(len(class_names)), boxes, scores.max(axis=0)])
    return {"detections": rows[best.members.any(axis=1)], "superpixels": best.superpixels, "members": best.members}
