"""`o2p classify`: the labels and scores that a saved classifier gives to images."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from o2p.errors import O2PError

if TYPE_CHECKING:
    import pandas as pd

SUMMARY = "write the labels and scores of images as CSV, with a saved classifier"
_MIN_IMAGES_PER_WORKER = 16  # fewer do not amortize a worker's start-up


@dataclass(frozen=True)
class ClassifiedImages:
    """The result of `classify_images`."""

    frame: pd.DataFrame  # a row per readable image, with the columns `image`, `label` and `score_<class>`
    errors: list[str]  # a message per missing or unreadable image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    parser.add_argument("paths", type=Path, nargs="+", metavar="IMAGE", help="image files, or directories to search")
    parser.add_argument(
        "--model",
        dest="model_path",
        type=Path,
        required=True,
        metavar="FILE",
        help="the model.h5 of a table5 or semantic_mkl run",
    )
    parser.add_argument("--out", dest="output_path", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument("--overwrite", action="store_true", help="replace the --out file if it exists")
    parser.add_argument(
        "--boxes", dest="box_directory", type=Path, metavar="DIR", help="box lists, if the model was trained on them"
    )
    parser.add_argument(
        "--extension",
        dest="extensions",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file or module that registers an extension which the model names",
    )
    parser.add_argument("--workers", dest="worker_count", type=int, metavar="N", help="default: one per core")


def classify_images(
    paths: Sequence[str | Path],
    model_path: str | Path,
    box_directory: Path | None = None,
    extensions: Sequence[str] = (),
    worker_count: int | None = None,
) -> ClassifiedImages:
    """Return the labels and scores that the classifier in `model_path` gives the images in or below `paths`.

    `box_directory` holds the box lists of a model that was trained on them. `extensions` are imported first.
    `worker_count` is the maximum process count; by default there is one per core.
    """
    import numpy as np

    from o2p.engine.compute import ComputeBackend
    from o2p.io.input_images import find_input_images
    from o2p.pipelines.classifier_inference import load_classifier, read_model_boxes, score_image_files
    from o2p.registry import load_extensions
    from o2p.reporting.classification import build_score_frame

    if worker_count is not None and worker_count < 1:
        raise O2PError(f"--workers must be an integer >= 1, got {worker_count}")
    load_extensions(list(extensions))
    model = load_classifier(model_path)
    inputs = find_input_images(list(map(Path, paths)), Path(model_path))  # a file, so no directory is excluded
    image_paths = [image.path for image in inputs.images]
    boxes = read_model_boxes(model, image_paths, box_directory, "--boxes")
    max_workers = max(1, len(image_paths) // _MIN_IMAGES_PER_WORKER)
    compute = ComputeBackend.from_settings(min(worker_count or max_workers, max_workers), "auto")
    results = score_image_files(Path(model_path), image_paths, boxes, extensions, compute)
    rows = {str(path): row for path, row in zip(image_paths, results, strict=True) if isinstance(row, np.ndarray)}
    scores = np.array(list(rows.values())).reshape(-1, len(model.class_names))
    errors = inputs.errors + [str(result) for result in results if isinstance(result, O2PError)]
    return ClassifiedImages(build_score_frame(list(rows), model.class_names, scores), errors)


def run_command(output_path: Path | None, overwrite: bool, **arguments: Any) -> None:
    """Write `classify_images` of `arguments` as CSV to `output_path` or standard output, then raise any errors."""
    from o2p.io.atomic_write import write_atomically
    from o2p.reporting.classification import encode_csv

    if output_path and output_path.exists() and not (overwrite and output_path.is_file()):
        fix = "choose another --out, or pass --overwrite" if output_path.is_file() else "--out must name a regular file"
        raise O2PError(f"{output_path}: exists; {fix}")
    result = classify_images(**arguments)
    if len(result.frame) and output_path:
        write_atomically(output_path, encode_csv(result.frame))
    elif len(result.frame):
        sys.stdout.buffer.write(encode_csv(result.frame))
        sys.stdout.flush()
    if result.errors:
        raise O2PError("\n".join(result.errors))
