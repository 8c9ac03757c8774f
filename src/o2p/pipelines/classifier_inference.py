"""Loading a saved image classifier of either type, and applying it to images."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from o2p.datasets.image_boxes import read_image_boxes
from o2p.engine.compute import ComputeBackend
from o2p.engine.console import create_progress_bar, print_message
from o2p.errors import O2PError
from o2p.io.hdf5 import get_stat_signature
from o2p.io.images import ImageSource
from o2p.pipelines.classification.model import PyramidModel
from o2p.pipelines.semantic_pooling.model import SemanticPoolingModel
from o2p.registry import load_extensions
from o2p.segmenter import Model
from o2p.serialization.classifier import CLASSIFIER_FORMAT, CLASSIFIER_KIND
from o2p.serialization.pyramid_classifier import PYRAMID_TYPE, decode_pyramid_classifier
from o2p.serialization.schema import check_value, get_json_object, load_entries
from o2p.serialization.semantic_classifier import SEMANTIC_TYPE, decode_semantic_classifier

type ClassifierModel = PyramidModel | SemanticPoolingModel


def load_classifier(path: str | Path) -> ClassifierModel:
    """Return the classifier in the file `path`. Any other file raises `O2PError`."""
    with load_entries(Path(path), CLASSIFIER_KIND, CLASSIFIER_FORMAT) as (entries, _):
        classifier_type = get_json_object(entries, "settings").get("type")
        if classifier_type == PYRAMID_TYPE:
            return decode_pyramid_classifier(entries, PyramidModel)
        check_value(
            "settings.type", classifier_type, classifier_type == SEMANTIC_TYPE, f"{PYRAMID_TYPE} or {SEMANTIC_TYPE}"
        )
        return decode_semantic_classifier(entries, SemanticPoolingModel, Model)


def read_model_boxes(
    model: ClassifierModel, sources: Sequence[ImageSource], directory: Path | None, option: str
) -> Sequence[np.ndarray | None]:
    """Return the boxes that `model` needs for each of `sources`, from `directory`; None if it needs none.

    `option` is the name under which the caller takes `directory`, for error messages.
    """
    if not (isinstance(model, SemanticPoolingModel) and model.detector_type == "boxes"):
        if directory:
            raise O2PError(f"{option} is {directory}, but the model was not trained on box lists; omit it")
        return [None] * len(sources)
    if not directory or not directory.is_dir():
        raise O2PError(
            f"the model was trained on box lists and {option} is {directory or 'not set'}; set it to a directory with "
            f"these images' boxes of {', '.join(model.detector_classes)}"
        )
    names = [source.absolute().with_suffix("").as_posix() for source in require_paths(sources)]
    boxes = read_image_boxes(directory, model.detector_classes, names)
    if empty_names := [name for name, rows in zip(names, boxes, strict=True) if not len(rows)]:
        print_message(
            f"note: {len(empty_names):,} of {len(names):,} images, such as {empty_names[0]}, have no box in "
            f"{directory}: their class regions are empty."
        )
    return boxes


def require_paths(sources: Sequence[ImageSource]) -> list[Path]:
    """Return `sources`, which must be files, since box lists refer to images by name."""
    if arrays := [source for source in sources if not isinstance(source, Path)]:
        raise O2PError(f"{arrays[0]} is an array, but box lists refer to images by name; pass file paths")
    return [source for source in sources if isinstance(source, Path)]


def score_image(model: ClassifierModel, source: ImageSource, boxes: np.ndarray | None) -> np.ndarray:
    """Return the (classes,) scores that `model` gives the image `source` with its `read_model_boxes`."""
    return model.score_image(source, boxes) if isinstance(model, SemanticPoolingModel) else model.score_image(source)


def score_image_files(
    model_path: Path,
    paths: Sequence[Path],
    boxes: Sequence[np.ndarray | None],
    extensions: Sequence[str],
    compute: ComputeBackend,
) -> list[np.ndarray | O2PError]:
    """Return `score_image`, or its error, for each of `paths`. Workers load `extensions` and `model_path` once."""
    model_key = model_path.absolute(), get_stat_signature(model_path.stat()), tuple(extensions)
    calls = ((model_key, path.absolute(), rows) for path, rows in zip(paths, boxes, strict=True))
    try:
        return list(create_progress_bar("classify", len(paths), compute.map(_score_image_file, calls)))
    finally:
        _load_cached_classifier.cache_clear()


@lru_cache(1)
def _load_cached_classifier(path: Path, stat_signature: str, extensions: tuple[str, ...]) -> ClassifierModel:
    load_extensions(list(extensions))
    return load_classifier(path)


def _score_image_file(
    model_key: tuple[Path, str, tuple[str, ...]], path: Path, boxes: np.ndarray | None
) -> np.ndarray | O2PError:
    model = _load_cached_classifier(*model_key)
    try:
        return score_image(model, path, boxes)
    except O2PError as error:
        return error.with_traceback(None)
